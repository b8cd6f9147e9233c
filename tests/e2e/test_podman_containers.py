"""What containers get on Podman where the parity suite's kubelet refuses, or where Podman must be set up for it."""

import json
from pathlib import Path

import pytest

from harness import Podman, config_map, container, container_status, images, pod, scratch, secret, uid, wait_for
from harness.podman import VERSIONS

# As docs/providers/podman.md gives them.
CAPABILITIES = (
    "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP SETUID"
    " SYS_CHROOT"
)
WIDGET = "example.com/widget"
IDS = "echo $(id -u) $(id -g) $(id -G | xargs -n1 | sort -n)"


@pytest.fixture(scope="module", params=VERSIONS)
def prepared(request):
    with Podman(request.param, capabilities=CAPABILITIES.split()) as podman:
        podman.load(images.with_accounts())
        yield podman


@pytest.fixture(scope="module")
def node(module_davit, prepared):
    return module_davit("podman", {"socket": prepared.socket}, args=["--allow=host-path,capabilities"]).node


def sh(ns, name, script):
    return ns.kubectl("exec", name, "--", "sh", "-c", script).stdout


def reported_ids(ns, name):
    """The user in the status of a container of pod `p`, as `IDS` prints it."""
    found = ns.wait_pod("p", lambda found: container_status(found, name)["user"], "a user")
    user = container_status(found, name)["user"]["linux"]
    return " ".join(map(str, [user["uid"], user["gid"], *user["supplementalGroups"]])) + "\n"


def test_a_user_gets_a_capability_only_from_a_file(ns, node):
    script = "grep -E 'Cap(Eff|Bnd|Amb)' /proc/self/status; /raw/grep CapEff /proc/self/status"
    context = {"capabilities": {"add": ["NET_RAW"]}}
    main, added = (container(script, image=images.ACCOUNTS, name=name) for name in ("main", "added"))
    ns.create(pod("p", node, main, added | {"securityContext": context}, restartPolicy="Never"))
    ns.wait_phase("p", "Succeeded")
    for name in ("main", "added"):
        masks = [int(line.split()[1], 16) for line in ns.logs("p", container=name).splitlines()]
        assert masks == [0, 0xA80425FB, 0, 1 << 13]


def test_strict_groups_take_none_from_the_image(ns, node):
    main = container(f"{IDS}; exec sleep 9999", image=images.ACCOUNTS)
    own = container(f"{IDS}; exec sleep 9999", name="own", image=images.ACCOUNTS, securityContext={"runAsGroup": 7})
    context = {"supplementalGroupsPolicy": "Strict", "supplementalGroups": [3000]}
    ns.create(pod("p", node, main, own, securityContext=context))
    ns.wait_ready("p")
    assert sh(ns, "p", IDS) == wait_for(lambda: ns.logs("p", container="main")) == "1000 1001 1001 3000\n"
    assert wait_for(lambda: ns.logs("p", container="own")) == "1000 7 7 3000\n"
    assert [reported_ids(ns, name) for name in ("main", "own")] == ["1000 1001 1001 3000\n", "1000 7 7 3000\n"]
    assert ns.cluster.api.get("nodes", node)["status"]["features"] == {"supplementalGroupsPolicy": True}


def test_a_status_has_the_user_that_the_container_ran_as(ns, node):
    contexts = {"image": {}, "group": {"runAsGroup": 7}, "stranger": {"runAsUser": 4321}}
    containers = [container(IDS, name, image=images.ACCOUNTS, securityContext=it) for name, it in contexts.items()]
    ns.create(pod("p", node, *containers, restartPolicy="Never", securityContext={"fsGroup": 20}))
    ns.wait_phase("p", "Succeeded")
    for name in contexts:
        assert reported_ids(ns, name) == ns.logs("p", container=name)


def test_files_mounted_below_a_config_map_outlast_its_update(ns, node):
    on_host = scratch("host") / "file"
    on_host.write_text("host ")
    ns.create(config_map("c", {"a": "old ", "over": "covered "}), secret("s", {"key": "secret "}))
    mounts = [
        {"name": "c", "mountPath": "/config"},
        {"name": "s", "mountPath": "/config/in/key", "subPath": "key"},
        {"name": "s", "mountPath": "/config/over", "subPath": "key"},
        {"name": "h", "mountPath": "/config/host"},
    ]
    volumes = [
        {"name": "c", "configMap": {"name": "c"}},
        {"name": "s", "secret": {"secretName": "s"}},
        {"name": "h", "hostPath": {"path": str(on_host)}},
    ]
    ns.create(pod("p", node, container(volumeMounts=mounts), volumes=volumes))
    ns.wait_ready("p")
    show = "cd /config; cat a in/key over host"
    assert sh(ns, "p", show) == "old secret secret host "
    ns.api.patch("configmaps", "c", {"data": {"a": "new "}})
    updated = "cd /config; until grep -q new a && [ $(ls -d ..2* | wc -l) = 1 ]; do sleep 0.2; done"
    assert sh(ns, "p", f"{updated}; {show}") == "new secret secret host "


def test_a_finished_pods_logs_cannot_be_run_by_id_or_digest(ns, node, prepared):
    done = ns.create(pod("done", node, container("echo private"), restartPolicy="Never"))
    wait_for(lambda: ns.pod("done")["status"]["phase"] == "Succeeded" and not prepared.lock_holders(uid(done)))
    [tag] = prepared.remains_of(uid(done))
    stored = prepared.get(f"images/{tag}/json")
    names = {"id": f"sha256:{stored['Id']}", "digest": f"localhost/busybox@{stored['Digest']}"}
    ns.create(pod("p", node, *(container(name=name, image=it, imagePullPolicy="Never") for name, it in names.items())))
    for name in names:
        ns.wait_event("p", "ErrImageNeverPull", names[name])
        assert "waiting" in container_status(ns.pod("p"), name)["state"]


def define_widgets(names):
    """Each is /dev/zero under a name of its own. Podman 4 reads no other folder that is private to the box."""
    nodes = {name: {"path": f"/dev/widget-{name}", "type": "c", "major": 1, "minor": 5} for name in names}
    devices = [{"name": name, "containerEdits": {"deviceNodes": [node]}} for name, node in nodes.items()]
    Path("/run/cdi").mkdir(exist_ok=True)
    Path("/run/cdi/widget.json").write_text(json.dumps({"cdiVersion": "0.5.0", "kind": WIDGET, "devices": devices}))


def with_widgets(count, then="exec sleep 9999", **fields):
    script = f"echo has $(for it in /dev/widget-*; do head -c1 $it >/dev/null 2>&1 && echo ${{it#*-}}; done); {then}"
    return container(script, resources={"limits": {WIDGET: count}}, **fields)


def widgets(ns, name, of="main"):
    return wait_for(lambda: ns.logs(name, container=of)).split()[1:]


def test_each_device_goes_to_one_container_at_a_time(cluster, ns, davit, prepared):
    define_widgets("abc")
    settings = {"socket": prepared.socket, "devices": ",".join(f"{WIDGET}={name}" for name in "abc")}
    first, second = davit("podman", settings), davit("podman", settings)
    assert cluster.api.get("nodes", first.node)["status"]["allocatable"][WIDGET] == "3"

    containers = [with_widgets(1, "until [ -e /tmp/end ]; do sleep 0.2; done"), with_widgets(1, name="side")]
    init = with_widgets(2, "true", name="init")
    ns.create(pod("pair", first.node, *containers, with_widgets(0, name="none"), initContainers=[init]))
    ns.create(
        pod("job", first.node, with_widgets(1, "until [ -e /tmp/end ]; do sleep 0.2; done"), restartPolicy="Never")
    )
    ns.wait_ready("pair")
    ns.wait_ready("job")
    [main], [side], [job] = widgets(ns, "pair"), widgets(ns, "pair", "side"), widgets(ns, "job")
    assert sorted([main, side, job]) == ["a", "b", "c"]
    assert (widgets(ns, "pair", "init"), widgets(ns, "pair", "none")) == (sorted([main, side]), [])

    first.kill()
    first.start()
    # The other node counts three free devices, so only the provider can hold this pod back.
    ns.create(pod("late", second.node, with_widgets(1)))
    wait_for(lambda: any(f"needs 1 of {WIDGET}" in event["message"] for event in ns.events("late")))
    wait_for(lambda: ns.kubectl("exec", "job", "--", "true", check=False).returncode == 0, "the node to be back")
    for name in ("pair", "job"):
        ns.kubectl("exec", name, "--", "touch", "/tmp/end", check=False)
    ns.wait_pod("pair", lambda found: container_status(found)["restartCount"] == 1 and container_status(found)["ready"])
    assert widgets(ns, "pair") == [main]
    ns.wait_ready("late")
    assert widgets(ns, "late") == [job]

    ns.api.delete("pods")
    wait_for(lambda: not [it for it in prepared.listing("volumes/json") if it["Name"].startswith("davit-device-")])

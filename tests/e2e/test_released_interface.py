"""A component that was built for the released interface keeps working."""

import json
import re
import shutil

import pytest

from harness import DAVIT, PROVIDERS, ROOT, container, container_status, pod, run, uid, unique, wait_for
from harness.claims import AT_DATA, bound_claim, claimed
from harness.configured import digest, replace, served_digest
from harness.images import BUSYBOX
from isolation.server import Server

RELEASE_COMMIT = "f4782b6"
WIT = ROOT / "tests/guests/released-0.1.0/wit"
COMPONENT = ROOT / "target/test-guests/released-0-1-0.wasm"


def functions():
    """Each function of the released interface, as its interface and its name in a core module."""
    text = "".join(file.read_text() for file in WIT.glob("*.wit"))
    for interface, body in re.findall(r"^interface ([\w-]+) \{$(.*?)^\}", text, re.MULTILINE | re.DOTALL):
        for indent, name in re.findall(r"^( +)%?([\w-]+): func", body, re.MULTILINE):
            yield interface, name if len(indent) == 4 else f"[method]pipe.{name}"


def inspect(component):
    return run(DAVIT, "inspect", component, "--set=origin=http://a.test", "--set=file=f", "-o", "json", check=False)


def edited(folder, old, new):
    (folder / "edited.wasm").write_bytes(COMPONENT.read_bytes().replace(old, new))
    return folder / "edited.wasm"


@pytest.fixture
def released_podman():
    """The podman provider, built from the release's own source, SDK and WIT."""
    folder = ROOT / "target/released-0.1.0"
    folder.mkdir(exist_ok=True)
    archived = run(
        "git", "-C", ROOT, "archive", f"--output={folder}/source.tar", RELEASE_COMMIT, "wit", "guests", check=False
    )
    assert archived.returncode == 0, f"this test needs the history; run `git fetch --unshallow`\n{archived.stderr}"
    run("tar", "--extract", "--file=source.tar", cwd=folder)

    # Cargo knows a crate by its path in the workspace. With the root one folder up, these crates cannot be taken for
    # today's, and can share today's built dependencies.
    manifest = (folder / "guests/Cargo.toml").read_text().replace('path = "sdk"', 'path = "guests/sdk"')
    (folder / "Cargo.toml").write_text(re.sub(r"members = \[[^]]*]", 'members = ["guests/podman"]', manifest))
    (folder / "guests/Cargo.toml").unlink()
    shutil.copy(folder / "guests/Cargo.lock", folder)
    # A Wasm module's file is named after its crate alone, so under its own name it would replace today's.
    crate = folder / "guests/podman/Cargo.toml"
    crate.write_text(crate.read_text().replace('name = "davit-podman"', 'name = "released-podman"'))
    builder = ROOT / "target/debug/davit-componentize"
    run(builder, "--project", folder, "--out", folder, env={"CARGO_NET_OFFLINE": "true"}, timeout=900)
    return (folder / "released-podman.wasm").read_bytes()


def test_the_released_podman_provider_runs_and_todays_adopts_its_pods(
    released_podman, cluster, davit, ns, podman, tmp_path
):
    file, current = tmp_path / "podman.wasm", (PROVIDERS / "podman.wasm").read_bytes()
    assert b"davit:provider/pods@" in current
    assert b"davit:provider/pods@" not in released_podman
    file.write_bytes(released_podman)
    # As today's provider leaves a claim's volume. The released one must not take it for a pod's remains.
    name = unique("node")
    cluster_id = uid(cluster.api.within("default").get("services", "kubernetes"))
    marks = {"cluster": cluster_id, "node": name, "volume": "pvc-1", "claim": "default/data"}
    podman.cli("volume", "create", *(f"--label=davit.dev/{key}={value}" for key, value in marks.items()), "davit-pvc-1")
    args = ["--grant=requested", "--sweep-interval=1s", "--allow=host-namespaces"]
    node = davit(file, {"socket": podman.socket}, name=name, args=args)
    main = container(
        "echo kept >/own/file; echo up; exec sleep 9999", volumeMounts=[{"name": "own", "mountPath": "/own"}]
    )
    service = ns.create(pod("service", node.node, main, volumes=[{"name": "own", "emptyDir": {}}]))
    job = ns.create(pod("job", node.node, container("echo done"), restartPolicy="Never"))
    aliases = [{"ip": "192.0.2.7", "hostnames": ["alias"]}]
    ns.create(pod("on-host", node.node, hostNetwork=True, hostAliases=aliases))
    ns.wait_ready("on-host")
    ns.wait_phase("job", "Succeeded")
    before = ns.wait_ready("service")
    wait_for(lambda: ns.logs("service") == "up\n", "the service to start")

    def assert_usable():
        assert ns.kubectl("exec", "service", "--", "cat", "/own/file").stdout == "kept\n"
        assert (ns.logs("service"), ns.logs("job")) == ("up\n", "done\n")

    assert_usable()
    # It would follow a subPath's links out of the volume, which only the `host-path` allowance made acceptable.
    bound_claim(ns, "c", {"hostPath": {"path": str(tmp_path)}})
    ns.create(pod("claim", node.node, container(volumeMounts=AT_DATA), volumes=[claimed("c")]))
    assert "feature claim.host-path" in ns.wait_phase("claim", "Failed")["status"]["message"]
    objects = sorted(podman.lock_holders(uid(service)))
    node.kill()
    replace(file, current)
    node.start()
    wait_for(lambda: served_digest(cluster, node.node) == digest(current), "today's provider to serve")
    ns.create(pod("new", node.node))
    ns.wait_ready("new")

    assert_usable()
    assert ns.pod("service")["metadata"]["resourceVersion"] == before["metadata"]["resourceVersion"]
    assert sorted(podman.lock_holders(uid(service))) == objects
    # The released provider wrote no hosts file for this pod, so a container that starts in it now needs Podman's.
    ns.kubectl(
        "debug", "on-host", f"--image={BUSYBOX}", "--container=late", "--profile=baseline", "--", "cat", "/etc/hosts"
    )
    ns.wait_pod("on-host", lambda found: "terminated" in container_status(found, "late")["state"])
    assert "192.0.2.7\talias" in ns.logs("on-host", container="late")
    assert "ip6-mcastprefix\nfe00::1" not in ns.logs("on-host", container="late")
    ns.api.delete("pods")
    for name in ("service", "job", "new", "on-host"):
        ns.wait_gone(name)
    wait_for(lambda: not podman.remains_of(uid(service)) + podman.remains_of(uid(job)), "their objects to go")
    assert podman.cli("volume", "rm", "davit-pvc-1").stdout == "davit-pvc-1\n"


def test_the_guest_imports_or_exports_every_function():
    component, names = COMPONENT.read_bytes(), list(functions())
    assert len(names) == 43
    for interface, name in names:
        module = f"davit:provider/{interface}@0.1.0"
        as_import, as_export = f"{module}{chr(len(name))}{name}", f"{module}#{name}"
        assert as_import.encode() in component or as_export.encode() in component, as_export


def test_it_runs_a_pod_with_logs_and_exec(davit, ns, tmp_path):
    (tmp_path / "file").write_text("granted")
    with Server() as backend:
        node = davit(COMPONENT, {"origin": backend.origin, "file": tmp_path / "file"}, args=["--grant=requested"])
        ns.create(pod("old", node.node, container("true"), restartPolicy="Never"))
        assert ns.wait_ready("old")["status"]["podIP"] == "192.0.2.1"
        assert ns.kubectl("logs", "old").stdout == "the log of old/main\n"
        session = ns.kubectl("exec", "-i", "old", "--", "try", stdin="typed", check=False)
    answers = [f"identity {node.node}", "now true", "pod-json true", "cache-get kept", "open-file granted"]
    assert session.stdout.splitlines() == [*answers, "send ok", "open ok", "facts []", "typed"]
    assert session.returncode == 3
    node.wait_log("a line from the released guest")
    assert ns.wait_event("old", "Tried")["involvedObject"]["fieldPath"] == "spec.containers{main}"
    ns.api.delete("pods", "old")
    ns.wait_gone("old")


def test_a_scenario_sees_the_container_of_an_event(tmp_path):
    step = {
        "call": "exec.run",
        "with": {"container": "side", "stdin": "typed"},
        "http": [{"request": "GET /", "reply": {"body": "ok"}}] * 2,
        "output": {"events": [{"container": "side", "reason": "Tried"}]},
    }
    scenario = {"settings": {"origin": "http://a.test", "file": "f"}, "steps": [step]}
    (tmp_path / "event.yaml").write_text(json.dumps(scenario))
    assert "1 passed" in run(DAVIT, "test", COMPONENT, tmp_path / "event.yaml").stdout


def test_the_last_number_of_the_version_need_not_match(tmp_path):
    same, other = (json.loads(inspect(it).stdout) for it in (COMPONENT, edited(tmp_path, b"@0.1.0", b"@0.1.9")))
    assert len(same["capabilities"]) == 10
    assert other["capabilities"] == same["capabilities"]


@pytest.mark.parametrize(
    ("old", "new"), [(b"cache-set", b"cache-put"), (b"gpu-label", b"gpu-badge"), (b"@0.1.0", b"@0.2.0")]
)
def test_another_import_field_or_series_is_refused(tmp_path, old, new):
    result = inspect(edited(tmp_path, old, new))
    assert result.returncode == 1
    assert "rebuild it with this Davit's SDK" in result.stderr

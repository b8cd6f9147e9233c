"""User namespaces and runtime classes on Podman. The parity suite's containerd has neither."""

from pathlib import Path

import pytest

from harness import Podman, box, config_map, container, container_status, pod, run, scratch, secret, uid, wait_for

ID_FILES = ["/etc/subuid", "/etc/subgid"]
CLASSES = {"plain": "runc", "sandbox": "runsc"}
ALLOW = ["--allow=host-path,capabilities"]


@pytest.fixture(scope="module")
def podman():
    """conda-forge's crun is built without the kernel's newer calls for mounts, and so runs no user namespace."""
    with Podman(runtime="runc") as service:
        yield service


@pytest.fixture(scope="module")
def spare_ids():
    """The file that stands for this machine's ranges of subordinate IDs."""
    file = scratch("ids") / "ranges"
    file.write_text("containers:2147483647:2147483648\n")
    for path in ID_FILES:
        box.mount("--bind", file, path)
    yield file
    run("umount", *ID_FILES)


@pytest.fixture(scope="module")
def node(module_davit, podman, spare_ids):
    classes = ",".join(f"{name}={runtime}" for name, runtime in CLASSES.items())
    return module_davit("podman", {"socket": podman.socket, "runtime-classes": classes}, args=ALLOW).node


def sh(ns, name, script, within="main"):
    return ns.kubectl("exec", name, f"--container={within}", "--", "sh", "-ec", script).stdout


def test_each_pod_is_root_only_over_its_own_users_and_namespaces(ns, node, podman):
    context = {"capabilities": {"add": ["NET_ADMIN"]}, "readOnlyRootFilesystem": True}
    main = container("exec httpd -f -p 80 -h /etc", securityContext=context, readinessProbe={"tcpSocket": {"port": 80}})
    ns.create(
        pod("a", node, main, container(name="side"), hostUsers=False, shareProcessNamespace=True),
        pod("b", node, hostUsers=False),
    )
    pods = [ns.wait_ready(name) for name in "ab"]
    maps = [sh(ns, name, "cat /proc/self/uid_map").split() for name in "ab"]
    assert [(inside, size) for inside, _, size in maps] == [("0", "65536")] * 2
    assert maps[0][1] != maps[1][1] and "0" not in (maps[0][1], maps[1][1])
    assert sh(ns, "a", "ip link set lo mtu 2000; echo shared >/dev/shm/f; id -u; hostname") == "0\na\n"
    assert sh(ns, "a", "cat /dev/shm/f /sys/class/net/lo/mtu; pidof httpd >/dev/null", "side") == "shared\n2000\n"
    assert sh(ns, "a", "find /proc/1/root/ -xdev -name hosts -o -name log", "side") == ""
    assert "pids.current" in sh(ns, "b", "ls /sys/fs/cgroup /sys/fs/cgroup/*")
    assert pods[0]["status"]["podIP"] in sh(ns, "a", "ip address show eth0")
    ns.clear()
    wait_for(lambda: not any(podman.remains_of(uid(each)) for each in pods), "Podman to hold nothing of the pods")


def test_volumes_keep_their_owners_in_a_user_namespace(ns, node):
    on_host = scratch("host")
    volumes = {
        "config": {"configMap": {"name": "c"}},
        "secret": {"secret": {"secretName": "s", "defaultMode": 0o400}},
        "disk": {"emptyDir": {}},
        "memory": {"emptyDir": {"medium": "Memory"}},
        "host": {"hostPath": {"path": str(on_host)}},
    }
    script = """
        touch /disk/new /memory/new /host/new
        stat -Lc '%u:%g' /config/key /secret/key /disk/new /memory/new /host/new /etc/hosts /bin/busybox
        cat /secret/key
        printf done >/dev/termination-log
    """
    main = container(script, volumeMounts=[{"name": name, "mountPath": f"/{name}"} for name in volumes])
    spec = {"volumes": [{"name": name, **source} for name, source in volumes.items()], "restartPolicy": "Never"}
    ns.create(config_map("c", {"key": "c"}), secret("s", {"key": "hidden"}))
    ns.create(pod("p", node, main, hostUsers=False, securityContext={"fsGroup": 7}, **spec))
    ended = container_status(ns.wait_phase("p", "Succeeded"))["state"]["terminated"]
    assert ns.logs("p").split() == [*["0:7"] * 4, *["0:0"] * 3, "hidden"]
    assert (ended["message"], Path(on_host, "new").stat().st_uid) == ("done", 0)


def test_a_pod_waits_for_spare_ids_and_says_where_they_come_from(ns, node, podman, spare_ids):
    ranges = spare_ids.read_text()
    spare_ids.write_text("")
    podman.restart()
    ns.create(pod("p", node, hostUsers=False))
    wait_for(lambda: any("/etc/subuid" in event["message"] for event in ns.events("p")), "an event that names the fix")
    spare_ids.write_text(ranges)
    podman.restart()
    ns.wait_ready("p")


def test_podman_4_refuses_a_user_namespace(ns, davit, spare_ids):
    with Podman("4.3") as old:
        ns.create(pod("p", davit("podman", {"socket": old.socket}).node, hostUsers=False))
        assert "needs Podman 5" in ns.wait_phase("p", "Failed")["status"]["message"]


def test_a_runtime_class_runs_only_under_its_own_runtime(cluster, ns, node, podman):
    for name in [*CLASSES, "unlisted"]:
        runtime_class = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}}
        cluster.api.request("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime_class | {"handler": "any"})
        ns.create(pod(name, node, runtimeClassName=name))
    ns.wait_ready("plain")
    assert "RuntimeClass unlisted is not in" in ns.wait_phase("unlisted", "Failed")["status"]["message"]
    ns.wait_event("sandbox", "Failed", "needs runtime runsc, but Podman uses runc")
    assert container_status(ns.pod("sandbox"))["state"]["waiting"]["reason"] == "CreateContainerError"
    mine = [each for each in podman.containers() if each["Labels"]["davit.dev/uid"] == uid(ns.pod("sandbox"))]
    assert "running" not in [each["State"] for each in mine]

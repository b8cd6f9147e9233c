"""Faults for which other virtual kubelets have leaked, repeated or destroyed work."""

import itertools
import re
import threading

from harness import Namespace, container, container_status, holds, pod, uid, wait_for
from harness.proxy import FaultyProxy

# Not every DELETE, because a start also removes the container in which it looked up the image's users.
POD_REMOVAL = re.compile(rb"DELETE \S+/libpod/pods/")


def test_a_delete_that_fails_once_is_finished(ns, davit, podman):
    failed = threading.Event()

    def first_delete(request):
        if failed.is_set() or not POD_REMOVAL.match(request):
            return False
        failed.set()
        return True

    with FaultyProxy(podman.socket, first_delete) as proxy:
        # With no sweep to catch a leak, only a retry can pass.
        node = davit("podman", {"socket": proxy.path}, args=["--sweep-interval=1h"])
        created = ns.create(pod("doomed", node.node))
        ns.wait_ready("doomed")
        ns.api.delete("pods", "doomed")
        ns.wait_gone("doomed")
        wait_for(lambda: not podman.remains_of(uid(created)), "the workload to go")
    assert failed.is_set()


def test_a_restart_straight_after_a_delete_leaves_nothing(ns, davit, podman):
    deleting, restarted = threading.Event(), threading.Event()

    def deletes_until_the_restart(request):
        if restarted.is_set() or not POD_REMOVAL.match(request):
            return False
        deleting.set()
        return True

    with FaultyProxy(podman.socket, deletes_until_the_restart) as proxy:
        node = davit("podman", {"socket": proxy.path})
        pods = {name: ns.create(pod(name, node.node)) for name in ("graceful", "forced", "while-down", "kept")}
        before = {name: ns.wait_ready(name) for name in pods}
        ns.api.delete("pods", "graceful")
        ns.api.delete("pods", "forced", grace=0)
        wait_for(deleting.is_set, "Davit to start deleting")
        node.kill()
        ns.api.delete("pods", "while-down", grace=0)
        restarted.set()
        node.start()

        ns.wait_gone("graceful")
        for name in ("graceful", "forced", "while-down"):
            wait_for(lambda gone=pods[name]: not podman.remains_of(uid(gone)), f"the workload of {name} to go")
        assert ns.pod("kept")["status"] == before["kept"]["status"]
        assert podman.remains_of(uid(pods["kept"]))


def test_a_workload_that_vanished_while_davit_was_down_is_lost_and_not_run_again(ns, davit, podman, tmp_path):
    node = davit("podman", {"socket": podman.socket}, args=["--allow=host-path"])
    main = container("echo >>/out/starts; exec sleep 9999", volumeMounts=[{"name": "out", "mountPath": "/out"}])
    volumes = [{"name": "out", "hostPath": {"path": str(tmp_path)}}]
    created = ns.create(pod("once", node.node, main, volumes=volumes, restartPolicy="Never"))
    ns.wait_ready("once")
    wait_for((tmp_path / "starts").exists, "the start to be counted")

    node.kill()
    (workload,) = (each["Id"] for each in podman.pods() if uid(created) in each["Name"])
    podman.cli("pod", "rm", "--force", "--time=0", workload)
    node.start()

    lost = container_status(ns.wait_phase("once", "Failed"))["state"]["terminated"]
    assert (lost["reason"], lost["exitCode"]) == ("ContainerStatusUnknown", 137)
    holds(lambda: (tmp_path / "starts").read_text() == "\n", "it ran once", 2)


def test_a_restart_with_pods_in_fifty_namespaces_disturbs_none(cluster, davit, podman):
    node = davit("podman", {"socket": podman.socket}, args=["--sweep-interval=5s"])
    namespaces = [Namespace(cluster) for _ in range(50)]

    def containers():
        mine = (each for each in podman.containers() if each["Labels"]["davit.dev/node"] == node.node)
        return {(each["Id"], each["Pid"]) for each in mine}

    try:
        before = []
        for batch in itertools.batched(namespaces, 10):
            for each in batch:
                each.create(pod("same-name", node.node, automountServiceAccountToken=False))
            before += [each.wait_ready("same-name")["status"] for each in batch]
        running = containers()
        assert len(running) == 50

        # An orphan's removal shows that the new process has searched the backend.
        orphan = namespaces[0].create(pod("orphan", node.node))
        namespaces[0].wait_ready("orphan")
        node.kill()
        namespaces[0].api.delete("pods", "orphan", grace=0)
        node.start()
        wait_for(lambda: not podman.remains_of(uid(orphan)), "a sweep", pause=1)

        assert containers() == running
        assert [each.pod("same-name")["status"] for each in namespaces] == before
    finally:
        for each in namespaces:
            each.api.delete("pods", grace=0)
    wait_for(lambda: not containers(), "the workloads to go", pause=1)

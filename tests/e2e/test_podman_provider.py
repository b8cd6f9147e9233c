"""What the parity suite cannot ask of a kubelet: how the podman provider treats Podman itself."""

import base64
import json
import re
import subprocess
import tarfile
import threading

import pytest

from harness import Podman, condition, container, container_status, pod, scratch, secret, uid, wait_for
from harness.proxy import FaultyProxy

SHARED = [{"name": "shared", "emptyDir": {}}]
AT_SHARED = [{"name": "shared", "mountPath": "/shared"}]


@pytest.fixture(scope="module")
def node(module_davit, each_podman):
    return module_davit("podman", {"socket": each_podman.socket}).node


def objects(podman, pod_uid):
    listed = podman.pods() + podman.listing("volumes/json") + podman.listing("containers/json?all=true")
    mine = [entry for entry in listed if (entry["Labels"] or {}).get("davit.dev/uid") == pod_uid]
    return sorted((entry.get("Name") or entry["Names"][0]).removeprefix(f"davit_{pod_uid}_0") for entry in mine)


def test_only_the_last_two_runs_are_kept_and_deletion_leaves_nothing(ns, node, each_podman):
    script = "echo >>/shared/runs; wc -l </shared/runs; [ $(wc -l </shared/runs) = 3 ] && exec sleep 9999"
    pod_uid = ns.create(pod("p", node, container(script, volumeMounts=AT_SHARED), volumes=SHARED))["metadata"]["uid"]
    ns.wait_pod("p", lambda found: container_status(found)["restartCount"] == 2 and container_status(found)["ready"])
    assert ns.logs("p", previous="true") == "2\n"
    assert objects(each_podman, pod_uid) == ["", "", "_files", "_infra", "_main_1", "_main_2"]
    ns.api.delete("pods", "p")
    wait_for(lambda: not objects(each_podman, pod_uid), "the pod's objects to go")


def test_a_pod_reaches_no_files_but_those_it_mounts(ns, node):
    outside = scratch("outside")
    plant = container(f"ln -s {outside} /shared/out; ln -s ../.. /shared/up", name="init", volumeMounts=AT_SHARED)
    linked = [
        container(name=link, volumeMounts=[{"name": "shared", "mountPath": "/x", "subPath": f"{link}/new"}])
        for link in ("out", "up")
    ]
    ns.create(pod("links", node, *linked, initContainers=[plant], volumes=SHARED))
    look = container("ls /proc/1/root/", securityContext={"capabilities": {"add": ["KILL"]}})
    ns.create(pod("look", node, look, shareProcessNamespace=True, restartPolicy="Never"))

    for link in ("out", "up"):
        ns.wait_event("links", "Failed", f'failed to prepare subPath for volumeMount "shared" of container "{link}"')
    assert not list(outside.iterdir())
    ns.wait_phase("look", "Succeeded")
    assert not {"pod", "files", "volumes"} & set(ns.logs("look").split())


def test_secrets_never_reach_the_disk(ns, node, each_podman):
    main = container(volumeMounts=[{"name": "s", "mountPath": "/s"}])
    volumes = [{"name": "s", "secret": {"secretName": "s"}}]
    pod_uid = ns.create(secret("s", {"key": "hunter2"}), pod("p", node, main, volumes=volumes))["metadata"]["uid"]
    ns.wait_ready("p")
    assert ns.kubectl("exec", "p", "--", "stat", "-fc", "%T", "/s/key").stdout == "tmpfs\n"
    disk = each_podman.get(f"volumes/davit_{pod_uid}_0/json")["Mountpoint"]
    assert subprocess.run(["grep", "-r", "hunter2", disk], check=False).returncode == 1


def test_a_follower_that_lags_when_the_container_ends_misses_nothing(ns, node):
    script = "echo 0; until [ -e /tmp/go ]; do sleep 0.2; done; seq 300000"
    ns.create(pod("p", node, container(script), restartPolicy="Never"))
    ns.wait_ready("p")
    with subprocess.Popen(ns.kubectl_command("logs", "--follow", "p"), stdout=subprocess.PIPE, text=True) as reader:
        assert reader.stdout.readline() == "0\n"
        ns.kubectl("exec", "p", "--", "touch", "/tmp/go", check=False)
        ns.wait_phase("p", "Succeeded")
        assert [int(line) for line in reader.stdout] == list(range(1, 300001))


def test_a_pod_whose_infra_container_dies_is_not_run_again_if_it_must_not_be(ns, node, each_podman):
    pod_uid = ns.create(pod("p", node, restartPolicy="Never"))["metadata"]["uid"]
    ns.wait_ready("p")
    each_podman.cli("kill", f"davit_{pod_uid}_0_infra")
    status = container_status(ns.wait_phase("p", "Failed"))
    assert (status["restartCount"], status["state"]["terminated"]["exitCode"]) == (0, 137)


def test_a_finished_pod_takes_no_lock_and_keeps_its_logs_until_it_is_deleted(ns, node, each_podman):
    script = "echo >>/shared/runs; runs=$(wc -l </shared/runs); seq $runs; [ $runs = 2 ]"
    main, init = container(script, volumeMounts=AT_SHARED), container("echo first", name="init")
    created = ns.create(pod("p", node, main, initContainers=[init], volumes=SHARED, restartPolicy="OnFailure"))
    ns.wait_phase("p", "Succeeded")
    wait_for(lambda: not each_podman.lock_holders(uid(created)), "the pod's locks to be given back")

    assert ns.logs("p", container="init") == "first\n"
    assert ns.logs("p", container="main", follow="true") == "1\n2\n"
    assert ns.logs("p", container="main", tailLines=1) == "2\n"
    assert ns.logs("p", container="main", previous="true") == "1\n"
    ns.api.delete("pods", "p")
    wait_for(lambda: not each_podman.remains_of(uid(created)), "the logs to go")


def test_an_image_whose_label_claims_a_workload_deletes_nothing(ns, davit, podman, tmp_path):
    args = ["--cluster-id=claimed", "--sweep-interval=200ms"]
    node = davit("podman", {"socket": podman.socket}, args=args)
    kept = ns.create(pod("kept", node.node))
    orphan = ns.create(pod("orphan", node.node))
    ns.wait_ready("kept")
    ns.wait_ready("orphan")
    before = objects(podman, uid(kept))
    node.kill()
    ns.api.delete("pods", "orphan", grace=0)

    tarfile.open(tmp_path / "empty.tar", "w").close()
    claims = {"localhost/claims:any": "", "localhost/claims:long": "x" * 300, "localhost/claims:other": "other"}
    for image, claimed_uid in claims.items():
        marks = {"cluster": "claimed", "node": node.node, "uid": claimed_uid, "attempt": "0"}
        record = {"marks": {f"davit.dev/{key}": value for key, value in marks.items()}, "containers": []}
        label = base64.urlsafe_b64encode(json.dumps(record).encode()).decode().rstrip("=")
        podman.cli("import", f"--change=LABEL davit.dev/finished={label}", tmp_path / "empty.tar", image)
    try:
        node.start()
        wait_for(lambda: not podman.remains_of(uid(orphan)), "a sweep")
        assert node.log().count("which no pod accounts for") == 1
        assert objects(podman, uid(kept)) == before
    finally:
        podman.cli("rmi", *claims)
    ns.api.delete("pods", "kept")
    ns.wait_gone("kept")


def test_a_pod_keeps_its_empty_dir_and_last_log_through_reboots(ns, davit, each_podman):
    with Podman(each_podman.version) as podman:
        node = davit("podman", {"socket": podman.socket})
        init = container("echo init >>/shared/history", name="init", volumeMounts=AT_SHARED)
        main = container("echo app >>/shared/history; cat /shared/history; exec sleep 9999", volumeMounts=AT_SHARED)
        created = ns.create(pod("p", node.node, main, initContainers=[init], volumes=SHARED))

        def wait_for_run(restarts):
            ns.wait_pod("p", lambda found: container_status(found)["restartCount"] == restarts)
            ns.wait_ready("p")
            wait_for(lambda: ns.logs("p", container="main") == "init\napp\n" * (restarts + 1), "the whole history")

        wait_for_run(0)
        for restarts in (1, 2):
            node.kill()
            podman.reboot()
            node.start()
            wait_for_run(restarts)
            assert ns.logs("p", container="main", previous="true") == "init\napp\n" * restarts

        ns.api.delete("pods", "p")
        ns.wait_gone("p")
        assert podman.remains_of(uid(created)) == []


def test_a_kill_while_a_sub_path_is_mounted_leaves_no_container_paused(ns, davit, each_podman):
    def state_of_writer():
        return each_podman.get(f"containers/davit_{uid(created)}_0_writer_0/json")["State"]["Status"]

    def kill_before_the_first_resume(request):
        if b"/unpause" in request and not killed.is_set():
            node.kill()
            killed.set()
            return True
        return False

    killed = threading.Event()
    with FaultyProxy(each_podman.socket, kill_before_the_first_resume) as proxy:
        node = davit("podman", {"socket": proxy.path})
        writer = container(name="writer", volumeMounts=AT_SHARED)
        reader = container(volumeMounts=[{"name": "shared", "mountPath": "/part", "subPath": "part"}])
        created = ns.create(pod("p", node.node, writer, reader, volumes=SHARED))
        wait_for(killed.is_set, "the kill")
        assert state_of_writer() == "paused"
        node.start()
        wait_for(lambda: state_of_writer() == "running", "the writer to be resumed")
        assert container_status(ns.wait_ready("p"), "writer")["restartCount"] == 0
        ns.api.delete("pods", "p")
        ns.wait_gone("p")


def test_every_sibling_is_paused_for_a_sub_path_that_can_be_written_and_none_for_another(ns, davit, podman):
    def note_pauses(request):
        if found := re.search(rb"/containers/(\w+)/pause", request):
            paused.append(podman.get(f"containers/{found[1].decode()}/json")["Name"].split("_")[-2])
        return False

    paused = []
    part = [{"name": "shared", "mountPath": "/part", "subPath": "part"}]
    containers = [
        container(name="no-mount"),
        container(name="file", volumeMounts=[{"name": "s", "mountPath": "/key", "subPath": "key"}]),
        container(name="first", volumeMounts=part),
        container(name="same-path", volumeMounts=part),
    ]
    with FaultyProxy(podman.socket, note_pauses) as proxy:
        node = davit("podman", {"socket": proxy.path})
        volumes = [*SHARED, {"name": "s", "secret": {"secretName": "s"}}]
        ns.create(secret("s", {"key": "value"}), pod("p", node.node, *containers, volumes=volumes))
        ns.wait_ready("p")
        assert (sorted(paused[:2]), sorted(paused[2:])) == (["file", "no-mount"], ["file", "first", "no-mount"])
        ns.api.delete("pods", "p")
        ns.wait_gone("p")


def test_a_follower_that_lags_still_gets_a_deleted_pods_last_line(ns, davit, podman):
    def hold_up_the_follower(request):
        if b"/kill?" in request:
            signalled.set()
        if b"/logs?" in request:
            signalled.wait(60)
            # Long enough for a removal that does not wait.
            threading.Event().wait(1)
        return False

    signalled = threading.Event()
    with FaultyProxy(podman.socket, hold_up_the_follower) as proxy:
        node = davit("podman", {"socket": proxy.path}).node
        script = "trap 'echo bye; exit' TERM; echo up; sleep 9999 & wait"
        ns.create(pod("p", node, container(script), terminationGracePeriodSeconds=60))
        wait_for(lambda: ns.wait_ready("p") and ns.logs("p"), "the first line")
        with subprocess.Popen(ns.kubectl_command("logs", "--follow", "p"), stdout=subprocess.PIPE, text=True) as reader:
            assert reader.stdout.readline() == "up\n"
            ns.api.delete("pods", "p")
            assert reader.stdout.read() == "bye\n"
        ns.wait_gone("p")


@pytest.mark.long
def test_a_node_out_of_locks_is_ready_but_closed_and_a_deletion_makes_room(cluster, ns, davit):
    def backend_fault():
        found = condition(cluster.node(node), "BackendUnavailable")
        return found["message"] if found["status"] == "True" else ""

    # Podman rounds up to a multiple of 32. Each of these pods takes five.
    with Podman(locks=32) as podman:
        node = davit("podman", {"socket": podman.socket}).node
        for number in range(6):
            ns.create(pod(f"early-{number}", node))
        for number in range(6):
            ns.wait_ready(f"early-{number}")
        ns.create(pod("late", node))
        wait_for(lambda: "num_locks" in backend_fault(), "the node to close")
        assert cluster.node_ready(node)

        ns.api.delete("pods", "early-0")
        ns.wait_ready("late")
        ns.api.delete("pods")
        wait_for(lambda: not podman.remains_of("davit"), "every object to go")

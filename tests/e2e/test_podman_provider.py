"""What the parity suite cannot ask of a kubelet: how the podman provider treats Podman itself."""

import subprocess

import pytest

from harness import container, container_status, pod, scratch, secret, wait_for

SHARED = [{"name": "shared", "emptyDir": {}}]
AT_SHARED = [{"name": "shared", "mountPath": "/shared"}]


@pytest.fixture(scope="module")
def node(module_davit, each_podman):
    return module_davit("podman", {"socket": each_podman.socket}).node


def objects(podman, uid):
    listed = podman.pods() + podman.listing("volumes/json") + podman.listing("containers/json?all=true")
    mine = [entry for entry in listed if (entry["Labels"] or {}).get("davit.dev/uid") == uid]
    return sorted((entry.get("Name") or entry["Names"][0]).removeprefix(f"davit_{uid}_0") for entry in mine)


def test_only_the_last_two_runs_are_kept_and_deletion_leaves_nothing(ns, node, each_podman):
    script = "echo >>/shared/runs; wc -l </shared/runs; [ $(wc -l </shared/runs) = 3 ] && exec sleep 9999"
    uid = ns.create(pod("p", node, container(script, volumeMounts=AT_SHARED), volumes=SHARED))["metadata"]["uid"]
    ns.wait_pod("p", lambda found: container_status(found)["restartCount"] == 2 and container_status(found)["ready"])
    assert ns.logs("p", previous="true") == "2\n"
    assert objects(each_podman, uid) == ["", "", "_files", "_infra", "_main_1", "_main_2"]
    ns.api.delete("pods", "p")
    wait_for(lambda: not objects(each_podman, uid), "the pod's objects to go")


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
    uid = ns.create(secret("s", {"key": "hunter2"}), pod("p", node, main, volumes=volumes))["metadata"]["uid"]
    ns.wait_ready("p")
    assert ns.kubectl("exec", "p", "--", "stat", "-fc", "%T", "/s/key").stdout == "tmpfs\n"
    disk = each_podman.get(f"volumes/davit_{uid}_0/json")["Mountpoint"]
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
    uid = ns.create(pod("p", node, restartPolicy="Never"))["metadata"]["uid"]
    ns.wait_ready("p")
    each_podman.cli("kill", f"davit_{uid}_0_infra")
    status = container_status(ns.wait_phase("p", "Failed"))
    assert (status["restartCount"], status["state"]["terminated"]["exitCode"]) == (0, 137)

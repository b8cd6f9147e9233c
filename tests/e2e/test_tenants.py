"""What one tenant's pod cannot get from its node, and cannot do to its neighbours."""

import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import (
    BUSYBOX,
    Namespace,
    config_map,
    container,
    container_status,
    deployment,
    holds,
    pod,
    secret,
    uid,
    wait_for,
)

MOUNT = [{"name": "kube-api-access-x", "mountPath": "/v"}]


def secured(**context):
    return container("mount -t tmpfs x /tmp", securityContext=context)


def test_host_access_needs_an_allowance_whatever_it_is_called(ns, davit, podman, tmp_path):
    node = davit("podman", {"socket": podman.socket})
    disguised = [{"name": "kube-api-access-x", "hostPath": {"path": str(tmp_path)}}]
    asking = {
        "disguised": ("host-path", container("touch /v/written", volumeMounts=MOUNT), {"volumes": disguised}),
        "all": ("capabilities", secured(capabilities={"add": ["ALL"]}), {}),
        "sys-admin": ("capabilities", secured(capabilities={"add": ["cap_sys_admin"]}), {}),
        "no-seccomp": ("unconfined", secured(seccompProfile={"type": "Unconfined"}), {}),
    }
    for name, (allowance, main, spec) in asking.items():
        created = ns.create(pod(name, node.node, main, restartPolicy="Never", **spec))
        status = ns.wait_phase(name, "Failed")["status"]
        assert (status["reason"], status["message"].split()[-1]) == ("NotAllowedOnNode", allowance)
        assert not podman.remains_of(uid(created))
    assert not (tmp_path / "written").exists()
    assert node.log().count("refused the pod") == len(asking)


def test_a_pod_that_runs_is_kept_when_its_allowance_is_taken_away(ns, davit, podman):
    node = davit("podman", {"socket": podman.socket}, args=["--allow=capabilities"])
    main = container(securityContext={"capabilities": {"add": ["SYS_TIME"]}})
    ns.create(pod("old", node.node, main))
    before = ns.wait_ready("old")["status"]

    node.command.remove("--allow=capabilities")
    node.restart()
    ns.wait_event("old", "AdoptedDespitePolicy", "--allow capabilities")
    ns.create(pod("new", node.node, main))
    assert ns.wait_phase("new", "Failed")["status"]["reason"] == "NotAllowedOnNode"
    assert ns.pod("old")["status"] == before
    ns.api.delete("pods", "old")
    ns.wait_gone("old")


def test_a_forged_workload_does_not_get_a_refused_pod_its_secret(cluster, ns, davit, podman):
    args = ["--namespace=another", "--sweep-interval=200ms", "--cluster-id=forged"]
    node = davit("podman", {"socket": podman.socket}, args=args)
    main = container(envFrom=[{"secretRef": {"name": "private"}}])
    ns.create(secret("private", {"TOKEN": "hunter2"}), deployment("refused", node.node, main))
    refused = wait_for(lambda: next((each for each in ns.pods() if each["status"].get("reason")), None))
    assert refused["status"]["reason"] == "NamespaceNotAllowed"

    name = f"davit_{uid(refused)}_0"
    marks = {"cluster": "forged", "node": node.node, "uid": uid(refused), "attempt": 0}
    node.kill()
    podman.cli(
        "pod", "create", "--infra=false", f"--name={name}", *(f"--label=davit.dev/{k}={v}" for k, v in marks.items())
    )
    podman.cli("run", f"--pod={name}", f"--name={name}_main_0", "--network=none", BUSYBOX, "true")
    node.start()

    wait_for(lambda: not podman.remains_of(uid(refused)), "the forgery to be deleted")
    assert [each["status"] for each in ns.pods()] == [refused["status"]]
    assert not [each for each in cluster.requests(node.node) if each.get("objectRef", {}).get("resource") == "secrets"]


def peak_mib(node):
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{node.process.pid}/status").read_text())[0]) // 1024


@pytest.mark.parametrize("provider", ["podman", "sim"])
def test_a_pod_that_would_cost_too_much_is_refused(ns, davit, podman, provider):
    node = davit(provider, {"socket": podman.socket} if provider == "podman" else {})
    ns.create(secret("big", {"key": "x" * 1_000_000}), pod("small", node.node))
    ns.wait_ready("small")
    before = peak_mib(node)

    mounted = container(volumeMounts=[{"name": "v", "mountPath": "/v"}])
    items = [{"key": "key", "path": f"f{n}"} for n in range(1000)]
    volumes = [{"name": "v", "secret": {"secretName": "big", "items": items}}]
    maps = [{"configMapRef": {"name": f"m{n}", "optional": True}} for n in range(1200)]
    ns.create(pod("paths", node.node, mounted, volumes=volumes), pod("maps", node.node, container(envFrom=maps)))
    for name, limit in [("paths", "more than 16 MiB"), ("maps", "the limit is 256")]:
        status = ns.wait_phase(name, "Failed")["status"]
        assert status["reason"] == "PodTooLarge" and limit in status["message"]
    assert peak_mib(node) < before + 100

    del items[3:]
    ns.create(pod("large", node.node, mounted, volumes=volumes))
    ns.wait_ready("large")


def test_log_followers_do_not_hold_up_another_pods_probe(ns, davit, podman):
    node = davit("podman", {"socket": podman.socket}, args=["--limit=streams=2"])
    probe = {"exec": {"command": ["true"]}, "periodSeconds": 1, "timeoutSeconds": 5}
    ns.create(pod("watched", node.node, container("echo hello; exec sleep 9999")))
    ns.wait_ready("watched")
    with ExitStack() as followers:
        for _ in range(2):
            command = ns.kubectl_command("logs", "--follow", "watched")
            follower = followers.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            followers.callback(follower.kill)
            assert follower.stdout.readline() == b"hello\n"

        ns.create(pod("probed", node.node, container(readinessProbe=probe, livenessProbe=probe)))
        ns.wait_ready("probed")
        holds(lambda: container_status(ns.pod("probed"))["ready"], "the pod stays Ready", 2)
    assert "Unhealthy" not in [event["reason"] for event in ns.events("probed")]


def test_a_namespaces_config_maps_are_cached_only_up_to_its_limit(cluster, ns, davit):
    node = davit("sim")

    def reading(*names):
        keys = [{"name": name, "valueFrom": {"configMapKeyRef": {"name": name, "key": "small"}}} for name in names]
        return container(env=keys)

    names = [f"m{n}" for n in range(70)]
    ns.create(*(config_map(name, {"small": "x", "large": "x" * 1_000_000}) for name in names))
    ns.create(pod("greedy", node.node, reading(*names)))
    ns.wait_event("greedy", "Failed", "more than 64 MiB")

    neighbour = Namespace(cluster)
    neighbour.create(config_map("own", {"small": "x"}), pod("modest", node.node, reading("own")))
    neighbour.wait_ready("modest")
    neighbour.clear()
    ns.api.delete("configmaps")

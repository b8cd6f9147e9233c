"""Replicas that share one configuration."""

import signal
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from harness import NODE_IP, condition, container, free_port, holds, pod, scratch, unique, wait_for
from harness.configured import Configured, node_table, status


def owner(cluster, node):
    """The IP of the replica that holds the node, once the Node also sends callers there."""
    address = cluster.lease(node["name"])["metadata"]["annotations"]["davit.dev/owner"].rpartition(":")[0]
    published = [entry["address"] for entry in cluster.node(node["name"])["status"]["addresses"]]
    return address if address in published else None


@pytest.fixture
def replica(cluster):
    file = scratch("config") / "davit.toml"
    with ExitStack() as replicas:

        def start(number, *nodes):
            return replicas.enter_context(Configured(cluster, *nodes, file=file, ip=f"127.0.0.{number}"))

        yield start


def standing_by(davit):
    davit.wait_log("standing by")
    return davit


def test_nodes_are_divided_and_a_rolling_update_hands_them_over_at_once(cluster, ns, replica):
    nodes = [node_table() for _ in range(4)]
    first = replica(2, *nodes).wait_ready()
    ns.create(*(pod(node["name"], node["name"]) for node in nodes))
    before = {node["name"]: ns.wait_ready(node["name"])["status"]["containerStatuses"] for node in nodes}
    second = replica(3, *nodes)
    wait_for(lambda: Counter(owner(cluster, node) for node in nodes) == {first.ip: 2, second.ip: 2}, "an even split")
    wait_for(lambda: sorted(node["health"] for node in status(second)["nodes"]) == ["Ready"] * 2 + ["Standby"] * 2)

    # Kept from running, the successor shows that the Leases are released rather than left to expire.
    second.send_signal(signal.SIGSTOP)
    assert first.stop() == 0
    owners = [cluster.lease(node["name"])["metadata"].get("annotations", {}).get("davit.dev/owner") for node in nodes]
    assert owners.count(None) == 2
    second.send_signal(signal.SIGCONT)
    wait_for(lambda: all(owner(cluster, node) == second.ip for node in nodes), "the hand-over", timeout=12)
    for name, statuses in before.items():
        wait_for(lambda name=name: "started" in ns.kubectl("logs", name, check=False).stdout)
        assert ns.pod(name)["status"]["containerStatuses"] == statuses
        assert cluster.node_ready(name)


def test_a_killed_replicas_node_is_adopted_and_logs_and_exec_follow(cluster, ns, podman, replica):
    node = node_table("podman", settings={"socket": podman.socket})
    first = replica(2, node).wait_ready()
    ns.create(pod("kept", node["name"], container("echo hello; exec sleep 1000")))
    before = ns.wait_ready("kept")["status"]["containerStatuses"]
    ready = condition(cluster.node(node["name"]), "Ready")
    second = standing_by(replica(3, node))

    first.kill()
    killed = datetime.now(UTC)
    wait_for(lambda: second.ip in cluster.lease(node["name"])["metadata"]["annotations"]["davit.dev/owner"])
    taken = cluster.lease(node["name"])
    gap = (datetime.fromisoformat(taken["spec"]["renewTime"]) - killed).total_seconds()
    print(f"adopted {gap:.1f} s after the kill")
    assert gap < 20
    wait_for(lambda: owner(cluster, node) == second.ip, "the Node's new address")
    wait_for(lambda: ns.kubectl("logs", "kept", check=False).stdout == "hello\n")
    assert ns.kubectl("exec", "kept", "--", "echo", "here").stdout == "here\n"
    assert ns.pod("kept")["status"]["containerStatuses"] == before
    now = condition(cluster.node(node["name"]), "Ready")
    assert (now["status"], now["lastTransitionTime"]) == ("True", ready["lastTransitionTime"])
    ns.api.delete("pods", "kept")
    ns.wait_gone("kept")


def test_a_replica_paused_past_its_lease_does_no_harm(cluster, ns, podman, tmp_path):
    node = node_table("podman", settings={"socket": podman.socket}, allow=["host-path"], sweep_interval="200ms")
    runs, file = scratch("runs"), tmp_path / "davit.toml"

    def start(name, script, **spec):
        mounted = container(
            f"echo {name} >> /runs/all; {script}", volumeMounts=[{"name": "runs", "mountPath": "/runs"}]
        )
        volumes = [{"name": "runs", "hostPath": {"path": str(runs)}}]
        ns.create(pod(name, node["name"], mounted, volumes=volumes, **spec))

    identity = ("--kubeconfig", cluster.user_kubeconfig("sleeper"))
    with Configured(cluster, node, file=file, ip="127.0.0.2", args=identity) as sleeper:
        sleeper.wait_ready()
        start("old", "exec sleep 1000")
        ns.wait_ready("old")
        with Configured(cluster, node, file=file, ip="127.0.0.3") as successor:
            standing_by(successor)
            sleeper.send_signal(signal.SIGSTOP)
            # When it wakes it hears of a pod that has run and gone, and finds a workload that it never made.
            start("job", "true", restartPolicy="Never")
            start("new", "exec sleep 1000")
            ns.wait_phase("job", "Succeeded")
            ns.wait_ready("new")
            ns.api.delete("pods", "job")
            ns.wait_gone("job")
            before, asked = ns.pods(), len(cluster.requests("sleeper"))

            sleeper.send_signal(signal.SIGCONT)
            standing_by(sleeper)
            holds(lambda: ns.pods() == before and owner(cluster, node) == successor.ip, "nothing changes", 3)
            assert sorted((runs / "all").read_text().split()) == ["job", "new", "old"]
            assert ns.kubectl("exec", "new", "--", "echo", "alive").stdout == "alive\n"
            written = [
                (event["verb"], event["objectRef"]["resource"])
                for event in cluster.requests("sleeper")[asked:]
                if event["verb"] not in ("get", "list", "watch") and event["responseStatus"]["code"] < 300
            ]
            # All that it writes to the Lease is its note that it stands by.
            assert [write for write in written if write[1] not in ("events", "leases")] == []
            wait_for(lambda: cluster.lease(node["name"])["metadata"]["annotations"]["davit.dev/standby"], "the note")
            ns.api.delete("pods")
            wait_for(lambda: not ns.pods())


def test_a_twin_with_the_same_name_and_address_stands_by(cluster, ns, davit, podman):
    first = davit("podman", {"socket": podman.socket})
    ns.create(pod("kept", first.node, restartPolicy="Never"))
    before = ns.wait_ready("kept")["status"]
    process = cluster.lease(first.node)["metadata"]["annotations"]["davit.dev/owner-process"]

    # As on a cloned machine, the twin's backend knows nothing of the pod.
    twin = davit("sim", name=first.node, port=first.port, args=["--listen=127.0.0.9"], ready=False)
    twin.wait_log("another process with this one's address")
    renewed = cluster.lease(first.node)["spec"]["renewTime"]
    wait_for(lambda: cluster.lease(first.node)["spec"]["renewTime"] > renewed, "a renewal")
    assert cluster.lease(first.node)["metadata"]["annotations"]["davit.dev/owner-process"] == process
    assert ns.pod("kept")["status"] == before
    ns.api.delete("pods", "kept")
    ns.wait_gone("kept")


def test_a_clone_with_a_backend_of_its_own_never_takes_over(cluster, davit, podman):
    name, port = unique("node"), free_port()
    leases = cluster.api.within("kube-node-lease")
    owner = {"davit.dev/owner": f"{NODE_IP}:{port}", "davit.dev/owner-process": "another-boot/1/1"}
    leases.create({"kind": "Lease", "metadata": {"name": name, "annotations": owner}})
    clone = davit("podman", {"socket": podman.socket}, name=name, port=port, ready=False)
    clone.wait_log("standing by")

    leases.patch("leases", name, {"spec": {"renewTime": "2026-01-01T00:00:00.000000Z"}}, "merge")
    clone.wait_log("will never take it over")
    leases.patch("leases", name, {"metadata": {"annotations": None}}, "merge")
    holds(lambda: "annotations" not in cluster.lease(name)["metadata"], "the released Lease is left alone", 3)

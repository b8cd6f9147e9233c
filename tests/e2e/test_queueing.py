"""Backends that queue pods or interrupt them, and that describe their Node."""

from harness import condition, container, container_status, holds, job, pod, wait_for
from harness.configured import Configured, node_table
from isolation.fleet import Fleet

GPU = "example.com/gpu"


def test_a_queue_takes_pods_past_its_capacity_and_shows_why_they_wait(ns, davit):
    node = davit("sim", {"queue": "true"}, args=["--capacity=cpu=1", f"--capacity={GPU}=1"]).node
    large = container(resources={"requests": {"cpu": "8"}, "limits": {GPU: "4"}})
    for name, delay in {"waiting": "never", "brief": "2s"}.items():
        metadata = {"annotations": {"sim.davit.dev/create-delay": delay}}
        ns.create(pod(name, node, large, metadata=metadata, activeDeadlineSeconds=1))

    brief = ns.wait_phase("brief", "Failed")
    assert brief["status"]["reason"] == "DeadlineExceeded"
    assert container_status(brief)["state"]["terminated"]["exitCode"] == 143
    waiting = ns.pod("waiting")
    assert (waiting["status"]["phase"], waiting["status"]["reason"]) == ("Pending", "Queued")
    assert container_status(waiting)["state"]["waiting"] == {
        "reason": "Queued",
        "message": waiting["status"]["message"],
    }
    assert ns.kubectl("get", "pod", "waiting", "--no-headers").stdout.split()[2] == "Queued"


def test_a_jobs_failure_policy_can_ignore_a_preemption(ns, davit):
    manifest = job("work", davit("sim").node, annotations={"sim.davit.dev/preempt-after": "500ms"})
    ignore = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    manifest["spec"]["podFailurePolicy"] = {"rules": [ignore]}
    ns.create(manifest)

    failed = wait_for(lambda: [it for it in ns.pods() if it["status"]["phase"] == "Failed"], "a preempted pod")[0]
    assert failed["status"]["reason"] == condition(failed, "DisruptionTarget")["reason"] == "Preempted"
    # A pod's finalizer goes once the Job has counted it.
    ns.wait_pod(failed["metadata"]["name"], lambda it: not it["metadata"].get("finalizers"), "the Job's verdict")
    holds(lambda: not ns.api.get("jobs", "work")["status"].get("failed"), "the Job has no failure", 0.5)


def placement(cluster, name):
    node = cluster.node(name)
    labels = {key: value for key, value in node["metadata"]["labels"].items() if key in ("a", "b", "c", "type")}
    taints = {taint["key"]: taint.get("value") for taint in node["spec"]["taints"] if "/" not in taint["key"]}
    return labels, taints


def test_a_provider_labels_and_taints_its_node_and_the_operator_wins(cluster):
    table = node_table(labels={"b": "operator"}, taints=["b=operator:NoSchedule"])

    def giving(labels, taints=""):
        return table | {"settings": {"labels": labels, "taints": taints}}

    with Configured(cluster, giving("a=1,b=1,type=other", "a=1:NoSchedule,b=1:NoExecute")) as davit:
        name = table["name"]
        davit.wait_ready()
        labels = {"a": "1", "b": "operator", "type": "virtual-kubelet"}
        assert placement(cluster, name) == (labels, {"a": "1", "b": "operator"})

        cluster.kubectl("label", "node", name, "c=by-hand")
        davit.write(giving("c=2", "c=2:NoSchedule"))
        expected = ({"b": "operator", "c": "by-hand", "type": "virtual-kubelet"}, {"b": "operator", "c": "2"})
        wait_for(lambda: placement(cluster, name) == expected, "the new labels and taints")

        # With no good answer since the restart, the Node keeps what it had.
        davit.kill()
        davit.write(giving("a=3,node-role.kubernetes.io/control-plane="))
        started = len(cluster.node_events(name))
        davit.start()
        davit.wait_log("is not one that a kubelet may set")
        wait_for(lambda: len(cluster.node_events(name)) > started, "the Node to be registered again")
        assert placement(cluster, name) == expected
        assert "node-role.kubernetes.io/control-plane" not in cluster.node(name)["metadata"]["labels"]


def test_a_remnant_that_stays_listed_is_logged_once(cluster):
    with Fleet(cluster, {"main": {"settings": {"remnant": "expiring"}, "sweep_interval": "1s"}}) as fleet:
        fleet.wait_until(lambda: fleet.log().count("leaving a remnant") >= 2, "two sweeps")
        assert fleet.log().count("which no pod accounts for") == 1

"""Healthy pods while the backend or the API server is away."""

import signal

from harness import Cluster, DavitNode, Namespace, condition, container, container_status, holds, job, pod, wait_for
from harness.configured import status


def backend_fault(cluster, node):
    found = condition(cluster.node(node), "BackendUnavailable")
    return found["message"] if found["status"] == "True" else ""


def test_a_node_whose_backend_is_away_keeps_its_pods_and_takes_no_new_ones(cluster, ns, davit, podman):
    node = davit("podman", {"socket": podman.socket})
    name = node.node
    ns.create(pod("before", name))
    running = ns.wait_ready("before")["status"]
    ready_since = condition(cluster.node(name), "Ready")["lastTransitionTime"]

    podman.kill()
    try:
        wait_for(lambda: str(podman.socket) in backend_fault(cluster, name), "the condition")
        # A process that starts during the outage has only the Node to tell it that the backend once worked.
        node.restart()
        node.wait_until(lambda: node.log().count("takes no new ones") == 2, "the new process to close the node")
        ns.create(job("during", name, container("true")))
        wait_for(lambda: "Too many pods" in condition(ns.pods("app=during")[0], "PodScheduled")["message"])
    finally:
        podman.start()

    wait_for(lambda: ns.pods("app=during")[0]["status"]["phase"] == "Succeeded", "the new pod to run")
    assert backend_fault(cluster, name) == ""
    ready = condition(cluster.node(name), "Ready")
    assert (ready["status"], ready["lastTransitionTime"]) == ("True", ready_since)
    assert ns.pod("before")["status"] == running


def test_a_stall_of_the_backend_fails_no_probe_and_a_slow_command_still_does(ns, davit, podman):
    def probed(script, **probe):
        probe |= {"exec": {"command": ["sh", "-c", script]}, "periodSeconds": 1, "timeoutSeconds": 3}
        return container(livenessProbe=probe)

    node = davit("podman", {"socket": podman.socket})
    ns.create(pod("healthy", node.node, probed("echo >>/tmp/probes", failureThreshold=1)))
    ns.wait_ready("healthy")

    def probes():
        return len(ns.kubectl("exec", "healthy", "--", "cat", "/tmp/probes", check=False).stdout)

    before = wait_for(probes, "a probe")
    podman.send_signal(signal.SIGSTOP)
    try:
        holds(lambda: "Unhealthy" not in [each["reason"] for each in ns.events("healthy")], "no probe fails", 7)
    finally:
        podman.send_signal(signal.SIGCONT)
    wait_for(lambda: probes() > before + 2, "more probes")
    assert container_status(ns.pod("healthy"))["restartCount"] == 0

    ns.create(pod("slow", node.node, probed("sleep 100")))
    ns.wait_event("slow", "Unhealthy", "timed out after 3s")


def test_containers_are_restarted_and_probed_while_the_api_server_is_away(podman, tmp_path):
    def starts(name):
        return len((tmp_path / name).read_text())

    def counted(script, **fields):
        mounts = [{"name": "out", "mountPath": "/out"}]
        return container(f"echo >>/out/$HOSTNAME; {script}", volumeMounts=mounts, **fields)

    probe = {"exec": {"command": ["sh", "-c", "! rm /out/sicken"]}, "periodSeconds": 1, "timeoutSeconds": 30}
    containers = {
        "crashes": counted("until rm /out/crash; do sleep .2; done", envFrom=[{"secretRef": {"name": "words"}}]),
        "sickens": counted("exec sleep 9999", livenessProbe=probe | {"failureThreshold": 1}),
        "healthy": counted("exec sleep 9999"),
    }
    with (
        Cluster(controllers=False, audit=False) as cluster,
        DavitNode(cluster, "podman", {"socket": podman.socket}, args=["--allow=host-path"]) as node,
    ):
        ns = Namespace(cluster)
        ns.create({"kind": "Secret", "metadata": {"name": "words"}, "stringData": {"WORD": "hello"}})
        for name, main in containers.items():
            ns.create(pod(name, node.node, main, volumes=[{"name": "out", "hostPath": {"path": str(tmp_path)}}]))
        for name in containers:
            ns.wait_ready(name)

        cluster.api_server.kill()
        try:
            wait_for(lambda: "kept running" in status(node)["nodes"][0]["message"], "the Lease to run out", pause=0.5)
            (tmp_path / "crash").touch()
            (tmp_path / "sicken").touch()
            wait_for(lambda: starts("crashes") == starts("sickens") == 2, "both restarts")
        finally:
            cluster.api_server.start()
            cluster.wait_ready()

        for name in ("crashes", "sickens"):
            ns.wait_pod(name, lambda pod: container_status(pod)["restartCount"] == 1, "the restart to be shown")
        assert starts("healthy") == 1
        ns.api.delete("pods")
        wait_for(lambda: not ns.pods())

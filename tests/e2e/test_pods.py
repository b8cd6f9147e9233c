"""From `kubectl apply` to a real container and back."""

import json
import subprocess

import pytest

from harness import container, container_status, deployment, holds, job, pod, uid, wait_for
from parity.channels import ask_node

POLITE = "trap 'exit 0' TERM; echo up; sleep 9999 & wait"


@pytest.fixture(scope="module")
def node(module_davit, each_podman):
    return module_davit("podman", {"socket": each_podman.socket})


def test_a_job_completes_and_shows_its_log(ns, node):
    main = container(command=["sh", "-c"], args=['echo "$GREETING"'], env=[{"name": "GREETING", "value": "héllo"}])
    ns.kubectl("apply", "-f", "-", stdin=json.dumps(job("greet", node.node, main)))
    ns.kubectl("wait", "--for=condition=Complete", "--timeout=80s", "job/greet")
    assert ns.kubectl("logs", "job/greet").stdout == "héllo\n"


def test_one_failed_container_fails_the_pod_with_both_codes(ns, node):
    first, second = container("exit 1", "first"), container("sleep 1", "second")
    ns.create(pod("mixed", node.node, first, second, restartPolicy="Never"))
    ended = ns.wait_phase("mixed", "Failed")
    codes = [container_status(ended, name)["state"]["terminated"]["exitCode"] for name in ("first", "second")]
    assert codes == [1, 0]


def test_a_pod_re_created_at_once_under_its_name_survives(ns, node, each_podman):
    old = ns.create(pod("again", node.node, container(POLITE)))
    ns.wait_ready("again")
    ns.api.delete("pods", "again", grace=0)
    new = ns.create(pod("again", node.node, container("echo new; exec sleep 9999")))
    running = container_status(ns.wait_ready("again"))

    wait_for(lambda: not each_podman.remains_of(uid(old)), "the old workload to go")
    holds(lambda: container_status(ns.pod("again")) == running, "the new pod is undisturbed", 1)
    assert (uid(ns.pod("again")), running["restartCount"], ns.logs("again")) == (uid(new), 0, "new\n")


def test_logs_follow_until_a_deleted_pod_stops_and_then_it_is_gone(ns, node, each_podman):
    script = POLITE.replace("exit 0", "echo bye; exit 0")
    created = ns.create(pod("polite", node.node, container(script), terminationGracePeriodSeconds=3600))
    ns.wait_ready("polite")
    follow = ns.kubectl_command("logs", "--follow", "--request-timeout=80s", "polite")
    with subprocess.Popen(follow, stdout=subprocess.PIPE, text=True) as reader:
        assert reader.stdout.readline() == "up\n"
        ns.kubectl("delete", "pod", "polite")
        assert reader.stdout.read() == "bye\n"
    assert not ns.pod("polite")
    wait_for(lambda: not each_podman.remains_of(uid(created)), "the workload to go")


def test_neither_kill_nor_a_clean_stop_disturbs_a_container(ns, node, each_podman):
    created = ns.create(pod("steady", node.node, container("echo started; exec sleep 9999"), container(name="other")))
    before = ns.wait_ready("steady")["status"]

    def processes():
        return {(each["Id"], each["Pid"]) for each in each_podman.containers() if uid(created) in each["Names"][0]}

    running = processes()
    assert len(running) == 2
    node.restart()
    ns.create(pod("after-kill", node.node))
    ns.wait_ready("after-kill")
    assert node.stop() == 0
    assert processes() == running
    node.start()
    ns.create(pod("after-stop", node.node))
    ns.wait_ready("after-stop")

    assert processes() == running
    assert ns.pod("steady")["status"] == before
    assert ns.logs("steady", container="main") == "started\n"


def test_a_backends_refusal_shows_in_the_status_and_an_event(ns, node):
    ns.create(pod("refused", node.node, container(image="127.0.0.1:9/absent:1")))
    reasons = {"ErrImagePull", "ImagePullBackOff"}
    refused = ns.wait_pod("refused", lambda found: container_status(found)["state"]["waiting"]["reason"] in reasons)
    assert "connection refused" in container_status(refused)["state"]["waiting"]["message"]
    assert ns.wait_event("refused", "Failed", "connection refused")["type"] == "Warning"


def test_a_deployment_rolls_out_on_sim(ns, davit):
    ns.kubectl("apply", "-f", "-", stdin=json.dumps(deployment("web", davit("sim").node, replicas=3)))
    ns.kubectl("rollout", "status", "deployment/web", "--timeout=80s")
    ns.kubectl("set", "image", "deployment/web", "main=example.test/web:2")
    ns.kubectl("rollout", "status", "deployment/web", "--timeout=80s")
    wait_for(lambda: len(ns.pods()) == 3, "the old pods to go")
    assert [container_status(each)["image"] for each in ns.pods()] == ["example.test/web:2"] * 3


def test_an_anonymous_caller_gets_401(cluster, ns, davit):
    name = davit("sim").node
    ns.create(pod("private", name))
    ns.wait_ready("private")
    for path in ("/pods", f"/containerLogs/{ns.name}/private/main"):
        assert ask_node(cluster, name, path, None)[0] == 401
        assert ask_node(cluster, name, path, cluster.admin)[0] == 200

"""The `nomad` provider against a real agent, with mutual TLS, ACLs and only the rights that its page lists.

Nomad copies a task's output to its log some time later, and its Docker driver drops what it has not copied when the
container ends. So a container whose lines matter waits until a test has seen them.
"""

import base64
import re
import subprocess

import pytest

from harness import ROOT, condition, config_map, container, container_status, pod, scratch, secret, uid, wait_for
from harness.davit import contract
from harness.nomad import Nomad

# Each of these means something to one of Nomad's three template languages.
AWKWARD = '${NOMAD_JOB_ID} %{if} {{ env "HOME" }} \\ " é'
SCRIPT = 'printf "%s\\n" "$VALUE" "$1" "$PWD"; base64 /etc/app/a/b; stat -c %a /etc/app/a/b; echo oops >&2'
PAUSE = "until rm /tmp/go 2>&-; do sleep 0.2; done"
BINARY = base64.b64encode(b"\0\xff{{ x }}").decode()


@pytest.fixture(scope="module")
def nomad(podman):
    with Nomad(podman) as agent:
        yield agent
        for job in agent.request("GET", "jobs"):
            agent.request("DELETE", f"job/{job['ID']}?purge=true")
        # Otherwise they would be left in the Podman that other tests share.
        wait_for(lambda: not any(map(is_nomads, podman.listing("containers/json?all=true"))), "Nomad to tidy up")


def is_nomads(podman_container):
    return "com.hashicorp.nomad.alloc_id" in (podman_container["Labels"] or {})


@pytest.fixture(scope="module")
def settings(nomad):
    [rules] = re.findall(r"```hcl\n(.*?)```", (ROOT / "docs/providers/nomad.md").read_text(), re.DOTALL)
    nomad.request("POST", "acl/policy/davit", {"Name": "davit", "Rules": rules})
    token_file = scratch("token") / "token"
    token_file.write_text(nomad.request("POST", "acl/token", {"Type": "client", "Policies": ["davit"]})["SecretID"])
    pair = nomad.authority.issue("davit")
    tls = {"client-cert": pair.cert, "client-key": pair.key, "ca-cert": nomad.authority.cert}
    return {"address": nomad.address, "token-file": token_file, **tls}


@pytest.fixture(scope="module")
def nodes(module_davit, module_ns, settings):
    """A node for each driver, with the pods that the tests look at."""
    ns = module_ns
    nodes = {
        driver: module_davit("nomad", settings | {"driver": driver}, args=["--sweep-interval=2s"], ready=False)
        for driver in ("docker", "exec")
    }
    ns.create(secret("s", {"value": AWKWARD}), config_map("c", {}, binaryData={"b": BINARY}))
    job = container(
        command=["sh", "-c", f"{SCRIPT}; {PAUSE}; exit 7", "sh"],
        args=[AWKWARD],
        workingDir="/bin",
        env=[{"name": "VALUE", "valueFrom": {"secretKeyRef": {"name": "s", "key": "value"}}}],
        volumeMounts=[{"name": "c", "mountPath": "/etc/app"}],
    )
    volume = {"name": "c", "configMap": {"name": "c", "items": [{"key": "b", "path": "a/b", "mode": 0o555}]}}
    server = container(f"trap 'exit 0' TERM; echo first; {PAUSE}; echo last; {PAUSE}")
    for driver, node in nodes.items():
        node.wait_ready()
        ns.create(pod(f"job-{driver}", node.node, job, restartPolicy="Never", volumes=[volume]))
        ns.create(pod(f"server-{driver}", node.node, server, restartPolicy="Never"))
    docker, on_exec = nodes["docker"].node, nodes["exec"].node
    ns.create(
        pod("init", on_exec, container("cat /alloc/tmp/x"), initContainers=[container("echo made >/alloc/tmp/x", "i")],
            restartPolicy="Never"),
        pod("crash", on_exec, container("exit 3")),
        pod("graceful", docker, container("trap 'exit 5' TERM; echo up; while sleep 0.2; do :; done"),
            terminationGracePeriodSeconds=25, metadata={"finalizers": ["test.davit.dev/hold"]}),
        pod("purged", on_exec, container("sleep 1000"), restartPolicy="Never"),
        pod("no-program", on_exec, container(command=["nope"]), restartPolicy="Never"),
        pod("big", on_exec, container("true", resources={"requests": {"cpu": "5"}})),
    )  # fmt: skip
    return nodes


@pytest.fixture
def ns(module_ns, nodes):
    return module_ns


def resume(ns, name):
    """Ends a `PAUSE`. The container may end before the session does."""
    ns.kubectl("exec", name, "--", "touch", "/tmp/go", check=False)


each_driver = pytest.mark.parametrize("driver", ["docker", "exec"])


@each_driver
def test_a_pod_gets_its_inputs_as_text_and_gives_its_exit_code(ns, driver):
    name, lines = f"job-{driver}", [AWKWARD, AWKWARD, "/bin", BINARY, "555", "oops"]
    ns.wait_ready(name)
    wait_for(lambda: ns.logs(name).count("\n") >= len(lines), "its output")
    resume(ns, name)
    ended = container_status(ns.wait_phase(name, "Failed"))["state"]["terminated"]
    assert (ended["exitCode"], ended["reason"]) == (7, "Error")
    assert ns.logs(name).splitlines() == lines
    assert ns.logs(name, tailLines=1) == "oops\n"


@each_driver
def test_exec_and_followed_logs(ns, driver):
    name = f"server-{driver}"
    address = ns.wait_ready(name)["status"]["podIP"]
    assert f"inet {address}/" in ns.kubectl("exec", name, "--", "ip", "address").stdout

    text = "é line\n" * 20_000
    result = ns.kubectl("exec", "-i", name, "--", "sh", "-c", "cat; echo bad >&2; exit 4", stdin=text, check=False)
    assert (result.returncode, result.stdout == text, result.stderr.splitlines()[0]) == (4, True, "bad")
    assert ns.kubectl("exec", name, "--", "cat").stdout == ""
    # With the exec driver such a session does not end, as the provider's page says.
    if driver == "docker":
        assert ns.kubectl("exec", name, "--", "nope", check=False).returncode != 0

    wait_for(lambda: ns.logs(name), "its first line")
    with subprocess.Popen(ns.kubectl_command("logs", "-f", name), stdout=subprocess.PIPE, text=True) as follower:
        assert follower.stdout.readline() == "first\n"
        resume(ns, name)
        assert follower.stdout.readline() == "last\n"
        resume(ns, name)
        assert follower.stdout.read() == ""
    ns.wait_phase(name, "Succeeded")


def test_an_init_container_runs_first(ns):
    assert condition(ns.wait_phase("init", "Succeeded"), "Initialized")["status"] == "True"
    wait_for(lambda: ns.logs("init", container="main") == "made\n", "its output")


def test_a_crashed_pod_is_restarted(ns):
    restarted = ns.wait_pod("crash", lambda p: container_status(p)["restartCount"] > 0, "a restart")
    assert container_status(restarted)["lastState"]["terminated"]["exitCode"] == 3
    ns.api.delete("pods", "crash")


def test_trouble_is_explained(ns):
    ended = container_status(ns.wait_phase("no-program", "Failed"))["state"]["terminated"]
    assert ended["reason"] == "StartError"
    assert "nope not found" in ended["message"]
    ns.wait_pod("big", lambda p: "out of cpu" in str(p["status"]), "the scheduler's reason")
    ns.api.delete("pods", "big")
    ns.wait_gone("big")


def test_a_job_that_someone_purged_is_reported_lost(ns, nomad):
    [job] = nomad.jobs_of(uid(ns.wait_ready("purged")))
    nomad.request("DELETE", f"job/{job['ID']}?purge=true")
    ns.wait_event("purged", "WorkloadLost")
    ns.wait_phase("purged", "Failed")


def test_a_restart_adopts_pods_and_sweeps_only_its_own_orphans(ns, nodes, nomad):
    before, orphan = ns.wait_ready("graceful"), ns.pod("job-docker")
    nodes["docker"].kill()
    ns.api.delete("pods", "job-docker", grace=0)
    nodes["docker"].start()
    wait_for(lambda: not nomad.jobs_of(uid(orphan)), "the orphan to be swept")
    assert nomad.jobs_of(uid(ns.pod("job-exec")))
    assert container_status(ns.pod("graceful")) == container_status(before)


def test_deletion_sends_sigterm_and_leaves_no_job(ns, nomad):
    running = ns.wait_ready("graceful")
    wait_for(lambda: ns.logs("graceful") == "up\n", "its trap to be set")
    ns.api.delete("pods", "graceful")
    assert container_status(ns.wait_phase("graceful", "Failed"))["state"]["terminated"]["exitCode"] == 5
    wait_for(lambda: not nomad.jobs_of(uid(running)), "its job to go")
    ns.api.patch("pods", "graceful", {"metadata": {"$deleteFromPrimitiveList/finalizers": ["test.davit.dev/hold"]}})


@pytest.mark.long
def test_a_preempted_pod_does_not_run_again_even_while_davit_is_away(module_ns, module_davit, settings, nomad):
    """Nomad places a preempted job again as soon as there is room, whatever its reschedule policy."""
    ns, davit = module_ns, module_davit("nomad", settings | {"driver": "exec"})
    ns.create(
        pod("once", davit.node, container("sleep 1000", resources={"requests": {"cpu": "2.5"}}), restartPolicy="Never")
    )
    [job] = nomad.jobs_of(uid(ns.wait_ready("once")))

    def allocations():
        return sorted(nomad.request("GET", f"job/{job['ID']}/allocations"), key=lambda it: it["CreateIndex"])

    davit.kill()
    nomad.request("POST", "operator/scheduler/configuration", {"PreemptionConfig": {"BatchSchedulerEnabled": True}})
    task = {"Name": "t", "Driver": "exec", "Config": {"command": "true"}, "Resources": {"CPU": 5000}}
    urgent = {"ID": "urgent", "Type": "batch", "Priority": 90, "TaskGroups": [{"Name": "g", "Tasks": [task]}]}
    nomad.request("POST", "jobs", {"Job": urgent})
    wait_for(lambda: allocations()[1]["ClientStatus"] != "pending", "Nomad to place the pod again")
    assert allocations()[1]["TaskStates"]["main"]["StartedAt"] in (None, "0001-01-01T00:00:00Z")

    davit.start()
    failed = ns.wait_phase("once", "Failed")
    assert (failed["status"]["reason"], condition(failed, "DisruptionTarget")["status"]) == ("Preempted", "True")
    ns.api.delete("pods", "once")
    wait_for(lambda: job["ID"] not in str(nomad.request("GET", "jobs") + nomad.request("GET", "vars")), "no trace")


def test_without_a_token_the_node_says_why(cluster, davit, settings):
    node = davit("nomad", without(settings, "token-file"), ready=False).node
    wait_for(lambda: "Permission denied" in condition(cluster.node(node), "Ready")["message"], "the refusal")


@pytest.mark.parametrize(
    ("left_out", "complaint"),
    [
        (["client-cert", "client-key"], "endpoint nomad"),
        (["client-key"], "it needs `key` beside `certificate`"),
        (["ca-cert"], "UnknownIssuer"),
    ],
)
def test_a_token_does_not_stand_in_for_tls(settings, left_out, complaint):
    with pytest.raises(RuntimeError, match=complaint):
        contract("nomad", without(settings, *left_out))


def without(settings, *names):
    return {name: value for name, value in settings.items() if name not in names}


def test_it_keeps_the_contract(settings):
    assert "ok   an exit code is reported" in contract("nomad", settings | {"driver": "docker"})

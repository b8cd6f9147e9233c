"""Exec probes on Podman, which one process in the container runs."""

import re

import pytest

from harness import condition, container, container_status, images, pod, uid, wait_for
from harness.proxy import FaultyProxy

EXEC_CREATE, EXEC_START = rb"/containers/[\w-]+/exec ", rb"/exec/\w+/start "
PROBER = "/dev/.davit-prober"


def probe(script, **fields):
    return {"exec": {"command": ["sh", "-c", script]}, "periodSeconds": 1, "timeoutSeconds": 60, **fields}


def shell(ns, name, script):
    return ns.kubectl("exec", name, "--", "sh", "-c", script, check=False).stdout


def rounds(ns, name):
    return len(shell(ns, name, "cat /dev/shm/rounds"))


@pytest.fixture(scope="module")
def node(module_davit, each_podman):
    return module_davit("podman", {"socket": each_podman.socket}).node


def test_probes_share_one_exec_until_it_is_killed(ns, davit, each_podman):
    def note_execs(request):
        execs.extend(re.findall(re.escape(PROBER).encode(), request) if b'"Cmd"' in request else [])
        return False

    execs = []
    with FaultyProxy(each_podman.socket, note_execs) as proxy:
        node = davit("podman", {"socket": proxy.path}).node
        ns.create(pod("p", node, container(livenessProbe=probe("echo >>/dev/shm/rounds", failureThreshold=1))))
        wait_for(lambda: rounds(ns, "p") >= 3, "three probes")
        assert len(execs) == 1
        ns.kubectl("exec", "p", "--", "killall", "-9", ".davit-prober")
        wait_for(lambda: len(execs) == 2, "another prober")
        so_far = rounds(ns, "p")
        wait_for(lambda: rounds(ns, "p") > so_far, "a further probe")
        assert container_status(ns.pod("p"))["restartCount"] == 0
        ns.api.delete("pods", "p")
        ns.wait_gone("p")


def test_a_probe_runs_as_an_exec_does_and_its_failures_read_as_on_a_kubelet(ns, node, each_podman):
    facts = "id; pwd; env | sort; umask; ls /proc/self/fd; cat; grep -E '^(Cap|NoNew|Seccomp|SigBlk)' /proc/self/status"
    confined = container(
        readinessProbe=probe(f"({facts}) >/dev/shm/seen"),
        securityContext={"runAsUser": 1234, "readOnlyRootFilesystem": True, "allowPrivilegeEscalation": False},
        env=[{"name": "WORDS", "value": "a 'b' $c"}],
        workingDir="/etc",
    )
    not_found = {
        "runc": '"nope": executable file not found in $PATH',
        "crun": "executable file `nope` not found in $PATH",
    }
    failures = {
        "says": (
            probe('echo out; echo err >&2; head -c 1000000 /dev/zero | tr "\\0" y; exit 3'),
            "failed: out\nerr\nyyy",
        ),
        "missing": ({"exec": {"command": ["nope"]}}, not_found[each_podman.runtime]),
        "forbidden": ({"exec": {"command": ["/etc/passwd"]}}, "permission denied"),
        "slow": (probe("exec sleep 12345", timeoutSeconds=1, periodSeconds=600), "timed out after 1s"),
    }
    each_podman.load(images.without_shell())
    bare = container(
        image=images.NO_SHELL,
        command=["/server", "TCP-LISTEN:80", "STDOUT"],
        readinessProbe={"exec": {"command": ["/seq", "1"]}},
    )
    ns.create(pod("confined", node, confined), pod("bare", node, bare))
    ns.create(*(pod(name, node, container(readinessProbe=check)) for name, (check, _) in failures.items()))

    ns.wait_ready("bare")
    ns.wait_ready("confined")
    shell(ns, "confined", f"({facts}) >/dev/shm/exec")
    as_exec = shell(ns, "confined", "cat /dev/shm/exec")
    assert "uid=1234" in as_exec
    wait_for(lambda: shell(ns, "confined", "cat /dev/shm/seen") == as_exec, f"the probe to see {as_exec}")
    assert PROBER in shell(ns, "confined", "ps")
    for name, (_, words) in failures.items():
        ns.wait_event(name, "Unhealthy", words)
        assert condition(ns.pod(name), "Ready")["status"] == "False"
    wait_for(lambda: shell(ns, "slow", "ps -o args | grep -c '^sleep 12345'") == "0\n", "the slow probe to be killed")


@pytest.mark.parametrize(
    ("step", "prober"),
    [(EXEC_CREATE, "false"), (EXEC_START, "false"), (EXEC_START, "true")],
    ids=["create", "start", "prober"],
)
def test_a_probe_that_meets_a_paused_container_is_no_failure(ns, davit, each_podman, step, prober):
    def pause_for_the_first_probe(request):
        if len(probes) == 1 and re.search(EXEC_CREATE, request):
            # Davit may have resumed it already.
            each_podman.cli("unpause", name, check=False)
        if re.search(step, request):
            probes.append(request)
            if len(probes) == 1:
                each_podman.cli("pause", name)
        return False

    probes = []
    main = container(livenessProbe=probe("echo >>/dev/shm/rounds", failureThreshold=1))
    with FaultyProxy(each_podman.socket, pause_for_the_first_probe) as proxy:
        node = davit("podman", {"socket": proxy.path, "prober": prober})
        name = f"davit_{uid(ns.create(pod('p', node.node, main)))}_0_main_0"
        wait_for(lambda: len(probes) >= 2, "another try")
        wait_for(lambda: rounds(ns, "p") >= 2, "further probes")
        assert (PROBER in shell(ns, "p", "ps")) == (prober == "true")
        assert [event["message"] for event in ns.events("p") if event["reason"] == "Killing"] == []
        assert container_status(ns.wait_ready("p"))["restartCount"] == 0
        ns.api.delete("pods", "p")
        ns.wait_gone("p")

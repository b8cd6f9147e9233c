"""`davit submit`, on Podman where a command must really run and on sim elsewhere."""

import signal
import subprocess

import pytest

from harness import BUSYBOX, DAVIT, run, scratch, wait_for


@pytest.fixture(scope="module")
def real(module_davit, podman):
    return module_davit("podman", {"socket": podman.socket}, args=["--capacity=cpu=2,memory=4Gi,pods=10"])


@pytest.fixture(scope="module")
def sim(module_davit):
    return module_davit("sim")


def command(ns, node, *arguments):
    where = ["--kubeconfig", ns.cluster.kubeconfig, "--namespace", ns.name, "--node", node]
    return [str(word) for word in (DAVIT, "submit", *where, "--image", BUSYBOX, *arguments)]


def submit(ns, node, *arguments, cwd=None):
    return run(*command(ns, node, *arguments), cwd=cwd, check=False)


def leftovers(ns):
    return ns.api.items("jobs") + ns.pods() + ns.api.items("secrets")


def test_arguments_arrive_as_typed_and_the_status_comes_back(ns, real):
    words = ["two  words", "it's", '"quoted"', "$(HOSTNAME)", "$$", "", "--count", "*", "line\nbreak", "é\\"]
    result = submit(ns, real.node, "--cpu", "0.5", "--", "sh", "-c", 'printf "<%s>" "$@"; exit 9', "sh", *words)
    assert (result.returncode, result.stdout) == (9, "".join(f"<{word}>" for word in words)), result.stderr
    assert leftovers(ns) == []


def test_the_script_and_files_reach_every_task(ns, real):
    folder = scratch("submit")
    (folder / "setup.sh").write_bytes(b"\xef\xbb\xbf#!/bin/bash\r\nexport GREETING=hello\r\n")
    (folder / "it's a.conf").write_text("conf\n")
    (folder / "tool").write_text('#!/bin/sh\necho "$GREETING $JOB_COMPLETION_INDEX $(cat it*.conf)"\n')
    (folder / "tool").chmod(0o755)
    options = ["--count", "3", "--memory", "64Mi", "--disk", "2Gi", "--script", "setup.sh"]
    files = ["--file", "it's a.conf", "--file", "tool:~/bin/"]
    result = submit(ns, real.node, *options, *files, "--", "bin/tool", cwd=folder)
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()) == [f"[{task}] hello {task} conf" for task in range(3)]
    assert "3/3 succeeded" in result.stderr
    assert leftovers(ns) == []


def test_one_failure_spares_the_rest_and_can_be_kept(ns, real):
    script = "echo ran; exit $((JOB_COMPLETION_INDEX == 0 ? 4 : 0))"
    result = submit(ns, real.node, "--count", "2", "--cpu", "2", "--keep-failed", "--", "sh", "-c", script)
    assert (result.returncode, sorted(result.stdout.splitlines())) == (4, ["[0] ran", "[1] ran"]), result.stderr
    assert "task 0 exited with status 4" in result.stderr and "kubectl delete job" in result.stderr
    assert sorted(pod["status"]["phase"] for pod in ns.pods()) == ["Failed", "Succeeded"]


def test_ctrl_c_cancels(ns, sim):
    arguments = command(ns, sim.node, "--count", "20", "--keep-failed", "--", "sleep", "999")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert len({process.stdout.readline() for _ in range(20)}) == 20, "logs come while the tasks run"
        process.send_signal(signal.SIGINT)
        assert process.wait(90) == 130
    assert leftovers(ns) == []


def test_a_deleted_pod_is_not_awaited(ns, sim):
    with subprocess.Popen(command(ns, sim.node, "--", "sleep", "999"), stdout=subprocess.PIPE) as process:
        wait_for(process.stdout.readline, "the task to start")
        ns.api.delete("pods")
        assert process.wait(90) == 143


@pytest.mark.parametrize(
    ("arguments", "status", "says"),
    [
        (["--cpu", "3"], 125, "can never fit: each task asks for cpu 3"),
        (["--node", "nowhere"], 125, "has no node nowhere; try "),
        (["--namespace", "nowhere"], 125, 'namespaces "nowhere" not found'),
        (["--file", "absent.conf"], 125, "cannot read absent.conf"),
        (["--image", "127.0.0.1:1/absent"], 125, "ImagePullBackOff"),
        (["--memory", "512"], 2, "give a unit"),
    ],
)
def test_a_request_that_cannot_run_is_explained(ns, real, arguments, status, says):
    result = submit(ns, real.node, *arguments, "--", "true")
    assert result.returncode == status and says in result.stderr, result.stderr
    assert leftovers(ns) == []

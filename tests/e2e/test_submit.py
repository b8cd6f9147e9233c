"""`davit submit`, on Podman where a command must really run and on sim elsewhere."""

import contextlib
import json
import os
import pty
import signal
import subprocess

import pytest

from harness import scratch, wait_for
from harness.submit import check_round_trip, command, submit, summary, tree


@pytest.fixture(scope="module")
def real(module_davit, podman):
    return module_davit("podman", {"socket": podman.socket}, args=["--capacity=cpu=2,memory=4Gi,pods=10"])


@pytest.fixture(scope="module")
def sim(module_davit):
    return module_davit("sim", args=["--capacity=amd.com/gpu=2"])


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
        assert "tasks 0-19 cancelled" in process.stderr.read()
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
        (["--gpu", "1"], 125, "can never fit: each task asks for nvidia.com/gpu 1"),
        (["--memory", "512"], 2, "give a unit"),
        (["--output", "*.csv"], 2, "--output needs --results"),
        (["--env", "NOT_SET_HERE"], 2, "it is not set here"),
    ],
)
def test_a_request_that_cannot_run_is_explained(ns, real, arguments, status, says):
    result = submit(ns, real.node, *arguments, "--", "true")
    assert result.returncode == status and says in result.stderr, result.stderr
    assert leftovers(ns) == []


def test_commands_piped_to_a_shell_are_not_dropped_in_silence(ns, sim):
    result = submit(ns, sim.node, "--", "sh", stdin="echo hello\n")
    assert result.returncode == 2 and "--commands -" in result.stderr, result.stderr


def test_each_line_is_a_task_however_the_file_was_saved(ns, real):
    folder = scratch("submit")
    (folder / "setup.sh").write_bytes(b"#!/bin/sh\rexport WORD=set\r")
    # The padding makes the list long enough to be compressed.
    lines = [
        "\ufeff# Comment",
        "echo \"$WORD\" 'a\\b  c' | cat",
        "",
        f"  echo $JOB_COMPLETION_INDEX; exit 5 #{'x' * 70_000}",
    ]
    result = submit(ns, real.node, "--commands=-", "--script=setup.sh", "--json", cwd=folder, stdin="\r\n".join(lines))
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert {it["task"]: it["text"] for it in events if it["event"] == "log"} == {0: "set a\\b  c", 1: "1"}
    assert summary(result.stdout)["failed"] == [{"task": 1, "exitCode": 5, "reason": None}]
    assert result.returncode == 5 and "task 1 (line 4) exited with status 5" in result.stderr


def test_files_go_out_and_come_back(ns, real):
    check_round_trip(ns, real.node)


def test_a_task_that_times_out_fails_and_still_gives_its_files(ns, real):
    results = scratch("results")
    script = "trap 'echo saved >state; exit 0' TERM; sleep 999 & wait"
    result = submit(ns, real.node, "--timeout=5s", "--output=state", "--results", results, "--", "sh", "-c", script)
    assert result.returncode == 125 and "DeadlineExceeded" in result.stderr, result.stderr
    assert tree(results / "0/files") == {"state": b"saved\n"}


def test_a_name_collects_later_and_runs_only_what_has_not_succeeded(ns, real):
    results = scratch("results")
    start = ["--name=week", "--output=out", "--count=3"]
    task = ["--", "sh", "-c", "echo $JOB_COMPLETION_INDEX $TRY >out; [ $JOB_COMPLETION_INDEX$TRY != 1first ]"]
    assert submit(ns, real.node, *start, "--env=TRY=first", "--detach", *task).returncode == 0
    assert "first" not in json.dumps(ns.api.items("jobs")[0]["spec"]["template"]["spec"]["containers"][0]["env"])
    assert summary(submit(ns, None, "--name=week", "--json").stdout)["succeeded"] == [0, 2]

    # The Job remembers a success whose pod has gone, but its files have gone too.
    wait_for(lambda: ns.api.items("jobs")[0]["status"]["completedIndexes"] == "0,2", "the Job to count them")
    ns.api.delete("pods", labelSelector="batch.kubernetes.io/job-completion-index=2")
    wait_for(lambda: len(ns.pods()) == 2, "the pod to go")
    assert summary(submit(ns, None, "--name=week", "--json").stdout)["succeeded"] == [0, 2]
    collected = submit(ns, None, "--name=week", "--results", results)
    assert collected.returncode == 1 and "task 2 failed: its pod went before" in collected.stderr, collected.stderr

    for _ in range(2):
        again = submit(ns, real.node, *start, "--env=TRY=second", "--results", results, *task)
        assert again.returncode == 0, again.stderr
    assert [(results / f"{task}/files/out").read_text() for task in range(3)] == [
        "0 first\n",
        "1 second\n",
        "2 second\n",
    ]
    assert [job["spec"]["completions"] for job in ns.api.items("jobs")] == [3, 2]

    assert "has other commands" in submit(ns, real.node, *start, "--", "true").stderr
    assert "not from this run" in submit(ns, real.node, "--results", results, "--", "true").stderr
    assert submit(ns, None, "--name=week", "--delete").returncode == 0
    assert leftovers(ns) == []


def test_ctrl_c_keeps_what_failed_and_says_what_never_ran(ns, real):
    script = "[ $JOB_COMPLETION_INDEX = 0 ] && exit 4; trap 'exit 0' TERM; echo started; sleep 999 & wait"
    arguments = command(ns, real.node, "--count=4", "--parallel=1", "--keep-failed", "--", "sh", "-c", script)
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "[1] started\n"
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=90)[1]
    assert process.returncode == 130
    assert "  task 0 exited with status 4\ndavit:   task 1 cancelled\ndavit:   tasks 2-3 never ran\n" in said, said
    wait_for(lambda: [pod["status"]["phase"] for pod in ns.pods()] == ["Failed"], "only the failed pod to stay")


def test_watching_a_run_shows_a_bar_and_leaving_does_not_cancel_it(ns, sim):
    assert submit(ns, sim.node, "--name=gpus", "--detach", "--count=3", "--gpu=1", "--", "work").returncode == 0
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        command(ns, None, "--name=gpus"), stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        with contextlib.closing(os.fdopen(screen, "rb", buffering=0)) as shown:
            wait_for(lambda: b"-] 0/3 succeeded, 0 failed, 2 running, 1 waiting" in shown.read(4096), "the bar")
            process.send_signal(signal.SIGINT)
            assert process.wait(90) == 130
    assert summary(submit(ns, None, "--name=gpus", "--detach", "--json").stdout)["running"] != []
    cancelled = submit(ns, None, "--name=gpus", "--cancel", "--json")
    assert (cancelled.returncode, len(summary(cancelled.stdout)["cancelled"])) == (0, 2), cancelled.stderr
    wait_for(lambda: not ns.pods(), "the pods to go")

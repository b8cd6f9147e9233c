"""`davit submit` through kills and preemptions. Kubernetes waits 10 s before each retry, so these are slow."""

import json
import subprocess
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import NODE_IP, scratch, wait_for
from harness.submit import check_round_trip, command, submit, summary, tree

pytestmark = pytest.mark.long


@pytest.fixture
def tally():
    """An address that counts the requests for each path and answers with the count, so no report is relied on."""
    counts: Counter[int] = Counter()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            task = int(self.path[1:])
            counts[task] += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(str(counts[task]).encode())

    with ThreadingHTTPServer((NODE_IP, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{NODE_IP}:{server.server_port}", counts
        server.shutdown()


def test_200_commands_come_through_kills_of_submit_and_of_davit(ns, davit, podman, tally):
    node, folder, (url, starts) = davit("podman", {"socket": podman.socket}), scratch("submit"), tally
    tasks, flaky, broken = range(200), range(3, 200, 20), range(7, 200, 40)
    endings = dict.fromkeys(flaky, "[ $try = 2 ]") | dict.fromkeys(broken, "exit 7")
    work = r"try=$(wget -qO- {url}/{task}); printf '{task}\r\n\0%s' $try >out.bin; echo try $try; {ending}"
    lines = [work.format(url=url, task=task, ending=endings.get(task, "true")) for task in tasks]
    (folder / "commands").write_text("\n".join(lines))
    options = ["--commands=commands", "--parallel=10", "--retries=1", "--output=*.bin", "--results=results"]
    arguments = command(ns, node.node, "--name=week", "--json", *options)

    def collected():
        return list(folder.glob("results/[0-9]*"))

    with subprocess.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL) as first:
        wait_for(lambda: len(collected()) >= 30, "the first results", 600)
        first.kill()
    for result in collected():
        assert set(tree(result)) == {"exit-code", "log", "result.json", "files/out.bin"}
    wait_for(lambda: len(starts) >= 60, "the run to go on alone", 600)
    with subprocess.Popen(arguments, cwd=folder, stdout=subprocess.PIPE, text=True) as second:
        wait_for(lambda: len(collected()) >= 90, "more results", 600)
        node.restart()
        report = summary(second.communicate(timeout=1200)[0])

    assert starts == {task: 2 if task in endings else 1 for task in tasks}
    assert second.returncode == report["status"] == 7
    assert report["succeeded"] == [task for task in tasks if task not in broken]
    assert report["failed"] == [{"task": task, "exitCode": 7, "reason": None} for task in broken]
    assert not any(report[key] for key in ("cancelled", "neverRan", "running", "waiting", "notCollected"))
    assert {path.name for path in (folder / "results").iterdir()} == {".davit-run", *map(str, tasks)}
    for task in tasks:
        files, code = tree(folder / f"results/{task}"), 7 if task in broken else 0
        assert json.loads(files.pop("result.json"))["exitCode"] == code
        assert files == {
            "files/out.bin": b"%d\r\n\0%d" % (task, starts[task]),
            "log": b"try %d\n" % starts[task],
            "exit-code": b"%d\n" % code,
        }

    again = subprocess.run(arguments, cwd=folder, stdout=subprocess.PIPE, text=True, timeout=600)
    assert summary(again.stdout) == report
    assert starts == {task: 4 if task in broken else 2 if task in flaky else 1 for task in tasks}


def test_a_preempted_task_uses_no_retry(ns, davit):
    node = davit("sim").node
    arguments = command(ns, node, "--annotation=sim.davit.dev/preempt-after=1s", "--", "work")
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: len(ns.pods()) == 2 or process.poll() is not None, "a second attempt")
        process.terminate()
        said = process.communicate(timeout=90)[1]
    assert process.returncode == 130 and "runs again without using a retry" in said, said


def test_files_go_out_and_come_back_on_slurm(ns, davit, slurm):
    check_round_trip(ns, davit("slurm", slurm.settings()).node)


def test_files_too_large_for_the_log_fail_the_task_and_leave_nothing_half_written(ns, davit, podman):
    node, results = davit("podman", {"socket": podman.socket, "log-size-mib": 1}).node, scratch("results")
    result = submit(
        ns, node, "--output=out", "--results", results, "--", "sh", "-c", "head -c 2000000 /dev/urandom >out"
    )
    assert result.returncode == 125 and "outgrown the node's limit" in result.stderr, result.stderr
    assert list(tree(results)) == [".davit-run"]

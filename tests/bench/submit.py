"""`davit submit` on sim, beside the same Job made, awaited and deleted with kubectl."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence

from bench.report import Figures, table
from harness import Cluster, DavitNode, Namespace, Object, box, scratch
from harness.submit import command, submit

_PATIENCE = 4 * 3600


def _run(words: Sequence[str]) -> float:
    """Returns the peak memory in MiB."""
    process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{words} ended with wait status {status}")
    return usage.ru_maxrss / 1024


def _manifests(ns: Namespace, node: str, options: Sequence[str]) -> list[Object]:
    """What `davit submit` makes, so that kubectl can make just the same."""
    submit(ns, node, "--name=model", "--detach", *options).check_returncode()
    (job,), secrets = ns.api.items("jobs"), ns.api.items("secrets")
    submit(ns, None, "--name=model", "--delete").check_returncode()
    del job["spec"]["selector"], job["spec"]["template"]["metadata"]["labels"]
    made = [{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "plain"}, "spec": job["spec"]}]
    for secret in secrets:
        named = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret["metadata"]["name"]}}
        made.insert(0, {**named, "data": secret["data"], "immutable": True})
    return made


def _with_kubectl(ns: Namespace, node: str, options: Sequence[str]) -> Callable[[], float]:
    file = scratch("job") / "job.json"
    file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": _manifests(ns, node, options)}))
    wait = ["wait", "job/plain", "--for=condition=Complete", f"--timeout={_PATIENCE}s"]
    steps = [["create", "-f", str(file)], wait, ["delete", "-f", str(file)]]
    return lambda: max(_run(ns.kubectl_command(*step)) for step in steps)


def _with_submit(ns: Namespace, node: str, options: Sequence[str]) -> Callable[[], float]:
    return lambda: _run(command(ns, node, *options))


def _without_logs(ns: Namespace, node: str, options: Sequence[str]) -> Callable[[], float]:
    """kubectl fetches none either."""
    return _with_submit(ns, node, [*options, "--no-logs"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-submit", description=__doc__)
    parser.add_argument("--tasks", type=int, default=10_000)
    parser.add_argument("--parallel", type=int, default=200)
    given = parser.parse_args()

    box.enter()
    commands = scratch("commands") / "commands"
    commands.write_text("".join(f"align sample-{task}.fastq\n" for task in range(given.tasks)))
    options = [f"--commands={commands}", f"--parallel={given.parallel}", "--annotation=sim.davit.dev/exit-code=0"]
    figures: dict[str, Figures] = {}
    subjects = {"kubectl": _with_kubectl, "davit submit": _with_submit, "davit submit --no-logs": _without_logs}
    for name, prepare in subjects.items():
        # A cluster each, so that none pays for the removal of another's pods.
        with Cluster(audit=False) as cluster, DavitNode(cluster) as davit:
            ns = Namespace(cluster)
            submit(ns, davit.wait_ready().node, options[-1], "--", "warm-up").check_returncode()
            measured = prepare(ns, davit.node, options)
            began = time.monotonic()
            memory = measured()
            figures[name] = {"Seconds": time.monotonic() - began, "Peak memory (MiB)": memory}
        figures[name]["Time against kubectl"] = figures[name]["Seconds"] / figures["kubectl"]["Seconds"]
        print(f"==> {name}: {figures[name]}", file=sys.stderr)
    print(table(f"{given.tasks:,} tasks", figures))


main()

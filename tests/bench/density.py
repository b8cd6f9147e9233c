"""A full node's whole cost: the kubelet or Davit, its runtime, their helpers and the pods, without the control plane.

Each run has a box of its own, as `python -m bench.density SUBJECT PROBE PODS RUNTIME`, so that it inherits no
process.
"""

import itertools
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from bench import meters, report, watching
from bench.report import Figures
from bench.subjects import DAVIT, NODE
from harness import Cluster, DavitNode, Kubelet, Namespace, Object, Podman, box, condition, container, deployment

KUBELET = "kubelet"
PROBES: dict[str, Object] = {
    "exec": {"exec": {"command": ["true"]}},
    "http": {"httpGet": {"path": "/page", "port": 8080}},
}
_SERVER = "echo >/tmp/page; exec httpd -f -p 8080 -h /tmp"
# Whole periods of the probes.
_SETTLE_SECONDS, _REST_SECONDS = 10, 30
_PODMANS_DEFAULT_LOCKS = 2048


def compare(probe: str, pods: int, runs: int, runtime: str) -> dict[str, Figures]:
    """The medians of each side's figures, and of their ratios within a run."""
    taken: dict[str, list[Figures]] = {KUBELET: [], DAVIT: [], "Ratio": []}
    for _ in range(runs):
        for subject in (KUBELET, DAVIT):
            command = [*box.launcher(), sys.executable, "-m", __name__, subject, probe, str(pods), runtime]
            taken[subject].append(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
            print(f"==> {probe} probes, {subject}: {taken[subject][-1]}", file=sys.stderr)
        theirs, ours = taken[KUBELET][-1], taken[DAVIT][-1]
        taken["Ratio"].append({name: ours[name] / theirs[name] for name in ours})
    return {name: report.medians(figures) for name, figures in taken.items()}


def _cpu_seconds(cluster: Cluster) -> float:
    if box.has_cgroup_v2():
        whole = int(Path("/sys/fs/cgroup/cpu.stat").read_text().split()[1]) / 1e6
    else:
        whole = int(Path("/sys/fs/cgroup/cpuacct/cpuacct.usage").read_text()) / 1e9
    return whole - time.process_time() - sum(map(meters.cpu_seconds, cluster.daemons))


def _processes(cluster: Cluster) -> list[Path]:
    harness = {1, os.getpid(), *(daemon.process.pid for daemon in cluster.daemons)}
    return [folder for folder in Path("/proc").glob("[0-9]*") if int(folder.name) not in harness]


def _proportional_mib(process: Path) -> float:
    """Shared pages are split among those that map them."""
    with suppress(OSError, IndexError):
        return int((process / "smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024
    return 0


def _fill(cluster: Cluster, probe: str, pods: int) -> Figures:
    ns = Namespace(cluster)
    # A watch that has lost its place could miss a deletion, so the run ends there.
    changes = itertools.takewhile(lambda each: each[0] != "ERROR", watching.changes(ns.api, "pods"))
    ready: set[str] = set()
    began, cpu = time.monotonic(), _cpu_seconds(cluster)
    ns.create(deployment("full", NODE, container(_SERVER, readinessProbe=PROBES[probe]), replicas=pods))
    while len(ready) < pods:
        _, pod = next(changes)
        if condition(pod, "Ready").get("status") == "True":
            ready.add(pod["metadata"]["name"])
    figures = {"All Ready (s)": time.monotonic() - began, "CPU to start (s)": _cpu_seconds(cluster) - cpu}

    time.sleep(_SETTLE_SECONDS)
    cpu, settled = _cpu_seconds(cluster), len(_processes(cluster))
    time.sleep(_REST_SECONDS)
    figures["CPU at rest (% of a core)"] = 100 * (_cpu_seconds(cluster) - cpu) / _REST_SECONDS
    figures["Memory (MiB)"] = sum(map(_proportional_mib, _processes(cluster)))
    figures |= {"Processes": settled, f"Processes {_REST_SECONDS} s later": len(_processes(cluster))}

    began, cpu = time.monotonic(), _cpu_seconds(cluster)
    ns.api.delete("deployments", "full")
    while ready:
        change, pod = next(changes)
        if change == "DELETED":
            ready.discard(pod["metadata"]["name"])
    return figures | {"All gone (s)": time.monotonic() - began, "CPU to end (s)": _cpu_seconds(cluster) - cpu}


def _measure(subject: str, probe: str, pods: int, runtime: str) -> Figures:
    # The box ends all that is started here.
    cluster = Cluster(audit=False)
    if subject == KUBELET:
        Kubelet(cluster, NODE)
    else:
        podman = Podman(locks=_PODMANS_DEFAULT_LOCKS, runtime=runtime)
        DavitNode(cluster, "podman", {"socket": podman.socket}, name=NODE).wait_ready()
    warm_up = Namespace(cluster)
    warm_up.create(deployment("first", NODE))
    cluster.api_server.wait_until(
        lambda: warm_up.api.get("deployments", "first")["status"].get("readyReplicas"), "the first pod"
    )
    warm_up.api.delete("deployments", "first")
    cluster.api_server.wait_until(lambda: not warm_up.api.items("pods"), "the first pod to go")
    return _fill(cluster, probe, pods)


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4])))

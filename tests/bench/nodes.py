"""Many nodes in one process."""

import itertools
import json
import time
from datetime import datetime

from bench import meters
from bench.report import Figures
from harness import NODE_IP, Cluster, Davit, condition, free_port, scratch

_WATCH_SECONDS = 45


def many(count: int) -> Figures:
    file = scratch("bench") / "davit.toml"
    tables = (f'[[node]]\nname = "n{index}"\nprovider = "sim"\nport = {free_port()}\n' for index in range(count))
    file.write_text("".join(tables))
    with Cluster(controllers=False, audit=False) as cluster:

        def all_ready() -> bool:
            time.sleep(1)
            return sum(condition(node, "Ready").get("status") == "True" for node in cluster.api.items("nodes")) == count

        began = time.monotonic()
        with Davit("run", "--config", file, "--kubeconfig", cluster.kubeconfig, "--node-ip", NODE_IP) as davit:
            davit.wait_until(all_ready, "every node to be Ready", timeout=600)
            took, before = time.monotonic() - began, meters.read(cluster, davit)
            renewals: dict[str, list[float]] = {}
            leases = cluster.api.within("kube-node-lease")
            for _, lease in leases.watch("leases", resourceVersion=0, timeoutSeconds=_WATCH_SECONDS):
                renewed = datetime.fromisoformat(lease["spec"]["renewTime"]).timestamp()
                renewals.setdefault(lease["metadata"]["name"], []).append(renewed)
            rest = meters.read(cluster, davit) - before
            if silent := [name for name, times in renewals.items() if len(times) < _WATCH_SECONDS // 10]:
                raise RuntimeError(f"these Leases were not renewed: {json.dumps(silent)}")
            return {
                "Until all are Ready (s)": took,
                "Longest gap between Lease renewals (s)": max(
                    b - a for times in renewals.values() for a, b in itertools.pairwise(times)
                ),
                "Memory (MiB)": meters.memory_mib(davit),
                "CPU at rest (% of a core)": 100 * rest.kubelet_cpu / rest.seconds,
            }

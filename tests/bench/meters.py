"""What a kubelet costs: requests, CPU time and memory."""

import itertools
import math
import re
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.request import urlopen

from harness import Cluster, Daemon

_READS = ("GET", "LIST")
_SERIES = re.compile(
    r'^apiserver_(self)?request_total\{.*\bresource="(\w+)".*subresource="(\w*)",verb="(\w+)".* (\S+)$', re.M
)


def cpu_seconds(daemon: Daemon) -> float:
    # The clock of a whole process, as clock_getcpuclockid(3) names it. /proc counts only hundredths.
    return time.clock_gettime((~daemon.process.pid << 3) | 2)


def memory_mib(daemon: Daemon, field: str = "VmRSS") -> float:
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def by_part(heap_mib: Sequence[float], count: int) -> dict[str, float]:
    """The median of each of `count` stretches, which shows a trend."""
    parts = [statistics.median(part) for part in itertools.batched(heap_mib, math.ceil(len(heap_mib) / count))]
    return {f"Heap in part {index} of {len(parts)} (MiB)": part for index, part in enumerate(parts, 1)}


def sandbox_seconds(metrics_address: str) -> float:
    """Davit's own count of the CPU time in guest calls, from making each instance to dropping it."""
    with urlopen(f"http://{metrics_address}/metrics") as response:
        series = re.findall(r"^davit_provider_cpu_seconds_total\S* (\S+)$", response.read().decode(), re.M)
    return sum(map(float, series))


@dataclass(frozen=True)
class Reading:
    seconds: float
    # By verb and resource, without the API server's own.
    requests: Counter[tuple[str, str]]
    kubelet_cpu: float
    server_cpu: float

    def __sub__(self, earlier: "Reading") -> "Reading":
        requests = self.requests.copy()
        requests.subtract(earlier.requests)
        cpu = self.kubelet_cpu - earlier.kubelet_cpu, self.server_cpu - earlier.server_cpu
        return Reading(self.seconds - earlier.seconds, +requests, *cpu)

    def count(self, *, reads: bool) -> int:
        """Requests on pods' behalf, so neither events nor the node's heartbeats."""
        return sum(
            count
            for (verb, resource), count in self.requests.items()
            if verb != "WATCH" and (verb in _READS) == reads and resource not in ("events", "leases", "nodes")
        )

    def events(self) -> int:
        return sum(count for (_, resource), count in self.requests.items() if resource == "events")


def read(cluster: Cluster, kubelet: Daemon | None) -> Reading:
    requests: Counter[tuple[str, str]] = Counter()
    for own, resource, _, verb, count in _SERIES.findall(cluster.api.request("GET", "/metrics")):
        requests[verb, resource] += round(float(count)) * (-1 if own else 1)
    return Reading(time.monotonic(), requests, cpu_seconds(kubelet) if kubelet else 0, cpu_seconds(cluster.api_server))


def read_when_quiet(cluster: Cluster, kubelet: Daemon | None) -> Reading:
    """Lets trailing events land, so that their cost counts towards the work that caused them."""
    last = read(cluster, kubelet)
    for _ in range(120):
        time.sleep(1)
        before, last = last, read(cluster, kubelet)
        if (last - before).requests.total() <= 2:
            break
    return last

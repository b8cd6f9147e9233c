"""Measures a good tenant's pod starts alone, and while a neighbour's guest in the same process spins and floods."""

import argparse
import itertools
import os
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from bench import meters, watching
from harness import Cluster, Daemon, Namespace, Object, box, condition, free_port, unique, wait_for
from isolation.fleet import Fleet, bundled, reaching

_TARGET = 1.5


def _time_starts(fleet: Fleet, ns: Namespace, count: int) -> list[float]:
    """Starts pods one at a time, and returns the seconds from each create to Ready."""
    pods = (pod for change, pod in watching.changes(ns.api, "pods") if change != "ERROR")
    seconds = []
    for _ in range(count + 1):
        name = unique("good")
        began = time.monotonic()
        fleet.start_pod(ns, "good", name)
        next(p for p in pods if p["metadata"]["name"] == name and condition(p, "Ready").get("status") == "True")
        seconds.append(time.monotonic() - began)
    print(f"{count} pods started in {sum(seconds):.1f} s", file=sys.stderr, flush=True)
    ns.api.delete("pods", grace=0)
    # The first also waited for the watch to open.
    return seconds[1:]


def _follow_lease(cluster: Cluster, node: str, renewals: list[datetime]) -> None:
    leases = cluster.api.within("kube-node-lease")
    for change, lease in watching.changes(leases, "leases", fieldSelector=f"metadata.name={node}"):
        if change == "DELETED":
            return
        if change != "ERROR":
            renewals.append(datetime.fromisoformat(lease["spec"]["renewTime"]))


@contextmanager
def _backend() -> Iterator[str]:
    """The server to flood. In this interpreter, its threads would hold up the stopwatch."""
    port = free_port()
    with Daemon("backend", [sys.executable, "-m", "isolation.server", str(port)]) as server:
        server.wait_log("listening")
        yield f"http://127.0.0.1:{port}"


def _quantile(seconds: list[float], percent: int) -> float:
    return statistics.quantiles(seconds, n=100, method="inclusive")[percent - 1] * 1000


def main() -> None:
    box.enter()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4, help="how often to change between quiet and noise")
    # The API server's garbage collections decide p99, so each half must be long enough to meet several.
    parser.add_argument("--pods", type=int, default=1500, help="pods to time in each half of a round")
    parser.add_argument("--noisy-pods", type=int, default=32, help="the neighbour's misbehaving pods")
    parser.add_argument("--faults", nargs="+", default=["spin", "flood-all"], help="what those pods do, in turn")
    options = parser.parse_args()

    with _backend() as origin, Cluster(controllers=False, audit=False) as cluster:
        # The neighbour's calls must outlast a round, or it would fall quiet in its back-off.
        noisy = reaching(api={"origin": origin}) | {"limits": {"cpu_ms": 600_000, "call_seconds": 600}}
        good_node = {"component": bundled("sim"), "capacity": {"pods": str(2 * options.pods)}}
        tables: dict[str, Object] = {"good": good_node, "noisy": noisy}
        times: dict[str, list[float]] = {"alone": [], "with the neighbour": []}
        gaps = []
        for _ in range(options.rounds):
            good, bad = Namespace(cluster), Namespace(cluster)
            with Fleet(cluster, tables) as fleet:
                fleet.wait_ready()
                renewals: list[datetime] = []
                arguments = (cluster, fleet.nodes["good"], renewals)
                threading.Thread(target=_follow_lease, args=arguments, daemon=True).start()
                _time_starts(fleet, good, 10)
                # The events that wait behind one half's pods must not fall into the next half.
                meters.read_when_quiet(cluster, None)
                times["alone"] += _time_starts(fleet, good, options.pods)
                meters.read_when_quiet(cluster, None)
                for number, fault in zip(range(options.noisy_pods), itertools.cycle(options.faults), strict=False):
                    fleet.start_pod(bad, "noisy", f"noisy-{number}", fault=fault)
                fleet.wait_until(lambda: fleet.metric("dropped_total", "noisy"), "the flood")
                times["with the neighbour"] += _time_starts(fleet, good, options.pods)
                wanted = len(renewals) + 2
                wait_for(lambda: len(renewals) >= wanted, "two renewals amid the noise")  # noqa: B023
                gaps += [(later - earlier).total_seconds() for earlier, later in itertools.pairwise(renewals)]
                duration = cluster.lease(fleet.nodes["good"])["spec"]["leaseDurationSeconds"]

    for label, seconds in times.items():
        print(f"{label:>20}: p50 {_quantile(seconds, 50):6.1f} ms, p99 {_quantile(seconds, 99):6.1f} ms")
    ratio = _quantile(times["with the neighbour"], 99) / _quantile(times["alone"], 99)
    print(f"p99 ratio {ratio:.2f} (target {_TARGET:g}), with {os.cpu_count()} cores at load {os.getloadavg()[0]:.1f}")
    print(f"Lease renewals: median gap {statistics.median(gaps):.2f} s, longest {max(gaps):.2f} s, of {duration} s")
    sys.exit(ratio > _TARGET or max(gaps) >= duration / 2)


if __name__ == "__main__":
    main()

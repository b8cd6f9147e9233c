"""Measures Davit beside an ideal kubelet and any others, in turn, and prints Markdown tables."""

import argparse
import sys
from functools import partial
from pathlib import Path

from bench import containers, density, nodes, pods, report, requests, scale, swaps
from bench.subjects import DAVIT, FLOOR, FULL_FLOOR, PLACEHOLDERS, QUIET_DAVIT, Subject
from bench.turns import Turns
from harness import ROOT, box
from harness.podman import RUNTIMES, usual_runtime

SUITES = ("burst", "serial", "typical", "requests", "nodes", "scale", "containers", "density", "swaps", "churn")


def peer(text: str) -> Subject:
    name, _, command = text.partition("=")
    taken = (DAVIT, QUIET_DAVIT, FLOOR, FULL_FLOOR)
    if not command or name in taken:
        raise argparse.ArgumentTypeError(f"write it as NAME=COMMAND, with a name other than these: {', '.join(taken)}")
    return Subject(name, command)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; by default the first two")
    parser.add_argument(
        "--peer",
        type=peer,
        action="append",
        default=[],
        metavar="NAME=COMMAND",
        help=f"another kubelet; the command may use {PLACEHOLDERS}",
    )
    parser.add_argument("--pods", type=int, help="by default 1,000, and 20,000 in scale")
    parser.add_argument("--runs", type=int, default=3, help="of most suites; the median is shown")
    parser.add_argument("--real-pods", type=int, default=100, help="that fill the node in density")
    parser.add_argument("--runtime", choices=RUNTIMES, default=usual_runtime(), help="that Podman uses in density")
    parser.add_argument("--nodes", type=int, help="by default 1,000, and 5,000 in scale")
    parser.add_argument("--megabytes", type=int, default=1000, help="to move through logs, exec and port-forward")
    parser.add_argument("--minutes", type=float, default=60, help="of churn")
    parser.add_argument("--chart", type=Path, default=ROOT / "target/bench.svg", help="where to draw the burst")
    options = parser.parse_args()
    suites = options.suites or SUITES[:2]
    if unknown := set(suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()}; choose from {', '.join(SUITES)}")

    if "scale" in suites:
        scale.ETCD.build()
    box.enter()
    if "scale" in suites:
        size = options.nodes or 5000, options.pods or 20_000
        print(report.table("{:,} nodes and {:,} pods".format(*size), {DAVIT: scale.measure(*size)}), flush=True)
    options.nodes, options.pods = options.nodes or 1000, options.pods or 1000
    turns, davit = Turns(), Subject(DAVIT)
    floor, kubelets = Subject(FLOOR), [davit, *options.peer]
    if "burst" in suites:
        title = f"{options.pods:,} pods at once"
        burst = partial(pods.burst, count=options.pods, manifest=pods.plain)
        everyone = [floor, Subject(FULL_FLOOR), davit, Subject(QUIET_DAVIT), *options.peer]
        results = turns.measure(title, everyone, burst, options.runs, [pods.READY, pods.GONE])
        report.chart(options.chart, title, results, [pods.READY, pods.GONE, pods.CPU], DAVIT)
        print(f"==> The chart is {options.chart}", file=sys.stderr)
    if "serial" in suites:
        turns.measure("One pod at a time", [floor, *kubelets], pods.serial, options.runs, [pods.SERIAL])
    if "typical" in suites:
        burst = partial(pods.burst, count=options.pods, manifest=pods.typical)
        turns.measure(f"{options.pods:,} typical pods", [davit], burst, options.runs)
    if "requests" in suites:
        print(report.table("The API server's CPU time", {"For one request (ms)": requests.compare()}), flush=True)
    if "nodes" in suites:
        turns.measure(f"{options.nodes:,} nodes", [davit], lambda _: nodes.many(options.nodes))
    if "containers" in suites:
        print(report.table("Real containers", containers.compare(options.megabytes)), flush=True)
    for probe in density.PROBES if "density" in suites else ():
        title = f"{options.real_pods} pods with {probe} probes, and Podman on {options.runtime}"
        results = density.compare(probe, options.real_pods, options.runs, options.runtime)
        print(report.table(title, results), flush=True)
    if "swaps" in suites:
        turns.measure(f"{swaps.COUNT} swaps", [davit], lambda _: swaps.many())
    if "churn" in suites:
        turns.measure(f"{options.minutes:g} minutes of churn", [davit], partial(pods.churn, minutes=options.minutes))
    if turns.failures:
        sys.exit("\n".join(turns.failures))


main()

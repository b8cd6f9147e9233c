"""Measures Davit beside an ideal kubelet and any others, in turn, and prints Markdown tables."""

import argparse
import itertools
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from bench import containers, nodes, pods, report, swaps
from bench.subjects import DAVIT, FLOOR, PLACEHOLDERS, Subject
from harness import ROOT, box

SUITES = ("burst", "serial", "typical", "nodes", "containers", "swaps", "churn")


def peer(text: str) -> Subject:
    name, _, command = text.partition("=")
    if not command or name in (DAVIT, FLOOR):
        raise argparse.ArgumentTypeError(f"write it as NAME=COMMAND, with a name other than {DAVIT} and {FLOOR}")
    return Subject(name, command)


def measure(
    title: str, subjects: Sequence[Subject], run: Callable[[Subject], report.Figures], runs: int = 1
) -> dict[str, report.Figures]:
    """Subjects take turns, so that a slow spell of the machine does not fall on one of them."""
    taken: dict[str, list[report.Figures]] = {subject.name: [] for subject in subjects}
    for _, subject in itertools.product(range(runs), subjects):
        print(f"==> {title}: {subject.name}", file=sys.stderr)
        taken[subject.name].append(run(subject))
    results = {name: report.medians(figures) for name, figures in taken.items()}
    print(report.table(title, results), flush=True)
    return results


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
    parser.add_argument("--pods", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=3, help="of burst, serial and typical; the median is shown")
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--megabytes", type=int, default=1000, help="to move through logs, exec and port-forward")
    parser.add_argument("--minutes", type=float, default=60, help="of churn")
    parser.add_argument("--chart", type=Path, default=ROOT / "target/bench.svg", help="where to draw the burst")
    options = parser.parse_args()
    suites = options.suites or SUITES[:2]
    if unknown := set(suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()}; choose from {', '.join(SUITES)}")

    box.enter()
    davit = Subject(DAVIT)
    everyone = [Subject(FLOOR), davit, *options.peer]
    if "burst" in suites:
        title = f"{options.pods:,} pods at once"
        results = measure(title, everyone, partial(pods.burst, count=options.pods, manifest=pods.plain), options.runs)
        report.chart(options.chart, title, results, [pods.READY, pods.GONE, pods.CPU], DAVIT)
        print(f"==> The chart is {options.chart}", file=sys.stderr)
    if "serial" in suites:
        measure("One pod at a time", everyone, pods.serial, options.runs)
    if "typical" in suites:
        burst = partial(pods.burst, count=options.pods, manifest=pods.typical)
        measure(f"{options.pods:,} typical pods", [davit], burst, options.runs)
    if "nodes" in suites:
        measure(f"{options.nodes:,} nodes", [davit], lambda _: nodes.many(options.nodes))
    if "containers" in suites:
        print(report.table("Real containers", containers.compare(options.megabytes)), flush=True)
    if "swaps" in suites:
        measure(f"{swaps.COUNT} swaps", [davit], lambda _: swaps.many())
    if "churn" in suites:
        measure(f"{options.minutes:g} minutes of churn", [davit], partial(pods.churn, minutes=options.minutes))


main()

"""Asks a real kubelet and Davit on Podman the same things, and prints the score."""

import argparse
import sys
from pathlib import Path

from harness import Podman, box
from harness.podman import RUNTIMES, VERSIONS
from parity import catalogue, score
from parity.nodes import ask_davit, ask_kubelet
from parity.suite import STOPPED


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev parity", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="run only the cases whose names hold one of these")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--recorded", action="store_true", help="use the kubelet's recorded answers")
    mode.add_argument("--record", action="store_true", help="ask only the kubelet, and record its answers")
    mode.add_argument("--list", action="store_true", help="print the cases' names")
    parser.add_argument("--slow", action="store_true", help="include the cases that take many minutes")
    parser.add_argument("--podman", choices=VERSIONS, default=VERSIONS[-1])
    parser.add_argument("--runtime", choices=RUNTIMES, help="by default crun for 5.8 on cgroup v1, and otherwise runc")
    parser.add_argument("--rootless", action="store_true", help="run Podman as an ordinary user")
    parser.add_argument("--workers", type=int, default=20, help="how many cases run at once")
    parser.add_argument("--log", type=Path, help="write Davit's log to this file")
    options = parser.parse_args()

    cases = catalogue.select(options.patterns, slow=options.slow)
    if not cases:
        parser.error("no case has such a name; --list prints them, and --slow adds the slow ones")
    if options.list:
        print(*(case.name for case in cases), sep="\n")
        return 0

    box.enter()
    expected = score.recorded()
    if not options.recorded:
        print("==> Asking the real kubelet", file=sys.stderr)
        fresh = ask_kubelet(cases, expected, options.workers)
        drift = score.Score(expected, fresh, {})
        print(
            *drift.differences, f"{len(drift.differences)} of the kubelet's answers differ from the recording", sep="\n"
        )
        finished = {name: answers for name, answers in fresh.items() if STOPPED not in answers}
        expected |= finished
        if options.record:
            score.record(
                {case.name: expected[case.name] for case in catalogue.select(slow=True) if case.name in expected}
            )
            return int(finished != fresh)

    print(f"==> Asking Davit on Podman {options.podman}", file=sys.stderr)
    with Podman(options.podman, rootless=options.rootless, runtime=options.runtime) as podman:
        answers = ask_davit(cases, podman, options.workers, options.log)
    result = score.Score(expected, answers, score.known_on_podman(options.rootless))
    print(result)
    return int(bool(result.unexplained))


sys.exit(main())

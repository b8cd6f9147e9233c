"""The command line of a run that compares one provider with the kubelet's recorded answers."""

import argparse
from collections.abc import Callable, Sequence

from harness import box
from parity import catalogue, score
from parity.catalogue import Case
from parity.suite import Answers


def compare(provider: str, about: str | None, workers: int, ask: Callable[[Sequence[Case], int], Answers]) -> int:
    """Returns the exit status. `ask` gets the chosen cases and how many may run at once, and is called in a box."""
    parser = argparse.ArgumentParser(prog=f"./dev parity-{provider}", description=about)
    parser.add_argument("patterns", nargs="*", help="run only the cases whose names hold one of these")
    parser.add_argument("--slow", action="store_true", help="include the cases that take many minutes")
    parser.add_argument("--workers", type=int, default=workers, help="how many cases run at once")
    options = parser.parse_args()
    cases = catalogue.select(options.patterns, slow=options.slow)
    if not cases:
        parser.error("no case has such a name; ./dev parity --list prints them")

    box.enter()
    result = score.Score(score.recorded(), ask(cases, options.workers), score.known_differences(provider))
    print(result)
    return int(bool(result.unexplained))

"""The cases. Each is a function of a module in `cases`, and is named `MODULE.FUNCTION`."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from fnmatch import fnmatch
from pathlib import Path

from parity.trial import Trial

type Steps = Callable[[Trial], None]


class Pace(IntEnum):
    """Cases start in this order."""

    SLOW = 0  # Takes many minutes, so runs only on request.
    WAITS = 1  # Spends most of its time on a timer of the node's.
    QUICK = 2
    ALONE = 3  # Changes the node, so runs when all the others have ended.


@dataclass(frozen=True)
class Case:
    name: str
    steps: Steps
    pace: Pace


_cases: list[Case] = []


def paced(pace: Pace) -> Callable[[Steps], None]:
    def register(steps: Steps) -> None:
        _cases.append(Case(f"{steps.__module__.rpartition('.')[2]}.{steps.__name__}", steps, pace))

    return register


case = paced(Pace.QUICK)


def select(patterns: Sequence[str] = (), *, slow: bool = False) -> list[Case]:
    """The cases whose names hold one of the patterns, which may have wildcards. With none, all of them."""
    for module in sorted(Path(__file__).with_name("cases").glob("*.py")):
        importlib.import_module(f"parity.cases.{module.stem}")
    return [
        each
        for each in _cases
        if any(fnmatch(each.name, f"*{pattern}*") for pattern in patterns or [""]) and (slow or each.pace != Pace.SLOW)
    ]

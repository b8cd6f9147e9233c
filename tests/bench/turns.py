"""Runs a benchmark on each subject in turn, so that a slow spell of the machine does not fall on one of them."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from bench import report
from bench.report import Figures
from bench.subjects import FLOOR, Subject


@dataclass
class Turns:
    """A peer that fails loses its own run, and no more."""

    failures: list[str] = field(default_factory=list)

    def measure(
        self,
        title: str,
        subjects: Sequence[Subject],
        run: Callable[[Subject], Figures],
        runs: int = 1,
        against_floor: Sequence[str] = (),
    ) -> dict[str, Figures]:
        taken: dict[str, list[Figures]] = {subject.name: [] for subject in subjects}
        for _ in range(runs):
            results = {subject.name: self._take(title, subject, run) for subject in subjects}
            for name, figures in results.items():
                if figures:
                    ratios = {_as_ratio(key): figures[key] / results[FLOOR][key] for key in against_floor}
                    taken[name].append(ratios | figures)
        medians = {name: report.medians(figures) for name, figures in taken.items() if figures}
        print(report.table(title, medians), flush=True)
        return medians

    def _take(self, title: str, subject: Subject, run: Callable[[Subject], Figures]) -> Figures:
        print(f"==> {title}: {subject.name}", file=sys.stderr)
        try:
            return run(subject)
        except Exception as error:
            if not subject.command:
                raise
            self.failures.append(f"{subject.name} failed a run of “{title}”, which is left out: {error}")
            return {}


def _as_ratio(measure: str) -> str:
    return f"{measure.rpartition(' (')[0]} (times the floor)"

"""Compares answers with the real kubelet's, allowing for the differences that are listed with a reason."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import yaml

from harness import box
from parity.suite import STOPPED, Answers

RECORDING = Path(__file__).with_name("kubelet.json")
_ABSENT = "(absent)"


@dataclass(frozen=True)
class Difference:
    case: str
    answer: str
    expected: object
    actual: object
    reason: str | None

    def __str__(self) -> str:
        expected, actual = (json.dumps(value, ensure_ascii=False)[:1500] for value in (self.expected, self.actual))
        return f"{self.case}:{self.answer}\n    kubelet: {expected}\n    node:    {actual}"


def recorded() -> Answers:
    answers: Answers = json.loads(RECORDING.read_text())
    return answers


def record(answers: Answers) -> None:
    RECORDING.write_text(json.dumps(answers, indent=1, sort_keys=True, ensure_ascii=False) + "\n")


def known_differences(provider: str) -> dict[str, str]:
    """Reasons by `CASE:ANSWER` pattern, from `known/PROVIDER.yaml`."""
    entries = yaml.safe_load((Path(__file__).with_name("known") / f"{provider}.yaml").read_text())
    return {pattern: entry["reason"] for entry in entries for pattern in entry["answers"]}


def known_on_podman(rootless: bool = False) -> dict[str, str]:
    """Rootless Podman has further differences, and more of them with cgroup v1, where it makes no cgroups."""
    known = known_differences("podman")
    if rootless:
        known |= known_differences("podman-rootless")
    if rootless and not box.has_cgroup_v2():
        known |= known_differences("podman-rootless-cgroup-v1")
    return known


def _unequal(expected: object, actual: object, path: str = "") -> Iterator[tuple[str, object, object]]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected | actual:
            yield from _unequal(expected.get(key, _ABSENT), actual.get(key, _ABSENT), f"{path}.{key}".lstrip("."))
    elif expected != actual:
        yield path, expected, actual


class Score:
    def __init__(self, expected: Answers, actual: Answers, known: dict[str, str]) -> None:
        self.total = len(actual)
        self.differences: list[Difference] = []
        for case, answers in sorted(actual.items()):
            wanted = expected.get(case, {})
            if STOPPED in answers:
                wanted = {label: answer for label, answer in wanted.items() if label in answers}
            for path, one, other in _unequal(wanted, answers):
                reason = next((why for pattern, why in known.items() if fnmatch(f"{case}:{path}", pattern)), None)
                self.differences.append(Difference(case, path, one, other, reason))
        self.unexplained = [difference for difference in self.differences if not difference.reason]

    def __str__(self) -> str:
        differing = {difference.case for difference in self.differences}
        failing = {difference.case for difference in self.unexplained}
        explained = sorted({f"{d.case}: {d.reason.strip()}" for d in self.differences if d.reason})
        summary = (
            f"{self.total - len(differing)} of {self.total} cases match the kubelet; "
            f"{len(differing - failing)} differ for a known reason; {len(failing)} differ for none"
        )
        return "\n".join([*explained, *map(str, self.unexplained), summary])

"""Reads Ginkgo's report, and gives the score."""

import json
from dataclasses import dataclass
from pathlib import Path

import yaml


@dataclass(frozen=True, order=True)
class Spec:
    name: str
    # `passed`, `skipped` if the spec chose not to run here, or a kind of failure.
    state: str
    message: str

    @property
    def failed(self) -> bool:
        return self.state not in ("passed", "skipped")


def read(report: Path) -> list[Spec]:
    """The specs that were started, and any step of the suite's own set-up that failed."""
    specs = []
    for suite in json.loads(report.read_text()):
        for entry in suite["SpecReports"]:
            is_spec = entry["LeafNodeType"] == "It"
            texts = [*(entry["ContainerHierarchyTexts"] or []), entry["LeafNodeText"] or entry["LeafNodeType"]]
            message = " ".join(entry.get("Failure", {}).get("Message", "").split())
            spec = Spec(" ".join(texts), entry["State"], message[:300])
            if spec.failed if not is_spec else entry["NumAttempts"] > 0:
                specs.append(spec)
        if suite["SpecialSuiteFailureReasons"]:
            specs.append(Spec("The suite", "interrupted", " ".join(suite["SpecialSuiteFailureReasons"])))
    return sorted(specs)


def known_failures(kind: str) -> dict[str, str]:
    """Reasons by a part of the spec's name, from `known.yaml`."""
    entries = yaml.safe_load(Path(__file__).with_name("known.yaml").read_text())
    return {name: entry["reason"] for entry in entries if kind in entry["nodes"] for name in entry["specs"]}


def show(specs: list[Spec], known: dict[str, str]) -> bool:
    """Prints what did not pass and the score. Returns whether something passed and every failure is a known one."""
    unexplained = 0
    for spec in specs:
        reason = next((why for name, why in known.items() if name in spec.name), None)
        if spec.failed and reason:
            print(f"KNOWN: {spec.name}\n    {reason}")
        elif spec.state != "passed":
            unexplained += spec.failed
            print(f"{spec.state.upper()}: {spec.name}\n    {spec.message}")
    passed, failed = sum(spec.state == "passed" for spec in specs), sum(spec.failed for spec in specs)
    print(f"{passed} passed, {failed} failed, {len(specs) - passed - failed} skipped")
    return passed > 0 and not unexplained

"""The Helm chart, rendered without a cluster."""

import json
import subprocess
from pathlib import Path

import yaml

from harness.api import Object
from harness.machine import ROOT, tool
from harness.process import Word, run

CHART = ROOT / "deploy/chart"
RELEASE = "davit"
NAMESPACE = "home"

# Text is a values file as typed.
type Values = Object | str


def _helm(*arguments: Word, values: Values) -> subprocess.CompletedProcess[str]:
    text = values if isinstance(values, str) else json.dumps(values)
    return run(tool("helm"), *arguments, f"--namespace={NAMESPACE}", "--values=-", stdin=text, check=False)


def render(values: Values = "", *options: Word, chart: Path = CHART) -> list[Object]:
    result = _helm("template", RELEASE, chart, *options, values=values)
    assert result.returncode == 0, result.stderr
    return [manifest for manifest in yaml.safe_load_all(result.stdout) if manifest]


def refusal(values: Values = "", *options: Word) -> str:
    """Helm's message for values that must fail the install."""
    result = _helm("template", RELEASE, CHART, *options, values=values)
    assert result.returncode != 0, "the chart took these values"
    return result.stderr


def notes(values: Values = "") -> str:
    """What an install prints, on one line."""
    result = _helm("install", RELEASE, CHART, "--dry-run=client", "--output=json", values=values)
    assert result.returncode == 0, result.stderr
    return " ".join(json.loads(result.stdout)["info"]["notes"].split())


def of_kind(kind: str, manifests: list[Object]) -> list[Object]:
    return [manifest for manifest in manifests if manifest["kind"] == kind]


def only(kind: str, manifests: list[Object]) -> Object:
    [manifest] = of_kind(kind, manifests)
    return manifest


def pod_template(manifests: list[Object]) -> Object:
    template: Object = only("Deployment", manifests)["spec"]["template"]
    return template

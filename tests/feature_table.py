"""Rewrites the table in docs/features.md from what the providers declare."""

import fnmatch
import json

from harness import DAVIT, ROOT, run

PAGE = ROOT / "docs/features.md"
_AZURE = {"subscription-id": "s", "tenant-id": "t", "client-id": "c", "client-secret": "x", "region": "r"}
# The least that each pod provider needs before it will say what it supports.
SETTINGS: dict[str, dict[str, str]] = {
    "sim": {},
    "podman": {},
    "kubernetes": {},
    "slurm": {"login": "ssh://ada@login.example", "work-dir": "/scratch"},
    "nomad": {},
    "aci": _AZURE | {"resource-group": "g"},
    "azure-batch": _AZURE | {"account": "a", "pool": "p"},
    "sfmesh": _AZURE | {"resource-group": "g"},
}
_MARKS = {"yes": "✓", "ignored": "warned", "refused": ""}


def _features(provider: str) -> dict[str, str]:
    settings = [f"--set={name}={value}" for name, value in SETTINGS[provider].items()]
    return dict(json.loads(run(DAVIT, "inspect", provider, "--output=json", *settings).stdout)["features"])


def _mark(features: dict[str, str], name: str) -> str:
    by_pattern = any(fnmatch.fnmatchcase(name, pattern) for pattern in features)
    return _MARKS[features.get(name, "yes" if by_pattern else "refused")]


def page() -> str:
    columns = {provider: _features(provider) for provider in SETTINGS}
    names = dict.fromkeys(name for features in columns.values() for name in features if not name.endswith("*"))
    rows = [["Feature", *columns], ["---", *[":-:"] * len(columns)]]
    rows += [[f"`{name}`", *(_mark(features, name) for features in columns.values())] for name in names]
    introduction = PAGE.read_text().partition("| Feature |")[0]
    return introduction + "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    PAGE.write_text(page())

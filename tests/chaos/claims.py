"""Claims that come and go among the faults, and the evidence of what became of their data.

Contents are read from the backend's storage as well as by pods, so the verdict owes nothing to Davit.
"""

import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from chaos.backends import Backend
from harness import Namespace, container_status, unique, wait_for
from harness.provisioning import new_claim, storage_class, visitor, volume_name

_CLAIMS = "persistentvolumeclaims"
_AT_ONCE = 3
_WRONG_CONTENTS = 9


@dataclass
class _Claim:
    name: str
    volume: str
    is_retained: bool
    # What is still to happen to it, in order.
    steps: list[str]
    is_written: bool = False
    visitor: str | None = None


class Claims:
    def __init__(self, namespace: Namespace, node: str, backend: Backend, chance: random.Random) -> None:
        self._namespace = namespace
        self._node = node
        self._backend = backend
        self._chance = chance
        self._classes = {
            retains: storage_class(namespace.cluster, reclaimPolicy="Retain" if retains else "Delete")
            for retains in (False, True)
        }
        self._under_way: list[_Claim] = []
        self._deleted: list[_Claim] = []
        self._lost: set[str] = set()

    def _file(self, claim: _Claim) -> Path:
        return self._backend.data_of(claim.volume) / "file"

    def top_up(self) -> None:
        while len(self._under_way) < _AT_ONCE:
            name, is_retained = unique("claim"), self._chance.random() < 0.3
            created = self._namespace.create(new_claim(name, self._classes[is_retained], self._node))
            # Pods are slow, so only one claim has them. With no steps, a claim is deleted however far it has got.
            has_pods = not any("read" in claim.steps for claim in self._under_way)
            steps = ["write", "read"] if has_pods else self._chance.choice([["fill"], ["fill"], []])
            self._under_way.append(_Claim(name, volume_name(created), is_retained, steps))

    def collect(self) -> None:
        """Checks all data that should exist, and takes each claim a step further."""
        for claim in self._under_way + [claim for claim in self._deleted if claim.is_retained]:
            if claim.is_written and not (self._file(claim).exists() and self._file(claim).read_text() == claim.name):
                self._lost.add(f"{claim.name} lost its contents")
        for claim in list(self._under_way):
            if not claim.steps:
                self._namespace.api.delete(_CLAIMS, claim.name)
                self._under_way.remove(claim)
                self._deleted.append(claim)
            elif self._fill(claim) if claim.steps[0] == "fill" else self._visit(claim):
                claim.is_written = True
                claim.steps.pop(0)

    def _fill(self, claim: _Claim) -> bool:
        is_bound = bool(self._namespace.api.get(_CLAIMS, claim.name)["status"]["phase"] == "Bound")
        if is_bound:
            self._file(claim).write_text(claim.name)
        return is_bound

    def _visit(self, claim: _Claim) -> bool:
        """A pod that a reboot cut short is replaced."""
        if not claim.visitor:
            write = f"printf {claim.name} >/data/file"
            read = f'test "$(cat /data/file)" = {claim.name} || exit {_WRONG_CONTENTS}'
            claim.visitor = unique("visitor")
            script = write if claim.steps[0] == "write" else read
            self._namespace.create(visitor(claim.visitor, self._node, claim.name, script))
        pod = self._namespace.pod(claim.visitor)
        if pod["status"]["phase"] not in ("Succeeded", "Failed"):
            return False
        self._namespace.api.delete("pods", claim.visitor)
        claim.visitor = None
        exit_code = container_status(pod).get("state", {}).get("terminated", {}).get("exitCode")
        if exit_code == _WRONG_CONTENTS:
            self._lost.add(f"a pod found other contents in {claim.name}")
        return exit_code in (0, _WRONG_CONTENTS)

    def _left_behind(self, log: str) -> list[str]:
        """Volumes that should have been deleted, and those with no PersistentVolume that Davit has not reported."""
        stored = {found["metadata"]["name"] for found in self._namespace.cluster.api.items("persistentvolumes")}
        kept = self._backend.volumes()
        reports = "".join(line for line in log.splitlines() if "no PersistentVolume" in line)

        def is_left(claim: _Claim) -> bool:
            if claim.volume in stored:
                return not claim.is_retained
            # Only a claim that was never bound can leave an orphan.
            return claim.volume in kept and (claim.is_written or claim.volume not in reports)

        return [claim.volume for claim in self._deleted if is_left(claim)]

    def settle(self, log: Callable[[], str]) -> dict[str, list[str]]:
        """Lets Davit finish in peace, and lists the violations by kind."""

        def is_over() -> bool:
            self.collect()
            return not self._under_way and not self._left_behind(log())

        with suppress(TimeoutError):
            wait_for(is_over, timeout=180, pause=1)
        self.collect()
        return {
            "volumes lost": sorted(self._lost) + [f"{claim.name} never got further" for claim in self._under_way],
            "volumes left behind": self._left_behind(log()),
        }

    def summary(self) -> str:
        written = [claim for claim in self._deleted if claim.is_written]
        retained = sum(claim.is_retained for claim in written)
        midway = len(self._deleted) - len(written)
        return f"{len(written)} volumes were written, {retained} of them retained, and {midway} claims deleted midway"

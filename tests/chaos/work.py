"""The work that must survive, and the evidence of what became of it.

Every container writes a line to a file of the machine's when it starts, so the count of starts owes nothing to Davit.
"""

import http.client
import random
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from harness import (
    ApiError,
    Namespace,
    Object,
    condition,
    container,
    container_status,
    job,
    pod,
    uid,
    unique,
    wait_for,
)

_AT_ONCE = 4
_STEADY = [f"steady-{number}" for number in range(3)]
_PROBE = {"exec": {"command": ["true"]}, "periodSeconds": 2, "timeoutSeconds": 5, "failureThreshold": 2}
# A stall of the backend this long would fail that probe, if it were held against the container.
STALL_SECONDS = 15


class Work:
    def __init__(self, namespace: Namespace, node: str, folder: Path, chance: random.Random) -> None:
        self._namespace = namespace
        self._node = node
        self._chance = chance
        self._folder = folder
        self._volumes = [{"name": "out", "hostPath": {"path": str(self._folder)}}]
        # By Job: the exit code that each of its containers should have.
        self.under_way: dict[str, dict[str, int]] = {}
        self._cancel: set[str] = set()
        # Jobs that were under way at a reboot, and so may have failed.
        self._interrupted: set[str] = set()
        self._reboots = 0
        self._ends: dict[str, str] = {}
        self.changes = 0
        self.finished = 0
        self.cancelled = 0
        self.lost: list[str] = []
        self.changed_phase: set[str] = set()
        threading.Thread(target=self._watch_phases, daemon=True).start()

    def _container(self, owner: str, name: str, then: str) -> Object:
        script = f"echo {owner}/{name} >>/out/starts; {then}"
        return container(script, name, volumeMounts=[{"name": "out", "mountPath": "/out"}])

    def starts(self) -> Counter[str]:
        return Counter((self._folder / "starts").read_text().split())

    def _watch_phases(self) -> None:
        while True:
            # The API server is restarted on purpose.
            with suppress(OSError, ApiError, ValueError, http.client.HTTPException):
                for kind, seen in self._namespace.api.watch("pods"):
                    self.changes += kind != "ADDED"
                    phase = seen["status"]["phase"]
                    if self._ends.get(uid(seen), phase) != phase:
                        self.changed_phase.add(seen["metadata"]["name"])
                    elif phase in ("Succeeded", "Failed"):
                        self._ends[uid(seen)] = phase
            time.sleep(0.2)

    def start_steady_pods(self) -> None:
        """Each also counts its starts in an emptyDir, and copies that count to the machine."""
        for name in _STEADY:
            main = self._container(name, "main", f"echo >>/own/starts; cp /own/starts /out/{name}; exec sleep 999999")
            main["volumeMounts"].append({"name": "own", "mountPath": "/own"})
            if name == _STEADY[0]:
                main["livenessProbe"] = _PROBE
            volumes = [*self._volumes, {"name": "own", "emptyDir": {}}]
            self._namespace.create(pod(name, self._node, main, volumes=volumes))
        self.wait_for_steady_pods()

    def _starts_in_empty_dir(self, name: str) -> int:
        copy = self._folder / name
        return copy.read_text().count("\n") if copy.exists() else 0

    def wait_for_steady_pods(self) -> None:
        """Waits until each runs, and has done so since the last reboot."""

        def is_back(name: str) -> bool:
            status = container_status(self._namespace.pod(name))
            started_again = min(status["restartCount"], self._starts_in_empty_dir(name) - 1) >= self._reboots
            return bool(status["ready"] and started_again)

        wait_for(lambda: all(map(is_back, _STEADY)), "the long-running pods to run, with their emptyDirs")

    def expect_reboot(self) -> None:
        self._reboots += 1
        self._interrupted |= self.under_way.keys()

    def disturbed(self) -> list[str]:
        """The long-running pods that were stopped or restarted but by a reboot, or lost their emptyDir."""

        def is_intact(name: str) -> bool:
            status = container_status(self._namespace.pod(name))
            restarts = {status.get("restartCount"), self._starts_in_empty_dir(name) - 1}
            return bool(status.get("ready")) and restarts == {self._reboots}

        return [name for name in _STEADY if not is_intact(name)]

    def run_twice(self) -> list[str]:
        allowed = {f"{name}/main": 1 + self._reboots for name in _STEADY}
        return [name for name, count in self.starts().items() if count > allowed.get(name, 1)]

    def top_up(self) -> None:
        while len(self.under_way) < _AT_ONCE:
            name = unique("job")
            shape = self._chance.choice([["main"], ["main"], ["init", "main"], ["main", "second"]])
            codes = {part: 0 if part == "init" else self._chance.choice([0, 0, 0, 3]) for part in shape}
            parts = {
                part: self._container(name, part, f"sleep {self._chance.uniform(0, 2):.1f}; exit {code}")
                for part, code in codes.items()
            }
            init = [parts.pop("init")] if "init" in parts else []
            self._namespace.create(job(name, self._node, *parts.values(), initContainers=init, volumes=self._volumes))
            self.under_way[name] = codes
            if self._chance.random() < 0.15:
                self._cancel.add(name)

    def collect(self) -> None:
        """Judges and deletes the Jobs that have ended, and deletes some at whatever point they have reached."""
        for found in self._namespace.api.items("jobs"):
            name = found["metadata"]["name"]
            if name in self._cancel and found["status"].get("active"):
                self.cancelled += 1
            elif condition(found, "Complete") or condition(found, "Failed"):
                self._judge(name)
            else:
                continue
            self._namespace.api.delete("jobs", name)
            if name in self._cancel and self._chance.random() < 0.5:
                self._namespace.api.delete("pods", grace=0, labelSelector=f"app={name}")
            del self.under_way[name]

    def _judge(self, name: str) -> None:
        self.finished += 1
        if name in self._interrupted:
            return
        pods, starts = self._namespace.pods(f"app={name}"), self.starts()
        for part, code in self.under_way[name].items():
            states = [container_status(each, part).get("state", {}) for each in pods]
            if [state.get("terminated", {}).get("exitCode") for state in states] != [code] or not starts[
                f"{name}/{part}"
            ]:
                self.lost.append(
                    f"{name}/{part}: expected exit {code}, saw {states} and {starts[f'{name}/{part}']} starts"
                )
                return

"""Puts pods on a node through the API server, and times what a user would see."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from bench import watching
from harness import Cluster, Daemon, Namespace, Object, condition

CONNECTIONS = 8
_CONDITIONS = ("PodScheduled", "Initialized", "ContainersReady", "Ready")
# Since anything last happened.
_PATIENCE_SECONDS = 180


def _now() -> str:
    return time.strftime("%FT%TZ", time.gmtime())


class Load:
    """With no kubelet, it also plays an ideal one: one patch to start a pod, and one delete to end it.

    With `end_status` that one also says how each pod ended before it deletes it, as a real kubelet does.
    """

    def __init__(
        self, cluster: Cluster, manifest: Callable[[str], Object], kubelet: Daemon | None, *, end_status: bool = False
    ) -> None:
        self.namespace = Namespace(cluster)
        self.sent: dict[str, float] = {}
        self.ready: dict[str, float] = {}
        self.gone: dict[str, float] = {}
        self._manifest = manifest
        self._users = ThreadPoolExecutor(CONNECTIONS)
        self._kubelet = kubelet
        self._end_status = end_status
        self._floor = None if kubelet else ThreadPoolExecutor(CONNECTIONS)
        self._progress = threading.Condition()
        self._failure = ""
        self._closed = False
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        for change, pod in watching.changes(self.namespace.api, "pods"):
            if self._closed:
                return
            if change == "ERROR":
                self._failure = f"the watch broke: {pod['message']}"
                return
            self._saw(change, pod, time.monotonic())

    def _saw(self, change: str, pod: Object, now: float) -> None:
        name, deleting = pod["metadata"]["name"], "deletionTimestamp" in pod["metadata"]
        if self._floor and change == "ADDED":
            self._floor.submit(self._start_ideally, pod)
        elif self._floor and pod["metadata"].get("deletionGracePeriodSeconds") and pod["status"]["phase"] == "Running":
            self._floor.submit(self._end_ideally, pod)
        with self._progress:
            if change == "DELETED":
                self.gone[name] = now
            elif condition(pod, "Ready").get("status") == "True":
                self.ready.setdefault(name, now)
            elif pod["status"]["phase"] == "Failed" and not deleting:
                self._failure = f"pod {name} failed: {pod['status'].get('message')}"
            if self._failure or len(self.sent) in (len(self.ready), len(self.gone)):
                self._progress.notify()

    def _start_ideally(self, pod: Object) -> None:
        self._publish(pod, "Running", {"running": {"startedAt": _now()}})

    def _end_ideally(self, pod: Object) -> None:
        if self._end_status:
            self._publish(pod, "Succeeded", {"terminated": {"exitCode": 0, "finishedAt": _now()}})
        self.namespace.api.delete("pods", pod["metadata"]["name"], 0)

    def _publish(self, pod: Object, phase: str, state: Object) -> None:
        now, ready = _now(), phase == "Running"
        each = {"ready": ready, "started": ready, "state": state}
        holds = {kind: ready or "Ready" not in kind for kind in _CONDITIONS}
        status = {
            "phase": phase,
            "startTime": pod["status"].get("startTime", now),
            "conditions": [{"type": kind, "status": str(holds[kind]), "lastTransitionTime": now} for kind in holds],
            "containerStatuses": [{"name": c["name"], "image": c["image"], **each} for c in pod["spec"]["containers"]],
        }
        self.namespace.api.patch("pods", f"{pod['metadata']['name']}/status", {"status": status})

    def _create(self, name: str) -> None:
        self.sent[name] = time.monotonic()
        self.namespace.api.create(self._manifest(name))

    def _wait(self, reached: dict[str, float], what: str) -> None:
        count, since = -1, 0.0
        with self._progress:
            while len(reached) < len(self.sent):
                if len(reached) > count:
                    count, since = len(reached), time.monotonic()
                if self._kubelet and self._kubelet.died:
                    raise RuntimeError(f"the kubelet exited:\n{self._kubelet.log()[-3000:]}")
                if self._failure or time.monotonic() - since > _PATIENCE_SECONDS:
                    raise RuntimeError(self._failure or f"only {count} of {len(self.sent)} pods are {what}")
                self._progress.wait(1)

    def start(self, names: Sequence[str]) -> float:
        """Returns the seconds until all are Ready."""
        list(self._users.map(self._create, names))
        self._wait(self.ready, "Ready")
        return max(self.ready[name] for name in names) - min(self.sent[name] for name in names)

    def end_all(self) -> float:
        """Returns the seconds until all are gone."""
        began = time.monotonic()
        list(self._users.map(lambda name: self.namespace.api.delete("pods", name), list(self.sent)))
        self._wait(self.gone, "gone")
        took = max(self.gone.values()) - began
        self.sent.clear()
        self.ready.clear()
        self.gone.clear()
        return took

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True

"""What a case works with: a namespace, the node under test, and a sheet for its answers."""

import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import Cluster, Namespace, Object, Registry, container, container_status, pod, unique, wait_for
from harness.process import Environment, Word
from harness.waiting import TIMEOUT
from parity import channels, views

POD = "subject"
# Holds a script back until the case calls `release`, so that no answer depends on timing.
HOLD = "until [ -e /tmp/go ]; do sleep 0.3; done"
WEB_SERVER = "echo served >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"
SHARED = {"name": "shared", "emptyDir": {}}
AT_SHARED = [{"name": "shared", "mountPath": "/shared"}]

# A kubelet short of CPU says this in passing, when a Secret or ConfigMap takes over a second to arrive.
_BUSY_KUBELET = "cache: timed out waiting for the condition"
_VOLATILE = {
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}": "<uid>",
    r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}(Z|[+-]\d\d:\d\d)": "<time with nanoseconds>",
    r"kube-api-access-\w{5}": "kube-api-access",
    r"back-off \d\w+ restarting": "back-off <duration> restarting",
    r"used: \d+, capacity: \d+": "used: <n>, capacity: <n>",
    r'(Successfully pulled image "[^"]+").*': r"\1",
}


@dataclass(frozen=True)
class Target:
    cluster: Cluster
    node: str
    open_registry: Registry
    private_registry: Registry
    # Hands a folder to the user who runs the node's containers, unless that is root.
    give: Callable[[Path], None] | None


class Trial(Namespace):
    """Most cases have one pod, so the methods here mean the pod named `POD` unless told otherwise."""

    def __init__(self, target: Target) -> None:
        super().__init__(target.cluster, unique("parity"))
        self.target = target
        self.node = target.node
        self.answers: dict[str, object] = {}
        self._aliases = {self.name: "<namespace>", self.node: "<node>", target.open_registry.address: "<registry>"}

    def alias(self, value: str, placeholder: str) -> None:
        """Has answers show a placeholder for a value that differs from run to run."""
        self._aliases[value] = placeholder

    def share(self, folder: Path) -> Path:
        """Readies a folder of this machine for pods, which without root see other owners."""
        if self.target.give:
            self.target.give(folder)
        return folder

    def note(self, label: str, answer: object) -> None:
        text = json.dumps(answer, ensure_ascii=False)
        for value, placeholder in self._aliases.items():
            text = re.sub(rf"(?<!\d){re.escape(value)}(?!\d)", placeholder, text)
        self.answers[label] = _scrub(json.loads(text))

    def pod(self, name: str = POD) -> Object:
        found = super().pod(name)
        for field, placeholder in {"hostIP": "<node-ip>", "podIP": "<pod-ip>"}.items():
            if address := found.get("status", {}).get(field):
                self._aliases.setdefault(address, placeholder)
        return found

    def start(self, *containers: Object, name: str = POD, **spec: Any) -> Object:
        return self.create(pod(name, self.node, *containers, **spec))

    def start_ready(self, *containers: Object, name: str = POD, **spec: Any) -> Object:
        self.start(*containers, name=name, **spec)
        return self.wait_ready(name)

    def wait_end(self, name: str = POD) -> Object:
        return self.wait_phase(name, "Succeeded", "Failed")

    def run(self, *containers: Object, name: str = POD, **spec: Any) -> Object:
        """Runs a pod once, to its end."""
        self.start(*containers, name=name, **{"restartPolicy": "Never", **spec})
        return self.wait_end(name)

    def run_and_note(self, *containers: Object, **spec: Any) -> None:
        """Runs a pod once, and notes its phase and what each container printed."""
        self.note("phase", self.run(*containers, **spec)["status"]["phase"])
        for each in containers:
            self.note(each["name"], self.lines(container=each["name"]))

    def lines(self, name: str = POD, **options: object) -> list[str]:
        return self.logs(name, **options).splitlines()

    def wait_output(self, text: str, name: str = POD, **options: object) -> None:
        wait_for(lambda: text in self.logs(name, **options), f"{text!r} in the log")

    def wait_container(
        self, test: Callable[[Object], object], what: str, of: str = "main", name: str = POD, timeout: float = TIMEOUT
    ) -> Object:
        return self.wait_pod(name, lambda found: test(container_status(found, of)), f"{of} to be {what}", timeout)

    def wait_running(self, of: str = "main", restarts: int = 0) -> Object:
        return self.wait_container(
            lambda status: "running" in status["state"] and status["restartCount"] >= restarts, "running", of
        )

    def wait_waiting(self, reason: str, of: str = "main", name: str = POD) -> Object:
        def waiting(status: Object) -> bool:
            details = status["state"]["waiting"]
            return details["reason"] == reason and _BUSY_KUBELET not in details.get("message", "")

        return self.wait_container(waiting, reason, of, name)

    def wait_back_off(self, reason: str = "CrashLoopBackOff", of: str = "main") -> Object:
        """A kubelet shows a back-off only when something makes it look at the pod, so this keeps annotating it."""

        def backing_off() -> Object | None:
            found = self.api.patch("pods", POD, {"metadata": {"annotations": {"nudge": str(int(time.time()) // 2)}}})
            return found if container_status(found, of)["state"]["waiting"]["reason"] == reason else None

        return wait_for(backing_off, reason)

    def note_status(self, found: Object, label: str = "status", without: tuple[str, ...] = ()) -> None:
        self.note(label, views.status(found, without))

    def note_events(self, *reasons: str, name: str = POD, messages: bool = True, each: int = 1) -> None:
        """Notes the events with these reasons, once `each` of every reason have come and no more are arriving.

        A node sends events apart from statuses, so they may come long after the status that they explain.
        """

        def current() -> dict[str, list[str]]:
            events = [e for e in self.events(name) if _BUSY_KUBELET not in e["message"]]
            return {r: sorted({views.event(e, messages) for e in events if e["reason"] == r}) for r in reasons}

        with suppress(TimeoutError):
            wait_for(lambda: all(len(events) >= each for events in current().values()))
        seen = None
        while seen != (seen := current()):
            time.sleep(1)
        self.note("events", seen)

    def note_kubectl(self, label: str, *arguments: Word, stdin: str = "", env: Environment | None = None) -> None:
        result = self.kubectl(*arguments, stdin=stdin, env=env, check=False)
        self.note(label, {"exit": result.returncode, "stdout": result.stdout, "stderr": result.stderr})

    def sh(self, script: str, of: str = "main", timeout: float = TIMEOUT) -> str:
        """The standard output of a script run in a container, at far less cost than `kubectl exec`."""
        path = self.api.path("pods", f"{POD}/exec", container=of, stdout=1, stderr=1, command=["sh", "-c", script])
        with channels.through_api_server(self.cluster, path, channels.V5) as session:
            return channels.drain(session, timeout)[channels.STDOUT].decode()

    def release(self, of: str = "main") -> None:
        self.wait_running(of)
        # The container may exit, and take this command with it, before the command has reported back.
        self.sh("touch /tmp/go", of)

    def start_held(self, *containers: Object, **spec: Any) -> None:
        """Starts a pod whose object a finalizer keeps after deletion, so that its last status can be read."""
        self.start(*containers, metadata={"finalizers": ["example.com/hold"]}, **spec)


def on_attempts(*scripts: str, **fields: Any) -> Object:
    """A container that runs the next script each time it starts, and sleeps after the last. Needs `SHARED`."""
    branches = "".join(f"{number}) {script};; " for number, script in enumerate(scripts, 1))
    counter = f"/shared/starts-{fields.get('name', 'main')}"
    script = f"echo >>{counter}; case $(wc -l <{counter}) in {branches}*) exec sleep 9999;; esac"
    return container(script, volumeMounts=AT_SHARED, **fields)


def _scrub(answer: object) -> object:
    if isinstance(answer, dict):
        return {key: _scrub(value) for key, value in answer.items()}
    if isinstance(answer, list):
        return [_scrub(value) for value in answer]
    if isinstance(answer, str):
        for pattern, replacement in _VOLATILE.items():
            answer = re.sub(pattern, replacement, answer)
    return answer

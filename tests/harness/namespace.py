"""One test's corner of a cluster."""

import json
import subprocess
from collections.abc import Callable

from harness.api import Object
from harness.cluster import Cluster
from harness.machine import unique
from harness.manifests import condition
from harness.process import Environment, Word
from harness.waiting import TIMEOUT, wait_for


class Namespace:
    def __init__(self, cluster: Cluster, name: str | None = None) -> None:
        self.cluster = cluster
        self.name = name or unique("test")
        self.api = cluster.api.within(self.name)
        cluster.prepare_namespace(self.name)

    def create(self, *manifests: Object) -> Object:
        """Returns the last object as the API server stored it."""
        created = [self.api.create(manifest) for manifest in manifests]
        return created[-1]

    def kubectl_command(self, *arguments: Word) -> list[str]:
        return self.cluster.kubectl_command("--namespace", self.name, *arguments)

    def kubectl(
        self, *arguments: Word, stdin: str = "", env: Environment | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        return self.cluster.kubectl("--namespace", self.name, *arguments, stdin=stdin, env=env, check=check)

    def pod(self, name: str) -> Object:
        return self.api.get("pods", name)

    def pods(self, selector: str = "") -> list[Object]:
        return self.api.items("pods", labelSelector=selector)

    def logs(self, pod: str, **options: object) -> str:
        """Options are the API's: `container`, `previous`, `tailLines` and so on."""
        return self.api.request("GET", self.api.path("pods", f"{pod}/log", **options))

    def events(self, name: str | None = None) -> list[Object]:
        return self.api.items("events", fieldSelector=f"involvedObject.name={name}" if name else "")

    def wait_pod(
        self, name: str, test: Callable[[Object], object], what: str = "a condition", timeout: float = TIMEOUT
    ) -> Object:
        def check() -> Object | None:
            pod = self.pod(name)
            return pod if pod and test(pod) else None

        try:
            return wait_for(check, f"{what} on pod {name}", timeout)
        except TimeoutError as error:
            error.add_note(f"status: {json.dumps(self.pod(name).get('status'))}")
            raise

    def wait_phase(self, name: str, *phases: str, timeout: float = TIMEOUT) -> Object:
        """Waits for one of the phases, and fails at once if the pod ends in another."""
        awaited = {*phases, "Succeeded", "Failed"}
        pod = self.wait_pod(name, lambda pod: pod["status"]["phase"] in awaited, " or ".join(phases), timeout)
        if pod["status"]["phase"] not in phases:
            raise AssertionError(f"pod {name} ended before it was {' or '.join(phases)}: {json.dumps(pod['status'])}")
        return pod

    def wait_ready(self, name: str, timeout: float = TIMEOUT) -> Object:
        return self.wait_pod(name, lambda pod: condition(pod, "Ready")["status"] == "True", "Ready", timeout)

    def wait_gone(self, name: str, timeout: float = TIMEOUT) -> None:
        wait_for(lambda: not self.pod(name), f"pod {name} to go", timeout)

    def wait_event(self, name: str, reason: str, containing: str = "", timeout: float = TIMEOUT) -> Object:
        def find() -> Object:
            events = self.events(name)
            return next((e for e in events if e["reason"] == reason and containing in e.get("message", "")), {})

        return wait_for(find, f"a {reason} event on {name} that says {containing!r}", timeout)

    def describe(self) -> str:
        pods = [f"pod {pod['metadata']['name']}: {json.dumps(pod['status'])}" for pod in self.pods()[:5]]
        events = [f"event {e['involvedObject']['name']}: {e['reason']}: {e.get('message')}" for e in self.events()]
        return "\n".join(pods + events[-30:])

    def clear(self) -> None:
        """Removes all that runs. Deleting the namespace itself would cost the controllers far more."""
        for resource in ("deployments", "replicasets", "daemonsets", "statefulsets", "jobs", "pods"):
            self.api.delete(resource, grace=0)

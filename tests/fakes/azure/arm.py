"""Resource Manager: resources that take time to come and to go, in one resource group."""

import re
import time
from dataclasses import dataclass, field

from fakes.azure.identity import SUBSCRIPTION
from fakes.azure.server import Refusal, Reply, Request, Service
from fakes.azure.swagger import Json

GROUP = "pods"
REGION = "westeurope"
SCOPE = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}/providers"
ANY_SCOPE = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/[^/]+/providers"
_PROVISIONING_SECONDS = 0.5


@dataclass
class Instance:
    """One container. The fakes run nothing, so a test says what it prints and when it ends."""

    state: Json = field(default_factory=dict)
    previous: Json | None = None
    restarts: int = 0
    lines: list[tuple[str, str]] = field(default_factory=list)
    # Each minute's average, by the name of its metric in Azure Monitor.
    usage: dict[str, float] = field(default_factory=dict)


@dataclass
class Resource:
    id: str
    # As it was sent, secrets and all.
    body: Json
    ready_at: float = field(default_factory=lambda: time.monotonic() + _PROVISIONING_SECONDS)
    gone_at: float | None = None
    puts: int = 1
    # A state that overrides the usual course of things.
    fate: str | None = None
    instances: dict[str, Instance] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.id.rpartition("/")[2]

    @property
    def provisioning(self) -> str:
        if self.gone_at:
            return "Deleting"
        return "Creating" if time.monotonic() < self.ready_at else "Succeeded"

    def envelope(self, properties: Json) -> Json:
        kind = "/".join(self.id.split("/")[-3:-1])
        outer = {key: value for key, value in self.body.items() if key in ("location", "tags", "identity")}
        return {"id": self.id, "name": self.name, "type": kind, **outer, "properties": properties}


class Arm(Service):
    def __init__(self) -> None:
        super().__init__()
        self._resources: dict[str, Resource] = {}

    def audiences(self) -> set[str]:
        return {"https://management.azure.com", self.url}

    def error_body(self, code: str, message: str) -> Json:
        return {"error": {"code": code, "message": message}}

    def environment(self) -> dict[str, str]:
        return {"AZURE_AUTH_LOCATION": str(self.identity.auth_file(self.url))}

    def resources(self, kind: str = "") -> list[Resource]:
        with self.lock:
            now = time.monotonic()
            self._resources = {key: r for key, r in self._resources.items() if not r.gone_at or r.gone_at > now}
            return [resource for resource in self._resources.values() if f"/{kind}" in resource.id]

    def of_pod(self, pod: Json, kind: str = "") -> list[Resource]:
        return [r for r in self.resources(kind) if r.body.get("tags", {}).get("UID") == pod["metadata"]["uid"]]

    def find(self, path: str) -> Resource | None:
        """The resource at a path, or the one that the path lies under."""
        if not path.lower().startswith(SCOPE.lower()):
            raise Refusal(404, "ResourceGroupNotFound", f"Resource group '{path.split('/')[4]}' could not be found.")
        return next((r for r in self.resources() if f"{path}/".lower().startswith(f"{r.id}/".lower())), None)

    def require(self, path: str) -> Resource:
        if resource := self.find(path):
            return resource
        raise Refusal(404, "ResourceNotFound", f"The Resource '{path}' was not found.")

    def store(self, path: str, body: Json) -> Resource:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", path.rpartition("/")[2]):
            raise Refusal(400, "InvalidResourceName")
        if any(len(value) > 256 for value in body.get("tags", {}).values()):
            raise Refusal(400, "InvalidTagValueLength")
        with self.lock:
            before = self.find(path)
            if before and before.gone_at:
                raise Refusal(409, "Conflict", "The resource is being deleted.")
            resource = self._resources[path.lower()] = Resource(path, body, puts=before.puts + 1 if before else 1)
        return resource

    def remove(self, request: Request) -> Reply:
        if not (resource := self.find(request.path)):
            return Reply(204)
        resource.gone_at = resource.gone_at or time.monotonic() + _PROVISIONING_SECONDS
        return Reply(202, headers={"Location": f"{request.origin}{request.path}?api-version={self.API_VERSION}"})


def require_region(body: Json) -> None:
    if body.get("location", "").replace(" ", "").lower() != REGION:
        raise Refusal(400, "LocationNotAvailableForResourceType")

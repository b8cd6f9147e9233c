"""Service Fabric Mesh."""

import copy
from collections.abc import Sequence

from fakes.azure.arm import ANY_SCOPE, GROUP, REGION, SCOPE, Arm, Instance, Resource, require_region
from fakes.azure.server import Refusal, Reply, Request, Route, timestamp
from fakes.azure.swagger import Json

MESH = f"{SCOPE}/Microsoft.ServiceFabricMesh"
ADDRESS = "203.0.113.9"


def service_of(application: Resource) -> Json:
    return dict(application.body["properties"]["services"][0])


class Mesh(Arm):
    SPEC = "sfmesh/2018-09-01-preview/servicefabricmesh.json"
    API_VERSION = "2018-09-01-preview"

    def environment(self) -> dict[str, str]:
        return super().environment() | {"RESOURCE_GROUP": GROUP, "REGION": REGION}

    def routes(self) -> Sequence[Route]:
        root = f"{ANY_SCOPE}/Microsoft.ServiceFabricMesh"
        kinds = f"{root}/(applications|networks|gateways)"
        service = f"{root}/applications/[^/]+/services/([^/]+)"
        return [
            (f"GET {kinds}", self._list),
            (f"GET {kinds}/[^/]+", lambda request, _: Reply(200, self._describe(self.require(request.path)))),
            (f"PUT {kinds}/([^/]+)", self._put),
            (f"DELETE {kinds}/[^/]+", self._delete),
            (f"GET {service}", self._service),
            (f"GET {service}/replicas/0", self._replica),
            (f"GET {service}/replicas/0/codePackages/([^/]+)/logs", self._logs),
        ]

    def add(self, kind: str, name: str, body: Json) -> Resource:
        require_region(body)
        with self.lock:
            if any(self.require(network).provisioning != "Succeeded" for network in _networks(body)):
                raise Refusal(400, "NetworkNotReady")
            for rule in body["properties"].get("tcp", []):
                self._check_destination(rule["destination"])
            resource = self.store(f"{MESH}/{kind}/{name}", body)
            for package in service_of(resource)["properties"]["codePackages"] if kind == "applications" else []:
                resource.instances[package["name"]] = Instance({"state": "Running", "exitCode": "0"})
        return resource

    def finish(self, application: Resource, code: int, container: str = "main") -> None:
        """Mesh starts the container again at once, whatever its exit code."""
        with self.lock:
            instance = application.instances[container]
            instance.previous = {"state": "Terminated", "exitCode": str(code), "finishTime": timestamp()}
            instance.restarts += 1

    def _check_destination(self, destination: Json) -> None:
        service = service_of(self.require(f"{MESH}/applications/{destination['applicationName']}"))
        endpoints = service["properties"]["networkRefs"][0].get("endpointRefs", [])
        if service["name"] != destination["serviceName"] or {"name": destination["endpointName"]} not in endpoints:
            raise Refusal(400, "InvalidGatewayDestination")

    def _put(self, request: Request, kind: str, name: str) -> Reply:
        self.add(kind, name, request.json())
        return Reply(202)

    def _delete(self, request: Request, kind: str) -> Reply:
        if kind == "networks" and any(request.path in _networks(other.body) for other in self.resources()):
            raise Refusal(409, "NetworkInUse")
        return self.remove(request)

    def _list(self, request: Request, kind: str) -> Reply:
        return self.page(request, [self._describe(resource) for resource in self.resources(kind)], "nextLink")

    def _describe(self, resource: Resource) -> Json:
        properties = dict(resource.body["properties"])
        if services := properties.pop("services", None):
            properties["serviceNames"] = [service["name"] for service in services]
        if "tcp" in properties and resource.provisioning == "Succeeded":
            properties["ipAddress"] = ADDRESS
        status = resource.fate or resource.provisioning.replace("Succeeded", "Ready")
        if resource.fate:
            properties["statusDetails"] = "The image could not be downloaded."
        return resource.envelope(properties | {"provisioningState": resource.provisioning, "status": status})

    def _application(self, request: Request, service: str) -> Resource:
        application = self.require(request.path)
        if application.provisioning != "Succeeded" or service_of(application)["name"] != service:
            raise Refusal(404, "NotFound")
        return application

    def _service(self, request: Request, name: str) -> Reply:
        return Reply(200, service_of(self._application(request, name)))

    def _replica(self, request: Request, service: str) -> Reply:
        application = self._application(request, service)
        replica = copy.deepcopy(service_of(application)["properties"])
        replica.pop("replicaCount", None)
        for package in replica["codePackages"]:
            instance = application.instances[package["name"]]
            package["instanceView"] = {
                "restartCount": instance.restarts,
                "currentState": instance.state,
                "previousState": instance.previous or {"state": "NotSpecified", "exitCode": "0"},
            }
        return Reply(200, replica | {"replicaName": "0"})

    def _logs(self, request: Request, service: str, package: str) -> Reply:
        lines = self._application(request, service).instances[package].lines
        shown = lines[max(0, len(lines) - int(request.query.get("tail", 100))) :]
        return Reply(200, {"content": "".join(f"{line}\n" for _, line in shown)})


def _networks(body: Json) -> list[str]:
    """The resource IDs of the networks that an application or a gateway uses."""
    properties = body["properties"]
    references = [ref for service in properties.get("services", []) for ref in service["properties"]["networkRefs"]]
    return [ref["name"] for ref in [*references, properties.get("destinationNetwork")] if ref]

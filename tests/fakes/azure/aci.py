"""Azure Container Instances."""

import copy
import time
from collections.abc import Sequence
from itertools import count

from fakes.azure import aci_rules, monitor
from fakes.azure.aci_sockets import Sockets
from fakes.azure.arm import ANY_SCOPE, GROUP, REGION, SCOPE, Arm, Instance, Resource, require_region
from fakes.azure.identity import SUBSCRIPTION
from fakes.azure.server import Refusal, Reply, Request, Route, timestamp
from fakes.azure.swagger import Json

GROUPS = f"{SCOPE}/Microsoft.ContainerInstance/containerGroups"


class Aci(Arm):
    SPEC = "aci/containerInstance.json"
    API_VERSION = "2023-05-01"

    def __init__(self) -> None:
        super().__init__()
        self.quota = {"ContainerGroups": 60, "StandardCores": 90}
        # Every PUT counts, whether or not it is accepted.
        self.creates_per_5_minutes = 100
        # The user name that may pull each image which is not public. None stands for one that does not exist.
        self.private_images: dict[str, str | None] = {}
        self.sockets = Sockets()
        self._creates: list[float] = []
        self._addresses: dict[str, str] = {}
        self._hosts = count(4)

    def environment(self) -> dict[str, str]:
        return super().environment() | {"ACI_RESOURCE_GROUP": GROUP, "ACI_REGION": REGION}

    def is_in_spec(self, path: str) -> bool:
        return "/Microsoft.Network/" not in path and "/Microsoft.Insights/" not in path

    def routes(self) -> Sequence[Route]:
        groups = f"{ANY_SCOPE}/Microsoft.ContainerInstance/containerGroups"
        container = f"{groups}/[^/]+/containers/([^/]+)"
        subnet = f"{ANY_SCOPE}/Microsoft.Network/virtualNetworks/[^/]+/subnets/[^/]+"
        return [
            (f"GET {groups}", self._list),
            (f"GET {groups}/[^/]+", lambda request: Reply(200, self._describe(self.require(request.path)))),
            (f"PUT {groups}/[^/]+", self._put),
            (f"DELETE {groups}/[^/]+", self.remove),
            (f"POST {groups}/[^/]+/stop", self._stop),
            (f"GET {groups}/[^/]+/providers/Microsoft.Insights/metrics", self._metrics),
            (f"GET {container}/logs", self._logs),
            (f"POST {container}/(exec|attach)", self._socket),
            (f"GET /subscriptions/{SUBSCRIPTION}/providers/[^/]+/locations/{REGION}/usages", self._usages),
            (f"(GET|PUT) {subnet}", self._subnet),
        ]

    def add(self, name: str, body: Json) -> Resource:
        require_region(body)
        aci_rules.check(body["properties"])
        self._check_images(body["properties"])
        for subnet in body["properties"].get("subnetIds", []):
            if not self.require(subnet["id"]).body["properties"].get("delegations"):
                raise Refusal(400, "SubnetMissingRequiredDelegation")
        with self.lock:
            group = self.store(f"{GROUPS}/{name}", body)
            done = {"state": "Terminated", "exitCode": 0, "detailStatus": "Completed"}
            for kind, state in (("initContainers", done), ("containers", {"state": "Running"})):
                for container in body["properties"].get(kind, []):
                    group.instances[container["name"]] = Instance(state | {"startTime": timestamp()})
        return group

    def write(self, group: Resource, *lines: str, container: str = "main") -> None:
        """The lines share one time, as a burst of output can."""
        with self.lock:
            now = timestamp()
            group.instances[container].lines += [(now, line) for line in lines]

    def finish(self, group: Resource, code: int, container: str = "main") -> None:
        with self.lock:
            instance, policy = group.instances[container], group.body["properties"].get("restartPolicy", "Always")
            detail = "Error" if code else "Completed"
            instance.state |= {"state": "Terminated", "exitCode": code, "detailStatus": detail}
            instance.state["finishTime"] = timestamp()
            if policy == "Always" or (policy == "OnFailure" and code):
                instance.previous, instance.restarts = instance.state, instance.restarts + 1
                instance.state = {"state": "Waiting", "detailStatus": "CrashLoopBackOff: Back-off restarting failed"}

    def _check_images(self, group: Json) -> None:
        users = {login["server"]: login["username"] for login in group.get("imageRegistryCredentials", [])}
        for container in group["containers"] + group.get("initContainers", []):
            image = container["properties"]["image"]
            first, slash, rest = image.partition("/")
            server, name = (first, rest) if slash and "." in first else ("index.docker.io", image)
            is_hub = server.endswith("docker.io")
            login = users.get(server, "") if not is_hub or server == "index.docker.io" else ""
            if self.private_images.get(name, login) != login:
                raise Refusal(400, "InaccessibleImage", f"The image '{image}' is not accessible.")

    def _metrics(self, request: Request) -> Reply:
        return monitor.metrics(request, self.require(request.path))

    def _put(self, request: Request) -> Reply:
        now = time.monotonic()
        self._creates = [at for at in self._creates if at > now - 300]
        if len(self._creates) >= self.creates_per_5_minutes:
            raise Refusal(429, "TooManyRequests", retry_after=300)
        self._creates.append(now)
        if not self.find(request.path) and len(self.resources("containerGroups")) >= self.quota["ContainerGroups"]:
            raise Refusal(409, "ContainerGroupQuotaReached")
        group = self.add(request.path.rpartition("/")[2], request.json())
        return Reply(201 if group.puts == 1 else 200, self._describe(group))

    def _list(self, request: Request) -> Reply:
        self.find(request.path)
        listed = [group.envelope(self._without_secrets(group)) for group in self.resources("containerGroups")]
        return self.page(request, listed, "nextLink")

    def _without_secrets(self, group: Resource) -> Json:
        properties: Json = copy.deepcopy(group.body["properties"])
        for container in properties["containers"] + properties.get("initContainers", []):
            for variable in container["properties"].get("environmentVariables", []):
                variable.pop("secureValue", None)
        for volume in properties.get("volumes", []):
            volume.get("secret", {}).clear()
            volume.get("azureFile", {}).pop("storageAccountKey", None)
        for credential in properties.get("imageRegistryCredentials", []):
            credential.pop("password", None)
        for extension in properties.get("extensions", []):
            extension["properties"].pop("protectedSettings", None)
        properties.get("diagnostics", {}).get("logAnalytics", {}).pop("workspaceKey", None)
        failed = group.fate == "Failed" and not group.gone_at
        return properties | {"provisioningState": "Failed" if failed else group.provisioning}

    def _describe(self, group: Resource) -> Json:
        properties = self._without_secrets(group)
        if group.fate == "Failed":
            event = {"name": "FailedMount", "type": "Warning", "message": "mount error(13): Permission denied"}
            properties["instanceView"] = {"state": "Pending", "events": [event]}
        if properties["provisioningState"] != "Succeeded":
            return group.envelope(properties)
        for container in properties["containers"] + properties.get("initContainers", []):
            instance = group.instances[container["name"]]
            previous = {"previousState": instance.previous} if instance.previous else {}
            view = {"restartCount": instance.restarts, "currentState": instance.state, **previous}
            container["properties"]["instanceView"] = view
        if address := properties.get("ipAddress"):
            network = "10.1.0" if address["type"] == "Private" else "203.0.113"
            if group.id not in self._addresses:
                self._addresses[group.id] = f"{network}.{next(self._hosts)}"
            address["ip"] = self._addresses[group.id]
        states = [instance.state for instance in group.instances.values()]
        ended = "Failed" if any(state.get("exitCode") for state in states) else "Succeeded"
        state = group.fate or (ended if all(state["state"] == "Terminated" for state in states) else "Running")
        return group.envelope(properties | {"instanceView": {"state": state, "events": []}})

    def _provisioned(self, request: Request) -> Resource:
        group = self.require(request.path)
        if group.provisioning != "Succeeded" or group.fate == "Failed":
            raise Refusal(409, "ContainerGroupTransitioning")
        return group

    def _stop(self, request: Request) -> Reply:
        group = self._provisioned(request)
        group.fate = "Stopped"
        for instance in group.instances.values():
            if instance.state["state"] != "Terminated":
                instance.state = {"state": "Terminated", "detailStatus": "Container stopped per client request"}
        return Reply(204)

    def _logs(self, request: Request, container: str) -> Reply:
        lines = self._provisioned(request).instances[container].lines
        stamped = request.query.get("timestamps", "").lower() == "true"
        shown = lines[max(0, len(lines) - int(request.query.get("tail", len(lines)))) :]
        return Reply(200, {"content": "".join(f"{at} {line}\n" if stamped else f"{line}\n" for at, line in shown)})

    def _socket(self, request: Request, container: str, action: str) -> Reply:
        instance = self._provisioned(request).instances[container]
        if action == "exec":
            return Reply(200, self.sockets.offer_exec(request.json()))
        return Reply(200, self.sockets.offer_attach("".join(f"{line}\n" for _, line in instance.lines)))

    def _usages(self, _: Request) -> Reply:
        usages = [{"unit": "Count", "limit": limit, "name": {"value": name}} for name, limit in self.quota.items()]
        return Reply(200, {"value": usages})

    def _subnet(self, request: Request, method: str) -> Reply:
        subnet = self.store(request.path, request.json()) if method == "PUT" else self.require(request.path)
        state = subnet.provisioning.replace("Creating", "Updating")
        return Reply(200, subnet.envelope(subnet.body["properties"] | {"provisioningState": state}))

    def close(self) -> None:
        self.sockets.close()
        super().close()

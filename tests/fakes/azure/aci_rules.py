"""What Container Instances demands of a container group beyond its schema."""

import base64
import binascii
import re

from fakes.azure.server import Refusal
from fakes.azure.swagger import Json


def _demand(condition: object, code: str) -> None:
    if not condition:
        raise Refusal(400, code)


def _in_steps(amount: float, step: float) -> bool:
    return amount > 0 and abs(amount / step - round(amount / step)) < 1e-6


def check(group: Json) -> None:
    apps = [container["properties"] for container in group["containers"]]
    volumes = group.get("volumes", [])
    for container in group["containers"] + group.get("initContainers", []):
        _demand(re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", container["name"]), "InvalidContainerName")
        for mount in container["properties"].get("volumeMounts", []):
            _demand(any(volume["name"] == mount["name"] for volume in volumes), "ContainerVolumeNotFound")
            _demand(":" not in mount["mountPath"], "InvalidVolumeMountPath")
        for variable in container["properties"].get("environmentVariables", []):
            _demand(("value" in variable) != ("secureValue" in variable), "InvalidContainerEnvironmentVariable")
    for volume in volumes:
        _check_volume(volume, group["osType"])
    for credential in group.get("imageRegistryCredentials", []):
        _demand("://" not in credential["server"], "InvalidImageRegistryServer")
    _check_resources(apps)
    _check_address(group, apps)


def _check_volume(volume: Json, os: str) -> None:
    _demand(5 <= len(volume["name"]) <= 63 and len(volume) == 2, "InvalidVolume")
    if "secret" in volume:
        _demand(os == "Linux", "WindowsContainersVolumeNotSupported")
        _demand(volume["secret"], "EmptySecretVolume")
        for name, content in volume["secret"].items():
            _demand(re.fullmatch(r"[-._a-zA-Z0-9]+", name), "InvalidSecretName")
            try:
                base64.b64decode(content, validate=True)
            except binascii.Error:
                raise Refusal(400, "InvalidSecretValue") from None


def _check_resources(apps: list[Json]) -> None:
    for resource, step in (("cpu", 0.01), ("memoryInGB", 0.1)):
        requests = [app.get("resources", {}).get("requests", {}).get(resource, 0) for app in apps]
        _demand(all(requests), "ResourceSomeRequestsNotSpecified")
        for app, request in zip(apps, requests, strict=True):
            limit = app["resources"].get("limits", {}).get(resource, request)
            _demand(_in_steps(request, step) and _in_steps(limit, step), "InvalidResourcePrecision")
            _demand(limit >= request, "ResourceLimitsLessThanRequests")
            _demand(limit <= sum(requests) + 1e-9, "ContainerLimitGreaterThanContainerGroupTotalRequest")


def _check_address(group: Json, apps: list[Json]) -> None:
    _demand("subnetIds" in group or "dnsConfig" not in group, "DnsConfigWithoutSubnet")
    if address := group.get("ipAddress"):
        opened = [port for app in apps for port in app.get("ports", [])]
        _demand(address["ports"], "MissingIpAddressPorts")
        _demand(all(port in opened for port in address["ports"]), "ContainerPortsNotMatchingIpAddressPorts")
        _demand((address["type"] == "Private") == ("subnetIds" in group), "InvalidIpAddressType")

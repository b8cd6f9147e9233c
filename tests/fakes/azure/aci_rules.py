"""What Container Instances demands of a container group beyond its schema.

The rules are from Microsoft's documentation and from errors that users have published. Where neither gives a rule's
error code, the code here is made up.
"""

import base64
import binascii
import re

from fakes.azure.server import Refusal
from fakes.azure.swagger import Json

_RESERVED_PORTS = {22, 9999, 19000, 19080, 19100, 19390}
_RESERVED_PORTS.update(range(1025, 1028), range(3389, 3400), range(20000, 30001), range(49152, 65535))
_HYPHENATED = r"[a-z0-9]+(-[a-z0-9]+)*"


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
            _demand(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", variable["name"]), "InvalidContainerEnvironmentVariable")
    for volume in volumes:
        _check_volume(volume)
    for credential in group.get("imageRegistryCredentials", []):
        _demand("://" not in credential["server"], "InvalidImageRegistryServer")
    _check_resources(apps)
    _check_kind(group, apps)
    _check_address(group, apps)
    if group["osType"] == "Windows":
        _check_windows(group)


def _check_windows(group: Json) -> None:
    _demand(len(group["containers"] + group.get("initContainers", [])) == 1, "WindowsContainersMultipleContainers")
    _demand("volumes" not in group, "WindowsContainersVolumeNotSupported")
    _demand("dnsConfig" not in group and "extensions" not in group, "NotSupportedOnWindows")
    _demand(group.get("sku") != "Confidential", "NotSupportedOnWindows")


def _check_kind(group: Json, apps: list[Json]) -> None:
    confidential, spot = group.get("sku") == "Confidential", group.get("priority") == "Spot"
    _demand(confidential or "confidentialComputeProperties" not in group, "ConfidentialPropertiesWithoutSku")
    _demand(not spot or not (confidential or "ipAddress" in group or "subnetIds" in group), "SpotPriorityNotSupported")
    most = {"cpu": 4, "memoryInGB": 16} if spot else {"cpu": 31, "memoryInGB": 180 if confidential else 240}
    for resource, amount in most.items():
        _demand(sum(app["resources"]["requests"][resource] for app in apps) <= amount + 1e-9, "ResourcesNotAvailable")


def _check_volume(volume: Json) -> None:
    _demand(5 <= len(volume["name"]) <= 63 and len(volume) == 2, "InvalidVolume")
    _demand(re.fullmatch(_HYPHENATED, volume["name"]), "InvalidVolumeName")
    if "secret" in volume:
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
    opened = [port for app in apps for port in app.get("ports", [])]
    numbers = {port["port"] for port in opened}
    _demand(len(numbers) == len(opened), "DuplicateContainerPorts")
    _demand(not numbers & _RESERVED_PORTS, "ReservedPort")
    if address := group.get("ipAddress"):
        label = address.get("dnsNameLabel", "unset")
        _demand(re.fullmatch(r"[a-z0-9][-a-z0-9]{3,61}[a-z0-9]", label, re.IGNORECASE), "InvalidDnsNameLabel")
        _demand(len(address["ports"]) <= 5, "TooManyIpAddressPorts")
        _demand(address["ports"], "MissingIpAddressPorts")
        _demand(all(port in opened for port in address["ports"]), "ContainerPortsNotMatchingIpAddressPorts")
        _demand((address["type"] == "Private") == ("subnetIds" in group), "InvalidIpAddressType")

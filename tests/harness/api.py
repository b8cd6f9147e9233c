"""A small Kubernetes client. A request costs a hundredth of the CPU that starting kubectl does."""

import http.client
import json
import select
import ssl
import threading
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from harness.waiting import TIMEOUT

type Object = dict[str, Any]

_GROUPS = {
    "apps/v1": "daemonsets deployments replicasets statefulsets",
    "batch/v1": "cronjobs jobs",
    "certificates.k8s.io/v1": "certificatesigningrequests",
    "coordination.k8s.io/v1": "leases",
    "discovery.k8s.io/v1": "endpointslices",
    "networking.k8s.io/v1": "networkpolicies",
    "node.k8s.io/v1": "runtimeclasses",
    "rbac.authorization.k8s.io/v1": "clusterrolebindings clusterroles rolebindings roles",
    "scheduling.k8s.io/v1": "priorityclasses",
    "storage.k8s.io/v1": "storageclasses",
}
_PREFIXES = {resource: f"/apis/{group}" for group, resources in _GROUPS.items() for resource in resources.split()}


class ApiError(Exception):
    def __init__(self, status: int, body: str) -> None:
        super().__init__(f"{status}: {body}")
        self.status = status
        self.body = body


def _resource_of(manifest: Object) -> str:
    kind: str = manifest["kind"].lower()
    return f"{kind[:-1]}ies" if kind.endswith("cy") else kind + ("es" if kind.endswith("s") else "s")


class Api:
    """Resources go by their plural names (`pods`), and a subresource follows the object's name (`web/status`)."""

    def __init__(self, port: int, tls: ssl.SSLContext, namespace: str | None = None, host: str = "127.0.0.1") -> None:
        self._host = host
        self._port = port
        self._tls = tls
        self._namespace = namespace
        self._thread = threading.local()

    def within(self, namespace: str) -> "Api":
        return Api(self._port, self._tls, namespace, self._host)

    def _connect(self) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(self._host, self._port, context=self._tls, timeout=TIMEOUT)

    def exchange(self, method: str, path: str, body: bytes | None, headers: dict[str, str]) -> bytes:
        connection = vars(self._thread).pop("connection", None) or self._connect()
        # An idle connection is readable only if the server has closed it.
        if connection.sock and select.select([connection.sock], [], [], 0)[0]:
            connection.close()
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        answer: bytes = response.read()
        self._thread.connection = connection
        if response.status >= 400:
            raise ApiError(response.status, answer.decode(errors="replace"))
        return answer

    def request(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> str:
        encoded = None if body is None else json.dumps(body).encode()
        return self.exchange(method, path, encoded, {"Content-Type": content_type}).decode(errors="replace")

    def _json(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> Object:
        answer: Object = json.loads(self.request(method, path, body, content_type))
        return answer

    def path(self, resource: str, name: str = "", /, **query: object) -> str:
        scope = f"namespaces/{self._namespace}" if self._namespace else ""
        path = "/".join(part for part in (_PREFIXES.get(resource, "/api/v1"), scope, resource, name) if part)
        return f"{path}?{urlencode(query, doseq=True)}" if query else path

    def get(self, resource: str, name: str) -> Object:
        """The object, or an empty dictionary if there is none."""
        try:
            return self._json("GET", self.path(resource, name))
        except ApiError as error:
            if error.status == 404:
                return {}
            raise

    def items(self, resource: str, **query: object) -> list[Object]:
        items: list[Object] = self._json("GET", self.path(resource, **query))["items"]
        return items

    def create(self, manifest: Object) -> Object:
        """`apiVersion` may be left out."""
        return self._json("POST", self.path(_resource_of(manifest)), manifest)

    def ensure(self, manifest: Object) -> None:
        """Creates the object unless one of its name exists."""
        try:
            self.create(manifest)
        except ApiError as error:
            if error.status != 409:
                raise

    def patch(self, resource: str, name: str, patch: Object, kind: str = "strategic-merge") -> Object:
        return self._json("PATCH", self.path(resource, name), patch, f"application/{kind}-patch+json")

    def delete(self, resource: str, name: str = "", grace: int | None = None, **query: object) -> None:
        """Without a name, deletes every object of the resource. Does not wait, and forgives absence."""
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace}
        try:
            self.request("DELETE", self.path(resource, name, **query), options)
        except ApiError as error:
            if error.status != 404:
                raise

    def watch(self, resource: str, **query: object) -> Iterator[tuple[str, Object]]:
        """Yields (ADDED, MODIFIED or DELETED, object) for all that exists, and all that happens after this call."""
        connection = self._connect()
        connection.request("GET", self.path(resource, watch=1, **query))
        response = connection.getresponse()
        if response.status >= 400:
            raise ApiError(response.status, response.read().decode())
        return ((event["type"], event["object"]) for event in map(json.loads, response))

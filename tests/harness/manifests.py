"""Short ways to write manifests and to read statuses. Keyword arguments are Kubernetes' own field names."""

from typing import Any

from harness.api import Object
from harness.images import BUSYBOX


def container(script: str | None = None, name: str = "main", **fields: Any) -> Object:
    """A busybox container that runs a shell script, or with none sleeps."""
    return {"name": name, "image": BUSYBOX, **({"command": ["sh", "-c", script]} if script else {}), **fields}


def pod_spec(*containers: Object, **fields: Any) -> Object:
    return {
        "containers": list(containers) or [container()],
        "tolerations": [{"key": "virtual-kubelet.io/provider", "operator": "Exists"}],
        # A container's first process ignores SIGTERM unless it asks for it.
        "terminationGracePeriodSeconds": 1,
        **fields,
    }


def pod(name: str, node: str, *containers: Object, metadata: Object | None = None, **spec: Any) -> Object:
    """A pod bound to a node, so that it needs no scheduler."""
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, **(metadata or {})},
        "spec": pod_spec(*containers, nodeName=node, **spec),
    }


def _template(app: str, node: str, containers: tuple[Object, ...], annotations: Object | None, spec: Object) -> Object:
    return {
        "metadata": {"labels": {"app": app}, "annotations": annotations or {}},
        "spec": pod_spec(*containers, nodeSelector={"kubernetes.io/hostname": node}, **spec),
    }


def job(name: str, node: str, *containers: Object, annotations: Object | None = None, **spec: Any) -> Object:
    """A Job that is not retried. Its pod is labelled `app=NAME` and reaches the node through the scheduler."""
    template = _template(name, node, containers, annotations, {"restartPolicy": "Never", **spec})
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"backoffLimit": 0, "template": template},
    }


def deployment(
    name: str, node: str, *containers: Object, replicas: int = 1, annotations: Object | None = None, **spec: Any
) -> Object:
    template = _template(name, node, containers, annotations, spec)
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template},
    }


def config_map(name: str, data: dict[str, str], **fields: Any) -> Object:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data, **fields}


def secret(name: str, values: dict[str, str], **fields: Any) -> Object:
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values, **fields}


def uid(subject: Object) -> str:
    return str(subject["metadata"]["uid"])


def condition(subject: Object, kind: str) -> Object:
    """One condition of a pod, node or other object. Empty if it has none of that type."""
    return next((entry for entry in subject.get("status", {}).get("conditions", []) if entry["type"] == kind), {})


def container_status(subject: Object, name: str = "main") -> Object:
    """The status of an app, init or ephemeral container. Empty if there is none yet."""
    lists = ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses")
    statuses = (status for key in lists for status in subject.get("status", {}).get(key, []))
    return next((status for status in statuses if status["name"] == name), {})

"""Manifests for volumes that a node's provider makes."""

from typing import Any

from harness.api import Object
from harness.cluster import Cluster
from harness.machine import unique
from harness.manifests import container, pod

SELECTED_NODE = "volume.kubernetes.io/selected-node"


def storage_class(cluster: Cluster, *, default: bool = False, **fields: Any) -> str:
    """Makes one of Davit's classes, and returns its name."""
    name = unique("class")
    defaults = {"provisioner": "davit.dev/volumes", "volumeBindingMode": "WaitForFirstConsumer"}
    metadata = {"name": name, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"} if default else {}}
    cluster.api.create({"kind": "StorageClass", "metadata": metadata, **defaults, **fields})
    return name


def new_claim(name: str, class_name: str, node: str | None = None, **spec: Any) -> Object:
    """With `node`, a claim as the scheduler leaves it when it has placed the claim's first pod."""
    defaults = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return {
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "annotations": {SELECTED_NODE: node} if node else {}},
        "spec": {"storageClassName": class_name, **defaults, **spec},
    }


def volume_name(claim: Object) -> str:
    return f"pvc-{claim['metadata']['uid']}"


def visitor(name: str, node: str, claim: str, script: str, mount: Object | None = None, **spec: Any) -> Object:
    """A pod that runs a script once, with the claim at /data."""
    main = container(script, volumeMounts=[{"name": "data", "mountPath": "/data", **(mount or {})}])
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
    return pod(name, node, main, **{"restartPolicy": "Never", "volumes": volumes, **spec})

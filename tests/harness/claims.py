"""Claims that are bound by hand, so that they need no controller."""

from collections.abc import Sequence
from typing import Any

from harness.api import Object
from harness.manifests import uid
from harness.namespace import Namespace

_SIZE = {"storage": "1Gi"}
AT_DATA = [{"name": "data", "mountPath": "/data"}]


def claim_spec(modes: Sequence[str] = ("ReadWriteOnce",), **fields: Any) -> Object:
    return {"accessModes": list(modes), "resources": {"requests": _SIZE}, "storageClassName": "", **fields}


def claimed(claim: str, name: str = "data", **fields: Any) -> Object:
    """A pod's volume."""
    return {"name": name, "persistentVolumeClaim": {"claimName": claim, **fields}}


def on_node(node: str) -> Object:
    """A PersistentVolume's node affinity."""
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    return {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}


def volume_of(ns: Namespace, claim: str) -> str:
    return f"{ns.name}-{claim}"


def make_claim(ns: Namespace, name: str, metadata: Object | None = None, **spec: Any) -> Object:
    """A claim that waits for the volume that `bind` makes."""
    spec = claim_spec(volumeName=volume_of(ns, name), **spec)
    return ns.create({"kind": "PersistentVolumeClaim", "metadata": {"name": name, **(metadata or {})}, "spec": spec})


def bind(ns: Namespace, claim: Object, source: Object, annotations: Object | None = None) -> None:
    """`source` holds the PersistentVolume's source, and any other fields of its spec."""
    name = claim["metadata"]["name"]
    spec = {key: claim["spec"][key] for key in ("accessModes", "volumeMode")}
    spec |= {"capacity": _SIZE, "claimRef": {"namespace": ns.name, "name": name, "uid": uid(claim)}} | source
    metadata = {"name": volume_of(ns, name), "annotations": annotations or {}}
    ns.cluster.api.create({"kind": "PersistentVolume", "metadata": metadata, "spec": spec})
    ns.api.patch("persistentvolumeclaims", f"{name}/status", {"status": {"phase": "Bound", "capacity": _SIZE}})


def bound_claim(ns: Namespace, name: str, source: Object, **spec: Any) -> None:
    bind(ns, make_claim(ns, name, **spec), source)

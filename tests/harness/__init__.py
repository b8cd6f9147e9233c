"""Real clusters, backends and Davit processes for the tests, the demo and the benchmarks. See docs/testing.md."""

from harness.api import Api, ApiError, Object
from harness.cluster import Cluster
from harness.davit import Davit, DavitNode
from harness.images import BUSYBOX
from harness.kubelet import Kubelet
from harness.machine import DAVIT, NODE_IP, PROVIDERS, ROOT, accepts, free_port, scratch, tool, unique
from harness.manifests import condition, config_map, container, container_status, deployment, job, pod, secret, uid
from harness.namespace import Namespace
from harness.pki import Authority, KeyPair
from harness.podman import Podman
from harness.process import Daemon, run
from harness.registry import Registry
from harness.waiting import holds, wait_for

__all__ = [
    "BUSYBOX", "DAVIT", "NODE_IP", "PROVIDERS", "ROOT", "Api", "ApiError", "Authority", "Cluster", "Daemon", "Davit",
    "DavitNode", "KeyPair", "Kubelet", "Namespace", "Object", "Podman", "Registry", "accepts", "condition",
    "config_map", "container", "container_status", "deployment", "free_port", "holds", "job", "pod", "run", "scratch",
    "secret", "tool", "uid", "unique", "wait_for",
]  # fmt: skip

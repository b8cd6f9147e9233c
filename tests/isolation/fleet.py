"""One Davit process with many nodes, some of them served by the misbehaving guest."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from harness import (
    NODE_IP,
    PROVIDERS,
    ROOT,
    Cluster,
    Davit,
    Namespace,
    Object,
    free_port,
    pod,
    scratch,
    unique,
)
from harness.configured import digest, replace, toml
from harness.process import Environment


def rogue() -> bytes:
    """The guest in tests/guests, which `just rogue` builds."""
    return (ROOT / "target/test-guests/rogue.wasm").read_bytes()


def bundled(name: str) -> bytes:
    return (PROVIDERS / f"{name}.wasm").read_bytes()


def reaching(**endpoints: Object) -> Object:
    """The part of a node's table by which the guest wants these endpoints, and is granted them."""
    asked = ("origin", "methods", "paths")
    wanted = [{"name": name} | {key: grant[key] for key in asked if key in grant} for name, grant in endpoints.items()]
    return {"settings": {"endpoints": json.dumps(wanted)}, "grants": {"endpoints": endpoints}}


def request(target: str, endpoint: str = "api", method: str = "GET", how: str = "send", **more: Any) -> Object:
    """A step for `Fleet.steps`."""
    return {how: {"endpoint": endpoint, "method": method, "target": target, "headers": [], "body": "", **more}}


class Fleet(Davit):
    """Nodes go by short keys. Each has its own component file, which at first holds its table's `component`."""

    def __init__(self, cluster: Cluster, tables: Mapping[str, Object], env: Environment | None = None) -> None:
        self.cluster = cluster
        self.user = unique("fleet")
        self.nodes = {key: unique(key) for key in tables}
        self._folder = scratch("fleet")
        self._metrics = f"127.0.0.1:{free_port()}"
        self._tables: dict[str, Object] = {}
        for key, table in tables.items():
            self._tables[key] = {"name": self.nodes[key], "provider": self._file(key), "port": free_port(), **table}
            self.install(key, self._tables[key].pop("component", None) or rogue())
        self._write()
        kubeconfig = cluster.user_kubeconfig(self.user)
        flags = [f"--kubeconfig={kubeconfig}", f"--node-ip={NODE_IP}", f"--metrics-addr={self._metrics}"]
        super().__init__("run", "--config", self._folder / "davit.toml", *flags, env=env)

    def _file(self, key: str) -> Path:
        return self._folder / f"{key}.wasm"

    def _write(self) -> None:
        replace(self._folder / "davit.toml", toml(*self._tables.values()))

    def edit(self, key: str, **fields: object) -> None:
        self._tables[key] |= fields
        self._write()

    def install(self, key: str, component: bytes) -> None:
        replace(self._file(key), component)

    def serves(self, key: str, component: bytes) -> bool:
        annotations = self.cluster.node(self.nodes[key])["metadata"]["annotations"]
        return digest(component) in annotations["davit.dev/provider-sha256"]

    def wait_ready(self, *keys: str) -> None:
        names = [self.nodes[key] for key in keys or self.nodes]
        self.wait_until(lambda: all(map(self.cluster.node_ready, names)), "the nodes to be Ready", timeout=240)

    def metric(self, name: str, key: str, label: str = "") -> float:
        """The sum of a node's series."""
        with urlopen(f"http://{self._metrics}/metrics") as response:
            series = re.findall(rf"^davit_provider_{name}{{(.*)}} (\S+)$", response.read().decode(), re.MULTILINE)
        return sum(float(value) for labels, value in series if f'"{self.nodes[key]}"' in labels and label in labels)

    def start_pod(self, ns: Namespace, key: str, name: str, **annotations: str) -> Object:
        metadata = {"annotations": annotations}
        return ns.create(pod(name, self.nodes[key], metadata=metadata, automountServiceAccountToken=False))

    def steps(self, ns: Namespace, key: str, *steps: object) -> "Steps":
        name = unique("steps")
        self.start_pod(ns, key, name, steps=json.dumps(steps))
        ns.wait_ready(name)
        return Steps(ns, name)

    def close(self) -> None:
        self.kill()
        for name in self.nodes.values():
            self.cluster.remove_node(name)


class Steps:
    """Each call makes the guest perform the steps again, and returns what it saw."""

    def __init__(self, ns: Namespace, name: str) -> None:
        self._ns = ns
        self._name = name

    def __call__(self) -> list[Object]:
        return [json.loads(line) for line in self._ns.logs(self._name).splitlines()]

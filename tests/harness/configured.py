"""Davit run from a configuration file, components to swap in, and what a running process tells about itself."""

import hashlib
import json
import urllib.error
import urllib.request
from pathlib import Path
from typing import Self

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness.api import Object
from harness.cluster import Cluster
from harness.davit import Davit
from harness.machine import DAVIT, NODE_IP, PROVIDERS, free_port, scratch, unique
from harness.process import Environment, Word, run

DIGEST_ANNOTATION = "davit.dev/provider-sha256"


def node_table(provider: str | Path = "sim", **keys: object) -> Object:
    return {"name": unique("node"), "provider": str(provider), "port": free_port(), **keys}


def _toml_value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_toml_value(entry)}" for key, entry in value.items()) + "}"
    return json.dumps(value, default=str)


def toml(*nodes: Object) -> str:
    lines = (["[[node]]", *(f"{key} = {_toml_value(value)}" for key, value in node.items()), ""] for node in nodes)
    return "\n".join(line for table in lines for line in table)


def replace(file: Path, content: str | bytes) -> None:
    """Replaces a file all at once."""
    draft = file.with_suffix(".draft")
    draft.write_bytes(content.encode() if isinstance(content, str) else content)
    draft.replace(file)


def variant(provider: str, mark: str) -> bytes:
    """A first-party component with a custom section added: the same code with another digest, and so not trusted."""
    name = mark.encode()
    return (PROVIDERS / f"{provider}.wasm").read_bytes() + bytes([0, len(name) + 1, len(name)]) + name


def digest(component: bytes) -> str:
    return hashlib.sha256(component).hexdigest()


def served_digest(cluster: Cluster, node: str) -> str:
    return str(cluster.node(node)["metadata"]["annotations"][DIGEST_ANNOTATION])


def status(davit: Davit) -> Object:
    answer: Object = json.loads(run(DAVIT, "status", "--output=json", env=davit.env).stdout)
    return answer


def http_get(url: str) -> tuple[int, str]:
    """The status is 0 if nothing listens."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except urllib.error.URLError:
        return 0, ""


def metric(port: int, name: str, **labels: str) -> list[float]:
    """The values of the series with these labels, from Davit's `--metrics-addr`."""
    page = http_get(f"http://127.0.0.1:{port}/metrics")[1]
    families = text_string_to_metric_families(page)  # type: ignore[no-untyped-call]
    samples = (sample for family in families for sample in family.samples)
    return [sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]


class Configured(Davit):
    """`davit run --config`. Closing it removes every Node that it was ever told to run."""

    def __init__(
        self,
        cluster: Cluster,
        *nodes: Object,
        file: Path | None = None,
        ip: str = NODE_IP,
        args: tuple[Word, ...] = (),
        env: Environment | None = None,
    ) -> None:
        """A `file` that exists is taken to hold `nodes` already."""
        self.cluster = cluster
        self.file = file or scratch("config") / "davit.toml"
        self.ip = ip
        self.names = {node["name"] for node in nodes}
        if not self.file.exists():
            self.write(*nodes)
        options = ("--config", self.file, "--kubeconfig", cluster.kubeconfig, "--node-ip", ip)
        super().__init__("run", *options, *args, env=env)

    def write(self, *nodes: Object) -> None:
        self.names |= {node["name"] for node in nodes}
        replace(self.file, toml(*nodes))

    def wait_ready(self, *nodes: Object) -> Self:
        names = {node["name"] for node in nodes} or self.names
        self.wait_until(lambda: all(map(self.cluster.node_ready, names)), f"{names} to be Ready")
        return self

    def close(self) -> None:
        self.kill()
        for name in self.names:
            self.cluster.remove_node(name)

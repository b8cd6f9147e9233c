"""A control plane, and one Davit with the node `sim` and, where Podman runs, the node `podman`."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import BUSYBOX, NODE_IP, PROVIDERS, Cluster, Davit, Podman, free_port
from harness.podman import VERSIONS

MANIFESTS = Path(__file__).parent


@dataclass(frozen=True)
class Stage:
    cluster: Cluster
    davit: Davit
    nodes: list[str]


def announce(step: str) -> None:
    print(f"==> {step}", flush=True)


def _start_podman(cleanup: ExitStack) -> Podman | None:
    for version in reversed(VERSIONS):
        try:
            podman = cleanup.enter_context(Podman(version))
            podman.cli("run", "--rm", "--network=bridge", BUSYBOX, "true")
            return podman
        except (OSError, RuntimeError) as error:
            print(f"Podman {version} failed: {str(error).strip().splitlines()[-1]}")
    announce("Podman cannot run containers here, so going on with sim alone")
    return None


def _node_table(name: str, provider: str, settings: str = "") -> str:
    return f'\n[[node]]\nname = "{name}"\nprovider = "{provider}"\nport = {free_port()}\n{settings}'


@contextmanager
def set_stage(folder: Path) -> Iterator[Stage]:
    """Puts `kubeconfig`, `davit.toml` and `sim.wasm` in the folder. Davit follows changes to the last two."""
    with ExitStack() as cleanup:
        announce("Starting etcd, the API server, the scheduler and the controllers")
        cluster = cleanup.enter_context(Cluster(audit=False))
        shutil.copy(cluster.kubeconfig, folder / "kubeconfig")
        shutil.copy(PROVIDERS / "sim.wasm", folder)
        nodes = {"sim": _node_table("sim", "./sim.wasm")}

        announce("Starting Podman, with an image made from this machine's busybox")
        if podman := _start_podman(cleanup):
            nodes["podman"] = _node_table("podman", "podman", f"settings.socket = {json.dumps(str(podman.socket))}\n")

        announce(f"Starting Davit with the nodes: {', '.join(nodes)}")
        config = folder / "davit.toml"
        config.write_text(f'[defaults]\nkubeconfig = "kubeconfig"\nnode_ip = "{NODE_IP}"\n{"".join(nodes.values())}')
        davit = cleanup.enter_context(Davit("run", "--config", config))
        davit.wait_until(lambda: all(map(cluster.node_ready, nodes)), "Ready nodes")
        yield Stage(cluster, davit, list(nodes))
        announce("Cleaning up")

"""A control plane, and one Davit with the node `sim` and, where Podman runs, the node `podman` with Services."""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import BUSYBOX, NODE_IP, PROVIDERS, Cluster, Davit, Podman, addons, box, free_port, run
from harness.lan import Lan
from harness.podman import VERSIONS
from harness.waiting import KUBECTL_TIMEOUT
from playground.site import start_site

MANIFESTS = Path(__file__).parent
_ON_THE_NETWORK = """network = "bridge"
allow = ["privileged:kube-system", "host-path:kube-system", "host-namespaces:kube-system"]
"""


@dataclass(frozen=True)
class Stage:
    cluster: Cluster
    davit: Davit
    nodes: list[str]
    has_services: bool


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


def _make_lan(cleanup: ExitStack) -> Lan | None:
    """Gives the machine an address at which pods can reach the API server, unless kube-proxy must not run here."""
    try:
        if "kube" in run("nft", "list", "chains").stdout.lower():
            raise RuntimeError("this machine has another cluster's firewall rules, which kube-proxy would replace")
        lan = cleanup.enter_context(Lan())
    except (OSError, RuntimeError) as error:
        announce(f"Going on without Services and DNS: {str(error).strip().splitlines()[-1]}")
        return None
    for table in ("ip kube-proxy", "ip6 kube-proxy", "inet davit"):
        cleanup.callback(run, "nft", f"delete table {table}", check=False)
    return lan


def _install_addons(cluster: Cluster, podman: Podman) -> None:
    announce("Installing kube-proxy and CoreDNS with kubeadm")
    podman.load(addons.archive())
    # In this mode all of kube-proxy's rules are in its own tables, and so are easily removed.
    addons.install(cluster, "nftables", forward=not box.inside())
    on_podman = {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "podman"}}}}
    system = cluster.api.within("kube-system")
    system.patch("daemonsets", "kube-proxy", {"spec": on_podman})
    system.patch("deployments", "coredns", {"spec": {"replicas": 1}})


def _node_table(name: str, provider: str, settings: str = "") -> str:
    return f'\n[[node]]\nname = "{name}"\nprovider = "{provider}"\nport = {free_port()}\n{settings}'


@contextmanager
def set_stage(folder: Path, with_slurm: bool = False) -> Iterator[Stage]:
    """Puts `kubeconfig`, `davit.toml` and `sim.wasm` in the folder. Davit follows changes to the last two."""
    with ExitStack() as cleanup:
        # Undone last, since kube-proxy writes its rules again for as long as it runs.
        network_cleanup = cleanup.enter_context(ExitStack())
        announce("Starting Podman, with an image made from this machine's busybox")
        podman = _start_podman(cleanup)
        lan = _make_lan(network_cleanup) if podman else None

        announce("Starting etcd, the API server, the scheduler and the controllers")
        cluster = cleanup.enter_context(Cluster(audit=False, address=lan.ADDRESS) if lan else Cluster(audit=False))
        shutil.copy(cluster.kubeconfig, folder / "kubeconfig")
        shutil.copy(PROVIDERS / "sim.wasm", folder)
        nodes = {"sim": _node_table("sim", "./sim.wasm")}
        if podman:
            settings = f"settings.socket = {json.dumps(str(podman.socket))}\ndisable_taint = true\n"
            # A laptop's disk is often fuller than a node's may be.
            settings += 'eviction_hard = ""\nimage_gc_high_threshold = 100\n'
            nodes["podman"] = _node_table("podman", "podman", settings + (_ON_THE_NETWORK if lan else ""))
        if with_slurm:
            announce("Starting Slurm, with two compute nodes, and an sshd for the account `ada`")
            lines = [
                f"settings.{name} = {json.dumps(text)}\n" for name, text in cleanup.enter_context(start_site()).items()
            ]
            nodes["slurm"] = _node_table("slurm", "slurm", "".join(lines))
        if podman and lan:
            _install_addons(cluster, podman)

        announce(f"Starting Davit with the nodes: {', '.join(nodes)}")
        config, ip = folder / "davit.toml", lan.ADDRESS if lan else NODE_IP
        config.write_text(f'[defaults]\nkubeconfig = "kubeconfig"\nnode_ip = "{ip}"\n{"".join(nodes.values())}')
        davit = cleanup.enter_context(Davit("run", "--config", config))
        davit.wait_until(lambda: all(map(cluster.node_ready, nodes)), "Ready nodes")
        if lan:
            announce("Waiting for CoreDNS")
            cluster.kubectl("rollout", "status", "--namespace=kube-system", KUBECTL_TIMEOUT, "deployment/coredns")
        yield Stage(cluster, davit, list(nodes), has_services=lan is not None)
        announce("Cleaning up")

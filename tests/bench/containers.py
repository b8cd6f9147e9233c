"""Real containers: Davit on Podman beside the real kubelet on containerd."""

import socket
import statistics
import subprocess
import time
from collections.abc import Callable

from bench import meters
from bench.load import Load
from bench.report import Figures
from bench.subjects import DAVIT, NODE
from harness import Cluster, Daemon, DavitNode, Kubelet, Namespace, Podman, container, free_port, pod

_STARTS = 10
_PORT = 8080
_LINE = "x" * 999


def compare(megabytes: int) -> dict[str, Figures]:
    # Left to its defaults, either side would rotate most of the log away.
    with (
        Cluster(controllers=False, audit=False) as cluster,
        Kubelet(cluster, NODE, config={"containerLogMaxSize": "10Gi"}) as real,
    ):
        figures = {"kubelet": _measure(cluster, real.daemon, megabytes * 1_000_000)}
    with Cluster(controllers=False, audit=False) as cluster, Podman("5.8") as podman:
        davit = DavitNode(cluster, "podman", {"socket": podman.socket, "log-size-mib": "10240"}, name=NODE)
        with davit.wait_ready():
            return figures | {DAVIT: _measure(cluster, davit, megabytes * 1_000_000)}


def _measure(cluster: Cluster, kubelet: Daemon, size: int) -> Figures:
    with Load(cluster, lambda name: pod(name, NODE), kubelet) as load:
        figures = {"Pod start, p50 (s)": statistics.median(load.start([f"p{index}"]) for index in range(_STARTS))}
        load.end_all()
    ns = Namespace(cluster)
    zeros = f"dd if=/dev/zero bs=1000000 count={size // 1_000_000} 2>/dev/null"
    ns.create(pod("writer", NODE, container(f"yes {_LINE} | head -n {size // 1000}"), restartPolicy="Never"))
    ns.create(pod("server", NODE, container(f"nc -ll -p {_PORT} -e sh -c '{zeros}'")))
    ns.wait_phase("writer", "Succeeded", timeout=900)
    ns.wait_ready("server")
    figures["logs (MB/s)"] = _rate(size, lambda: _output_size(ns.kubectl_command("logs", "writer")))
    figures["exec (MB/s)"] = _rate(
        size, lambda: _output_size(ns.kubectl_command("exec", "server", "--", "sh", "-c", zeros))
    )
    port = free_port()
    with Daemon("port-forward", ns.kubectl_command("port-forward", "server", f"{port}:{_PORT}")) as forward:
        forward.wait_log("Forwarding from")
        with socket.create_connection(("127.0.0.1", port)) as connection:
            figures["port-forward (MB/s)"] = _rate(size, lambda: _drain(connection.recv))
    figures["Peak memory (MiB)"] = meters.memory_mib(kubelet, "VmHWM")
    ns.clear()
    return figures


def _drain(read: Callable[[int], bytes]) -> int:
    return sum(map(len, iter(lambda: read(1 << 20), b"")))


def _output_size(command: list[str]) -> int:
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        return _drain(process.stdout.read)


def _rate(size: int, transfer: Callable[[], int]) -> float:
    began = time.monotonic()
    # containerd can lose the last lines of a log.
    if (received := transfer()) < size * 0.999:
        raise RuntimeError(f"only {received} of {size} bytes arrived")
    return received / 1e6 / (time.monotonic() - began)

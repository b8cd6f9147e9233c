"""Thousands of nodes and their pods over three replicas, one of which is then killed."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

from bench import meters, watching
from bench.load import Load
from bench.report import Figures
from harness import Api, Cluster, Daemon, Davit, Object, condition, container_status, pod, scratch
from harness.configured import toml
from harness.go_program import GoProgram

# The one that Kubernetes 1.34 comes with. With conda-forge's, the API server reads every pod to list one node's.
ETCD = GoProgram("etcd", Path(__file__).with_name("etcd"), "go.etcd.io/etcd/server/v3")
_REPLICAS = ("127.0.0.2", "127.0.0.3", "127.0.0.4")
_FIRST_PORT = 10000
_PATIENCE_SECONDS = 900
_REST_SECONDS = 30


def _follow(api: Api, resource: str, see: Callable[[Object], None]) -> None:
    def follow() -> None:
        for change, each in watching.changes(api, resource):
            if change != "ERROR":
                see(each)

    threading.Thread(target=follow, daemon=True).start()


class _Fleet:
    """What the API server shows of the nodes."""

    def __init__(self, cluster: Cluster) -> None:
        self.owners: dict[str, str] = {}
        self.ready_at: dict[str, str] = {}
        self.longest_gap = 0.0
        self._renewed: dict[str, float] = {}
        _follow(cluster.api.within("kube-node-lease"), "leases", self._see_lease)
        _follow(cluster.api, "nodes", self._see_node)

    def _see_lease(self, lease: Object) -> None:
        name, now = lease["metadata"]["name"], datetime.fromisoformat(lease["spec"]["renewTime"]).timestamp()
        self.owners[name] = lease["metadata"].get("annotations", {}).get("davit.dev/owner", "").split(":")[0]
        self.longest_gap = max(self.longest_gap, now - self._renewed.get(name, now))
        self._renewed[name] = now

    def _see_node(self, node: Object) -> None:
        is_ready = condition(node, "Ready").get("status") == "True"
        self.ready_at[node["metadata"]["name"]] = node["status"]["addresses"][0]["address"] if is_ready else ""

    def served(self) -> Counter[str]:
        """By replica, the Ready nodes that have the address of their Lease's owner."""
        return Counter(ip for name, ip in list(self.owners.items()) if ip and self.ready_at.get(name) == ip)

    def until_served(self, count: int, replicas: dict[str, Daemon]) -> float:
        began = time.monotonic()
        while sum((served := self.served())[ip] for ip in replicas) < count:
            if any(replica.died for replica in replicas.values()) or time.monotonic() - began > _PATIENCE_SECONDS:
                raise RuntimeError(f"only {served} are served:\n" + "".join(r.log()[-1000:] for r in replicas.values()))
            time.sleep(0.5)
        return time.monotonic() - began


def _at_rest(cluster: Cluster, replicas: list[Daemon]) -> Figures:
    def cpu_seconds() -> tuple[float, float]:
        return sum(map(meters.cpu_seconds, replicas)), meters.cpu_seconds(cluster.api_server)

    own, server = cpu_seconds()
    time.sleep(_REST_SECONDS)
    own_after, server_after = cpu_seconds()
    return {
        "CPU at rest, all replicas (% of a core)": 100 * (own_after - own) / _REST_SECONDS,
        "CPU at rest, the API server (% of a core)": 100 * (server_after - server) / _REST_SECONDS,
        "Memory, the largest replica (MiB)": max(map(meters.memory_mib, replicas)),
        "Memory, the API server (MiB)": meters.memory_mib(cluster.api_server),
    }


def measure(nodes: int, pods: int) -> Figures:
    figures: Figures = {}

    def note(more: Figures) -> None:
        print(f"==> {more}", file=sys.stderr)
        figures.update(more)

    def manifest(name: str) -> Object:
        return pod(name, f"n{int(name[1:]) % nodes}", automountServiceAccountToken=False)

    file = scratch("bench") / "davit.toml"
    file.write_text(toml(*({"name": f"n{n}", "provider": "sim", "port": _FIRST_PORT + n} for n in range(nodes))))
    with Cluster(controllers=False, audit=False, etcd_program=ETCD.path) as cluster, ExitStack() as stack:
        fleet, options = _Fleet(cluster), ("--config", file, "--kubeconfig", cluster.kubeconfig, "--log-level=warn")
        replicas: dict[str, Daemon] = {}
        time.sleep(1)
        other_watches = cluster.watches()
        for ip in _REPLICAS:
            replicas[ip] = stack.enter_context(Davit("run", *options, "--node-ip", ip))
        note({"Until all nodes are Ready (s)": fleet.until_served(nodes, replicas)})
        note({"Watches": cluster.watches() - other_watches})

        with Load(cluster, manifest, replicas[_REPLICAS[0]]) as load:
            fleet.longest_gap = 0
            note({"Until all pods are Ready (s)": load.start([f"p{index}" for index in range(pods)])})
            note(_at_rest(cluster, list(replicas.values())))
            note({"Longest gap between a Lease's renewals (s)": fleet.longest_gap})
            note({"Nodes of the replica that is killed": fleet.served()[_REPLICAS[-1]]})
            replicas.pop(_REPLICAS[-1]).kill()
            note({"Until the others serve them (s)": fleet.until_served(nodes, replicas)})
            time.sleep(_REST_SECONDS)
            is_untouched = [
                condition(each, "Ready")["status"] == "True" and container_status(each)["restartCount"] == 0
                for each in load.namespace.api.items("pods", resourceVersion=0)
            ]
            note({"Pods lost or restarted": pods - sum(is_untouched)})
    return figures

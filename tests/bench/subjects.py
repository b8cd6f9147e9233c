"""The kubelets that are measured, each on a control plane of its own."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness import NODE_IP, Cluster, Daemon, DavitNode, free_port

NODE = "bench"
FLOOR = "floor"
FULL_FLOOR = "floor with end status"
DAVIT = "Davit"
QUIET_DAVIT = "Davit, no Normal events"
CAPACITY = "--capacity=cpu=100000,memory=100Ti,pods=200000"
METRICS = "127.0.0.1:10255"
PLACEHOLDERS = "{kubeconfig} {node} {ip} {port} {cert} {key} {ca}"
# With this etcd the feature refuses some clients' watches, and they fall back to polling.
_NO_WATCH_LIST = "--feature-gates=WatchList=false"


@dataclass(frozen=True)
class Subject:
    name: str
    # A peer's command line. It must register its node, and be the process that stays.
    command: str = ""

    @contextmanager
    def running(self) -> Iterator[tuple[Cluster, Daemon | None]]:
        with Cluster(controllers=False, audit=False, thrifty=False, api_server_flags=[_NO_WATCH_LIST]) as cluster:
            if self.name in (FLOOR, FULL_FLOOR):
                cluster.api.create({"kind": "Node", "metadata": {"name": NODE}})
                yield cluster, None
                return
            with self._start(cluster) as kubelet:
                kubelet.wait_until(lambda: cluster.node_ready(NODE), "a Ready node")
                yield cluster, kubelet

    def _start(self, cluster: Cluster) -> Daemon:
        if not self.command:
            # The first start fills the compilation cache.
            DavitNode(cluster, name=NODE).wait_ready().close()
            quiet = ["--no-normal-events"] if self.name == QUIET_DAVIT else []
            return DavitNode(cluster, name=NODE, args=[CAPACITY, f"--metrics-addr={METRICS}", *quiet])
        serving = cluster.ca.issue(NODE)
        values = {"kubeconfig": cluster.user_kubeconfig(NODE), "node": NODE, "ip": NODE_IP, "port": free_port()}
        values |= {"cert": serving.cert, "key": serving.key, "ca": cluster.ca.cert}
        return Daemon("peer", [word.format_map(values) for word in shlex.split(self.command)])

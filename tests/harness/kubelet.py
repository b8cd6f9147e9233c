"""The real kubelet, on containerd."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from harness import box, images
from harness.api import Object
from harness.cluster import Cluster, flags
from harness.lan import Host, prefix_of
from harness.machine import NODE_IP, SYSTEM_PATH, free_port, scratch, tool, unique
from harness.process import Daemon, run

# The kubelet sets these for the whole machine unless they read so already, so it is shown private copies.
_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
_CONTAINERD_CONF = """
version = 2
root = "{folder}/containerd"
state = "{folder}/state"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "{socket}"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
cni.conf_dir = "{folder}/cni"
"""


class Kubelet:
    """Registers a node and waits until it is Ready. A box has room for one, unless each has its `own_cgroup`."""

    subnet = "10.244.0.0/16"

    def __init__(
        self,
        cluster: Cluster,
        name: str = "real",
        cluster_dns: Sequence[str] = (),
        config: Object | None = None,
        host: Host | None = None,
        port: int | None = None,
        own_cgroup: bool = False,
    ) -> None:
        """`config` overrides fields of the KubeletConfiguration. On a `host`, pods get the Node's `podCIDRs`."""
        if not box.inside():
            raise RuntimeError("the real kubelet runs only in a box, which needs root and a writable /sys/fs/cgroup")
        self.name = name
        self.port = port or free_port()
        self._ip = host.address if host else NODE_IP
        self._on_host = prefix_of(host)
        self._folder = scratch("kubelet")
        self._socket = self._folder / "containerd.sock"
        for sysctl, value in _SYSCTLS.items():
            copy = self._folder / Path(sysctl).name
            copy.write_text(f"{value}\n")
            box.mount("--bind", copy, f"/proc/sys/{sysctl}")
        (self._folder / "cni").mkdir()
        if not host:
            self._define_network([self.subnet])
        self.containerd = self._start_containerd()
        self.load(images.archive())

        file = self._folder / "kubelet.json"
        settings = self._config(cluster) | {"clusterDNS": list(cluster_dns)} | (config or {})
        if own_cgroup:
            settings |= {"cgroupRoot": box.new_cgroup(unique(name)), "podLogsDir": str(scratch("pod-logs"))}
        file.write_text(json.dumps(settings))
        options = flags(
            config=file,
            kubeconfig=cluster.node_kubeconfig(name),
            hostname_override=name,
            node_ip=f"{host.address},{host.address6}" if host else NODE_IP,
            root_dir=self._folder / "root",
        )
        self.daemon = Daemon("kubelet", [*self._on_host, tool("kubelet"), *options], quiet=True)
        if host:
            self._define_network(cluster.pod_cidrs(name))
        self.daemon.wait_until(lambda: cluster.node_ready(name), "a Ready node")

    def load(self, archive: Path) -> None:
        run("ctr", "--address", self._socket, "--namespace", "k8s.io", "images", "import", archive)

    def running_containers(self) -> list[str]:
        return run("ctr", "--address", self._socket, "--namespace", "k8s.io", "tasks", "list", "--quiet").stdout.split()

    def kill_container(self, container_id: str) -> None:
        task = container_id.removeprefix("containerd://")
        run(
            "ctr",
            "--address",
            self._socket,
            "--namespace",
            "k8s.io",
            "tasks",
            "kill",
            "--signal=KILL",
            task,
            check=False,
        )

    def _define_network(self, subnets: Sequence[str]) -> None:
        addresses = {
            "type": "host-local",
            "dataDir": str(self._folder / "addresses"),
            "ranges": [[{"subnet": subnet}] for subnet in subnets],
            "routes": [{"dst": "::/0" if ":" in subnet else "0.0.0.0/0"} for subnet in subnets],
        }
        plugins = [
            {"type": "bridge", "bridge": "cni0", "isGateway": True, "hairpinMode": True, "ipam": addresses},
            {"type": "portmap", "capabilities": {"portMappings": True}},
        ]
        network = {"cniVersion": "1.0.0", "name": self.name, "plugins": plugins}
        (self._folder / "cni/pods.conflist").write_text(json.dumps(network))

    def _start_containerd(self) -> Daemon:
        file = self._folder / "containerd.toml"
        file.write_text(_CONTAINERD_CONF.format(folder=self._folder, socket=self._socket, pause=images.BUSYBOX))
        daemon = Daemon(
            "containerd", [*self._on_host, "containerd", "--config", file], {"PATH": SYSTEM_PATH}, quiet=True
        )
        daemon.wait_log("containerd successfully booted")
        return daemon

    def _config(self, cluster: Cluster) -> Object:
        serving = cluster.ca.issue(self.name, serves=[self._ip])
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": self._ip,
            "port": self.port,
            "healthzPort": 0,
            "tlsCertFile": str(serving.cert),
            "tlsPrivateKeyFile": str(serving.key),
            "authentication": {"x509": {"clientCAFile": str(cluster.ca.cert)}},
            "containerRuntimeEndpoint": f"unix://{self._socket}",
            "cgroupDriver": "cgroupfs",
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "volumePluginDir": str(self._folder / "volume-plugins"),
            "failSwapOn": False,
            "makeIPTablesUtilChains": False,
            "oomScoreAdj": 0,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "0%", "nodefs.available": "0%"},
            "serializeImagePulls": False,
            "registryPullQPS": 0,
            "eventRecordQPS": 1000,
            "eventBurst": 1000,
            "kubeAPIQPS": 1000,
            "kubeAPIBurst": 1000,
        }

    def close(self) -> None:
        self.daemon.kill()
        # Otherwise they would take CPU from later tests until the box ends.
        for task in self.running_containers() if self.containerd.running else []:
            self.kill_container(task)
        self.containerd.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

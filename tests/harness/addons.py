"""kube-proxy and CoreDNS, installed by kubeadm, in images made from this machine's programs."""

import functools
import json
from pathlib import Path

from harness import images
from harness.cluster import Cluster
from harness.machine import scratch, tool
from harness.process import run

SOCAT = "localhost/socat:test"
# kubeadm's own Corefile needs a newer CoreDNS than conda-forge has.
_COREFILE = """.:53 {
    errors
    health
    ready
    kubernetes cluster.local in-addr.arpa ip6.arpa {
        pods insecure
        ttl 1
    }
    %s
}
"""
_IPTABLES = [f"ip{family}tables{verb}" for family in ("", "6") for verb in ("", "-save", "-restore")]


@functools.cache
def _version() -> str:
    return run(tool("kubeadm"), "version", "--output=short").stdout.strip().split("+")[0].split("-")[0]


@functools.cache
def archive() -> Path:
    """The add-ons' images, in the format of `docker save`."""
    extensions = {str(file): file for file in Path("/usr/lib").glob("*/xtables/*.so")}
    proxy = images.Recipe(
        {"/usr/local/bin/kube-proxy": tool("kube-proxy"), "/bin/nft": Path("/usr/sbin/nft"), **extensions}
        | {"/bin/xtables": Path("/usr/sbin/xtables-nft-multi")},
        links={f"/bin/{name}": "xtables" for name in _IPTABLES},
    )
    dns = images.Recipe({"/coredns": tool("coredns")}, config={"Entrypoint": ["/coredns"], "Cmd": None})
    return images.build({f"localhost/kube-proxy:{_version()}": proxy, "localhost/coredns:test": dns})


def socat_archive() -> Path:
    """An image that speaks UDP, which busybox does not."""
    return images.build({SOCAT: images.Recipe({"/bin/socat": Path("/usr/bin/socat")})})


def install(cluster: Cluster, proxy_mode: str = "iptables", *, forward: bool = False) -> None:
    """Needs a cluster with an `address`. With `forward`, CoreDNS asks its machine's servers for other names."""
    kubeadm = {
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "ClusterConfiguration",
        "kubernetesVersion": _version(),
        "controlPlaneEndpoint": f"{cluster.address}:{cluster.port}",
        "imageRepository": "localhost",
        "dns": {"imageTag": "test"},
        "networking": {"podSubnet": ",".join(cluster.pod_ranges), "serviceSubnet": ",".join(cluster.service_ranges)},
    }
    endpoint = {
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": cluster.address, "bindPort": cluster.port},
        "nodeRegistration": {"criSocket": "unix:///none"},
    }
    proxy = {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "mode": proxy_mode,
        # Otherwise it sets the size of the whole machine's connection table.
        "conntrack": {"maxPerCore": 0},
    }
    config = scratch("kubeadm") / "config.yaml"
    config.write_text("\n---\n".join(map(json.dumps, (endpoint, kubeadm, proxy))))
    cluster.prepare_namespace("kube-system")
    run(tool("kubeadm"), "init", "phase", "addon", "all", "--config", config, "--kubeconfig", cluster.kubeconfig)
    corefile = _COREFILE % ("forward . /etc/resolv.conf" if forward else "")
    cluster.api.within("kube-system").patch("configmaps", "coredns", {"data": {"Corefile": corefile}})

"""A cluster of two nodes of one kind, each on a host of its own, with Services and DNS."""

import os
from collections.abc import Callable, Mapping

from harness import Authority, Cluster, DavitNode, Kubelet, Namespace, Podman, addons
from harness.cluster import flags
from harness.lan import Host, Lan
from harness.process import Word, run
from harness.provisioning import storage_class

_CLUSTER_DNS = "10.96.0.10"
# Some specs assume the kubelet's usual port.
_PORT = 10250

type Hosts = Mapping[str, Host]
# Starts a node on each host, and returns the cluster that gives those hosts their pod ranges.
type Starter = Callable[[Cluster, Hosts], Cluster]


def _start_davit(cluster: Cluster, name: str, host: Host, provider: str, settings: dict[str, Word], *args: str) -> None:
    everything = ["--allow=host-path,host-namespaces,privileged", "--disable-taint", *args]
    DavitNode(cluster, provider, settings, name=name, args=everything, port=_PORT, host=host).wait_ready()


def _start_kubelet(cluster: Cluster, name: str, host: Host, port: int | None) -> None:
    Kubelet(cluster, name, [_CLUSTER_DNS], host=host, port=port, own_cgroup=True).load(addons.archive())


def _kubelets(cluster: Cluster, hosts: Hosts) -> Cluster:
    for name, host in hosts.items():
        _start_kubelet(cluster, name, host, _PORT)
    return cluster


def _on_podman(cluster: Cluster, hosts: Hosts) -> Cluster:
    for name, host in hosts.items():
        podman = Podman(host=host)
        podman.load(addons.archive())
        _start_davit(cluster, name, host, "podman", {"socket": podman.socket}, "--network=bridge")
    storage_class(cluster, default=True)
    return cluster


def _on_kubernetes(cluster: Cluster, hosts: Hosts) -> Cluster:
    """Each node fronts a remote kubelet on its own host, where the local cluster's kube-proxy then runs."""
    remote = Cluster(audit=False, address=Lan.ADDRESS)
    for name, host in hosts.items():
        _start_kubelet(remote, name, host, None)
        settings: dict[str, Word] = {"kubeconfig": remote.kubeconfig, "node-selector": f"kubernetes.io/hostname={name}"}
        capacity = f"--capacity=cpu={os.cpu_count()},memory=8Gi"
        _start_davit(cluster, name, host, "kubernetes", settings, f"--cluster-dns={_CLUSTER_DNS}", capacity)
    return remote


KINDS: dict[str, Starter] = {"podman": _on_podman, "kubernetes": _on_kubernetes, "kubelet": _kubelets}


def _aggregation_flags() -> list[str]:
    """What the API server needs to pass requests on to an extension's server."""
    authority = Authority("front-proxy-ca")
    client = authority.issue("front-proxy")
    return flags(
        requestheader_client_ca_file=authority.cert,
        requestheader_username_headers="X-Remote-User",
        requestheader_group_headers="X-Remote-Group",
        requestheader_extra_headers_prefix="X-Remote-Extra-",
        proxy_client_cert_file=client.cert,
        proxy_client_key_file=client.key,
    )


def start(kind: str, lan: Lan, hosts: Hosts) -> Cluster:
    # conda-forge's etcd cannot keep the API server's cache up to date, which then closes some of the specs' watches.
    api_server_flags = ["--watch-cache=false", *_aggregation_flags()]
    cluster = Cluster(audit=False, address=Lan.ADDRESS, api_server_flags=api_server_flags)
    allocator = KINDS[kind](cluster, hosts)
    for name, host in hosts.items():
        ranges = allocator.pod_cidrs(name)
        lan.route(ranges, via=host)
        for other in hosts.values():
            if other != host:
                other.route(ranges, via=host)
    # The API server calls webhooks at their Services' addresses, and any host's kube-proxy will do for that.
    lan.route(cluster.service_ranges, via=next(iter(hosts.values())))
    addons.install(cluster)
    system = Namespace(cluster, "kube-system")
    for addon in ("daemonset/kube-proxy", "deployment/coredns"):
        run(*system.kubectl_command("rollout", "status", addon), timeout=300)
    return cluster

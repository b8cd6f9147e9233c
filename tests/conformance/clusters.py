"""A cluster of two nodes of one kind, each on a host of its own, with Services and DNS."""

import os
from collections.abc import Callable, Mapping

from harness import Authority, Cluster, Daemon, DavitNode, Kubelet, Namespace, Podman, addons, scratch, tool
from harness.cluster import flags
from harness.lan import Host, Lan, Wan
from harness.process import Word, run
from harness.provisioning import storage_class

_CLUSTER_DNS = "10.96.0.10"
# Some specs assume the kubelet's usual port.
_PORT = 10250

type Hosts = Mapping[str, Host]
# Starts a node on each host, and returns the cluster that gives those hosts their pod ranges.
type Starter = Callable[[Cluster, Lan, Hosts], Cluster]


def _start_davit(cluster: Cluster, name: str, host: Host, provider: str, settings: dict[str, Word], *args: str) -> None:
    everything = ["--allow=host-path,host-namespaces,privileged", "--disable-taint", *args]
    DavitNode(cluster, provider, settings, name=name, args=everything, port=_PORT, host=host).wait_ready()


def _start_kubelet(cluster: Cluster, name: str, host: Host, port: int | None) -> None:
    Kubelet(cluster, name, [_CLUSTER_DNS], host=host, port=port, own_cgroup=True).load(addons.archive())


def _kubelets(cluster: Cluster, lan: Lan, hosts: Hosts) -> Cluster:
    for name, host in hosts.items():
        _start_kubelet(cluster, name, host, _PORT)
    return cluster


def _on_podman(cluster: Cluster, lan: Lan, hosts: Hosts) -> Cluster:
    for name, host in hosts.items():
        podman = Podman(host=host)
        podman.load(addons.archive())
        _start_davit(cluster, name, host, "podman", {"socket": podman.socket}, "--network=bridge")
    storage_class(cluster, default=True)
    return cluster


def _on_kubernetes(cluster: Cluster, lan: Lan, hosts: Hosts) -> Cluster:
    """Each node fronts a remote kubelet on its own host, where the local cluster's kube-proxy then runs."""
    remote = Cluster(audit=False, address=Lan.ADDRESS)
    for name, host in hosts.items():
        _start_kubelet(remote, name, host, None)
        settings: dict[str, Word] = {"kubeconfig": remote.kubeconfig, "node-selector": f"kubernetes.io/hostname={name}"}
        capacity = f"--capacity=cpu={os.cpu_count()},memory=8Gi"
        _start_davit(cluster, name, host, "kubernetes", settings, f"--cluster-dns={_CLUSTER_DNS}", capacity)
    return remote


def _through_tunnel(cluster: Cluster, lan: Lan, hosts: Hosts) -> Cluster:
    """Every pod, CoreDNS too, runs on one remote kubelet that has the same ranges and no route to the cluster."""
    wan = Wan()
    far, remote = wan.add_host(), Cluster(audit=False, address=Wan.ADDRESS)
    for port in lan.shared_ports:
        wan.share_loopback(port)
    _start_kubelet(remote, "far", far, None)
    # Specs call NodePorts, which are on the machines' own addresses.
    machines = ",".join(f"{host.address}/32" for host in hosts.values())
    for name, host in hosts.items():
        tunnel = flags(network="tunnel", tunnel_address=f"{wan.link(host)}:443", tunnel_allow=machines)
        args = [*tunnel, *flags(cluster_dns=_CLUSTER_DNS, cert_dir=scratch("pki")), "--disable-taint"]
        settings = {"kubeconfig": remote.kubeconfig}
        DavitNode(cluster, "kubernetes", settings, name=name, args=args, port=_PORT, host=host).wait_ready()
        proxy = flags(kubeconfig=cluster.kubeconfig, hostname_override=name, cluster_cidr=cluster.pod_ranges[0])
        Daemon("kube-proxy", [*host.prefix, tool("kube-proxy"), *proxy, "--conntrack-max-per-core=0"], quiet=True)
    return cluster


KINDS: dict[str, Starter] = {
    "podman": _on_podman,
    "kubernetes": _on_kubernetes,
    "tunnel": _through_tunnel,
    "kubelet": _kubelets,
}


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
    allocator = KINDS[kind](cluster, lan, hosts)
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
    if kind == "tunnel":
        # Its pods would run on the remote machine, so kube-proxy runs beside Davit.
        system.kubectl("delete", "daemonset/kube-proxy")
    for addon in system.kubectl("get", "daemonsets,deployments", "--output=name").stdout.split():
        run(*system.kubectl_command("rollout", "status", addon), timeout=300)
    return cluster

"""A cluster with Services and DNS, whose machine `near` a remote site can reach at one address and in no other way."""

import ipaddress
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from harness import addons
from harness.api import Object
from harness.cluster import Cluster
from harness.davit import DavitNode
from harness.kubelet import Kubelet
from harness.lan import Host, Lan, Wan
from harness.machine import free_port, scratch
from harness.manifests import container, pod
from harness.namespace import Namespace
from harness.process import Word
from harness.waiting import KUBECTL_TIMEOUT, wait_for

CLUSTER_DNS = "10.96.0.10"
PORT = 8080
ECHO_PORT = 7000
# Says its name and the caller's address over TCP and UDP, and echoes on a second port.
SERVER = f"""
answer="SYSTEM:read _; echo $(hostname) \\$SOCAT_PEERADDR"
socat -t 5 UDP4-RECVFROM:{PORT},fork "$answer" &
socat TCP4-LISTEN:{ECHO_PORT},fork,reuseaddr PIPE &
exec socat -t 5 TCP4-LISTEN:{PORT},fork,reuseaddr "$answer"
"""
# Prints the numbers that come back over one connection, and ends if that does.
COUNTER = f"i=0; while echo $i; do i=$((i + 1)); sleep 0.1; done | socat - TCP:peer:{ECHO_PORT}"
# Asks the API server who the pod is.
CALL_API = r"""
cd /var/run/secrets/kubernetes.io/serviceaccount
body='{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}'
printf 'POST /apis/authentication.k8s.io/v1/selfsubjectreviews HTTP/1.0\r\n' >/tmp/r
printf 'Authorization: Bearer %s\r\n' $(cat token) >>/tmp/r
printf 'Content-Type: application/json\r\nContent-Length: %s\r\n\r\n%s' ${#body} $body >>/tmp/r
socat -t 10 -,ignoreeof OPENSSL:kubernetes.default.svc:443,cafile=ca.crt </tmp/r
"""


def count(numbers: Iterable[str]) -> int:
    """How many a `COUNTER` has printed. None may be missing."""
    printed = list(numbers)
    assert printed == [str(number) for number in range(len(printed))]
    return len(printed)


def asking(address: str, protocol: str = "TCP") -> str:
    """A command that prints what a `SERVER` says, or nothing. It does not wait for socat to give up on more."""
    return f"(echo | socat -t 3 - {protocol}4:{address}:{PORT},connect-timeout=3 2>/dev/null &) | head -n 1"


def service(name: str) -> Object:
    ports = [("tcp", PORT, "TCP"), ("udp", PORT, "UDP"), ("echo", ECHO_PORT, "TCP")]
    listed = [{"name": name, "port": port, "protocol": protocol} for name, port, protocol in ports]
    return {"kind": "Service", "metadata": {"name": name}, "spec": {"selector": {"app": name}, "ports": listed}}


def server(name: str, node: str, script: str = SERVER, **spec: object) -> Object:
    """Its probes call it, and one failure would restart it."""
    probe = {"tcpSocket": {"port": ECHO_PORT}, "periodSeconds": 1, "timeoutSeconds": 5}
    liveness = probe | {"failureThreshold": 1}
    main = container(script, image=addons.SOCAT, startupProbe=probe | {"failureThreshold": 90}, livenessProbe=liveness)
    return pod(name, node, main, metadata={"labels": {"app": name}}, **spec)


class Home:
    """A real kubelet on `near` runs kube-proxy, CoreDNS, and the pod `peer` behind a Service of that name."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self.lan, self.wan = self._stack.enter_context(Lan()), self._stack.enter_context(Wan())
        self.cluster = self._stack.enter_context(Cluster(audit=False, address=Lan.ADDRESS))
        self.near = self.lan.add_host()
        self.public_address = self.wan.link(self.near)
        self.key_folder = scratch("pki")
        kubelet = Kubelet(self.cluster, "home", [CLUSTER_DNS], host=self.near, own_cgroup=True)
        self._stack.enter_context(kubelet)
        for archive in (addons.archive(), addons.socat_archive()):
            kubelet.load(archive)
        self.lan.route(self.cluster.pod_cidrs("home"), via=self.near)
        self.ns = Namespace(self.cluster)
        self.ns.create(service("peer"), server("peer", "home"))
        # It gets the first address, as does the first pod of a remote cluster.
        self.ns.wait_pod("peer", lambda pod: pod["status"]["podIP"], "an address")
        addons.install(self.cluster)
        self._system = Namespace(self.cluster, "kube-system")
        self._system.api.patch("deployments", "coredns", {"spec": {"replicas": 1}})

    def wait_ready(self) -> None:
        self._system.kubectl("rollout", "status", KUBECTL_TIMEOUT, "deployment/coredns")
        self.ns.wait_ready("peer")
        wait_for(lambda: self.ask("peer", "peer"), "Services and DNS")

    def davit(
        self,
        provider: str | Path,
        settings: Mapping[str, Word],
        *args: Word,
        address: str | None = None,
        name: str | None = None,
        host: Host | None = None,
    ) -> DavitNode:
        tunnel = ["--network=tunnel", f"--tunnel-address={address or f'{self.public_address}:{free_port()}'}"]
        flags = [*tunnel, f"--cert-dir={self.key_folder}", *args]
        return DavitNode(self.cluster, provider, settings, name=name, args=flags, host=host or self.near)

    def fail_over(self, first: DavitNode, second: DavitNode, standby: Host) -> None:
        """`second` runs on `standby`."""
        second.wait_log("standing by")
        first.kill()
        second.wait_log("the tunnel is open")
        # The cluster's routes follow the node, and `near` does kube-proxy's work for both machines.
        self.near.route(self.cluster.pod_cidrs(first.node), via=standby)
        standby.route([*self.cluster.pod_cidrs("home"), *self.cluster.service_ranges], via=self.near)

    def ip(self, name: str) -> str:
        return str(self.ns.pod(name)["status"]["podIP"])

    def range_of(self, node: str) -> ipaddress.IPv4Network:
        return ipaddress.IPv4Network(self.cluster.pod_cidrs(node)[0])

    def ask(self, caller: str, address: str, protocol: str = "TCP") -> Sequence[str]:
        """The name of the pod that answered, and the address from which it was called. Empty if none answered."""
        return self.ns.kubectl("exec", caller, "--", "sh", "-c", asking(address, protocol), check=False).stdout.split()

    def close(self) -> None:
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def cut(host: Host, port: int) -> Iterator[None]:
    """The host silently drops all that comes to this TCP port or from it."""
    rules = f"tcp dport {port} drop; tcp sport {port} drop;"
    chains = [f"chain {hook} {{ type filter hook {hook} priority 0; {rules} }};" for hook in ("input", "output")]
    host.run("nft", f"table inet cut {{ {' '.join(chains)} }}")
    try:
        yield
    finally:
        host.run("nft", "delete table inet cut")

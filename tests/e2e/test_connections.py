"""Davit's link to its cluster outlasts new credentials and silent connections, and its ports outlast idle callers."""

import json
import resource
import signal
import socket
import ssl
from contextlib import ExitStack, closing
from http.client import HTTPSConnection

from fakes.relays import LoadBalancer, Relay
from harness import NODE_IP, Authority, free_port, pod, scratch, unique
from harness.configured import Configured, http_get, node_table, replace
from harness.waiting import TIMEOUT
from isolation.server import Answer, Server

EXEC_V1 = "client.authentication.k8s.io/v1"


def edited(kubeconfig, server=None, user=None):
    config = json.loads(kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= {"server": server} if server else {}
    config["users"][0] |= {"user": user} if user else {}
    return json.dumps(config)


class Credential:
    """One node's kubeconfig, which signs in with a certificate that is kept in one of several ways."""

    def __init__(self, cluster, kind):
        self.cluster, self.kind, self.folder = cluster, kind, scratch(kind)
        self.kubeconfig = self.folder / "kubeconfig"
        self.table = node_table(kubeconfig=self.kubeconfig)
        plug_in = {"apiVersion": EXEC_V1, "command": "cat", "args": [str(self.folder / "answer")]}
        files = {"client-certificate": "tls.crt", "client-key": "tls.key"}
        self.kubeconfig.write_text(edited(cluster.kubeconfig, user=files if kind == "files" else {"exec": plug_in}))
        self.issue(cluster.ca)

    def issue(self, authority):
        self.user = unique("user")
        pair = authority.issue(self.user, ["system:masters"])
        if self.kind == "embedded":
            replace(self.kubeconfig, self.cluster.kubeconfig_with(pair).read_text())
        elif self.kind == "files":
            replace(self.folder / "tls.crt", pair.cert.read_text())
            replace(self.folder / "tls.key", pair.key.read_text())
        else:
            status = {"clientCertificateData": pair.cert.read_text(), "clientKeyData": pair.key.read_text()}
            status |= {"expirationTimestamp": "2020-01-01T00:00:00Z"} if self.kind == "expiring-plug-in" else {}
            answer = {"apiVersion": EXEC_V1, "kind": "ExecCredential", "status": status}
            replace(self.folder / "answer", json.dumps(answer))

    def renews_the_lease(self):
        return any(
            request.get("objectRef", {}).get("resource") == "leases" and request["verb"] == "update"
            for request in self.cluster.requests(self.user)
        )


def test_every_kind_of_credential_recovers_by_itself(cluster):
    *followed, lasting = [Credential(cluster, kind) for kind in ("embedded", "files", "expiring-plug-in", "plug-in")]
    credentials = [*followed, lasting]
    with Configured(cluster, *(credential.table for credential in credentials)) as davit:
        davit.wait_ready()

        def expect_signed_out(credential):
            davit.wait_log(f"which may have expired; mend {credential.folder}")

        for credential in credentials:
            credential.issue(Authority("stranger"))
        for credential in followed:
            expect_signed_out(credential)
        # Nothing tells Davit that this plug-in would answer differently, until it is asked to look.
        davit.send_signal(signal.SIGHUP)
        expect_signed_out(lasting)
        assert f"signed out of the cluster at {cluster.url}" in davit.log()

        for credential in credentials:
            credential.issue(cluster.ca)
        for credential in credentials:
            davit.wait_until(credential.renews_the_lease, f"a renewal with the new credential ({credential.kind})")


def test_a_changed_kubeconfig_is_followed_to_another_address_but_not_to_another_cluster(cluster, davit, ns):
    kubeconfig = cluster.user_kubeconfig(unique("mover"))
    node = davit(kubeconfig=kubeconfig)
    with Server() as other_cluster, Relay(cluster) as same_cluster:
        service = json.dumps({"metadata": {"uid": "another"}}).encode()
        other_cluster.routes["/api/v1/namespaces/default/services/kubernetes"] = lambda _: Answer(body=service)
        replace(kubeconfig, edited(kubeconfig, server=other_cluster.origin))
        ns.create(pod("stays", node.node))
        ns.wait_ready("stays")
        node.wait_log("it is another cluster")
        assert {seen.path for seen in other_cluster.seen} == set(other_cluster.routes)

        replace(kubeconfig, edited(kubeconfig, server=f"https://{same_cluster.address}"))
        node.wait_log(f"the kubeconfig leads to context local at https://{same_cluster.address} now")
        ns.create(pod("moved", node.node))
        ns.wait_ready("moved")
        assert same_cluster.connections > 1, "more than the one that checked the cluster"


def test_a_pod_starts_though_the_open_connections_have_gone_silent(cluster, davit, ns):
    account = unique("silenced")
    cluster.kubectl(
        "create", "clusterrolebinding", account, "--clusterrole=cluster-admin", f"--serviceaccount=default:{account}"
    )
    with Relay(cluster) as http2, LoadBalancer(cluster, cluster.ca.issue("balancer")) as http1:
        nodes = []
        for relay in (http2, http1):
            kubeconfig = cluster.service_account_kubeconfig("default", account)
            replace(kubeconfig, edited(kubeconfig, server=f"https://{relay.address}"))
            nodes.append(davit(kubeconfig=kubeconfig))

        def start_pods(prefix):
            for node in nodes:
                ns.create(pod(f"{prefix}-{node.node}", node.node))
            for node in nodes:
                ns.wait_ready(f"{prefix}-{node.node}")

        start_pods("before")
        http2.silence()
        http1.silence()
        start_pods("after")
        for node in nodes:
            node.kill()


def test_callers_that_prove_nothing_shut_nobody_out(cluster, davit, ns):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    metrics_port = free_port()
    node = davit(args=[f"--metrics-addr=127.0.0.1:{metrics_port}"])
    ns.create(pod("talker", node.node, metadata={"annotations": {"sim.davit.dev/logs": "hello"}}))
    ns.wait_ready("talker")

    anonymous, administrator = cluster.ca.client_context(), cluster.ca.client_context(cluster.admin)
    for tls in (anonymous, administrator):
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    with ExitStack() as held:
        authorised = held.enter_context(closing(HTTPSConnection(NODE_IP, node.port, context=administrator)))

        def ask_on_the_open_connection():
            authorised.request("GET", "/healthz")
            return authorised.getresponse().read()

        def call(host, port):
            return held.enter_context(socket.create_connection((host, port)))

        assert ask_on_the_open_connection() == b"ok"
        slow_headers = held.enter_context(anonymous.wrap_socket(call(NODE_IP, node.port)))
        slow_headers.sendall(b"GET /pods HTTP/1.1\r\n")
        for _ in range(4200):
            call(NODE_IP, node.port).sendall(b"\x16\x03\x01")
        for _ in range(300):
            call("127.0.0.1", metrics_port)

        assert cluster.kubectl("logs", "talker", "--namespace", ns.name).stdout.strip() == "hello"
        assert http_get(f"http://127.0.0.1:{metrics_port}/healthz")[0] == 200
        assert ask_on_the_open_connection() == b"ok"
        slow_headers.settimeout(TIMEOUT)
        assert slow_headers.recv(1) == b""

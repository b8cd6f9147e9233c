"""Clients for what kubectl does not send: the WebSocket channel protocols, and requests straight to a node."""

import http.client
import ssl
from collections import defaultdict
from contextlib import closing, suppress

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection, connect
from websockets.typing import Subprotocol

from harness import Cluster, KeyPair
from harness.waiting import TIMEOUT

STDIN, STDOUT, STDERR, RESULT, RESIZE = range(5)
V4 = "v4.channel.k8s.io"
V5 = "v5.channel.k8s.io"


def through_api_server(cluster: Cluster, path: str, protocol: str) -> ClientConnection:
    """The API server turns v5 into SPDY, and passes every older protocol to the node as it is."""
    tls = cluster.ca.client_context(cluster.admin)
    # The client reads and writes on two threads, which can lose a request while TLS 1.3's session tickets arrive.
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    return connect(
        f"wss://127.0.0.1:{cluster.port}{path}",
        ssl=tls,
        subprotocols=[Subprotocol(protocol)],
        compression=None,
        open_timeout=TIMEOUT,
        close_timeout=1,
    )


def messages(session: ClientConnection, timeout: float = TIMEOUT) -> list[bytes]:
    """All that arrives until the other side closes."""
    received = []
    with suppress(ConnectionClosed):
        while True:
            received.append(session.recv(timeout, decode=False))
    return received


def drain(session: ClientConnection, timeout: float = TIMEOUT) -> dict[int, bytes]:
    channels: dict[int, bytes] = defaultdict(bytes)
    for message in messages(session, timeout):
        channels[message[0]] += message[1:]
    return channels


def read_until(session: ClientConnection, channel: int, text: bytes) -> bytes:
    received = b""
    while text not in received:
        message = session.recv(TIMEOUT, decode=False)
        received += message[1:] if message[0] == channel else b""
    return received


def ask_node(
    cluster: Cluster, node: str, path: str, identity: KeyPair | str | None, method: str = "GET"
) -> tuple[int, str]:
    """One request to the node's own port, with a client certificate, a bearer token or neither."""
    status = cluster.node(node)["status"]
    address = next(entry["address"] for entry in status["addresses"] if entry["type"] == "InternalIP")
    tls = cluster.ca.client_context(identity if isinstance(identity, KeyPair) else None)
    # A node's certificate is self-signed by default.
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    port = status["daemonEndpoints"]["kubeletEndpoint"]["Port"]
    with closing(http.client.HTTPSConnection(address, port, context=tls, timeout=TIMEOUT)) as connection:
        headers = {"Authorization": f"Bearer {identity}"} if isinstance(identity, str) else {}
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()

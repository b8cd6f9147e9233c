"""Probes and hooks of unusual servers, which run in this process. A pod on the host's network reaches them."""

import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from harness import Object, container, scratch, wait_for
from harness.process import run
from parity.catalogue import case
from parity.trial import POD, Trial

_OK = b"HTTP/1.1 200 OK\r\n%sContent-Length: 0\r\n\r\n"
_ODD_ANSWERS = {
    "folded": _OK % b"Policy: a;\r\n  b\r\n",
    "space-before-colon": _OK % b"Server : old\r\n",
    "many-headers": _OK % (b"Set-Cookie: a=b\r\n" * 120),
    "long-header": _OK % (b"Policy: %s\r\n" % (b"a" * 70_000)),
    "bare-newlines": b"HTTP/1.0 200 OK\n\nfine\n",
    "no-reason": b"HTTP/1.1 200\r\n\r\n",
    "two-spaces": b"HTTP/1.1  200 OK\r\n\r\n",
    "early-hints": b"HTTP/1.1 103 Early Hints\r\n\r\n" + _OK % b"",
}


@contextmanager
def _server(answer: bytes = _OK % b"", tls: ssl.SSLContext | None = None) -> Iterator[tuple[int, list[bytes]]]:
    """Yields its port, and the requests that it has had."""
    requests: list[bytes] = []

    def serve() -> None:
        with suppress(OSError):
            while peer := listener.accept()[0]:
                with suppress(OSError), tls.wrap_socket(peer, server_side=True) if tls else peer as connection:
                    requests.append(connection.recv(1 << 16))
                    connection.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1], requests
        listener.shutdown(socket.SHUT_RDWR)


def _tls(key: str, *, newest: ssl.TLSVersion = ssl.TLSVersion.TLSv1_3, ciphers: str = "DEFAULT") -> ssl.SSLContext:
    pair = scratch("tls") / "pair.pem"
    run("openssl", "req", "-x509", "-nodes", "-subj", "/CN=app", "-keyout", pair, "-out", pair, "-newkey", *key.split())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.maximum_version = newest
    context.set_ciphers(f"{ciphers}:@SECLEVEL=0")
    context.load_cert_chain(pair)
    return context


def _probed(name: str, port: int, **get: object) -> Object:
    probe = {"httpGet": {"host": "127.0.0.1", "port": port, **get}, "periodSeconds": 2, "timeoutSeconds": 30}
    return container(name=name, readinessProbe=probe)


def _note_readiness(t: Trial, containers: list[Object]) -> None:
    """Waits until each container is ready or has failed a probe."""
    t.start(*containers, hostNetwork=True)

    def verdicts() -> dict[str, bool] | None:
        failed = {each["involvedObject"].get("fieldPath") for each in t.events(POD) if each["reason"] == "Unhealthy"}
        ready = {each["name"]: each["ready"] for each in t.pod()["status"]["containerStatuses"]}
        return ready if all(is_so or f"spec.containers{{{name}}}" in failed for name, is_so in ready.items()) else None

    t.note("ready", wait_for(verdicts, "each probe's result"))


@case
def odd_answers(t: Trial) -> None:
    with ExitStack() as servers:
        ports = {name: servers.enter_context(_server(answer))[0] for name, answer in _ODD_ANSWERS.items()}
        _note_readiness(t, [_probed(name, port) for name, port in ports.items()])


@case
def keys_and_curves(t: Trial) -> None:
    p521 = "ec -pkeyopt ec_paramgen_curve:P-521"
    forms = {
        "p521-key": _tls(p521),
        "p521-key-in-tls12": _tls(p521, newest=ssl.TLSVersion.TLSv1_2),
        "p521-exchange": _tls("rsa:2048"),
        "rsa1024-key": _tls("rsa:1024"),
        "asks-for-a-certificate": _tls("rsa:2048"),
    }
    forms["p521-exchange"].set_ecdh_curve("secp521r1")
    forms["asks-for-a-certificate"].verify_mode = ssl.CERT_OPTIONAL
    with ExitStack() as servers:
        ports = {name: servers.enter_context(_server(tls=tls))[0] for name, tls in forms.items()}
        _note_readiness(t, [_probed(name, port, scheme="HTTPS") for name, port in ports.items()])


@case
def only_a_cbc_cipher(t: Trial) -> None:
    with _server(tls=_tls("rsa:2048", newest=ssl.TLSVersion.TLSv1_2, ciphers="ECDHE-RSA-AES128-SHA")) as (port, _):
        _note_readiness(t, [_probed("main", port, scheme="HTTPS")])
        t.note("unexplained", any(e["reason"] == "Unhealthy" and "CBC" not in e["message"] for e in t.events(POD)))


@case
def host_named_localhost(t: Trial) -> None:
    with _server() as (port, requests):
        _note_readiness(t, [_probed("main", port, host="localhost")])
        t.note("is the host header", any(f"Host: localhost:{port}\r\n".encode() in each for each in requests))


@case
def https_hook_to_a_plain_server(t: Trial) -> None:
    with _server() as (port, requests):
        headers = [{"name": "Authorization", "value": "secret"}]
        hook = {"httpGet": {"host": "127.0.0.1", "port": port, "scheme": "HTTPS", "httpHeaders": headers}}
        t.start_ready(container(lifecycle={"postStart": hook}), hostNetwork=True)
        t.note("sent the credential", [b"secret" in each for each in requests if each.startswith(b"GET")])

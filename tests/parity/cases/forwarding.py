"""Port-forwards to servers that listen only on the pod's localhost, in an image that has no shell."""

import random
import re
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from harness import Daemon, container, free_port, images
from harness.waiting import TIMEOUT
from parity.catalogue import case
from parity.trial import POD, Trial

_DATA = random.Random(1).randbytes(1 << 20)


@contextmanager
def _forward(
    t: Trial, program: str, port: int = 8080, fork: bool = False, **spec: Any
) -> Iterator[Callable[[], socket.socket]]:
    """Joins a program to the first connection, or with `fork` to each. Yields a function that connects."""
    image = t.target.open_registry.push("no-shell:test", images.NO_SHELL, images.without_shell())
    command = ["/server", "-d", "-d", f"TCP4-LISTEN:{port},bind=127.0.0.1{',fork' * fork}", f"EXEC:{program},nofork"]
    t.start_ready(container(image=image, command=command), restartPolicy="Never", **spec)
    t.wait_output("listening on")
    forward = t.kubectl_command("port-forward", "--address=127.0.0.1", POD, f":{port}")
    with Daemon("port-forward", forward, quiet=True) as kubectl:
        kubectl.wait_log("->")
        local = int(re.findall(r"127\.0\.0\.1:(\d+)", kubectl.log())[0])
        yield lambda: socket.create_connection(("127.0.0.1", local), TIMEOUT)


def _read(connection: socket.socket, size: int = -1) -> bytes:
    with connection, connection.makefile("rb") as stream:
        return stream.read(size)


@case
def client_that_sends_nothing_and_closes(t: Trial) -> None:
    with _forward(t, "/cat") as connect:
        connect().close()
        t.note("phase", t.wait_end()["status"]["phase"])


@case
def client_that_closes_its_half(t: Trial) -> None:
    with _forward(t, "/cat") as connect:
        connection = connect()
        connection.sendall(b"last words")
        connection.shutdown(socket.SHUT_WR)
        t.note("echoed", _read(connection).decode())
        t.note("phase", t.wait_end()["status"]["phase"])


@case
def server_that_closes_first(t: Trial) -> None:
    with _forward(t, "/seq 100000", fork=True) as connect:
        t.note("lines", _read(connect()).count(b"\n"))


@case
def several_at_once_on_the_hosts_network(t: Trial) -> None:
    with _forward(t, "/cat", free_port(), fork=True, hostNetwork=True) as connect, ThreadPoolExecutor(4) as pool:
        connections = [connect() for _ in range(4)]
        for connection in connections:
            pool.submit(connection.sendall, _DATA)
        t.note("echoed", [_read(connection, len(_DATA)) == _DATA for connection in connections])

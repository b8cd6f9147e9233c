"""Relays for injecting faults between Davit and a real backend or API server."""

import select
import socket
import socketserver
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from harness.machine import scratch

_FAILURE = (
    b'HTTP/1.1 500 Internal Server Error\r\nConnection: close\r\nContent-Length: 22\r\n\r\n{"message":"injected"}'
)


class FaultyProxy(socketserver.ThreadingUnixStreamServer):
    """Answers 500 in the backend's place whenever `fails` says so. It is shown each piece that the client sends."""

    daemon_threads = True

    def __init__(self, backend: Path, fails: Callable[[bytes], bool]) -> None:
        self.path = scratch("proxy") / "proxy.sock"
        self._backend = backend
        self._fails = fails
        super().__init__(str(self.path), socketserver.BaseRequestHandler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        with suppress(OSError), socket.socket(socket.AF_UNIX) as backend:
            backend.connect(str(self._backend))
            while True:
                source = select.select([request, backend], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                if source is request and self._fails(data):
                    request.sendall(_FAILURE)
                    return
                (backend if source is request else request).sendall(data)

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()


class SilenceableRelay(socketserver.ThreadingTCPServer):
    """Relays to a port on loopback. Its open connections can be made to go silent, as when a firewall forgets them."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target_port: int) -> None:
        self._target_port = target_port
        self._silences = 0
        self._is_cut = False
        self._open: set[socket.socket] = set()
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def silence(self) -> None:
        """Connections that are open stay open and carry nothing more. New ones work."""
        self._silences += 1

    def cut(self) -> None:
        """Ends the open connections, and each new one until `mend`."""
        self._is_cut = True
        for connection in list(self._open):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def mend(self) -> None:
        self._is_cut = False

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        self._open.add(request)
        if not self._is_cut:
            self._relay(request)
        self._open.remove(request)

    def _relay(self, request: socket.socket) -> None:
        silences = self._silences
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._target_port)) as target:
            while True:
                source = select.select([request, target], [], [])[0][0]
                data = source.recv(65536)
                if silences != self._silences:
                    while request.recv(65536):
                        pass
                    return
                if not data:
                    return
                (target if source is request else request).sendall(data)

    def server_close(self) -> None:
        self.shutdown()
        super().server_close()

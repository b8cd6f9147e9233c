"""A relay in front of a Unix socket, for injecting faults between Davit and a real backend."""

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

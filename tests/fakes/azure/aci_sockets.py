"""The WebSockets of exec and attach. Exec runs its program on this machine, on a terminal as ACI does."""

import os
import pty
import secrets
import shutil
import subprocess
import termios
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import ServerConnection, serve

from fakes.azure.swagger import Json


class Sockets:
    def __init__(self) -> None:
        # What to run in place of a program, as another image would.
        self.programs: dict[str, list[str]] = {}
        self._offers: dict[str, Callable[[ServerConnection], None]] = {}
        self._server = serve(self._accept, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.socket.getsockname()[1]}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def offer_exec(self, request: Json) -> Json:
        program = self.programs.get(request["command"], [request["command"]])
        return self._offer(partial(_exec, program, request["terminalSize"]))

    def offer_attach(self, output: str) -> Json:
        return self._offer(partial(_attach, output))

    def _offer(self, session: Callable[[str, ServerConnection], None]) -> Json:
        path, password = f"/{secrets.token_hex(8)}", secrets.token_urlsafe()
        self._offers[path] = partial(session, password)
        return {"webSocketUri": f"ws://{self.address}{path}", "password": password}

    def _accept(self, socket: ServerConnection) -> None:
        assert socket.request
        with suppress(ConnectionClosed):
            self._offers.pop(socket.request.path)(socket)

    def close(self) -> None:
        self._server.shutdown()


def _attach(output: str, password: str, socket: ServerConnection) -> None:
    if socket.request and socket.request.headers.get("Authorization") == password:
        socket.send(output)


def _exec(command: list[str], size: Json, password: str, socket: ServerConnection) -> None:
    assert socket.request
    # Resource Manager's token has no business on this host.
    if "Authorization" in socket.request.headers or socket.recv() != password:
        return
    if not shutil.which(command[0]):
        socket.send(f"rpc error: code = 2 desc = oci runtime error: exec: {command[0]}: no such file or directory")
        return
    near, far = pty.openpty()
    termios.tcsetwinsize(far, (size["rows"], size["cols"]))

    def feed() -> None:
        with suppress(ConnectionClosed, OSError):
            for message in socket:
                data = message.encode() if isinstance(message, str) else message
                while data:
                    data = data[os.write(near, data) :]
        program.kill()

    with subprocess.Popen(command, stdin=far, stdout=far, stderr=far, start_new_session=True) as program:
        os.close(far)
        threading.Thread(target=feed, daemon=True).start()
        # Reading a terminal fails once its far end has closed.
        with suppress(OSError):
            while output := os.read(near, 4096):
                socket.send(output)
    os.close(near)

"""A backend that records what reaches it."""

import ssl
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, BinaryIO, cast


@dataclass(frozen=True)
class Seen:
    method: str
    path: str
    headers: Message
    body: bytes
    client: str
    """The common name of the client's certificate, if it showed one."""


@dataclass(frozen=True)
class Answer:
    status: int = 200
    body: bytes = b"ok"
    headers: tuple[tuple[str, str], ...] = ()
    converse: Callable[[BinaryIO, BinaryIO], object] | None = None
    """Takes over the connection after the head."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _answer(self) -> None:
        server = cast("Server", self.server)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        client = self.connection.getpeercert()["subject"][-1][0][1] if server.tls else ""
        seen = Seen(self.command, self.path, self.headers, body, client)
        server.seen.append(seen)
        answer = server.routes.get(self.path, lambda _: Answer())(seen)
        self.send_response(answer.status)
        for name, value in answer.headers:
            self.send_header(name, value)
        if not answer.converse:
            self.send_header("Content-Length", str(len(answer.body)))
        self.end_headers()
        if answer.converse:
            self.close_connection = True
            answer.converse(cast("BinaryIO", self.rfile), cast("BinaryIO", self.wfile))
        else:
            self.wfile.write(answer.body)

    do_GET = do_POST = do_PUT = do_DELETE = do_TRACE = _answer

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    """Answers 200 to any path that `routes` lacks. With `tls`, clients must show a certificate."""

    request_queue_size = 128

    def __init__(self, tls: ssl.SSLContext | None = None, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.tls = tls
        if tls:
            tls.verify_mode = ssl.CERT_REQUIRED
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.seen: list[Seen] = []
        self.routes: dict[str, Callable[[Seen], Answer]] = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *arguments: Any) -> None:
        """Davit resets its connections when it is killed."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(*arguments)

    def requests(self, path: str) -> list[Seen]:
        return [seen for seen in self.seen if seen.path == path]

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


if __name__ == "__main__":
    print(f"listening at {Server(port=int(sys.argv[1])).origin}", flush=True)
    threading.Event().wait()

"""What every Azure fake does: listen, sign callers in, route, check against the spec, and misbehave on request."""

import json
import re
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from fakes.azure import swagger
from fakes.azure.identity import Identity
from fakes.azure.swagger import Json
from harness import Authority


@dataclass
class Request:
    method: str
    origin: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    body: bytes
    time: float = field(default_factory=time.monotonic)

    def json(self) -> Json:
        return dict(json.loads(self.body))


@dataclass
class Reply:
    status: int = 200
    body: Json | bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str = "", retry_after: int | None = None) -> None:
        self.status, self.code, self.message = status, code, message or code
        self.headers = {"Retry-After": str(retry_after)} if retry_after else {}


@dataclass
class Fault:
    """Spoils the next requests whose method and path match."""

    pattern: str
    status: int | None = None
    code: str = "ServerTimeout"
    retry_after: int | None = None
    # The request takes effect, and only its answer is spoiled.
    works: bool = False
    # The request is held, before it takes effect, until this is set.
    until: threading.Event | None = None
    times: int = 1
    hits: list[Request] = field(default_factory=list)


type Route = tuple[str, Callable[..., Reply]]


def timestamp() -> str:
    return datetime.now(UTC).isoformat().replace("+00:00", "Z")


class Service:
    """Serves plain HTTP at `url`, and at `tls_url` the TLS that Microsoft's SDKs insist on."""

    SPEC: str
    API_VERSION: str

    def __init__(self) -> None:
        self.identity = Identity()
        self.authority = Authority()
        self.page_size = 3
        self.requests: list[Request] = []
        # Requests and replies that break the spec. A test must leave none.
        self.violations: list[str] = []
        self.lock = threading.RLock()
        self._faults: list[Fault] = []
        self._spec = swagger.load(self.SPEC)
        self._servers = {scheme: self._listen(scheme) for scheme in ("http", "https")}
        self.url, self.tls_url = (f"{scheme}://127.0.0.1:{s.server_port}" for scheme, s in self._servers.items())

    def routes(self) -> Sequence[Route]:
        """Patterns for `METHOD PATH`, whose groups become the handler's arguments."""
        raise NotImplementedError

    def audiences(self) -> set[str]:
        raise NotImplementedError

    def error_body(self, code: str, message: str) -> Json:
        raise NotImplementedError

    def is_in_spec(self, path: str) -> bool:
        return True

    def inject(self, fault: Fault) -> Fault:
        with self.lock:
            self._faults.append(fault)
        return fault

    def seen(self, pattern: str, since: float = 0) -> list[Request]:
        return [r for r in list(self.requests) if r.time >= since and re.search(pattern, f"{r.method} {r.path}")]

    def page(self, request: Request, items: list[Json], link: str) -> Reply:
        start = int(request.query.get("$skiptoken", 0))
        end = start + self.page_size
        body: Json = {"value": items[start:end]}
        if end < len(items):
            body[link] = f"{request.origin}{request.path}?{urlencode(request.query | {'$skiptoken': str(end)})}"
        return Reply(200, body)

    def _answer(self, request: Request) -> Reply:
        form = dict(parse_qsl(request.body.decode(errors="replace"))) | request.query
        if signed_in := self.identity.answer(request.origin, request.path, form, request.headers):
            return Reply(*signed_in)
        line = f"{request.method} {request.path}"
        with self.lock:
            self.requests.append(request)
            fault = next((f for f in self._faults if len(f.hits) < f.times and re.search(f.pattern, line)), Fault(""))
            fault.hits.append(request)
        if fault.until:
            fault.until.wait()
        reply = self._serve(request, line) if fault.works or not fault.status else Reply()
        if fault.status:
            headers = {"Retry-After": str(fault.retry_after)} if fault.retry_after else {}
            reply = Reply(fault.status, self.error_body(fault.code, "The request failed."), headers)
        if self._spec and self.is_in_spec(request.path):
            errors = self._spec.reply_errors(request.method, request.path, reply.status, reply.body)
            self.violations += [f"reply to {line}: {error}" for error in errors]
        return reply

    def _serve(self, request: Request, line: str) -> Reply:
        try:
            if problem := self.identity.refuses(request.headers.get("authorization", ""), self.audiences()):
                raise Refusal(401, problem)
            if self.is_in_spec(request.path):
                self._validate(request, line)
            for pattern, handler in self.routes():
                if match := re.fullmatch(pattern, line, re.IGNORECASE):
                    with self.lock:
                        reply = handler(request, *match.groups())
                        # A copy, since the state goes on changing while the reply is checked and sent.
                        body = reply.body if isinstance(reply.body, bytes) else json.loads(json.dumps(reply.body))
                    return Reply(reply.status, body, reply.headers)
            self.violations.append(f"{line}: no such route")
            raise Refusal(400, "InvalidUri")
        except Refusal as refusal:
            return Reply(refusal.status, self.error_body(refusal.code, refusal.message), refusal.headers)

    def _validate(self, request: Request, line: str) -> None:
        if request.query.get("api-version") != self.API_VERSION:
            raise Refusal(400, "InvalidApiVersionParameter")
        body = request.json() if request.body else None
        if errors := self._spec and self._spec.request_errors(request.method, request.path, request.query, body):
            self.violations += [f"{line}: {error}" for error in errors]
            raise Refusal(400, "InvalidRequestContent", "; ".join(errors))

    def _listen(self, scheme: str) -> ThreadingHTTPServer:
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def serve(self) -> None:
                url = urlsplit(self.path)
                headers = {name.lower(): value for name, value in self.headers.items()}
                sent = self.rfile.read(int(headers.get("content-length", 0)))
                origin, query = f"{scheme}://{headers['host']}", dict(parse_qsl(url.query))
                reply = answer(Request(self.command, origin, unquote(url.path), query, headers, sent))
                body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
                kind = "application/octet-stream" if isinstance(reply.body, bytes) else "application/json"
                # The caller may have given up on a request that was held.
                with suppress(ConnectionError):
                    self.send_response(reply.status)
                    for name, value in {"Content-Type": kind, "Content-Length": len(body), **reply.headers}.items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(b"" if self.command == "HEAD" else body)

            do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

            def log_message(self, format: str, *arguments: object) -> None:
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.socket.listen(256)
        if scheme == "https":
            context, pair = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.authority.issue("azure")
            context.load_cert_chain(pair.cert, pair.key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        return server

    def close(self) -> None:
        for fault in self._faults:
            if fault.until:
                fault.until.set()
        for server in self._servers.values():
            server.shutdown()
            server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        assert not self.violations, self.violations

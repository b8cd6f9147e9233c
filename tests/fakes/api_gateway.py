"""Stands between Davit and a real API server, and misbehaves on request."""

import asyncio
import json
import re
import ssl
import threading
from contextlib import suppress
from pathlib import Path
from typing import Self

from harness import Cluster, scratch

_REQUEST_LINE = re.compile(rb"[A-Z]+ /\S* HTTP/1\.1\r\n")
_WATCH_VERSION = re.compile(rb"(/pods\?\S*watch=true\S*resourceVersion=)\d+")


class Gateway:
    """Passes bytes through, so upgrades work. Callers must sign in with a token, since it ends their TLS."""

    def __init__(self, cluster: Cluster) -> None:
        self.fail_with: int | None = None
        """Answers every request with this status, as a broken load balancer would."""
        self.failed = 0
        self.expire_next_watch = False
        """Sends the next watch with a version so old that the API server answers 410."""
        self.expired = 0
        self._cluster = cluster
        self._clients: set[asyncio.StreamWriter] = set()
        self._loop = asyncio.new_event_loop()
        serving = cluster.ca.issue("gateway")
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(serving.cert, serving.key)
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls))
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def kubeconfig(self, direct: Path) -> Path:
        config = json.loads(direct.read_text())
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        file = scratch("gateway") / "kubeconfig"
        file.write_text(json.dumps(config))
        return file

    def cut(self) -> None:
        """Breaks every open connection."""
        for client in self._clients.copy():
            self._loop.call_soon_threadsafe(client.transport.abort)

    async def _serve(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        self._clients.add(client)
        with suppress(OSError):
            tls = self._cluster.ca.client_context()
            answers, server = await asyncio.open_connection("127.0.0.1", self._cluster.port, ssl=tls)
            directions = [self._forward(requests, server, client), self._copy(answers, client)]
            _, unfinished = await asyncio.wait(map(asyncio.create_task, directions), return_when="FIRST_COMPLETED")
            for direction in unfinished:
                direction.cancel()
            server.close()
        client.close()
        self._clients.discard(client)

    async def _forward(
        self, requests: asyncio.StreamReader, server: asyncio.StreamWriter, client: asyncio.StreamWriter
    ) -> None:
        with suppress(OSError):
            while data := await requests.read(1 << 16):
                if self.fail_with and _REQUEST_LINE.match(data):
                    self.failed += 1
                    client.write(b"HTTP/1.1 %d No\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno" % self.fail_with)
                    return
                if self.expire_next_watch and _WATCH_VERSION.search(data):
                    self.expire_next_watch = False
                    data = _WATCH_VERSION.sub(rb"\g<1>1", data)
                server.write(data)
                await server.drain()

    async def _copy(self, answers: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await answers.read(1 << 16):
                self.expired += b'"reason":"Expired"' in data
                client.write(data)
                await client.drain()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()
        self._loop.call_soon_threadsafe(self._server.close)

"""What can stand between a client and an API server: a TCP relay, proxies, and a load balancer that ends TLS."""

import asyncio
import base64
import ssl
import threading
from contextlib import suppress
from typing import Self

from harness import Cluster, KeyPair

LOGIN = ("ann", "p@ss word")
LOGIN_IN_URL = "ann:p%40ss%20word"


def serving(pair: KeyPair) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pair.cert, pair.key)
    return tls


class Relay:
    """Passes every connection on to the cluster's API server. With `tls`, it is the client's end of TLS."""

    def __init__(self, cluster: Cluster, host: str = "127.0.0.1", tls: ssl.SSLContext | None = None) -> None:
        self.connections = 0
        self._cluster = cluster
        self.upstream = ("127.0.0.1", cluster.port)
        self._silenced = 0
        self._writers: list[asyncio.StreamWriter] = []
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, host, 0, ssl=tls))
        self.address = f"{host}:{self._server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def silence(self) -> None:
        """The connections that are open now stay open, and pass nothing more. New ones work."""
        self._silenced = self.connections

    async def _greet(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        return True

    def _upstream_tls(self) -> ssl.SSLContext | None:
        return None

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.connections += 1
        number = self.connections
        self._writers.append(writer)
        with suppress(OSError, asyncio.IncompleteReadError):
            if await self._greet(reader, writer):
                answers, far = await asyncio.open_connection(*self.upstream, ssl=self._upstream_tls())
                self._writers.append(far)
                await asyncio.gather(self._copy(reader, far, number), self._copy(answers, writer, number))
        writer.close()

    async def _copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, number: int) -> None:
        with suppress(OSError):
            while data := await reader.read(65536):
                if number > self._silenced:
                    writer.write(data)
        if number > self._silenced:
            writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._server.close)
        for writer in self._writers:
            self._loop.call_soon_threadsafe(writer.close)


class LoadBalancer(Relay):
    """Shows its own certificate and speaks only HTTP/1.1. Callers must sign in with a token."""

    def __init__(self, cluster: Cluster, pair: KeyPair) -> None:
        super().__init__(cluster, tls=serving(pair))

    def _upstream_tls(self) -> ssl.SSLContext:
        return self._cluster.ca.client_context()


class HttpProxy(Relay):
    """Wants `LOGIN`, and takes every CONNECT to the cluster, whatever host it names."""

    async def _greet(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        head = await reader.readuntil(b"\r\n\r\n")
        welcome = head.startswith(b"CONNECT ") and base64.b64encode(":".join(LOGIN).encode()) in head
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" if welcome else b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
        return welcome


class SocksProxy(Relay):
    """SOCKS 5. Wants `LOGIN` and a host by name, and takes every connection to the cluster."""

    async def _greet(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        async def counted() -> bytes:
            return await reader.readexactly((await reader.readexactly(1))[0])

        await reader.readexactly(1)
        await counted()
        writer.write(b"\x05\x02")
        await reader.readexactly(1)
        welcome = ((await counted()).decode(), (await counted()).decode()) == LOGIN
        writer.write(b"\x01\x00" if welcome else b"\x01\x01")
        by_name = await reader.readexactly(4) == b"\x05\x01\x00\x03"
        await counted()
        await reader.readexactly(2)
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        return welcome and by_name

"""A stand-in for `davit-agent` that sends whatever a test tells it to, to see what Davit lets through."""

import hmac
import socket
import ssl
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from harness.waiting import TIMEOUT

_ICMP, _UDP = 1, 17
_ECHO_REPLY, _ECHO_REQUEST = 0, 8


@dataclass(frozen=True)
class Ticket:
    server: str
    address: str
    token: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        _, server, _, address, token, *_ = text.split()
        return cls(server, address, bytes.fromhex(token))

    @classmethod
    def derive(cls, server: str, secret: bytes, node: str, uid: str, address: str) -> Self:
        """For a pod's first attempt. Running pods hold such tokens, so no release may derive them in another way."""
        key = hmac.digest(secret.strip(), f"tokens {node}".encode(), "sha256")
        return cls(server, address, hmac.digest(key, socket.inet_aton(address) + bytes(4) + uid.encode(), "sha256"))


def _checksum(data: bytes) -> bytes:
    total = sum(struct.unpack(f"!{len(data) // 2}H", data))
    return struct.pack("!H", 0xFFFF - total % 0xFFFF)


def _packet(source: str, destination: str, protocol: int, payload: bytes) -> bytes:
    start = struct.pack("!BBHIBB", 0x45, 0, 20 + len(payload), 0, 64, protocol)
    addresses = socket.inet_aton(source) + socket.inet_aton(destination)
    return start + _checksum(start + addresses) + addresses + payload


def ping(source: str, destination: str, number: int = 0, size: int = 0) -> bytes:
    kind, rest = bytes([_ECHO_REQUEST, 0]), struct.pack("!HH", 1, number) + bytes(size)
    return _packet(source, destination, _ICMP, kind + _checksum(kind + rest) + rest)


def datagram(source: str, destination: str, port: int, source_port: int = 4000) -> bytes:
    return _packet(source, destination, _UDP, struct.pack("!HHHH", source_port, port, 8, 0))


def frame(packet: bytes) -> bytes:
    return struct.pack("!H", len(packet)) + packet


class RawAgent:
    def __init__(self, ticket: Ticket, host: str | None = None) -> None:
        """`host` replaces the ticket's."""
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        tls.set_alpn_protocols(["davit-tunnel/1"])
        named, _, port = ticket.server.rpartition(":")
        self.address = ticket.address
        self.socket = tls.wrap_socket(socket.create_connection((host or named, int(port)), TIMEOUT))
        self._reader = self.socket.makefile("rb")
        self.socket.sendall(socket.inet_aton(ticket.address) + ticket.token)
        self.accepted = self._read_frame() is not None

    def send(self, *packets: bytes) -> None:
        self.socket.sendall(b"".join(map(frame, packets)))

    def _read_frame(self) -> bytes | None:
        try:
            length = self._reader.read(2)
            return self._reader.read(int.from_bytes(length)) if length else None
        except (ConnectionError, ssl.SSLError):
            return None

    def packets(self) -> Iterator[bytes]:
        """Until Davit closes the connection. It answers heartbeats meanwhile."""
        while (packet := self._read_frame()) is not None:
            if packet:
                yield packet
            else:
                self.send(b"")

    def discard_packets(self) -> None:
        with suppress(OSError):
            for _ in self.packets():
                pass

    def replies_until(self, last: str) -> list[tuple[str, int]]:
        """The source and number of each reply to a ping, until one comes from `last`."""
        replies = []
        for packet in self.packets():
            if packet[9] == _ICMP and packet[20] == _ECHO_REPLY:
                replies.append((socket.inet_ntoa(packet[12:16]), int.from_bytes(packet[26:28])))
                if replies[-1][0] == last:
                    return replies
        raise ConnectionError(f"Davit closed the connection after the replies {replies}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()
        self.socket.close()

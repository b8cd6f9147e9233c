"""Several machines in one box: network namespaces that are plugged into one switch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from harness.machine import scratch, unique
from harness.process import Daemon, Word, run


@dataclass(frozen=True)
class Host:
    """A machine with its own interfaces, routes and firewall. It shares the box's files and processes."""

    name: str
    address: str
    address6: str

    @property
    def prefix(self) -> list[Word]:
        """The words to put before a command to run it here."""
        return ["nsenter", f"--net=/run/netns/{self.name}"]

    def run(self, *command: Word, check: bool = True) -> str:
        return run(*self.prefix, *command, check=check).stdout

    def route(self, ranges: Sequence[str], via: "Host") -> None:
        for each in ranges:
            self.run("ip", "route", "add", each, "via", via.address6 if ":" in each else via.address)


def prefix_of(host: Host | None) -> list[Word]:
    return host.prefix if host else []


def _ip(prefix: Sequence[Word], *lines: str) -> None:
    run(*prefix, "ip", "-batch", "-", stdin="\n".join(lines))


class Lan:
    """The switch has an address too, at which the hosts reach the control plane. It forwards nothing further."""

    ADDRESS = "10.199.0.1"
    _ADDRESS6 = "fd00:199::1"
    _SWITCH = "davit-lan"
    _ROUTES_OUT = True

    def __init__(self) -> None:
        self._hosts: list[Host] = []
        self.shared_ports: list[int] = []
        _ip([], f"link add {self._SWITCH} up type bridge", f"address add {self.ADDRESS}/24 dev {self._SWITCH}")

    def add_host(self) -> Host:
        number = len(self._hosts) + 2
        host = Host(unique("host"), f"{self.ADDRESS[:-1]}{number}", f"{self._ADDRESS6[:-1]}{number}")
        self._hosts.append(host)
        _ip(
            [],
            f"netns add {host.name}",
            f"link add {host.name} up master {self._SWITCH} type veth peer name eth0 netns {host.name}",
        )
        _ip(
            host.prefix,
            "link set lo up",
            "link set eth0 up",
            f"address add {host.address}/24 dev eth0",
            f"address add {host.address6}/64 dev eth0 nodad",
            *(f"route add default via {gateway}" for gateway in (self.ADDRESS, self._ADDRESS6) if self._ROUTES_OUT),
        )
        host.run("sh", "-c", "cd /proc/sys/net && echo 1 >ipv4/ip_forward && echo 1 >ipv6/conf/all/forwarding")
        return host

    def route(self, ranges: Sequence[str], via: Host) -> None:
        """Lets the control plane reach these IPv4 ranges."""
        _ip([], *(f"route add {each} via {via.address}" for each in ranges))

    def share_loopback(self, port: int) -> None:
        """Makes a port of the box's own loopback answer on the loopback of each host that exists now."""
        self.shared_ports.append(port)
        socket = scratch("loopback") / "socket"
        Daemon("socat", ["socat", f"UNIX-LISTEN:{socket},fork", f"TCP:127.0.0.1:{port}"], quiet=True)
        for host in self._hosts:
            listen = f"TCP-LISTEN:{port},bind=127.0.0.1,fork,reuseaddr"
            Daemon("socat", [*host.prefix, "socat", listen, f"UNIX-CONNECT:{socket}"], quiet=True)

    def close(self) -> None:
        removals = [line for host in self._hosts for line in (f"link del {host.name}", f"netns del {host.name}")]
        _ip([], *removals, f"link del {self._SWITCH}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Wan(Lan):
    """Stands for the internet. Its hosts have no route to a `Lan`, and reach only the hosts that `link` adds."""

    ADDRESS = "198.51.100.1"
    _ADDRESS6 = "fd00:198::1"
    _SWITCH = "davit-wan"
    _ROUTES_OUT = False

    def add_host(self) -> Host:
        """Its containers reach the rest through its own address."""
        host = super().add_host()
        chain = "chain out { type nat hook postrouting priority 100; oifname eth0 masquerade; }"
        host.run("nft", f"table ip site {{ {chain}; }}")
        return host

    def link(self, host: Host) -> str:
        """Gives a host of a `Lan` the interface `wan0`, and returns its address."""
        address = f"{self.ADDRESS[:-1]}{100 + int(host.address.rpartition('.')[2])}"
        _ip([], f"link add w{host.name} up master {self._SWITCH} type veth peer name wan0 netns {host.name}")
        _ip(host.prefix, "link set wan0 up", f"address add {address}/24 dev wan0")
        return address

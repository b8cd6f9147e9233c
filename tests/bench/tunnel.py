"""Measures the tunnel beside `ssh -w`, between the same two network namespaces and in one run."""

import argparse
import os
import resource
import socket
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing import Process
from pathlib import Path

from bench.report import Figures, medians, table
from harness import ROOT, Daemon, box, run, scratch, wait_for
from harness.agent import RawAgent, Ticket, frame, ping
from harness.lan import Host, Wan
from harness.machine import AGENT
from harness.process import Word

SERVER = ROOT / "target/release/examples/tunnel"
PORT = 4443
# Where `near` is reached through each tunnel.
BY_DAVIT, BY_SSH = "10.77.0.1", "10.88.0.1"
PODS, IDLE_CALLERS, ROUND_TRIPS = 500, 10_000, 2000


def _socket_on(host: Host) -> socket.socket:
    def make() -> socket.socket:
        with open(f"/run/netns/{host.name}") as namespace:
            os.setns(namespace)
        return socket.socket()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()


@contextmanager
def _connection(near: Host, far: Host, address: str) -> Iterator[tuple[socket.socket, socket.socket]]:
    """Its ends on `near` and on `far`."""
    with _socket_on(near) as listener, _socket_on(far) as caller:
        listener.bind((address, 0))
        listener.listen()
        caller.connect(listener.getsockname())
        with listener.accept()[0] as called:
            yield called, caller


@contextmanager
def _meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """In another process, so that it does not hold Python's lock."""
    process = Process(target=work)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def _megabits(sender: socket.socket, receiver: socket.socket, seconds: float) -> float:
    def send() -> None:
        while True:
            sender.sendall(bytes(1 << 20))

    with _meanwhile(send):
        buffer, received, began = bytearray(1 << 20), 0, time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds:
            received += receiver.recv_into(buffer)
    return received * 8 / elapsed / 1e6


def _round_trips(near: Host, far: Host, address: str) -> Figures:
    times = []
    with _connection(near, far, address) as (called, caller):
        for _ in range(ROUND_TRIPS):
            began = time.perf_counter()
            caller.send(b"?")
            called.send(called.recv(1))
            caller.recv(1)
            times.append((time.perf_counter() - began) * 1000)
    return {
        "Round trip, median (ms)": statistics.median(times),
        "Round trip, 99th percentile (ms)": statistics.quantiles(times, n=100)[-1],
    }


def _speed(near: Host, far: Host, address: str, seconds: float) -> Figures:
    with _connection(near, far, address) as (called, caller):
        up = _megabits(caller, called, seconds)
    with _connection(near, far, address) as (called, caller):
        down = _megabits(called, caller, seconds)
    return {"From the pod (Mbit/s)": up, "To the pod (Mbit/s)": down}


def _start_ssh(near: Host, far: Host) -> None:
    """With the tunnel's own cipher, which is also OpenSSH's fastest where the CPU has AES instructions."""
    folder = scratch("ssh")
    key = folder / "key"
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    Path("/run/sshd").mkdir(exist_ok=True)
    options = [f"HostKey={key}", f"AuthorizedKeysFile={key}.pub", "PermitTunnel=yes", "StrictModes=no", "PidFile=none"]
    sshd = Daemon("sshd", [*near.prefix, "/usr/sbin/sshd", "-De", "-f/dev/null", *(f"-o{each}" for each in options)])
    sshd.wait_log("Server listening")
    trust = ["-oStrictHostKeyChecking=no", f"-oUserKnownHostsFile={folder}/known"]
    client = ["ssh", "-F/dev/null", "-N", "-w0:0", "-caes128-gcm@openssh.com", f"-i{key}", *trust, near.address]
    ssh = Daemon("ssh", [*far.prefix, *client])
    for host, address in ((near, BY_SSH), (far, "10.88.0.2")):
        ssh.wait_until(lambda host=host: host.run("ip", "link", "show", "tun0", check=False), "its device")  # type: ignore[misc]
        host.run("ip", "address", "add", f"{address}/30", "dev", "tun0")
        host.run("ip", "link", "set", "tun0", "up")


def _resident_mib(daemon: Daemon) -> float:
    pages = int(Path(f"/proc/{daemon.process.pid}/statm").read_text().split()[1])
    return pages * resource.getpagesize() / (1 << 20)


def _connect_all(server: Daemon, tickets: Sequence[Ticket]) -> Figures:
    """Each pod sends and receives more than its buffers hold, so that they are all in use."""
    before, agents = _resident_mib(server), list[RawAgent]()
    with ExitStack() as stack:
        for number, ticket in enumerate(tickets):
            agent = stack.enter_context(RawAgent(ticket))
            agent.send(*[ping(agent.address, BY_DAVIT, size=1400)] * 32)
            for _ in range(32):
                next(agent.packets())
            agents.append(agent)
            if number % 50 == 0:
                for earlier in agents:
                    earlier.send(b"")
        for agent in agents:
            agent.send(ping(agent.address, BY_DAVIT))
            agent.replies_until(BY_DAVIT)
        return {f"Memory for {len(agents)} connected pods (MiB)": _resident_mib(server) - before}


def _flood(ticket: Ticket) -> None:
    agent = RawAgent(ticket)
    packets = frame(ping(agent.address, BY_DAVIT)) * 10_000
    while True:
        agent.socket.sendall(packets)


def _call_idly(address: str) -> None:
    """Keeps that many connections open or opening, however soon Davit closes them."""
    callers = [socket.create_connection((address, PORT)) for _ in range(IDLE_CALLERS)]
    while True:
        for number, caller in enumerate(callers):
            caller.close()
            callers[number] = socket.create_connection((address, PORT))
            time.sleep(5 / IDLE_CALLERS)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-tunnel", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="how often each is measured; the median is shown")
    parser.add_argument("--seconds", type=float, default=2, help="how long each transfer lasts")
    options = parser.parse_args()
    box.enter()
    if not box.inside():
        sys.exit("The benchmark runs only in a box, which needs root and a writable /sys/fs/cgroup.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    wan = Wan()
    near, far = wan.add_host(), wan.add_host()
    near.run("ip", "address", "add", BY_DAVIT, "dev", "lo")
    arguments: list[Word] = [f"{near.address}:{PORT}", scratch("key") / "key", f"{BY_DAVIT}/32", str(PODS + 2)]
    server = Daemon("tunnel", [*near.prefix, SERVER, *arguments])
    server.wait_until(lambda: server.log().count("\n") == PODS + 2, "the tickets")
    own, flooder, *others = server.log().splitlines()
    agent = Daemon("agent", [*far.prefix, AGENT, "sidecar"], {"DAVIT_TICKET": own})
    agent.wait_log("connected")
    _start_ssh(near, far)

    memory = _connect_all(server, [Ticket.parse(text) for text in others])
    ways = {"No tunnel": near.address, "`ssh -w`": BY_SSH, "Davit": BY_DAVIT}
    runs: dict[str, list[Figures]] = {name: [] for name in ways}
    for _ in range(options.rounds):
        for name, address in ways.items():
            runs[name].append(_speed(near, far, address, options.seconds) | _round_trips(near, far, address))
    results = {name: medians(figures) for name, figures in runs.items()}
    results["Davit"] |= memory
    print(table("One pod", results))

    def neighbour() -> Figures:
        return medians(
            [_speed(near, far, BY_DAVIT, options.seconds) | _round_trips(near, far, BY_DAVIT) for _ in range(3)]
        )

    beside = {"Nothing": neighbour()}
    with _meanwhile(lambda: _flood(Ticket.parse(flooder))):
        beside["A flooding pod"] = neighbour()
    with _meanwhile(lambda: _call_idly(near.address)):
        wait_for(lambda: len(os.listdir(f"/proc/{server.process.pid}/fd")) > 1000, "the callers")
        beside[f"{IDLE_CALLERS:,} idle callers"] = neighbour()
    print(table("The pod's neighbour", beside))
    print(
        f"The agent is {AGENT.stat().st_size / (1 << 20):.1f} MiB on disk and {_resident_mib(agent):.1f} MiB resident."
    )


if __name__ == "__main__":
    main()

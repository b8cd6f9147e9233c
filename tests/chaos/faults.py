"""What can go wrong around a Davit that is running. Each function injects one fault and returns when it is over."""

import random
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from chaos.work import STALL_SECONDS, Work
from harness import DavitNode, Podman, wait_for
from harness.proxy import SilenceableRelay


@dataclass(frozen=True)
class Machine:
    davit: DavitNode
    podman: Podman
    # Davit reaches the API server through this.
    relay: SilenceableRelay
    work: Work
    chance: random.Random


def restart_api_server(machine: Machine) -> None:
    machine.davit.cluster.restart_api_server()
    time.sleep(machine.chance.uniform(0, 2))


def kill_backend(machine: Machine) -> None:
    machine.podman.kill()
    time.sleep(machine.chance.uniform(0.5, 2))
    machine.podman.start()
    time.sleep(machine.chance.uniform(0, 2))


def stall_backend(machine: Machine) -> None:
    machine.podman.send_signal(signal.SIGSTOP)
    time.sleep(STALL_SECONDS)
    machine.podman.send_signal(signal.SIGCONT)
    # Long enough for Davit to act on what the stall made it believe.
    time.sleep(3)


def silence_connections(machine: Machine) -> None:
    """Davit must notice by itself, so this lasts until it has renewed its Lease over a new connection."""
    cluster, node = machine.davit.cluster, machine.davit.node
    machine.relay.silence()
    # A renewal that had already passed the relay is stored by then.
    time.sleep(1)
    lease = cluster.lease(node)["spec"]
    wait_for(lambda: cluster.lease(node)["spec"] != lease, "Davit to give up its silent connections")


def reboot(machine: Machine) -> None:
    # The steady pods count their restarts exactly, so they must be back from the reboot before.
    machine.work.wait_for_steady_pods()
    machine.davit.kill()
    machine.work.expect_reboot()
    machine.podman.reboot()
    machine.davit.start()
    time.sleep(machine.chance.uniform(0, 3))


# By name, each with its chance of happening in one life of Davit.
FAULTS: dict[str, tuple[Callable[[Machine], None], float]] = {
    "API server restarts": (restart_api_server, 0.04),
    "backend outages": (kill_backend, 0.06),
    "backend stalls": (stall_backend, 0.02),
    "silent connections": (silence_connections, 0.02),
    "reboots": (reboot, 0.02),
}


def schedule(lives: int, chance: random.Random) -> list[str | None]:
    """The fault, if any, in each life. Every kind comes at least once if there are lives enough."""
    weights = [weight for _, weight in FAULTS.values()]
    further = chance.choices([*FAULTS, None], [*weights, 1 - sum(weights)], k=max(0, lives - len(FAULTS)))
    faults = [*FAULTS, *further]
    chance.shuffle(faults)
    return faults[:lives]

"""What can go wrong around a Davit that is running. Each function injects one fault and returns when it is over."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from chaos.work import Work
from harness import DavitNode, wait_for
from harness.proxy import SilenceableRelay


@dataclass(frozen=True)
class Machine:
    davit: DavitNode
    # Davit reaches the API server through this.
    relay: SilenceableRelay
    work: Work
    chance: random.Random


def restart_api_server(machine: Machine) -> None:
    machine.davit.cluster.restart_api_server()
    time.sleep(machine.chance.uniform(0, 2))


def silence_connections(machine: Machine) -> None:
    """Davit must notice by itself, so this lasts until it has renewed its Lease over a new connection."""
    cluster, node = machine.davit.cluster, machine.davit.node
    machine.relay.silence()
    # A renewal that had already passed the relay is stored by then.
    time.sleep(1)
    lease = cluster.lease(node)["spec"]
    wait_for(lambda: cluster.lease(node)["spec"] != lease, "Davit to give up its silent connections")


# By name, each with its chance of happening in one life of Davit.
type Faults = dict[str, tuple[Callable[[Machine], None], float]]

OF_THE_CLUSTER: Faults = {
    "API server restarts": (restart_api_server, 0.04),
    "silent connections": (silence_connections, 0.02),
}


def schedule(faults: Faults, lives: int, chance: random.Random) -> list[str | None]:
    """The fault, if any, in each life. Every kind comes at least once if there are lives enough."""
    weights = [weight for _, weight in faults.values()]
    further = chance.choices([*faults, None], [*weights, 1 - sum(weights)], k=max(0, lives - len(faults)))
    names = [*faults, *further]
    chance.shuffle(names)
    return names[:lives]

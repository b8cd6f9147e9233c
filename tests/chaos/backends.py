"""The backends that the work can run on, each with its own faults and its own way to find what is left."""

import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from chaos.faults import Faults, Machine
from chaos.work import STALL_SECONDS
from harness import Daemon, Podman
from harness.process import Word
from harness.proxy import SilenceableRelay
from harness.slurm import Slurm


@dataclass(frozen=True)
class Backend:
    title: str
    provider: str
    settings: Mapping[str, Word]
    faults: Faults
    # What it holds of pods. The volumes of claims are judged apart.
    remains: Callable[[], list[str]]
    volumes: Callable[[], set[str]]
    # The folder with a volume's contents.
    data_of: Callable[[str], Path]
    # Lets containers write to a folder.
    give: Callable[[Path], None] = lambda _: None


def _outages_and_stalls(service: Daemon) -> Faults:
    def kill(machine: Machine) -> None:
        service.kill()
        time.sleep(machine.chance.uniform(0.5, 2))
        service.start()
        time.sleep(machine.chance.uniform(0, 2))

    def stall(_: Machine) -> None:
        service.send_signal(signal.SIGSTOP)
        time.sleep(STALL_SECONDS)
        service.send_signal(signal.SIGCONT)
        # Long enough for Davit to act on what the stall made it believe.
        time.sleep(3)

    return {"backend outages": (kill, 0.06), "backend stalls": (stall, 0.02)}


@contextmanager
def on_podman(version: str) -> Iterator[Backend]:
    def reboot(machine: Machine) -> None:
        # The steady pods count their restarts exactly, so they must be back from the reboot before.
        machine.work.wait_for_steady_pods()
        machine.davit.kill()
        machine.work.expect_reboot()
        podman.reboot()
        machine.davit.start()
        time.sleep(machine.chance.uniform(0, 3))

    with Podman(version) as podman:
        yield Backend(
            f"Podman {version}",
            "podman",
            {"socket": podman.socket},
            {**_outages_and_stalls(podman), "reboots": (reboot, 0.02)},
            remains=lambda: [name for name in podman.remains_of("") if not name.startswith("davit-pvc-")],
            volumes=lambda: {found["Name"].removeprefix("davit-") for found in podman.listing("volumes/json")},
            data_of=lambda volume: podman.folder / f"storage/volumes/davit-{volume}/_data",
        )


@contextmanager
def on_slurm() -> Iterator[Backend]:
    def cut(machine: Machine) -> None:
        relay.cut()
        time.sleep(machine.chance.uniform(0, 2))
        relay.mend()
        time.sleep(machine.chance.uniform(0, 3))

    def silence(machine: Machine) -> None:
        relay.silence()
        time.sleep(machine.chance.uniform(0, 3))

    def restart_controller(machine: Machine) -> None:
        # A controller that is killed forgets the jobs of its last seconds, and fails those by itself.
        site.controller.stop()
        time.sleep(machine.chance.uniform(0.5, 2))
        site.controller.start()

    def remains() -> list[str]:
        folders = [*site.work_dir.glob("nodes/*/pods/*"), *(site.folder / "scratch").iterdir()]
        return [*site.queue("job %i %j"), *map(str, folders)]

    with Slurm() as site, SilenceableRelay(site.port) as relay:
        site.trust(relay.port)
        volumes = site.work_dir / "volumes"
        faults = {"cut SSH connections": (cut, 0.2), "silent SSH connections": (silence, 0.05)}
        yield Backend(
            "Slurm",
            "slurm",
            site.settings(relay.port),
            {**_outages_and_stalls(site.controller), "backend outages": (restart_controller, 0.04), **faults},
            remains,
            volumes=lambda: {folder.name for folder in volumes.glob("pvc-*")},
            data_of=lambda volume: volumes / volume / "data",
            give=site.give,
        )

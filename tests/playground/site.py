"""A Slurm site for the local cluster. Slurm listens on every address, so it runs in a box of its own, and Davit reaches
it through an OpenSSH control socket."""

import json
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import Daemon, box
from harness.slurm import Slurm


@contextmanager
def start_site() -> Iterator[dict[str, str]]:
    """Gives the provider's settings."""
    # A box has the machine's /tmp, and its own /run.
    with tempfile.TemporaryDirectory(prefix="davit-site-", dir="/tmp") as folder:
        settings = Path(folder, "settings.json")
        with Daemon("slurm-site", [*box.launcher(), sys.executable, "-m", "playground.site", folder]) as site:
            site.wait_until(settings.exists, "Slurm")
            yield json.loads(settings.read_text())


def _hold(folder: Path) -> None:
    socket = folder / "control"
    with Slurm() as site, Daemon("ssh", site.ssh("-M", "-N", "-S", socket)) as master:
        master.wait_until(socket.exists, "its control socket")
        settings = {name: str(value) for name, value in site.settings(control_socket=socket).items()}
        del settings["identity-file"], settings["known-hosts"]
        (folder / "partial").write_text(json.dumps(settings))
        (folder / "partial").rename(folder / "settings.json")
        signal.pause()


if __name__ == "__main__":
    _hold(Path(sys.argv[1]))

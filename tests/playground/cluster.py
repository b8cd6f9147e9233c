"""Starts and stops a cluster that outlives the command. A detached process holds it, and a lock says that it does."""

import argparse
import fcntl
import os
import shlex
import shutil
import signal
import sys
from pathlib import Path

from harness import DAVIT, ROOT, box, tool, wait_for
from playground.stage import MANIFESTS, announce, set_stage

FOLDER = Path(os.environ.get("DAVIT_CLUSTER", ROOT / ".cluster"))
_HOLDER = FOLDER / "holder.pid"


def _holder() -> int | None:
    try:
        with _HOLDER.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read())
    except FileNotFoundError:
        pass
    return None


def _hold(ready: int, with_slurm: bool) -> None:
    os.setsid()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    # Never closed, so that the lock lasts until the last scratch file has been removed.
    lock = os.open(_HOLDER, os.O_WRONLY | os.O_CREAT)
    os.write(lock, str(os.getpid()).encode())
    fcntl.flock(lock, fcntl.LOCK_EX)
    with set_stage(FOLDER, with_slurm) as stage:
        (FOLDER / "davit.log").symlink_to(stage.davit.log_file)
        tools = FOLDER / "bin"
        tools.mkdir()
        for program in (tool("kubectl"), DAVIT):
            (tools / program.name).symlink_to(program)
        variables = {"KUBECONFIG": FOLDER / "kubeconfig", **stage.davit.env}
        exports = [f"export {name}={shlex.quote(str(value))}\n" for name, value in variables.items()]
        (FOLDER / "env").write_text("".join(exports) + f'export PATH={shlex.quote(str(tools))}:"$PATH"\n')
        # Lets go of the caller's terminal or pipe, which would otherwise stay open.
        log = os.open(FOLDER / "holder.log", os.O_RDWR | os.O_CREAT)
        for descriptor in range(3):
            os.dup2(log, descriptor)
        os.write(ready, b"!")
        signal.pause()


def up(with_slurm: bool) -> None:
    if with_slurm and not box.available():
        sys.exit("A Slurm site needs accounts and namespaces of its own, so run this as root.")
    if not _holder():
        shutil.rmtree(FOLDER, ignore_errors=True)
        FOLDER.mkdir(mode=0o700)
        outcome, ready = os.pipe()
        if not os.fork():
            _hold(ready, with_slurm)
        os.close(ready)
        if not os.read(outcome, 1):
            sys.exit("The cluster did not start.")
    folder, examples = os.path.relpath(FOLDER), os.path.relpath(MANIFESTS)
    announce("The cluster is up")
    print(f"""
  . {folder}/env
  kubectl apply -f {examples}
  kubectl get pods -o wide
  davit status

Davit follows edits to {folder}/davit.toml and writes {folder}/davit.log. `./dev down` removes it all.""")


def down() -> None:
    if holder := _holder():
        announce("Stopping the cluster and its containers")
        os.kill(holder, signal.SIGTERM)
        wait_for(lambda: not _holder(), "the cluster to stop")
    else:
        announce("No cluster is up")
    shutil.rmtree(FOLDER, ignore_errors=True)


parser = argparse.ArgumentParser()
parser.add_argument("action", choices=["up", "down"])
parser.add_argument("--slurm", action="store_true", help="add a Slurm site, and the node `slurm`")
options = parser.parse_args()
if options.action == "up":
    up(options.slurm)
else:
    down()

"""A pool's one VM, which really runs a task's command line, with Podman as its `docker`."""

import os
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from fakes.azure.swagger import Json
from harness import Podman, scratch, tool
from harness.machine import SYSTEM_PATH


class Vm:
    def __init__(self, podman: Podman) -> None:
        programs = scratch("batch-bin")
        (programs / "docker").symlink_to(tool("podman"))
        own = {name: str(value) for name, value in (podman.env or {}).items()}
        self._environment = own | {"PATH": f"{programs}:{SYSTEM_PATH}"}

    def start(self, task: Json) -> "Run":
        settings = {setting["name"]: setting.get("value", "") for setting in task.get("environmentSettings", [])}
        return Run(task["commandLine"], self._environment | settings)


class Run:
    def __init__(self, command_line: str, environment: dict[str, str]) -> None:
        self.folder: Path = scratch("batch-task")
        (self.folder / "wd").mkdir()
        with (self.folder / "stdout.txt").open("wb") as stdout, (self.folder / "stderr.txt").open("wb") as stderr:
            # Batch splits the command line into words, and no shell interprets it.
            self.process = subprocess.Popen(
                shlex.split(command_line),
                cwd=self.folder / "wd",
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )

    def kill(self) -> None:
        """Batch promises no warning, and does not say which processes it kills. Here it is every descendant."""
        if self.process.poll() is None:
            _kill_tree(self.process.pid)
            self.process.wait()

    def remove(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


def _kill_tree(pid: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(ProcessLookupError, FileNotFoundError):
            if f"\nPPid:\t{pid}\n" in (folder / "status").read_text():
                _kill_tree(int(folder.name))
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)

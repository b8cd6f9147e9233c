"""Commands, and daemons with logs."""

import os
import shlex
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Self

from harness import box
from harness.machine import scratch
from harness.waiting import TIMEOUT, wait_for

type Word = str | int | Path
type Environment = Mapping[str, Word]


def _environment(extra: Environment | None) -> dict[str, str]:
    return os.environ | {name: str(value) for name, value in (extra or {}).items()}


def run(
    *command: Word,
    stdin: str = "",
    env: Environment | None = None,
    cwd: Path | None = None,
    check: bool = True,
    timeout: float = TIMEOUT,
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end. With `check`, a failure raises an error that holds its output."""
    words = [str(word) for word in command]
    result = subprocess.run(
        words, input=stdin, env=_environment(env), cwd=cwd, timeout=timeout, capture_output=True, encoding="utf-8"
    )
    if check and result.returncode:
        raise RuntimeError(f"{shlex.join(words)} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result


class Daemon:
    """A process that starts at once and can be stopped and started again. Both its outputs go to one log."""

    started: ClassVar[list["Daemon"]] = []

    def __init__(
        self,
        name: str,
        command: Sequence[Word],
        env: Environment | None = None,
        *,
        quiet: bool = False,
        cwd: Path | None = None,
    ) -> None:
        """A failed test shows the log, unless the daemon is `quiet` and has not died by itself."""
        self.name = name
        self.command = [str(word) for word in command]
        self.env = dict(env or {})
        self.quiet = quiet
        self.cwd = cwd
        self.log_file = scratch("log") / f"{name}.log"
        self.start()
        Daemon.started.append(self)

    def start(self) -> None:
        # With no box to end it, a daemon goes down with the thread that started it.
        guard = [] if box.inside() else ["setpriv", "--pdeathsig", "KILL"]
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                guard + self.command,
                env=_environment(self.env),
                cwd=self.cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._stopped = False

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    @property
    def died(self) -> bool:
        return not self.running and not self._stopped

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def send_signal(self, number: int) -> None:
        self.process.send_signal(number)

    def stop(self, how: int = signal.SIGTERM) -> int:
        """Returns the exit status."""
        self._stopped = True
        self.send_signal(how)
        return self.process.wait(TIMEOUT)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def restart(self) -> None:
        """`kill -9`, then the same command again."""
        self.kill()
        self.start()

    def wait_until(self, condition: Callable[[], object], what: str, timeout: float = TIMEOUT) -> None:
        """Like `wait_for`, but gives up as soon as the process exits."""

        def check() -> object:
            exited = not self.running
            if (result := condition()) or not exited:
                return result
            raise RuntimeError(f"{self.name} exited with {self.process.returncode}:\n{self.log()[-3000:]}")

        wait_for(check, f"{what} ({self.name})", timeout)

    def wait_log(self, text: str, timeout: float = TIMEOUT) -> None:
        self.wait_until(lambda: text in self.log(), f"{text!r} in the log", timeout)

    def close(self) -> None:
        self.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

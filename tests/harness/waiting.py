"""Waiting for conditions."""

import os
import time
from collections.abc import Callable
from typing import Literal

# An emulated machine says how much slower it is.
_SLOWDOWN = int(os.environ.get("DAVIT_TEST_SLOWDOWN", 1))
TIMEOUT = 90.0 * _SLOWDOWN
# Ends before the harness gives up on kubectl, so that kubectl says what it waited for.
KUBECTL_TIMEOUT = f"--timeout={TIMEOUT - 10:.0f}s"


def wait_for[T](
    condition: Callable[[], T | Literal[False] | None],
    what: str = "a condition",
    timeout: float = TIMEOUT,
    pause: float = 0.02,
) -> T:
    """Returns the first true result. A missing key or index means "not yet", so a status can be indexed freely."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := condition():
                return result
            last = repr(result)
        except LookupError as missing:
            last = repr(missing)
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}; last saw {last}")
        time.sleep(pause * _SLOWDOWN)
        pause = max(pause, min(pause * 1.5, 0.4))


def holds(condition: Callable[[], object], what: str, seconds: float) -> None:
    """Fails as soon as the condition is false. For showing that something does not happen."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if not condition():
            raise AssertionError(f"no longer true: {what}")
        time.sleep(0.2)

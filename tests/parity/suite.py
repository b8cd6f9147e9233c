"""Runs cases against any Ready node."""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Cluster, Registry
from parity.catalogue import Case, Pace
from parity.trial import Target, Trial

type Answers = dict[str, dict[str, object]]

# Both nodes must be given this as their cluster's DNS server. Nothing listens there.
CLUSTER_DNS = "10.96.0.10"
# The label under which a case that could not go on says why.
STOPPED = "stopped"


def _ask(case: Case, target: Target) -> dict[str, object]:
    began = time.monotonic()
    trial = Trial(target)
    try:
        case.steps(trial)
    except Exception as error:
        trial.note(STOPPED, " ".join([repr(error), *getattr(error, "__notes__", [])]))
    trial.clear()
    print(f"{time.monotonic() - began:6.1f} s  {case.name}", file=sys.stderr)
    return trial.answers


def ask(
    cluster: Cluster, node: str, cases: Sequence[Case], workers: int = 20, give: Callable[[Path], None] | None = None
) -> Answers:
    """The node needs the test images, and must allow host paths, host namespaces and privileged containers."""
    together = sorted((case for case in cases if case.pace != Pace.ALONE), key=lambda case: case.pace)
    with Registry() as public, Registry(("puller", "s3cret"), port=443) as private:
        target = Target(cluster, node, public, private, give)
        pool = ThreadPoolExecutor(workers)
        try:
            running = {case.name: pool.submit(_ask, case, target) for case in together}
            answers = {name: future.result() for name, future in running.items()}
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return answers | {case.name: _ask(case, target) for case in cases if case.pace == Pace.ALONE}

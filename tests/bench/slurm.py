"""What a slurm node costs its site: how fast it submits, and what it asks while its pods wait."""

import argparse
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from bench.report import table
from harness import Cluster, Daemon, DavitNode, Namespace, box, pod, run, scratch, wait_for
from harness.slurm import Slurm

_POLL_SECONDS = 10
_SBATCH = "sbatch --parsable --partition=closed --output=/dev/null --wrap=true"
_COMMANDS = ("sacct", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")


def _bare_rates(site: Slurm, socket: str, count: int) -> tuple[float, float]:
    """Jobs a second, with one SSH command for each job, and with the whole loop inside one command."""
    began = time.monotonic()
    for _ in range(count):
        run(*site.ssh("-S", socket), _SBATCH)
    between = time.monotonic()
    run(*site.ssh("-S", socket), f"for _ in $(seq {count}); do {_SBATCH}; done", timeout=3600)
    rates = count / (between - began), count / (time.monotonic() - between)
    site.admin("scancel", "--partition=closed")
    return rates


def _davits_rate(site: Slurm, namespace: Namespace, davit: DavitNode, count: int) -> float:
    """The pods exist before Davit starts, so that making them is not counted."""
    davit.stop()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: namespace.create(pod(f"p{number}", davit.node)), range(count)))
    began = time.monotonic()
    davit.start()
    wait_for(lambda: len(list(site.work_dir.glob("nodes/*/pods/*"))) == count, "all the folders", 3600, 0.5)
    wait_for(lambda: len(site.queue()) == count, "all the jobs", 3600, 0.2)
    return count / (time.monotonic() - began)


def _calls_at_rest(site: Slurm, polls: int) -> Counter[str]:
    calls = scratch("calls")
    site.give(calls)
    with ExitStack() as wrappers:
        for name in _COMMANDS:
            wrappers.enter_context(site.wrapped(name, f'echo {name} >>{calls}/log; exec $REAL "$@"'))
        sessions = site.sshd.log().count("Starting session")
        time.sleep(polls * _POLL_SECONDS)
        sessions = site.sshd.log().count("Starting session") - sessions
    return Counter((calls / "log").read_text().split()) + Counter({"SSH commands": sessions})


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-slurm", description=__doc__)
    parser.add_argument("--pods", type=int, default=2000)
    parser.add_argument("--polls", type=int, default=12, help=f"how many polls of {_POLL_SECONDS} s to count calls for")
    options = parser.parse_args()

    box.enter()
    socket = scratch("ssh") / "control"
    with (
        Slurm() as site,
        Cluster(controllers=False, audit=False) as cluster,
        Daemon("ssh", site.ssh("-M", "-N", "-S", socket)) as master,
    ):
        master.wait_until(socket.exists, "its control socket")
        each, looped = _bare_rates(site, str(socket), options.pods)
        settings = site.settings(partition="closed", poll_seconds=_POLL_SECONDS, control_socket=socket)
        del settings["identity-file"], settings["known-hosts"]
        with DavitNode(cluster, "slurm", settings) as davit:
            namespace = Namespace(cluster)
            rate = _davits_rate(site, namespace, davit.wait_ready(), options.pods)

            def all_say_why() -> bool:
                return all("PartitionDown" in found["status"]["message"] for found in namespace.pods())

            wait_for(all_say_why, "every pod to show the queue's reason", 3600, 5)
            calls = _calls_at_rest(site, options.polls)

    rates = {"Davit": rate, "An SSH command for each sbatch": each, "A loop in one SSH command": looped}
    figures = {name: {"Jobs a second": value, "Davit's rate against it": rate / value} for name, value in rates.items()}
    print(table(f"Submitting {options.pods:,} jobs", figures))
    at_rest = {name: float(calls[name]) for name in (*_COMMANDS, "SSH commands")}
    print(table(f"At rest for {options.polls} polls", {"Calls": at_rest}))


main()

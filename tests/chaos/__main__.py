"""Kills a real Davit at random, among other faults, while Jobs and claims use a backend, and counts what went wrong."""

import argparse
import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from chaos.backends import on_podman, on_slurm
from chaos.claims import Claims
from chaos.faults import OF_THE_CLUSTER, Machine, schedule
from chaos.work import Work
from harness import Cluster, DavitNode, Namespace, box, scratch, unique, wait_for
from harness.podman import VERSIONS
from harness.proxy import SilenceableRelay

_SWEEP_SECONDS = 10


def _live_once(machine: Machine, claims: Claims, fault: Callable[[Machine], None] | None) -> None:
    """One life of Davit: it works for a while, perhaps through a fault, and is killed."""
    davit, work, chance = machine.davit, machine.work, machine.chance
    work.collect()
    work.top_up()
    claims.collect()
    claims.top_up()
    lease = davit.cluster.lease(davit.node)["spec"]
    davit.start()
    # Some are killed while they may still be starting.
    if fault or chance.random() < 0.88:
        davit.wait_until(lambda: davit.cluster.lease(davit.node)["spec"] != lease, "the Lease to be taken")
        # Counting changes to pods, not seconds, keeps the kills among the work on a machine of any speed.
        enough = work.changes + chance.randrange(4)
        with suppress(TimeoutError):
            wait_for(lambda: work.changes >= enough, timeout=3)
    time.sleep(chance.uniform(0, 0.5))

    if fault:
        fault(machine)
    if davit.died:
        sys.exit(f"Davit exited by itself:\n{davit.log()[-3000:]}")
    davit.kill()


def _settle(namespace: Namespace, remains: Callable[[], list[str]], work: Work) -> dict[str, list[str]]:
    """Lets Davit finish in peace, removes every pod, and lists the violations by kind."""

    def all_judged() -> bool:
        work.collect()
        return not work.under_way

    with suppress(TimeoutError):
        wait_for(all_judged, timeout=180, pause=1)
        work.wait_for_steady_pods()
    disturbed = work.disturbed()
    namespace.api.delete("jobs")
    namespace.api.delete("pods")
    with suppress(TimeoutError):
        wait_for(lambda: not namespace.pods(), timeout=180, pause=1)
        wait_for(lambda: not remains(), timeout=3 * _SWEEP_SECONDS, pause=1)
    return {
        "lost": work.lost + [f"{name} never ended" for name in work.under_way],
        "run twice": work.run_twice(),
        "orphaned": remains(),
        "healthy pods disturbed": disturbed,
        "terminal phases changed": sorted(work.changed_phase),
        "pods stuck terminating": [each["metadata"]["name"] for each in namespace.pods()],
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev chaos", description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="fixes the delays and the faults")
    parser.add_argument("--podman", choices=VERSIONS, default=VERSIONS[-1])
    parser.add_argument("--slurm", action="store_true", help="use Slurm in place of Podman")
    parser.add_argument("--log", type=Path, help="write Davit's log to this file")
    box.enter()
    options = parser.parse_args()

    chance = random.Random(options.seed)
    flags = ["--allow=host-path", f"--sweep-interval={_SWEEP_SECONDS}s"]
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(audit=False))
        backend = stack.enter_context(on_slurm() if options.slurm else on_podman(options.podman))
        print(f"==> Killing Davit {options.kills} times on {backend.title}, with --seed {options.seed}", flush=True)
        kinds = OF_THE_CLUSTER | backend.faults
        faults = schedule(kinds, options.kills, chance)
        relay = stack.enter_context(SilenceableRelay(cluster.port))
        node = unique("node")
        kubeconfig = cluster.user_kubeconfig(node)
        kubeconfig.write_text(kubeconfig.read_text().replace(cluster.url, f"https://127.0.0.1:{relay.port}"))
        davit = stack.enter_context(
            DavitNode(cluster, backend.provider, backend.settings, name=node, args=flags, kubeconfig=kubeconfig)
        )
        namespace = Namespace(cluster)
        backend.give(starts := scratch("starts"))
        work = Work(namespace, davit.wait_ready().node, starts, random.Random(options.seed))
        claims = Claims(namespace, davit.node, backend, random.Random(options.seed))
        work.start_steady_pods()
        davit.kill()
        for kills, fault in enumerate(faults, 1):
            _live_once(Machine(davit, relay, work, chance), claims, kinds[fault][0] if fault else None)
            if kills % 10 == 0:
                print(f"{kills} kills, {work.finished} Jobs ended, {len(work.lost)} lost", flush=True)
        davit.start()
        of_volumes = claims.settle(davit.log)
        violations = _settle(namespace, backend.remains, work) | of_volumes
        if options.log:
            options.log.write_text(davit.log())

    for kind, cases in violations.items():
        print(*(f"{kind}: {case}\n" for case in cases), sep="", end="")
    counts = {"kills": options.kills, **Counter(filter(None, faults))}
    print(", ".join(f"{count} {kind}" for kind, count in counts.items()))
    print(
        f"{work.finished} Jobs ended, {work.cancelled} were deleted midway, {work.starts().total()} containers started"
    )
    print(claims.summary())
    print(", ".join(f"{len(cases)} {kind}" for kind, cases in violations.items()))
    return int(any(violations.values()))


sys.exit(main())

"""Counts the Resource Manager reads of an aci node that adopts many running pods and then polls them."""

from harness import box

if __name__ == "__main__":
    box.enter()

import argparse
import sys
import time
from collections import Counter

from fakes.azure import Aci
from fakes.azure.server import Request
from harness import Cluster, DavitNode, Namespace, condition, pod, wait_for


def kind_of(request: Request) -> str:
    ending = request.path.rpartition("/")[2]
    return {"containerGroups": "list", "davit-check": "check", "usages": "check"}.get(ending, "poll")


def measure(pods: int, minutes: int, reads_per_hour: int) -> bool:
    with Cluster(controllers=False, audit=False) as cluster, Aci() as aci:
        aci.quota, aci.page_size = {"ContainerGroups": pods, "StandardCores": pods}, 50
        aci.creates_per_5_minutes = pods
        namespace = Namespace(cluster)

        def ready() -> int:
            return sum(condition(each, "Ready").get("status") == "True" for each in namespace.pods())

        # Azure would take 100 minutes over 500 creates, so they are made with its limits lifted.
        with DavitNode(cluster, "aci", {"reads-per-hour": 6_000_000}, env=aci.environment()).wait_ready() as maker:
            for number in range(pods):
                namespace.create(pod(f"p{number}", maker.node, automountServiceAccountToken=False))
            wait_for(lambda: len(aci.resources()) == pods and ready() == pods, "every pod to be Ready", 900)
            maker.stop()
            budget = {"reads-per-hour": reads_per_hour}
            with DavitNode(cluster, "aci", budget, name=maker.node, port=maker.port, env=aci.environment()):
                start = time.monotonic()
                for minute in range(1, minutes + 1):
                    time.sleep(start + 60 * minute - time.monotonic())
                    reads = Counter(map(kind_of, aci.seen("^GET", time.monotonic() - 60)))
                    state = "Ready" if cluster.node_ready(maker.node) else "NotReady"
                    print(f"minute {minute}: {reads.total()} reads {dict(reads)}, node {state}", flush=True)
                rate, writes = len(aci.seen("^GET", start)) / minutes, len(aci.seen("^(PUT|POST|DELETE)", start))
                print(
                    f"{rate:.0f} reads a minute of {reads_per_hour // 60}, {writes} writes, {ready()} of {pods} Ready"
                )
                return rate <= reads_per_hour // 60 and not writes and ready() == pods


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=500)
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--reads-per-hour", type=int, default=12_000)
    arguments = parser.parse_args()
    sys.exit(0 if measure(arguments.pods, arguments.minutes, arguments.reads_per_hour) else 1)

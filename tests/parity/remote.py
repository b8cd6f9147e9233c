"""Asks Davit on the kubernetes provider, in front of a real kubelet, what that kubelet answered by itself."""

import argparse
import sys

from harness import Cluster, DavitNode, Kubelet, box
from parity import catalogue, score
from parity.nodes import DAVIT_FLAGS, NODE
from parity.suite import CLUSTER_DNS, ask


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev parity-kubernetes", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="run only the cases whose names hold one of these")
    parser.add_argument("--slow", action="store_true", help="include the cases that take many minutes")
    parser.add_argument("--workers", type=int, default=20, help="how many cases run at once")
    options = parser.parse_args()
    cases = catalogue.select(options.patterns, slow=options.slow)
    if not cases:
        parser.error("no case has such a name; ./dev parity --list prints them")

    box.enter()
    with (
        Cluster(audit=False) as remote,
        Kubelet(remote, cluster_dns=[CLUSTER_DNS], config={"maxPods": 250}),
        Cluster(controllers=False, audit=False) as cluster,
    ):
        settings = {"kubeconfig": remote.kubeconfig}
        identity = cluster.node_kubeconfig(NODE)
        with DavitNode(cluster, "kubernetes", settings, name=NODE, args=DAVIT_FLAGS, kubeconfig=identity) as davit:
            answers = ask(cluster, davit.wait_ready().node, cases, options.workers)
    result = score.Score(score.recorded(), answers, score.known_differences("kubernetes"))
    print(result)
    return int(bool(result.unexplained))


sys.exit(main())

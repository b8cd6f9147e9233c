"""Asks Davit on the slurm provider, in front of a real Slurm, what a kubelet answered."""

import argparse
import sys

from harness import Cluster, DavitNode, Namespace, box, container, images, pod, run
from harness.slurm import Slurm
from parity import catalogue, score
from parity.nodes import DAVIT_FLAGS, NODE
from parity.suite import ask


def _pull_test_images(cluster: Cluster) -> None:
    """The cases expect a node that has them already."""
    containers = [container(name=f"c{n}", image=image, command=["true"]) for n, image in enumerate(images.BUSYBOXES)]
    namespace = Namespace(cluster)
    namespace.create(pod("pull", NODE, *containers, restartPolicy="Never"))
    namespace.wait_phase("pull", "Succeeded")


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev parity-slurm", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="run only the cases whose names hold one of these")
    parser.add_argument("--slow", action="store_true", help="include the cases that take many minutes")
    parser.add_argument("--workers", type=int, default=12, help="how many cases run at once")
    options = parser.parse_args()
    cases = catalogue.select(options.patterns, slow=options.slow)
    if not cases:
        parser.error("no case has such a name; ./dev parity --list prints them")

    box.enter()
    # Compute nodes report their first address, which must not be Davit's own.
    run("ip", "address", "add", "10.201.0.1/32", "dev", "lo")
    with Slurm(cpus=64, max_sessions=40) as site, Cluster(controllers=False, audit=False) as cluster:
        # Many cases listen on one port, and here all the compute nodes are one machine.
        settings = site.settings(pod_network="private", ignore="security.groups", max_sessions=40)
        identity = cluster.node_kubeconfig(NODE)
        with DavitNode(cluster, "slurm", settings, name=NODE, args=DAVIT_FLAGS, kubeconfig=identity) as davit:
            davit.wait_ready()
            _pull_test_images(cluster)
            answers = ask(cluster, NODE, cases, options.workers, give=site.give)
    result = score.Score(score.recorded(), answers, score.known_differences("slurm"))
    print(result)
    return int(bool(result.unexplained))


sys.exit(main())

"""Asks Davit on the slurm provider, in front of a real Slurm, what a kubelet answered."""

import sys
from collections.abc import Sequence

from harness import Cluster, DavitNode, Namespace, container, images, pod, run
from harness.slurm import Slurm
from parity.catalogue import Case
from parity.command import compare
from parity.nodes import DAVIT_FLAGS, NODE
from parity.suite import Answers, ask


def _pull_test_images(cluster: Cluster) -> None:
    """The cases expect a node that has them already."""
    containers = [container(name=f"c{n}", image=image, command=["true"]) for n, image in enumerate(images.BUSYBOXES)]
    namespace = Namespace(cluster)
    namespace.create(pod("pull", NODE, *containers, restartPolicy="Never"))
    namespace.wait_phase("pull", "Succeeded")


def _ask(cases: Sequence[Case], workers: int) -> Answers:
    # Compute nodes report their first address, which must not be Davit's own.
    run("ip", "address", "add", "10.201.0.1/32", "dev", "lo")
    with Slurm(cpus=64, max_sessions=40) as site, Cluster(controllers=False, audit=False) as cluster:
        # Many cases listen on one port, and here all the compute nodes are one machine.
        settings = site.settings(pod_network="private", ignore="security.groups", max_sessions=40)
        identity = cluster.node_kubeconfig(NODE)
        with DavitNode(cluster, "slurm", settings, name=NODE, args=DAVIT_FLAGS, kubeconfig=identity) as davit:
            davit.wait_ready()
            _pull_test_images(cluster)
            return ask(cluster, NODE, cases, workers, give=site.give)


sys.exit(compare("slurm", __doc__, workers=12, ask=_ask))

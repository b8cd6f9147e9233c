"""Asks Davit on the kubernetes provider, in front of a real kubelet, what that kubelet answered by itself."""

import sys
from collections.abc import Sequence

from harness import Cluster, DavitNode, Kubelet
from parity.catalogue import Case
from parity.command import compare
from parity.nodes import DAVIT_FLAGS, NODE
from parity.suite import CLUSTER_DNS, Answers, ask


def _ask(cases: Sequence[Case], workers: int) -> Answers:
    with (
        Cluster(audit=False) as remote,
        Kubelet(remote, cluster_dns=[CLUSTER_DNS], config={"maxPods": 250}),
        Cluster(controllers=False, audit=False) as cluster,
    ):
        settings = {"kubeconfig": remote.kubeconfig}
        identity = cluster.node_kubeconfig(NODE)
        with DavitNode(cluster, "kubernetes", settings, name=NODE, args=DAVIT_FLAGS, kubeconfig=identity) as davit:
            return ask(cluster, davit.wait_ready().node, cases, workers)


sys.exit(compare("kubernetes", __doc__, workers=20, ask=_ask))

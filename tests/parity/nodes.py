"""The two sides. Each gets a control plane to itself, with no controllers to touch its pods."""

from collections.abc import Sequence
from pathlib import Path

from harness import Cluster, DavitNode, Kubelet, Podman
from parity.catalogue import Case
from parity.suite import CLUSTER_DNS, Answers, ask

NODE = "parity-node"
DAVIT_FLAGS = [f"--cluster-dns={CLUSTER_DNS}", "--allow=host-path,host-namespaces,privileged"]


def ask_kubelet(cases: Sequence[Case], workers: int = 20) -> Answers:
    with Cluster(controllers=False, audit=False) as cluster, Kubelet(cluster, NODE, [CLUSTER_DNS]):
        return ask(cluster, NODE, cases, workers)


def ask_davit(cases: Sequence[Case], podman: Podman, workers: int = 20, log: Path | None = None) -> Answers:
    with Cluster(controllers=False, audit=False) as cluster:
        settings = {"socket": podman.socket}
        identity = cluster.node_kubeconfig(NODE)
        with DavitNode(cluster, "podman", settings, name=NODE, args=DAVIT_FLAGS, kubeconfig=identity) as davit:
            answers = ask(cluster, davit.wait_ready().node, cases, workers)
            if log:
                log.write_text(davit.log())
            return answers

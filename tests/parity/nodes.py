"""The two sides. Each gets a control plane to itself, with no controllers to touch its pods."""

from collections.abc import Sequence
from pathlib import Path

from harness import Cluster, DavitNode, Kubelet, Podman, user
from parity.catalogue import Case
from parity.suite import CLUSTER_DNS, STOPPED, Answers, ask

NODE = "parity-node"
DAVIT_FLAGS = [f"--cluster-dns={CLUSTER_DNS}", "--allow=host-path,host-namespaces,privileged"]


def ask_kubelet(cases: Sequence[Case], earlier: Answers, workers: int = 20) -> Answers:
    """A busy containerd now and then loses the end of a log, so an answer is asked for until it is given twice."""
    answers = dict(earlier)
    unsettled = cases
    with Cluster(controllers=False, audit=False) as cluster, Kubelet(cluster, NODE, [CLUSTER_DNS]):
        for _ in range(4):
            fresh = ask(cluster, NODE, unsettled, workers)
            unsettled = [case for case in unsettled if fresh[case.name] != answers.get(case.name)]
            answers |= fresh
    for case in unsettled:
        answers[case.name][STOPPED] = "the kubelet gave a different answer each time"
    return {case.name: answers[case.name] for case in cases}


def ask_davit(cases: Sequence[Case], podman: Podman, workers: int = 20, log: Path | None = None) -> Answers:
    with Cluster(controllers=False, audit=False) as cluster:
        return ask_davit_in(cluster, NODE, cases, podman, workers, log)


def ask_davit_in(
    cluster: Cluster, node: str, cases: Sequence[Case], podman: Podman, workers: int, log: Path | None = None
) -> Answers:
    settings = {"socket": podman.socket}
    identity = cluster.node_kubeconfig(node)
    with DavitNode(cluster, "podman", settings, name=node, args=DAVIT_FLAGS, kubeconfig=identity) as davit:
        answers = ask(cluster, davit.wait_ready().node, cases, workers, user.give if podman.rootless else None)
        if log:
            log.write_text(davit.log())
        return answers

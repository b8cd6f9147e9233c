"""Runs a Deployment, a real container, a provider swap and an application with data on a throw-away cluster."""

import hashlib
import shlex
import sys
from pathlib import Path

from harness import ROOT, Cluster, box, scratch, wait_for
from harness.waiting import KUBECTL_TIMEOUT
from playground.stage import MANIFESTS, Stage, announce, set_stage

_EXAMPLES = MANIFESTS.relative_to(ROOT)


def _show(cluster: Cluster, command: str) -> None:
    print(f"$ kubectl {command}", flush=True)
    print(cluster.kubectl(*shlex.split(command)).stdout, flush=True)


def _swap(stage: Stage, component: Path) -> None:
    def containers() -> list[object]:
        return [pod["status"]["containerStatuses"] for pod in stage.cluster.api.within("default").items("pods")]

    before = containers()
    # An extra custom section, named "demo", makes another build of the same provider.
    rebuilt = component.read_bytes() + b"\x00\x05\x04demo"
    component.write_bytes(rebuilt)
    digest = hashlib.sha256(rebuilt).hexdigest()
    print(f"Replaced sim.wasm with a build whose SHA-256 is {digest[:12]}…")
    stage.davit.wait_until(
        lambda: (
            digest in stage.cluster.node("sim")["metadata"]["annotations"]["davit.dev/provider-sha256"]
            and any(event["reason"] == "ProviderSwapped" for event in stage.cluster.node_events("sim"))
        ),
        "the swap",
    )
    _show(stage.cluster, "get events --field-selector reason=ProviderSwapped")
    if containers() != before:
        sys.exit("The swap disturbed a container.")
    print("No container was restarted:")


def _keep_data(cluster: Cluster) -> None:
    def wait_for_server() -> None:
        wait_for(lambda: cluster.api.within("default").get("pods", "guestbook-0"), "the server's pod")
        _show(cluster, f"wait --for=condition=Ready {KUBECTL_TIMEOUT} pod/guestbook-0 pod/client")
        # CoreDNS and kube-proxy each hear of the pod a moment later.
        ask = ("exec", "client", "--", "timeout", "2", "wget", "-q", "-O-", "http://guestbook")
        wait_for(lambda: cluster.kubectl(*ask, check=False).returncode == 0, "the Service to answer")

    announce("Running a StatefulSet with a claim, and a client that finds it by its Service's name")
    _show(cluster, f"apply -f {_EXAMPLES}/guestbook.yaml")
    wait_for_server()
    _show(cluster, "get service/guestbook persistentvolumeclaim/data-guestbook-0")
    _show(cluster, "exec client -- wget -q -O- --post-data='Signed before the restart' http://guestbook")

    announce("Deleting the server's pod. Its successor has the data")
    _show(cluster, "delete pod guestbook-0")
    wait_for_server()
    _show(cluster, "exec client -- wget -q -O- --post-data='Signed after the restart' http://guestbook")


def main() -> None:
    box.enter()
    folder = scratch("demo")
    with set_stage(folder) as stage:
        cluster = stage.cluster
        _show(cluster, "get nodes -o wide")

        announce("Running a Deployment on sim")
        _show(cluster, f"apply -f {_EXAMPLES}/deployment.yaml")
        _show(cluster, f"wait --for=jsonpath={{.status.readyReplicas}}=3 {KUBECTL_TIMEOUT} deployment/web")

        if "podman" in stage.nodes:
            announce("Running a Job in a real Podman container")
            _show(cluster, f"apply -f {_EXAMPLES}/job.yaml")
            _show(cluster, f"wait --for=condition=Complete {KUBECTL_TIMEOUT} job/hello")
            _show(cluster, "logs job/hello")

        announce("Swapping the sim provider while its pods run")
        _swap(stage, folder / "sim.wasm")
        _show(cluster, "get pods -o wide")

        if stage.has_services:
            _keep_data(cluster)


main()

"""The real metrics-server scrapes Davit, and the real controller manager scales Deployments by what it finds."""

import json

import pytest

from autoscaling.programs import METRICS_SERVER
from fakes.azure import Aci
from harness import Authority, Cluster, Daemon, container, pod, scratch, wait_for
from harness.cluster import flags
from harness.machine import free_port

# A decision needs two scrapes, 10 s apart, and then a round of the controller, which comes every 15 s.
PATIENCE = 240


@pytest.fixture(scope="module")
def cluster():
    """With the aggregation layer, through which the API server passes metrics.k8s.io on."""
    front = Authority("front-proxy")
    proxy, port = front.issue("aggregator"), free_port()
    aggregation = flags(
        requestheader_client_ca_file=front.cert,
        requestheader_username_headers="X-Remote-User",
        requestheader_group_headers="X-Remote-Group",
        requestheader_extra_headers_prefix="X-Remote-Extra-",
        proxy_client_cert_file=proxy.cert,
        proxy_client_key_file=proxy.key,
    )
    with Cluster(api_server_flags=aggregation) as own:
        wait_for(lambda: own.api.within("kube-system").get("configmaps", "extension-apiserver-authentication"))
        options = flags(
            kubeconfig=own.kubeconfig,
            authentication_kubeconfig=own.kubeconfig,
            authorization_kubeconfig=own.kubeconfig,
            bind_address="127.0.0.1",
            secure_port=port,
            cert_dir=scratch("metrics-server"),
            metric_resolution="10s",
            kubelet_request_timeout="9s",
            kubelet_insecure_tls="true",
            kubelet_use_node_status_port="true",
            kubelet_preferred_address_types="InternalIP",
        )
        with Daemon("metrics-server", [METRICS_SERVER, *options]) as server:
            own.kubectl("create", "service", "externalname", "metrics", "--external-name=localhost")
            spec = {"group": "metrics.k8s.io", "version": "v1beta1", "insecureSkipTLSVerify": True}
            spec |= {"service": {"namespace": "default", "name": "metrics", "port": port}}
            spec |= {"groupPriorityMinimum": 100, "versionPriority": 100}
            api = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "spec": spec}
            own.kubectl("create", "-f-", stdin=json.dumps(api | {"metadata": {"name": "v1beta1.metrics.k8s.io"}}))
            probe = ["get", "--raw=/apis/metrics.k8s.io/v1beta1"]
            server.wait_until(lambda: own.kubectl(*probe, check=False).returncode == 0, "the metrics API")
            yield own


def autoscale(ns, node, main):
    """One to three replicas, which aim for 80% of their CPU request and shrink without the usual delay."""
    labels = {"app": "web"}
    template = {"metadata": {"labels": labels}, "spec": pod("web", node, main)["spec"]}
    deployment = {"selector": {"matchLabels": labels}, "template": template}
    target = {"apiVersion": "apps/v1", "kind": "Deployment"}
    cpu = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}}
    scaler = {"scaleTargetRef": target | {"name": "web"}, "maxReplicas": 3}
    scaler |= {"metrics": [{"type": "Resource", "resource": cpu}]}
    scaler |= {"behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}}
    kinds = [(target, deployment), ({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}, scaler)]
    for kind, spec in kinds:
        ns.kubectl("create", "-f-", stdin=json.dumps(kind | {"metadata": {"name": "web"}, "spec": spec}))
    return ns.wait_ready(wait_for(ns.pods, "the first pod")[0]["metadata"]["name"])


def wait_replicas(ns, count):
    def ready():
        return ns.kubectl(
            "get", "deployment", "web", "--output=jsonpath={.spec.replicas} {.status.readyReplicas}"
        ).stdout

    wait_for(lambda: ready() == f"{count} {count}", f"{count} replicas", PATIENCE, pause=1)


def top(ns, kind, name):
    """Millicores and mebibytes."""
    row = wait_for(lambda: ns.kubectl("top", kind, name, "--no-headers", check=False).stdout, "kubectl top", pause=1)
    cpu, memory = (word for word in row.split()[1:] if not word.endswith("%"))
    return int(cpu.removesuffix("m")), int(memory.removesuffix("Mi"))


def test_podman_pods_scale_up_under_load_and_down_again(ns, davit, podman):
    node = davit("podman", {"socket": podman.socket}).node
    resources = {"requests": {"cpu": "50m"}, "limits": {"cpu": "300m"}}
    main = container("while sleep 1; do while [ -e /tmp/busy ]; do :; done; done", resources=resources)
    first = autoscale(ns, node, main)["metadata"]["name"]
    ns.kubectl("exec", first, "--", "touch", "/tmp/busy")
    wait_replicas(ns, 3)
    assert 80 < top(ns, "pod", first)[0] <= 330
    assert top(ns, "node", node)[1] > 0
    ns.kubectl("exec", first, "--", "rm", "/tmp/busy")
    wait_replicas(ns, 1)


def test_aci_pods_scale_up_by_azure_monitors_figures(ns, davit):
    with Aci() as aci:
        node = davit("aci", env=aci.environment()).node
        first = autoscale(ns, node, container(resources={"requests": {"cpu": "100m"}}))
        aci.of_pod(first)[0].instances["main"].usage = {"CpuUsage": 400.0, "MemoryUsage": 64 * 2**20}
        wait_replicas(ns, 3)
        assert top(ns, "pod", first["metadata"]["name"]) == pytest.approx((400, 64), abs=1)

"""Two tenants' pods find their own nodes, with the set-ups in examples/two-tenants and the real scheduler."""

import json
import tomllib

import pytest

from harness import DAVIT, ROOT, Cluster, Namespace, container, free_port, run, wait_for
from harness.configured import Configured, node_table, toml

EXAMPLE = ROOT / "examples/two-tenants"
REPLICAS = 6


@pytest.fixture(scope="module")
def steering():
    flags = [
        "--enable-admission-plugins=PodNodeSelector,PodTolerationRestriction",
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ]
    with Cluster(audit=False, api_server_flags=flags) as cluster:
        yield cluster


def plain_deployment(name, **spec):
    """It says nothing of nodes or taints."""
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container()], **spec}}
    selector = {"matchLabels": {"app": name}}
    return {
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"replicas": REPLICAS, "selector": selector, "template": template},
    }


def assert_each_finds_its_own(cluster, tables):
    with Configured(cluster, *tables) as davit:
        davit.wait_ready()
        tenants = {table["name"]: Namespace(cluster, *table["namespaces"]) for table in tables}
        for ns in tenants.values():
            ns.create(plain_deployment("bare"), plain_deployment("choosy", nodeSelector={"kubernetes.io/os": "linux"}))
        for node, ns in tenants.items():
            wait_for(lambda ns=ns: [pod["status"]["phase"] for pod in ns.pods()] == ["Running"] * 2 * REPLICAS)
            assert {pod["spec"]["nodeName"] for pod in ns.pods()} == {node}
            ns.clear()


def check(cluster, tmp_path, *tables):
    (tmp_path / "davit.toml").write_text(toml(*tables))
    return run(DAVIT, "check", "--config", tmp_path / "davit.toml", "--kubeconfig", cluster.kubeconfig).stdout


def test_annotations_on_the_namespaces_steer_their_pods(steering, tmp_path):
    example = tomllib.loads((EXAMPLE / "davit.toml").read_text())
    tables = [example["defaults"] | table | {"port": free_port()} for table in example["node"]]
    steering.kubectl("apply", "--filename", EXAMPLE / "namespaces.yaml")
    assert "WARN" not in check(steering, tmp_path, *tables)
    assert_each_finds_its_own(steering, tables)


def test_the_policy_steers_the_pods_of_labelled_namespaces(steering, tmp_path):
    tenants = [Namespace(steering), Namespace(steering)]
    tables = [node_table(namespaces=[ns.name]) for ns in tenants]
    steering.kubectl("apply", "--filename", EXAMPLE / "policy.yaml")
    steering.kubectl("label", "namespace", *(ns.name for ns in tenants), "davit.dev/steer-pods=true")

    def is_in_force(ns):
        pod = {"metadata": {"name": "trial"}, "spec": {"containers": [container()]}}
        return json.loads(ns.api.request("POST", ns.api.path("pods", dryRun="All"), pod))["spec"]["nodeSelector"]

    wait_for(lambda: all(map(is_in_force, tenants)), "the API server to load the policy")
    assert "WARN" not in check(steering, tmp_path, *tables)
    assert_each_finds_its_own(steering, tables)


def test_check_warns_when_tenants_nodes_look_alike(steering, tmp_path):
    first, second = (node_table(namespaces=[Namespace(steering).name]) for _ in range(2))
    report = check(steering, tmp_path, first, second)
    assert report.count("WARN  scheduling") == 2
    assert f"node {second['name']} looks the same" in report
    assert f"namespace.davit.dev/{first['namespaces'][0]}=true" in report

    for key, one, other in [("taints", ["team=a:NoSchedule"], ["team=b:NoSchedule"]), ("labels", {"t": 1}, {"t": 2})]:
        assert "WARN" not in check(steering, tmp_path, first | {key: one}, second | {key: other})
    assert "WARN" not in check(steering, tmp_path, first, second | {"namespaces": first["namespaces"]})

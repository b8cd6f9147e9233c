"""What an operator runs and watches: metrics, probes, logs, and virtual-kubelet's command line."""

import json
import socket
import ssl
import threading

import pytest

from harness import (
    DAVIT,
    NODE_IP,
    Authority,
    Davit,
    Namespace,
    deployment,
    free_port,
    pod,
    run,
    unique,
    wait_for,
)
from harness.configured import Configured, http_get, metric, node_table, status
from harness.proxy import FaultyProxy


def test_metrics_probes_and_json_logs(cluster, ns, davit):
    port = free_port()
    node = davit(args=[f"--metrics-addr=127.0.0.1:{port}", "--log-format=json", "--log-level=debug"])
    ns.create(pod("good", node.node))
    ns.create(pod("bad", node.node, metadata={"annotations": {"sim.davit.dev/create-error": "unavailable"}}))
    ns.wait_ready("good")

    def value(name, **labels):
        return metric(port, name, node=node.node, provider="sim", **labels)

    wait_for(lambda: value("davit_provider_calls_total", call="workloads.create", result="unavailable"))
    assert value("davit_provider_calls_total", call="workloads.create", result="ok") == [1]
    assert value("davit_provider_call_duration_seconds_count", call="workloads.create")[0] >= 2
    for quiet in ("traps_total", "denials_total", "throttled_total", "queue_depth"):
        assert value(f"davit_provider_{quiet}") == [0]
    assert value("davit_node_ready") + value("davit_node_pods") + value("davit_node_component") == [1, 2, 1]
    assert http_get(f"http://127.0.0.1:{port}/healthz") == http_get(f"http://127.0.0.1:{port}/readyz") == (200, "ok\n")

    node.wait_log(f"{ns.name}/bad")
    assert node.stop() == 0
    lines = [json.loads(line) for line in node.log().splitlines()]
    assert all({"time", "level", "message"} <= line.keys() for line in lines)
    assert {line["node"] for line in lines if line.get("pod") == f"{ns.name}/bad"} == {node.node}


def test_a_backend_that_is_down_fails_readiness_but_not_health(davit, tmp_path):
    port = free_port()
    options = [f"--metrics-addr=:{port}", "--log-level=warn"]
    node = davit("podman", {"socket": tmp_path / "absent.sock"}, args=options, ready=False)
    node.wait_log("absent.sock")
    assert all(node.node in line for line in node.log().splitlines())
    assert http_get(f"http://127.0.0.1:{port}/readyz")[0] == 503
    assert http_get(f"http://127.0.0.1:{port}/healthz")[0] == 200


def test_a_removed_nodes_series_go_with_it(cluster, ns):
    port, staying, leaving = free_port(), node_table(), node_table()
    with Configured(cluster, staying, leaving, args=(f"--metrics-addr=:{port}",)) as davit:
        davit.wait_ready()
        ns.create(pod("p", leaving["name"]))
        ns.wait_ready("p")
        assert "started" in ns.logs("p")
        assert metric(port, "davit_provider_calls_total", node=leaving["name"], call="workloads.create") == [1]
        davit.write(staying)
        wait_for(lambda: f'"{leaving["name"]}"' not in http_get(f"http://127.0.0.1:{port}/metrics")[1])
        assert metric(port, "davit_provider_calls_total", node=staying["name"], call="provider.check")
        assert metric(port, "davit_node_ready") == [1]


def test_refused_pods_are_counted_by_reason_until_they_are_admitted(cluster, ns):
    port, stranger, node = free_port(), Namespace(cluster), node_table(namespaces=[ns.name])
    with Configured(cluster, node, args=(f"--metrics-addr=:{port}",)) as davit:
        davit.wait_ready()
        ns.create(pod("own", node["name"]))
        stranger.create(deployment("web", node["name"], replicas=2))
        wait_for(lambda: status(davit)["nodes"][0]["refused_pods"] == {"NamespaceNotAllowed": 2})
        assert metric(port, "davit_node_refused_pods", node=node["name"], reason="NamespaceNotAllowed") == [2]
        shown = run(DAVIT, "status", env=davit.env).stdout
        assert "2 pod(s) refused" in shown
        assert "NamespaceNotAllowed  2" in shown
        assert davit.log().count("refused the pod") == 2

        davit.write(node | {"namespaces": [ns.name, stranger.name]})
        wait_for(lambda: metric(port, "davit_node_refused_pods") == [])
        stranger.clear()


def test_a_node_is_shown_closed_while_its_backend_is_away(davit, podman):
    port, failing = free_port(), threading.Event()

    def shown():
        gauges = [metric(port, f"davit_node_{name}") for name in ("owned", "ready", "backend_available")]
        return status(node)["nodes"][0]["health"], http_get(f"http://127.0.0.1:{port}/readyz")[0], gauges

    with FaultyProxy(podman.socket, lambda _: failing.is_set()) as proxy:
        node = davit("podman", {"socket": proxy.path}, args=[f"--metrics-addr=:{port}"])
        failing.set()
        wait_for(lambda: shown() == ("Closed", 503, [[1], [1], [0]]), "the node to close", pause=0.5)
        assert "closed to new pods: " in run(DAVIT, "status", env=node.env).stdout
        failing.clear()
        wait_for(lambda: shown() == ("Ready", 200, [[1], [1], [1]]), "the node to open", pause=0.5)


def test_a_replica_that_may_no_longer_renew_its_lease_is_not_shown_as_a_standby(cluster, ns, davit):
    port, kubeconfig = free_port(), cluster.service_account_kubeconfig(ns.name, "davit")
    binding = ("clusterrolebinding", ns.name)
    grant = ("create", *binding, "--clusterrole=cluster-admin", f"--serviceaccount={ns.name}:davit")
    cluster.kubectl(*grant)
    node = davit(kubeconfig=kubeconfig, args=[f"--metrics-addr=:{port}"])

    cluster.kubectl("delete", *binding)
    wait_for(lambda: status(node)["nodes"][0]["health"] != "Ready", "the Lease to run out", pause=0.5)
    [shown] = status(node)["nodes"]
    assert shown["health"] == "Offline"
    assert "Lease" in shown["message"]
    assert http_get(f"http://127.0.0.1:{port}/readyz")[0] == 503
    assert metric(port, "davit_node_owned") + metric(port, "davit_node_signed_out") == [0, 0]

    cluster.kubectl(*grant)
    wait_for(lambda: status(node)["nodes"][0]["health"] == "Ready", "the Lease to be taken again", pause=0.5)


def test_a_davit_whose_credential_is_revoked_says_that_it_is_signed_out(cluster, ns, davit):
    port, kubeconfig = free_port(), cluster.service_account_kubeconfig(ns.name, "davit")
    account = f"--serviceaccount={ns.name}:davit"
    cluster.kubectl("create", "clusterrolebinding", ns.name, "--clusterrole=cluster-admin", account)
    node = davit(kubeconfig=kubeconfig, args=[f"--metrics-addr=:{port}"])
    assert metric(port, "davit_node_signed_out") == [0]

    ns.api.delete("serviceaccounts", "davit")
    wait_for(lambda: status(node)["nodes"][0]["health"] == "SignedOut")
    shown = run(DAVIT, "status", env=node.env).stdout
    assert cluster.url in shown
    assert str(kubeconfig) in shown
    code, body = http_get(f"http://127.0.0.1:{port}/readyz")
    assert (code, body.startswith("signed out")) == (503, True)
    assert metric(port, "davit_node_signed_out") + metric(port, "davit_node_ready") == [1, 0]

    cluster.service_account_kubeconfig(ns.name, "davit").replace(kubeconfig)
    wait_for(lambda: status(node)["nodes"][0]["health"] == "Ready")
    assert http_get(f"http://127.0.0.1:{port}/readyz")[0] == 200


def test_all_but_the_provider_has_a_default(cluster, ns):
    with Davit("run", "--provider=sim", "--port=0", env={"KUBECONFIG": cluster.kubeconfig}) as davit:
        davit.wait_until(lambda: cluster.node_ready("davit-sim"), "the node")
        assert {"type": "InternalIP", "address": "127.0.0.1"} in cluster.node("davit-sim")["status"]["addresses"]
        ns.create(pod("p", "davit-sim"))
        ns.wait_ready("p")
        assert "started" in ns.logs("p")
    cluster.remove_node("davit-sim")


def test_an_identity_that_may_not_run_the_node_ends_the_process(cluster, davit):
    node = davit(kubeconfig=cluster.node_kubeconfig("somebody-else"), ready=False)
    assert node.process.wait(90) == 1
    assert node.log().count("forbidden") == 1


def test_a_virtual_kubelet_command_line_runs_unchanged(cluster, ns, tmp_path):
    name, port, serving, callers = unique("vkubelet"), free_port(), cluster.ca.issue("serving"), Authority("callers")
    capacity = {"cpu": "2", "memory": "32Gi", "others": {"example.com/gpu": "3"}}
    (tmp_path / "mock.json").write_text(json.dumps({"another": {}, name: capacity}))
    (tmp_path / "ca.crt").write_text(cluster.ca.cert.read_text() + callers.cert.read_text())
    env = {
        "KUBECONFIG": cluster.kubeconfig,
        "KUBELET_PORT": port,
        "VKUBELET_POD_IP": NODE_IP,
        "VKUBELET_TAINT_KEY": "example.com/virtual",
        "VKUBELET_TAINT_EFFECT": "PreferNoSchedule",
        "APISERVER_CERT_LOCATION": serving.cert,
        "APISERVER_KEY_LOCATION": serving.key,
        "APISERVER_CA_CERT_LOCATION": tmp_path / "ca.crt",
    }
    ignored = "--startup-timeout 10s --klog.v 2 --klog.logtostderr --trace-exporter jaeger --trace-sample-rate=always"
    arguments = ["--nodename", name, "--provider", "mock", "--provider-config", tmp_path / "mock.json"]
    arguments += [*ignored.split(), "--namespace", "", "--os", "Windows", "--cluster-domain", "example.test"]
    with Davit("--log-level", "warning", *arguments, env=env) as davit:
        davit.wait_until(lambda: cluster.node_ready(name), "the node")
        node = cluster.node(name)
        expected = {"cpu": "2", "memory": "32Gi", "pods": "20", "example.com/gpu": "3"}
        assert expected.items() <= node["status"]["capacity"].items()
        assert {"key": "example.com/virtual", "value": "mock", "effect": "PreferNoSchedule"} in node["spec"]["taints"]
        assert {"type": "virtual-kubelet", "kubernetes.io/os": "windows"}.items() <= node["metadata"]["labels"].items()
        ns.create(pod("p", name))
        ns.wait_ready("p")
        assert "started" in ns.logs("p")
        assert davit.log().count("has no effect") == 5

        caller = cluster.ca.client_context(callers.issue("operator", ["system:masters"]))
        with caller.wrap_socket(socket.create_connection((NODE_IP, port)), server_hostname=NODE_IP) as connection:
            assert connection.getpeercert(binary_form=True) == ssl.PEM_cert_to_DER_cert(serving.cert.read_text())
            connection.sendall(b"GET /pods HTTP/1.1\r\nHost: node\r\n\r\n")
            assert connection.recv(12) == b"HTTP/1.1 200"
    cluster.remove_node(name)


def test_the_old_charts_way_to_disable_the_taint(cluster):
    arguments = ["--disable-taint", "true", "--provider", "mock", "--kubeconfig", cluster.kubeconfig]
    with Davit(*arguments, env={"KUBELET_PORT": free_port()}) as davit:
        davit.wait_until(lambda: cluster.node_ready("virtual-kubelet"), "the node")
        assert "virtual-kubelet" not in json.dumps(cluster.node("virtual-kubelet")["spec"])
    cluster.remove_node("virtual-kubelet")


@pytest.mark.parametrize(("theirs", "ours"), [("azure", "aci"), ("azurebatch", "azure-batch"), ("sfmesh", "sfmesh")])
def test_virtual_kubelets_provider_names(theirs, ours):
    assert json.loads(run(DAVIT, "inspect", theirs, "--output=json").stdout)["name"] == ours

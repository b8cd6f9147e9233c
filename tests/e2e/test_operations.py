"""What an operator deploys and watches: the chart, metrics, probes, logs, and virtual-kubelet's command line."""

import json
import shutil
import socket
import ssl
import tomllib
from pathlib import Path

import pytest
import yaml
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness import (
    DAVIT,
    NODE_IP,
    ROOT,
    Authority,
    Davit,
    Namespace,
    box,
    config_map,
    container,
    free_port,
    pod,
    run,
    secret,
    tool,
    unique,
    wait_for,
)
from harness.configured import http_get, node_table, toml

CHART = ROOT / "deploy/chart"
MOUNTED_ACCOUNT = Path("/run/secrets/kubernetes.io/serviceaccount")


def samples(port):
    families = text_string_to_metric_families(http_get(f"http://127.0.0.1:{port}/metrics")[1])
    return [sample for family in families for sample in family.samples]


def test_metrics_probes_and_json_logs(cluster, ns, davit):
    port = free_port()
    node = davit(args=[f"--metrics-addr=127.0.0.1:{port}", "--log-format=json", "--log-level=debug"])
    ns.create(pod("good", node.node))
    ns.create(pod("bad", node.node, metadata={"annotations": {"sim.davit.dev/create-error": "unavailable"}}))
    ns.wait_ready("good")

    def value(name, **labels):
        wanted = {"node": node.node, "provider": "sim", **labels}.items()
        return [sample.value for sample in samples(port) if sample.name == name and wanted <= sample.labels.items()]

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


def sign_in(cluster, namespace, account):
    """The environment that makes Davit this account: as in a pod, where the box gives the test a /run of its own."""
    if not box.inside():
        return {"KUBECONFIG": cluster.service_account_kubeconfig(namespace, account)}
    MOUNTED_ACCOUNT.mkdir(parents=True)
    files = {"token": cluster.token(namespace, account), "ca.crt": cluster.ca.cert.read_text(), "namespace": namespace}
    for name, text in files.items():
        (MOUNTED_ACCOUNT / name).write_text(text)
    return {"KUBECONFIG": "", "KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": cluster.port}


@pytest.fixture
def install(cluster):
    """Installs the chart, and runs here what its Deployment would: with its arguments, ConfigMap and account."""
    home, processes = Namespace(cluster), []
    helm = (tool("helm"), "--kubeconfig", cluster.kubeconfig, "--namespace", home.name)

    def install(folder, *options):
        run(*helm, "install", "davit", CHART, *options)
        spec = home.api.get("deployments", "davit")["spec"]["template"]["spec"]
        [main] = spec["containers"]
        mounts = {mount["mountPath"]: folder / mount["name"] for mount in main["volumeMounts"]}
        for volume in spec["volumes"]:
            (folder / volume["name"]).mkdir()
            files = home.api.get("configmaps", volume["configMap"]["name"])["data"] if "configMap" in volume else {}
            for name, text in files.items():
                (folder / volume["name"] / name).write_text(text)

        def local(text):
            for path, here in mounts.items():
                text = text.replace(path, str(here))
            return text.replace("$(POD_IP)", NODE_IP)

        env = {variable["name"]: local(variable["value"]) for variable in main["env"] if "value" in variable}
        env |= sign_in(cluster, home.name, spec["serviceAccountName"])
        processes.append(davit := Davit(*map(local, main["args"]), env=env))
        for probe in (main["livenessProbe"]["httpGet"], main["readinessProbe"]["httpGet"]):
            port = next(port["containerPort"] for port in main["ports"] if port["name"] == probe["port"])
            url = f"http://{NODE_IP}:{port}{probe['path']}"
            davit.wait_until(lambda url=url: http_get(url)[0] == 200, url)
        return davit, f"system:serviceaccount:{home.name}:{spec['serviceAccountName']}"

    yield install
    for davit in processes:
        davit.close()
    if box.inside():
        shutil.rmtree(MOUNTED_ACCOUNT, ignore_errors=True)
    run(*helm, "uninstall", "davit")


def refused(cluster, account):
    return [e["requestURI"] for e in cluster.requests(account) if e.get("responseStatus", {}).get("code") == 403]


def allowed(cluster, account, verb, resource, namespace="", name=""):
    attributes = {"verb": verb, "resource": resource, "namespace": namespace, "name": name}
    review = {"spec": {"user": account, "resourceAttributes": attributes}}
    answer = cluster.api.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
    return json.loads(answer)["status"]["allowed"]


def test_the_chart_runs_as_it_comes(cluster, ns, install, tmp_path):
    davit, account = install(tmp_path)
    [node] = tomllib.loads(yaml.safe_load((CHART / "values.yaml").read_text())["config"])["node"]
    cluster.wait_node(node["name"])
    ns.create(pod("p", node["name"]))
    ns.wait_ready("p")
    assert "started" in ns.logs("p")
    ns.api.delete("pods", "p")
    ns.wait_gone("p")
    assert davit.stop() == 0
    assert refused(cluster, account) == []
    cluster.remove_node(node["name"])


def test_the_chart_grants_what_its_nodes_need_and_no_more(cluster, ns, install, podman, tmp_path):
    node = node_table("podman", settings={"socket": podman.socket}, namespaces=[ns.name])
    (tmp_path / "davit.toml").write_text(toml(node))
    davit, account = install(tmp_path, f"--set-file=config={tmp_path / 'davit.toml'}")
    cluster.wait_node(node["name"])
    script = "echo $A $B; test -s /var/run/secrets/kubernetes.io/serviceaccount/token && exec sleep 1000"
    main = container(script, envFrom=[{"configMapRef": {"name": "a"}}, {"secretRef": {"name": "b"}}])
    ns.create(config_map("a", {"A": "plain"}), secret("b", {"B": "hidden"}), pod("p", node["name"], main))
    ns.wait_ready("p")
    wait_for(lambda: ns.logs("p") == "plain hidden\n")
    assert ns.kubectl("exec", "p", "--", "echo", "in").stdout == "in\n"
    other = Namespace(cluster)
    other.create(pod("stranger", node["name"]))
    other.wait_pod("stranger", lambda found: found["status"]["message"])
    for namespace, name in ((ns, "p"), (other, "stranger")):
        namespace.api.delete("pods", name)
        namespace.wait_gone(name)
    assert run(DAVIT, "check", "--config", tmp_path / "davit.toml", env=davit.env).returncode == 0
    assert davit.stop() == 0
    assert refused(cluster, account) == []

    assert allowed(cluster, account, "list", "secrets", ns.name)
    for request in [
        ("list", "secrets", other.name),
        ("list", "secrets", "kube-system"),
        ("create", "pods", ns.name),
        ("patch", "pods", ns.name),
        ("patch", "nodes", "", "another"),
        ("delete", "nodes", "", node["name"]),
    ]:
        assert not allowed(cluster, account, *request), request
    cluster.remove_node(node["name"])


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

"""The Helm chart, installed on a real API server."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
import yaml

from harness import (
    DAVIT,
    NODE_IP,
    ROOT,
    Davit,
    Namespace,
    box,
    config_map,
    container,
    pod,
    run,
    secret,
    tool,
    wait_for,
)
from harness.configured import http_get, node_table, toml

CHART = ROOT / "deploy/chart"
MOUNTED_ACCOUNT = Path("/run/secrets/kubernetes.io/serviceaccount")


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

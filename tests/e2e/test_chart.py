"""The Helm chart, installed on a real API server."""

import base64
import json
import shutil
import tomllib
from pathlib import Path

import pytest
import yaml

from harness import (
    DAVIT,
    NODE_IP,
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
from harness.chart import CHART
from harness.claims import AT_DATA, bound_claim, claimed
from harness.configured import http_get, node_table, toml
from harness.provisioning import new_claim, storage_class, volume_name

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


def files_in(volume, namespace):
    """What a kubelet would put in the volume."""
    files = {}
    for source in volume["projected"]["sources"] if "projected" in volume else [volume]:
        if "configMap" in source:
            data = namespace.api.get("configmaps", source["configMap"]["name"])["data"]
            files |= {name: text.encode() for name, text in data.items()}
        if "secret" in source:
            data = namespace.api.get("secrets", source["secret"]["name"])["data"]
            files |= {name: base64.b64decode(content) for name, content in data.items()}
    return files


@pytest.fixture
def home(cluster):
    """The release's namespace."""
    return Namespace(cluster)


@pytest.fixture
def helm(cluster, home):
    def helm(*arguments, values=None, check=True):
        options = ["--kubeconfig", cluster.kubeconfig, "--namespace", home.name, *(["--values=-"] if values else [])]
        return run(tool("helm"), *arguments, *options, stdin=json.dumps(values), check=check)

    yield helm
    helm("uninstall", "davit", "--ignore-not-found")


@pytest.fixture
def install(cluster, home, helm):
    """Installs the chart, and runs here what its Deployment would: with its arguments, volumes and account."""
    processes = []

    def install(folder, *options, values=None):
        helm("install", "davit", CHART, *options, values=values)
        spec = home.api.get("deployments", "davit")["spec"]["template"]["spec"]
        [main] = spec["containers"]
        mounts = {mount["mountPath"]: folder / mount["name"] for mount in main["volumeMounts"]}
        for volume in spec["volumes"]:
            (folder / volume["name"]).mkdir()
            for name, content in files_in(volume, home).items():
                (folder / volume["name"] / name).write_bytes(content)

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


def refused(cluster, account):
    return [e["requestURI"] for e in cluster.requests(account) if e.get("responseStatus", {}).get("code") == 403]


def allowed(cluster, account, verb, resource, namespace="", name=""):
    attributes = {"verb": verb, "resource": resource, "namespace": namespace, "name": name}
    review = {"spec": {"user": account, "resourceAttributes": attributes}}
    answer = cluster.api.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)
    return json.loads(answer)["status"]["allowed"]


def test_the_chart_runs_a_node_that_can_be_allowed_to_make_volumes(cluster, ns, install, tmp_path):
    davit, account = install(tmp_path, "--set=rbac.volumes=true")
    [node] = tomllib.loads(yaml.safe_load((CHART / "values.yaml").read_text())["config"])["node"]
    cluster.wait_node(node["name"])
    ns.create(pod("p", node["name"]))
    ns.wait_ready("p")
    assert "started" in ns.logs("p")
    ns.api.delete("pods", "p")
    ns.wait_gone("p")
    class_name = storage_class(cluster)
    volume = volume_name(ns.create(new_claim("data", class_name, node["name"])))
    ns.wait_event("data", "ProvisioningSucceeded")
    ns.api.delete("persistentvolumeclaims", "data")
    cluster.api.delete("storageclasses", class_name)
    wait_for(lambda: not cluster.api.get("persistentvolumes", volume), "the PersistentVolume to go")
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
    bound_claim(ns, "c", {"hostPath": {"path": str(tmp_path / "data")}})
    ns.create(config_map("a", {"A": "plain"}), secret("b", {"B": "hidden"}))
    ns.create(pod("p", node["name"], main | {"volumeMounts": AT_DATA}, volumes=[claimed("c")]))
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
        ("get", "persistentvolumeclaims", other.name, "c"),
        ("get", "namespaces", other.name, other.name),
        ("create", "pods", ns.name),
        ("create", "persistentvolumes"),
        ("patch", "pods", ns.name),
        ("patch", "nodes", "", "another"),
        ("delete", "nodes", "", node["name"]),
    ]:
        assert not allowed(cluster, account, *request), request
    cluster.remove_node(node["name"])


def test_nodes_sign_in_with_credentials_from_secrets(cluster, home, install, tmp_path):
    given, existing = node_table(kubeconfig="given.conf"), node_table(kubeconfig="existing.conf")
    home.create(secret("mine", {"existing.conf": cluster.node_kubeconfig(existing["name"]).read_text()}))
    files = {"given.conf": cluster.node_kubeconfig(given["name"]).read_text()}
    values = {"config": toml(given, existing), "configStorage": "Secret"}
    davit, account = install(tmp_path, values=values | {"credentials": {"files": files, "existingSecret": "mine"}})
    for node in (given, existing):
        cluster.wait_node(node["name"])
    assert home.api.get("configmaps", "davit") == {}
    assert not allowed(cluster, account, "create", "nodes")
    assert davit.stop() == 0
    for node in (given, existing):
        cluster.remove_node(node["name"])


def test_a_release_is_upgraded_refuses_a_typo_and_leaves_no_rights_behind(cluster, ns, home, helm):
    account = f"system:serviceaccount:{home.name}:davit"

    def reads_secrets_in(namespace):
        return allowed(cluster, account, "list", "secrets", namespace)

    def upgrade(values, check=True):
        return helm("upgrade", "davit", CHART, "--reuse-values", values=values, check=check)

    assert "EVERY Secret" in helm("install", "davit", CHART).stdout
    wait_for(lambda: reads_secrets_in("kube-system"), "the rights that the notes warn of")
    assert home.kubectl("get", "poddisruptionbudget/davit", "--output=jsonpath={.spec.maxUnavailable}").stdout == "1"

    in_zone = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [in_zone]}}}
    values = {"config": toml(node_table(namespaces=[ns.name])), "replicaCount": 1, "affinity": affinity}
    values |= {"credentials": {"files": {"token": "hidden"}}, "grafanaDashboard": {"enabled": True}}
    assert "EVERY Secret" not in upgrade(values).stdout
    wait_for(lambda: reads_secrets_in(ns.name) and not reads_secrets_in("kube-system"), "the rights to narrow")
    spec = home.api.get("deployments", "davit")["spec"]
    assert spec["replicas"] == 1
    assert files_in(spec["template"]["spec"]["volumes"][0], home).keys() == {"davit.toml", "token"}

    assert "did you mean `namespaces`" in upgrade({"config": toml(node_table(namespace=[ns.name]))}, check=False).stderr
    assert home.api.get("configmaps", "davit")["data"] == {"davit.toml": values["config"]}

    helm("uninstall", "davit")
    for resource in ("clusterroles", "clusterrolebindings", "roles", "rolebindings"):
        names = [found["metadata"]["name"] for found in cluster.api.items(resource)]
        assert [name for name in names if name.startswith(f"{home.name}:")] == []

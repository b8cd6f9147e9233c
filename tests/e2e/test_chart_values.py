"""What the chart makes of its values, and which ones it refuses. Needs no cluster."""

import base64
import json
import re
import shutil

import pytest
import yaml

from harness import ROOT, run, tool
from harness.chart import CHART, NAMESPACE, notes, of_kind, only, pod_template, refusal, render
from harness.configured import toml

RELEASED_VALUES = ROOT / "tests/chart/values-0.1.0.yaml"
DIGEST = "sha256:" + "0123456789abcdef" * 4
NOT_VIRTUAL = {"key": "type", "operator": "NotIn", "values": ["virtual-kubelet"]}
MONITORING = {name: {"enabled": True} for name in ("podMonitor", "prometheusRule", "grafanaDashboard")}


def sim(name, port, **keys):
    return {"name": name, "provider": "sim", "port": port, **keys}


def main_container(manifests):
    [container] = pod_template(manifests)["spec"]["containers"]
    return container


def replicas(manifests):
    return only("Deployment", manifests)["spec"]["replicas"]


def decoded(secret):
    return {name: base64.b64decode(content).decode() for name, content in secret["data"].items()}


def where_secrets_are_read(manifests):
    """Namespaces, and `*` for the whole cluster."""
    roles = of_kind("Role", manifests) + of_kind("ClusterRole", manifests)
    readers = [role for role in roles if any("secrets" in rule["resources"] for rule in role["rules"])]
    return sorted(role["metadata"].get("namespace", "*") for role in readers)


def test_the_chart_passes_helms_lint():
    run(tool("helm"), "lint", "--strict", CHART, "--values=-", stdin=json.dumps(MONITORING))


def test_every_released_value_takes_effect():
    values = yaml.safe_load(RELEASED_VALUES.read_text())
    changes = {
        "image": {"repository": "registry.example:5000/davit", "tag": "v1", "pullPolicy": "Always"},
        "imagePullSecrets": [{"name": "pull"}],
        "replicas": 3,
        "config": toml(sim("a", 1)),
        "logLevel": "WARNING",
        "logFormat": "text",
        "metricsPort": "9100",
        "extraArgs": ["--cluster-id", 20261227],
        "volumes": [{"name": "more", "emptyDir": {}}],
        "volumeMounts": [{"name": "more", "mountPath": "/more"}],
        "env": [{"name": "A", "value": "b"}],
        "serviceAccount": {"annotations": {"on": "account"}},
        "resources": {"requests": {"cpu": 1, "memory": "1Gi"}},
        "podAnnotations": {"on": "pod"},
        "podLabels": {"team": "a"},
        "podSecurityContext": {**values["podSecurityContext"], "runAsUser": 1000},
        "nodeSelector": {"kubernetes.io/os": "linux", "pool": "a"},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "high",
    }
    assert changes.keys() == values.keys()
    manifests = render(changes)
    template, main = pod_template(manifests), main_container(manifests)

    assert replicas(manifests) == 3
    assert only("ConfigMap", manifests)["data"] == {"davit.toml": changes["config"]}
    assert only("ServiceAccount", manifests)["metadata"]["annotations"] == {"on": "account"}
    assert (template["metadata"]["annotations"], template["metadata"]["labels"]["team"]) == ({"on": "pod"}, "a")
    assert template["spec"]["securityContext"] == changes["podSecurityContext"]
    for key in ("imagePullSecrets", "nodeSelector", "tolerations", "priorityClassName"):
        assert template["spec"][key] == changes[key]
    assert template["spec"]["volumes"][-1:] == changes["volumes"]
    assert (main["image"], main["imagePullPolicy"]) == ("registry.example:5000/davit:v1", "Always")
    logging = ["--log-level=WARNING", "--log-format=text"]
    assert main["args"][-5:] == ["--metrics-addr=:9100", *logging, "--cluster-id", "20261227"]
    assert (main["env"][-1:], main["volumeMounts"][-1:]) == (changes["env"], changes["volumeMounts"])
    assert main["resources"] == changes["resources"]


def test_an_upgrade_that_reuses_the_released_values_loses_nothing(tmp_path):
    # `helm upgrade --reuse-values` puts the installed chart's defaults in the place of the new chart's.
    chart = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(RELEASED_VALUES, chart / "values.yaml")
    assert render(chart=chart) == render()
    reused, fresh = render(MONITORING, chart=chart), render(MONITORING)
    for kind in ("ConfigMap", "PrometheusRule"):
        assert of_kind(kind, reused) == of_kind(kind, fresh)


def test_a_value_can_be_removed_with_null():
    names = yaml.safe_load((CHART / "values.yaml").read_text()).keys()
    needed = {"image", "config", "logLevel", "logFormat", "metricsPort"}
    manifests = render(dict.fromkeys(names - needed))
    assert (replicas(manifests), main_container(manifests)["resources"]) == (2, None)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ("replicaCont: 3", "replicaCont"),
        ("image: {tags: v1}", "tags"),
        ("image: {tag: yes}", "tag"),
        ("image: {tag: 'v1 '}", "tag"),
        ("image: {digest: abc}", "digest"),
        ("image: {pullPolicy: always}", "pullPolicy"),
        ("image: {repository: 'davit:v1'}", "move that to image.tag"),
        (f"image: {{tag: 'v1@{DIGEST}', digest: '{DIGEST}'}}", "two digests"),
        ("replicaCount: -1", "replicaCount"),
        ("replicaCount: two", "replicaCount"),
        ("{replicaCount: 3, replicas: 4}", "--set replicas=null"),
        ("rbac: {create: 'false'}", "create"),
        ("serviceAccount: {create: false}", "give serviceAccount.name"),
        ("logLevel: verbose", "logLevel"),
        ("metricsPort: 70000", "metricsPort"),
        ("config: {node: []}", "config"),
        ("resources: {limit: {cpu: 1}}", "limit"),
        ("podAnnotations: {port: 9090}", "podAnnotations"),
        ("tolerations: [{key: a, efect: NoSchedule}]", "efect"),
        ("affinity: {nodeAfinity: {}}", "nodeAfinity"),
        ("credentials: {files: {a/b: c}}", "a/b"),
        ("credentials: {files: {pin: 0123}}", "pin"),
        ("credentials: {files: {davit.toml: c}}", "give it as `config`"),
        ("podDisruptionBudget: {maxUnavailable: 0}", "maxUnavailable"),
        ("podMonitor: {interval: 30}", "interval"),
        ("prometheusRule: {enabled: true}", "set podMonitor.enabled"),
        ("prometheusRule: {enabled: true, job: a, disabled: [DavitDwon]}", "no alert named `DavitDwon`"),
    ],
)
def test_a_mistake_in_the_values_fails_the_install(values, named):
    assert named in refusal(values)


def test_the_chart_works_as_a_subchart(tmp_path):
    shutil.copytree(CHART, tmp_path / "charts/davit")
    dependency = {"name": "davit", "version": "*", "condition": "davit.enabled"}
    parent = {"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": [dependency]}
    (tmp_path / "Chart.yaml").write_text(json.dumps(parent))
    assert render({"global": {"team": "a"}, "davit": {"enabled": True}}, chart=tmp_path) == render()


@pytest.mark.parametrize("tag", ["20261227", "1.10", "1.0", "0123", "1234e56"])
def test_a_numeric_tag_is_rendered_as_typed_or_refused(tag):
    assert "put it in quotes" in refusal(f"image: {{tag: {tag}}}")
    assert main_container(render(f"image: {{tag: '{tag}'}}"))["image"] == f"davit:{tag}"
    assert main_container(render("", f"--set=image.tag={tag}"))["image"] == f"davit:{tag}"


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ({}, "davit:" + yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]),
        ({"tag": "v1", "digest": DIGEST}, f"davit@{DIGEST}"),
        ({"tag": f"v1@{DIGEST}"}, f"davit:v1@{DIGEST}"),
    ],
)
def test_the_image_is_named_by_version_or_digest(image, expected):
    assert main_container(render({"image": image}))["image"] == expected


@pytest.mark.parametrize("key", ["replicaCount", "replicas"])
def test_either_name_sets_the_replicas(key):
    assert [replicas(render({key: count})) for count in (0, "5")] == [0, 5]


def test_rights_can_go_to_an_account_of_ones_own():
    manifests = render({"serviceAccount": {"create": False, "name": "mine"}})
    assert of_kind("ServiceAccount", manifests) == []
    assert pod_template(manifests)["spec"]["serviceAccountName"] == "mine"
    bindings = of_kind("RoleBinding", manifests) + of_kind("ClusterRoleBinding", manifests)
    subject = {"kind": "ServiceAccount", "name": "mine", "namespace": NAMESPACE}
    assert [binding["subjects"] for binding in bindings] == [[subject]] * 4


def test_rights_can_be_left_to_the_operator():
    values = {"rbac": {"create": False}}
    assert [manifest for manifest in render(values) if "Role" in manifest["kind"]] == []
    assert "was given no rights" in notes(values)
    assert "namespace" in refusal({**values, "config": toml(sim("a", 1, namespace=["a"]))})


@pytest.mark.parametrize(
    ("config", "readable", "note"),
    [
        (toml(sim("a", 1, namespaces=[" x "]), sim("b", 2, namespaces=["x", "y"])), ["x", "y"], "only in: x, y"),
        ('[defaults]\nnamespaces = ["x"]\n' + toml(sim("a", 1)), ["x"], "only in: x"),
        (toml(sim("a", 1, namespaces=["x"]), sim("b", 2)), ["*"], "have no `namespaces`: b To"),
        (toml(sim("a", 1, namespaces=["x"]), sim("b", 2, kubeconfig="b.conf")), ["x"], "only in: x"),
        (toml(sim("a", 1, namespaces=[])), [], "cluster-wide rights"),
        (toml(sim("a", 1, kubeconfig="a.conf")), [], "given no rights"),
    ],
)
def test_the_notes_say_which_rights_were_given(config, readable, note):
    manifests, said = render({"config": config}), notes({"config": config})
    assert where_secrets_are_read(manifests) == readable
    assert note in said
    assert ("EVERY Secret" in said) == (readable == ["*"])
    assert ("cluster-wide rights" in said) == bool(of_kind("ClusterRole", manifests))


@pytest.mark.parametrize(("count", "volumes"), [(8, True), (9, None)])
def test_the_notes_name_the_rights_that_only_some_installs_get(count, volumes):
    nodes = (sim(f"n{number}", number + 1) for number in range(count))
    said = notes({"config": toml(*nodes), "rbac": {"volumes": volumes}})
    assert ("every Node" in said, "write PersistentVolumes" in said) == (count > 8, bool(volumes))


def test_no_affinity_lets_davit_onto_a_virtual_node():
    zone = {"key": "zone", "operator": "In", "values": ["a"]}
    by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    given = {"nodeAffinity": {required: {"nodeSelectorTerms": [{"matchExpressions": [zone]}, by_name]}}}

    default = pod_template(render())["spec"]["affinity"]
    assert default["nodeAffinity"][required]["nodeSelectorTerms"] == [{"matchExpressions": [NOT_VIRTUAL]}]
    affinity = pod_template(render({"affinity": given}))["spec"]["affinity"]
    assert affinity["nodeAffinity"][required]["nodeSelectorTerms"] == [
        {"matchExpressions": [zone, NOT_VIRTUAL]},
        {**by_name, "matchExpressions": [NOT_VIRTUAL]},
    ]
    assert affinity["podAntiAffinity"] == default["podAntiAffinity"]
    packed = pod_template(render({"affinity": {"podAntiAffinity": {}}}))["spec"]["affinity"]
    assert packed == {**default, "podAntiAffinity": {}}


def test_credential_files_are_kept_in_a_secret_beside_the_configuration():
    files = {"team-a.conf": "line\r\n{{ .Release.Name }} é\n"}
    manifests = render({"credentials": {"files": files, "existingSecret": "mine"}})
    secret = only("Secret", manifests)
    assert decoded(secret) == files
    assert pod_template(manifests)["spec"]["volumes"][0]["projected"]["sources"] == [
        {"configMap": {"name": only("ConfigMap", manifests)["metadata"]["name"]}},
        {"secret": {"name": secret["metadata"]["name"]}},
        {"secret": {"name": "mine"}},
    ]


def custom(**keys):
    return toml({"name": "a", "provider": "./cloud.wasm", **keys})


@pytest.mark.parametrize(
    "config",
    [
        custom(settings={"ClientSecret": "hunter2"}),
        custom(settings={"api_key": "hunter2"}),
        '[defaults.settings]\ntoken = "hunter2"\n' + custom(),
        custom(grants={"endpoints": {"api": {"credential": {"kind": "basic", "password": "hunter2"}}}}),
        custom(grants={"endpoints": {"api": {"proxy": "http://me:hunter2@proxy.example"}}}),
        '[[autoscaler]]\nprovider = "brightbox"\nsettings = { client-secret = "hunter2" }',
    ],
)
def test_a_configuration_that_holds_a_credential_is_kept_in_a_secret(config):
    manifests = render({"config": config})
    assert "hunter2" not in json.dumps(manifests) + notes({"config": config})
    secret = only("Secret", manifests)
    assert decoded(secret) == {"davit.toml": config}
    sources = pod_template(manifests)["spec"]["volumes"][0]["projected"]["sources"]
    assert sources == [{"secret": {"name": secret["metadata"]["name"]}}]


def test_the_operator_can_choose_where_the_configuration_is_kept():
    by_file = custom(settings={"client-secret-file": "secret", "client-key": "key.pem"})
    assert of_kind("Secret", render({"config": by_file})) == []
    assert of_kind("ConfigMap", render({"config": by_file, "configStorage": "Secret"})) == []
    exposed = {"config": custom(settings={"password": "hunter2"}), "configStorage": "ConfigMap"}
    assert of_kind("Secret", render(exposed)) == []
    assert "WARNING: `config` holds credentials (password)" in notes(exposed)


def test_the_budget_and_the_monitor_select_davits_pods():
    manifests = render({**MONITORING, "podDisruptionBudget": {"maxUnavailable": "50%"}})
    budget, monitor = only("PodDisruptionBudget", manifests)["spec"], only("PodMonitor", manifests)["spec"]
    assert budget["selector"] == monitor["selector"] == only("Deployment", manifests)["spec"]["selector"]
    assert budget["maxUnavailable"] == "50%"
    [endpoint] = monitor["podMetricsEndpoints"]
    assert endpoint["port"] in [port["name"] for port in main_container(manifests)["ports"]]
    assert of_kind("PodDisruptionBudget", render({"podDisruptionBudget": {"enabled": False}})) == []


def test_alerts_can_be_left_out_and_pointed_at_another_job():
    options = {"enabled": True, "job": "mine", "disabled": ["DavitDown"], "labels": {"release": "watch"}}
    manifest = only("PrometheusRule", render({"prometheusRule": options}))
    [group] = manifest["spec"]["groups"]
    assert manifest["metadata"]["labels"]["release"] == "watch"
    assert "DavitDown" not in [rule["alert"] for rule in group["rules"]]
    assert {job for rule in group["rules"] for job in re.findall(r'job="(.*?)"', rule["expr"])} == {"mine"}


def test_the_docs_list_every_value():
    def paths(schema, prefix=""):
        for name, child in schema["properties"].items():
            is_the_charts_own = "properties" in child and name != "affinity"
            yield from paths(child, f"{prefix}{name}.") if is_the_charts_own else [prefix + name]

    page = (ROOT / "docs/helm.md").read_text()
    values = page.split("\n## Values\n")[1].split("\n## ")[0]
    listed = re.findall(r"^\| `([\w.]+)` \|", values, re.MULTILINE)
    assert sorted(listed) == sorted(paths(json.loads((CHART / "values.schema.json").read_text())))


def test_only_a_tunnel_gives_davit_the_machines_network():
    plain = render()
    assert "hostNetwork" not in pod_template(plain)["spec"]
    assert main_container(plain)["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert "networkpolicies" not in json.dumps(plain)

    node = {"name": "far", "provider": "kubernetes", "network": "tunnel", "tunnel_address": "davit.example:443"}
    assert "tunnel_key_file" in refusal({"config": toml(node)})
    assert "no node in `config`" in refusal({"tunnelService": {"enabled": True}})
    node |= {"tunnel_key_file": "tunnel.key", "tunnel_listen": "0.0.0.0:4443"}
    manifests = render({"config": toml(node), "tunnelService": {"enabled": True}})
    assert pod_template(manifests)["spec"]["hostNetwork"]
    assert "NET_ADMIN" in main_container(manifests)["securityContext"]["capabilities"]["add"]
    assert "networkpolicies" in json.dumps(of_kind("ClusterRole", manifests))
    assert only("Service", manifests)["spec"]["ports"] == [{"name": "tunnel-443", "port": 443, "targetPort": 4443}]

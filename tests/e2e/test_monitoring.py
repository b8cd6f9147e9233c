"""The chart's dashboard and alerts, against a real Prometheus that scrapes a real Davit."""

import json
import math
import re

import pytest

from harness import Namespace, free_port, pod, wait_for
from harness.chart import NAMESPACE, RELEASE, of_kind, only, render
from harness.configured import Configured, node_table
from harness.prometheus import Prometheus

# As the Prometheus Operator names a PodMonitor's job.
JOB = f"{NAMESPACE}/{RELEASE}"


@pytest.fixture(scope="module")
def manifests():
    return render({name: {"enabled": True} for name in ("podMonitor", "prometheusRule", "grafanaDashboard")})


@pytest.fixture(scope="module")
def dashboard(manifests):
    [holder] = [
        found for found in of_kind("ConfigMap", manifests) if "grafana_dashboard" in found["metadata"]["labels"]
    ]
    return json.loads(holder["data"]["davit.json"])


@pytest.fixture(scope="module")
def alerts(manifests):
    [group] = only("PrometheusRule", manifests)["spec"]["groups"]
    return {rule["alert"]: rule["expr"] for rule in group["rules"]}


@pytest.fixture(scope="module")
def nodes(module_ns, tmp_path_factory):
    absent = tmp_path_factory.mktemp("podman") / "absent.sock"
    return {"busy": node_table(namespaces=[module_ns.name]), "away": node_table("podman", settings={"socket": absent})}


@pytest.fixture(scope="module")
def prometheus(cluster, module_ns, manifests, nodes):
    """Scrapes a node that has a running, a failing and a refused pod, and a node whose backend is away."""
    address, busy, other = f"127.0.0.1:{free_port()}", nodes["busy"]["name"], Namespace(cluster)
    [endpoint] = only("PodMonitor", manifests)["spec"]["podMetricsEndpoints"]
    scrape = {"job_name": JOB, "metrics_path": endpoint["path"], "honor_labels": endpoint["honorLabels"]}
    # Many set-ups label each target with the machine that it runs on.
    scrape["static_configs"] = [{"targets": [address], "labels": {"node": "machine"}}]
    davit = Configured(cluster, *nodes.values(), args=(f"--metrics-addr={address}",))
    with davit, Prometheus(scrape) as server:
        davit.wait_ready(nodes["busy"])
        failing = {"annotations": {"sim.davit.dev/create-error": "unavailable"}}
        module_ns.create(pod("good", busy), pod("failing", busy, metadata=failing))
        other.create(pod("stranger", busy))
        module_ns.wait_ready("good")
        yield server
    other.clear()


def expand(query, node=".*"):
    """Fills in the dashboard's variables, as Grafana does."""
    return query.replace("$job", JOB).replace("$node", node).replace("$__rate_interval", "10m")


def wait_for_figures(prometheus, query):
    def figures():
        return [(labels, value) for labels, value in prometheus.query(query) if math.isfinite(value)]

    return wait_for(figures, f"figures for {query}")


def test_every_query_of_the_dashboard_gives_figures(prometheus, dashboard):
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    assert len(targets) >= len(dashboard["panels"]) > 0
    for target in targets:
        in_legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        for labels, _ in wait_for_figures(prometheus, expand(target["expr"])):
            assert in_legend <= labels.keys(), target


def test_the_dashboard_offers_the_job_and_its_nodes(prometheus, dashboard, nodes):
    expected = {"job": {JOB}, "node": {node["name"] for node in nodes.values()}}
    variables = [variable for variable in dashboard["templating"]["list"] if variable["type"] == "query"]
    assert {variable["name"] for variable in variables} == expected.keys()
    for variable in variables:
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", expand(variable["query"])).groups()

        def is_offered(selector=selector, label=label):
            return {labels[label] for labels, _ in prometheus.query(selector)} == expected[label]

        wait_for(is_offered, f"the choices of {variable['name']}")


def test_the_dashboard_shows_what_is_wrong_and_where(prometheus, dashboard, nodes):
    queries = {panel["title"]: panel["targets"][0]["expr"] for panel in dashboard["panels"]}
    for title, node, expected in [
        ("Replicas", "busy", 1),
        ("Nodes not Ready", "busy", 0),
        ("Backends away", "busy", 0),
        ("Backends away", "away", 1),
        ("Signed out", "busy", 0),
        ("Refused pods", "busy", 1),
    ]:
        query = expand(queries[title], nodes[node]["name"])

        def is_shown(query=query, expected=expected):
            return [value for _, value in prometheus.query(query)] == [expected]

        wait_for(is_shown, f"{title} to be {expected} for the node that is {node}")


def test_davit_exports_every_series_that_an_alert_reads(prometheus, alerts):
    for expression in alerts.values():
        selectors = re.findall(r"\w+{.*?}", expression)
        assert selectors
        for selector in selectors:
            wait_for_figures(prometheus, selector)


def test_the_alerts_see_real_faults(prometheus, alerts, nodes):
    def nodes_that_raise(alert):
        return [labels.get("node") for labels, _ in prometheus.query(alerts[alert])]

    wait_for(lambda: nodes_that_raise("DavitBackendUnavailable") == [nodes["away"]["name"]], "the backend's alert")
    wait_for(lambda: nodes_that_raise("DavitPodsRefused") == [nodes["busy"]["name"]], "the refused pod's alert")
    quiet = alerts.keys() - {"DavitBackendUnavailable", "DavitPodsRefused", "DavitProviderCallsFailing"}
    for alert in quiet:
        wait_for(lambda alert=alert: not nodes_that_raise(alert), f"{alert} to be quiet")

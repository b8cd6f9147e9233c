"""The chart's alerts, played through `promtool test rules`. test_monitoring.py holds them against a real Davit."""

import json
import re
from dataclasses import dataclass

import pytest

from harness import ROOT, run
from harness.chart import CHART, NAMESPACE, RELEASE, only, render

JOB = f"{NAMESPACE}/{RELEASE}"
EDGE = {"node": "edge"}


def healthy():
    """An hour of two replicas, by (replica, series). `one` owns node `edge`, and `two` stands by."""
    series = {}
    for replica, owns in (("one", 1), ("two", 0)):
        steady = {"up": 1, "davit_config_valid": 1, "davit_node_backend_available": 1}
        steady |= {"davit_node_owned": owns, "davit_node_ready": owns}
        steady |= dict.fromkeys(["davit_node_signed_out", "davit_node_swap_pending", "davit_node_panics_total"], 0)
        steady |= dict.fromkeys(["davit_provider_denials_total", 'davit_provider_traps_total cause="trap"'], 0)
        series |= {(replica, name): f"{value}x60" for name, value in steady.items()}
    return series | {("one", 'davit_provider_calls_total result="ok"'): "0+10x60"}


# Values in promtool's notation, one a minute. Whatever goes wrong does so at minute 20.
FALLS = "1x19 0x40"
RISES = "0x19 1x40"
APPEARS = "_x20 1x40"
VANISHES = "1x19 stale"
GROWS = "0x19 10+10x40"
LEASE_LOST = {("one", "davit_node_owned"): FALLS, ("one", "davit_node_ready"): FALLS}


@dataclass
class Story:
    """Series that differ from a healthy hour, and the one alert that must fire at minute `fires_at` and no sooner."""

    changes: dict[tuple[str, str], str]
    alert: str
    labels: dict[str, str]
    fires_at: int


STORIES = {
    "no replica answers": Story({("one", "up"): FALLS, ("two", "up"): FALLS}, "DavitDown", {}, 22),
    "no pod is left": Story({("one", "up"): VANISHES, ("two", "up"): VANISHES}, "DavitDown", {}, 22),
    "one replica is down": Story({("two", "up"): FALLS}, "DavitReplicaDown", {"instance": "two"}, 30),
    "signed out": Story({("one", "davit_node_signed_out"): RISES, **LEASE_LOST}, "DavitSignedOut", EDGE, 21),
    "the backend is away and the Node stays Ready": Story(
        {("one", "davit_node_backend_available"): FALLS, ("one", 'davit_provider_calls_total result="denied"'): GROWS},
        "DavitBackendUnavailable", EDGE, 22,
    ),
    "the backend is away and the Node turns NotReady": Story(
        {("one", "davit_node_backend_available"): FALLS, ("one", "davit_node_ready"): FALLS},
        "DavitBackendUnavailable", EDGE, 22,
    ),
    "nobody holds the Lease": Story(LEASE_LOST, "DavitNodeUnowned", EDGE, 22),
    "the Node is NotReady": Story({("one", "davit_node_ready"): FALLS}, "DavitNodeNotReady", EDGE, 22),
    "an edit is refused": Story({("two", "davit_config_valid"): FALLS}, "DavitConfigRefused", {}, 25),
    "a swap waits": Story({("one", "davit_node_swap_pending"): RISES}, "DavitSwapPending", EDGE, 35),
    "a pod is refused": Story(
        {("one", 'davit_node_refused_pods reason="NamespaceNotAllowed"'): APPEARS},
        "DavitPodsRefused", EDGE | {"reason": "NamespaceNotAllowed"}, 35,
    ),
    "a task panics": Story({("one", "davit_node_panics_total"): RISES}, "DavitNodePanicked", EDGE, 20),
    "half of the calls fail": Story(
        {("one", 'davit_provider_calls_total result="unavailable"'): GROWS}, "DavitProviderCallsFailing", EDGE, 38
    ),
    "a provider traps": Story(
        {("one", 'davit_provider_traps_total cause="trap"'): RISES},
        "DavitProviderTrapped", EDGE | {"cause": "trap"}, 20,
    ),
    "a provider breaks a limit for the first time": Story(
        {("one", 'davit_provider_traps_total cause="cpu"'): APPEARS},
        "DavitProviderTrapped", EDGE | {"cause": "cpu"}, 20,
    ),
    "a request is denied": Story({("one", "davit_provider_denials_total"): RISES}, "DavitProviderDenied", EDGE, 20),
}  # fmt: skip

HARMLESS = {
    "all is well": {},
    "the node moves to the other replica": {
        (replica, name): values
        for replica, values in (("one", FALLS), ("two", "0x20 1x39"))
        for name in ("davit_node_owned", "davit_node_ready")
    },
    "the backend is away for a minute": {("one", "davit_node_backend_available"): "1x19 0 1x39"},
    "pods ask for what the provider lacks": {("one", 'davit_provider_calls_total result="unsupported"'): GROWS},
    "the node is removed": {
        key: f"{values.split('x')[0]}x19 stale" for key, values in healthy().items() if "_node_" in key[1]
    },
}


@pytest.fixture(scope="module")
def rules():
    manifests = render({"podMonitor": {"enabled": True}, "prometheusRule": {"enabled": True}})
    [group] = only("PrometheusRule", manifests)["spec"]["groups"]
    return {rule["alert"]: rule for rule in group["rules"]}


def input_series(changes):
    for (replica, series), values in (healthy() | changes).items():
        name, *labels = series.split()
        labels += [f'job="{JOB}"', f'instance="{replica}"']
        if name.startswith(("davit_node_", "davit_provider_")):
            labels += ['node="edge"', 'provider="podman"']
        yield {"series": f"{name}{{{', '.join(labels)}}}", "values": values}


def play(folder, rules, changes, firing_by_minute):
    """Has promtool check the labels of all the alerts that fire at each of these minutes."""
    checks = []
    for minute, alerts in firing_by_minute.items():
        selectors = (", ".join(f'{name}="{value}"' for name, value in labels.items()) for labels in alerts)
        samples = [{"labels": f"{{{selector}}}", "value": 1} for selector in selectors]
        query = 'max without (alertstate, severity) (ALERTS{alertstate="firing"})'
        checks.append({"expr": query, "eval_time": f"{minute}m", "exp_samples": samples})
    test = {"interval": "1m", "input_series": list(input_series(changes)), "promql_expr_test": checks}
    (folder / "rules.json").write_text(json.dumps({"groups": [{"name": "davit", "rules": list(rules.values())}]}))
    (folder / "test.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": [test]}))
    run("promtool", "test", "rules", folder / "test.json")


@pytest.mark.parametrize("story", STORIES.values(), ids=STORIES)
def test_a_fault_fires_its_own_alert_and_no_other(story, rules, tmp_path):
    firing = [{"alertname": story.alert, "job": JOB, **story.labels}]
    expected = {story.fires_at - 1: [], story.fires_at: firing, story.fires_at + 10: firing}
    play(tmp_path, rules, story.changes, expected)
    quoted = re.findall(r"\$labels\.(\w+)", json.dumps(rules[story.alert]["annotations"]))
    assert set(quoted) == story.labels.keys()


@pytest.mark.parametrize("changes", HARMLESS.values(), ids=HARMLESS)
def test_what_is_harmless_fires_nothing(changes, rules, tmp_path):
    play(tmp_path, rules, changes, {minute: [] for minute in range(60)})


def test_an_alert_about_one_event_clears_by_itself(rules, tmp_path):
    changes = {
        key: values for story in STORIES.values() if story.fires_at == 20 for key, values in story.changes.items()
    }
    play(tmp_path, rules, changes, {36: []})


def test_every_alert_has_a_story_and_a_line_in_the_docs(rules):
    documented = re.findall(r"^\| `(Davit\w+)` \| (\w+) \|", (ROOT / "docs/helm.md").read_text(), re.MULTILINE)
    assert rules.keys() == {story.alert for story in STORIES.values()}
    assert dict(documented) == {name: rule["labels"]["severity"] for name, rule in rules.items()}


def test_the_rule_file_works_without_the_chart():
    run("promtool", "check", "rules", "--lint-fatal", CHART / "files/alerts.yaml")

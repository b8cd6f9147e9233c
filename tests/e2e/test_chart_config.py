"""The chart's checks of `config`, and that they agree with Davit's own. Needs no cluster.

When Davit gains a key, a provider or a setting, a test here fails until the lists in deploy/chart/files have it too.
"""

import json
import re

import pytest
import yaml

from harness import DAVIT, ROOT, run
from harness.chart import CHART, notes, of_kind, only, refusal, render
from harness.configured import toml

TABLES = yaml.safe_load((CHART / "files/config-keys.yaml").read_text())
PROVIDERS = yaml.safe_load((CHART / "files/providers.yaml").read_text())
NODE = '[[node]]\nname = "a"\nprovider = "sim"\n'
AUTOSCALER = '[[autoscaler]]\nprovider = "sim"\nlisten = ":8086"\ncert = "c"\nkey = "k"\nclient_ca = "a"\n'

# For each table, a file that ends inside it.
OPENINGS = {
    "file": "",
    "budget": "[budget]\n",
    "node": "[[node]]\n",
    "autoscaler": "[[autoscaler]]\n",
    "grants": "[[node]]\n[node.grants]\n",
    "endpoint": "[[node]]\n[node.grants.endpoints.api]\n",
    "limits": "[[node]]\n[node.limits]\n",
}


@pytest.fixture
def davit_says(tmp_path):
    """Davit's message about a faulty file. It stops at the fault, so it looks for no cluster."""

    def check(config):
        (tmp_path / "davit.toml").write_text(config)
        options = ["--config", tmp_path / "davit.toml", "--kubeconfig", tmp_path / "absent"]
        result = run(DAVIT, "check", *options, check=False)
        assert result.returncode != 0
        assert result.stdout == "", "Davit took the file"
        return result.stderr

    return check


MISTAKES = [
    (NODE + 'namespace = ["a"]', "config.node[a] has no key `namespace` (did you mean `namespaces`?)"),
    ('[defaults]\nnamespace = ["a"]\n' + NODE, "config.defaults has no key `namespace`"),
    ('namespaces = ["a"]\n' + NODE, "config has no key `namespaces`"),
    (NODE + '[node.limits]\nnamespaces = ["a"]', "config.node[a].limits has no key `namespaces`"),
    (NODE + 'namespaces = "a"', "config.node[a].namespaces must be a list"),
    (NODE + 'namespaces = [""]', "`` is not a valid name"),
    (NODE + 'namespaces = ["a,b"]', "`a,b` is not a valid name"),
    (NODE + "prot = 1", "(did you mean `port`?)"),
    (NODE + "port = 70000", "config.node[a].port must be a number up to 65535"),
    (NODE + 'disable_taint = "true"', "must be true or false"),
    (NODE + 'allow = ["hostPath"]', "config.node[a].allow[1] cannot be `hostPath`"),
    (NODE + 'taints = ["team=a"]', 'must be "KEY=VALUE:EFFECT"'),
    (NODE + 'taints = [{ key = "a", vaule = "b", effect = "NoSchedule" }]', 'must be "KEY=VALUE:EFFECT"'),
    (NODE + 'labels = { example.team = "a" }', "a key that holds a dot needs quotes"),
    (NODE + "limits = { memory_mib = 0 }", "must be a whole number above 0"),
    (NODE + '[node.grants.endpoints.api]\norign = "x"', "config.node[a].grants.endpoints.api has no key `orign`"),
    (NODE.replace('"sim"', '"simm"'), "no provider named `simm` is bundled (did you mean `sim`?)"),
    (AUTOSCALER.replace('"sim"', '"simm"'), "config.autoscaler[1]: no provider named `simm`"),
    (NODE.replace('"a"', '"Team_A"'), "`Team_A` is not a valid name"),
    (NODE.replace("[[node]]", "[node]"), "config.node must be a list"),
    (NODE.replace("[[node]]", "[[nodes]]"), "(did you mean `node`?)"),
    ('[[node]]\nprovider = "sim"', "needs a name"),
    ('[[node]]\nname = "a"', "config.node[a] needs a `provider`"),
    (NODE + NODE + "port = 1", "two nodes have this name"),
    (NODE + NODE.replace('"a"', '"b"'), "config.node[b] has port 10250, as has node a"),
    (NODE + "port = ", "not valid TOML"),
    ("", "has no [[node]] table"),
]


@pytest.mark.parametrize(("config", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_what_davit_would_refuse_fails_the_install(config, message, davit_says):
    assert message in refusal({"config": config})
    assert "davit.toml" in davit_says(config)


def test_an_unknown_setting_fails_the_install_without_showing_its_value():
    message = refusal({"config": '[defaults.settings]\nsokcet = "hunter2"\n' + NODE.replace("sim", "podman")})
    assert "provider podman has no setting `sokcet` (did you mean `socket`?)" in message
    assert "hunter2" not in message


def test_a_node_may_not_take_the_port_of_the_metrics():
    assert "which is metricsPort" in refusal({"config": NODE + "port = 9090"})


@pytest.mark.parametrize(
    "config",
    [
        "node = []",
        "\ufeff" + NODE.replace("\n", "\r\n"),
        'node = [{ name = 7, provider = " Mock ", port = "0" }, { name = "b", provider = "sim", port = 0 }]',
        NODE + 'listen = "10.0.0.1"\n' + NODE.replace('"a"', '"b"') + 'listen = "10.0.0.2"',
        NODE + 'allow = ["HOST_PATH"]\nos = "Linux"\ncapacity = { cpu = 0.5, "nvidia.com/gpu" = 2 }',
        NODE + 'taints = ["a:noschedule", { key = "b", effect = "NoExecute" }]\nsettings = { Boot_Seconds = 1 }',
        NODE
        + 'settings = { pw = "x" }\n[node.grants.endpoints.a.credential]\nkind = "basic"\nsettings.password = "pw"',
        NODE.replace('"sim"', '"oci://registry.example/cloud:1"') + "settings = { anything = true }",
    ],
)
def test_what_davit_would_take_installs(config):
    assert only("ConfigMap", render({"config": config, "configStorage": "ConfigMap"}))["data"]["davit.toml"] == config


def test_the_examples_in_the_docs_install():
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/helm.md").read_text(), re.DOTALL)
    assert examples
    for values in examples:
        assert of_kind("Deployment", render(values))


def test_providers_and_keys_that_the_chart_cannot_know_can_be_let_through():
    mine = NODE.replace("sim", "mine")
    assert render({"config": mine, "env": [{"name": "DAVIT_PROVIDERS", "value": "/providers"}]})
    assert render({"config": mine + "newer = 1", "validateConfig": False})
    assert "not a valid name" in refusal({"config": mine + 'namespaces = [""]', "validateConfig": False})


def test_the_notes_warn_of_an_autoscaler_on_several_replicas():
    assert "[[autoscaler]]" in notes({"config": AUTOSCALER})
    assert "[[autoscaler]]" not in notes({"config": AUTOSCALER, "replicaCount": 1})


def test_two_hundred_nodes_each_get_their_rights():
    nodes = [{"name": f"n{at}", "provider": "sim", "port": 20000 + at, "namespaces": [f"n{at}"]} for at in range(200)]
    roles = of_kind("Role", render({"config": toml(*nodes)}))
    assert {role["metadata"]["namespace"] for role in roles} >= {node["name"] for node in nodes}


@pytest.mark.parametrize("table", TABLES)
def test_the_chart_knows_the_keys_that_davit_does(table, davit_says):
    expected = davit_says(OPENINGS[table] + "zzzz = 1").split("expected")[1]
    assert set(TABLES[table]) == set(re.findall(r"`(\w+)`", expected))


def examples_that_do_not_fit(kind):
    """TOML values that the chart refuses for a key of this type."""
    if isinstance(kind, dict):
        form, inner = next(iter(kind.items()))
        if form == "list":
            return ['"a"', "{}", *(f"[{example}]" for example in examples_that_do_not_fit(inner))]
        if form == "map":
            return ['"a"', *(f"{{ cpu = {example} }}" for example in examples_that_do_not_fit(inner))]
        return ['"zzzz"', "true"]
    return {
        "text": ["1", "true", '["a"]', "{}"],
        "boolean": ['"true"', "1"],
        "count": ['"1"', "0", "1.5"],
        "value": ['["a"]', "{}"],
        "taint": ['"a"', "{}"],
        "unchecked": [],
    }[kind]


@pytest.mark.parametrize("table", TABLES)
def test_davit_takes_no_type_that_the_chart_refuses(table, davit_says):
    line = OPENINGS[table].count("\n") + 1
    for key, kind in TABLES[table].items():
        for example in examples_that_do_not_fit(kind):
            assert f"davit.toml:{line}:" in davit_says(f"{OPENINGS[table]}{key} = {example}"), (key, example)


def test_the_chart_knows_the_words_that_davit_does(davit_says):
    for key, kind in TABLES["node"].items():
        is_list = isinstance(kind, dict) and "list" in kind
        entry = kind["list"] if is_list else kind
        if isinstance(entry, dict) and "words" in entry:
            advice = davit_says(f"[[node]]\n{key} = {json.dumps(['zzzz'] if is_list else 'zzzz')}").split("; use ")[1]
            assert set(entry["words"]) == set(re.findall(r"[\w-]+", advice)) - {"or"}, key


def inspect(provider):
    return json.loads(run(DAVIT, "inspect", provider, "--output=json").stdout)


def test_the_chart_knows_the_bundled_providers_and_their_settings():
    bundled = [line.split()[0] for line in run(DAVIT, "providers").stdout.splitlines()]
    assert sorted(PROVIDERS["settings"]) == sorted(bundled)
    for provider in bundled:
        names = [name for setting in inspect(provider)["settings"] for name in (setting["name"], *setting["aliases"])]
        assert sorted(PROVIDERS["settings"][provider]) == sorted(names), provider
    for alias, provider in PROVIDERS["aliases"].items():
        assert inspect(alias)["name"] == provider

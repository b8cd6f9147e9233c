"""`davit check` on the kubernetes provider's remote account and settings. One cluster plays both parts."""

import pytest

from harness import DAVIT, NODE_IP, config_map, run, unique, wait_for

EVERY_VERB = ["create", "get", "list", "patch", "update", "delete"]


@pytest.fixture
def check(cluster):
    def check(kubeconfig=cluster.kubeconfig, **settings):
        settings = {"kubeconfig": kubeconfig, "fit_check": "false", **settings}
        flags = [f"--set={name}={value}" for name, value in settings.items()]
        flags += ["--provider=kubernetes", f"--node-ip={NODE_IP}", f"--kubeconfig={cluster.kubeconfig}"]
        result = run(DAVIT, "check", *flags, check=False)
        assert result.returncode == ("FAIL" in result.stdout), result.stderr
        return result.stdout

    return check


def account(cluster, ns, verbs, resources=("pods", "secrets", "configmaps"), cluster_wide=False):
    """The kubeconfig of a new account with these rights, once they are in force."""
    name, scope = unique("account"), "cluster" if cluster_wide else ""
    kubeconfig = cluster.service_account_kubeconfig(ns.name, name)
    ns.kubectl("create", f"{scope}role", name, f"--verb={','.join(verbs)}", f"--resource={','.join(resources)}")
    ns.kubectl("create", f"{scope}rolebinding", name, f"--{scope}role={name}", f"--serviceaccount={ns.name}:{name}")
    question = ("auth", "can-i", "list", "pods", f"--as=system:serviceaccount:{ns.name}:{name}")
    wait_for(lambda: ns.kubectl(*question, check=False).returncode == 0, "the account's rights")
    return kubeconfig


def test_each_missing_right_is_named_and_nothing_is_changed(cluster, ns, check):
    ns.create(config_map("davit-check", {"kept": "yes"}))
    report = check(account(cluster, ns, EVERY_VERB), script="true")
    assert "FAIL" not in report
    assert "WARN" not in report
    assert ns.pods() + ns.api.items("secrets") == []
    assert ns.api.get("configmaps", "davit-check")["data"] == {"kept": "yes"}

    assert "may not create pods, patch pods, delete pods, create secrets" in check(
        account(cluster, ns, ["get", "list"])
    )
    no_deleting = account(cluster, ns, EVERY_VERB[:-1])
    assert f"may not delete pods, delete secrets in namespace {ns.name};" in check(no_deleting)


def test_a_missing_namespace_fails_unless_it_can_be_made(cluster, ns, check):
    absent = unique("absent")
    assert f"WARN  backend      remote namespace {absent} does not exist" in check(namespace=absent)
    assert cluster.api.get("namespaces", absent) == {}
    report = check(account(cluster, ns, EVERY_VERB, cluster_wide=True), namespace=absent)
    assert f"FAIL  backend      remote namespace {absent} does not exist and cannot be made" in report


def test_a_missing_script_or_a_malformed_placement_fails(ns, check):
    ns.create(config_map("scripts", {"start": "true"}))
    assert "FAIL" not in check(namespace=ns.name, script_config_map="scripts/start", tolerations="a.io/b")
    for setting, words in [
        ({"script_config_map": "absent"}, "ConfigMap absent does not exist"),
        ({"script_config_map": "scripts/other"}, "has no such key"),
        ({"tolerations": "a.io/b=c:NoSchedule"}, "keys alone"),
        ({"node_selector": "a b=c d"}, "valid Kubernetes labels"),
    ]:
        assert words in check(namespace=ns.name, **setting).partition("FAIL")[2]


def test_what_would_refuse_a_plain_pod_is_a_warning(cluster, ns, check):
    assert "No remote node can ever fit" in check(namespace=ns.name, fit_check="true", default_memory="900Ti")
    cluster.kubectl("label", "namespace", ns.name, "pod-security.kubernetes.io/enforce=restricted")
    report = wait_for(lambda: "violates PodSecurity" in (said := check(namespace=ns.name)) and said, "the policy")
    assert "FAIL" not in report

"""The host's Azure credential. Every address here, the metadata service's too, is the fake's."""

import json

import pytest

from fakes.azure import Aci
from fakes.azure.arm import GROUP, REGION
from fakes.azure.identity import CLIENT, MANAGED_CLIENT, SUBSCRIPTION, TENANT
from harness import DAVIT, condition, pod, run, scratch, wait_for


@pytest.fixture
def aci():
    with Aci() as fake:
        yield fake


def file_with(content, encoding="utf-8"):
    path = scratch("azure") / "file"
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding=encoding)
    return path


@pytest.fixture
def check(aci, cluster):
    """Runs `davit check` with an auth file that holds the fake's addresses and nothing else."""

    def checked(*arguments, **env):
        addresses = file_with({"activeDirectoryEndpointUrl": aci.url, "resourceManagerEndpointUrl": aci.url})
        flags = ["--provider=aci", f"--kubeconfig={cluster.kubeconfig}", f"--set=metadata-url={aci.url}", *arguments]
        done = run(DAVIT, "check", "--node-name=n", *flags, env={"AZURE_AUTH_LOCATION": addresses} | env, check=False)
        return done.returncode, done.stdout + done.stderr

    return checked


PLACE = {"ACI_RESOURCE_GROUP": GROUP, "ACI_REGION": REGION}
PRINCIPAL = PLACE | {"AZURE_TENANT_ID": TENANT, "AZURE_SUBSCRIPTION_ID": SUBSCRIPTION, "AZURE_CLIENT_ID": CLIENT}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_auth_file_as_powershell_saves_it(aci, check, encoding):
    status, output = check(**PLACE, AZURE_AUTH_LOCATION=aci.identity.auth_file(aci.url, encoding=encoding))
    assert (status, aci.identity.issued) == (0, ["secret"]), output


def test_variables_give_a_service_principal_or_workload_identity(aci, check):
    assert check(**PRINCIPAL, AZURE_CLIENT_SECRET=aci.identity.secret)[0] == 0
    assert check(**PRINCIPAL, AZURE_FEDERATED_TOKEN_FILE=file_with(aci.identity.assertion + "\n"))[0] == 0
    assert aci.identity.issued == ["secret", "federated"]


def test_managed_identity_is_opt_in_and_azure_json_can_opt(aci, check):
    status, output = check(**PRINCIPAL)
    assert (status != 0, "no Azure credential" in output, aci.identity.issued) == (True, True, [])

    cluster_file = {"aadClientId": "msi", "aadClientSecret": "msi", "userAssignedIdentityID": MANAGED_CLIENT}
    cluster_file |= {"subscriptionId": SUBSCRIPTION, "resourceGroup": GROUP, "location": REGION}
    status, output = check(AKS_CREDENTIAL_LOCATION=file_with(cluster_file))
    assert (status, aci.identity.issued) == (0, ["managed"]), output


def test_mistakes_are_named_and_the_secret_is_not(aci, check):
    wrong = PRINCIPAL | {"AZURE_CLIENT_SECRET": "the-wrong-secret"}
    right = PRINCIPAL | {"AZURE_CLIENT_SECRET": aci.identity.secret}
    for env, cause in [
        (wrong, "AADSTS7000215"),
        (right | {"ACI_RESOURCE_GROUP": "typo"}, "Resource group 'typo' could not be found"),
        (wrong | {"ACI_REGION": ""}, "`region`"),
        (wrong | {"AKS_CREDENTIAL_LOCATION": file_with('{"aadClientSecret": the-wrong-secret}')}, "line 1"),
    ]:
        status, output = check(**env)
        assert status != 0 and cause in output and env["AZURE_CLIENT_SECRET"] not in output, output


def test_an_expired_credential_shows_as_that_and_work_resumes_once_it_is_replaced(aci, cluster, ns, davit):
    file = aci.identity.auth_file(aci.url)
    node = davit("aci", env=PLACE | {"AZURE_AUTH_LOCATION": file})
    ns.create(pod("before", node.node))
    ns.wait_ready("before")

    aci.identity.expire_secret()
    ns.create(pod("during", node.node))
    wait_for(lambda: any("keys are expired" in event["message"] for event in ns.events("during")), "the pod's event")
    wait_for(lambda: "keys are expired" in condition(cluster.node(node.node), "BackendUnavailable")["message"])
    assert cluster.node_ready(node.node)

    aci.identity.auth_file(aci.url, file)
    wait_for(lambda: condition(cluster.node(node.node), "BackendUnavailable")["status"] == "False", "the node to open")
    ns.wait_ready("during")
    ns.wait_ready("before")
    assert [group.puts for group in aci.resources()] == [1, 1]

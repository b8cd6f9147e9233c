"""Keeps the Azure fakes honest: Microsoft's SDKs must be able to drive them, and the spec checks must bite."""

import json

import pytest
from azure.batch import models as batch_models
from azure.core.exceptions import ClientAuthenticationError, HttpResponseError, ResourceNotFoundError
from azure.identity import ClientAssertionCredential, ManagedIdentityCredential
from azure.mgmt.containerinstance import models

from fakes.azure import Aci, Batch, Fault, Mesh, sdk, swagger
from fakes.azure.arm import GROUP, REGION
from fakes.azure.batch import POOL
from fakes.azure.identity import CLIENT, MANAGED_CLIENT, TENANT
from harness import wait_for

ARM_SCOPE = "https://management.azure.com/.default"


def group(cpu_limit=1.0):
    resources = models.ResourceRequirements(
        requests=models.ResourceRequests(cpu=1, memory_in_gb=1), limits=models.ResourceLimits(cpu=cpu_limit)
    )
    variable = models.EnvironmentVariable(name="KEY", secure_value="hush")
    main = models.Container(name="main", image="alpine", resources=resources, environment_variables=[variable])
    return models.ContainerGroup(location=REGION, os_type="Linux", containers=[main])


def spec_of(service):
    return swagger.load(service.SPEC) or pytest.skip("not run: DAVIT_SPECS is not set")


def test_azure_identity_signs_in_all_three_ways(monkeypatch):
    with Aci() as aci:
        monkeypatch.setenv("AZURE_POD_IDENTITY_AUTHORITY_HOST", aci.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        for name in ("IDENTITY_ENDPOINT", "MSI_ENDPOINT", "AZURE_FEDERATED_TOKEN_FILE"):
            monkeypatch.delenv(name, raising=False)
        federated = ClientAssertionCredential(TENANT, CLIENT, lambda: aci.identity.assertion, **sdk.options(aci))
        for credential in (sdk.credential(aci), federated, ManagedIdentityCredential(client_id=MANAGED_CLIENT)):
            assert not aci.identity.refuses(f"Bearer {credential.get_token(ARM_SCOPE).token}", aci.audiences())
        assert aci.identity.issued == ["secret", "federated", "managed"]

        stale = sdk.credential(aci)
        aci.identity.expire_secret()
        with pytest.raises(ClientAuthenticationError, match="AADSTS7000222"):
            stale.get_token(ARM_SCOPE)


def test_the_aci_sdk_drives_the_fake():
    with Aci() as aci:
        client = sdk.aci_client(aci)
        groups = client.container_groups
        throttle = aci.inject(Fault("PUT", 429, "TooManyRequests", retry_after=1))
        pollers = [groups.begin_create_or_update(GROUP, f"g{number}", group()) for number in range(4)]
        assert [poller.result().instance_view.state for poller in pollers] == ["Running"] * 4
        assert throttle.hits

        listed = list(groups.list_by_resource_group(GROUP))
        assert [(entry.name, entry.instance_view) for entry in listed] == [(f"g{n}", None) for n in range(4)]
        assert listed[0].containers[0].environment_variables[0].secure_value is None
        aci.write(aci.resources()[0], "one", "two")
        assert client.containers.list_logs(GROUP, "g0", "main", tail=1).content == "two\n"
        assert client.containers.attach(GROUP, "g0", "main").web_socket_uri.startswith("ws://127.0.0.1")
        assert {usage.name.value: usage.limit for usage in client.location.list_usage(REGION)} == aci.quota
        with pytest.raises(HttpResponseError, match="ContainerLimitGreaterThanContainerGroupTotalRequest"):
            groups.begin_create_or_update(GROUP, "greedy", group(cpu_limit=2))

        groups.stop(GROUP, "g0")
        assert groups.get(GROUP, "g0").instance_view.state == "Stopped"
        groups.begin_delete(GROUP, "g0", polling=False)
        wait_for(lambda: len(aci.resources()) == 3, "the group to go")
        with pytest.raises(ResourceNotFoundError):
            groups.get(GROUP, "g0")


def test_the_batch_sdk_drives_the_fake(podman):
    with Batch(podman) as batch:
        client = sdk.batch_client(batch)
        assert client.pool.get(POOL).state == batch_models.PoolState.active
        client.job.add(batch_models.JobAddParameter(id="j", pool_info=batch_models.PoolInformation(pool_id=POOL)))
        for code in range(4):
            line = f"/bin/sh -c 'echo hello; exit {code}'"
            client.task.add("j", batch_models.TaskAddParameter(id=f"t{code}", command_line=line))
        with pytest.raises(batch_models.BatchErrorException) as refusal:
            client.task.add("j", batch_models.TaskAddParameter(id="T0", command_line="true"))
        assert refusal.value.error.code == "TaskExists"

        wait_for(lambda: [t.execution_info.exit_code for t in client.task.list("j")] == [0, 1, 2, 3], "exit codes")
        part = batch_models.FileGetFromTaskOptions(ocp_range="bytes=1-3")
        assert b"".join(client.file.get_from_task("j", "t0", "stdout.txt", part)) == b"ell"
        client.task.delete("j", "t0")
        assert len(batch.tasks()) == 3


def test_the_spec_check_refuses_what_the_spec_does_not_allow():
    spec = spec_of(Aci)
    path = "/subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerInstance/containerGroups/x"

    def errors(**changes):
        body = {"properties": {"osType": "Linux", "containers": []} | changes}
        return " ".join(spec.request_errors("PUT", path, {"api-version": Aci.API_VERSION}, body))

    assert errors() == ""
    assert "restartpolicy" in errors(restartpolicy="Never")
    assert "Sometimes" in errors(restartPolicy="Sometimes")
    assert "provisioningState" in errors(provisioningState="Succeeded")
    assert "'resources' is a required" in errors(containers=[{"name": "a", "properties": {"image": "b"}}])
    assert spec.reply_errors("GET", path, 202, b"") == ["the spec has no status 202"]


def test_the_spec_check_accepts_microsofts_own_mesh_examples():
    spec = spec_of(Mesh)
    for kind in ("networks", "applications", "gateways"):
        file = swagger.specs_folder() / Mesh.SPEC.replace("servicefabricmesh", f"examples/{kind}/create_update")
        parameters = json.loads(file.read_text())["parameters"]
        body = next(value for value in parameters.values() if isinstance(value, dict))
        path = f"/subscriptions/s/resourceGroups/g/providers/Microsoft.ServiceFabricMesh/{kind}/x"
        assert spec.request_errors("PUT", path, {"api-version": Mesh.API_VERSION}, body) == []

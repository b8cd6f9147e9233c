"""The sfmesh provider, between a real API server and a fake of Service Fabric Mesh."""

import json

import pytest

from fakes.azure import Fault, Mesh
from fakes.azure.arm import REGION
from fakes.azure.mesh import ADDRESS, MESH, service_of
from harness import container, container_status, pod, wait_for


@pytest.fixture
def mesh():
    with Mesh() as fake:
        yield fake


def application_of(mesh, created):
    return wait_for(lambda: mesh.of_pod(created, "applications")[0], "the pod's application")


def test_a_pod_from_create_to_nothing_left(mesh, ns, davit):
    node = davit("sfmesh", env=mesh.environment())
    unclear = mesh.inject(Fault("PUT .*/applications/", 503, works=True))
    main = container("serve", ports=[{"containerPort": 80}])
    ns.kubectl("create", "-f-", stdin=json.dumps(pod("web", node.node, main, restartPolicy="OnFailure")))
    ns.kubectl("wait", "--for=condition=Ready", "--timeout=90s", "pod/web")
    application = application_of(mesh, ns.wait_pod("web", lambda p: p["status"]["podIP"] == ADDRESS))
    assert unclear.hits and [resource.puts for resource in mesh.resources()] == [1, 1, 1]

    application.instances["main"].lines = [("", f"line {number}") for number in range(150)]
    assert ns.kubectl("logs", "web").stdout.count("\n") == 150
    assert ns.kubectl("logs", "--tail=1", "web").stdout == "line 149\n"

    ns.kubectl("set", "image", "pod/web", "main=app:2")
    wait_for(lambda: application_of(mesh, ns.pod("web")).puts == 2, "the update")
    application = application_of(mesh, ns.pod("web"))
    service = service_of(application)["properties"]
    assert service["codePackages"][0]["image"] == "app:2"
    assert service["networkRefs"][0]["name"] == mesh.resources("networks")[0].id

    mesh.finish(application, 0)
    assert container_status(ns.wait_phase("web", "Succeeded"))["state"]["terminated"]["exitCode"] == 0
    wait_for(lambda: not mesh.resources("applications"), "the container that Mesh restarted to be stopped")
    ns.kubectl("delete", "pod", "web", "--timeout=90s")
    wait_for(lambda: not mesh.resources(), "nothing to be left")


def test_old_applications_are_adopted_and_half_made_ones_leave_nothing(mesh, ns, davit):
    name = f"{ns.name}-node"
    old = ns.create(pod("old", name))
    network = {"location": REGION, "properties": {"kind": "Local"}}
    mesh.add("networks", "old", network).ready_at = 0
    package = {"name": "main", "image": old["spec"]["containers"][0]["image"]}
    package["resources"] = {"requests": {"cpu": 1, "memoryInGB": 1}}
    service = {"osType": "Linux", "codePackages": [package], "networkRefs": [{"name": f"{MESH}/networks/old"}]}
    tags = {"UID": old["metadata"]["uid"], "NodeName": name, "CreationTimestamp": "2018-05-30 17:02:49 +0000 UTC"}
    services = [{"name": "old-service", "properties": service}]
    adopted = mesh.add("applications", "old", {"location": REGION, "tags": tags, "properties": {"services": services}})
    strangers = [mesh.add("networks", f"stranger-{number}", network) for number in range(4)]
    remnant = {"UID": "gone", "NodeName": name, "ClusterName": "this", "DavitAttempt": "0"}
    mesh.add("networks", "remnant", network | {"tags": remnant})

    refusals = mesh.inject(Fault("PUT .*/applications/.*-half-", 409, "QuotaExceeded", times=1000))
    davit("sfmesh", name=name, env=mesh.environment(), args=["--cluster-id=this", "--sweep-interval=2s"])
    ns.create(pod("half", name))
    assert container_status(ns.wait_ready("old"))["state"]["running"]["startedAt"] == "2018-05-30T17:02:49Z"
    adopted.fate = "Failed"
    assert "could not be downloaded" in ns.wait_phase("old", "Failed")["status"]["message"]
    wait_for(lambda: refusals.hits, "the half-made pod's application to be refused")
    assert adopted.puts == 1

    ns.kubectl("delete", "pods", "--all", "--timeout=90s")
    wait_for(lambda: mesh.resources() == strangers, "only the strangers' networks to be left")

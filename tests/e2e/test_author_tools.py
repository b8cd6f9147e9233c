"""`davit translate`, and `davit test` with `--record` and `--contract`."""

import base64
import codecs
import json

import pytest
import yaml

from fakes.azure import Aci, Batch, Mesh
from harness import DAVIT, container, deployment, job, pod, run, secret
from harness.claims import AT_DATA, claimed
from harness.davit import contract
from harness.images import BUSYBOX

PASSWORD = "hunter2-hunter2"
AZURE = ["--set=resource-group=g", "--set=region=westus"]
USES_A_SECRET = container(
    "login $(PASSWORD)", env=[{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}]
)


@pytest.mark.parametrize(
    ("provider", "settings", "request_part"),
    [
        ("podman", [], "/libpod/containers/create"),
        ("aci", AZURE, "/containerGroups/"),
        ("sfmesh", AZURE, "/applications/"),
        ("azure-batch", ["--set=pool=p", "--set=account=a", "--set=region=westus"], "/tasks"),
        ("kubernetes", [], "POST https://cluster.example/api/v1/namespaces/default/pods"),
        ("nomad", [], "/v1/jobs"),
    ],
)
def test_translate_shows_the_requests_and_no_secret(tmp_path, provider, settings, request_part):
    manifests = [secret("db", {"password": PASSWORD}), {"kind": "Service"}, deployment("web", "node", USES_A_SECRET)]
    (tmp_path / "app.yaml").write_bytes(codecs.BOM_UTF8 + yaml.safe_dump_all(manifests, line_break="\r\n").encode())
    printed = run(DAVIT, "translate", provider, tmp_path / "app.yaml", *settings).stdout
    assert printed.startswith("# Deployment web\n")
    assert request_part in printed
    assert PASSWORD not in printed and base64.b64encode(PASSWORD.encode()).decode() not in printed


def test_translate_follows_a_claim_to_its_volume_in_the_manifests():
    spec = {"claimRef": {"name": "c"}, "capacity": {"storage": 1}, "nfs": {"server": "files.test", "path": "/export"}}
    volume = {"kind": "PersistentVolume", "metadata": {"name": "v"}, "spec": spec}
    listed = {
        "kind": "List",
        "items": [volume, pod("p", "node", container(volumeMounts=AT_DATA), volumes=[claimed("c")])],
    }
    assert "files.test:/export" in run(DAVIT, "translate", "podman", "-", stdin=json.dumps(listed)).stdout


def test_translate_goes_on_past_a_pod_that_would_be_refused():
    stored = pod("stored", "node", container(volumeMounts=AT_DATA), volumes=[claimed("c")])
    listed = {"kind": "List", "items": [stored, job("once", "node", USES_A_SECRET)]}
    result = run(DAVIT, "translate", "podman", "-", stdin=json.dumps(listed), check=False)
    refused, translated = result.stdout.split("# Job once\n")
    assert result.returncode == 1
    assert "persistentVolumeClaim" in refused and "POST" not in refused
    assert '"login [Secret db/password]"' in translated
    assert "# The manifests lack Secret db" in translated


def test_a_recording_replays_with_no_backend_and_holds_no_secret(tmp_path, podman):
    env = [{"name": "PASSWORD", "value": {"secret": PASSWORD}}]
    steps = [
        {"call": "workloads.create"},
        {"call": "containers.start", "with": {"container": {"image": BUSYBOX, "env": env}}},
        {"call": "exec.run", "with": {"command": ["sh", "-c", "cat; exit 3"], "stdin": "typed"}},
        {"call": "workloads.delete"},
    ]
    calls, recording = tmp_path / "calls.yaml", tmp_path / "recording.yaml"
    calls.write_text(yaml.safe_dump({"steps": steps}))
    command = [DAVIT, "test", "podman", calls, "--record", recording, f"--set=socket={podman.socket}"]
    assert run(*command).stdout.endswith("1 passed, 0 failed\n")

    executed = yaml.safe_load(recording.read_text())["steps"][2]
    assert (executed["result"], executed["output"]["stdout"]) == (3, "typed")
    assert PASSWORD not in recording.read_text()
    assert "exists" in run(*command, check=False).stderr
    recording.write_text(recording.read_text().replace(str(podman.socket), str(tmp_path / "absent.sock")))
    run(DAVIT, "test", "podman", recording)


def test_podman_keeps_the_contract(podman):
    printed = contract("podman", {"socket": podman.socket}, "--allow=host-path,host-namespaces,privileged")
    assert "ok   only its own cluster and node list a workload" in printed
    assert "ok   feature volume.sub-path" in printed
    assert "ok   a volume's data outlives its pod" in printed
    assert not [entry for entry in podman.listing("volumes/json") if "contract" in entry["Labels"].values()]
    assert not [entry for entry in podman.pods() if entry["Labels"].get("davit.dev/node") == "contract"]


def test_sim_keeps_the_contract():
    assert "ok   a repeated create or start changes nothing" in contract("sim", {})


@pytest.mark.parametrize(("provider", "fake"), [("aci", Aci), ("sfmesh", Mesh)])
def test_a_cloud_provider_keeps_the_contract_with_its_fake(provider, fake):
    with fake() as cloud:
        printed = contract(provider, {}, "--simulated", env=cloud.environment())
    assert "ok   a failure is never reported as absence" in printed


def test_azure_batch_keeps_the_contract_with_its_fake(podman):
    with Batch(podman) as batch:
        printed = contract("azure-batch", {"pause-image": BUSYBOX}, env=batch.environment())
    assert "ok   an exit code is reported" in printed


def test_a_broken_promise_fails_the_contract():
    with Aci() as cloud:
        result = run(DAVIT, "test", "--contract", "aci", "--timeout=1", env=cloud.environment(), check=False)
        assert (result.returncode, cloud.resources()) == (1, [])
    assert "FAIL an exit code is reported" in result.stdout

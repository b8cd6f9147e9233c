"""`davit translate`, and `davit test` with `--record` and `--contract`."""

import base64
import codecs
import json
import time

import pytest
import yaml

from fakes.azure import Aci, Batch, Mesh
from harness import DAVIT, ROOT, container, deployment, job, pod, run, secret
from harness.claims import AT_DATA, claimed
from harness.davit import contract
from harness.images import BUSYBOX
from harness.proxy import FaultyProxy
from isolation.fleet import request

ROGUE = ROOT / "target/test-guests/rogue.wasm"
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


@pytest.mark.parametrize(
    ("step", "shown", "hint", "reply"),
    [
        (request("/things"), "GET https://api.example/things", "got a 404", "json"),
        ({"ssh": {"endpoint": "login", "run": ["id", "it's"]}}, "RUN id 'it'\\''s'", "printed nothing", "stdout"),
    ],
)
def test_translate_says_how_to_answer_a_request_that_got_nothing(tmp_path, step, shown, hint, reply):
    wanted = [{"name": "api", "origin": "https://api.example"}, {"name": "login", "origin": "ssh://ada@login.example"}]
    manifest = json.dumps(pod("p", "node", metadata={"annotations": {"fault": "steps", "steps": json.dumps([step])}}))
    command = [DAVIT, "translate", ROGUE, "-", f"--set=endpoints={json.dumps(wanted)}"]
    stopped = run(*command, stdin=manifest, check=False).stdout
    assert f"\n{shown}\n" in stopped
    assert f"the last request {hint}" in stopped

    (tmp_path / "answers.yaml").write_text(stopped.split("`")[-2].replace(f"{reply}: …", f"{reply}: answered"))
    answered = run(*command, "--answers", tmp_path / "answers.yaml", stdin=manifest, check=False).stdout
    assert "answered" in answered and "Hint" not in answered


def test_a_recording_holds_the_granted_files_that_were_read(tmp_path):
    files = {tmp_path / "start.sh": "echo hello", tmp_path / "api.token": PASSWORD}
    for path, content in files.items():
        path.write_text(content)
    reader = {"metadata": {"annotations": {"steps": json.dumps([{"file": str(path)} for path in files])}}}
    scenario = {
        "settings": {"files": ",".join(map(str, files))},
        "pods": {"u": reader},
        "steps": [{"call": "logs.read", "with": {"id": {"uid": "u"}}}],
    }
    calls, recording = tmp_path / "calls.yaml", tmp_path / "recording.yaml"
    calls.write_text(yaml.safe_dump(scenario))
    run(DAVIT, "test", ROGUE, calls, "--record", recording, "--grant=requested")
    recorded = yaml.safe_load(recording.read_text())
    assert recorded["files"] == {f"{tmp_path}/start.sh": "echo hello", f"{tmp_path}/api.token": "REDACTED1"}
    assert recorded["steps"][0]["output"]["logs"] == '{"body":"echo hello"}\n{"body":"REDACTED1"}\n'


@pytest.mark.parametrize(("ending", "what"), [("", "a folder"), ("/*.pem", "a pattern")])
def test_only_single_files_can_be_granted(tmp_path, ending, what):
    result = run(
        DAVIT, "test", "--contract", ROGUE, f"--set=files={tmp_path}{ending}", "--grant=requested", check=False
    )
    assert f"is {what}, but a provider can be granted only single files" in result.stderr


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


def test_a_recording_waits_for_a_slow_backend_as_long_as_the_provider_does(tmp_path, podman):
    def hold_up_the_meter(request):
        if b" memory /" in request:
            held.append(request)
            time.sleep(0.5)
        return False

    held = []
    steps = [
        {"call": "workloads.create"},
        {"call": "containers.start", "with": {"container": {"image": BUSYBOX}}},
        {"call": "stats.read"},
        {"call": "workloads.delete"},
    ]
    calls, recording = tmp_path / "calls.yaml", tmp_path / "recording.yaml"
    calls.write_text(yaml.safe_dump({"steps": steps}))
    with FaultyProxy(podman.socket, hold_up_the_meter) as proxy:
        run(DAVIT, "test", "podman", calls, "--record", recording, f"--set=socket={proxy.path}")
    [[usage]] = yaml.safe_load(recording.read_text())["steps"][2]["result"]
    # Only the meter knows this figure.
    assert held and usage["rss-bytes"] is not None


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


def test_the_contract_allows_a_stopped_remnant_and_notices_a_stop_that_does_nothing():
    endpoints = json.dumps([{"name": "unused", "origin": "unix:/absent"}])
    options = [f"--set=endpoints={endpoints}", "--set=remnant=other", "--grant=requested", "--simulated"]
    printed = run(DAVIT, "test", "--contract", ROGUE, *options, check=False).stdout
    assert "ok   what was deleted is absent" in printed
    assert "FAIL what is stopped while it waits never starts" in printed

"""The command of docs/real-clouds.md, with fakes in place of a user's account."""

import base64
import json
import os
import pty
import re
import signal
import subprocess
import threading

import pytest

from fakes.azure import Aci, Batch, Fault
from fakes.azure.arm import REGION
from fakes.brightbox import CLIENTS, Brightbox
from harness import BUSYBOX, DAVIT, Davit, run, scratch, wait_for

HUSH = "hush-hush"


@pytest.fixture
def recording():
    return scratch("recording") / "contract.yaml"


def command(provider, recording, *options):
    return ["test", "--contract", provider, f"--record={recording}", *options]


def assert_replays_without_secrets(provider, recording, *secrets):
    """With no account, as a maintainer would replay it."""
    text = recording.read_text()
    decoded = [base64.b64decode(word).decode("latin1") for word in re.findall(r"\b(?:[A-Za-z0-9+/]{4}){3,}", text)]
    assert [secret for secret in (HUSH, *secrets) if secret in "".join([text, *decoded])] == []
    assert run(DAVIT, "test", provider, recording).stdout.endswith("1 passed, 0 failed\n")


def test_nothing_is_made_without_consent(recording):
    with Aci() as aci:
        done = run(DAVIT, *command("aci", recording), stdin="n\n", env=aci.environment(), check=False)
        assert (done.returncode, aci.seen("PUT"), recording.exists()) == (1, [], False)
    assert re.search(r"up to \d+ small pods", done.stderr)


def test_ctrl_c_during_a_create_leaves_nothing_but_a_recording(recording):
    with Aci() as aci:
        release = threading.Event()
        held = aci.inject(Fault("PUT", until=release))
        aci.inject(Fault("DELETE", 409, "ContainerGroupTransitioning"))
        with Davit(*command("aci", recording, "--yes"), env=aci.environment()) as davit:
            wait_for(lambda: held.hits, "the first create")
            davit.send_signal(signal.SIGINT)
            davit.wait_log("removing what the checks have made")
            davit.send_signal(signal.SIGINT)
            release.set()
            assert davit.process.wait(90) == 1
        assert (len(aci.seen("PUT")), aci.resources()) == (1, [])
    assert_replays_without_secrets("aci", recording)


def test_a_closed_terminal_leaves_nothing(recording):
    near, far = pty.openpty()
    with Aci() as aci:
        release = threading.Event()
        held = aci.inject(Fault("PUT", until=release))
        words = [DAVIT, *command("aci", recording, "--yes")]
        with subprocess.Popen(words, stdout=far, stderr=far, env=os.environ | aci.environment()) as davit:
            os.close(far)
            wait_for(lambda: held.hits, "the first create")
            os.close(near)
            davit.send_signal(signal.SIGHUP)
            release.set()
        assert (bool(aci.seen("DELETE")), aci.resources(), recording.exists()) == (True, [], True)


@pytest.mark.long
def test_aci_is_recorded_without_its_credentials_or_the_accounts_other_groups(recording):
    folder = recording.parent
    (folder / "token").write_text(f"{HUSH}-proxy")
    (folder / "ca.crt").write_text("authority")
    (folder / "workspace.json").write_text(json.dumps({"workspaceId": "id", "workspaceKey": HUSH}), encoding="utf-16")
    settings = {"vnet": "net", "subnet": "pods", "subnet-cidr": "10.1.0.0/24", "master-uri": "api.test"}
    settings |= {"kube-proxy-dir": folder, "log-analytics-file": folder / "workspace.json"}
    with Aci() as aci:
        main = {"image": "x", "resources": {"requests": {"cpu": 1, "memoryInGB": 1}}, "command": [f"{HUSH}-other"]}
        properties = {"osType": "Linux", "containers": [{"name": "main", "properties": main}]}
        other = aci.add("other", {"location": REGION, "properties": properties})
        options = ["--simulated", *(f"--set={key}={value}" for key, value in settings.items())]
        done = run(DAVIT, *command("aci", recording, *options), stdin="y\n", env=aci.environment(), timeout=300)
        assert aci.resources("containerGroups") == [other]
        assert 0 < len(aci.seen("PUT .*/containerGroups/")) <= int(re.search(r"up to (\d+)", done.stderr)[1])
        tokens = {request.headers["authorization"].split()[1] for request in aci.requests}
    assert "ok   the recording can be replayed" in done.stdout
    assert_replays_without_secrets("aci", recording, *tokens, HUSH.encode("utf-16-le").hex())


@pytest.mark.long
def test_azure_batch_is_recorded_with_its_logs(recording, podman):
    with Batch(podman) as batch:
        options = ["--yes", f"--image={BUSYBOX}", f"--set=pause-image={BUSYBOX}"]
        run(DAVIT, *command("azure-batch", recording, *options), env=batch.environment(), timeout=450)
        assert batch.tasks() == []
    assert "call: logs.read" in recording.read_text()
    assert_replays_without_secrets("azure-batch", recording)


def test_brightbox_gains_one_server_and_loses_only_that(recording):
    secret, user_data = CLIENTS["cli-fake1"][0], base64.b64encode(f"join {HUSH}".encode()).decode()
    env = {"BRIGHTBOX_CLIENT": "cli-fake1", "BRIGHTBOX_CLIENT_SECRET": secret}
    with Brightbox() as cloud:
        image, small = cloud.add_image("ubuntu"), cloud.add_type("small", cores=2, ram=2048, disk_size=30720)
        group = cloud.add("server_groups", name="workers")
        data = {"server_group": group["id"], "min": "0", "max": "2", "image": "ubuntu", "type": "small"}
        cloud.add("config_maps", name="workers.k8s.example", data=data | {"user_data": user_data})
        cloud.add("config_maps", name="database", data={"dsn": f"{HUSH}-other"})
        own = cloud.add_server([group], image, small)
        options = [f"--set=api-url={cloud.url}", "--set=cluster-name=k8s.example", "--yes"]

        mistaken = run(DAVIT, *command("brightbox", recording, *options, "--group=typo"), env=env, check=False)
        assert mistaken.returncode == 1 and group["id"] in mistaken.stderr
        with Davit(*command("brightbox", recording, *options, f"--group={group['id']}"), env=env) as davit:
            wait_for(lambda: cloud.settle() or not davit.running, "the checks to end")
            assert davit.process.returncode == 0, davit.log()
            assert "ok   a removed server leaves" in davit.log()
        assert (len(cloud.creates), cloud.members(group), cloud.misuse) == (1, [own], [])
    assert_replays_without_secrets("brightbox", recording, secret, user_data, *cloud.tokens)

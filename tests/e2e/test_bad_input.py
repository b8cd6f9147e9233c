"""Each mistake on the command line ends `davit run` with one message that names the cause and the fix."""

import json
import socket

import pytest

from harness import DAVIT, NODE_IP, PROVIDERS, free_port, run


@pytest.fixture
def refusal(cluster, davit):
    def start_and_read(*arguments, **options):
        node = davit(*arguments, ready=False, **options)
        assert node.process.wait(90) not in (0, 101), node.log()
        assert not cluster.node(node.node), "a Davit that cannot start registers no Node"
        _, message = node.log().split("davit: ")
        assert message.strip().count("\n") == 0, message
        return message

    return start_and_read


def test_a_missing_component(refusal, tmp_path):
    assert str(tmp_path / "absent.wasm") in refusal(tmp_path / "absent.wasm")


def test_a_misspelt_provider(refusal):
    message = refusal("podmn")
    assert "podmn" in message
    assert "podman" in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda _: b"", "empty"),
        (lambda _: b"<html>404</html>", "not WebAssembly"),
        (lambda _: b"\0asm\1\0\0\0", "not a component"),
        (lambda good: good[: len(good) // 2], "truncated"),
    ],
)
def test_an_invalid_component(refusal, tmp_path, content, cause):
    file = tmp_path / "bad.wasm"
    file.write_bytes(content((PROVIDERS / "sim.wasm").read_bytes()))
    message = refusal(file)
    assert str(file) in message
    assert cause in message


def test_a_misspelt_setting(refusal):
    message = refusal("podman", {"sokcet": "/run/x.sock"})
    assert "sokcet" in message
    assert "socket" in message


def test_an_unknown_setting_lists_the_known_ones(refusal):
    message = refusal("sim", {"colour": "red"})
    assert "colour" in message
    assert "groups" in message


def test_a_setting_of_the_wrong_type(refusal):
    assert "boot-seconds" in refusal("sim", {"boot-seconds": "soon"})


def test_a_missing_kubeconfig(refusal, tmp_path):
    assert str(tmp_path / "absent") in refusal(kubeconfig=tmp_path / "absent")


def test_an_unreachable_cluster(refusal, cluster, tmp_path):
    config = json.loads(cluster.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] = server = f"https://127.0.0.1:{free_port()}"
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    message = refusal(kubeconfig=tmp_path / "kubeconfig")
    assert server in message
    assert "kubeconfig" in message


def test_credentials_that_the_cluster_rejects(refusal, cluster):
    message = refusal(kubeconfig=cluster.kubeconfig_with("expired-token"))
    assert "credentials" in message
    assert "expired-token" not in message


def test_a_port_in_use(refusal):
    port = free_port()
    with socket.create_server((NODE_IP, port)):
        message = refusal(port=port)
    assert str(port) in message
    assert "--port" in message


@pytest.mark.parametrize(
    "line",
    [
        'port = "HUGE"',
        'os = "HUGE"',
        'node_ip = "HUGE"',
        'normal_events = "HUGE"',
        'namespaces = ["HUGE"]',
        'taints = ["HUGE"]',
        'labels = { a = "HUGE" }',
        'capacity = { "HUGE" = 1 }',
        '"HUGE" = 1',
        'provider = "HUGE"',
        'provider = "./HUGE.wasm"',
        'provider = "oci://HUGE"',
        'kubeconfig = "HUGE"',
        'settings = { "HUGE" = 1 }',
        'settings = { boot-seconds = "HUGE" }',
        'grants = { pod_networks = ["HUGE"] }',
    ],
)
def test_no_error_quotes_a_huge_value_whole(cluster, tmp_path, line):
    file = tmp_path / "davit.toml"
    for command, huge in [("check", "x" * 200_000), ("run", "two words " * 20_000)]:
        file.write_text(f'[defaults]\nprovider = "sim"\nport = 0\n[[node]]\nname = "n"\n{line}\n'.replace("HUGE", huge))
        result = run(DAVIT, command, "--config", file, "--kubeconfig", cluster.kubeconfig, check=False)
        said = result.stdout + result.stderr
        assert (result.returncode, str(file) in said, len(said) < 10_000) == (1, True, True), said[:2000]


def test_no_error_quotes_a_huge_flag_whole():
    result = run(DAVIT, "run", "--provider=sim", f"--port={'x' * 100_000}", check=False)
    assert result.returncode == 2
    assert "is not a port" in result.stderr
    assert len(result.stderr) < 2000

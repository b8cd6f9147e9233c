"""Who may use the kubelet API, its routes, and the protocols that 1.34's API server never sends to a node.

What kubectl sees of logs, exec, attach and port-forward is compared with a real kubelet in tests/parity.
"""

import base64
import json
import re
import socket
import ssl
import struct
import subprocess
import zlib
from pathlib import Path

import pytest
from websockets.exceptions import InvalidStatus
from websockets.frames import Frame, Opcode
from websockets.sync.client import connect

from harness import NODE_IP, Authority, container, pod, unique, wait_for
from parity.channels import RESULT, STDERR, STDOUT, V4, V5, ask_node, drain, messages

SCRIPT = {"sim.davit.dev/logs": "one\ntwo\nthree", "sim.davit.dev/cpu-millicores": "250"}


@pytest.fixture(scope="module")
def sim(cluster, module_davit, module_ns):
    """Signed in as the node itself, which may not read the ConfigMap that holds the cluster's client CA."""
    name = unique("node")
    davit = module_davit("sim", name=name, kubeconfig=cluster.node_kubeconfig(name))
    idle = {"sim.davit.dev/cpu-millicores": "0", "sim.davit.dev/memory-mib": "0"}
    module_ns.create(
        pod("busy", name, metadata={"annotations": SCRIPT}), pod("idle", name, metadata={"annotations": idle})
    )
    module_ns.wait_ready("busy")
    module_ns.wait_ready("idle")
    return davit


@pytest.fixture(scope="module")
def real(module_davit, module_ns, podman):
    davit = module_davit("podman", {"socket": podman.socket})
    module_ns.create(pod("real", davit.node, container("exec nc -ll -p 7000 -e cat")))
    module_ns.wait_ready("real")
    return davit


def client_tls(davit, identity=None):
    tls = davit.cluster.ca.client_context(identity or davit.cluster.admin)
    tls.check_hostname, tls.verify_mode, tls.maximum_version = False, ssl.CERT_NONE, ssl.TLSVersion.TLSv1_2
    return tls


def dial(davit, path, protocol=None, identity=None):
    tls, protocols = client_tls(davit, identity), [protocol] if protocol else None
    return connect(
        f"wss://{NODE_IP}:{davit.port}{path}", ssl=tls, subprotocols=protocols, open_timeout=60, close_timeout=1
    )


def grant(cluster, subject, verb, resource, **rule):
    name = unique("role")
    rules = [{"apiGroups": [""], "resources": [resource], "verbs": [verb], **rule}]
    cluster.api.create({"kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
    binding = {"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [subject]}
    cluster.api.create({"kind": "ClusterRoleBinding", "metadata": {"name": name}, **binding})


def test_callers_are_authenticated_and_authorised(cluster, sim, module_ns):
    def status(path, identity):
        return ask_node(cluster, sim.node, path, identity)[0]

    token, reader = cluster.token(module_ns.name, "scraper"), cluster.ca.issue("reader", ["readers"])
    grant(cluster, {"kind": "ServiceAccount", "namespace": module_ns.name, "name": "scraper"}, "get", "nodes/metrics")
    grant(cluster, {"kind": "Group", "name": "readers"}, "get", "nodes/proxy", resourceNames=[sim.node])
    grant(cluster, {"kind": "User", "name": "neighbour"}, "get", "nodes/proxy", resourceNames=["another-node"])
    forged = Authority("forger").issue("admin", ["system:masters"])
    for path in ("/pods", "/healthz", "/nothing", f"/containerLogs/{module_ns.name}/busy/main"):
        assert [status(path, who) for who in (None, "not-a-token", forged)] == [401] * 3
        assert [status(path, who) for who in (token, cluster.ca.issue("neighbour"))] == [403] * 2
    assert (status("/metrics/resource", token), status("/stats/summary", token)) == (200, 403)
    assert (status("/pods", reader), status("/nothing", reader)) == (200, 404)

    for path in (
        "exec/%s/busy/main?command=true&output=1",
        "attach/%s/busy/main?output=1",
        "portForward/%s/busy?port=1",
    ):
        with pytest.raises(InvalidStatus) as refused, dial(sim, "/" + path % module_ns.name, V4, reader):
            pass
        assert refused.value.response.status_code == 403

    def reviews():
        requests = cluster.requests(f"system:node:{sim.node}")
        return sum(request.get("objectRef", {}).get("resource", "").endswith("reviews") for request in requests)

    before = reviews()
    assert {status("/metrics/resource", token) for _ in range(20)} == {200}
    assert reviews() - before < 5


def test_the_client_ca_is_the_published_one_or_a_file_that_is_reloaded(cluster, davit, tmp_path):
    published, first, second = cluster.admin, Authority("first"), Authority("second")
    file = tmp_path / "ca.crt"
    file.write_bytes(b"\xef\xbb\xbf" + first.cert.read_bytes().replace(b"\n", b"\r\n"))
    # A kubeconfig may trust more for its server than the cluster does for its clients.
    kubeconfig = cluster.user_kubeconfig("two-roots")
    config = json.loads(kubeconfig.read_text())
    roots = base64.b64encode(cluster.ca.cert.read_bytes() + first.cert.read_bytes()).decode()
    config["clusters"][0]["cluster"]["certificate-authority-data"] = roots
    kubeconfig.write_text(json.dumps(config))
    by_default, by_file = davit(kubeconfig=kubeconfig), davit(args=["--client-ca-file", file])
    callers = [published, *(ca.issue("admin", ["system:masters"]) for ca in (first, second))]

    def statuses(node):
        return [ask_node(cluster, node.node, "/healthz", caller)[0] for caller in callers]

    assert (statuses(by_default), statuses(by_file)) == ([200, 401, 401], [401, 200, 401])
    assert "--client-ca-file" in by_default.log()
    file.write_bytes(second.cert.read_bytes())
    wait_for(lambda: statuses(by_file) == [401, 401, 200], "the new CA")


def test_kubectl_works_against_a_node_identity(sim, module_ns):
    assert module_ns.kubectl("logs", "busy", "--tail=2").stdout == "two\nthree\n"
    assert module_ns.kubectl("exec", "-i", "busy", "--", "cat", stdin="héllo").stdout == "héllo"
    refused = module_ns.kubectl("attach", "busy", check=False)
    assert refused.returncode != 0 and f"provider sim of node {sim.node} does not support attach" in refused.stderr


def test_bad_requests_get_the_kubelets_statuses(cluster, sim, module_ns):
    for path, expected in {
        "containerLogs/%s/busy/main?tailLines=x": 400,
        "containerLogs/%s/busy/main?limitBytes=0": 422,
        "containerLogs/%s/busy/main?previous=true": 400,
        "containerLogs/%s/busy/other": 404,
        "containerLogs/%s/nobody/main": 404,
        "exec/%s/busy/main?command=true": 400,
        "exec/%s/busy/main?command=true&output=1": 400,
        "exec/%s/busy/another-uid/main?command=true&output=1": 404,
        "portForward/%s/nobody": 404,
    }.items():
        assert ask_node(cluster, sim.node, "/" + path % module_ns.name, cluster.admin)[0] == expected, path


def test_pods_and_their_usage_are_reported(cluster, sim):
    def get(path):
        return cluster.api.request("GET", f"/api/v1/nodes/{sim.node}/proxy/{path}")

    for path in ("pods", "runningpods/"):
        assert sorted(item["metadata"]["name"] for item in json.loads(get(path))["items"]) == ["busy", "idle"]
    assert "kubelet_running_pods 2\n" in get("metrics")

    def samples():
        lines = re.findall(r'^(\w+)(?:\{.*pod="(\w+)"\})? (\S+) (\d+)$', get("metrics/resource"), re.MULTILINE)
        return {(name, pod): (float(value), int(time)) for name, pod, value, time in lines}

    before, node_cpu = samples(), ("node_cpu_usage_seconds_total", "")
    after = wait_for(lambda: (now := samples())[node_cpu][1] > before[node_cpu][1] and now, "a newer sample")
    assert len(after) == 10 and all(value > 0 for value, _ in after.values())
    for series in (node_cpu, ("container_cpu_usage_seconds_total", "busy")):
        cores = (after[series][0] - before[series][0]) / (after[series][1] - before[series][1]) * 1000
        assert cores == pytest.approx(0.25, rel=0.3)

    summary = json.loads(get("stats/summary"))
    busy = next(pod for pod in summary["pods"] if pod["podRef"]["name"] == "busy")
    assert busy["containers"][0]["cpu"]["usageNanoCores"] == pytest.approx(250e6, rel=0.05)
    assert summary["node"]["memory"]["workingSetBytes"] == sum(p["memory"]["workingSetBytes"] for p in summary["pods"])
    assert busy["memory"]["workingSetBytes"] == 16 << 20


@pytest.mark.parametrize(
    "protocol", [None, "channel.k8s.io", "base64.channel.k8s.io", V4, "v4.base64.channel.k8s.io", V5]
)
def test_every_websocket_protocol_carries_output_and_the_result(sim, module_ns, protocol):
    path = f"/exec/{module_ns.name}/busy/main?command=exit&command=3&command=oops&output=1&error=1"
    with dial(sim, path, protocol) as session:
        received = messages(session)
    if "base64" in (protocol or ""):
        received = [bytes([int(message[:1])]) + base64.b64decode(message[1:]) for message in received]
    assert received[:2] == [bytes([STDOUT]), bytes([STDERR]) + b"oops\n"] and received[2][0] == RESULT
    if (protocol or "").startswith("v"):
        assert json.loads(received[2][1:])["details"]["causes"] == [{"reason": "ExitCode", "message": "3"}]
    else:
        assert received[2][1:] == b"command terminated with non-zero exit code: 3"


def test_v5_can_end_the_input(sim, module_ns):
    with dial(sim, f"/exec/{module_ns.name}/busy/main?command=cat&input=1&output=1", V5) as session:
        session.send(b"\0" + b"x" * 3_000_000)
        session.send(b"\xff\0")
        channels = drain(session)
    assert channels[STDOUT] == b"x" * 3_000_000 and json.loads(channels[RESULT])["status"] == "Success"


def test_port_forward_as_spdy_inside_a_websocket(real, module_ns):
    deflater = zlib.compressobj()

    def syn_stream(stream, **headers):
        texts = (struct.pack(">I", len(text)) + text.encode() for pair in headers.items() for text in pair)
        block = deflater.compress(struct.pack(">I", len(headers)) + b"".join(texts)) + deflater.flush(zlib.Z_SYNC_FLUSH)
        return struct.pack(">HHIIIH", 0x8003, 1, 10 + len(block), stream, 0, 0) + block

    # The WebSocket library refuses this protocol's name, so the handshake is written out.
    request = [f"GET /portForward/{module_ns.name}/real HTTP/1.1", "Host: node", "Connection: Upgrade"]
    request += ["Upgrade: websocket", "Sec-WebSocket-Version: 13", f"Sec-WebSocket-Key: {'A' * 22}=="]
    request += ["Sec-WebSocket-Protocol: SPDY/3.1+portforward.k8s.io", "", ""]
    with client_tls(real).wrap_socket(socket.create_connection((NODE_IP, real.port), timeout=60)) as session:
        session.sendall("\r\n".join(request).encode())
        assert session.recv(4096).startswith(b"HTTP/1.1 101")
        frames = syn_stream(1, streamtype="error", port="7000", requestid="0")
        frames += syn_stream(3, streamtype="data", port="7000", requestid="0")
        # The echo comes after a half-close, and then both streams end.
        frames += struct.pack(">II", 3, 1 << 24 | 4) + b"ping"
        for piece in (frames[:5], frames[5:]):
            session.sendall(Frame(Opcode.BINARY, piece).serialize(mask=True))
        received = b""
        while struct.pack(">II", 1, 1 << 24) not in received:
            more = session.recv(4096)
            assert more
            received += more
    assert struct.pack(">II", 3, 4) + b"ping" in received


def test_a_stalled_reader_holds_up_the_command_and_leaving_ends_the_session(real, module_ns):
    process = Path(f"/proc/{real.process.pid}")

    def written():
        script = "grep wchar /proc/$(pidof yes)/io"
        return int(module_ns.kubectl("exec", "real", "--", "sh", "-c", script + " || echo 0 0").stdout.split()[1])

    def sockets():
        return sum(link.is_socket() for link in (process / "fd").iterdir())

    command = module_ns.kubectl_command("exec", "real", "--", "yes")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        client.stdout.read(1)
        amounts = [0]
        wait_for(lambda: amounts.append(written()) or amounts[-1] == amounts[-2] > 0, "the writer to be held up")
        assert amounts[-1] < 128 << 20
        during = sockets()
        client.kill()
    wait_for(lambda: sockets() <= during - 2, "the connections to the client and to Podman to close")
    # As on a kubelet, the command outlives its session, and this one would hold a core for the rest of the run.
    module_ns.kubectl("exec", "real", "--", "killall", "-9", "yes", check=False)

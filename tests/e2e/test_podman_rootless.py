"""A sample of what `./dev parity --rootless` covers, and what only a rootless Podman does."""

import json

import pytest

from harness import Podman, box, container, container_status, pod, wait_for
from harness.podman import VERSIONS
from parity import catalogue, score
from parity.nodes import ask_davit_in

SAMPLE = [
    "deletion.pre_stop_http",
    "probes.grpc_serving",
    "probes.http_on_a_named_port_follows_a_redirect",
    "probes.http_refused",
    "probes.tcp",
    "runtime.modes_of_volumes_with_a_group",
    "storage.empty_dir_past_its_size_limit",
    "streams.port_forward_to_a_loopback_listener",
]


@pytest.fixture(scope="module")
def rootless():
    with Podman(VERSIONS[-1], rootless=True) as podman:
        assert podman.get("info")["host"]["security"]["rootless"]
        yield podman


def test_probes_hooks_volumes_and_port_forwards_are_as_on_a_kubelet(cluster, rootless):
    answers = ask_davit_in(cluster, "rootless", catalogue.select(SAMPLE), rootless, workers=4)
    result = score.Score(score.recorded(), answers, {})
    assert len(answers) == len(SAMPLE) and not result.differences, str(result)


def test_a_limit_is_enforced_or_warned_of_and_a_probe_does_not_reach_localhost(ns, davit, rootless):
    node = davit("podman", {"socket": rootless.socket}).node
    probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 2}
    script = "httpd -p 127.0.0.1:8080; echo up; exec sleep 9999"
    ns.create(pod("p", node, container(script, resources={"limits": {"memory": "64Mi"}}, readinessProbe=probe)))
    found = ns.wait_phase("p", "Running")
    if box.has_cgroup_v2():
        assert ns.kubectl("exec", "p", "--", "cat", "/sys/fs/cgroup/memory.max").stdout == f"{64 << 20}\n"
    else:
        ns.wait_event("p", "FieldIgnored", "the memory limit of container main is not enforced")
    assert "node" in json.loads(ns.kubectl("get", "--raw", f"/api/v1/nodes/{node}/proxy/stats/summary").stdout)

    def refusals():
        refused = f"dial tcp {found['status']['podIP']}:8080: connect: connection refused"
        return sum(event.get("count", 1) for event in ns.events("p") if refused in event["message"])

    wait_for(lambda: "up" in ns.logs("p"))
    before = refusals()
    wait_for(lambda: refusals() > before + 1, "probes of the listening server to fail")
    assert not container_status(ns.pod("p"), "main")["ready"]

"""Misbehaving guests are contained, reported on their own pods or Node, and replaced through a swap."""

import json

import pytest

from harness import condition, container, container_status, pod, secret, uid, wait_for
from harness.namespace import Namespace
from isolation.fleet import Fleet, bundled, reaching, rogue
from isolation.server import Server

# Each fault, with its node's limits and what its pod is told.
FAULTS = {
    "spin": ({"cpu_ms": 200}, "computed for more than 200 ms (limits.cpu_ms)"),
    "hoard": ({"memory_mib": 16}, "more than 16 MiB of memory (limits.memory_mib)"),
    "recurse": ({}, "overflowed its stack"),
    "trap": ({}, "it trapped"),
    "hang": ({"call_seconds": 3}, "did not answer within 3 s"),
    "huge-handle": ({}, "a handle's size is 1048576"),
    "huge-answer": ({"response_mib": 1}, "too much data"),
    "huge-message": ({}, "wordy"),
    "bad-ip": ({}, "is no IP"),
    "flood-logs": ({"logs_per_minute": 40}, "finished flood-logs"),
    "flood-events": ({"events_per_minute": 8}, "finished flood-events"),
    "flood-requests": ({}, "over its request budget"),
    "flood-denials": ({"logs_per_minute": 40, "call_seconds": 3}, "did not answer within 3 s"),
    "meddle": ({}, "saw the victim: false"),
    "snoop": ({}, "found []"),
}


@pytest.fixture(scope="module")
def backend():
    with Server() as server:
        yield server


@pytest.fixture(scope="module")
def fleet(cluster, module_ns, backend):
    tables = {fault: {"limits": limits} for fault, (limits, _) in FAULTS.items()}
    tables["flood-requests"] |= reaching(api={"origin": backend.origin, "requests_per_minute": 8})
    tables["good"] = {"component": bundled("sim")}
    tables["sick"] = {"settings": {"check": "trap"}}
    tables["tenant"] = {"namespaces": [module_ns.name]}
    with Fleet(cluster, tables, env={"ROGUE_PASSWORD": "not for guests"}) as started:
        started.wait_ready("good", "tenant", *FAULTS)
        victim = started.start_pod(module_ns, "good", "victim")
        module_ns.wait_ready("victim")
        for fault in FAULTS:
            started.start_pod(module_ns, fault, fault, fault=fault, victim=uid(victim))
        yield started


def told(ns, name, text):
    """Waits until the pod's status or one of its events says the text."""

    def said():
        messages = [event.get("message", "") for event in ns.events(name)]
        return text in json.dumps(ns.pod(name)["status"]) or any(text in message for message in messages)

    wait_for(said, f"pod {name} to be told {text!r}")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_reported_on_its_own_pod(fleet, module_ns, fault):
    told(module_ns, fault, FAULTS[fault][1])
    status = module_ns.pod(fault)["status"]
    assert status["phase"] == "Pending"
    assert len(json.dumps(status)) < 20_000


def test_faults_are_counted_by_cause(fleet, module_ns):
    for fault, cause in {"spin": "cpu", "hoard": "memory", "recurse": "stack", "hang": "timeout"}.items():
        told(module_ns, fault, FAULTS[fault][1])
        assert fleet.metric("traps_total", fault, f'cause="{cause}"') >= 1
    assert fleet.metric("traps_total", "good") == 0


def test_floods_are_cut_to_their_rates(fleet, module_ns, backend):
    for fault in ("flood-logs", "flood-events", "flood-requests", "flood-denials"):
        told(module_ns, fault, FAULTS[fault][1])
    lines = fleet.log().splitlines()
    assert 0 < sum("flooding" in line for line in lines) < 300
    assert not any(line.startswith("forged line") for line in lines)
    assert 0 < sum("request denied" in line for line in lines) < 300
    assert sum(event["reason"] == "Flood" for event in module_ns.events("flood-events")) < 60
    assert 0 < len(backend.requests("/flood")) < 60
    assert fleet.metric("dropped_total", "flood-logs") > 4000
    assert fleet.metric("throttled_total", "flood-requests") >= 1


def test_the_neighbour_is_untouched(fleet, cluster, module_ns):
    told(module_ns, "meddle", FAULTS["meddle"][1])
    fleet.start_pod(module_ns, "good", "newcomer")
    module_ns.wait_ready("newcomer")
    assert container_status(module_ns.wait_ready("victim"))["restartCount"] == 0
    assert [event for event in module_ns.events("victim") if event["type"] == "Warning"] == []
    assert cluster.node_ready(fleet.nodes["good"])


def test_a_miscounted_answer_loses_no_pod(fleet, module_ns):
    fleet.start_pod(module_ns, "tenant", "miscounted", miscount="yes")
    fleet.wait_log("it gave 2 answers for 1 workloads")
    assert module_ns.pod("miscounted")["status"]["phase"] in ("Pending", "Running")
    module_ns.api.delete("pods", "miscounted", grace=0)


def test_a_pod_from_another_namespace_never_reaches_the_guest(fleet, cluster, module_ns):
    outsider = Namespace(cluster)
    env = [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "key", "key": "key"}}}]
    for ns in (outsider, module_ns):
        ns.create(
            secret("key", {"key": "value"}),
            pod(
                "reader",
                fleet.nodes["tenant"],
                container(env=env, volumeMounts=[{"name": "key", "mountPath": "/key"}]),
                volumes=[{"name": "key", "secret": {"secretName": "key"}}],
                imagePullSecrets=[{"name": "key"}],
            ),
        )
    told(outsider, "reader", outsider.name)
    module_ns.wait_ready("reader")
    outsider.api.delete("pods", "reader")
    outsider.wait_gone("reader")

    assert f"asked to create {module_ns.name}/reader" in fleet.log()
    assert f"asked to create {outsider.name}/" not in fleet.log()
    asked = [event.get("objectRef", {}) for event in cluster.requests(fleet.user)]
    assert {ref.get("namespace") for ref in asked if ref.get("resource") == "secrets"} == {module_ns.name}


def test_a_failing_check_shows_on_the_node_until_a_swap(fleet, cluster):
    def ready():
        return condition(cluster.node(fleet.nodes["sick"]), "Ready")

    wait_for(lambda: ready()["status"] == "False" and "provider.check: it trapped" in ready()["message"])
    fleet.edit("sick", provider="sim", settings={})
    fleet.wait_ready("sick")


def test_each_is_replaced_by_a_good_provider(fleet, module_ns):
    for fault in FAULTS:
        told(module_ns, fault, FAULTS[fault][1])
        assert fleet.serves(fault, rogue())
    fleet.edit("flood-requests", settings={}, grants={})
    for fault in FAULTS:
        fleet.install(fault, bundled("sim"))
    for fault in FAULTS:
        module_ns.wait_ready(fault)
        assert fleet.serves(fault, bundled("sim"))

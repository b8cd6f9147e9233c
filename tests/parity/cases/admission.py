"""Pods that the node turns away."""

import time
from typing import Any

from harness import Object, container, wait_for
from parity.catalogue import Pace, case, paced
from parity.trial import POD, Trial


def _note_refusal(t: Trial, *containers: Object, **spec: Any) -> None:
    refused = t.run(*containers or [container("true")], **spec)
    t.note_status(refused, without=("conditions", "containerStatuses", "initContainerStatuses"))
    t.note_events(refused["status"].get("reason", "none"))


def _requesting(resources: Object, **fields: Any) -> Object:
    return container("true", resources={"requests": resources, "limits": resources}, **fields)


@case
def too_much_cpu(t: Trial) -> None:
    _note_refusal(t, _requesting({"cpu": "5000"}))


@case
def too_much_memory_in_an_init_container(t: Trial) -> None:
    _note_refusal(t, _requesting({"memory": "1Mi"}), initContainers=[_requesting({"memory": "100Ti"}, name="init")])


@case
def sidecars_add_to_the_request(t: Trial) -> None:
    sidecar = _requesting({"cpu": "3000"}, name="sidecar", restartPolicy="Always")
    _note_refusal(t, _requesting({"cpu": "2000"}), initContainers=[sidecar])


@case
def pod_level_request(t: Trial) -> None:
    _note_refusal(t, resources={"requests": {"cpu": "4000"}})


@case
def resource_that_the_node_does_not_list(t: Trial) -> None:
    t.start(_requesting({"example.com/widget": "1"}), restartPolicy="Never")
    t.note(
        "phase",
        t.wait_pod(POD, lambda pod: pod["status"].get("reason") or pod["status"]["phase"] == "Succeeded")["status"][
            "phase"
        ],
    )


@case
def node_selector(t: Trial) -> None:
    _note_refusal(t, nodeSelector={"disk": "tape"})


@case
def node_affinity(t: Trial) -> None:
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [t.node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    _note_refusal(t, affinity={"nodeAffinity": required})


@case
def host_port_taken(t: Trial) -> None:
    ports = [{"containerPort": 80, "hostPort": 18080}]
    t.start_ready(container(ports=ports), name="first")
    _note_refusal(t, container("true", ports=ports))


@case
def wrong_operating_system(t: Trial) -> None:
    _note_refusal(t, os={"name": "windows"})


@case
def wrong_operating_system_label(t: Trial) -> None:
    _note_refusal(t, metadata={"labels": {"kubernetes.io/os": "windows"}})


@case
def unsafe_sysctl(t: Trial) -> None:
    _note_refusal(t, securityContext={"sysctls": [{"name": "net.core.somaxconn", "value": "1024"}]})


@paced(Pace.ALONE)
def extended_resource_patched_into_the_node(t: Trial) -> None:
    widget = "example.com/patched"

    def advertise(amount: str | None) -> None:
        t.cluster.api.patch("nodes", f"{t.node}/status", {"status": {"capacity": {widget: amount}}})
        wait_for(lambda: t.cluster.node(t.node)["status"]["allocatable"].get(widget) == amount, "it to be allocatable")

    advertise("4")
    try:
        # Nothing shows when the node's own watch has delivered that.
        time.sleep(2)
        t.note("within", t.run(container("true", resources={"limits": {widget: 4}}), name="within")["status"]["phase"])
        t.note("beyond", t.run(container("true", resources={"limits": {widget: 5}}))["status"].get("reason"))
    finally:
        advertise(None)


@paced(Pace.ALONE)
def no_execute_taint(t: Trial) -> None:
    taints = t.cluster.node(t.node)["spec"].get("taints", [])
    added = {"key": "example.com/closed", "effect": "NoExecute"}
    t.cluster.api.patch("nodes", t.node, {"spec": {"taints": [*taints, added]}})
    try:
        # Nothing shows when the node's own watch has delivered the taint.
        time.sleep(2)
        _note_refusal(t)
    finally:
        t.cluster.api.patch("nodes", t.node, {"spec": {"taints": taints}})

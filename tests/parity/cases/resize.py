"""Changing the CPU and memory of a pod that runs."""

from typing import Any

from harness import Object, container, container_status, wait_for
from parity.catalogue import Pace, case, paced
from parity.trial import POD, Trial

_CONDITIONS = ("PodResizePending", "PodResizeInProgress")
# The CPU's quota and the memory limit. Its weight has another scale on each version of cgroups.
_CGROUP = """cd /sys/fs/cgroup; if [ -e cpu.max ]; then cut -d' ' -f1 cpu.max memory.max
else cat cpu/cpu.cfs_quota_us memory/memory.limit_in_bytes; fi"""


def _size(cpu: int, memory: int) -> Object:
    """Requests in millicores and MiB, with limits of twice as much."""
    return {
        "requests": {"cpu": f"{cpu}m", "memory": f"{memory}Mi"},
        "limits": {"cpu": f"{2 * cpu}m", "memory": f"{2 * memory}Mi"},
    }


def _resize(t: Trial, resources: Object, of: str = "main", name: str = POD, field: str = "containers") -> None:
    t.api.patch("pods", f"{name}/resize", {"spec": {field: [{"name": of, "resources": resources}]}})


def _conditions(pod: Object) -> dict[str, Object]:
    return {entry["type"]: entry for entry in pod["status"]["conditions"] if entry["type"] in _CONDITIONS}


def _wait_resized(t: Trial, name: str = POD) -> Object:
    def is_resized(pod: Object) -> bool:
        specs = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
        statuses = [(container_status(pod, spec["name"]), spec) for spec in specs]
        has_sizes = all(status["resources"] == spec["resources"] and status["ready"] for status, spec in statuses)
        return (
            has_sizes and not _conditions(pod) and pod["status"]["observedGeneration"] == pod["metadata"]["generation"]
        )

    return t.wait_pod(name, is_resized, "the resize to end")


def _wait_reason(t: Trial, kind: str, reason: str, name: str = POD) -> Object:
    return t.wait_pod(name, lambda pod: _conditions(pod)[kind]["reason"] == reason, f"{kind} to be {reason}")


def _view(pod: Object, of: str = "main") -> Object:
    status = container_status(pod, of)
    conditions = {kind: [it.get("reason"), it["observedGeneration"]] for kind, it in _conditions(pod).items()}
    return {"conditions": conditions} | {
        key: status.get(key) for key in ("resources", "allocatedResources", "restartCount")
    }


def _note_resized(t: Trial, label: str, of: str = "main") -> None:
    t.note(label, _view(_wait_resized(t), of) | {"cgroup": t.sh(_CGROUP, of).split()})


def _note_completion(t: Trial, size: str) -> None:
    """A kubelet sometimes announces the old sizes too, so this picks the event by one of the new."""
    event = t.wait_event(POD, "ResizeCompleted", size)
    t.note("event", [event["type"], event["message"]])


def _cpu(millicores: int) -> Object:
    return {"requests": {"cpu": f"{millicores}m"}}


@case
def up_and_down(t: Trial) -> None:
    t.start_ready(container(resources=_size(50, 20)))
    _resize(t, _size(70, 30))
    _note_resized(t, "up")
    _note_completion(t, "140m")
    _resize(t, _size(60, 25))
    _note_resized(t, "down")


@case
def sidecar_gets_its_first_limits(t: Trial) -> None:
    sidecar = container(name="sidecar", restartPolicy="Always", resources=_cpu(10))
    t.start_ready(container(resources=_size(50, 20)), initContainers=[sidecar])
    _resize(t, _size(70, 30), "sidecar", field="initContainers")
    _note_resized(t, "sidecar", "sidecar")
    _note_resized(t, "main")
    _note_completion(t, "140m")


@case
def restart_policy_and_downward_api(t: Trial) -> None:
    field = {"containerName": "main", "resource": "limits.memory", "divisor": "1Mi"}
    fields: dict[str, Any] = {
        "resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}],
        "env": [{"name": "MEMORY", "valueFrom": {"resourceFieldRef": field}}],
        "volumeMounts": [{"name": "v", "mountPath": "/v"}],
    }
    volume = {"name": "v", "downwardAPI": {"items": [{"path": "memory", "resourceFieldRef": field}]}}
    t.start_ready(container(resources=_size(50, 20), **fields), volumes=[volume])
    _resize(t, _size(70, 20))
    _note_resized(t, "cpu")
    _resize(t, _size(70, 30))
    t.wait_running(restarts=1)
    _note_resized(t, "memory")
    t.note("variable", t.sh("echo $MEMORY"))
    t.note("file", wait_for(lambda: t.sh("grep -v 40 /v/memory"), "the file to change"))
    t.note_events("Killing")


@case
def larger_than_the_node(t: Trial) -> None:
    t.start_ready(container(resources=_cpu(10)))
    _resize(t, _cpu(900_000))
    pod = _wait_reason(t, "PodResizePending", "Infeasible")
    t.note("asked", _view(pod))
    t.note("message", _conditions(pod)["PodResizePending"]["message"].rpartition(",")[0])
    _resize(t, _cpu(10))
    t.note("reverted", _view(_wait_resized(t)))


@paced(Pace.WAITS)
def memory_limit_below_usage(t: Trial) -> None:
    t.start_ready(
        container("head -c 30m /dev/zero >/dev/shm/held; echo full; exec sleep 9999", resources=_size(200, 40))
    )
    t.wait_output("full")
    _resize(t, _size(200, 8))
    pod = _wait_reason(t, "PodResizeInProgress", "Error")
    t.note("asked", _view(pod))
    t.note("message", _conditions(pod)["PodResizeInProgress"]["message"].partition(":")[0])
    _resize(t, _size(200, 30))
    _note_resized(t, "relaxed")


@paced(Pace.ALONE)
def deferred_until_there_is_room(t: Trial) -> None:
    allocatable = t.cluster.api.get("nodes", t.node)["status"]["allocatable"]["cpu"]
    most = int(allocatable) * 600 + 1
    t.alias(f"{most}", "<most>")
    t.start_ready(container(resources=_cpu(most)), name="large")
    t.start_ready(container(resources=_cpu(10)))
    _resize(t, _cpu(most))
    pod = _wait_reason(t, "PodResizePending", "Deferred")
    t.note("asked", _view(pod))
    t.note("message", _conditions(pod)["PodResizePending"]["message"].partition(", used")[0])
    _resize(t, _cpu(10), name="large")
    t.note("after the other shrank", _view(_wait_resized(t)))
    _wait_resized(t, "large")
    _resize(t, _cpu(most), name="large")
    _wait_reason(t, "PodResizePending", "Deferred", "large")
    t.api.delete("pods", POD)
    t.note("after the other ended", _view(_wait_resized(t, "large")))

"""Statuses and events, reduced to what a user reads in them."""

from datetime import datetime

from harness import Object

# The container runtime words these, and no two runtimes agree.
_RUNTIME_WORDED = {"StartError", "ErrImagePull", "ImagePullBackOff", "RunContainerError", "CreateContainerError"}
_KUBELET_CONDITIONS = {"PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"}


def state(container_state: Object) -> Object:
    for kind, details in container_state.items():
        view = {"is": kind} | {key: details[key] for key in ("reason", "exitCode", "message") if key in details}
        if view.get("reason") in _RUNTIME_WORDED and "message" in view:
            view["message"] = "<the runtime's words>"
        return view
    return {}


def _container(entry: Object, without: tuple[str, ...]) -> Object:
    view: Object = {key: entry[key] for key in ("ready", "started", "restartCount") if key in entry}
    view |= {key: state(entry[key]) for key in ("state", "lastState") if entry.get(key)}
    return {key: value for key, value in view.items() if key not in without}


def status(pod: Object, without: tuple[str, ...] = ()) -> Object:
    """`without` names fields, of the pod or its containers, or conditions, that are not settled in this case."""
    source = pod["status"]
    if source["phase"] in ("Succeeded", "Failed"):
        # A kubelet may publish the end before it has taken the sandbox down.
        without += ("PodReadyToStartContainers",)
    view = {key: source[key] for key in ("phase", "reason", "message") if key in source}
    view["conditions"] = {
        entry["type"]: ", ".join(entry[key] for key in ("status", "reason", "message") if entry.get(key))
        for entry in source.get("conditions", [])
        if entry["type"] in _KUBELET_CONDITIONS and entry["type"] not in without
    }
    for key in ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"):
        if key in source:
            view[key] = {entry["name"]: _container(entry, without) for entry in source[key]}
    return {key: value for key, value in view.items() if key not in without}


def event(entry: Object, message: bool) -> str:
    subject = f"{entry['type']} {entry['involvedObject'].get('fieldPath', 'pod')}"
    return f"{subject}: {entry['message'].strip()}" if message else subject


def seconds_between(earlier: str, later: str) -> float:
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()

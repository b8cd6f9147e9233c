"""What pods keep on the node's disk: its statistics, and eviction past a limit."""

import json
from typing import Any

from harness import Object, condition, config_map, container, wait_for
from parity import channels
from parity.catalogue import Pace, paced
from parity.trial import AT_SHARED, POD, SHARED, Trial

MIB = 1 << 20
# A kubelet measures a volume only every one or two minutes.
_MEASURED_WITHIN = 200


def _write(path: str, mib: int) -> str:
    return f"head -c {mib * MIB} /dev/urandom >{path}"


def _log(mib: int) -> str:
    return f"yes $(seq 300 | tr -d '\\n') | head -c {mib * MIB}"


def _limited(script: str, limit: str, **fields: Any) -> Object:
    return container(f"{script}; exec sleep 9999", resources={"limits": {"ephemeral-storage": limit}}, **fields)


def _note_eviction(t: Trial) -> None:
    ended = t.wait_phase(POD, "Failed", timeout=_MEASURED_WITHIN)
    # A kubelet removes the containers at once, and what it then says of them depends on timing.
    t.note_status(ended, without=("containerStatuses",))
    t.note("disruption", condition(ended, "DisruptionTarget").get("reason"))
    t.note_events("Evicted", "Killing")
    t.note("ignored", [event["message"] for event in t.events(POD) if event["reason"] == "FieldIgnored"])


@paced(Pace.WAITS)
def empty_dir_past_its_size_limit(t: Trial) -> None:
    writer = container(f"{_write('/shared/big', 6)}; exec sleep 9999", volumeMounts=AT_SHARED)
    t.start(writer, volumes=[{"name": "shared", "emptyDir": {"sizeLimit": "5Mi"}}])
    _note_eviction(t)


@paced(Pace.WAITS)
def container_past_its_limit(t: Trial) -> None:
    t.start(_limited(_log(6), "5Mi"), _limited("true", "50Mi", name="other"))
    _note_eviction(t)


@paced(Pace.WAITS)
def log_and_volume_together_past_the_pods_limit(t: Trial) -> None:
    logger = _limited(_log(3), "4Mi")
    writer = _limited(_write("/shared/big", 3), "1Mi", name="other", volumeMounts=AT_SHARED)
    t.start(logger, writer, volumes=[SHARED], restartPolicy="Never")
    _note_eviction(t)


@paced(Pace.WAITS)
def summary_has_the_use_of_files(t: Trial) -> None:
    t.create(config_map("settings", {"a": "1"}))
    volumes = [SHARED, {"name": "memory", "emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}}]
    volumes.append({"name": "settings", "configMap": {"name": "settings"}})
    mounts = [{"name": each["name"], "mountPath": f"/{each['name']}"} for each in volumes]
    script = [
        _write("/tmp/a", 2),
        _write("/shared/a", 4),
        _write("/memory/a", 3),
        _log(1),
        "echo; echo up; exec sleep 9999",
    ]
    t.start_ready(container("; ".join(script), volumeMounts=mounts), volumes=volumes)
    t.wait_output("up", tailLines=1)

    def measured() -> tuple[Object, Object] | None:
        summary = json.loads(channels.ask_node(t.cluster, t.node, "/stats/summary", t.cluster.admin)[1])
        pod = {pod["podRef"]["namespace"]: pod for pod in summary["pods"]}[t.name]
        is_whole = pod["ephemeral-storage"]["usedBytes"] >= 7 * MIB and pod["containers"][0]["logs"]["usedBytes"] > MIB
        return (summary["node"], pod) if is_whole else None

    def view(stats: Object) -> Object:
        return {"fields": sorted(stats), "MiB": stats["usedBytes"] // MIB}

    node, pod = wait_for(measured, "the files to show", _MEASURED_WITHIN, pause=2)
    main, by_name = pod["containers"][0], {each["name"]: each for each in pod["volume"]}
    t.note("container", {kind: view(main[kind]) for kind in ("rootfs", "logs")})
    t.note("volumes", {each["name"]: view(by_name[each["name"]]) for each in volumes})
    t.note("size of the volume in memory", by_name["memory"]["capacityBytes"])
    t.note("pod", view(pod["ephemeral-storage"]))
    t.note(
        "memory", [0 < main["memory"]["rssBytes"] <= main["memory"]["workingSetBytes"] <= main["memory"]["usageBytes"]]
    )
    t.note("node's disk", sorted(node["fs"]))
    t.note("images", [key in node["runtime"]["imageFs"] for key in ("usedBytes", "availableBytes", "inodesFree")])
    t.note("node's memory", [node["memory"][key] > 0 for key in ("availableBytes", "rssBytes", "usageBytes")])
    capacity = t.cluster.node(t.node)["status"]["capacity"]["ephemeral-storage"]
    units = {"Ki": 1 << 10, "Mi": MIB, "Gi": 1 << 30, "Ti": 1 << 40}
    t.note("capacity is the disk's", int(capacity[:-2]) * units[capacity[-2:]] == node["fs"]["capacityBytes"])

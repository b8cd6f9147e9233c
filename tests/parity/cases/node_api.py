"""The node's own HTTPS API, and the Node object."""

import json
import re

from harness import KeyPair, Object, condition, container, wait_for
from parity import channels
from parity.catalogue import Pace, case, paced
from parity.trial import POD, Trial

# Burns a little CPU and then holds 20 MB.
_BUSY = "seq 300000 | md5sum; head -c 20000000 /dev/zero >/dev/shm/held; echo up; exec sleep 9999"


def _get(t: Trial, path: str) -> str:
    return channels.ask_node(t.cluster, t.node, path, t.cluster.admin)[1]


def _code(t: Trial, path: str, identity: KeyPair | str | None, method: str = "GET") -> int:
    return channels.ask_node(t.cluster, t.node, path, identity, method)[0]


def _start_busy(t: Trial) -> None:
    t.start_ready(container(_BUSY))
    t.wait_output("up")


@case
def who_may_call(t: Trial) -> None:
    callers = {
        "anonymous": None,
        "bad token": "not-a-token",
        "token without rights": t.cluster.token(t.name, "default"),
        "certificate without rights": t.cluster.ca.issue("somebody"),
        "administrator": t.cluster.admin,
    }
    for name, identity in callers.items():
        t.note(name, [_code(t, path, identity) for path in ("/healthz", "/pods")])


@case
def rights_are_per_subresource(t: Trial) -> None:
    rule = {"apiGroups": [""], "resources": ["nodes/stats"], "resourceNames": [t.node], "verbs": ["get"]}
    binding = {
        "kind": "ClusterRoleBinding",
        "metadata": {"name": t.name},
        "roleRef": {"kind": "ClusterRole", "name": t.name},
        "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": t.name}],
    }
    t.cluster.api.create({"kind": "ClusterRole", "metadata": {"name": t.name}, "rules": [rule]})
    t.cluster.api.create(binding)
    token = t.cluster.token(t.name, "default")
    wait_for(lambda: _code(t, "/stats/summary?only_cpu_and_memory=true", token) == 200, "the right to apply")
    t.note("others", [_code(t, path, token) for path in ("/pods", "/metrics/resource", "/containerLogs/a/b/c")])


@case
def bad_requests(t: Trial) -> None:
    t.start_ready()
    logs, here = f"/containerLogs/{t.name}/{POD}", f"{t.name}/{POD}/main"
    paths = {
        "unknown route": "/nowhere",
        "logs of an unknown pod": f"/containerLogs/{t.name}/absent/main",
        "logs of an unknown container": f"{logs}/absent",
        "unparsable log option": f"{logs}/main?tailLines=many",
        "negative tail": f"{logs}/main?tailLines=-1",
        "zero limit": f"{logs}/main?limitBytes=0",
        "two kinds of since": f"{logs}/main?sinceSeconds=1&sinceTime=2020-01-01T00:00:00Z",
        "exec with no stream": f"/exec/{here}?command=true",
        "exec in an unknown pod": f"/exec/{t.name}/absent/main?command=true&output=1",
        "port-forward to an unknown pod": f"/portForward/{t.name}/absent",
    }
    for name, path in paths.items():
        t.note(name, _code(t, path, t.cluster.admin))


@case
def health_and_pod_lists(t: Trial) -> None:
    t.start_ready()
    t.note("health", _get(t, "/healthz"))
    for path in ("/pods", "/runningpods/"):
        listing = json.loads(_get(t, path))
        mine = [pod for pod in listing["items"] if pod["metadata"]["namespace"] == t.name]
        shown = [[pod["metadata"]["name"], [each["name"] for each in pod["spec"]["containers"]]] for pod in mine]
        t.note(path, {"kind": listing["kind"], "apiVersion": listing["apiVersion"], "pods": shown})


def _usage(stats: Object) -> Object:
    fields = {"cpu": ("time", "usageCoreNanoSeconds"), "memory": ("time", "workingSetBytes", "usageBytes")}
    present = {f"{kind} {key}": bool(stats[kind].get(key)) for kind, keys in fields.items() for key in keys}
    return present | {"cpu usageNanoCores": "usageNanoCores" in stats["cpu"], "startTime": "startTime" in stats}


@paced(Pace.WAITS)
def stats_summary(t: Trial) -> None:
    _start_busy(t)

    def measured() -> tuple[Object, Object] | None:
        summary = json.loads(_get(t, "/stats/summary?only_cpu_and_memory=true"))
        pod = {pod["podRef"]["namespace"]: pod for pod in summary["pods"]}[t.name]
        main = pod["containers"][0]
        settled = min(pod["memory"]["workingSetBytes"], main["memory"]["workingSetBytes"]) > 15e6
        return (summary["node"], pod) if settled and all("usageNanoCores" in x["cpu"] for x in (pod, main)) else None

    node, pod = wait_for(measured, "the memory to show", pause=2)
    main = pod["containers"][0]
    t.note("node", {"name": node["nodeName"], **_usage(node)})
    t.note("pod", {"podRef": pod["podRef"], **_usage(pod)})
    t.note("container", {"name": main["name"], **_usage(main)})
    t.note("plausible", [main["memory"]["workingSetBytes"] < 60e6, 1e6 < main["cpu"]["usageCoreNanoSeconds"] < 1e10])


@paced(Pace.WAITS)
def resource_metrics(t: Trial) -> None:
    _start_busy(t)

    def measured() -> list[tuple[str, str, str, str]] | None:
        samples = re.findall(r"^(\w+)(\{.*\})? (\S+)( \d+)?$", _get(t, "/metrics/resource"), re.MULTILINE)
        mine = [sample for sample in samples if f'"{t.name}"' in sample[1] or not sample[1]]
        full = [name for name, labels, value, _ in mine if labels and "memory" in name and float(value) > 15e6]
        return mine if len(full) == 2 else None

    for name, labels, value, stamp in wait_for(measured, "the memory to show", pause=2):
        if re.search("cpu_usage|memory_working_set|start_time|resource_scrape", name):
            t.note(name, {"labels": sorted(re.findall(r'\w+="[^"]*"', labels)), "positive": float(value) > 0})
        if re.search("cpu_usage|memory_working_set", name):
            t.note(f"{name} is stamped", bool(stamp))


@case
def node_object(t: Trial) -> None:
    node = t.cluster.node(t.node)
    kinds = ("Ready", "MemoryPressure", "DiskPressure", "PIDPressure")
    t.note("conditions", {kind: [condition(node, kind).get(key) for key in ("status", "reason")] for kind in kinds})
    labels = node["metadata"]["labels"]
    t.note("labels", {key: labels.get(key) for key in ("kubernetes.io/hostname", "kubernetes.io/os")})
    t.note("architecture", labels["kubernetes.io/arch"] == node["status"]["nodeInfo"]["architecture"])
    t.note("allocatable", sorted({"cpu", "memory", "pods"} & set(node["status"]["allocatable"])))
    lease = wait_for(lambda: t.cluster.lease(t.node), "the Lease")
    t.note("lease owner", [[owner["kind"], owner["name"]] for owner in lease["metadata"]["ownerReferences"]])

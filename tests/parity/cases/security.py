"""Security contexts, limits and namespaces."""

from typing import Any

from harness import Object, container
from harness.images import BUSYBOX_NAMED_USER, BUSYBOX_USER
from parity.catalogue import case
from parity.trial import Trial

_IDS = "id -u; id -g; id -G"
_CAPABILITIES = "grep -E 'CapEff|CapBnd' /proc/self/status"


def _with(script: str, name: str = "main", **context: Any) -> Object:
    return container(script, name=name, securityContext=context)


@case
def user_and_groups(t: Trial) -> None:
    context = {"runAsUser": 1000, "runAsGroup": 2000, "supplementalGroups": [3000, 4000], "fsGroup": 5000}
    t.run_and_note(container(_IDS), _with(_IDS, "own", runAsUser=7, runAsGroup=8), securityContext=context)


@case
def user_of_the_image(t: Trial) -> None:
    t.run_and_note(
        container(f"{_IDS}; echo $HOME", name="number", image=BUSYBOX_USER),
        container(_IDS, name="name", image=BUSYBOX_NAMED_USER),
        container(_IDS, name="root", image=BUSYBOX_USER, securityContext={"runAsUser": 0}),
        container(_IDS, name="group-only", image=BUSYBOX_USER, securityContext={"runAsGroup": 9}),
    )


@case
def run_as_non_root(t: Trial) -> None:
    t.start(
        container(name="root-image"),
        container(name="named-user", image=BUSYBOX_NAMED_USER),
        container(name="root-asked", securityContext={"runAsUser": 0}),
        container(name="allowed", image=BUSYBOX_USER),
        securityContext={"runAsNonRoot": True},
    )
    for name in ("root-image", "named-user", "root-asked"):
        t.wait_waiting("CreateContainerConfigError", name)
    t.note_status(t.wait_running("allowed"))


@case
def default_capabilities(t: Trial) -> None:
    t.run_and_note(container(_CAPABILITIES), _with(_CAPABILITIES, "user", runAsUser=1000))


@case
def capabilities_added_and_dropped(t: Trial) -> None:
    only = {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]}
    t.run_and_note(
        _with(_CAPABILITIES, "only", capabilities=only),
        _with(_CAPABILITIES, "only-as-user", capabilities=only, runAsUser=1000),
        _with(_CAPABILITIES, "changed", capabilities={"drop": ["CHOWN"], "add": ["NET_ADMIN"]}),
    )


@case
def privilege_escalation(t: Trial) -> None:
    show = "grep NoNewPrivs /proc/self/status"
    t.run_and_note(container(show), _with(show, "denied", allowPrivilegeEscalation=False))


@case
def read_only_root(t: Trial) -> None:
    script = "for f in /x /tmp/x /run/x /dev/shm/x; do touch $f 2>/dev/null && echo $f; done"
    t.run_and_note(_with(script, readOnlyRootFilesystem=True))


@case
def seccomp(t: Trial) -> None:
    show = "grep Seccomp: /proc/self/status"
    profiles = {"runtime": "RuntimeDefault", "unconfined": "Unconfined"}
    t.run_and_note(container(show), *(_with(show, n, seccompProfile={"type": kind}) for n, kind in profiles.items()))


@case
def privileged(t: Trial) -> None:
    script = "mount -t tmpfs none /tmp 2>/dev/null && echo mounted || echo refused"
    t.run_and_note(container(script), _with(script, "privileged", privileged=True))


@case
def safe_sysctl(t: Trial) -> None:
    sysctls = [{"name": "net.ipv4.ip_local_port_range", "value": "2000 3000"}]
    t.run_and_note(container("cat /proc/sys/net/ipv4/ip_local_port_range"), securityContext={"sysctls": sysctls})


@case
def limits_reach_the_cgroup(t: Trial) -> None:
    script = (
        "cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes 2>/dev/null;"
        "cat cpu.max cpu/cpu.cfs_quota_us 2>/dev/null | cut -d' ' -f1"
    )
    resources = {"limits": {"cpu": "500m", "memory": "48Mi"}, "requests": {"cpu": "10m"}}
    t.run_and_note(container(script, resources=resources))


@case
def processes_are_private(t: Trial) -> None:
    t.start_ready(container(command=["sleep", "4242"], name="other"), container(command=["sleep", "1111"]))
    t.note("seen", t.sh("cat /proc/1/comm; ps | grep -c 'sleep 424[2]'"))


@case
def shared_process_namespace(t: Trial) -> None:
    t.start_ready(container(command=["sleep", "4242"], name="other"), container(), shareProcessNamespace=True)
    t.note("seen", t.sh("ps | grep -c 'sleep 424[2]'"))


@case
def host_processes(t: Trial) -> None:
    t.run_and_note(container("ps | grep -q 'kube-apiserve[r]' && echo visible"), hostPID=True, hostIPC=True)

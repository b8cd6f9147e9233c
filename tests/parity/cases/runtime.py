"""What a container finds around it, which the kubelet leaves to its runtime."""

import math

from harness import Object, box, config_map, container, scratch, secret
from harness.images import BUSYBOX_NAMED_USER, BUSYBOX_USER
from parity.catalogue import case
from parity.trial import AT_SHARED, POD, SHARED, Trial


def _at(name: str, path: str, sub_path: str = "", **fields: object) -> Object:
    return {"name": name, "mountPath": path, "subPath": sub_path, **fields}


def _each_kind_of_volume(t: Trial, **context: object) -> None:
    t.create(config_map("files", {"a": "1"}), secret("files", {"a": "1"}))
    sources: Object = {
        "config": {"configMap": {"name": "files", "items": [{"key": "a", "path": "d/a"}]}},
        "secret": {"secret": {"secretName": "files"}},
        "downward": {"downwardAPI": {"items": [{"path": "a", "fieldRef": {"fieldPath": "metadata.name"}}]}},
        "projected": {"projected": {"sources": [{"configMap": {"name": "files"}}]}},
        "disk": {"emptyDir": {}},
        "memory": {"emptyDir": {"medium": "Memory"}},
    }
    mounts = [*(_at(name, f"/v/{name}") for name in sources), _at("disk", "/v/sub", "new")]
    script = "cd /v; stat -Lc '%n %a %u:%g' * */..data */a config/d config/d/a; stat -c '%N %g' secret/a config/d"
    volumes = [{"name": name, **source} for name, source in sources.items()]
    t.run_and_note(container(script, volumeMounts=mounts), volumes=volumes, securityContext=context)


@case
def modes_of_volumes(t: Trial) -> None:
    _each_kind_of_volume(t)


@case
def modes_of_volumes_with_a_group(t: Trial) -> None:
    _each_kind_of_volume(t, fsGroup=2000, runAsUser=1000)


@case
def sub_paths_that_another_container_made(t: Trial) -> None:
    t.create(config_map("files", {"a": "1"}))
    init = container("cd /shared; mkdir d; echo hi >d/f; ln -s d/f link", name="init", volumeMounts=AT_SHARED)
    mounts = [_at("shared", "/f", "d/f"), _at("shared", "/l", "link"), _at("v", "/d", "d"), _at("v", "/no", "absent")]
    volume = {"name": "v", "configMap": {"name": "files", "items": [{"key": "a", "path": "d/a"}]}}
    t.run_and_note(
        container("until [ -e /shared/d/done ]; do sleep 0.3; done", name="beside", volumeMounts=AT_SHARED),
        container("cat /f /l /d/a; ls -a /no; touch /w/done", volumeMounts=[*mounts, _at("shared", "/w", "d")]),
        initContainers=[init],
        volumes=[SHARED, volume],
    )


@case
def mounts_over_what_the_runtime_provides(t: Trial) -> None:
    t.create(config_map("files", {"hosts": "mine\n"}))
    mounts = [_at("v", f"/etc/{file}", "hosts") for file in ("hosts", "resolv.conf")]
    mounts += [_at("shm", "/dev/shm"), _at("shared", "/run"), _at("shared", "/odd, name:x/")]
    shm = {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "128Mi"}}
    script = "cat /etc/hosts /etc/resolv.conf; stat -fc %b /dev/shm; ls -A /odd*"
    volumes = [SHARED, shm, {"name": "v", "configMap": {"name": "files"}}]
    t.run_and_note(container(script, volumeMounts=mounts), volumes=volumes, automountServiceAccountToken=False)


@case
def host_path_types(t: Trial) -> None:
    folder = t.share(scratch("host"))
    t.alias(str(folder), "<folder>")
    kinds = {"file": (folder / "f", "FileOrCreate"), "any": (folder / "a/b", ""), "device": ("/dev/null", "CharDevice")}
    kinds["folder"] = (folder, "Directory")
    volumes = [{"name": name, "hostPath": {"path": str(path), "type": kind}} for name, (path, kind) in kinds.items()]
    mounts = [*(_at(name, f"/v/{name}") for name in kinds), _at("folder", "/v/sub", "c")]
    t.run_and_note(container("stat -c '%n %F %a' /v/*", volumeMounts=mounts), volumes=volumes)
    wrong = {"name": "v", "hostPath": {"path": str(folder), "type": "File"}}
    t.start(container(volumeMounts=[_at("v", "/v")]), name="wrong", volumes=[wrong])
    t.note_events("FailedMount", name="wrong")
    t.note_status(t.pod("wrong"))


@case
def working_directory_is_made(t: Trial) -> None:
    script = "pwd; stat -c '%a %u' ."
    t.run_and_note(
        container(script, workingDir="/not/there", image=BUSYBOX_USER),
        container(script, name="on-a-volume", workingDir="/shared/new", volumeMounts=AT_SHARED),
        container(script, name="read-only", workingDir="/new", securityContext={"readOnlyRootFilesystem": True}),
        volumes=[SHARED],
    )


@case
def accounts_are_left_alone(t: Trial) -> None:
    script = "id; echo $HOME; cat /etc/passwd /etc/group | md5sum; umask"
    t.run_and_note(
        container(script),
        container(script, name="named", image=BUSYBOX_NAMED_USER),
        container(script, name="unknown", securityContext={"runAsUser": 4321}),
        container(script, name="with-group", securityContext={"runAsUser": 4321, "runAsGroup": 5}),
    )


@case
def standard_files(t: Trial) -> None:
    # runc leaves out /dev/core on a kernel that has no /proc/kcore.
    script = (
        "ls /dev | grep -vx core | xargs;"
        "stat -c '%n %a' /etc/hosts /etc/hostname /etc/resolv.conf /dev/termination-log /dev/shm;"
        "cat /etc/hosts /etc/resolv.conf; stat -fc %b /dev/shm; touch /sys/x /proc/sys/kernel/shmmax 2>&1; cat"
    )
    t.run_and_note(container(script))


@case
def shared_memory_is_shared(t: Trial) -> None:
    t.run_and_note(container("echo hi >/dev/shm/x", name="a"), container("until cat /dev/shm/x; do sleep 1; done 2>&-"))


def _weights(shares: int) -> set[str]:
    """What cgroup v2 shows for so many shares: by the line of older runtimes, or by the curve of newer ones."""
    log = math.log2(shares)
    return {str(1 + (shares - 2) * 9999 // 262142), str(math.ceil(10 ** ((log * log + 125 * log) / 612 - 7 / 34)))}


@case
def cpu_shares_and_process_limit(t: Trial) -> None:
    script = "cd /sys/fs/cgroup; cat cpu.weight cpu/cpu.shares pids.max pids/pids.max 2>/dev/null; true"
    t.run_and_note(container(script), container(script, name="asks", resources={"requests": {"cpu": "20m"}}))
    for name, shares in {"main": 2, "asks": 20}.items():
        lines = t.lines(container=name)
        if box.has_cgroup_v2() and lines and lines[0] in _weights(shares):
            t.note(name, [str(shares), *lines[1:]])


@case
def ways_not_to_start(t: Trial) -> None:
    t.run(
        container(name="folder", command=["/etc"]),
        container(name="not-executable", command=["/etc/passwd"]),
        container("true", name="file-as-directory", workingDir="/etc/passwd"),
    )
    t.note_status(t.pod())
    t.note_kubectl("logs", "logs", POD, "--container=folder")


@case
def killed_within_a_memory_limit(t: Trial) -> None:
    limits = {"limits": {"memory": "64Mi"}}
    t.start_ready(container(resources=limits), restartPolicy="Never")
    # Set only now, because a deadline counts from the pod's admission and could pass before the container starts.
    t.api.patch("pods", POD, {"spec": {"activeDeadlineSeconds": 1}})
    t.note_status(t.wait_end())


@case
def exit_137_is_no_memory_kill(t: Trial) -> None:
    t.note_status(
        t.run(container("exit 137"), container("exit 137", "limited", resources={"limits": {"memory": "64Mi"}}))
    )


@case
def odd_environment(t: Trial) -> None:
    values = {"HOSTNAME": "mine", "HOME": "", "TERM": "t", "container": "c", "a.b-c": "=", "LONG": "x" * 100_000}
    script = "tr '\\0' '\\n' </proc/1/environ | grep -v ^KUBERNETES | cut -c-30 | sort"
    t.run_and_note(container(f"{script}; true", env=[{"name": name, "value": value} for name, value in values.items()]))


@case
def tails_of_long_and_unfinished_lines(t: Trial) -> None:
    t.start_ready(container("echo one; printf '%5000s\\n' two; echo three; exec sleep 9999"))
    t.wait_output("three")
    t.note("tail", [len(line) for line in t.lines(tailLines=2)])


@case
def no_processes_are_left_in_a_shared_namespace(t: Trial) -> None:
    t.start(
        container(),
        initContainers=[container("sleep 4242 & sleep 0.2", name="init")],
        shareProcessNamespace=True,
    )
    t.wait_ready(POD)
    t.note("left", t.sh("ps | grep -c 'sleep 424[2]'"))

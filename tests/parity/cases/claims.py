"""PersistentVolumeClaims and generic ephemeral volumes."""

import os
import re
from pathlib import Path
from typing import Any

from harness import Object, container, scratch, uid
from harness.claims import AT_DATA, bind, bound_claim, claim_spec, claimed, make_claim, on_node
from parity.catalogue import case
from parity.trial import POD, Trial

_OWNERS = "cd /data; find . ! -type l | sort | xargs stat -c '%n %a %u:%g'"
_EPHEMERAL = {"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec()}}}


def _folder(t: Trial) -> Path:
    folder = scratch("claim")
    folder.chmod(0o755)
    (folder / "old").mkdir(mode=0o700)
    (folder / "old/file").write_text("old\n")
    (folder / "old/file").chmod(0o600)
    os.chown(folder / "old/file", 12, 34)
    (folder / "link").symlink_to("old/file")
    return t.share(folder)


def _host_path(folder: Path) -> Object:
    return {"hostPath": {"path": str(folder)}}


def _local(t: Trial, folder: Path) -> Object:
    return {"local": {"path": str(folder)}, **on_node(t.node)}


def _start(t: Trial, volume: Object, **spec: Any) -> Object:
    return t.start(
        container("cat /data/old/file", volumeMounts=AT_DATA), volumes=[volume], restartPolicy="Never", **spec
    )


def _note_wait(t: Trial, containing: str) -> None:
    """A kubelet starts its message with lists of volumes, which depend on how far it has got with the others."""
    t.note("event", re.sub(r"unmounted volumes=.*\]: ", "", t.wait_event(POD, "FailedMount", containing)["message"]))
    t.note_status(t.wait_waiting("ContainerCreating"), "waiting")


def _note_end(t: Trial) -> None:
    t.note("phase", t.wait_end()["status"]["phase"])
    t.note("log", t.lines())


@case
def fs_group_applies_to_a_local_volume(t: Trial) -> None:
    bound_claim(t, "c", _local(t, _folder(t)))
    main = container(f"echo new >/data/old/new; cat /data/link; {_OWNERS}", volumeMounts=AT_DATA)
    t.run_and_note(main, volumes=[claimed("c")], securityContext={"runAsUser": 7, "runAsGroup": 8, "fsGroup": 9})


@case
def fs_group_of_a_link(t: Trial) -> None:
    bound_claim(t, "c", _local(t, _folder(t)))
    main = container("stat -c %g /data/link", volumeMounts=AT_DATA)
    t.run_and_note(main, volumes=[claimed("c")], securityContext={"fsGroup": 9})


@case
def fs_group_leaves_a_host_path_and_a_read_only_volume_alone(t: Trial) -> None:
    bind(t, make_claim(t, "c"), _host_path(_folder(t)), {"pv.beta.kubernetes.io/gid": "55"})
    bound_claim(t, "d", _local(t, _folder(t)))
    script = f"id -G | xargs -n1 | sort; {_OWNERS}; stat -c '%a %u:%g' /other; touch /other/new 2>&1; touch /data/new"
    main = container(script, volumeMounts=[*AT_DATA, {"name": "other", "mountPath": "/other"}])
    t.run_and_note(main, volumes=[claimed("c"), claimed("d", "other", readOnly=True)], securityContext={"fsGroup": 9})


@case
def sub_paths(t: Trial) -> None:
    folder = _folder(t)
    bound_claim(t, "c", _local(t, folder))
    paths = {"/made": "new/inner", "/linked": "link"}
    mounts = [*AT_DATA, *({"name": "data", "mountPath": at, "subPath": path} for at, path in paths.items())]
    main = container(f"cat /linked; echo inner >/made/file; {_OWNERS}", volumeMounts=mounts)
    t.run_and_note(main, volumes=[claimed("c")], securityContext={"fsGroup": 9})
    t.note("on the host", (folder / "new/inner/file").read_text())


@case
def unbound_claim_holds_the_pod_until_it_binds(t: Trial) -> None:
    claim = make_claim(t, "c")
    _start(t, claimed("c"))
    _note_wait(t, "not bound")
    bind(t, claim, _host_path(_folder(t)))
    _note_end(t)


@case
def missing_claim_holds_only_a_pod_that_mounts_it(t: Trial) -> None:
    _start(t, claimed("absent"))
    _note_wait(t, "not found")
    t.note("unmounted", t.run(container("true"), name="other", volumes=[claimed("absent")])["status"]["phase"])


@case
def volume_of_another_node(t: Trial) -> None:
    bound_claim(t, "c", {"local": {"path": str(_folder(t))}, **on_node("elsewhere")})
    _start(t, claimed("c"))
    _note_wait(t, "NodeAffinity")


@case
def block_volume_as_a_mount(t: Trial) -> None:
    bound_claim(t, "c", _local(t, _folder(t)), volumeMode="Block")
    _start(t, claimed("c"))
    _note_wait(t, "Block")


@case
def ephemeral_volume_must_be_the_pods_own(t: Trial) -> None:
    bound_claim(t, f"{POD}-data", _host_path(_folder(t)))
    created = _start(t, _EPHEMERAL)
    _note_wait(t, "not owner")
    owner = {"apiVersion": "v1", "kind": "Pod", "name": POD, "uid": uid(created), "controller": True}
    t.api.patch("persistentvolumeclaims", f"{POD}-data", {"metadata": {"ownerReferences": [owner]}})
    _note_end(t)


@case
def read_write_once_pod(t: Trial) -> None:
    bound_claim(t, "c", _local(t, _folder(t)), modes=["ReadWriteOncePod"])
    t.start_ready(container(volumeMounts=AT_DATA), name="first", volumes=[claimed("c")])
    _start(t, claimed("c"))
    _note_wait(t, "ReadWriteOncePod")
    t.api.delete("pods", "first")
    _note_end(t)

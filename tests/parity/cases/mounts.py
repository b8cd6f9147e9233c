"""Mounts inside other mounts, and mounts that are made while a pod runs."""

from harness import Object, config_map, container, scratch, secret
from harness.process import run
from parity.catalogue import Pace, case, paced
from parity.trial import POD, SHARED, Trial

_VOLUMES = [
    {"name": "config", "configMap": {"name": "files"}},
    {"name": "secret", "secret": {"secretName": "files"}},
    {"name": "projected", "projected": {"sources": [{"configMap": {"name": "files"}}]}},
    SHARED,
]


def _at(path: str, volume: str, **fields: str) -> Object:
    return {"name": volume, "mountPath": path, **fields}


def _create_sources(t: Trial) -> None:
    t.create(config_map("files", {"a": "config-a ", "b": "config-b "}), secret("files", {"key": "secret-key "}))


@paced(Pace.WAITS)
def below_volumes_of_files(t: Trial) -> None:
    """The second container mounts in the same places, and the update adds a key with a mount point's name."""
    _create_sources(t)
    mounts = [
        _at("/config/tls/deep/er/cache", "shared"),
        _at("/config/", "config"),
        _at("/config//tls", "secret"),
        _at("/config/tls-more", "projected"),
        _at("/config/tls-more/b", "shared", subPath="part"),
    ]
    t.start_ready(container(volumeMounts=mounts), container(name="second", volumeMounts=mounts), volumes=_VOLUMES)
    show = "cd /config; touch tls/deep/er/cache/x tls-more/b/y; cat a tls/key tls-more/a; ls . tls tls/deep/er/cache/*"
    t.note("at first", t.sh(show).split())
    t.note("read-only", t.sh("touch /config/tls/deep/x 2>&1"))
    t.api.patch("configmaps", "files", {"data": {"a": "new ", "tls": "hidden"}})
    t.api.patch("pods", POD, {"metadata": {"annotations": {"nudge": "1"}}})
    t.sh("until grep -q new /config/a && grep -q new /config/tls-more/a; do sleep 1; done; sleep 1", timeout=150)
    t.note("after an update", t.sh(show).split())


@case
def propagation(t: Trial) -> None:
    folder = t.share(scratch("propagation"))
    modes = {"private": "None", "receiver": "HostToContainer", "sender": "Bidirectional"}
    containers = [
        container(
            name=name,
            volumeMounts=[_at(f"/{volume}", volume, mountPropagation=mode) for volume in ("host", "shared")],
            securityContext={"privileged": name != "private"},
        )
        for name, mode in modes.items()
    ]
    t.start_ready(*containers, volumes=[{"name": "host", "hostPath": {"path": str(folder)}}, SHARED])
    (folder / "machine").mkdir()
    run("mount", "-t", "tmpfs", "none", folder / "machine")
    (folder / "machine/file").touch()
    for name in ("receiver", "sender"):
        t.sh(f"for d in /host/{name} /shared/{name}; do mkdir $d; mount -t tmpfs none $d; touch $d/file; done", name)
    for name in modes:
        t.note(name, t.sh("ls /host/*/file /shared/*/file", name).split())
    t.note("machine", sorted(file.parent.name for file in folder.glob("*/file")))
    t.sh("umount /host/sender /shared/sender /host/machine", "sender")

"""What a container's user gets from the image's own files."""

from typing import Any

from harness import Object, config_map, container, images
from parity.catalogue import case
from parity.trial import Trial

_IDS = "echo $(id -u) $(id -g) $(id -G | xargs -n1 | sort -n)"


def _push(t: Trial, image: str = images.ACCOUNTS) -> str:
    return t.target.open_registry.push(f"{t.name}:{image.rpartition(':')[2]}", image, images.with_accounts())


def _as(name: str, image: str, **context: Any) -> Object:
    return container(_IDS, name=name, image=image, securityContext=context)


@case
def groups_of_the_image(t: Trial) -> None:
    image = _push(t)
    t.run_and_note(
        _as("neither", image),
        _as("group", image, runAsGroup=7),
        _as("both", image, runAsUser=1000, runAsGroup=1000),
        _as("root", image, runAsUser=0, runAsGroup=7),
        _as("stranger", image, runAsUser=4321, runAsGroup=7),
        _as("image-names-a-group", _push(t, images.ACCOUNTS_WITH_GROUP)),
        securityContext={"fsGroup": 2000},
    )


@case
def groups_in_an_exec_and_under_a_mount(t: Trial) -> None:
    t.create(config_map("group", {"group": "mounted:x:99:app\n"}))
    mounts = [{"name": "v", "mountPath": "/lib/group", "subPath": "group"}]
    t.start_ready(
        container(image=_push(t), volumeMounts=mounts, securityContext={"runAsGroup": 8}),
        volumes=[{"name": "v", "configMap": {"name": "group"}}],
    )
    t.note("exec", t.sh(_IDS))


@case
def file_capability(t: Trial) -> None:
    script = "grep CapEff /proc/self/status; /raw/grep CapEff /proc/self/status 2>/dev/null || echo refused"
    image = _push(t)
    t.run_and_note(
        container(script, image=image),
        container(script, name="dropped", image=image, securityContext={"capabilities": {"drop": ["NET_RAW"]}}),
    )

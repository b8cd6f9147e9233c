"""Container images made from the machine's static busybox, so that no test needs a public registry."""

import functools
import hashlib
import io
import json
import platform
import re
import struct
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.machine import scratch
from harness.process import run

BUSYBOX = "localhost/busybox:test"
BUSYBOX_ENTRYPOINT = "localhost/busybox:entrypoint"
BUSYBOX_OTHER = "localhost/busybox:other"
BUSYBOX_USER = "localhost/busybox:user"
BUSYBOX_NAMED_USER = "localhost/busybox:named-user"
ACCOUNTS = "localhost/accounts:user"
ACCOUNTS_WITH_GROUP = "localhost/accounts:user-and-group"
NO_SHELL = "localhost/no-shell:test"

_DEFAULTS = {"Env": ["PATH=/bin"], "Cmd": ["/bin/sleep", "2147483647"]}
_CONFIGS: dict[str, dict[str, object]] = {
    BUSYBOX: {},
    BUSYBOX_ENTRYPOINT: {
        "Entrypoint": ["/bin/echo", "entrypoint"],
        "Cmd": ["cmd"],
        "WorkingDir": "/etc",
        "Env": ["PATH=/bin", "FROM_IMAGE=yes"],
    },
    BUSYBOX_OTHER: {"Env": ["PATH=/bin", "FROM_IMAGE=other"], "StopSignal": "SIGUSR1"},
    BUSYBOX_USER: {"User": "1234"},
    BUSYBOX_NAMED_USER: {"User": "nobody"},
}
BUSYBOXES = list(_CONFIGS)


def _add(archive: tarfile.TarFile, name: str, content: bytes = b"", **attributes: object) -> None:
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    for attribute, value in attributes.items():
        setattr(entry, attribute, value)
    archive.addfile(entry, io.BytesIO(content))


@functools.cache
def _busybox_layer() -> bytes:
    busybox = Path("/bin/busybox")
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        for folder, mode in {"bin": 0o755, "etc": 0o755, "root": 0o700, "tmp": 0o1777}.items():
            _add(archive, folder, type=tarfile.DIRTYPE, mode=mode)
        _add(archive, "etc/passwd", b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")
        _add(archive, "etc/group", b"root:x:0:\nnobody:x:65534:\n")
        _add(archive, "bin/busybox", busybox.read_bytes(), mode=0o755)
        for applet in sorted(set(run(busybox, "--list").stdout.split()) - {"busybox"}):
            _add(archive, f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")
    return layer.getvalue()


def _libraries(program: Path) -> list[str]:
    return re.findall(r"(/\S+) \(0x", run("ldd", program, check=False).stdout)


def _capability_header(mask: int) -> dict[str, str]:
    revision_2_effective = 0x2000001
    attribute = struct.pack("<5I", revision_2_effective, mask, 0, 0, 0)
    return {"SCHILY.xattr.security.capability": attribute.decode(errors="surrogateescape")}


@dataclass(frozen=True)
class Recipe:
    """What an image has on top of busybox, or with `bare` in place of it."""

    # This machine's programs, by their path in the image. Their libraries come along.
    programs: Mapping[str, Path] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, object] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    # The capabilities, as a mask, that some of `programs` bear as permitted and effective.
    capabilities: Mapping[str, int] = field(default_factory=dict)
    bare: bool = False
    # Those of `programs` that run as root.
    setuid: Sequence[str] = ()

    def layers(self) -> list[bytes]:
        if not (self.programs or self.files):
            return [_busybox_layer()]
        libraries = {path: Path(path) for program in self.programs.values() for path in _libraries(program)}
        layer = io.BytesIO()
        with tarfile.open(fileobj=layer, mode="w") as archive:
            for path, source in {**libraries, **self.programs}.items():
                headers = _capability_header(self.capabilities[path]) if path in self.capabilities else {}
                mode = 0o6755 if path in self.setuid else 0o755
                _add(archive, path.lstrip("/"), source.read_bytes(), mode=mode, pax_headers=headers)
            for path, text in self.files.items():
                _add(archive, path.lstrip("/"), text.encode())
            for path, target in self.links.items():
                _add(archive, path.lstrip("/"), type=tarfile.SYMTYPE, linkname=target)
        return [layer.getvalue()] if self.bare else [_busybox_layer(), layer.getvalue()]


def build(recipes: Mapping[str, Recipe]) -> Path:
    """These images in one file, in the format of `docker save`."""
    files: dict[str, bytes] = {}
    manifest = []
    for image, recipe in recipes.items():
        layers = {hashlib.sha256(layer).hexdigest(): layer for layer in recipe.layers()}
        description = {
            "created": "2020-01-01T00:00:00Z",
            "os": "linux",
            "architecture": "arm64" if platform.machine() == "aarch64" else "amd64",
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in layers]},
            "config": {**_DEFAULTS, **recipe.config},
        }
        config = json.dumps(description).encode()
        name = f"{hashlib.sha256(config).hexdigest()}.json"
        files |= {f"{digest}.tar": layer for digest, layer in layers.items()} | {name: config}
        manifest.append({"Config": name, "RepoTags": [image], "Layers": [f"{digest}.tar" for digest in layers]})
    file = scratch("images") / "images.tar"
    with tarfile.open(file, "w") as images:
        for name, content in (files | {"manifest.json": json.dumps(manifest).encode()}).items():
            _add(images, name, content)
    return file


@functools.cache
def archive() -> Path:
    """The busybox images, which every Podman and kubelet starts with."""
    return build({image: Recipe(config=config) for image, config in _CONFIGS.items()})


@functools.cache
def with_accounts() -> Path:
    """`ACCOUNTS` and its variants. Their user `app` is in further groups, and `/raw/grep` bears `cap_net_raw=ep`."""
    passwd = "root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n"
    group = "root:x:0:\nwheel:x:10:root\napp:x:1001:\nkeys:x:117:other,app\nstaff:x:50:\napple:x:60:apple\n"
    recipe = Recipe(
        programs={"/raw/grep": Path("/bin/busybox")},
        capabilities={"/raw/grep": 1 << 13},
        files={"/etc/passwd": passwd, "/lib/group": group},
        links={"/etc/group": "/lib/group"},
    )
    users = {ACCOUNTS: "app", ACCOUNTS_WITH_GROUP: "app:staff"}
    return build({image: replace(recipe, config={"User": user}) for image, user in users.items()})


@functools.cache
def without_shell() -> Path:
    """`NO_SHELL`, which has only socat as `/server`, `/cat`, `/seq` and `/sha256sum`."""
    programs = {"/server": Path("/usr/bin/socat"), "/cat": Path("/bin/busybox")}
    return build({NO_SHELL: Recipe(programs, links={"/seq": "cat", "/sha256sum": "cat"}, bare=True)})


def id_of(image: str) -> str:
    """The hexadecimal ID of one of the busybox images."""
    with tarfile.open(archive()) as images:
        manifest = json.load(images.extractfile("manifest.json") or io.BytesIO())
    return next(Path(entry["Config"]).stem for entry in manifest if image in entry["RepoTags"])

"""Container images made from the machine's static busybox, so that no test needs a public registry."""

import functools
import hashlib
import io
import json
import platform
import tarfile
from pathlib import Path

from harness.machine import scratch
from harness.process import run

BUSYBOX = "localhost/busybox:test"
BUSYBOX_ENTRYPOINT = "localhost/busybox:entrypoint"
BUSYBOX_OTHER = "localhost/busybox:other"
BUSYBOX_USER = "localhost/busybox:user"
BUSYBOX_NAMED_USER = "localhost/busybox:named-user"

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


def _add(archive: tarfile.TarFile, name: str, content: bytes = b"", **attributes: object) -> None:
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    for attribute, value in attributes.items():
        setattr(entry, attribute, value)
    archive.addfile(entry, io.BytesIO(content))


def _layer() -> bytes:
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


@functools.cache
def archive() -> Path:
    """Every image in one file, in the format of `docker save`."""
    layer = _layer()
    common = {
        "created": "2020-01-01T00:00:00Z",
        "os": "linux",
        "architecture": "arm64" if platform.machine() == "aarch64" else "amd64",
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    file = scratch("images") / "images.tar"
    with tarfile.open(file, "w") as images:
        _add(images, "layer.tar", layer)
        manifest = []
        for image, overrides in _CONFIGS.items():
            config = json.dumps({**common, "config": _DEFAULTS | overrides}).encode()
            name = f"{hashlib.sha256(config).hexdigest()}.json"
            _add(images, name, config)
            manifest.append({"Config": name, "RepoTags": [image], "Layers": ["layer.tar"]})
        _add(images, "manifest.json", json.dumps(manifest).encode())
    return file

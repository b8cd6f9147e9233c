"""Where things are: programs, scratch folders, addresses and ports."""

import atexit
import functools
import itertools
import os
import platform
import random
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from harness import box

ROOT = Path(__file__).resolve().parents[2]
# The environment that ./dev makes, which this Python belongs to.
TOOLS = Path(sys.prefix)
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
DAVIT = Path(os.environ.get("DAVIT", ROOT / "target/debug/davit"))
PROVIDERS = ROOT / "target/providers"
# Building the providers leaves it here.
AGENT = ROOT / f"target/guests/native/{platform.machine()}-unknown-linux-gnu/native/davit-agent"
NODE_IP = box.ADDRESS if box.inside() else "127.0.0.1"

# Below the ephemeral range, so that no outgoing connection takes a port while its daemon restarts.
_ports = itertools.count(random.randrange(20000, 30000))
_serials = itertools.count(1)


def tool(name: str) -> Path:
    return TOOLS / "bin" / name


def unique(prefix: str) -> str:
    return f"{prefix}-{next(_serials)}"


@functools.cache
def _scratch_root() -> Path:
    root = Path(tempfile.mkdtemp(prefix="davit-", dir="/run" if box.inside() else None))
    if box.inside():
        root.chmod(0o755)
    else:
        atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root


def scratch(prefix: str) -> Path:
    """A new folder that lasts as long as this process, with a path short enough for Unix sockets."""
    folder = _scratch_root() / unique(prefix)
    folder.mkdir()
    return folder


def accepts(port: int, host: str = "127.0.0.1") -> bool:
    with socket.socket() as client:
        return client.connect_ex((host, port)) == 0


def free_port() -> int:
    return next(port for port in _ports if not accepts(port))

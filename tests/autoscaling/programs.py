"""Builds metrics-server from the Go module that `go.mod` names."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

_MODULE = Path(__file__).parent
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "davit/autoscaling"

METRICS_SERVER = _CACHE / hashlib.sha256((_MODULE / "go.mod").read_bytes()).hexdigest()[:12] / "metrics-server"


def build() -> None:
    """Downloads modules, so it must run outside a box. It does nothing if the cache is up to date."""
    if METRICS_SERVER.exists():
        return
    if not shutil.which("go"):
        sys.exit("metrics-server is built from source. Install Go 1.24 or later, and run this again.")
    print("==> Building metrics-server, which takes a few minutes", flush=True)
    # Without optimisation the build is much shorter.
    flags = ["-gcflags=all=-N -l", "-ldflags=-s -w", "-o", str(METRICS_SERVER)]
    command = ["go", "build", *flags, "sigs.k8s.io/metrics-server/cmd/metrics-server"]
    subprocess.run(command, cwd=_MODULE, env=os.environ | {"CGO_ENABLED": "0"}, check=True)


if __name__ == "__main__":
    build()

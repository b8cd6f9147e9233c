"""Programs that no package has, built from the Go module that a folder's `go.mod` names."""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "davit/go"


class GoProgram:
    def __init__(self, name: str, module: Path, package: str, flags: Sequence[str] = ()) -> None:
        self.path = _CACHE / hashlib.sha256((module / "go.mod").read_bytes()).hexdigest()[:12] / name
        self._module = module
        self._command = ["go", "build", *flags, "-ldflags=-s -w", "-o", str(self.path), package]

    def build(self) -> None:
        """Downloads modules, so it must run outside a box. It does nothing if the cache is up to date."""
        if self.path.exists():
            return
        if not shutil.which("go"):
            sys.exit(f"{self.path.name} is built from source. Install Go 1.24 or later, and run this again.")
        print(f"==> Building {self.path.name}, which takes a few minutes", file=sys.stderr, flush=True)
        subprocess.run(self._command, cwd=self._module, env=os.environ | {"CGO_ENABLED": "0"}, check=True)

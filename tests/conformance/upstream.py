"""Builds the suite, and the programs that its images hold, from the Go modules that `go.mod` names."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness.process import run

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "davit/conformance"

_MODULE = Path(__file__).parent
_KUBERNETES = "k8s.io/kubernetes"
_PROGRAMS = [
    "github.com/onsi/ginkgo/v2/ginkgo",
    f"{_KUBERNETES}/test/images/agnhost",
    f"{_KUBERNETES}/test/images/nonewprivs",
    "k8s.io/sample-apiserver",
]
_BUILT = CACHE / hashlib.sha256((_MODULE / "go.mod").read_bytes() + Path(__file__).read_bytes()).hexdigest()[:12]


def program(name: str) -> Path:
    return _BUILT / name


def _go(*arguments: str | Path) -> None:
    subprocess.run(["go", *arguments], cwd=_MODULE, env=os.environ | {"CGO_ENABLED": "0"}, check=True)


def build() -> None:
    """Downloads modules, so it must run outside a box. It does nothing if the cache is up to date."""
    if program("e2e.test").exists():
        return
    if not shutil.which("go"):
        sys.exit("The suite is built from source. Install Go 1.24 or later, and run this again.")
    print("==> Building Kubernetes' suite, which takes about 15 minutes of CPU time", flush=True)
    _BUILT.mkdir(parents=True, exist_ok=True)
    _go("mod", "download", _KUBERNETES)
    version, source = run("go", "list", "-m", "-f={{.Version}}\n{{.Dir}}", _KUBERNETES, cwd=_MODULE).stdout.splitlines()
    run("gcc", "-Os", "-static", "-o", program("pause"), Path(source, "build/pause/linux/pause.c"))
    for name in ("localhost.crt", "localhost.key"):
        program(name).write_bytes(Path(source, "test/images/agnhost/porter", name).read_bytes())
    # Without optimisation the build is much shorter, and the suite spends its time waiting.
    flags = ["-gcflags=all=-N -l", f"-ldflags=-s -w -X k8s.io/component-base/version.gitVersion={version}"]
    _go("build", *flags, "-o", f"{_BUILT}/", *_PROGRAMS)
    _go("test", "-c", "-vet=off", *flags, "-o", program("e2e.test"), f"{_KUBERNETES}/test/e2e")

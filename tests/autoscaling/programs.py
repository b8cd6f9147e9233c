"""Builds metrics-server."""

from pathlib import Path

from harness.go_program import GoProgram

# Without optimisation the build is much shorter.
_PROGRAM = GoProgram(
    "metrics-server", Path(__file__).parent, "sigs.k8s.io/metrics-server/cmd/metrics-server", ["-gcflags=all=-N -l"]
)
METRICS_SERVER = _PROGRAM.path

if __name__ == "__main__":
    _PROGRAM.build()

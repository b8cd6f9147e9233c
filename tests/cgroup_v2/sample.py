"""Checks limits, OOM kills and statistics on root's Podman, on a rootless one, and with crun.

The provider is called directly, because an emulated API server takes many minutes to start.
"""

from typing import Any

import yaml

from harness import BUSYBOX, DAVIT, Podman, box, run, scratch
from harness.waiting import TIMEOUT

_MEMORY = 48 << 20
_LIMITED = {"image": BUSYBOX, "limits": {"cpu": 500, "memory": _MEMORY}}
_STEPS = {
    "create": {"call": "workloads.create"},
    "start": {"call": "containers.start", "with": {"container": _LIMITED}},
    "read": {"call": "exec.run", "with": {"command": ["sh", "-c", "cd /sys/fs/cgroup; cat memory.max cpu.max"]}},
    "measure": {"call": "stats.read"},
    "exceed": {"call": "exec.run", "with": {"command": ["dd", "if=/dev/zero", "of=/dev/null", "bs=99M", "count=1"]}},
    "delete": {"call": "workloads.delete"},
}


def _play(podman: Podman) -> dict[str, Any]:
    folder = scratch("sample")
    calls, recording = folder / "calls.yaml", folder / "recording.yaml"
    calls.write_text(yaml.safe_dump({"steps": list(_STEPS.values())}))
    run(DAVIT, "test", "podman", calls, "--record", recording, f"--set=socket={podman.socket}", timeout=2 * TIMEOUT)
    steps = dict(zip(_STEPS, yaml.safe_load(recording.read_text())["steps"], strict=True))
    assert not (errors := {name: step["error"] for name, step in steps.items() if "error" in step}), errors
    return steps


def _check(side: str, podman: Podman) -> None:
    with podman:
        # The first container loads the kernel's modules, which in emulation outlasts the limit on a provider's call.
        podman.cli("run", "--rm", "--network=bridge", BUSYBOX, "true")
        print(f"==> {side} runs containers", flush=True)
        steps = _play(podman)
    limits, (usage,) = steps["read"]["output"]["stdout"], steps["measure"]["result"][0]
    print(f"limits {limits.split()}, usage {usage}, exit code {steps['exceed']['result']} past the limit", flush=True)
    assert limits == f"{_MEMORY}\n50000 100000\n"
    assert 0 < usage["working-set-bytes"] < _MEMORY and usage["cpu-nanoseconds"] > 0
    assert steps["exceed"]["result"] == 137


box.enter()
_check("Root's Podman", Podman())
_check("A rootless Podman", Podman(rootless=True))
# Debian's crun, unlike conda-forge's, runs on cgroup v2. It is too old for the newer Podman.
_check("Podman 4.3 with crun", Podman("4.3", runtime="crun"))
print("==> All is well")

"""Runs a sample, or any command, on Debian's kernel with cgroup v2.

The virtual machine has no network device. It sees this machine's files, and what it writes stays in its memory.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from harness.machine import DAVIT, ROOT, scratch

_SAMPLE = ["python", "-m", "cgroup_v2.sample"]
# What `init` needs in order to reach this machine's files.
_FIRST_MODULES = {"virtio_pci", "9pnet_virtio", "9p", "overlay"}
_VARIABLES = ["PATH", "HOME", "PYTHONPATH", "DAVIT", "DAVIT_PROVIDERS", "DAVIT_SPECS"]
_EMULATED_SLOWDOWN = 10


def _has_kvm() -> bool:
    """Some virtual machines have the device although their processor cannot run a guest."""
    can_nest = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    return bool(can_nest) and os.access("/dev/kvm", os.R_OK | os.W_OK)


def _first_modules(modules: Path) -> set[str]:
    lines = (line.replace(":", "").split() for line in (modules / "modules.dep").read_text().splitlines())
    return {file for files in lines if Path(files[0]).name.partition(".")[0] in _FIRST_MODULES for file in files}


def _initramfs(modules: Path, command: list[str], env: dict[str, str]) -> Path:
    root = scratch("initramfs")
    files = {f"lib/modules/{modules.name}/{file}": modules / file for file in {*_first_modules(modules), "modules.dep"}}
    files |= {"bin/busybox": Path("/bin/busybox"), "init": Path(__file__).with_name("init")}
    for name, source in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    (root / "modules").mkdir()
    (root / "modules" / modules.name).symlink_to(modules)
    words = ["env", *(f"{name}={value}" for name, value in env.items()), *command]
    (root / "job").write_text(f"cd {shlex.quote(str(ROOT))} && {shlex.join(words)}\n")
    listing = "".join(f"{path.relative_to(root)}\n" for path in sorted(root.rglob("*")))
    archive = root.with_suffix(".cpio")
    pack = ["busybox", "cpio", "-o", "-H", "newc", "-F", str(archive)]
    subprocess.run(pack, input=listing, text=True, cwd=root, check=True)
    return archive


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev cgroup-v2", description=__doc__)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=f"by default: {shlex.join(_SAMPLE)}")
    command = parser.parse_args().command or _SAMPLE
    kernel = Path(os.environ.get("DAVIT_KERNEL", ""))
    image = next(kernel.glob("boot/vmlinuz-*"), None)
    if os.geteuid() or not image:
        parser.error("run this as root on x86-64 Debian, through ./dev, which fetches the kernel")

    # This fills the cache of compiled code, which serves there too if the two processors have the same features.
    subprocess.run([DAVIT, "inspect", "podman"], stdout=subprocess.DEVNULL, check=True)
    has_kvm = _has_kvm()
    env = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    env["DAVIT_TEST_SLOWDOWN"] = str(1 if has_kvm else _EMULATED_SLOWDOWN)
    modules = kernel / "lib/modules" / image.name.removeprefix("vmlinuz-")
    status = scratch("machine") / "status"
    print(f"==> Booting Linux {modules.name} {'with KVM' if has_kvm else 'in emulation, slowly'}", file=sys.stderr)
    machine = [
        *("qemu-system-x86_64", "-accel", "kvm" if has_kvm else "tcg", "-cpu", "host" if has_kvm else "max"),
        *("-smp", "2", "-m", "5G", "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"),
        *("-serial", "stdio", "-serial", f"file:{status}"),
        *("-virtfs", "local,path=/,mount_tag=machine,readonly=on,security_model=none,multidevs=remap"),
        *("-kernel", str(image), "-initrd", str(_initramfs(modules, command, env))),
        # This machine's AppArmor profiles are not loaded there.
        *("-append", "console=ttyS0 loglevel=2 panic=-1 mitigations=off apparmor=0 cgroup_no_v1=all"),
    ]
    subprocess.run(machine, check=True)
    if not (code := status.read_text().strip()):
        sys.exit("The virtual machine stopped before the command had ended.")
    return int(code)


sys.exit(main())

"""Runs a command in private network, mount, process and cgroup namespaces: `python box.py COMMAND...`.

A box has no route out and keeps its files in memory. However the command or this process ends, the kernel ends
everything inside, so a killed test run leaves no daemon, mount, bridge or firewall rule behind.
"""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NoReturn

ADDRESS = "10.200.0.1"

_MARKER = "DAVIT_IN_BOX"
_CGROUPS = Path("/sys/fs/cgroup")
_PR_SET_PDEATHSIG = 1
# Missing from `os` in a Python built against old kernel headers.
_CLONE_NEWCGROUP = 0x02000000


def inside() -> bool:
    return _MARKER in os.environ


def available() -> bool:
    return os.geteuid() == 0 and subprocess.run([*launcher(), "true"], capture_output=True).returncode == 0


def launcher() -> list[str]:
    """The words to put before a command to give it a box of its own."""
    return [sys.executable, "-P", __file__]


def enter() -> None:
    """Starts this program again inside a box. Returns if it is in one already, or if none can be had."""
    if not inside() and available():
        sys.stdout.flush()
        os.execv(sys.executable, [*launcher(), sys.executable, *sys.orig_argv[1:]])


def has_cgroup_v2() -> bool:
    """Whether the machine has that version alone."""
    return (_CGROUPS / "cgroup.controllers").exists()


def mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", "--no-mtab", "--mkdir", *arguments], check=True)


def new_cgroup(name: str) -> str:
    """Makes an empty cgroup in each of the box's hierarchies, and returns its path."""
    for hierarchy in [_mount_point(controllers) for controllers in _v1_hierarchies()] or [_CGROUPS]:
        _make(hierarchy / name)
    return f"/{name}"


def _v1_hierarchies() -> dict[str, str]:
    """This process's cgroup by controller list. Empty on a machine that has only cgroup v2."""
    if has_cgroup_v2():
        return {}
    entries = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {controllers: path for _, controllers, path in entries if _mount_point(controllers).exists()}


def _mount_point(controllers: str) -> Path:
    return _CGROUPS / (controllers.removeprefix("name=") or "unified")


def _make(group: Path) -> None:
    group.mkdir(exist_ok=True)
    for setting in ("cpuset.cpus", "cpuset.mems"):
        if (group / setting).exists() and (group.parent / setting).exists():
            (group / setting).write_text((group.parent / setting).read_text())


def _join(group: Path) -> None:
    _make(group)
    (group / "cgroup.procs").write_text("0")


def _hand_down_controllers(group: Path) -> None:
    for controller in (group / "cgroup.controllers").read_text().split():
        # The kernel refuses in a container whose top group holds processes, and for `cpu` beside real-time ones.
        with contextlib.suppress(OSError):
            (group / "cgroup.subtree_control").write_text(f"+{controller}")


def _remove_when_gone(groups: list[Path]) -> None:
    """Leaves a detached process to remove the cgroups, which alone would outlive a killed box."""
    alive, _held_until_exit = os.pipe()
    if os.fork():
        os.close(alive)
        return
    os.setsid()
    os.dup2(alive, 0)
    os.closerange(1, 1024)
    os.read(0, 1)
    deadline = time.monotonic() + 60
    while any(group.exists() for group in groups) and time.monotonic() < deadline:
        time.sleep(0.2)
        for group in groups:
            for folder, _, _ in group.walk(top_down=False):
                with contextlib.suppress(OSError):
                    folder.rmdir()
    os._exit(0)


def _mount_cgroups(hierarchies: dict[str, str]) -> None:
    if not hierarchies:
        mount("-t", "cgroup2", "cgroup2", _CGROUPS)
        # A v2 group hands controllers to its children only while it holds no process itself.
        (_CGROUPS / "init").mkdir()
        (_CGROUPS / "init/cgroup.procs").write_text("0")
        _hand_down_controllers(_CGROUPS)
        return
    mount("-t", "tmpfs", "tmpfs", _CGROUPS)
    for controllers in hierarchies:
        target = _mount_point(controllers)
        if not controllers:
            mount("-t", "cgroup2", "cgroup2", target)
            continue
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        mount("-t", "cgroup", "-o", options, "cgroup", target)
        if "," in controllers:
            for controller in controllers.split(","):
                (_CGROUPS / controller).symlink_to(target.name)


def _furnish(hierarchies: dict[str, str]) -> None:
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    mount("-t", "proc", "proc", "/proc")
    subprocess.run(["umount", "--lazy", "/sys"], check=True)
    mount("-t", "sysfs", "sysfs", "/sys")
    _mount_cgroups(hierarchies)
    for folder in ("/run", "/dev/shm", "/var/lib", "/var/log"):
        # Sizes that follow the machine's memory would put nodes under disk pressure on a small one.
        mount("-t", "tmpfs", "-o", "size=256g,nr_inodes=64m", "tmpfs", folder)
    # A user namespace can mount proc only beside one that is wholly visible, and `Kubelet` covers files in /proc.
    mount("-t", "proc", "proc", "/run/proc")
    subprocess.run(["mount", "--make-rshared", "/"], check=True)
    socket.sethostname("box")
    links = f"link set lo up\nlink add node0 up type bridge\naddress add {ADDRESS}/32 dev node0\n"
    subprocess.run(["ip", "-batch", "-"], input=links, text=True, check=True)


def _exit_with(child: int) -> NoReturn:
    """Reaps orphans until `child` ends, then ends as it did."""
    # Ctrl-C reaches the command through the terminal, and the command decides what it means.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while (ended := os.wait())[0] != child:
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    os._exit(code if code >= 0 else 128 - code)


def _run(command: list[str]) -> NoReturn:
    hierarchies = _v1_hierarchies()
    parents = [_mount_point(controllers) / path.lstrip("/") for controllers, path in hierarchies.items()]
    groups = [parent / f"davit-box-{os.getpid()}" for parent in parents or [_CGROUPS]]
    _remove_when_gone(groups)
    if not hierarchies:
        _hand_down_controllers(_CGROUPS)
    for group in groups:
        _join(group)
    os.unshare(os.CLONE_NEWNET | os.CLONE_NEWNS | os.CLONE_NEWPID | os.CLONE_NEWIPC | os.CLONE_NEWUTS)
    os.unshare(_CLONE_NEWCGROUP)
    if not hierarchies:
        (groups[0] / "launcher").mkdir()
        (groups[0] / "launcher/cgroup.procs").write_text("0")
    if init := os.fork():
        _exit_with(init)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    _furnish(hierarchies)
    if child := os.fork():
        _exit_with(child)
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    os.execvpe(command[0], command, environment | {_MARKER: "1"})


if __name__ == "__main__":
    _run(sys.argv[1:])

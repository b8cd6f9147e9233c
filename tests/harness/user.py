"""Runs a command in a box as an ordinary user who may use rootless Podman: `python user.py COMMAND...`.

The account exists only in a mount namespace inside the box, so the machine is left as it was.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

ID = 1789

_NAME = "davit-test"
_FIRST_SUBORDINATE_ID = 2_000_000
_SUBORDINATE_IDS = f"{_NAME}:{_FIRST_SUBORDINATE_ID}:65536\n"
_ACCOUNT = {
    "passwd": f"{_NAME}:x:{ID}:{ID}::/nonexistent:/bin/sh\n",
    "group": f"{_NAME}:x:{ID}:\n",
    "subuid": _SUBORDINATE_IDS,
    "subgid": _SUBORDINATE_IDS,
}
# The tools and the repository.
_NEEDED = [Path(sys.prefix).resolve(), Path(__file__).resolve().parents[2]]
_CGROUPS = Path("/sys/fs/cgroup")
_STATE = Path("/run", _NAME)
_NAMESPACE = _STATE / "namespace"


def launcher() -> list[str]:
    """The words to put before a command."""
    return [sys.executable, "-P", __file__]


def give(folder: Path) -> None:
    """Shifts a tree's owners so that the user's containers see the present ones. Root's files become the user's."""
    for path in [folder, *folder.rglob("*")]:
        owners = path.lstat().st_uid, path.lstat().st_gid
        os.lchown(path, *(_FIRST_SUBORDINATE_ID + owner - 1 if owner else ID for owner in owners))


def add_account(name: str, number: int, home: Path, shell: str = "/bin/bash") -> list[str]:
    """Adds an account with no subordinate IDs. Returns the words that run a command as root where it exists."""
    subprocess.run([*launcher(), "true"], check=True)
    for file, line in {"passwd": f"{name}:*:{number}:{number}::{home}:{shell}", "group": f"{name}:x:{number}:"}.items():
        others = [entry for entry in (_STATE / file).read_text().splitlines() if not entry.startswith(f"{name}:")]
        (_STATE / file).write_text("\n".join([*others, line, ""]))
    os.chown(home, number, number)
    return ["nsenter", f"--mount={_NAMESPACE}"]


def _mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", "--no-mtab", "--mkdir", *arguments], check=True)


def _add_account() -> None:
    for name, line in _ACCOUNT.items():
        (_STATE / name).write_text(line + Path("/etc", name).read_text())
        _mount("--bind", _STATE / name, f"/etc/{name}")


def _furnish_devices() -> None:
    """Adds what udev and systemd give a usual machine: a TUN device that anyone may open, and /dev/mqueue."""
    devices = _STATE / "dev"
    subprocess.run(["cp", "--archive", "--one-file-system", "/dev", devices], check=True)
    (devices / "net/tun").chmod(0o666)
    for name in ("pts", "shm"):
        _mount("--rbind", f"/dev/{name}", devices / name)
    _mount("-t", "mqueue", "mqueue", devices / "mqueue")
    _mount("--rbind", devices, "/dev")


def _open_paths() -> None:
    """Covers a closed folder, such as root's home, with one that holds only what is needed of it."""
    for number, folder in enumerate(_NEEDED):
        _mount("--rbind", folder, _STATE / str(number))
    for number, folder in enumerate(_NEEDED):
        closed = (above for above in reversed(folder.parents) if above.exists() and not above.stat().st_mode & 1)
        if outermost := next(closed, None):
            _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", outermost)
        if not folder.exists():
            _mount("--rbind", _STATE / str(number), folder)


def _delegate_cgroup() -> None:
    """With cgroup v2, gives the user a subtree, as systemd does."""
    if not (_CGROUPS / "cgroup.controllers").exists():
        return
    subtree = _CGROUPS / _NAME
    if not subtree.exists():
        (subtree / "session").mkdir(parents=True)
        for controller in (subtree / "cgroup.controllers").read_text().split():
            (subtree / "cgroup.subtree_control").write_text(f"+{controller}")
        give(subtree)
    (subtree / "session/cgroup.procs").write_text("0")


def _make_namespace() -> None:
    """Leaves a process to hold it, since Podman moves on to another and must still find its own program."""
    os.unshare(os.CLONE_NEWNS)
    # The box's later mounts come in, and none of these goes out.
    _mount("--make-rslave", "/")
    _add_account()
    _furnish_devices()
    _open_paths()
    _mount("--make-rshared", "/")
    quiet = subprocess.DEVNULL
    holder = subprocess.Popen(["sleep", "infinity"], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
    _NAMESPACE.symlink_to(f"/proc/{holder.pid}/ns/mnt")


def _run(command: list[str]) -> NoReturn:
    if "DAVIT_IN_BOX" not in os.environ:
        sys.exit("the test user exists only in a box, which needs root and a writable /sys/fs/cgroup")
    folder = Path.cwd()
    _STATE.mkdir(exist_ok=True)
    if _NAMESPACE.exists():
        os.setns(os.open(_NAMESPACE, os.O_RDONLY), os.CLONE_NEWNS)
    else:
        _make_namespace()
    os.chdir(folder)
    _delegate_cgroup()
    os.setgroups([])
    os.setgid(ID)
    os.setuid(ID)
    os.execvpe(command[0], command, os.environ | {"USER": _NAME, "LOGNAME": _NAME})


if __name__ == "__main__":
    _run(sys.argv[1:])

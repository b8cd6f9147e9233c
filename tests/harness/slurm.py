"""An HPC site: Slurm with two compute nodes, Apptainer, and an sshd through which a plain account signs in."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from harness import box, images, user
from harness.lan import Host, prefix_of
from harness.machine import SYSTEM_PATH, accepts, free_port, scratch, tool
from harness.process import Daemon, Word, run
from harness.registry import PORTS, Registry
from harness.waiting import wait_for

ACCOUNT = "ada"
ACCOUNT_ID = 4242
NODES = ("n1", "n2")
GPUS_PER_NODE = 2
# On cgroup v2 this Slurm wants systemd, which a box lacks.
_IN_CGROUPS = {"ProctrackType": "proctrack/cgroup", "TaskPlugin": "task/cgroup"}


class Slurm:
    """Partition `main` is the default, `urgent` preempts its jobs, and `closed` queues jobs and starts none."""

    def __init__(
        self, config: Mapping[str, Word] | None = None, cpus: int = 16, max_sessions: int = 10, host: Host | None = None
    ) -> None:
        """`config` adds to slurm.conf, or replaces its lines. A `host` needs the registry shared with it."""
        if not box.inside():
            raise RuntimeError(
                "Slurm needs accounts and cgroups of its own, so it runs only in a box, which needs root"
            )
        self.folder = scratch("site")
        self.home = self.folder / "home"
        self.work_dir = self.home / "davit"
        self.port = free_port()
        self.identity_file = self.folder / "user-key"
        self.known_hosts = self.folder / "known-hosts"
        self._env: dict[str, Word] = {
            "SLURM_CONF": self.folder / "slurm.conf",
            "PATH": f"{self.folder}/wrappers:{self.folder}/bin:{SYSTEM_PATH}",
        }
        self._daemons = ExitStack()
        for name in ("home", "bin", "wrappers", "state", "munge", "scratch"):
            (self.folder / name).mkdir()
        self.give(self.folder / "scratch")
        (self.folder / "bin/apptainer").symlink_to(tool("apptainer").resolve())
        self.address = host.address if host else "127.0.0.1"
        self._enter = [*user.add_account(ACCOUNT, ACCOUNT_ID, self.home), *prefix_of(host)]
        self._write_config(config or {}, cpus)
        self._start_slurm()
        self.sshd = self._start_sshd(max_sessions)
        # The test images are named `localhost/…`.
        self.registry = self._daemons.enter_context(Registry(port=80))
        for image in images.BUSYBOXES:
            self.registry.push(image.removeprefix("localhost/"), image)

    def _write_config(self, extra: Mapping[str, Word], cpus: int) -> None:
        options: dict[str, Word] = {
            "ClusterName": "test",
            "SlurmctldHost": "box(127.0.0.1)",
            "SlurmctldPort": free_port(),
            "SlurmUser": "root",
            "AuthInfo": f"socket={self.folder}/munge/socket",
            "StateSaveLocation": self.folder / "state",
            "SlurmdSpoolDir": self.folder / "spool-%n",
            "SlurmctldPidFile": self.folder / "slurmctld.pid",
            "SlurmdPidFile": self.folder / "slurmd-%n.pid",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            **({} if box.has_cgroup_v2() else _IN_CGROUPS),
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU_Memory",
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "batch_sched_delay=0,requeue_delay=0",
            "PreemptType": "preempt/partition_prio",
            "PreemptMode": "REQUEUE",
            "GresTypes": "gpu",
            "DefMemPerCPU": 256,
            "MinJobAge": 2,
            "KillWait": 5,
            "ReturnToService": 2,
            "MailProg": "/bin/true",
            **extra,
        }
        lines = [f"{key}={value}" for key, value in options.items()]
        size = f"CPUs={cpus} RealMemory={cpus * 1024} Gres=gpu:{GPUS_PER_NODE}"
        lines += [f"NodeName={name} NodeHostname=box NodeAddr=127.0.0.1 Port={free_port()} {size}" for name in NODES]
        partitions = {"main": "Default=YES", "urgent": "PriorityTier=2", "closed": "State=DOWN"}
        lines += [f"PartitionName={name} Nodes=ALL {more}" for name, more in partitions.items()]
        (self.folder / "slurm.conf").write_text("\n".join(lines) + "\n")
        (self.folder / "cgroup.conf").write_text("ConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n")
        # Slurm wants a device for each GPU, and looks no further.
        (self.folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")

    def _daemon(self, name: str, *command: Word, quiet: bool = True) -> Daemon:
        return self._daemons.enter_context(Daemon(name, [*self._enter, *command], self._env, quiet=quiet))

    def _start_slurm(self) -> None:
        munge = self.folder / "munge"
        (munge / "key").touch(0o600)
        (munge / "key").write_bytes(os.urandom(128))
        files = [f"--{name}-file={munge / name}" for name in ("key", "pid", "seed")]
        munged = self._daemon("munged", "munged", "--foreground", "--force", f"--socket={munge}/socket", *files)
        munged.wait_until((munge / "socket").exists, "its socket")
        self.controller = self._daemon("slurmctld", "slurmctld", "-D", "-i")
        self.nodes = {name: self._daemon(f"slurmd-{name}", "slurmd", "-D", "-N", name) for name in NODES}
        self.wait_idle()

    def _start_sshd(self, max_sessions: int) -> Daemon:
        for key in ("host-key", "user-key"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key)
        self.trust(self.port)
        Path("/run/sshd").mkdir(exist_ok=True)
        lines = [
            f"ListenAddress {self.address}:{self.port}",
            f"HostKey {self.folder}/host-key",
            f"AuthorizedKeysFile {self.identity_file}.pub",
            "SetEnv " + " ".join(f"{name}={value}" for name, value in self._env.items()),
            f"MaxSessions {max_sessions}",
            "LogLevel VERBOSE",
            "StrictModes no",
            "PidFile none",
            "Subsystem sftp internal-sftp",
        ]
        (self.folder / "sshd_config").write_text("\n".join(lines) + "\n")
        sshd = self._daemon("sshd", "/usr/sbin/sshd", "-D", "-e", "-f", self.folder / "sshd_config")
        sshd.wait_until(lambda: accepts(self.port, self.address), "its port")
        return sshd

    def trust(self, port: int) -> None:
        """Lists the site's host key for a port, such as that of a proxy in front of sshd."""
        with self.known_hosts.open("a") as file:
            file.write(f"[{self.address}]:{port} {(self.folder / 'host-key.pub').read_text()}")

    def settings(self, port: int | None = None, **more: Word) -> dict[str, Word]:
        """The provider's settings. Underscores in the names of `more` stand for hyphens."""
        return {
            "login": f"ssh://{ACCOUNT}@{self.address}:{port or self.port}",
            "identity-file": self.identity_file,
            "known-hosts": self.known_hosts,
            "work-dir": self.work_dir,
            "scratch-dir": self.folder / "scratch",
            "poll-seconds": 2,
            "plain-http-registries": ",".join(["localhost", *(f"127.0.0.1:{port}" for port in PORTS)]),
            # Only root may open this machine's /dev/fuse, so the account cannot mount a SIF.
            "unpack-images": "true",
            **{name.replace("_", "-"): value for name, value in more.items()},
        }

    def give(self, folder: Path) -> None:
        """Makes a tree the account's."""
        run("chown", "--recursive", "--no-dereference", f"{ACCOUNT_ID}:{ACCOUNT_ID}", folder)

    def admin(self, *command: Word, check: bool = True) -> str:
        """Runs a command as the site's administrator."""
        return run(*self._enter, *command, env=self._env, check=check).stdout

    def ssh(self, *options: Word) -> list[Word]:
        """The words to put before a command line to run it on the login node."""
        trust = f"-oUserKnownHostsFile={self.known_hosts}"
        return [
            "ssh",
            "-F/dev/null",
            "-p",
            self.port,
            "-i",
            self.identity_file,
            trust,
            *options,
            f"{ACCOUNT}@{self.address}",
        ]

    def login(self, *command: Word, check: bool = True) -> subprocess.CompletedProcess[str]:
        return run(*self.ssh(), shlex.join(map(str, command)), check=check)

    def queue(self, fields: str = "%i") -> list[str]:
        """A line, in squeue's format, for each job that has not ended."""
        return self.admin("squeue", "--noheader", "--all", f"--format={fields}").splitlines()

    def job_of(self, uid: str) -> dict[str, str]:
        """What scontrol shows of a pod's job. Empty if Slurm has none, or has forgotten it."""
        lines = self.admin("scontrol", "--oneliner", "show", "jobs").splitlines()
        words = next((line.split() for line in lines if uid in line), [])
        return {key: value for key, _, value in (word.partition("=") for word in words)}

    def wait_idle(self) -> None:
        def states() -> list[str]:
            return self.admin("sinfo", "--noheader", "--Node", "--partition=main", "--format=%t", check=False).split()

        wait_for(lambda: states() == ["idle"] * len(NODES), "idle compute nodes")

    def folder_of(self, uid: str) -> Path:
        return next(self.work_dir.glob(f"nodes/*/pods/{uid}.*"))

    @contextmanager
    def wrapped(self, name: str, script: str) -> Iterator[None]:
        """Puts a shell script before a program on the account's path. `$REAL` is the program."""
        path = self.folder / "wrappers" / name
        path.write_text(f"#!/bin/sh\nREAL={shutil.which(name, path=f'{self.folder}/bin:{SYSTEM_PATH}')}\n{script}\n")
        path.chmod(0o755)
        try:
            yield
        finally:
            path.unlink()

    def close(self) -> None:
        self.admin("scancel", f"--user={ACCOUNT}", "--signal=KILL", "--full", check=False)
        self._daemons.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

"""A Podman service with storage and a network of its own."""

import hashlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness import box, images, registry, user
from harness.api import Object
from harness.lan import Host, prefix_of
from harness.machine import SYSTEM_PATH, TOOLS, scratch
from harness.process import Daemon, Environment, Word, run
from harness.waiting import TIMEOUT

# Debian's, and the environment's.
_PREFIXES = {"4.3": Path("/usr"), "5.8": TOOLS}
VERSIONS = list(_PREFIXES)
# Podman prefers crun. The older one has runc, so that the tests meet both.
_USUAL_RUNTIMES = {"4.3": "runc", "5.8": "crun"}
RUNTIMES = sorted(_USUAL_RUNTIMES.values())

_CONTAINERS_CONF = """
[containers]
log_driver = "k8s-file"
# Podman's own defaults need CAP_SYS_RESOURCE where the machine's limits are lower.
default_ulimits = []
default_sysctls = ["net.ipv4.ping_group_range=0 0"]
{capabilities}

[network]
network_backend = "netavark"
network_config_dir = "{folder}/networks"
default_network = "{network}"
default_rootless_network_cmd = "slirp4netns"

[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
{locks}
tmp_dir = "{folder}/tmp"
runtime = "{runtime}"
cdi_spec_dirs = ["/run/cdi"]
conmon_path = ["{prefix}/bin/conmon"]
helper_binaries_dir = ["{prefix}/lib/podman", "{prefix}/libexec/podman", "/usr/lib/podman", "/usr/bin"]

[engine.runtimes]
{runtime} = ["{runtime_program}"]
"""
_STORAGE_CONF = """
[storage]
driver = "{driver}"
graphroot = "{folder}/storage"
rootless_storage_path = "{folder}/storage"
runroot = "{folder}/run"
"""
_REGISTRIES_CONF = "".join(f'[[registry]]\nlocation = "127.0.0.1:{port}"\ninsecure = true\n' for port in registry.PORTS)


def _holds_user_attributes(folder: Path) -> bool:
    """A rootless overlay needs them, and before Linux 6.6 tmpfs has none."""
    try:
        os.setxattr(folder, "user.davit", b"")
    except OSError:
        return False
    return True


def _suits_crun() -> bool:
    """conda-forge's build lacks eBPF, which cgroup v2 needs. Any build refuses controllers in both versions at once."""
    of_v2 = (Path("/sys/fs/cgroup", folder, "cgroup.controllers") for folder in ("", "unified"))
    return not any(controllers.exists() and controllers.read_text().strip() for controllers in of_v2)


def usual_runtime(version: str = "5.8") -> str:
    return _USUAL_RUNTIMES[version] if _suits_crun() else "runc"


class Podman(Daemon):
    """Holds the test images. Stopping or killing the service leaves its containers running, as on a real machine."""

    def __init__(
        self,
        version: str = "5.8",
        locks: int | None = None,
        host: Host | None = None,
        capabilities: Sequence[str] = (),
        disk_mib: int | None = None,
        rootless: bool = False,
        runtime: str | None = None,
    ) -> None:
        """With `locks` it has only so many. They are kept in /dev/shm, so one service at a time may ask for that.

        `capabilities` replace its default ones. With `rootless` it runs as the box's ordinary user. With
        `disk_mib` its storage is a file system of that size.
        """
        self.version = version
        self.rootless = rootless
        is_unprivileged = rootless or os.geteuid() != 0
        self._launcher = [*prefix_of(host), *(user.launcher() if rootless else [])]
        self.folder = scratch("podman")
        self.socket = self.folder / "podman.sock"
        if disk_mib:
            box.mount("-t", "tmpfs", "-o", f"size={disk_mib}m", "tmpfs", self.folder / "storage")
        prefix = _PREFIXES[version]
        self.network, self.subnet = self._define_network()
        self._program = prefix / "bin/podman"
        self.runtime = runtime or usual_runtime(version)
        folders = (prefix / "bin", prefix / "sbin", TOOLS / "bin")
        self._runtime_program = next(each / self.runtime for each in folders if (each / self.runtime).exists())
        config = self.folder / ".config/containers"
        config.mkdir(parents=True)
        files = {"containers": _CONTAINERS_CONF, "storage": _STORAGE_CONF, "registries": _REGISTRIES_CONF}
        if locks:
            Path("/dev/shm/libpod_lock").unlink(missing_ok=True)
        lock_setting = f"num_locks = {locks}" if locks else 'lock_type = "file"'
        capability_setting = f"default_capabilities = {json.dumps(list(capabilities))}" if capabilities else ""
        for name, template in files.items():
            text = template.format(
                folder=self.folder,
                driver="vfs" if is_unprivileged and not _holds_user_attributes(self.folder) else "overlay",
                prefix=prefix,
                runtime=self.runtime,
                runtime_program=self._runtime_program,
                network=self.network,
                locks=lock_setting,
                capabilities=capability_setting,
            )
            (config / f"{name}.conf").write_text(text)
        env: Environment = {
            "PATH": f"{SYSTEM_PATH}:{TOOLS}/bin",
            "HOME": self.folder,
            "CONTAINERS_CONF": config / "containers.conf",
            "CONTAINERS_STORAGE_CONF": config / "storage.conf",
            "PODMAN_IGNORE_CGROUPSV1_WARNING": 1,
        }
        if is_unprivileged:
            # Rootless Podman keeps its namespaces here, and would share them with the user's own containers.
            (self.folder / "runtime").mkdir(mode=0o700)
            env = {**env, "XDG_RUNTIME_DIR": self.folder / "runtime", "XDG_CONFIG_HOME": config.parent}
        if rootless:
            user.give(self.folder)
        run(*self._launcher, self._program, "load", "--quiet", "--input", images.archive(), env=env, cwd=self.folder)
        service: list[Word] = [*self._launcher, self._program, "system", "service", "--time=0", f"unix://{self.socket}"]
        # After a memory kill, conmon leaves a file in its working folder.
        super().__init__(f"podman-{version}", service, env, quiet=True, cwd=self.folder)

    def _define_network(self) -> tuple[str, str]:
        """Several services share one network stack, so each needs its own bridge, subnet and firewall chains."""
        number = sum(isinstance(daemon, Podman) for daemon in Daemon.started)
        name, subnet = f"davit{number}", f"10.{201 + number}.0.0/16"
        network = {
            "name": name,
            "id": hashlib.sha256(name.encode()).hexdigest(),
            "driver": "bridge",
            "network_interface": name,
            "subnets": [{"subnet": subnet, "gateway": f"10.{201 + number}.0.1"}],
            "ipam_options": {"driver": "host-local"},
        }
        (self.folder / "networks").mkdir()
        (self.folder / f"networks/{name}.json").write_text(json.dumps(network))
        return name, subnet

    def start(self) -> None:
        self.socket.unlink(missing_ok=True)
        super().start()
        self.wait_until(self._answers, "its socket")

    def _answers(self) -> bool:
        try:
            return bool(self.get("version"))
        except OSError:
            return False

    def get(self, path: str) -> Any:
        """Reads from the libpod API, for example `containers/json?all=true`."""
        connection = http.client.HTTPConnection("podman")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.settimeout(TIMEOUT)
            connection.sock.connect(str(self.socket))
            connection.request("GET", f"/v4.0.0/libpod/{path}")
            return json.load(connection.getresponse())

    def listing(self, path: str) -> list[Object]:
        """Podman 4 answers with an error if an entry is removed while it lists."""
        listed: Any = None

        def answers() -> bool:
            nonlocal listed
            listed = self.get(path)
            return isinstance(listed, list)

        self.wait_until(answers, f"a list from {path}")
        return list(listed)

    def pods(self) -> list[Object]:
        return self.listing("pods/json")

    def containers(self) -> list[Object]:
        """The instances of pods' own containers that Davit made, running or not."""
        return [
            entry for entry in self.listing("containers/json?all=true") if "davit.dev/image" in (entry["Labels"] or {})
        ]

    def lock_holders(self, uid: str) -> list[str]:
        """The names of the pods, containers and volumes that Davit made for one Kubernetes pod."""
        listed = self.pods() + self.listing("containers/json?all=true") + self.listing("volumes/json")
        names = (entry.get("Name") or entry["Names"][0] for entry in listed)
        return [name for name in names if uid in name and not name.startswith("davit-meter-")]

    def remains_of(self, uid: str) -> list[str]:
        """Like `lock_holders`, and with the image that keeps a finished pod's logs."""
        holders = self.lock_holders(uid)
        tags = (tag for image in self.listing("images/json") for tag in image["RepoTags"] or [])
        return holders + [tag for tag in tags if tag.startswith("localhost/davit-finished:") and uid in tag]

    def load(self, archive: Path) -> None:
        self.cli("load", "--quiet", "--input", archive)

    def reboot(self) -> None:
        """Does to this Podman what a power cut does: ends its processes, and drops its mounts and run-time state."""
        self.kill()
        ids = self.cli("ps", "--all", "--quiet", "--no-trunc").stdout.split()
        # A request that was under way may have left a container half removed.
        inspected = json.loads(self.cli("container", "inspect", *ids, check=False).stdout or "[]") if ids else []
        # The monitors go first, so that none of them records an exit.
        for field in ("ConmonPid", "Pid"):
            for pid in filter(None, (each["State"].get(field) for each in inspected)):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        for each in inspected:
            # This also thaws a paused container, which cannot die until then.
            run(self._runtime_program, "delete", "--force", each["Id"], check=False)
        mounts = run("findmnt", "--raw", "--noheadings", "--output=TARGET").stdout.split()
        networks = {each["NetworkSettings"]["SandboxKey"] for each in inspected}
        for mount in sorted(mounts, reverse=True):
            if mount in networks or Path(mount).is_relative_to(self.folder):
                run("umount", "--lazy", mount, check=False)
        for folder in ("run", "tmp"):
            shutil.rmtree(self.folder / folder)
        self.start()

    def cli(self, *arguments: Word, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Runs `podman` on the same storage. Works while the service is down."""
        return run(*self._launcher, self._program, *arguments, env=self.env, cwd=self.folder, check=check)

    def close(self) -> None:
        self.kill()
        if not box.inside():
            self.cli("pod", "rm", "--all", "--force", "--time=0", check=False)
            self.cli("rm", "--all", "--force", "--time=0", check=False)
            self.cli("volume", "rm", "--all", "--force", check=False)
            if os.geteuid():
                # Some files belong to the user's subordinate IDs. The second command ends the process that maps those.
                self.cli("unshare", "sh", "-c", "umount storage/overlay; rm -rf storage", check=False)
                self.cli("system", "migrate", check=False)
            else:
                run("umount", self.folder / "storage/overlay", check=False)

"""OpenSSH's server, through which plain accounts sign in."""

import shutil
from pathlib import Path

from harness import user
from harness.machine import SYSTEM_PATH, accepts, free_port, scratch, unique
from harness.process import Daemon, Word, run

_FIRST_ACCOUNT_ID = 4300


def make_key(path: Path, kind: str = "ed25519", *options: Word, passphrase: str = "") -> Path:
    run("ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-f", path, *options)
    return path


def public(key: Path) -> str:
    return Path(f"{key}.pub").read_text()


def fingerprint(key: Path) -> str:
    return run("ssh-keygen", "-l", "-f", f"{key}.pub").stdout.split()[1]


def certify(key: Path, authority: Path, principal: str, *options: Word) -> Path:
    run("ssh-keygen", "-q", "-s", authority, "-I", "test", "-n", principal, *options, f"{key}.pub")
    return Path(f"{key}-cert.pub")


class Account:
    """It exists only inside the box."""

    _made = 0

    def __init__(self, shell: str = "sh") -> None:
        self.name = unique("user")
        self.home = scratch("home")
        Account._made += 1
        program = shutil.which(shell, path=SYSTEM_PATH)
        if not program:
            raise RuntimeError(f"{shell} is not installed; run the tests through ./dev")
        self.enter = user.add_account(self.name, _FIRST_ACCOUNT_ID + Account._made, self.home, program)


class Sshd(Daemon):
    """Any account may sign in with a key that has been authorised."""

    def __init__(self, account: Account, *config: str, host_keys: tuple[Path, ...] = ()) -> None:
        """`config` has lines for sshd_config."""
        self.account = account
        self.folder = scratch("sshd")
        self.port = free_port()
        self.host_keys = host_keys or (make_key(self.folder / "host-key"),)
        self.known_hosts = self.folder / "known-hosts"
        self.known_hosts.write_text(self.entry())
        (self.folder / "authorized").touch()
        lines = [
            *config,
            *(f"HostKey {key}" for key in self.host_keys),
            f"ListenAddress 127.0.0.1:{self.port}",
            f"AuthorizedKeysFile {self.folder}/authorized",
            "StrictModes no",
            "PidFile none",
            "LogLevel VERBOSE",
            "Subsystem sftp internal-sftp",
        ]
        (self.folder / "config").write_text("\n".join(lines) + "\n")
        Path("/run/sshd").mkdir(exist_ok=True)
        super().__init__("sshd", [*account.enter, "/usr/sbin/sshd", "-D", "-e", "-f", self.folder / "config"])
        self.wait_until(lambda: accepts(self.port), "its port")

    def entry(self, port: int | None = None, key: Path | None = None) -> str:
        """A line for known_hosts."""
        return f"[127.0.0.1]:{port or self.port} {public(key or self.host_keys[0])}"

    def origin(self, port: int | None = None, account: Account | None = None) -> str:
        return f"ssh://{(account or self.account).name}@127.0.0.1:{port or self.port}"

    def authorise(self, *keys: Path) -> None:
        with (self.folder / "authorized").open("a") as file:
            file.writelines(map(public, keys))

    def logins(self) -> int:
        return self.log().count("Accepted publickey")

"""A real OCI registry on loopback over plain HTTP, or on this machine's address over TLS."""

import json
from pathlib import Path

import bcrypt

from harness import images
from harness.machine import NODE_IP, accepts, scratch
from harness.pki import KeyPair
from harness.process import Daemon, run

# Podman must be told each port that speaks plain HTTP before it starts.
PORTS = [*range(5000, 5016), 443]


class Registry(Daemon):
    def __init__(
        self,
        login: tuple[str, str] | None = None,
        port: int | None = None,
        *,
        tls: KeyPair | None = None,
        tokens: dict[str, str] | None = None,
    ) -> None:
        """With a `login` (user and password), every request needs it. `tokens` is the registry's `auth.token`."""
        self.login = login
        self.port = port or next(candidate for candidate in PORTS if not accepts(candidate))
        self.address = f"{NODE_IP if tls else '127.0.0.1'}:{self.port}"
        folder = scratch("registry")
        config: dict[str, object] = {
            "version": "0.1",
            "http": {"addr": self.address},
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": str(folder / "blobs")}},
        }
        if tls:
            config["http"] = {"addr": f":{self.port}", "tls": {"certificate": str(tls.cert), "key": str(tls.key)}}
        if tokens:
            config["auth"] = {"token": tokens}
        if login:
            user, password = login
            digest = bcrypt.hashpw(password.encode(), bcrypt.gensalt(rounds=4)).decode()
            (folder / "htpasswd").write_text(f"{user}:{digest}\n")
            config["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}
        (folder / "config.json").write_text(json.dumps(config))
        super().__init__("registry", ["docker-registry", "serve", folder / "config.json"], quiet=True)
        self.wait_until(lambda: accepts(self.port), "its port")

    def push(self, name: str, image: str = images.BUSYBOX, archive: Path | None = None) -> str:
        """Publishes one of the test images as `REPOSITORY:TAG`, and returns the full reference."""
        reference = f"{self.address}/{name}"
        login = [f"--dest-creds={':'.join(self.login)}"] if self.login else []
        source = f"docker-archive:{archive or images.archive()}:{image}"
        run("skopeo", "--insecure-policy", "copy", "--dest-tls-verify=false", *login, source, f"docker://{reference}")
        return reference

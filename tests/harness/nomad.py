"""A Nomad agent that is its own server and client."""

import json
import shutil
import urllib.request
from pathlib import Path
from typing import Any

from harness import box
from harness.api import Object
from harness.images import BUSYBOX
from harness.machine import SYSTEM_PATH, free_port, scratch, tool
from harness.pki import Authority
from harness.podman import Podman
from harness.process import Daemon, run
from harness.waiting import TIMEOUT


class Nomad(Daemon):
    """Its `exec` tasks see only busybox. Given a Podman, it has the `docker` driver too."""

    def __init__(self, podman: Podman | None = None, *, secure: bool = True) -> None:
        """If it is `secure`, each request needs both an ACL token and a certificate from its `authority`."""
        if not box.inside():
            raise RuntimeError("Nomad changes cgroups and firewall rules, so it runs only in a box, which needs root")
        folder = scratch("nomad")
        port = free_port()
        self.address = f"{'https' if secure else 'http'}://127.0.0.1:{port}"
        self.authority = Authority()
        self._tls = self.authority.client_context(self.authority.issue("operator"))
        self.token_file = folder / "token"
        config: Object = {
            "bind_addr": "127.0.0.1",
            "ports": {"http": port, "rpc": free_port(), "serf": free_port()},
            "log_level": "warn",
            "acl": {"enabled": secure},
            # By default it looks for an update server, Consul, Vault and the clouds' metadata services.
            "disable_update_check": True,
            "consul": {"auto_advertise": False, "server_auto_join": False, "client_auto_join": False},
            "client": {
                "cpu_total_compute": 8000,
                "cni_path": "/usr/lib/cni",
                "chroot_env": {str(_busybox_folder(folder)): "/bin"},
                "options": {
                    "driver.allowlist": "exec,docker" if podman else "exec",
                    "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault",
                },
            },
        }
        if secure:
            pair = self.authority.issue("server.global.nomad")
            files = {"ca_file": str(self.authority.cert), "cert_file": str(pair.cert), "key_file": str(pair.key)}
            config["tls"] = {"http": True, "verify_https_client": True, **files}
        if podman:
            docker = {"endpoint": f"unix://{podman.socket}", "infra_image": BUSYBOX, "gc": [{"image": False}]}
            config["plugin"] = [{"docker": {"config": [docker]}}]
        (folder / "config.json").write_text(json.dumps(config))
        options = [f"-config={folder}/config.json", f"-data-dir={folder}/data"]
        super().__init__("nomad", [tool("nomad"), "agent", "-dev", *options], {"PATH": SYSTEM_PATH})
        self._token = ""
        self.wait_until(lambda: self._is_ready(secure), "its node")

    def _is_ready(self, acl: bool) -> bool:
        try:
            if acl and not self._token:
                self._token = self.request("POST", "acl/bootstrap")["SecretID"]
                self.token_file.write_text(self._token)
            return any(node["Status"] == "ready" for node in self.request("GET", "nodes"))
        except OSError:
            return False

    def request(self, method: str, path: str, body: Object | None = None) -> Any:
        """Calls the API under `/v1` with the management token, which is in `token_file`."""
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            f"{self.address}/v1/{path}", data, {"X-Nomad-Token": self._token}, method=method
        )
        with urllib.request.urlopen(request, timeout=TIMEOUT, context=self._tls) as response:
            return json.loads(response.read() or "null")

    def jobs_of(self, uid: str) -> list[Object]:
        return [job for job in self.request("GET", "jobs") if uid in job["ID"]]


def _busybox_folder(parent: Path) -> Path:
    folder = parent / "bin"
    folder.mkdir()
    busybox = shutil.copy("/bin/busybox", folder)
    for applet in set(run(busybox, "--list").stdout.split()) - {"busybox"}:
        (folder / applet).symlink_to("busybox")
    return folder

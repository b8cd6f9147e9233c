"""A real control plane, by default on loopback."""

import base64
import json
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives import serialization

from harness.api import Api, ApiError, Object
from harness.machine import free_port, scratch, tool
from harness.manifests import condition
from harness.pki import Authority, KeyPair
from harness.process import Daemon, Environment, Word, run
from harness.waiting import TIMEOUT, wait_for

_LOOPBACK = "127.0.0.1"
_POD_RANGES = ["10.244.0.0/16", "fd00:10:244::/56"]
_SERVICE_RANGES = ["10.96.0.0/16", "fd00:10:96::/112"]
_KUBERNETES_SERVICE = "10.96.0.1"
_KUBERNETES_DOMAIN = "kubernetes.default.svc"
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "None", "users": ["admin", "system:apiserver"]}, {"level": "Metadata"}],
}


def flags(**options: Word) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def _embed(file: Path) -> str:
    return base64.b64encode(file.read_bytes()).decode()


class Cluster:
    """etcd and the API server, and with `controllers` the scheduler and the controller manager too."""

    def __init__(
        self,
        *,
        controllers: bool = True,
        audit: bool = True,
        thrifty: bool = True,
        api_server_flags: Sequence[str] = (),
        address: str = _LOOPBACK,
        dual_stack: bool = False,
        etcd_program: Path | None = None,
    ) -> None:
        """With an `address`, pods and other hosts can reach the API server there, and Nodes are given pod ranges."""
        self.address = address
        self.pod_ranges = _POD_RANGES[: 1 + dual_stack]
        self.service_ranges = _SERVICE_RANGES[: 1 + dual_stack]
        # Collecting garbage less often saves these programs a good part of their CPU time.
        self._env: Environment = {"GOGC": 400} if thrifty else {}
        self.folder = scratch("cluster")
        self.ca = Authority()
        self.admin = self.ca.issue("admin", ["system:masters"])
        self.port = free_port()
        self.url = f"https://{address}:{self.port}"
        self.api = Api(self.port, self.ca.client_context(self.admin), host=address)
        self.kubeconfig = self.kubeconfig_with(self.admin)
        self._token_key = self.ca.issue("service-accounts").key
        self._audit_log = self.folder / "audit.log"
        self.daemons: list[Daemon] = []

        etcd = self._start_etcd(etcd_program or tool("etcd"))
        self.api_server = self._start_api_server(etcd, [*(self._audit_flags() if audit else []), *api_server_flags])
        self.wait_ready()
        if controllers:
            self._start_controllers()
        self.prepare_namespace("default")

    def _start(self, program: Path, arguments: Sequence[str]) -> Daemon:
        self.daemons.append(Daemon(program.name, [program, *arguments], self._env, quiet=True))
        return self.daemons[-1]

    def _start_etcd(self, program: Path) -> str:
        url = f"http://127.0.0.1:{free_port()}"
        options = flags(
            data_dir=self.folder / "etcd",
            listen_client_urls=url,
            advertise_client_urls=url,
            listen_peer_urls=f"http://127.0.0.1:{free_port()}",
            unsafe_no_fsync="true",
            log_level="error",
        )
        self._start(program, options)
        return url

    def _audit_flags(self) -> list[str]:
        policy = self.folder / "audit-policy.json"
        policy.write_text(json.dumps(_AUDIT_POLICY))
        return flags(audit_policy_file=policy, audit_log_path=self._audit_log, audit_log_maxsize=2000)

    def _start_api_server(self, etcd: str, extra: Sequence[str]) -> Daemon:
        serving = self.ca.issue(
            "kube-apiserver", serves=[self.address, _KUBERNETES_SERVICE], domains=[_KUBERNETES_DOMAIN]
        )
        public_key = self.folder / "service-accounts.pub"
        public_key.write_bytes(
            serialization.load_pem_private_key(self._token_key.read_bytes(), None)
            .public_key()
            .public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
        )
        options = flags(
            etcd_servers=etcd,
            bind_address=self.address,
            advertise_address=self.address,
            secure_port=self.port,
            endpoint_reconciler_type="none" if self.address == _LOOPBACK else "lease",
            service_cluster_ip_range=",".join(self.service_ranges),
            tls_cert_file=serving.cert,
            tls_private_key_file=serving.key,
            client_ca_file=self.ca.cert,
            kubelet_client_certificate=self.admin.cert,
            kubelet_client_key=self.admin.key,
            kubelet_preferred_address_types="InternalIP",
            authorization_mode="Node,RBAC",
            enable_admission_plugins="NodeRestriction",
            enable_bootstrap_token_auth="true",
            allow_privileged="true",
            service_account_issuer=f"https://{_KUBERNETES_DOMAIN}",
            service_account_key_file=public_key,
            service_account_signing_key_file=self._token_key,
        )
        return self._start(tool("kube-apiserver"), [*options, *extra])

    def _start_controllers(self) -> None:
        common = flags(
            kubeconfig=self.kubeconfig, leader_elect="false", secure_port=0, kube_api_qps=1000, kube_api_burst=2000
        )
        own = flags(
            root_ca_file=self.ca.cert,
            service_account_private_key_file=self._token_key,
            cluster_signing_cert_file=self.ca.cert,
            cluster_signing_key_file=self.ca.key,
            flex_volume_plugin_dir=self.folder / "volume-plugins",
        )
        if self.address != _LOOPBACK:
            own += flags(allocate_node_cidrs="true", cluster_cidr=",".join(self.pod_ranges))
        self._start(tool("kube-scheduler"), common)
        self._start(tool("kube-controller-manager"), common + own)

    def wait_ready(self) -> None:
        def ready() -> bool:
            try:
                self.api.request("GET", "/readyz")
                return bool(self.api.within("default").get("services", "kubernetes"))
            except (OSError, ApiError):
                return False

        self.api_server.wait_until(ready, "readiness", timeout=2 * TIMEOUT)

    def restart_api_server(self) -> None:
        self.api_server.restart()
        self.wait_ready()

    def prepare_namespace(self, name: str) -> None:
        """Makes a namespace ready for pods, without waiting for controllers that may not be running."""
        self.api.ensure({"kind": "Namespace", "metadata": {"name": name}})
        api = self.api.within(name)
        api.ensure({"kind": "ServiceAccount", "metadata": {"name": "default"}})
        root_ca = {"ca.crt": self.ca.cert.read_text()}
        api.ensure({"kind": "ConfigMap", "metadata": {"name": "kube-root-ca.crt"}, "data": root_ca})

    def kubeconfig_with(self, credential: KeyPair | str, namespace: str = "default") -> Path:
        """A kubeconfig that holds a client certificate or a bearer token."""
        user = (
            {"token": credential}
            if isinstance(credential, str)
            else {"client-certificate-data": _embed(credential.cert), "client-key-data": _embed(credential.key)}
        )
        cluster = {"server": self.url, "certificate-authority-data": _embed(self.ca.cert)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": user}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local", "namespace": namespace}}],
            "current-context": "local",
        }
        file = scratch("user") / "kubeconfig"
        file.write_text(json.dumps(config, indent=2))
        return file

    def user_kubeconfig(self, user: str, groups: Sequence[str] = ("system:masters",)) -> Path:
        return self.kubeconfig_with(self.ca.issue(user, groups))

    def node_kubeconfig(self, node: str) -> Path:
        return self.user_kubeconfig(f"system:node:{node}", ["system:nodes"])

    def token(self, namespace: str, service_account: str) -> str:
        """Makes the ServiceAccount if need be. Its rights are the caller's to bind."""
        api = self.api.within(namespace)
        api.ensure({"kind": "ServiceAccount", "metadata": {"name": service_account}})
        answer = api.request("POST", api.path("serviceaccounts", f"{service_account}/token"), {"spec": {}})
        return str(json.loads(answer)["status"]["token"])

    def service_account_kubeconfig(self, namespace: str, service_account: str) -> Path:
        return self.kubeconfig_with(self.token(namespace, service_account), namespace)

    def kubectl_command(self, *arguments: Word) -> list[str]:
        options = flags(kubeconfig=self.kubeconfig, cache_dir=self.folder / "kubectl")
        return [str(word) for word in (tool("kubectl"), *options, *arguments)]

    def kubectl(
        self, *arguments: Word, stdin: str = "", env: Environment | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        return run(*self.kubectl_command(*arguments), stdin=stdin, env=env, check=check)

    def node(self, name: str) -> Object:
        return self.api.get("nodes", name)

    def pod_cidrs(self, node: str) -> list[str]:
        return list(wait_for(lambda: self.node(node)["spec"]["podCIDRs"], f"the podCIDRs of node {node}"))

    def lease(self, node: str) -> Object:
        return self.api.within("kube-node-lease").get("leases", node)

    def node_ready(self, name: str) -> bool:
        return condition(self.node(name), "Ready").get("status") == "True"

    def wait_node(self, name: str, timeout: float = TIMEOUT) -> Object:
        wait_for(lambda: self.node_ready(name), f"node {name} to be Ready", timeout)
        return self.node(name)

    def node_events(self, name: str) -> list[Object]:
        return self.api.items("events", fieldSelector=f"involvedObject.kind=Node,involvedObject.name={name}")

    def remove_node(self, name: str) -> None:
        self.api.delete("nodes", name)
        self.api.within("kube-node-lease").delete("leases", name)

    def requests(self, user: str) -> list[Object]:
        """The audit events (`verb`, `objectRef`, `responseStatus`…) of one user's requests so far, one for each."""
        events = (json.loads(line) for line in self._audit_log.read_text().split("\n")[:-1] if user in line)
        return list({event["auditID"]: event for event in events if event["user"].get("username") == user}.values())

    def watches(self, **labels: str) -> int:
        """How many are open, of those with these labels in the API server's metrics, such as `resource`."""
        wanted = ['verb="WATCH"', *(f'{name}="{value}"' for name, value in labels.items())]
        series = re.findall(
            r"^apiserver_longrunning_requests\{(.*)\} (\d+)$", self.api.request("GET", "/metrics"), re.M
        )
        return sum(int(count) for found, count in series if set(wanted) <= set(found.split(",")))

    def close(self) -> None:
        for daemon in reversed(self.daemons):
            daemon.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

"""The program under test."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from harness.cluster import Cluster, flags
from harness.images import BUSYBOX
from harness.lan import Host, prefix_of
from harness.machine import DAVIT, NODE_IP, free_port, scratch, unique
from harness.process import Daemon, Environment, Word, run
from harness.waiting import TIMEOUT


class Davit(Daemon):
    """Any long-running `davit` command, for example `Davit("run", "--config", file)`."""

    def __init__(self, *arguments: Word, env: Environment | None = None, host: Host | None = None) -> None:
        # A folder of its own, so that `davit status` run with `self.env` finds this process alone.
        own: Environment = {"DAVIT_RUNTIME_DIR": scratch("runtime")}
        super().__init__(unique("davit"), [*prefix_of(host), DAVIT, *arguments], {**own, **(env or {})})


class DavitNode(Davit):
    """`davit run` for one node. By default it signs in as an administrator who has the node's name."""

    def __init__(
        self,
        cluster: Cluster,
        provider: str | Path = "sim",
        settings: Mapping[str, Word] | None = None,
        *,
        name: str | None = None,
        args: Sequence[Word] = (),
        kubeconfig: Path | None = None,
        port: int | None = None,
        env: Environment | None = None,
        host: Host | None = None,
    ) -> None:
        self.cluster = cluster
        self.node = name or unique("node")
        self.port = port or free_port()
        self.kubeconfig = kubeconfig or cluster.user_kubeconfig(self.node)
        ip = host.address if host else NODE_IP
        options = flags(kubeconfig=self.kubeconfig, node_name=self.node, provider=provider, node_ip=ip, port=self.port)
        options += [f"--set={key}={value}" for key, value in (settings or {}).items()]
        super().__init__("run", *options, *args, env=env, host=host)

    def wait_ready(self) -> Self:
        self.wait_until(lambda: self.cluster.node_ready(self.node), f"node {self.node} to be Ready")
        return self

    def close(self) -> None:
        self.kill()
        self.cluster.remove_node(self.node)


def contract(provider: str, settings: Mapping[str, Word], *options: Word, env: Environment | None = None) -> str:
    """Runs `davit test --contract`, which must pass, and returns what it printed."""
    assignments = [f"--set={key}={value}" for key, value in settings.items()]
    command: list[Word] = [DAVIT, "test", "--contract", provider, f"--image={BUSYBOX}", *assignments, *options]
    return run(*command, f"--timeout={TIMEOUT:.0f}", env=env, timeout=5 * TIMEOUT).stdout

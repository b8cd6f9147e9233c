"""The kubernetes provider with `--network tunnel`.

The remote cluster's machine has no route to the local cluster, and both have the same ranges and name server's address.
"""

import base64
import hashlib
import ipaddress
import shutil
import socket
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from fakes.relays import LOGIN_IN_URL, HttpProxy
from harness import (
    DAVIT,
    PROVIDERS,
    Cluster,
    Daemon,
    DavitNode,
    Kubelet,
    Namespace,
    addons,
    condition,
    container,
    container_status,
    free_port,
    holds,
    images,
    pod,
    run,
    scratch,
    tool,
    uid,
    wait_for,
)
from harness.agent import RawAgent, Ticket, datagram, frame, ping
from harness.lan import Host, Lan, Wan
from harness.machine import AGENT
from harness.tunnel import CALL_API, CLUSTER_DNS, COUNTER, PORT, Home, asking, count, cut, server, service

NAME = "davit.example"
LISTED = "10.199.0.200"
METRICS_PORT = 9090


@dataclass
class Sites:
    home: Home
    ns: Namespace
    far: Host
    far_ns: Namespace
    far_kubelet: Kubelet
    standby: Host
    component: Path
    settings: dict
    flags: list
    port: int
    davit: DavitNode

    def copy_of(self, name):
        selector = f"davit.dev/uid={uid(self.ns.pod(name))}"
        return wait_for(lambda: self.far_ns.pods(selector)[0], f"the remote pod of {name}")

    def ticket_of(self, name):
        selector = f"davit.dev/uid={uid(self.ns.pod(name))}"
        secrets = self.far_ns.api.items("secrets", labelSelector=selector)
        return next(base64.b64decode(text).decode() for each in secrets if (text := each["data"].get("DAVIT_TICKET")))

    def unplaced(self, name):
        """The ticket of a new pod that no remote node takes, so that the test can be its agent."""
        self.ns.create(pod(name, self.davit.node, nodeSelector={"pool": "none"}))
        self.copy_of(name)
        return Ticket.parse(self.ticket_of(name))

    def connect(self, ticket):
        return RawAgent(ticket, self.home.public_address)

    def count(self):
        """How many numbers the pod `counter` has had back. It asks the remote cluster, since Davit may be down."""
        return count(self.far_ns.logs(self.copy_of("counter")["metadata"]["name"], container="main").split())

    def wait_for_progress(self):
        wanted = self.count() + 5
        wait_for(lambda: self.count() >= wanted, "more numbers over the same connection")

    def assert_nothing_restarted(self):
        for name in ("counter", "web"):
            assert self.ns.wait_ready(name)["status"]["containerStatuses"][0]["restartCount"] == 0

    def metric(self, name):
        page = self.home.near.run("busybox", "wget", "-qO-", f"http://127.0.0.1:{METRICS_PORT}/metrics")
        return next(float(line.split()[-1]) for line in page.splitlines() if line.startswith(f"davit_tunnel_{name}"))


def start_name_server(host, addresses):
    """Only the remote site's own name server knows Davit's name, which has an address for each replica."""
    host.run("ip", "address", "add", CLUSTER_DNS, "dev", "lo")
    corefile = scratch("dns") / "Corefile"
    entries = "".join(f"{address} {NAME}\n" for address in addresses)
    corefile.write_text(f". {{\nbind {CLUSTER_DNS}\nhosts /dev/null {{\n{entries}}}\n}}\n")
    return Daemon("coredns", [*host.prefix, tool("coredns"), "-conf", corefile], quiet=True)


@pytest.fixture(scope="module")
def sites():
    with ExitStack() as stack:
        home = stack.enter_context(Home())
        far, standby = home.wan.add_host(), home.lan.add_host()
        stack.enter_context(start_name_server(far, [home.wan.link(standby), home.public_address]))
        remote = stack.enter_context(Cluster(audit=False, address=Wan.ADDRESS))
        kubelet = stack.enter_context(Kubelet(remote, "far", [CLUSTER_DNS], host=far, own_cgroup=True))
        kubelet.load(addons.socat_archive())
        far_ns = Namespace(remote)
        run("ip", "address", "add", LISTED, "dev", "davit-lan")

        # Loaded from a file, so that it can be swapped.
        component = Path(shutil.copy(PROVIDERS / "kubernetes.wasm", scratch("provider")))
        settings = {"kubeconfig": remote.kubeconfig, "namespace": far_ns.name, "pass-node-selectors": "pool"}
        grants = component.with_name("grants.toml")
        assignments = [f"--set={key}={value}" for key, value in settings.items()]
        grants.write_text(run(DAVIT, "inspect", component, "--grants", *assignments).stdout)
        port = free_port()
        flags = [f"--grant={grants}", "--label=pool=none", f"--tunnel-allow={LISTED}/32"]
        metrics = f"--metrics-addr=127.0.0.1:{METRICS_PORT}"
        davit = stack.enter_context(home.davit(component, settings, *flags, metrics, address=f"{NAME}:{port}"))
        home.wait_ready()
        davit.wait_ready()

        first = container(asking("peer"), "first", image=addons.SOCAT)
        web = server("web", davit.node, initContainers=[first])
        web["spec"]["containers"][0]["env"] = [{"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]
        home.ns.create(service("web"), web, pod("counter", davit.node, container(COUNTER, image=addons.SOCAT)))
        for name in ("web", "counter"):
            home.ns.wait_ready(name)
        yield Sites(home, home.ns, far, far_ns, kubelet, standby, component, settings, flags, port, davit)


def test_a_remote_pod_is_on_the_clusters_network(sites):
    home, ns = sites.home, sites.ns
    web, peer = home.ip("web"), home.ip("peer")
    assert ipaddress.ip_address(web) in home.range_of(sites.davit.node)
    assert not sites.far.run("ip", "route", "show", "match", home.near.address)
    # One of the remote pods has, in its own cluster, the address that `peer` has in this one.
    assert peer in [sites.copy_of(name)["status"]["podIP"] for name in ("web", "counter")]

    assert ns.logs("web", container="first").split() == ["peer", web]
    assert ns.kubectl("exec", "web", "--", "sh", "-c", "echo $IP; hostname -i").stdout.split() == [web, web]
    wait_for(lambda: home.ask("peer", "web"), "the Service's endpoint")
    for protocol in ("TCP", "UDP"):
        assert home.ask("peer", "web", protocol) == ["web", peer]
        assert home.ask("counter", f"web.{ns.name}.svc.cluster.local", protocol) == ["web", home.ip("counter")]
        assert home.ask("web", "web", protocol)[0] == "web"
        for caller in ("web", "counter"):
            assert home.ask(caller, "peer", protocol) == home.ask(caller, peer, protocol) == ["peer", home.ip(caller)]

    answer = ns.kubectl("exec", "web", "--", "sh", "-c", CALL_API).stdout
    assert f"system:serviceaccount:{ns.name}:default" in answer
    assert uid(ns.pod("web")) in answer


def test_the_token_reaches_no_log_event_or_spec(sites):
    token = Ticket.parse(sites.ticket_of("web")).token.hex()
    remote = sites.copy_of("web")
    agent_log = sites.far_ns.logs(remote["metadata"]["name"], container="davit-agent")
    assert "connected" in agent_log
    for text in (sites.davit.log(), agent_log, remote, sites.ns.pod("web"), sites.ns.events()):
        assert token not in str(text)


def test_a_wrong_expired_or_other_pods_token_gets_nothing(sites):
    own, other = sites.unplaced("own"), sites.unplaced("other")
    refused = sites.metric("refused_tokens")
    for ticket in (replace(own, token=bytes(32)), replace(own, token=other.token), replace(own, address="10.244.9.9")):
        with sites.connect(ticket) as agent:
            assert not agent.accepted
    assert sites.metric("refused_tokens") == refused + 3

    with sites.connect(own) as agent:
        assert agent.accepted
        sites.ns.api.delete("pods", "own")
        with suppress(OSError):
            assert list(agent.packets()) == []
    with sites.connect(own) as agent:
        assert not agent.accepted


def test_a_forged_source_and_a_garbled_stream_are_dropped(sites):
    peer, forged = sites.home.ip("peer"), sites.metric("forged_packets")
    with sites.connect(sites.unplaced("forger")) as forger, sites.connect(sites.unplaced("victim")) as victim:
        forger.send(ping(victim.address, peer, 1), b"not a packet", ping(forger.address, peer, 2))
        assert forger.replies_until(peer) == [(peer, 2)]
        victim.send(ping(victim.address, peer, 3))
        assert victim.replies_until(peer) == [(peer, 3)]
        assert sites.metric("forged_packets") == forged + 2

        forger.send(bytes(1501))
        assert list(forger.packets()) == []


def test_a_pod_reaches_neither_davits_machine_nor_its_network(sites):
    home, peer = sites.home, sites.home.ip("peer")
    gateways = [home.range_of(sites.davit.node)[-2], home.range_of("home")[1]]
    machine = [home.near.address, home.public_address, "127.0.0.1", *map(str, gateways)]
    neighbours = [Lan.ADDRESS, sites.standby.address, Wan.ADDRESS]
    # It is in the range that Davit guesses for Services, and is not a Service.
    sites.standby.run("ip", "address", "add", "10.100.0.1", "dev", "lo")
    home.near.route(["10.100.0.1"], via=sites.standby)
    for target in [*neighbours, "10.100.0.1"]:
        home.near.run("busybox", "ping", "-c1", target)

    with sites.connect(sites.unplaced("prowler")) as agent:
        agent.send(*(ping(agent.address, target) for target in [*machine, *neighbours, "10.100.0.1", LISTED]))
        assert agent.replies_until(LISTED) == [(LISTED, 0)]
        agent.send(ping(agent.address, peer))
        assert agent.replies_until(peer) == [(peer, 0)]


def test_a_connection_survives_a_kill_and_a_swap(sites):
    davit, before = sites.davit, sites.ns.pod("web")["status"]
    davit.restart()
    sites.wait_for_progress()

    # An extra custom section makes another build of the same provider.
    rebuilt = sites.component.read_bytes() + b"\x00\x05\x04test"
    sites.component.write_bytes(rebuilt)
    digest = hashlib.sha256(rebuilt).hexdigest()
    davit.wait_until(lambda: digest in str(sites.home.cluster.node(davit.node)["metadata"]), "the swap")
    sites.wait_for_progress()
    sites.assert_nothing_restarted()
    assert sites.ns.pod("web")["status"] == before


@pytest.mark.long
def test_a_pod_calls_out_through_a_proxy_and_stays_out_of_services(sites):
    home, ns, port = sites.home, sites.ns, free_port()
    with HttpProxy(home.cluster, Wan.ADDRESS) as proxy:
        proxy.upstream = (home.near.address, port)
        settings = sites.settings | {"agent-proxy": f"http://{LOGIN_IN_URL}@{proxy.address}"}
        address = f"known-to-the-proxy.invalid:{port}"
        with home.davit("kubernetes", settings, "--tunnel-inbound=false", address=address) as davit:
            ns.create(service("caller"), server("caller", davit.wait_ready().node))
            assert "podIP" not in ns.wait_ready("caller")["status"]
            assert home.ask("caller", "peer") == ["peer", str(home.range_of("home")[1])]
            slices = ns.api.items("endpointslices", labelSelector="kubernetes.io/service-name=caller")
            assert [each["endpoints"] or [] for each in slices] == [[]]
            assert LOGIN_IN_URL not in str(sites.copy_of("caller")) + davit.log()
            ns.api.delete("pods", "caller")
            ns.wait_gone("caller")


def test_a_pod_that_a_network_policy_selects_is_refused(sites):
    policy = {"podSelector": {"matchLabels": {"guarded": "yes"}}, "policyTypes": ["Egress"]}
    sites.ns.create({"kind": "NetworkPolicy", "metadata": {"name": "no-egress"}, "spec": policy})
    sites.ns.create(pod("guarded", sites.davit.node, metadata={"labels": {"guarded": "yes"}}))
    sites.ns.wait_pod("guarded", lambda pod: "NetworkPolicy no-egress" in pod["status"]["message"], "a refusal")
    assert not sites.far_ns.pods(f"davit.dev/uid={uid(sites.ns.pod('guarded'))}")


def test_a_pod_security_level_that_forbids_the_agent_is_named(sites):
    def check():
        flags = sites.davit.command[sites.davit.command.index("run") + 1 :]
        return run(*sites.home.near.prefix, DAVIT, "check", *flags, check=False)

    def enforce(level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        sites.far_ns.cluster.api.patch("namespaces", sites.far_ns.name, {"metadata": {"labels": labels}})

    assert check().returncode == 0
    enforce("baseline")
    try:
        cause = "Pod Security level forbids NET_ADMIN"
        assert wait_for(lambda: cause in (result := check()).stdout and result, "the cause").returncode == 1
        sites.ns.create(pod("confined", sites.davit.node))
        sites.ns.wait_pod("confined", lambda pod: cause in pod["status"]["message"], "the cause")
    finally:
        sites.ns.api.delete("pods", "confined")
        enforce("privileged")


def test_davits_own_probe_counts_only_while_the_tunnel_answers(sites):
    home, ns, address = sites.home, sites.ns, f"{sites.home.public_address}:{free_port()}"
    with home.davit("sim", {"remote": "true"}, address=address) as davit:
        probe = {"tcpSocket": {"port": PORT}, "periodSeconds": 1, "failureThreshold": 1}
        created = ns.create(pod("probed", davit.wait_ready().node, container(livenessProbe=probe)))
        ns.wait_event("probed", "Unhealthy", "the pod's tunnel is down")
        assert condition(ns.wait_phase("probed", "Running"), "Ready")["reason"] == "TunnelDown"
        assert "Killing" not in [event["reason"] for event in ns.events("probed")]

        # This agent answers heartbeats, and no probe.
        secret = (home.key_folder / "tunnel.key").read_bytes()
        with RawAgent(Ticket.derive(address, secret, davit.node, uid(created), home.ip("probed"))) as agent:
            answering = threading.Thread(target=agent.discard_packets)
            answering.start()
            ns.wait_event("probed", "Killing", "failed liveness probe")
            davit.kill()
            answering.join()


@pytest.mark.long
def test_a_cut_of_30_seconds_makes_pods_unready_and_breaks_nothing(sites):
    def reason():
        return condition(sites.ns.pod("web"), "Ready").get("reason")

    with cut(sites.home.near, sites.port):
        sites.ns.create(pod("latecomer", sites.davit.node, container(asking("peer"), image=addons.SOCAT)))
        holds(lambda: sites.ns.pod("latecomer")["status"]["phase"] == "Pending", "it waits for its tunnel", 30)
        wait_for(lambda: reason() == "TunnelDown", "the pod to be unready")
        sites.ns.wait_event("web", "TunnelDown")
        sites.ns.wait_event("latecomer", "Unhealthy", f"cannot connect to {NAME}")
    sites.wait_for_progress()
    sites.assert_nothing_restarted()
    wait_for(lambda: sites.ns.pod("latecomer")["status"]["phase"] == "Running" and "peer" in sites.ns.logs("latecomer"))
    sites.ns.api.delete("pods", "latecomer")


@pytest.mark.long
def test_a_connection_survives_its_agent(sites):
    def agent():
        return container_status(sites.copy_of("counter"), "davit-agent")

    sites.far_kubelet.kill_container(agent()["containerID"])
    wait_for(lambda: agent()["restartCount"] == 1 and agent()["started"], "a new agent")
    sites.wait_for_progress()
    sites.assert_nothing_restarted()


@pytest.mark.long
def test_idle_callers_and_a_flood_shut_nobody_out(sites):
    descriptors = Path(f"/proc/{sites.davit.process.pid}/fd")
    before, stop = len(list(descriptors.iterdir())), threading.Event()
    newcomer, peer = sites.unplaced("newcomer"), sites.home.ip("peer")

    def connections():
        return int(sites.home.near.run("cat", "/proc/sys/net/netfilter/nf_conntrack_count"))

    with ExitStack() as stack:
        for _ in range(10_000):
            stack.enter_context(socket.create_connection((sites.home.public_address, sites.port)))
        assert len(list(descriptors.iterdir())) < before + 1100
        tracked = connections()

        flooder = stack.enter_context(sites.connect(sites.unplaced("flooder")))
        flood = b"".join(frame(datagram(flooder.address, peer, 9, port)) for port in range(1, 65_536))
        for _ in range(2):
            flooder.socket.sendall(flood)
        flooder.send(b"")
        assert connections() < tracked + 20_000

        def keep_flooding():
            while not stop.is_set():
                flooder.socket.sendall(flood)

        thread = threading.Thread(target=keep_flooding)
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        sites.wait_for_progress()
        assert sites.home.ask("web", "peer")[0] == "peer"
        with sites.connect(newcomer) as agent:
            agent.send(ping(agent.address, peer))
            assert agent.replies_until(peer) == [(peer, 0)]
        assert thread.is_alive()


@pytest.mark.long
def test_a_flushed_firewall_is_written_again(sites):
    near = sites.home.near

    def tables():
        return {line for line in near.run("nft", "list", "tables").splitlines() if "davit" in line}

    route = near.run("ip", "route", "get", sites.home.ip("web")).split()
    table = f"table ip {route[route.index('dev') + 1]}"
    near.run("nft", f"delete {table}")
    wait_for(lambda: table in tables(), "the rules")


@pytest.mark.long
def test_a_pod_whose_two_addresses_are_the_same_works(sites):
    home, ns = sites.home, sites.ns
    ticket = sites.unplaced("twin")
    machine = home.wan.add_host()
    gateway = str(home.range_of(sites.davit.node)[1])
    # A network namespace that looks like a remote pod's, behind a bridge with the node's very range.
    run("ip", "netns", "add", "twin")
    inside = Host("twin", ticket.address, "")
    machine.run("ip", "link", "add", "cni0", "up", "type", "veth", "peer", "name", "eth0", "netns", "twin")
    machine.run("ip", "address", "add", f"{gateway}/24", "dev", "cni0")
    commands = ["link set lo up", "link set eth0 up", f"address add {ticket.address}/24 dev eth0"]
    for command in [*commands, f"route add default via {gateway}"]:
        inside.run("ip", *command.split())

    env = {"DAVIT_TICKET": sites.ticket_of("twin").replace(NAME, home.public_address)}
    with Daemon("agent", [*inside.prefix, AGENT, "sidecar"], env) as agent:
        agent.wait_log("connected")
        assert inside.run("sh", "-c", asking(home.ip("peer"))).split() == ["peer", ticket.address]
        machine.run("busybox", "ping", "-c1", ticket.address)
    ns.api.delete("pods", "twin")


@pytest.mark.long
def test_the_agent_runs_from_its_own_image_and_beside_one_with_no_shell(sites):
    own = "localhost/davit-agent:test"
    recipe = images.Recipe({"/davit-agent": AGENT}, bare=True)
    for archive in (images.build({own: recipe}), images.without_shell()):
        sites.far_kubelet.load(archive)
    bare = container(image=images.NO_SHELL, command=["/server", f"TCP-LISTEN:{PORT},fork", "EXEC:/seq 7 7"])
    with sites.home.davit("kubernetes", sites.settings | {"agent-image": own}) as davit:
        for name, node in {"embedded": sites.davit.node, "imaged": davit.wait_ready().node}.items():
            sites.ns.create(pod(name, node, bare))
            sites.ns.wait_ready(name)
            wait_for(lambda name=name: sites.home.ask("peer", sites.home.ip(name)) == ["7"], "an answer")
        assert sites.copy_of("imaged")["spec"]["initContainers"][0]["image"] == own


@pytest.mark.long
def test_agents_find_the_new_owner_after_a_fail_over(sites):
    home, first, standby = sites.home, sites.davit, sites.standby
    addresses = [home.ip("web"), home.ip("counter")]
    arguments = {"address": f"{NAME}:{sites.port}", "name": first.node, "host": standby}
    with home.davit(sites.component, sites.settings, *sites.flags, **arguments) as second:
        home.fail_over(first, second, standby)
        wait_for(lambda: home.ask("peer", "web") == ["web", home.ip("peer")], "the pod behind its new owner")
        wait_for(lambda: home.ask("counter", addresses[0]) == ["web", addresses[1]], "the other pod")
        assert [home.ip("web"), home.ip("counter")] == addresses
        assert container_status(sites.ns.wait_ready("web"))["restartCount"] == 0

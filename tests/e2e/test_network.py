"""A Podman node with `--network bridge` beside a real kubelet. Each has a network namespace, and kubeadm's add-ons."""

import hashlib
import ipaddress
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import (
    DAVIT,
    PROVIDERS,
    Cluster,
    DavitNode,
    Kubelet,
    Namespace,
    Podman,
    addons,
    condition,
    container,
    container_status,
    deployment,
    pod,
    run,
    scratch,
    wait_for,
)
from harness.lan import Host, Lan

NODES = ["davit", "real"]
BOTH_WAYS = [("davit", "real"), ("real", "davit")]
ALL_WAYS = [*BOTH_WAYS, ("davit", "davit")]
SYSTEM_PODS = "privileged:kube-system,host-path:kube-system,host-namespaces:kube-system"
PORT = 8080
# Says its name and the caller's address, over TCP and UDP, in IPv4 and IPv6.
SERVER = f"""
answer='SYSTEM:read _; echo $HOSTNAME $SOCAT_PEERADDR'
export HOSTNAME
socat UDP6-RECVFROM:{PORT},fork,ipv6only=0 "$answer" &
exec socat TCP6-LISTEN:{PORT},fork,reuseaddr,ipv6only=0 "$answer"
"""
# Asks until it is told to stop, and prints a line for each answer or failure.
STEADY_CLIENT = """
until [ -e /tmp/stop ]; do
  timeout 20 wget -q -O - http://web/ 2>&1 || echo FAILED
  sleep 0.05
done
"""


@dataclass
class Network:
    cluster: Cluster
    ns: Namespace
    hosts: dict[str, Host]
    podman: Podman
    davit: DavitNode
    component: Path

    def ips(self, name):
        return [entry["ip"] for entry in self.ns.pod(name)["status"]["podIPs"]]

    def ask(self, caller, address, port=PORT, protocol="TCP"):
        """The name of the pod that answered, and the address from which it was called. Empty if none answered."""
        target = f"{protocol}6:[{address}]:{port}" if ":" in address else f"{protocol}4:{address}:{port}"
        # socat waits out its time for more datagrams, so the answer is taken without waiting for it to end.
        command = ["sh", "-c", f"(echo | socat -t 3 - '{target},connect-timeout=3' 2>/dev/null &) | head -n 1"]
        if caller == "davit":
            # This works while Davit is down.
            instance = container_status(self.ns.pod(caller))["containerID"].split("://")[1]
            words = self.podman.cli("exec", instance, *command).stdout.split()
        else:
            words = self.ns.kubectl("exec", caller, "--", *command).stdout.split()
        if not words:
            return ()
        source = ipaddress.ip_address(words[1].strip("[]"))
        return words[0], str(getattr(source, "ipv4_mapped", None) or source)

    def check(self):
        """`davit check` with the running node's flags."""
        flags = self.davit.command[self.davit.command.index("run") + 1 :]
        return run(*self.hosts["davit"].prefix, DAVIT, "check", *flags, check=False)


def service(name, app, ports, **spec):
    return {"kind": "Service", "metadata": {"name": name}, "spec": {"selector": {"app": app}, "ports": ports, **spec}}


def start_server(ns, node):
    ports = [{"name": protocol.lower(), "port": PORT, "protocol": protocol} for protocol in ("TCP", "UDP")]
    server = container(SERVER, image=addons.SOCAT, readinessProbe={"tcpSocket": {"port": PORT}, "periodSeconds": 1})
    headless = f"{node}-pods"
    ns.create(
        service(node, node, ports, type="NodePort", ipFamilyPolicy="RequireDualStack"),
        service(headless, node, ports, clusterIP="None"),
        pod(node, node, server, metadata={"labels": {"app": node}}, hostname=node, subdomain=headless),
    )


@pytest.fixture(scope="module")
def network():
    with ExitStack() as stack:
        lan = stack.enter_context(Lan())
        cluster = stack.enter_context(Cluster(audit=False, address=Lan.ADDRESS, dual_stack=True))
        hosts = {node: lan.add_host() for node in NODES}
        podman = stack.enter_context(Podman(host=hosts["davit"]))
        kubelet = stack.enter_context(Kubelet(cluster, cluster_dns=["10.96.0.10"], host=hosts["real"]))
        for archive in (addons.archive(), addons.socat_archive()):
            podman.load(archive)
            kubelet.load(archive)

        # Loaded from a file, so that it can be swapped, and with no grant of a pod network.
        component = Path(shutil.copy(PROVIDERS / "podman.wasm", scratch("provider")))
        grants = component.with_name("grants.toml")
        grants.write_text(run(DAVIT, "inspect", component, "--grants", f"--set=socket={podman.socket}").stdout)
        args = ["--network=bridge", f"--allow={SYSTEM_PODS}", "--disable-taint", f"--grant={grants}"]
        identity = cluster.node_kubeconfig("davit")
        settings = {"socket": podman.socket}
        davit = DavitNode(
            cluster, component, settings, name="davit", args=args, kubeconfig=identity, host=hosts["davit"]
        )
        stack.enter_context(davit).wait_ready()
        for here, there in BOTH_WAYS:
            hosts[here].route(cluster.pod_cidrs(there), via=hosts[there])

        addons.install(cluster)
        system = Namespace(cluster, "kube-system")
        on_davit = {"replicas": 1, "template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "davit"}}}}
        system.api.patch("deployments", "coredns", {"spec": on_davit})
        ns = Namespace(cluster)
        for node in NODES:
            start_server(ns, node)
        system.kubectl("rollout", "status", "--timeout=80s", "deployment/coredns")
        made = Network(cluster, ns, hosts, podman, davit, component)
        for node in NODES:
            ns.wait_ready(node)
        for caller in NODES:
            for callee in NODES:
                wait_for(lambda a=caller, b=callee: made.ask(a, b), f"{caller} to reach the Service {callee}")
        yield made
        # Containers outlive the daemons that made them, and would burden the tests that follow.
        for namespace in (ns, system):
            namespace.clear()
        wait_for(lambda: not podman.pods() and not kubelet.running_containers(), "the pods to be removed")


def test_pods_get_an_address_from_each_of_the_nodes_ranges(network):
    ranges = [ipaddress.ip_network(each) for each in network.cluster.pod_cidrs("davit")]
    addresses = [ipaddress.ip_address(each) for each in network.ips("davit")]
    assert [each.version for each in ranges] == [4, 6]
    assert all(address in each for address, each in zip(addresses, ranges, strict=True))
    assert condition(network.cluster.node("davit"), "NetworkUnavailable")["status"] == "False"


def test_kubeadms_add_ons_run_on_the_node_and_their_allowances_are_theirs_alone(network):
    system = network.cluster.api.within("kube-system").items("pods", fieldSelector="spec.nodeName=davit")
    running = {each["metadata"]["labels"]["k8s-app"] for each in system if each["status"]["phase"] == "Running"}
    assert running == {"kube-proxy", "kube-dns"}
    network.ns.create(pod("intruder", "davit", container(securityContext={"privileged": True})))
    network.ns.wait_pod("intruder", lambda pod: pod["status"]["reason"] == "NotAllowedOnNode", "a refusal")


@pytest.mark.parametrize("protocol", ["TCP", "UDP"])
@pytest.mark.parametrize(("caller", "callee"), BOTH_WAYS)
def test_a_pod_or_its_cluster_ip_sees_the_callers_own_address(network, caller, callee, protocol):
    cluster_ips = network.ns.api.get("services", callee)["spec"]["clusterIPs"]
    for targets in (network.ips(callee), cluster_ips):
        for target, source in zip(targets, network.ips(caller), strict=True):
            assert network.ask(caller, target, protocol=protocol) == (callee, source), target


@pytest.mark.parametrize("protocol", ["TCP", "UDP"])
@pytest.mark.parametrize(("caller", "callee"), ALL_WAYS)
def test_a_node_port_answers_on_either_node(network, caller, callee, protocol):
    ports = network.ns.api.get("services", callee)["spec"]["ports"]
    port = next(port["nodePort"] for port in ports if port["protocol"] == protocol)
    for host in network.hosts.values():
        assert network.ask(caller, host.address, port, protocol)[:1] == (callee,), host


@pytest.mark.parametrize("protocol", ["TCP", "UDP"])
@pytest.mark.parametrize("node", NODES)
def test_a_pod_reaches_itself_through_its_service(network, node, protocol):
    for cluster_ip in network.ns.api.get("services", node)["spec"]["clusterIPs"]:
        assert network.ask(node, cluster_ip, protocol=protocol)[:1] == (node,), cluster_ip


@pytest.mark.parametrize(("caller", "callee"), ALL_WAYS)
def test_services_and_their_pods_are_found_by_name(network, caller, callee):
    domain = f"{network.ns.name}.svc"
    for name in (f"{callee}.{domain}", f"{callee}-pods", f"{callee}.{callee}-pods.{domain}.cluster.local"):
        assert network.ask(caller, name)[:1] == (callee,), name


def test_the_resolver_is_the_kubelets(network):
    ours, theirs = (network.ns.kubectl("exec", node, "--", "cat", "/etc/resolv.conf").stdout for node in NODES)
    assert ours == theirs
    assert "nameserver 10.96.0.10" in ours


def test_what_leaves_the_pods_range_comes_from_the_machine(network):
    network.ns.create(pod("outside", "real", container(SERVER, image=addons.SOCAT), hostNetwork=True))
    outside = network.hosts["real"].address
    assert wait_for(lambda: network.ask("davit", outside), "an answer")[1] == network.hosts["davit"].address
    network.ns.api.delete("pods", "outside")


def test_no_request_is_dropped_by_a_rolling_update_a_kill_or_a_swap(network):
    ns, davit = network.ns, network.davit
    web = container(
        "echo $VERSION >/tmp/index.html; trap 'kill $!' TERM; httpd -f -p 80 -h /tmp & wait",
        env=[{"name": "VERSION", "value": "one"}],
        readinessProbe={"httpGet": {"port": 80}, "periodSeconds": 1},
        # As on any node, a server must go on answering until kube-proxy has heard that it is going.
        lifecycle={"preStop": {"sleep": {"seconds": 5}}},
    )
    ns.create(deployment("web", "davit", web, replicas=2, terminationGracePeriodSeconds=10))
    ns.create(service("web", "web", [{"port": 80}]))
    ns.kubectl("rollout", "status", "--timeout=80s", "deployment/web")
    clients = [f"client-{node}" for node in NODES]
    for client, node in zip(clients, NODES, strict=True):
        wait_for(lambda at=node: ns.kubectl("exec", at, "--", "wget", "-O-", "web", check=False).stdout, "the Service")
        ns.create(pod(client, node, container(STEADY_CLIENT), restartPolicy="Never"))
        ns.wait_ready(client)

    def wait_for_answers(version):
        for client in clients:
            wanted = ns.logs(client).count(version) + 20
            wait_for(lambda client=client, wanted=wanted: ns.logs(client).count(version) >= wanted, "more answers")

    wait_for_answers("one")
    ns.kubectl("set", "env", "deployment/web", "VERSION=two")
    ns.kubectl("rollout", "status", "--timeout=80s", "deployment/web")
    wait_for(lambda: len(ns.pods("app=web")) == 2, "the old pods to go")
    wait_for_answers("two")

    conditions = network.cluster.node("davit")["status"]["conditions"]
    davit.kill()
    wanted = ns.logs("client-real").count("two") + 40
    wait_for(lambda: ns.logs("client-real").count("two") >= wanted, "answers while Davit is down")
    started = davit.log().count("the pod network is ready")
    davit.start()
    davit.wait_until(lambda: davit.log().count("the pod network is ready") > started, "the network")

    # An extra custom section makes another build of the same provider.
    rebuilt = network.component.read_bytes() + b"\x00\x05\x04test"
    network.component.write_bytes(rebuilt)
    digest = hashlib.sha256(rebuilt).hexdigest()
    davit.wait_until(lambda: digest in network.cluster.node("davit")["metadata"]["annotations"].values(), "the swap")
    wait_for_answers("two")

    for client in clients:
        ns.kubectl("exec", client, "--", "touch", "/tmp/stop", check=False)
        ns.wait_phase(client, "Succeeded")
        assert set(ns.logs(client).splitlines()) == {"one", "two"}, client
    assert [container_status(each)["restartCount"] for each in ns.pods("app=web")] == [0, 0]

    def transitions(conditions):
        return {each["type"]: each["lastTransitionTime"] for each in conditions}

    assert transitions(network.cluster.node("davit")["status"]["conditions"]) == transitions(conditions)
    ns.api.delete("deployments", "web")


def test_the_rules_are_davits_own_and_come_back(network):
    machine, (source, _), (target, _) = network.hosts["davit"], network.ips("davit"), network.ips("real")
    network.davit.kill()
    assert network.ask("davit", target) == ("real", source)
    machine.run("nft", "delete", "table", "inet", "davit")
    assert network.ask("davit", target) == ("real", machine.address)

    network.davit.start()
    for undo in ("flush table inet davit", None):
        wait_for(lambda: "snat" in machine.run("nft", "list table inet davit", check=False), "the rules")
        assert network.ask("davit", target) == ("real", source)
        if undo:
            machine.run("nft", undo)


def test_check_names_each_setting_that_breaks_services_and_its_fix_works(network):
    machine = network.hosts["davit"]
    passed = network.check()
    assert passed.returncode == 0, passed.stdout
    assert "keep them within 10.244.0.0/16 and fd00:10:244::/56" in passed.stdout

    machine.run("sysctl", "-w", "net.bridge.bridge-nf-call-iptables=0", "net.ipv4.ip_forward=0")
    machine.run("iptables", "--policy", "FORWARD", "DROP")
    machine.run(
        "nft", "add table inet site; add chain inet site out { type filter hook forward priority 5; policy drop; }"
    )
    failed = network.check()
    assert failed.returncode != 0
    for setting in ("bridge-nf-call-iptables is 0", "ip_forward is 0", "FORWARD of table ip filter", "table inet site"):
        assert setting in failed.stdout
    for fix in failed.stdout.split("`")[1::2]:
        machine.run(*fix.split())
    assert network.check().returncode == 0
    assert network.ask("real", network.ips("davit")[0])[:1] == ("davit",)
    machine.run("nft", "delete table inet site")
    machine.run("iptables", "--policy", "FORWARD", "ACCEPT")

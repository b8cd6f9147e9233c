"""A node with `--network bridge`, before and after the cluster gives it a range, on each version of Podman."""

import pytest

from harness import DAVIT, Cluster, DavitNode, Namespace, Podman, condition, container, pod, run, wait_for
from harness.lan import Lan
from harness.podman import VERSIONS


@pytest.fixture(scope="module")
def lan():
    with Lan() as made:
        yield made


@pytest.fixture(scope="module")
def cluster(lan):
    """It has no controllers, so nothing assigns ranges."""
    with Cluster(controllers=False, audit=False, address=lan.ADDRESS) as made:
        yield made


def wait_unavailable(node, status, saying=""):
    def is_so():
        found = condition(node.cluster.node(node.node), "NetworkUnavailable")
        return found["status"] == status and saying in found["message"]

    node.wait_until(is_so, f"NetworkUnavailable to be {status}")


@pytest.mark.parametrize("version", VERSIONS)
def test_only_pods_on_the_hosts_network_start_until_there_is_a_range(lan, cluster, version):
    host, ns = lan.add_host(), Namespace(cluster)
    args = ["--network=bridge", f"--allow=host-namespaces:{ns.name}"]
    with (
        Podman(version, host=host) as podman,
        DavitNode(cluster, "podman", {"socket": podman.socket}, args=args, host=host) as node,
    ):
        wait_unavailable(node, "True", "--allocate-node-cidrs")
        probed = container("httpd -f -h /", readinessProbe={"tcpSocket": {"port": 80}, "periodSeconds": 1})
        ns.create(pod("waits", node.node, probed), pod("runs", node.node, hostNetwork=True))
        ns.wait_ready("runs")
        ns.wait_event("waits", "NetworkNotReady", "the Node has no podCIDR")
        assert len(podman.pods()) == 1

        cluster.api.patch("nodes", node.node, {"spec": {"podCIDRs": ["10.244.7.0/24"]}})
        wait_unavailable(node, "False")
        assert ns.wait_ready("waits")["status"]["podIP"].startswith("10.244.7.")
        assert "hairpin on" in host.run("ip", "-details", "link", "show", "type", "veth")

        # The cluster's DNS comes after the pod was made, and the pod's next container must still start.
        system = cluster.api.within("kube-system")
        spec = {"clusterIP": "10.96.0.53", "ports": [{"port": 53}]}
        system.create({"kind": "Service", "metadata": {"name": "kube-dns"}, "spec": spec})
        ns.create(pod("later", node.node, container("cat /etc/resolv.conf"), restartPolicy="Never"))
        ns.wait_phase("later", "Succeeded")
        assert "nameserver 10.96.0.53" in ns.logs("later")
        debug = container("cat /etc/resolv.conf; sleep 1000", "debug")
        ns.api.patch("pods", "waits/ephemeralcontainers", {"spec": {"ephemeralContainers": [debug]}})
        ns.wait_pod("waits", lambda pod: pod["status"]["ephemeralContainerStatuses"][0]["state"]["running"])
        wait_for(lambda: "nameserver 10.96.0.53" in ns.logs("waits", container="debug"), "the resolver")
        system.delete("services", "kube-dns")
        ns.clear()
        wait_for(lambda: not podman.pods(), "the pods to be removed")


@pytest.mark.parametrize(
    ("assigned", "flags", "cause"),
    [
        ("127.0.0.0/24", [], "cannot hold pods"),
        ("10.199.0.0/24", [], "interface eth0 has the address"),
        ("10.244.7.0/24", ["--cluster-cidr=10.32.0.0/12"], "outside `cluster_cidr`"),
    ],
)
def test_a_range_that_cannot_work_is_explained(lan, cluster, podman, assigned, flags, cause):
    args = ["--network=bridge", *flags]
    with DavitNode(cluster, "podman", {"socket": podman.socket}, args=args, host=lan.add_host()) as node:
        node.wait_ready()
        cluster.api.patch("nodes", node.node, {"spec": {"podCIDRs": [assigned]}})
        wait_unavailable(node, "True", cause)


def test_check_names_a_provider_without_a_bridge_and_a_cluster_range_that_is_too_small(lan, cluster):
    for name, assigned in (("near", "10.244.1.0/24"), ("far", "10.245.1.0/24")):
        cluster.api.create({"kind": "Node", "metadata": {"name": name}, "spec": {"podCIDRs": [assigned]}})
    command = [*lan.add_host().prefix, DAVIT, "check", "--kubeconfig", cluster.kubeconfig, "--node-name=near"]
    said = run(*command, "--provider=sim", "--network=bridge", check=False).stdout
    assert "provider sim cannot put pods on a bridge" in said
    assert "node far has the pods of 10.245.1.0/24, which is outside 10.244.0.0/16" in said
    assert "no Service kube-system/kube-dns" in said


def test_check_before_the_node_exists_judges_only_what_it_can_know(lan, cluster, podman):
    host = lan.add_host()
    host.run("iptables", "--policy", "FORWARD", "DROP")
    # This user may read no Node, and the provider makes this network with the first pod.
    flags = [
        "--kubeconfig",
        cluster.node_kubeconfig("new"),
        "--node-name=new",
        "--provider=podman",
        "--set=network=new",
    ]
    command = [*host.prefix, DAVIT, "check", *flags, f"--set=socket={podman.socket}", "--network=bridge"]
    assert "the firewall was not checked" in run(*command).stdout
    told = run(*command, "--cluster-cidr=10.32.0.0/12", check=False)
    assert "iptables -I FORWARD -d 10.32.0.0/12 -j ACCEPT" in told.stdout

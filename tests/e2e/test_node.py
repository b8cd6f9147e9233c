"""The Node object, the identities that Davit may run under, and a backend that comes and goes."""

import pytest

from harness import (
    NODE_IP,
    condition,
    config_map,
    container,
    container_status,
    holds,
    pod,
    secret,
    uid,
    unique,
    wait_for,
)
from harness.manifests import pod_spec


def _service_account(cluster, node):
    subject = {"kind": "ServiceAccount", "namespace": "default", "name": node}
    role = {"kind": "ClusterRole", "name": "system:node"}
    cluster.api.create(
        {"kind": "ClusterRoleBinding", "metadata": {"name": node}, "roleRef": role, "subjects": [subject]}
    )
    return cluster.service_account_kubeconfig("default", node)


IDENTITIES = {
    "admin": lambda cluster, node: cluster.user_kubeconfig(node),
    "service-account": _service_account,
    "system-node": lambda cluster, node: cluster.node_kubeconfig(node),
}


@pytest.mark.parametrize("identity", IDENTITIES)
def test_a_pods_whole_life_under_each_identity(cluster, ns, davit, podman, identity):
    name = unique("node")
    davit("podman", {"socket": podman.socket}, name=name, kubeconfig=IDENTITIES[identity](cluster, name))
    main = container(
        "echo $WORD $(cat /files/word); test -s /var/run/secrets/kubernetes.io/serviceaccount/token && sleep 9999",
        envFrom=[{"secretRef": {"name": "words"}}],
        volumeMounts=[{"name": "files", "mountPath": "/files"}],
    )
    ns.create(secret("words", {"WORD": "hello"}), config_map("words", {"word": "world"}))
    ns.create(pod("life", name, main, volumes=[{"name": "files", "configMap": {"name": "words"}}]))

    ns.wait_ready("life")
    assert wait_for(lambda: ns.logs("life")) == "hello world\n"
    ns.wait_event("life", "Started")
    assert container_status(ns.pod("life"))["restartCount"] == 0
    assert cluster.lease(name)["metadata"]["ownerReferences"][0]["uid"] == uid(cluster.node(name))
    ns.api.delete("pods", "life")
    ns.wait_gone("life")


def test_the_node_is_registered_as_asked(cluster, davit):
    running = davit("sim", args=["--capacity=cpu=2500m,memory=3Gi,pods=7"])
    node = cluster.node(running.node)
    assert {"cpu": "2500m", "memory": "3Gi", "pods": "7"}.items() <= node["status"]["allocatable"].items()
    assert {"type": "InternalIP", "address": NODE_IP} in node["status"]["addresses"]
    assert node["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"] == running.port
    assert node["metadata"]["labels"]["type"] == "virtual-kubelet"
    assert "virtual-kubelet.io/provider" in [taint["key"] for taint in node["spec"]["taints"]]


def test_a_deleted_node_returns_and_its_lease_renews_under_the_new_uid(cluster, davit):
    name = unique("node")
    davit("sim", name=name, kubeconfig=cluster.node_kubeconfig(name))
    old = uid(cluster.node(name))
    cluster.kubectl("delete", "node", name)

    new = uid(cluster.wait_node(name))
    assert new != old
    wait_for(lambda: cluster.lease(name)["metadata"]["ownerReferences"][0]["uid"] == new, "the Lease's new owner")
    renewed = cluster.lease(name)["spec"]["renewTime"]
    wait_for(lambda: cluster.lease(name)["spec"]["renewTime"] > renewed, "a renewal")


def test_a_daemon_set_with_a_host_path_is_refused_once_and_visibly(ns, davit, podman):
    name = davit("podman", {"socket": podman.socket}).node
    spec = pod_spec(
        container(volumeMounts=[{"name": "logs", "mountPath": "/logs"}]),
        volumes=[{"name": "logs", "hostPath": {"path": "/var/log"}}],
        tolerations=[{"operator": "Exists"}],
        nodeSelector={"kubernetes.io/hostname": name},
    )
    labels = {"app": "agent"}
    template = {"metadata": {"labels": labels}, "spec": spec}
    ns.create(
        {
            "kind": "DaemonSet",
            "metadata": {"name": "agent"},
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        }
    )

    refused = wait_for(lambda: next((each for each in ns.pods() if "hostPath" in str(each["status"])), None))
    assert refused["status"]["phase"] == "Pending"
    wait_for(lambda: any(e["type"] == "Warning" and "hostPath" in e["message"] for e in ns.events()), "a warning")
    holds(lambda: [each["metadata"] for each in ns.pods()] == [refused["metadata"]], "the one pod is unchanged", 3)
    assert not podman.remains_of(uid(refused))


def test_a_backend_that_is_down_makes_the_node_not_ready_if_the_operator_chose_that(cluster, ns, davit, each_podman):
    def wait_not_ready():
        wait_for(lambda: str(each_podman.socket) in condition(cluster.node(name), "Ready")["message"], "the reason")
        assert condition(cluster.node(name), "Ready")["status"] == "False"

    each_podman.kill()
    try:
        name = davit("podman", {"socket": each_podman.socket}, args=["--backend-outage=not-ready"], ready=False).node
        wait_not_ready()
        each_podman.start()
        cluster.wait_node(name)
        ns.create(pod("before", name))
        running = container_status(ns.wait_ready("before"))

        each_podman.kill()
        ns.create(pod("during", name))
        wait_not_ready()
    finally:
        if not each_podman.running:
            each_podman.start()
    cluster.wait_node(name)
    ns.wait_ready("during")
    assert container_status(ns.pod("before")) == running

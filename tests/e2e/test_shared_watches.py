"""Past eight, the nodes of one identity share their watches."""

from harness import Cluster, Namespace, pod, wait_for
from harness.configured import Configured, node_table

OWN_WATCHES = 8
NODES = 12


def start_everywhere(ns, nodes, prefix):
    ns.create(*(pod(f"{prefix}-{node['name']}", node["name"]) for node in nodes))
    for node in nodes:
        ns.wait_ready(f"{prefix}-{node['name']}")


def test_nodes_that_share_a_watch_miss_nothing_through_an_outage_and_a_hand_over():
    nodes = [node_table() for _ in range(NODES)]
    with Cluster(controllers=False, audit=False) as cluster:
        ns = Namespace(cluster)
        others = {resource: cluster.watches(resource=resource) for resource in ("pods", "nodes")}
        with Configured(cluster, *nodes, ip="127.0.0.2").wait_ready() as first:
            start_everywhere(ns, nodes, "early")
            for resource, count in others.items():
                wait_for(
                    lambda r=resource, n=count: cluster.watches(resource=r) == n + OWN_WATCHES + 1,
                    f"the {resource} watches",
                )

            # A restarted API server has forgotten the versions from before.
            cluster.restart_api_server()
            ns.api.delete("pods")
            for node in nodes:
                cluster.api.delete("nodes", node["name"])
            wait_for(lambda: not ns.pods(), "the pods to go")
            first.wait_ready()

            with Configured(cluster, *nodes, file=first.file, ip="127.0.0.3") as second:
                wait_for(lambda: second.log().count("standing by") == NODES, "the second replica")
                assert first.stop() == 0
                start_everywhere(ns, nodes, "late")


def test_an_identity_that_may_not_watch_every_node_keeps_a_watch_for_each(cluster, ns):
    nodes = [node_table() for _ in range(NODES)]
    names = [node["name"] for node in nodes]
    rules = [
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch"], "resourceNames": names},
        {"apiGroups": [""], "resources": ["nodes", "nodes/status"], "verbs": ["get", "create", "patch"]},
        {"apiGroups": ["", "coordination.k8s.io"], "resources": ["pods", "services", "leases"], "verbs": ["*"]},
    ]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": ns.name}
    user = {"kind": "User", "name": ns.name}
    cluster.api.create({"kind": "ClusterRole", "metadata": {"name": ns.name}, "rules": rules})
    cluster.api.create(
        {"kind": "ClusterRoleBinding", "metadata": {"name": ns.name}, "roleRef": role, "subjects": [user]}
    )
    kubeconfig = cluster.user_kubeconfig(ns.name, groups=[])
    with Configured(cluster, *(node | {"kubeconfig": kubeconfig} for node in nodes)).wait_ready() as davit:
        for name in names:
            cluster.api.delete("nodes", name)
        davit.wait_ready()

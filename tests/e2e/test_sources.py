"""No tenant's ConfigMaps, Secrets or Services can keep another's pods from starting."""

from harness import Namespace, config_map, container, pod, wait_for

WATCHES_PER_NAMESPACE = 256


def env_from(names):
    return container(envFrom=[{"configMapRef": {"name": name, "optional": True}} for name in names])


def open_config_map_watches(cluster):
    return cluster.watches(resource="configmaps", scope="resource")


def test_objects_past_a_namespaces_watches_are_polled_and_leave_room_for_others(cluster, ns, davit):
    node = davit().node
    before = open_config_map_watches(cluster)
    for number in range(4):
        ns.create(pod(f"greedy-{number}", node, env_from(f"m{number}-{index}" for index in range(80))))
    for number in range(4):
        ns.wait_ready(f"greedy-{number}")
    wait_for(lambda: open_config_map_watches(cluster) >= before + WATCHES_PER_NAMESPACE, "the watches to open")

    ns.create(pod("late", node, container(envFrom=[{"configMapRef": {"name": "late"}}])))
    ns.wait_event("late", "Failed", 'configmap "late" not found')
    ns.create(config_map("late", {"A": "1"}))
    ns.wait_ready("late")
    assert open_config_map_watches(cluster) <= before + WATCHES_PER_NAMESPACE

    neighbour = Namespace(cluster)
    neighbour.create(pod("p", node, env_from(["own"])))
    wait_for(lambda: open_config_map_watches(cluster) > before + WATCHES_PER_NAMESPACE, "the neighbour's own watch")
    neighbour.clear()

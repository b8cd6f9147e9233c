"""A node whose disk or memory runs short. These change the whole node, so they cannot be parity cases."""

import os
import re

import pytest

from harness import BUSYBOX, Cluster, DavitNode, Namespace, Podman, condition, container, images, pod, uid, wait_for
from harness.configured import status
from harness.podman import VERSIONS

MIB = 1 << 20
QUICKLY = ["--eviction-interval=200ms", "--eviction-pressure-transition-period=2s"]
CRITICAL = {"priorityClassName": "system-node-critical"}
SCRATCH = {"volumes": [{"name": "scratch", "emptyDir": {}}]}
KEEPS_WRITING = "while :; do cat /dev/zero >>/tmp/a 2>&-; sleep 0.05; done"
AT_SCRATCH = [{"name": "scratch", "mountPath": "/scratch"}]


def shows(cluster, node, kind):
    return condition(cluster.node(node), kind)["status"] == "True"


def wait_node_events(cluster, node, *reasons):
    wait_for(lambda: set(reasons) <= {event["reason"] for event in cluster.node_events(node)}, f"the events {reasons}")


def evicted(ns, name):
    """The message of a pod that the node evicted to relieve itself."""
    ended = ns.wait_phase(name, "Failed")
    message, disruption = ended["status"]["message"], condition(ended, "DisruptionTarget")
    assert ended["status"]["reason"] == "Evicted"
    assert (disruption["status"], disruption["reason"], disruption["message"]) == (
        "True",
        "TerminationByKubelet",
        message,
    )
    assert ns.wait_event(name, "Evicted")["type"] == "Warning"
    return message


def refused(ns, name):
    ended = ns.wait_phase(name, "Failed")["status"]
    return ended["reason"], ended["message"]


def leave_free(podman, mib):
    storage = podman.folder / "storage"
    disk = os.statvfs(storage)
    with (storage / "the user's").open("ab") as file:
        file.write(bytes(disk.f_bavail * disk.f_frsize - mib * MIB))


@pytest.mark.parametrize(
    ("version", "fill"),
    [("4.3", KEEPS_WRITING), ("5.8", KEEPS_WRITING), ("5.8", "exec cat /dev/zero >/scratch/a")],
    ids=["4.3", "5.8", "5.8, a volume, and the writer dies"],
)
def test_the_pod_that_fills_the_disk_goes_and_no_other(cluster, ns, davit, version, fill):
    with Podman(version, disk_mib=64) as podman:
        process = davit("podman", {"socket": podman.socket}, args=QUICKLY)
        node, storage = process.node, podman.folder / "storage"
        wait_for(lambda: "davit-meter" in podman.cli("ps").stdout, "the meter to start before any pod")
        sizes = cluster.node(node)["status"]
        assert sizes["capacity"]["ephemeral-storage"] == "64Mi"
        assert int(sizes["allocatable"]["ephemeral-storage"]) == 64 * MIB - 64 * MIB // 10

        small = container("head -c 1000000 /dev/zero >/scratch/a; exec sleep 9999", volumeMounts=AT_SCRATCH)
        script = f"until [ -e /scratch/go ]; do sleep 0.1; done; {fill}"
        ns.create(pod("modest", node, small, **SCRATCH))
        greedy = uid(ns.create(pod("greedy", node, container(script, volumeMounts=AT_SCRATCH), **SCRATCH)))
        modest = ns.wait_ready("modest")["status"]["containerStatuses"]
        ns.wait_ready("greedy")
        wait_for(
            lambda: list(storage.glob("overlay-containers/*/userdata/overlay/*/upper/4/ap")), "the meter's reserve"
        )
        # The node first sees the disk when not one byte is left, even for Podman's own records.
        process.kill()
        (storage / f"volumes/davit_{greedy}_0/_data/volumes/scratch/go").touch()
        wait_for(lambda: os.statvfs(storage).f_bavail == 0, "the disk to fill")
        process.start()

        assert evicted(ns, "greedy").startswith(
            "The node was low on resource: ephemeral-storage. Threshold quantity: 6710886, available: "
        )
        wait_for(lambda: not podman.remains_of(greedy), "its files to go")
        wait_node_events(cluster, node, "EvictionThresholdMet", "NodeHasDiskPressure", "NodeHasNoDiskPressure")
        assert not shows(cluster, node, "DiskPressure")
        ns.create(pod("later", node))
        ns.wait_ready("later")
        assert ns.pod("modest")["status"]["containerStatuses"] == modest


def test_an_ended_container_counts_and_an_outage_costs_no_second_pod():
    with (
        Cluster(controllers=False, audit=False) as cluster,
        Podman(disk_mib=100) as podman,
        DavitNode(cluster, "podman", {"socket": podman.socket}, args=QUICKLY) as process,
    ):
        ns = Namespace(cluster)
        limit = {"limits": {"ephemeral-storage": "1Mi"}, "requests": {"ephemeral-storage": "0"}}
        litters = container(f"head -c {30 * MIB} /dev/zero >/tmp/a", name="init")
        ns.create(pod("untidy", process.node, container(resources=limit), initContainers=[litters]))
        ns.create(pod("modest", process.node, container(f"head -c {MIB} /dev/zero >/tmp/a; exec sleep 9999")))
        ns.wait_ready("untidy")
        modest = ns.wait_ready("modest")["status"]["containerStatuses"]

        cluster.api_server.kill()
        wait_for(lambda: "kept running" in status(process)["nodes"][0]["message"], "the Lease to run out", pause=0.5)
        leave_free(podman, 8)
        wait_for(lambda: "no further pod is evicted" in process.log(), "the node to hold back", pause=0.5)
        cluster.api_server.start()
        cluster.wait_ready()

        assert ns.wait_phase("untidy", "Failed")["status"]["message"].startswith("The node was low")
        wait_for(lambda: os.statvfs(podman.folder / "storage").f_bavail * 4096 > 30 * MIB, "its files to go")
        assert re.findall(r"evicting pod \S+/(\w+):", process.log()) == ["untidy"]
        assert ns.pod("modest")["status"]["containerStatuses"] == modest


def test_short_of_memory_pods_go_in_order_and_only_critical_ones_stay(cluster, ns, davit, podman):
    first = davit("podman", {"socket": podman.socket})
    node = first.node
    hold = "head -c {} /dev/zero >/dev/shm/held; echo up; exec sleep 9999".format
    ns.create(pod("within", node, container(hold(20 * MIB), resources={"requests": {"memory": "100Mi"}})))
    ns.create(pod("small", node, container(hold(MIB))), pod("large", node, container(hold(10 * MIB))))
    ns.create(pod("critical", node, container(hold(30 * MIB)), **CRITICAL))
    for name in ("within", "small", "large", "critical"):
        ns.wait_ready(name)
        wait_for(lambda name=name: "up" in ns.logs(name), "the memory to be held")
    first.kill()

    never_enough = ["--eviction-hard=memory.available<1Pi", "--capacity=memory=1Gi", *QUICKLY]
    process = davit("podman", {"socket": podman.socket}, name=node, port=first.port, args=never_enough)
    assert re.fullmatch(
        r"The node was low on resource: memory\. Threshold quantity: 1Pi, available: \w+\. "
        r"Container main was using \w+, request is 0, has larger consumption of memory\. ",
        evicted(ns, "large"),
    )
    assert "Container" not in evicted(ns, "within")
    assert re.findall(r"evicting pod \S+/(\w+):", process.log()) == ["large", "small", "within"]
    pressure = condition(cluster.node(node), "MemoryPressure")
    assert (pressure["status"], pressure["reason"]) == ("True", "KubeletHasInsufficientMemory")

    process.kill()
    ns.create(pod("best-effort", node), pod("critical-too", node, **CRITICAL))
    process.start()
    assert refused(ns, "best-effort") == ("Evicted", "Pod was rejected: The node had condition: [MemoryPressure]. ")
    ns.wait_ready("critical-too")
    assert ns.pod("critical")["status"]["phase"] == "Running"
    assert condition(cluster.node(node), "MemoryPressure")["lastTransitionTime"] == pressure["lastTransitionTime"]


@pytest.mark.parametrize("version", VERSIONS)
def test_only_unused_images_that_davit_pulled_are_removed(cluster, ns, davit, registry, version):
    names = ["recent", "stale", "running", "tagged", "users"]
    archive = images.build({f"localhost/{name}:1": images.Recipe(files={"/a": name[0:2] * 4 * MIB}) for name in names})
    image = {name: registry.push(f"{ns.name}/{name}:1", f"localhost/{name}:1", archive) for name in names}
    with Podman(version, disk_mib=100) as podman:
        storage = podman.folder / "storage"

        def present():
            tags = {tag for each in podman.listing("images/json") for tag in each["RepoTags"] or []}
            return {name for name in names if image[name] in tags}

        def use(name, run):
            ns.create(
                pod(run, node, container("true", image=image[name], imagePullPolicy="Always"), restartPolicy="Never")
            )

        podman.cli("pull", image["users"])
        policy = ["--image-gc-high-threshold=75", "--image-gc-low-threshold=71", "--image-minimum-gc-age=100ms"]
        node = davit("podman", {"socket": podman.socket}, args=[*policy, "--eviction-interval=100ms"]).node
        ns.create(pod("running", node, container(image=image["running"])))
        for number, name in enumerate(["recent", "stale", "tagged", "users", "recent"]):
            use(name, f"run-{number}")
            ended = uid(ns.wait_phase(f"run-{number}", "Succeeded"))
            wait_for(lambda ended=ended: not podman.lock_holders(ended), "the pod's containers to go")
        ns.wait_ready("running")
        podman.cli("tag", image["tagged"], "localhost/mine:1")
        assert present() == set(names)

        # Past the high threshold, one image is enough.
        leave_free(podman, 24)
        wait_for(lambda: os.statvfs(storage).f_bavail * 4096 > 29 * MIB, "an image to go")
        assert present() == set(names) - {"stale"}

        # Past the threshold for eviction, the last image that may go saves the pod.
        leave_free(podman, 13)
        wait_for(lambda: present() == {"running", "tagged", "users"}, "the other image to go")
        wait_node_events(cluster, node, "NodeHasDiskPressure", "FreeDiskSpaceFailed")
        ns.create(pod("new", node, container(resources={"requests": {"memory": "1Mi"}})))
        assert refused(ns, "new") == ("Evicted", "Pod was rejected: The node had condition: [DiskPressure]. ")
        assert ns.pod("running")["status"]["phase"] == "Running"
        assert present() == {"running", "tagged", "users"} and podman.remains_of(ended)
        podman.cli("image", "exists", BUSYBOX)

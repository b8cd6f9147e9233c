"""In-place resize, where the parity cases cannot reach: restarts of Davit, the order of waiting pods, and Podman 4."""

from harness import condition, container, container_status, pod, wait_for

WEIGHT_AND_LIMIT = "cd /sys/fs/cgroup; cat cpu.weight memory.max || cat cpu/cpu.shares memory/memory.limit_in_bytes"


def sized(name, node, cpu, **spec):
    return pod(name, node, container(resources={"requests": {"cpu": cpu}}), **spec)


def resize(ns, name, cpu, **limits):
    resources = {"requests": {"cpu": cpu}, "limits": limits}
    ns.api.patch("pods", f"{name}/resize", {"spec": {"containers": [{"name": "main", "resources": resources}]}})


def wait_cpu(ns, name, cpu):
    return ns.wait_pod(name, lambda found: container_status(found)["resources"]["requests"]["cpu"] == cpu, cpu)


def wait_deferred(ns, name):
    ns.wait_pod(name, lambda found: condition(found, "PodResizePending")["reason"] == "Deferred", "a deferral")


def test_room_goes_by_priority_and_is_still_counted_after_a_restart(cluster, ns, davit):
    running = davit("sim", args=["--capacity=cpu=10"])
    cluster.api.ensure({"kind": "PriorityClass", "metadata": {"name": "resized-first"}, "value": 100})
    ns.create(sized("low", running.node, "1"), sized("high", running.node, "1", priorityClassName="resized-first"))
    ns.create(sized("large", running.node, "5"))
    for name in ("low", "high", "large"):
        ns.wait_ready(name)
    resize(ns, "large", "8")
    wait_cpu(ns, "large", "8")
    for name in ("low", "high"):
        resize(ns, name, "6")
        wait_deferred(ns, name)

    running.restart()
    ns.create(sized("extra", running.node, "1", restartPolicy="Never"))
    assert "used: 10000," in ns.wait_phase("extra", "Failed")["status"]["message"]
    resize(ns, "large", "2")
    wait_cpu(ns, "high", "6")
    assert container_status(ns.pod("low"))["allocatedResources"] == {"cpu": "1"}
    ns.api.delete("pods", "high")
    wait_cpu(ns, "low", "6")


def test_podman_applies_a_resize_that_was_asked_for_while_davit_was_away(ns, davit, each_podman):
    running = davit("podman", {"socket": each_podman.socket})
    ns.create(pod("p", running.node, container(resources={"requests": {"cpu": "100m"}, "limits": {"memory": "40Mi"}})))
    before = container_status(ns.wait_pod("p", lambda found: container_status(found)["user"], "its user"))

    def cgroup():
        return [int(word) for word in ns.kubectl("exec", "p", "--", "sh", "-c", WEIGHT_AND_LIMIT).stdout.split()]

    old_weight, _ = cgroup()
    running.kill()
    resize(ns, "p", "900m", memory="64Mi")
    running.start()
    after = container_status(wait_cpu(ns, "p", "900m"))
    assert (after["containerID"], after["user"]) == (before["containerID"], before["user"])
    weight, limit = cgroup()
    assert weight > old_weight and limit == 64 << 20
    wait_for(lambda: not [it for it in ns.pod("p")["status"]["conditions"] if "davit" in it["type"]], "no remains")

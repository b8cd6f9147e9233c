"""Replacing a provider while its pods run."""

import itertools
import re
import statistics
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import (
    DAVIT,
    PROVIDERS,
    Namespace,
    condition,
    container,
    container_status,
    deployment,
    free_port,
    pod,
    run,
    scratch,
    wait_for,
)
from harness.configured import Configured, digest, node_table, replace, served_digest, status, variant
from harness.proxy import FaultyProxy


def swap(cluster, node, file, component):
    replace(file, component)
    wait_for(lambda: served_digest(cluster, node) == digest(component), "the swap to show on the Node")


def node_event(cluster, node, reason, words):
    def find():
        return any(e["reason"] == reason and words in e["message"] for e in cluster.node_events(node))

    wait_for(find, f"a {reason} event that says {words!r}")


def test_a_swap_disturbs_no_pod_log_or_session(cluster, ns, davit, podman, tmp_path):
    file = tmp_path / "provider.wasm"
    file.write_bytes(variant("podman", "one"))
    node = davit(file, {"socket": podman.socket}, args=["--grant=requested"])
    ns.create(pod("talker", node.node, container("touch /said; tail -f /said")))
    before = ns.wait_ready("talker")
    ready = condition(cluster.node(node.node), "Ready")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    logs = subprocess.Popen(["timeout", "200", *ns.kubectl_command("logs", "-f", "talker")], **pipes)
    shell = subprocess.Popen(["timeout", "200", *ns.kubectl_command("exec", "-i", "talker", "--", "sh")], **pipes)

    def converse(word):
        shell.stdin.write(f"echo {word} | tee -a /said\n")
        assert shell.stdout.readline() == logs.stdout.readline() == f"{word}\n"

    try:
        converse("before")
        swap(cluster, node.node, file, second := variant("podman", "two"))
        converse("after")
        shell.stdin.write("exit 7\n")
        assert shell.wait(60) == 7
    finally:
        logs.terminate()
        shell.terminate()
    node_event(cluster, node.node, "ProviderSwapped", digest(second)[:12])
    assert ns.kubectl("exec", "talker", "--", "cat", "/said").stdout == "before\nafter\n"
    assert ns.pod("talker")["metadata"]["resourceVersion"] == before["metadata"]["resourceVersion"]
    assert condition(cluster.node(node.node), "Ready")["lastTransitionTime"] == ready["lastTransitionTime"]
    ns.api.delete("pods", "talker")
    ns.wait_gone("talker")


def test_the_configuration_can_point_at_another_component_even_one_still_being_copied(cluster, ns):
    moving, staying = node_table(), node_table()
    with Configured(cluster, moving, staying) as davit:
        davit.wait_ready()
        ns.create(pod("kept", moving["name"]))
        before, old = ns.wait_ready("kept"), served_digest(cluster, staying["name"])
        component = variant("sim", "one")
        (davit.file.parent / "next.wasm").write_bytes(component[:4096])
        davit.write(moving | {"provider": "next.wasm"}, staying)
        node_event(cluster, moving["name"], "ProviderSwapRefused", "truncated")
        with (davit.file.parent / "next.wasm").open("ab") as copy:
            copy.write(component[4096:])
        wait_for(lambda: served_digest(cluster, moving["name"]) == digest(component))
        assert served_digest(cluster, staying["name"]) == old
        assert ns.pod("kept")["metadata"]["resourceVersion"] == before["metadata"]["resourceVersion"]
        assert [node["swap_error"] for node in status(davit)["nodes"]] == [None, None]


def test_a_provider_in_the_operators_folder_is_followed_by_every_node_that_names_it(cluster):
    folder, nodes = scratch("providers"), [node_table() for _ in range(3)]
    (folder / "sim.wasm").write_bytes(variant("sim", "one"))
    with Configured(cluster, *nodes, env={"DAVIT_PROVIDERS": folder}) as davit:
        davit.wait_ready()
        (folder / "sim.wasm").write_bytes(second := variant("sim", "two"))
        wait_for(lambda: all(served_digest(cluster, node["name"]) == digest(second) for node in nodes))


@pytest.fixture(scope="module")
def serving(module_davit, module_ns):
    file = scratch("component") / "provider.wasm"
    file.write_bytes(variant("sim", "one"))
    node = module_davit(file)
    module_ns.create(pod("old", node.node))
    module_ns.wait_ready("old")
    return node, file


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (lambda good: good[: len(good) // 2], "truncated"),
        (lambda good: b"", "empty"),
        (lambda good: None, "no component at"),
        (lambda good: b"<html>404</html>", "not WebAssembly"),
        (lambda good: good.replace(b"@0.1.0", b"@0.7.0"), "WIT version 0.7.0"),
        (lambda good: variant("podman", "one"), "[node.grants.endpoints.podman]"),
        (lambda good: (PROVIDERS / "podman.wasm").read_bytes(), "[node.grants.endpoints.podman]"),
    ],
    ids=["truncated", "empty", "missing", "not-wasm", "other-wit", "wants-more", "bundled-wants-more"],
)
def test_a_bad_file_is_refused_and_the_old_component_serves_on(cluster, ns, serving, content, reason):
    node, file = serving
    good, logged = variant("sim", "one"), len(node.log())
    if (bad := content(good)) is None:
        file.unlink()
    else:
        file.write_bytes(bad)
    node.wait_until(lambda: reason in node.log()[logged:].partition("swap refused")[2], "the refusal")
    node_event(cluster, node.node, "ProviderSwapRefused", reason)
    [shown] = status(node)["nodes"]
    assert reason in shown["swap_error"]
    assert reason in run(DAVIT, "status", env=node.env).stdout
    assert (shown["health"], shown["digest"]) == ("Ready", digest(good))
    ns.create(pod("new", node.node))
    ns.wait_ready("new")
    file.write_bytes(good)
    wait_for(lambda: status(node)["nodes"][0]["swap_error"] is None)


def test_a_provider_that_fails_its_check_or_loses_the_pods_is_refused(cluster, ns, podman):
    node = node_table()
    with Configured(cluster, node) as davit:
        davit.wait_ready()
        ns.create(pod("kept", node["name"]))
        before = ns.wait_ready("kept")
        for socket, reason in [("absent.sock", "failed its check"), (podman.socket, f"{ns.name}/kept")]:
            davit.write(node | {"provider": "podman", "settings": {"socket": socket}})
            node_event(cluster, node["name"], "ProviderSwapRefused", reason)
        assert status(davit)["nodes"][0]["provider"] == "sim"
        assert ns.pod("kept")["metadata"]["resourceVersion"] == before["metadata"]["resourceVersion"]


def test_a_pod_in_its_init_container_keeps_every_replica_from_moving_to_another_backend(cluster, ns, podman):
    node = node_table("podman", settings={"socket": podman.socket})
    with Configured(cluster, node) as owner:
        owner.wait_ready()
        ns.create(pod("slow", node["name"], initContainers=[container(name="init")], restartPolicy="Never"))
        before = ns.wait_pod("slow", lambda found: container_status(found, "init")["state"]["running"])
        mistake = node | {"provider": "sim", "settings": {}}
        # A new port restarts the node, which is no way round the trial.
        for edit in (mistake, mistake | {"port": free_port()}):
            owner.write(edit)
            wait_for(lambda: f"{ns.name}/slow, which would be lost" in (status(owner)["nodes"][0]["swap_error"] or ""))
            owner.write(node)
            wait_for(lambda: status(owner)["nodes"][0]["swap_error"] is None)

        elsewhere = {"port": free_port()}
        with Configured(cluster, node | elsewhere) as standby:
            standby.wait_log("starting")
            standby.write(mistake | elsewhere)
            standby.wait_log("which would be lost")
            assert ns.pod("slow")["metadata"]["resourceVersion"] == before["metadata"]["resourceVersion"]
            ns.api.delete("pods", "slow")
            ns.wait_gone("slow")


@pytest.mark.parametrize("outage", ["stalled", "failing"])
def test_while_the_backend_is_away_a_swap_waits_but_a_setting_can_be_mended(cluster, ns, podman, outage):
    working = threading.Event()
    working.set()

    def fails(_):
        return not working.wait(None if outage == "stalled" else 0)

    with FaultyProxy(podman.socket, fails) as proxy:
        node = node_table("podman", settings={"socket": proxy.path})
        try:
            with Configured(cluster, node) as davit:
                davit.wait_ready()
                ns.create(pod("kept", node["name"], restartPolicy="Never"))
                before = container_status(ns.wait_ready("kept"))
                working.clear()
                davit.write(node | {"provider": "sim", "settings": {}})
                node_event(cluster, node["name"], "ProviderSwapRefused", "waits until it can be shown safe")
                assert status(davit)["nodes"][0]["provider"] == "podman"

                elsewhere = node | {"port": free_port()}
                with Configured(cluster, elsewhere) as standby:
                    standby.wait_log("standing by")
                    standby.write(elsewhere | {"provider": "sim", "settings": {}})
                    standby.wait_log("waits until it can be shown safe")
                    standby.write(elsewhere | {"settings": {"socket": podman.socket}})
                    wait_for(lambda: status(standby)["nodes"][0]["swaps"] == 1)

                davit.write(node | {"settings": {"socket": podman.socket}})
                wait_for(lambda: status(davit)["nodes"][0]["swaps"] == 1)
                working.set()
                assert container_status(ns.wait_ready("kept")) == before
                ns.api.delete("pods", "kept")
                ns.wait_gone("kept")
        finally:
            working.set()


def test_a_refused_pod_is_judged_again_when_only_a_setting_changes(cluster, ns):
    far = Namespace(cluster)
    settings = {"kubeconfig": cluster.kubeconfig, "namespace": far.name, "default-memory": "900Ti"}
    node = node_table("kubernetes", settings=settings)
    with Configured(cluster, node) as davit:
        davit.wait_ready()
        ns.create(deployment("web", node["name"], replicas=1))
        wait_for(lambda: status(davit)["nodes"][0]["refused_pods"] == {"NoNodeFits": 1})
        davit.write(node | {"settings": settings | {"fit-check": "false"}})
        wait_for(far.pods, "the remote pod")
        wait_for(lambda: status(davit)["nodes"][0]["refused_pods"] == {})
        ns.clear()
    far.clear()


def test_a_pod_that_never_started_does_not_keep_a_setting_from_being_mended(cluster, ns, podman):
    node = node_table("podman", settings={"socket": "absent.sock"})
    with Configured(cluster, node) as davit:
        ns.create(pod("waiting", node["name"]))
        davit.wait_log("starting")
        wait_for(lambda: status(davit)["nodes"][0]["pods"] == 1)
        davit.write(node | {"settings": {"socket": podman.socket}})
        ns.wait_ready("waiting")
        ns.api.delete("pods", "waiting")
        ns.wait_gone("waiting")


def heap_kib(daemon):
    """The median of two seconds' readings, which leaves out what a call or a swap holds for a moment."""
    readings = []
    for _ in range(21):
        process_status = Path(f"/proc/{daemon.process.pid}/status").read_text()
        readings.append(int(re.search(r"RssAnon:\s*(\d+)", process_status)[1]))
        time.sleep(0.1)
    return statistics.median(readings)


def loaded_code(daemon):
    """How many copies of compiled code it holds: the executable mappings that have no file."""
    return len(re.findall(r" r-xp \S+ \S+ 0 *$", Path(f"/proc/{daemon.process.pid}/maps").read_text(), re.M))


@pytest.mark.long
def test_a_hundred_swaps_while_pods_come_and_go(cluster, ns, davit, podman, tmp_path):
    file, runs = tmp_path / "provider.wasm", scratch("runs")
    components = [variant("podman", mark) for mark in ("one", "two")]
    file.write_bytes(components[0])
    # The allocator gives freed pages back at once, so that resident memory follows what is in use.
    env = {"MIMALLOC_PURGE_DELAY": "0"}
    node = davit(file, {"socket": podman.socket}, args=["--grant=requested", "--allow=host-path"], env=env)
    ready = condition(cluster.node(node.node), "Ready")

    def start(name, script, **spec):
        # Each start leaves a line outside the pod, so a second one cannot hide.
        mounted = container(
            f"echo {name} >> /runs/all; {script}", volumeMounts=[{"name": "runs", "mountPath": "/runs"}]
        )
        ns.create(pod(name, node.node, mounted, volumes=[{"name": "runs", "hostPath": {"path": str(runs)}}], **spec))
        started.append(name)

    def churn():
        for number in itertools.takewhile(lambda _: not enough.is_set(), itertools.count()):
            start(job := f"job-{number}", "true", restartPolicy="Never")
            start(service := f"service-{number}", "trap exit TERM; sleep 1000 & wait")
            restarts.append(container_status(ns.wait_phase(job, "Succeeded"))["restartCount"])
            restarts.append(container_status(ns.wait_ready(service))["restartCount"])
            wait_for(lambda name=service: name in (runs / "all").read_text().split())
            for name in (job, service):
                ns.api.delete("pods", name)
            ns.wait_gone(service)
            ns.wait_gone(job)

    started, restarts, enough = [], [], threading.Event()
    start("steady", "exec sleep 1000")
    steady = ns.wait_ready("steady")
    with ThreadPoolExecutor(1) as pool:
        churning = pool.submit(churn)
        try:
            for number in range(1, 101):
                swap(cluster, node.node, file, components[number % 2])
                if number == 20:
                    warmed_up_kib = heap_kib(node)
        finally:
            enough.set()
        churning.result()

    wait_for(lambda: status(node)["nodes"][0]["swaps"] == 100)
    assert len(started) > 4
    assert sorted((runs / "all").read_text().split()) == sorted(started)
    assert set(restarts) == {0}
    assert ns.pod("steady")["metadata"]["resourceVersion"] == steady["metadata"]["resourceVersion"]
    assert condition(cluster.node(node.node), "Ready")["lastTransitionTime"] == ready["lastTransitionTime"]
    assert [event["message"] for event in ns.events() if event["type"] == "Warning"] == []
    # The serving component has a copy for short calls and one for streams.
    wait_for(lambda: loaded_code(node) in (1, 2), "the replaced components' code to be freed")
    # The last 80 swaps add about 200 KiB. A leak of 50 KiB in each would add 4,000.
    assert heap_kib(node) - warmed_up_kib < 2500
    ns.api.delete("pods", "steady")
    ns.wait_gone("steady")
    assert not [found for found in podman.pods() if found["Labels"].get("davit.dev/node") == node.node]

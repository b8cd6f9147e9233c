"""The slurm provider with `--network tunnel`. The site has no route to the cluster, and uses the same addresses."""

import hashlib
import ipaddress
import os
import shutil
import signal
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from fakes.relays import LOGIN_IN_URL, HttpProxy
from harness import (
    DAVIT,
    PROVIDERS,
    DavitNode,
    addons,
    condition,
    container,
    free_port,
    holds,
    pod,
    run,
    scratch,
    wait_for,
)
from harness.lan import Host, Wan
from harness.slurm import ACCOUNT_ID, Slurm
from harness.tunnel import CALL_API, CLUSTER_DNS, COUNTER, Home, asking, count, cut, server, service

# The site's machine accepts connections from outside and makes none, so only the SSH login leads back.
NO_WAY_OUT = "table ip closed { chain out { type filter hook output priority 0; oifname eth0 ct state new drop; }; }"


@dataclass
class Sites:
    home: Home
    far: Host
    slurm: Slurm
    component: Path
    flags: list
    address: str
    davit: DavitNode

    def wait_for_progress(self):
        """It reads the log on the site, since Davit may be down."""
        (log,) = self.slurm.work_dir.glob("**/logs/counted/*.log")
        wanted = count(line.split()[-1] for line in log.read_text().splitlines()) + 5
        wait_for(lambda: count(line.split()[-1] for line in log.read_text().splitlines()) >= wanted, "more numbers")

    def assert_nothing_restarted(self):
        for name in ("counter", "web"):
            assert self.home.ns.wait_ready(name)["status"]["containerStatuses"][0]["restartCount"] == 0


@pytest.fixture(scope="module")
def sites():
    with ExitStack() as stack:
        home = stack.enter_context(Home())
        far = home.wan.add_host()
        for address in (home.ip("peer"), CLUSTER_DNS):
            far.run("ip", "address", "add", address, "dev", "lo")
        far.run("nft", NO_WAY_OUT)
        slurm = stack.enter_context(Slurm(host=far))
        slurm.registry.push(addons.SOCAT.removeprefix("localhost/"), addons.SOCAT, addons.socat_archive())
        home.wan.share_loopback(slurm.registry.port)
        # A login shell that prints must not garble the relay.
        (slurm.home / ".bashrc").write_text("echo Welcome\n")

        component = Path(shutil.copy(PROVIDERS / "slurm.wasm", scratch("provider")))
        settings = slurm.settings(tunnel_relay="true")
        grants = component.with_name("grants.toml")
        assignments = [f"--set={key}={value}" for key, value in settings.items()]
        grants.write_text(run(DAVIT, "inspect", component, "--grants", *assignments).stdout)
        flags, address = [f"--grant={grants}", "--tunnel-listen=127.0.0.1:0"], f"{far.address}:{free_port()}"
        davit = stack.enter_context(home.davit(component, settings, *flags, address=address))
        home.wait_ready()

        node = davit.wait_ready().node
        web = server("web", node, initContainers=[container(asking("peer"), "first", image=addons.SOCAT)])
        home.ns.create(service("web"), web, pod("counter", node, container(COUNTER, "counted", image=addons.SOCAT)))
        for name in ("web", "counter"):
            home.ns.wait_ready(name)
        yield Sites(home, far, slurm, component, flags, address, davit)


def test_a_job_joins_the_cluster_through_the_ssh_login(sites):
    home, ns = sites.home, sites.home.ns
    web, peer = home.ip("web"), home.ip("peer")
    assert ipaddress.ip_address(web) in home.range_of(sites.davit.node)
    assert ns.logs("web", container="first").split() == ["peer", web]
    wait_for(lambda: home.ask("peer", "web"), "the Service's endpoint")
    for protocol in ("TCP", "UDP"):
        assert home.ask("peer", "web", protocol) == ["web", peer]
        assert home.ask("web", "peer", protocol) == ["peer", web]
    assert home.ask("counter", "web") == ["web", home.ip("counter")]
    assert f"system:serviceaccount:{ns.name}:default" in ns.kubectl("exec", "web", "--", "sh", "-c", CALL_API).stdout
    assert set(run("ps", "-o", "uid=", "-p", ",".join(map(str, agents()))).stdout.split()) == {str(ACCOUNT_ID)}


def agents():
    return [int(pid) for pid in run("pgrep", "--full", "davit-agent-.* attach").stdout.split()]


def test_a_connection_survives_a_kill_and_a_swap(sites):
    sites.davit.restart()
    sites.wait_for_progress()
    rebuilt = sites.component.read_bytes() + b"\x00\x05\x04test"
    sites.component.write_bytes(rebuilt)
    digest = hashlib.sha256(rebuilt).hexdigest()
    sites.davit.wait_until(lambda: digest in str(sites.home.cluster.node(sites.davit.node)["metadata"]), "the swap")
    sites.wait_for_progress()
    sites.assert_nothing_restarted()


@pytest.mark.long
def test_a_connection_survives_its_agent(sites):
    for agent in agents():
        os.kill(agent, signal.SIGKILL)
    sites.wait_for_progress()
    sites.assert_nothing_restarted()


@pytest.mark.long
def test_a_cut_of_30_seconds_makes_pods_unready_and_breaks_nothing(sites):
    ns = sites.home.ns
    with cut(sites.home.near, sites.slurm.port):
        holds(lambda: ns.pod("web")["status"]["phase"] == "Running", "the pod runs", 30)
        wait_for(lambda: condition(ns.pod("web"), "Ready").get("reason") == "TunnelDown", "the pod to be unready")
    sites.wait_for_progress()
    sites.assert_nothing_restarted()


@pytest.mark.long
@pytest.mark.parametrize("through_proxy", [False, True])
def test_a_job_dials_out_once_it_can(sites, through_proxy):
    home, ns, name, port = sites.home, sites.home.ns, f"caller-{through_proxy}".lower(), free_port()
    with ExitStack() as stack:
        proxy = stack.enter_context(HttpProxy(home.cluster, Wan.ADDRESS))
        proxy.upstream = (home.near.address, port)
        more = {"agent_proxy": f"http://{LOGIN_IN_URL}@{proxy.address}"} if through_proxy else {}
        address = f"{'known-to-the-proxy.invalid' if through_proxy else home.public_address}:{port}"
        davit = stack.enter_context(home.davit("slurm", sites.slurm.settings(**more), address=address))
        caller = container(asking("peer"), image=addons.SOCAT)
        ns.create(pod(name, davit.wait_ready().node, caller, restartPolicy="Never"))
        ns.wait_event(name, "TunnelDown", "cannot connect to")

        sites.far.run("nft", "delete table ip closed")
        stack.callback(sites.far.run, "nft", NO_WAY_OUT)
        ns.wait_phase(name, "Succeeded")
        assert ns.logs(name).split() == ["peer", home.ip(name)]
        assert bool(proxy.connections) == through_proxy


@pytest.mark.long
def test_a_site_that_forbids_user_namespaces_is_named(sites):
    def check(*more):
        flags = sites.davit.command[sites.davit.command.index("run") + 1 :]
        return run(*sites.home.near.prefix, DAVIT, "check", *flags, *more, check=False).stdout

    assert "No tunnel can work" not in check()
    assert "a tunnel needs user namespaces" in check("--set=user-namespaces=false")
    # The limit belongs to a user namespace, so this forbids further ones to the agent alone.
    (agent,) = sites.slurm.work_dir.glob("bin/davit-agent-*")
    forbid = f'echo 0 >/proc/sys/user/max_user_namespaces; exec {agent} "$@"'
    confined = sites.slurm.home / "confined-agent"
    confined.write_text(f"#!/bin/sh\nexec unshare -r sh -c '{forbid}' sh \"$@\"\n")
    confined.chmod(0o755)
    assert "forbids user or network namespaces" in check(f"--set=agent={confined}")


@pytest.mark.long
def test_agents_find_the_new_owner_after_a_fail_over(sites):
    home, first, standby = sites.home, sites.davit, sites.home.lan.add_host()
    home.wan.link(standby)
    settings = sites.slurm.settings(tunnel_relay="true")
    with home.davit(
        sites.component, settings, *sites.flags, address=sites.address, name=first.node, host=standby
    ) as new:
        home.fail_over(first, new, standby)
        wait_for(lambda: home.ask("peer", "web") == ["web", home.ip("peer")], "the pod behind its new owner")
        assert home.ns.wait_ready("web")["status"]["containerStatuses"][0]["restartCount"] == 0

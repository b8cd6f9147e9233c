"""A swap disturbs no workload, and a component that is unfit or greedy never serves."""

import tomllib

import pytest

from harness import container_status, scratch, wait_for
from harness.configured import replace
from isolation.fleet import Fleet, bundled, reaching, request, rogue
from isolation.server import Server


@pytest.fixture(scope="module")
def backend():
    with Server() as server:
        yield server


@pytest.fixture(scope="module")
def fleet(cluster, backend):
    tables = {
        "sim": {"component": bundled("sim")},
        "rogue": reaching(api={"origin": backend.origin, "methods": ["GET"], "paths": ["/mine"]}),
    }
    with Fleet(cluster, tables) as started:
        started.wait_ready()
        yield started


def refusal(fleet, key, text):
    def find():
        events = fleet.cluster.node_events(fleet.nodes[key])
        return next((e["message"] for e in events if e["type"] == "Warning" and text in e["message"]), None)

    return wait_for(find, f"a refusal that says {text!r}")


def test_unfit_components_are_refused_and_the_old_one_serves_on(fleet, ns):
    sim = bundled("sim")
    fleet.start_pod(ns, "sim", "resident")
    before = container_status(ns.wait_ready("resident"))
    for component, reason in [
        (sim[: len(sim) // 2], "truncated or damaged"),
        (b"", "the file is empty"),
        (b"\0asm\x01\0\0\0", "a core WebAssembly module"),
        (b"<html>", "not WebAssembly"),
        (b"\0asm\x0d\0\x01\0", "not a Davit provider"),
        (rogue().replace(b"@0.1.0", b"@0.9.0"), "built for WIT version 0.9.0"),
    ]:
        fleet.install("sim", component)
        refusal(fleet, "sim", reason)
    fleet.start_pod(ns, "sim", "newcomer")
    ns.wait_ready("newcomer")
    assert fleet.serves("sim", sim)
    assert container_status(ns.pod("resident")) == before


def test_a_component_that_fails_its_check_or_loses_pods_is_refused(fleet, ns, backend):
    granted = reaching(api={"origin": backend.origin, "methods": ["GET"], "paths": ["/mine"]})
    call = fleet.steps(ns, "rogue", request("/mine"))
    for fault, reason in {"trap": "failed its check: it trapped", "flood-logs": "failed its check: finished"}.items():
        fleet.edit("rogue", settings=granted["settings"] | {"check": fault})
        refusal(fleet, "rogue", reason)
    fleet.edit("rogue", provider="sim", settings={})
    refusal(fleet, "rogue", f"cannot find the workload of the running pod {ns.name}/")
    assert call()[0]["status"] == 200


def test_wanting_more_is_refused_with_lines_that_grant_it(fleet, ns, backend):
    call = fleet.steps(ns, "rogue", request("/yours"))
    wider = reaching(api={"origin": backend.origin, "methods": ["GET"], "paths": ["/mine", "/yours"]})
    fleet.edit("rogue", provider="./rogue.wasm", settings=wider["settings"])
    message = refusal(fleet, "rogue", "is granted only the paths /mine")
    assert call()[0]["error"] == "Denied"

    fleet.edit("rogue", grants=tomllib.loads(message[message.index("[node.") :])["node"]["grants"])
    wait_for(lambda: call()[0]["status"] == 200, "the wider grant")


def test_a_trusted_component_gets_what_it_declares_but_replacing_its_file_widens_nothing(cluster, ns, backend):
    trusted = scratch("providers")
    replace(trusted / "rogue.wasm", rogue())
    table = {"provider": "rogue", "settings": reaching(api={"origin": backend.origin})["settings"]}
    with Fleet(cluster, {"trusted": table}, env={"DAVIT_PROVIDERS": trusted}) as fleet:
        fleet.wait_ready()
        call = fleet.steps(ns, "trusted", request("/"))
        assert call()[0]["status"] == 200
        replace(trusted / "rogue.wasm", rogue().replace(b"greed: off", b"greed: on!"))
        refusal(fleet, "trusted", 'the file "one-more-file" is not granted')
        assert fleet.serves("trusted", rogue())

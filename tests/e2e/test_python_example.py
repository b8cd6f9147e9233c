"""Builds examples/python, and runs a pod on it."""

import shutil

import pytest

from harness import ROOT, Cluster, DavitNode, Namespace, pod, run, scratch, tool
from harness.process import Word


@pytest.fixture
def component() -> str:
    # A copy, because the tools leave bindings and bytecode beside the source.
    folder = shutil.copytree(ROOT / "examples/python", scratch("python") / "timer")
    componentize: list[Word] = [
        tool("componentize-py"),
        "-d",
        ROOT / "wit",
        "-d",
        folder / "world.wit",
        "-w",
        "example:timer/timer",
    ]
    run(*componentize, "bindings", folder / "bindings")
    strict = ["--strict", "--follow-imports=silent", "--cache-dir=/dev/null"]
    run(tool("mypy"), *strict, folder / "timer.py", env={"MYPYPATH": folder / "bindings"})
    run(*componentize, "componentize", "-p", folder, "timer", "-o", folder / "timer.wasm", timeout=600)
    return str(folder / "timer.wasm")


def test_a_provider_in_python_runs_a_pod(component: str, cluster: Cluster, ns: Namespace) -> None:
    # Each build of the component differs, so its compiled code is not worth keeping.
    with DavitNode(cluster, component, {"seconds": 2}, env={"DAVIT_CACHE_DIR": scratch("cache")}) as node:
        node.wait_until(lambda: cluster.node_ready(node.node), "the component to compile", timeout=900)
        ns.create(pod("tea", node.node, restartPolicy="Never"))
        ns.wait_phase("tea", "Succeeded")
        assert ns.kubectl("logs", "tea").stdout == "main started, in Python\ntime is up\n"
        ns.kubectl("delete", "pod", "tea")

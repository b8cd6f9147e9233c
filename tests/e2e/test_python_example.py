"""Builds examples/python, and runs a pod on it.

The name keeps it out of the usual suite, because a development build takes long to compile a Python component.
"""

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
    with DavitNode(cluster, component, {"seconds": 8}) as node:
        node.wait_until(lambda: cluster.node_ready(node.node), "the component to compile", timeout=900)
        ns.create(pod("tea", node.node, restartPolicy="Never"))
        ns.wait_ready("tea")
        ns.wait_phase("tea", "Succeeded")
        assert ns.kubectl("logs", "tea").stdout == "main started, in Python\ntime is up\n"
        ns.kubectl("delete", "pod", "tea")

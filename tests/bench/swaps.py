"""Swaps between two components that are both compiled already."""

import statistics
import time

from bench import meters
from bench.load import Load
from bench.pods import plain
from bench.report import Figures
from bench.subjects import NODE
from harness import Cluster, DavitNode, scratch
from harness.configured import DIGEST_ANNOTATION, digest, replace, variant

COUNT = 400
_PODS = 100


def many() -> Figures:
    file, components = scratch("bench") / "provider.wasm", [variant("sim", mark) for mark in ("one", "two")]
    file.write_bytes(components[0])
    waits, memory = [], []
    with (
        Cluster(controllers=False, audit=False) as cluster,
        DavitNode(cluster, file, name=NODE).wait_ready() as davit,
        Load(cluster, plain, davit) as load,
    ):
        load.start([f"p{index}" for index in range(_PODS)])
        changes = cluster.api.watch("nodes", resourceVersion=0)
        for number in range(1, COUNT + 2):
            component, began = components[number % 2], time.monotonic()
            replace(file, component)
            wanted = digest(component)
            next(node for _, node in changes if node["metadata"]["annotations"][DIGEST_ANNOTATION] == wanted)
            waits.append(time.monotonic() - began)
            memory.append(meters.memory_mib(davit, "RssAnon"))
    # The first swap compiles.
    return {
        "From the file to the Node, p50 (s)": statistics.median(waits[1:]),
        "The longest (s)": max(waits[1:]),
    } | meters.by_part(memory[1:], 4)

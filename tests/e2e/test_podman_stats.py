"""The summary's figures for networks and disks on Podman, against what the kernel says."""

import json
import os
import socket
from pathlib import Path

from harness import container, pod, uid, wait_for

SENT = 5_000_000


def test_the_summary_has_each_pods_traffic_and_the_nodes_disk(ns, davit, each_podman):
    node = davit("podman", {"socket": each_podman.socket}).node
    sink = container("nc -ll -p 8080 -e sh -c 'cat >/dev/null'", readinessProbe={"tcpSocket": {"port": 8080}})
    created = ns.create(pod("busy", node, sink))
    ns.create(pod("quiet", node))
    ns.wait_ready("busy")
    ns.wait_ready("quiet")
    with socket.create_connection((ns.pod("busy")["status"]["podIP"], 8080)) as connection:
        connection.sendall(bytes(SENT))

    def summary(query=""):
        found = json.loads(ns.kubectl("get", "--raw", f"/api/v1/nodes/{node}/proxy/stats/summary{query}").stdout)
        return found["node"], {each["podRef"]["name"]: each for each in found["pods"]}

    wait_for(lambda: summary()[1]["busy"]["network"]["rxBytes"] > SENT, "the traffic to show")
    totals, pods = summary()
    network = pods["busy"]["network"]
    assert network["name"] == "eth0" and network["interfaces"][0].items() < network.items()
    pid = each_podman.get(f"containers/davit_{uid(created)}_0_infra/json")["State"]["Pid"]
    counters = Path(f"/proc/{pid}/net/dev").read_text().partition("eth0:")[2].split()
    assert SENT < network["rxBytes"] <= int(counters[0]) and 0 < network["txBytes"] <= int(counters[8]) < SENT
    assert pods["quiet"]["network"]["rxBytes"] < SENT / 10

    disk, storage = totals["fs"], os.statvfs(each_podman.get("info")["store"]["graphRoot"])
    assert disk["usedBytes"] > 0
    assert disk["usedBytes"] + disk["availableBytes"] == disk["capacityBytes"] == storage.f_blocks * storage.f_frsize

    totals, pods = summary("?only_cpu_and_memory=true")
    assert "fs" not in totals and "network" not in pods["busy"] and "memory" in pods["busy"]

"""The summary's figures for networks, disks and memory on Podman, against what the kernel says."""

import json
import os
import re
import socket
from pathlib import Path

from harness import container, pod, uid, wait_for
from harness.claims import AT_DATA, bound_claim, claimed, on_node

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
    assert disk["inodesUsed"] + disk["inodesFree"] == disk["inodes"] == storage.f_files
    assert disk["usedBytes"] + disk["availableBytes"] == disk["capacityBytes"] == storage.f_blocks * storage.f_frsize

    totals, pods = summary("?only_cpu_and_memory=true")
    assert "fs" not in totals and "network" not in pods["busy"] and "memory" in pods["busy"]


def test_the_working_set_leaves_out_cached_files_and_a_claim_has_its_file_system(ns, davit, each_podman, tmp_path):
    node = davit("podman", {"socket": each_podman.socket}, args=["--allow=host-path"]).node

    def get(path):
        return ns.kubectl("get", "--raw", f"/api/v1/nodes/{node}/proxy/{path}").stdout

    # The box's own folders are in memory, and their pages are never an inactive file's.
    bound_claim(ns, "kept", {"local": {"path": str(tmp_path)}, **on_node(node)})
    script = "head -c 40000000 /dev/zero >/data/a; head -c 10000000 /dev/zero >/dev/shm/a; echo up; exec sleep 9999"
    ns.create(pod("writer", node, container(script, volumeMounts=AT_DATA), volumes=[claimed("kept")]))
    ns.wait_ready("writer")
    wait_for(lambda: "up" in ns.logs("writer"), "the files to be written")

    summary = json.loads(get("stats/summary"))
    memory = summary["pods"][0]["containers"][0]["memory"]
    assert 0 < memory["rssBytes"] < 10e6 < memory["workingSetBytes"] < 30e6 < memory["usageBytes"]
    machine, total = summary["node"]["memory"], os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert machine["workingSetBytes"] + machine["availableBytes"] == total

    disk = os.statvfs(tmp_path)
    claim = next(volume for volume in summary["pods"][0]["volume"] if volume["name"] == "data")
    assert claim["pvcRef"] == {"name": "kept", "namespace": ns.name}
    assert (claim["capacityBytes"], claim["inodes"]) == (disk.f_blocks * disk.f_frsize, disk.f_files)
    assert summary["pods"][0]["ephemeral-storage"]["usedBytes"] < 1e6
    metrics = get("metrics")
    labels = f'namespace="{ns.name}",persistentvolumeclaim="kept"'
    assert f"kubelet_volume_stats_capacity_bytes{{{labels}}} {claim['capacityBytes']}\n" in metrics
    assert re.search(r'^kubelet_container_log_filesystem_used_bytes\{container="main",.*\} [1-9]', metrics, re.M)

    # A user may remove the meter, as any other container.
    meter = next(name for name in each_podman.cli("ps", "--format={{.Names}}").stdout.split() if "meter" in name)
    each_podman.cli("rm", "--force", "--time=0", meter)
    wait_for(lambda: get("metrics/resource") and meter in each_podman.cli("ps").stdout, "another meter")

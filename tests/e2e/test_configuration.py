"""Many nodes from one file: edits, bad edits, and the commands that look at a configuration."""

import json
import shutil
import signal
import socket

import pytest

from harness import (
    DAVIT,
    NODE_IP,
    PROVIDERS,
    Namespace,
    accepts,
    container,
    free_port,
    pod,
    run,
    scratch,
    uid,
    wait_for,
)
from harness.configured import Configured, digest, metric, node_table, replace, served_digest, status, toml, variant


def labels(cluster, node):
    return cluster.node(node["name"])["metadata"]["labels"]


def published_port(cluster, node):
    return cluster.node(node["name"])["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"]


def test_each_table_makes_its_own_node(cluster, ns):
    folder = scratch("config")
    (folder / "parts").mkdir()
    (folder / "parts/own.wasm").write_bytes(component := variant("sim", "one"))
    shutil.copy(cluster.node_kubeconfig("tenant"), folder / "parts/kubeconfig")
    plain = node_table(disable_taint=True)
    tenant = node_table(
        "parts/own.wasm",
        name="tenant",
        kubeconfig="parts/kubeconfig",
        namespaces=[ns.name],
        capacity={"cpu": 1.5, "memory": "3Gi", "pods": 7, "example.com/gpu": 2},
        labels={"example.com/team": "a"},
        taints=["team=a:PreferNoSchedule"],
        settings={"boot-seconds": 1},
        limits={"memory_mib": 64},
    )
    (folder / "davit.toml").write_text("\ufeff" + toml(plain, tenant), newline="\r\n")
    with Configured(cluster, plain, tenant, file=folder / "davit.toml") as davit:
        davit.wait_ready()
        stored = cluster.node("tenant")
        expected = {"cpu": "1500m", "memory": "3Gi", "pods": "7", "example.com/gpu": "2"}
        assert expected.items() <= stored["status"]["capacity"].items()
        assert published_port(cluster, tenant) == tenant["port"]
        assert stored["metadata"]["labels"]["example.com/team"] == "a"
        taints = {(taint["key"], taint.get("value")) for taint in stored["spec"]["taints"]}
        assert {("team", "a"), ("virtual-kubelet.io/provider", "sim")} <= taints
        assert "virtual-kubelet" not in json.dumps(cluster.node(plain["name"])["spec"])
        assert served_digest(cluster, "tenant") == digest(component)
        assert cluster.requests("system:node:tenant")

        other = Namespace(cluster)
        other.create(pod("stranger", "tenant"))
        ns.create(pod("own", "tenant"))
        ns.wait_ready("own")
        refused = other.wait_pod("stranger", lambda found: found["status"]["message"])
        assert other.name in refused["status"]["message"]
        other.clear()


def test_edits_add_change_and_remove_nodes_and_leave_the_others_alone(cluster, ns):
    steady, changing, added = node_table(), node_table(), node_table()
    with Configured(cluster, steady, changing) as davit:
        davit.wait_ready()
        ns.create(pod("steady", steady["name"]), pod("changing", changing["name"]))
        before = {name: ns.wait_ready(name) for name in ("steady", "changing")}

        changing |= {"labels": {"tier": "gold"}, "capacity": {"pods": 3}}
        davit.write(steady, changing, added)
        davit.wait_ready(added)
        wait_for(lambda: labels(cluster, changing)["tier"] == "gold")
        wait_for(lambda: cluster.node(changing["name"])["status"]["capacity"]["pods"] == "3")

        # Trading ports restarts both nodes, and neither may find its new port in use.
        changing["port"], added["port"] = added["port"], changing["port"]
        davit.write(steady, changing, added)
        wait_for(lambda: published_port(cluster, changing) == changing["port"])
        wait_for(lambda: "started" in ns.kubectl("logs", "changing", check=False).stdout)

        davit.write(steady, added)
        davit.wait_log("LEFT RUNNING")
        assert f"{ns.name}/changing" in davit.log()
        wait_for(lambda: any("LEFT RUNNING" in event["message"] for event in cluster.node_events(changing["name"])))
        wait_for(lambda: not accepts(changing["port"], NODE_IP))
        assert {node["name"] for node in status(davit)["nodes"]} == {steady["name"], added["name"]}

        davit.write(steady, changing, added)
        wait_for(lambda: "started" in ns.kubectl("logs", "changing", check=False).stdout)
        for name, earlier in before.items():
            assert ns.pod(name)["status"]["containerStatuses"] == earlier["status"]["containerStatuses"]
        assert ns.pod("steady")["metadata"]["resourceVersion"] == before["steady"]["metadata"]["resourceVersion"]
        assert davit.log().count(f'"{steady["name"]}"}}: starting') == 1


def test_a_bad_edit_changes_nothing_and_says_where(cluster, ns):
    first, second = node_table(), node_table()
    edited = first | {"labels": {"edited": "yes"}}
    with Configured(cluster, first, second) as davit, socket.create_server((NODE_IP, taken := free_port())) as squatter:
        davit.wait_ready()
        for text, *expected in [
            (toml(edited, second).replace('"sim"', '"sim'), "davit.toml:3:"),
            (toml(edited, second | {"prot": 1}), "davit.toml:11:1", "prot", "port"),
            (toml(edited, second | {"capacity": {"memory": "4GB"}}), "davit.toml:11:", "4GB"),
            (toml(edited, second | {"port": first["port"]}), "davit.toml:7", first["name"]),
            (toml(edited, second | {"settings": {"grups": "x"}}), "davit.toml:7", "`groups`"),
            (toml(edited, second | {"provider": "absent.wasm"}), "davit.toml:7", "absent.wasm"),
            (toml(edited, second | {"kubeconfig": "absent.conf"}), "davit.toml:7", "absent.conf"),
            ("", "no [[node]]"),
            (toml(edited, second | {"port": taken}), "davit.toml:7", f"port {taken} is in use"),
        ]:
            replace(davit.file, text)
            for words in expected:
                davit.wait_log(words)
            wait_for(
                lambda words=expected: all(w in (status(davit)["processes"][0]["config_error"] or "") for w in words)
            )
            assert [node["health"] for node in status(davit)["nodes"]] == ["Ready", "Ready"]
            assert "edited" not in labels(cluster, first)
        assert "is in use" in run(DAVIT, "status", env=davit.env).stdout
        ns.create(pod("served", second["name"]))
        ns.wait_ready("served")

        squatter.close()
        davit.send_signal(signal.SIGHUP)
        wait_for(lambda: labels(cluster, first)["edited"])
        wait_for(lambda: status(davit)["processes"][0]["config_error"] is None)


def test_an_edit_with_one_refused_swap_applies_no_other_part(cluster, podman):
    port, added = free_port(), node_table()
    real, simulated = node_table("podman", settings={"socket": podman.socket}), node_table()
    with Configured(cluster, real, simulated, args=(f"--metrics-addr=:{port}",)) as davit:
        davit.wait_ready()
        labelled, tuned = real | {"labels": {"half": "applied"}}, simulated | {"settings": {"boot-seconds": 1}}
        davit.write(tuned, labelled | {"settings": {"socket": "typo.sock"}}, added)
        wait_for(lambda: metric(port, "davit_config_valid") == [0])
        assert "typo.sock" in status(davit)["processes"][0]["config_error"]
        assert metric(port, "davit_node_swap_pending", node=real["name"]) == [1]
        assert metric(port, "davit_node_swaps_total") == [0, 0]
        assert "reconfigured" not in davit.log()
        assert "half" not in labels(cluster, real)

        davit.write(tuned, labelled, added)
        davit.wait_ready(added)
        wait_for(lambda: labels(cluster, real)["half"])
        assert metric(port, "davit_config_valid") == [1]
        assert metric(port, "davit_node_swap_pending") == [0, 0, 0]
        assert metric(port, "davit_node_swaps_total", node=simulated["name"]) == [1]


def test_a_node_with_a_broken_file_keeps_no_other_from_starting(cluster, tmp_path):
    kubeconfig, component = tmp_path / "tenant.conf", tmp_path / "tenant.wasm"
    kubeconfig.write_text("clusters: [")
    component.write_bytes(b"")
    good, locked_out, empty = node_table(), node_table(kubeconfig=kubeconfig), node_table(component)
    with Configured(cluster, locked_out, empty, good) as davit:
        davit.wait_ready(good)
        shown = {node["name"]: node for node in status(davit)["nodes"]}
        for table, file in [(locked_out, kubeconfig), (empty, component)]:
            assert shown[table["name"]]["health"] == "NotReady"
            assert str(file) in shown[table["name"]]["message"]
            assert str(file) in status(davit)["processes"][0]["config_error"]

        davit.write(locked_out, empty, good | {"labels": {"edited": "yes"}})
        wait_for(lambda: labels(cluster, good)["edited"])
        shutil.copy(cluster.kubeconfig, kubeconfig)
        replace(component, variant("sim", "one"))
        davit.wait_ready()
        wait_for(lambda: status(davit)["processes"][0]["config_error"] is None)


def test_a_mounted_config_map_is_followed_and_sighup_rereads(cluster):
    folder, node = scratch("mount"), node_table()

    def publish(version):
        (folder / f"..{version}").mkdir()
        (folder / f"..{version}/davit.toml").write_text(toml(node | {"labels": {"version": version}}))
        (folder / "..data_tmp").symlink_to(f"..{version}")
        (folder / "..data_tmp").replace(folder / "..data")

    publish("a")
    (folder / "davit.toml").symlink_to("..data/davit.toml")
    with Configured(cluster, node, file=folder / "davit.toml") as davit:
        davit.wait_ready()
        for old, new in ["ab", "bc"]:
            publish(new)
            shutil.rmtree(folder / f"..{old}")
            wait_for(lambda new=new: labels(cluster, node)["version"] == new)
        reloads = status(davit)["processes"][0]["reloads"]
        davit.send_signal(signal.SIGHUP)
        wait_for(lambda: status(davit)["processes"][0]["reloads"] > reloads)
        assert davit.stop(signal.SIGINT) == 0
        assert "found no running" in run(DAVIT, "status", env=davit.env, check=False).stderr


def test_status_shows_each_node_and_a_refused_one_spares_its_neighbours(cluster, ns):
    good = node_table()
    down = node_table("podman", settings={"socket": "absent.sock"})
    refused = node_table(kubeconfig=cluster.node_kubeconfig("somebody-else"))
    with Configured(cluster, good, down, refused) as davit:
        davit.wait_ready(good)
        ns.create(pod("counted", good["name"]))
        ns.wait_ready("counted")

        def node(table):
            return next(node for node in status(davit)["nodes"] if node["name"] == table["name"])

        wait_for(lambda: node(down)["recent_errors"] and "absent.sock" in node(down)["message"])
        wait_for(lambda: node(refused)["health"] == "NotReady" and "somebody-else" in node(refused)["message"])
        assert str(davit.file.parent / "absent.sock") in node(down)["message"]
        sim = digest((PROVIDERS / "sim.wasm").read_bytes())
        expected = {"provider": "sim", "digest": sim, "health": "Ready", "pods": 1, "recent_errors": []}
        assert expected.items() <= node(good).items()
        table = run(DAVIT, "status", "--config", davit.file, env=davit.env).stdout
        row = next(line.split() for line in table.splitlines() if line.startswith(f"{good['name']} "))
        assert row[1:6] == ["Ready", "1", "sim", node(good)["version"], sim[:12]]
        assert f"Recent errors on {down['name']}" in table


def test_check_reports_every_fault_and_changes_nothing(cluster, podman, tmp_path):
    file, kubeconfig = tmp_path / "davit.toml", cluster.user_kubeconfig("checker")
    good = node_table()
    file.write_text(toml(good, node_table(name="own", kubeconfig=cluster.node_kubeconfig("own"))))
    assert "2 node(s) checked" in run(DAVIT, "check", "--config", file, "--kubeconfig", kubeconfig).stdout

    (tmp_path / "half.wasm").write_bytes(variant("sim", "one")[:5000])
    (tmp_path / "foreign.wasm").write_bytes(variant("podman", "one"))
    faults = {
        "truncated": node_table("half.wasm"),
        "[node.grants.endpoints.podman]": node_table("foreign.wasm"),
        "`groups`": node_table(settings={"grups": "x"}),
        "absent.sock": node_table("podman", settings={"socket": "absent.sock"}),
        "rejects": node_table(kubeconfig=cluster.kubeconfig_with("expired")),
        "see docs/operations.md": node_table(kubeconfig=cluster.node_kubeconfig("somebody-else")),
        "like 512Mi or 4Gi": node_table(capacity={"memory": "512m"}),
        "no namespace absent": node_table(namespaces=["default", "absent"]),
        "cannot give pods nvidia.com/gpu": node_table(
            "podman", settings={"socket": podman.socket}, capacity={"nvidia.com/gpu": 1}
        ),
        "absent.crt": node_table(tls_cert_file="absent.crt", tls_private_key_file="absent.key"),
    }
    file.write_text(toml(good, *faults.values()))
    result = run(DAVIT, "check", "--config", file, "--kubeconfig", kubeconfig, check=False)
    assert result.returncode == 1
    assert f"{len(faults)} check(s) failed" in result.stderr
    _, of_good, *others = f"\n{result.stdout}".split("\nnode ")
    assert "FAIL" not in of_good
    for words, report in zip(faults, others, strict=True):
        assert words in report.partition("FAIL")[2], report
    requested = {(event["verb"], event["objectRef"]["resource"]) for event in cluster.requests("checker")}
    assert requested == {("get", "services"), ("get", "namespaces"), ("create", "selfsubjectaccessreviews")}


def test_the_grants_that_inspect_prints_are_enough_to_run(cluster, ns, davit, podman, tmp_path):
    component = tmp_path / "foreign.wasm"
    component.write_bytes(variant("podman", "one"))
    inspect = (DAVIT, "inspect", component, f"--set=socket={podman.socket}")
    facts = json.loads(run(*inspect, "--output=json").stdout)
    assert (facts["name"], facts["digest"], facts["trusted"]) == ("podman", digest(component.read_bytes()), False)
    assert "port-forward" in facts["capabilities"]
    text = run(*inspect).stdout
    assert all(words in text for words in (facts["version"], "socket", "volume.files", "paste"))

    ungranted = davit(component, {"socket": podman.socket}, ready=False)
    assert ungranted.process.wait(90) == 1
    assert "[node.grants.endpoints.podman]" in ungranted.log()
    (tmp_path / "grants.toml").write_text(run(*inspect, "--grants").stdout)
    davit(component, {"socket": podman.socket}, args=["--grant", tmp_path / "grants.toml"])

    node = node_table(component, settings={"socket": podman.socket})
    (tmp_path / "davit.toml").write_text(toml(node) + text[text.index("[node.grants") :])
    with Configured(cluster, node, file=tmp_path / "davit.toml") as configured:
        configured.wait_ready()
        created = ns.create(pod("real", node["name"]))
        ns.wait_ready("real")
        ns.api.delete("pods", "real")
        ns.wait_gone("real")
        assert uid(created) not in json.dumps(podman.pods())


def test_missing_pod_networks_are_named_and_the_printed_lines_keep_probes_working(cluster, ns, podman, tmp_path):
    component, file = tmp_path / "rebuilt.wasm", tmp_path / "checked.toml"
    component.write_bytes(variant("podman", "one"))
    inspect = (DAVIT, "inspect", component, f"--set=socket={podman.socket}", "--grants")
    offline, whole = run(*inspect).stdout, run(*inspect, "--ask-backend").stdout
    line = f'pod_networks = ["{podman.subnet}"]'
    assert "--ask-backend" in offline
    assert line in whole

    bundled = node_table("podman", settings={"socket": podman.socket})
    rebuilt = toml(bundled | {"provider": component})
    for grants, code in [(offline, 1), (whole, 0)]:
        file.write_text(rebuilt + grants)
        checked = run(DAVIT, "check", "--config", file, "--kubeconfig", cluster.kubeconfig, check=False)
        assert (checked.returncode, line in checked.stdout) == (code, bool(code))

    with Configured(cluster, bundled) as davit:
        davit.wait_ready()
        replace(davit.file, rebuilt + offline)
        wait_for(lambda: line in (status(davit)["nodes"][0]["swap_error"] or ""))
        replace(davit.file, rebuilt + whole)
        wait_for(lambda: served_digest(cluster, bundled["name"]) == digest(component.read_bytes()))
        probe = {"httpGet": {"port": 8080}, "periodSeconds": 1}
        server = container("echo ok >/tmp/index.html; exec httpd -f -p 8080 -h /tmp", readinessProbe=probe)
        ns.create(pod("probed", bundled["name"], server))
        ns.wait_ready("probed")
        ns.api.delete("pods", "probed")
        ns.wait_gone("probed")


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions_know_the_flags(shell):
    assert "node-name" in run(DAVIT, "completions", shell).stdout

"""The aci provider, between a real API server and a fake of Container Instances."""

import base64
import json
import subprocess
import threading

import pytest

from fakes.azure import Aci, Fault, sdk
from fakes.azure.arm import GROUP, REGION
from harness import Namespace, condition, config_map, container, container_status, pod, scratch, secret, wait_for
from harness.claims import bound_claim, claimed

# Far above Azure's budget, so that polling is brisk.
BRISK = {"reads-per-hour": 600_000}
UNMANAGED = "kubernetes.azure.com/managed"
IDENTITY = "/subscriptions/s/resourceGroups/g/providers/Microsoft.ManagedIdentity/userAssignedIdentities/reader"
SWEEP = ["--sweep-interval=2s"]


@pytest.fixture(scope="module")
def aci():
    with Aci() as fake:
        yield fake


@pytest.fixture(scope="module")
def node(aci, module_davit):
    settings = BRISK | {"public-ip": "true", "identities": IDENTITY, "stream-origins": f"http://{aci.sockets.address}"}
    return module_davit("aci", settings, env=aci.environment(), args=SWEEP)


def group_of(aci, created):
    return wait_for(lambda: aci.of_pod(created)[0], "the pod's container group")


def legacy_group(aci, created, **tags):
    """As virtual-kubelet makes it."""
    metadata = created["metadata"]
    own = {"PodName": metadata["name"], "Namespace": metadata["namespace"], "UID": metadata["uid"], "ClusterName": ""}
    own |= {"NodeName": created["spec"]["nodeName"], "CreationTimestamp": "2018-05-30 17:02:49 +0000 UTC"}
    main = {"name": "main", "properties": {"image": "x", "resources": {"requests": {"cpu": 1, "memoryInGB": 1.5}}}}
    body = {"location": REGION, "tags": own | tags, "properties": {"osType": "Linux", "containers": [main]}}
    return aci.add(f"{metadata['namespace']}-{metadata['name']}", body)


def test_a_pod_from_create_to_nothing_left(aci, node, ns, cluster):
    capacity = cluster.node(node.node)["status"]["capacity"]
    assert (capacity["cpu"], capacity["pods"]) == ("90", "60")
    assert cluster.node(node.node)["metadata"]["labels"][UNMANAGED] == "false"

    main = container("serve", ports=[{"containerPort": 80}], resources={"requests": {"memory": "128Mi"}})
    ns.kubectl("create", "-f-", stdin=json.dumps(pod("web.v1", node.node, main, restartPolicy="Never")))
    ns.kubectl("wait", "--for=condition=Ready", "--timeout=90s", "pod/web.v1")
    created = ns.pod("web.v1")
    group = group_of(aci, created)
    assert created["status"]["podIP"].startswith("203.0.113.")

    aci.write(group, "one", "two")
    assert ns.kubectl("logs", "web.v1").stdout == "one\ntwo\n"
    assert ns.kubectl("logs", "--tail=1", "--timestamps", "web.v1").stdout.endswith("Z two\n")
    assert ns.kubectl("attach", "web.v1").stdout == "one\ntwo\n"
    script = "echo $((6 * 7)) in $(stty size)"
    assert "42 in 24 80" in ns.kubectl("exec", "-i", "web.v1", "--", "/bin/sh", stdin=script).stdout

    with subprocess.Popen(ns.kubectl_command("logs", "-f", "--tail=1", "web.v1"), stdout=subprocess.PIPE) as follow:
        assert follow.stdout.readline() == b"two\n"
        aci.write(group, "three", "three")
        aci.finish(group, 7)
        assert follow.communicate(timeout=90)[0] == b"three\nthree\n"
    assert container_status(ns.wait_phase("web.v1", "Failed"))["state"]["terminated"]["exitCode"] == 7
    assert ns.logs("web.v1").count("\n") == 4

    ns.kubectl("delete", "pod", "web.v1", "--timeout=90s")
    wait_for(lambda: not aci.of_pod(created), "nothing to be left")
    assert len(aci.seen(f"PUT {group.id}")) == 1


def test_microsofts_sdk_reads_back_the_whole_mapping(aci, node, ns):
    files = {"a.conf": "first\n  second é\n\n", "b.sh": "#!/bin/sh\r\necho 'x'\n\ttail"}
    login = {"auths": {"https://registry.test": {"auth": base64.b64encode(b"me:pass:word").decode()}}}
    share = {"azurestorageaccountname": "account", "azurestorageaccountkey": "share-key"}
    ns.create(
        config_map("files", files),
        secret("keys", {"token": "hush", "unused": "x"}),
        secret("share", share),
        secret("login", {".dockerconfigjson": json.dumps(login)}, type="kubernetes.io/dockerconfigjson"),
    )
    volumes = {
        "config": {"configMap": {"name": "files"}},
        "chosen": {"secret": {"secretName": "keys", "items": [{"key": "token", "path": "renamed"}]}},
        "absent": {"configMap": {"name": "absent", "optional": True}},
        "scratch": {"emptyDir": {}},
        "my--data": {"emptyDir": {}},
        "source": {"gitRepo": {"repository": "https://git.test/r", "revision": "v1"}},
        "share": {"azureFile": {"secretName": "share", "shareName": "one", "readOnly": True}},
        "driver": {
            "csi": {"driver": "file.csi.azure.com", "volumeAttributes": {"secretName": "share", "shareName": "two"}}
        },
        "token": {"projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}},
    }
    main = container(
        image="registry.test/app:1",
        command=["app"],
        args=["--flag"],
        env=[{"name": "EMPTY"}, {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "token"}}}],
        ports=[{"name": "http", "containerPort": 8080}, {"containerPort": 53, "protocol": "UDP"}],
        livenessProbe={"httpGet": {"port": "http", "path": "/live"}},
        readinessProbe={"exec": {"command": ["true"]}, "periodSeconds": 3},
        resources={"requests": {"cpu": "250m", "memory": "128Mi"}, "limits": {"cpu": "2", "memory": "2Gi"}},
        volumeMounts=[{"name": name, "mountPath": f"/{name}"} for name in volumes],
    )
    created = ns.create(
        pod(
            "whole",
            node.node,
            main,
            metadata={"annotations": {"virtualkubelet.io/dnsnamelabel": "my-shop"}},
            initContainers=[container("prepare", name="init")],
            volumes=[{"name": name, **source} for name, source in volumes.items()],
            imagePullSecrets=[{"name": "login"}],
        )
    )
    ns.wait_ready("whole")

    group = group_of(aci, created)
    read = sdk.aci_client(aci).container_groups.get(GROUP, group.name)
    app = read.containers[0]
    assert (app.command, read.init_containers[0].command) == (["app", "--flag"], ["sh", "-c", "prepare"])
    assert (app.resources.requests.cpu, app.resources.requests.memory_in_gb) == (2, 2.2)
    assert (app.liveness_probe.http_get.port, app.readiness_probe.period_seconds) == (8080, 3)
    assert [(port.port, port.protocol) for port in read.ip_address.ports] == [(53, "UDP"), (8080, "TCP")]
    assert (read.ip_address.dns_name_label, read.restart_policy, read.tags["PodName"]) == ("my-shop", "Always", "whole")
    assert {v.name: v.value for v in app.environment_variables}.items() >= {"EMPTY": "", "KEY": None}.items()
    kinds = {volume.name: volume for volume in read.volumes}
    assert (kinds["source"].git_repo.revision, kinds["scratch"].empty_dir, kinds["absent"].empty_dir) == ("v1", {}, {})
    assert [kinds[name].azure_file.share_name for name in ("share", "driver")] == ["one", "two"]

    # Azure never returns these.
    sent = group.body["properties"]
    secrets = {volume["name"]: volume.get("secret", {}) for volume in sent["volumes"]}
    decoded = {name: {key: base64.b64decode(v).decode() for key, v in keys.items()} for name, keys in secrets.items()}
    assert (decoded["config"], decoded["chosen"]) == (files, {"renamed": "hush"})
    assert decoded["token"]["token"].count(".") == 2
    assert {"name": "KEY", "secureValue": "hush"} in sent["containers"][0]["properties"]["environmentVariables"]
    assert sent["imageRegistryCredentials"] == [{"server": "registry.test", "username": "me", "password": "pass:word"}]


def test_what_aci_cannot_do_is_refused_by_name_and_a_missing_config_map_is_awaited(aci, node, ns):
    refused = {
        "args": (container(args=["x"]), "args"),
        "startup": (container(startupProbe={"exec": {"command": ["true"]}}), "startupProbe"),
        "hook": (container(lifecycle={"preStop": {"exec": {"command": ["true"]}}}), "lifecycle"),
        "dotted": (container(env=[{"name": "discovery.type", "value": "single-node"}]), "env discovery.type"),
        "both": (container(ports=[{"containerPort": 53, "protocol": p} for p in ("TCP", "UDP")]), "containerPort 53"),
        "reserved": (container(ports=[{"containerPort": 3389}]), "containerPort 3389"),
    }
    ns.create(*(pod(name, node.node, main) for name, (main, _) in refused.items()))
    mounting = container(volumeMounts=[{"name": "v", "mountPath": "/v"}])
    ns.create(pod("waits", node.node, mounting, volumes=[{"name": "v", "configMap": {"name": "late"}}]))
    for name, (_, field) in refused.items():
        assert field in ns.wait_phase(name, "Failed")["status"]["message"]
    ns.wait_event("waits", "FailedMount", "late")
    assert not [name for name in [*refused, "waits"] if aci.seen(f"PUT .*/{ns.name}-{name}-")]
    ns.create(config_map("late", {"k": "v"}))
    ns.wait_ready("waits")


def test_a_create_outlasts_throttling_and_a_503_that_worked(aci, node, ns):
    throttle = aci.inject(Fault("PUT .*-unclear-", 429, "TooManyRequests", retry_after=2))
    unclear = aci.inject(Fault("PUT .*-unclear-", 503, works=True))
    aci.identity.expire_tokens()
    created = ns.create(pod("unclear", node.node))
    ns.wait_ready("unclear")
    assert unclear.hits[0].time - throttle.hits[0].time >= 2
    assert [group.puts for group in aci.of_pod(created)] == [1]


def test_exec_passes_any_arguments_to_any_shell(aci, node, ns, monkeypatch):
    ns.create(pod("shell", node.node))
    ns.wait_ready("shell")
    words = ["a b", "'\"$HOME `id` \\ %s !!", "\t\x03é\n", "", "x" * 6000]
    script = 'read -r line; printf "[%s]" "$line" "$@"; exit 7'
    for shell in (["dash"], ["bash", "--posix"], ["busybox", "sh"]):
        monkeypatch.setitem(aci.sockets.programs, "/bin/sh", shell)
        done = ns.kubectl("exec", "-i", "shell", "--", "sh", "-c", script, "sh", *words, stdin="typed\n", check=False)
        assert (done.returncode, done.stdout) == (7, "".join(f"[{word}]" for word in ["typed", *words])), shell
    assert ns.kubectl("exec", "shell", "--", "cat", "-").stdout == ""
    monkeypatch.setitem(aci.sockets.programs, "/bin/sh", ["/absent"])
    assert "/bin/sh" in ns.kubectl("exec", "shell", "--", "ls", "/", check=False).stderr


def test_annotations_choose_the_kind_of_group(aci, node, ns):
    wanted = {
        "policy": {"virtual-kubelet.io/confidential-compute-cce-policy": "cG9saWN5"},
        "sku": {"virtual-kubelet.io/container-sku": "confidential"},
        "spot": {"virtual-kubelet.io/priority": "spot", "microsoft.containerinstance.virtualnode.identity": IDENTITY},
    }
    pods = [ns.create(pod(name, node.node, metadata={"annotations": it})) for name, it in wanted.items()]
    policy, sku, spot = (sdk.aci_client(aci).container_groups.get(GROUP, group_of(aci, it).name) for it in pods)
    assert (policy.sku, policy.confidential_compute_properties.cce_policy) == ("Confidential", "cG9saWN5")
    assert (sku.sku, spot.priority, list(spot.identity.user_assigned_identities)) == (
        "Confidential",
        "Spot",
        [IDENTITY],
    )


def test_a_private_image_on_docker_hub_is_pulled_once_its_secret_is_right(aci, node, ns):
    def login(name, user):
        auths = {"auths": {"docker.io": {"username": user, "password": "word"}}}
        ns.create(secret(name, {".dockerconfigjson": json.dumps(auths)}, type="kubernetes.io/dockerconfigjson"))
        return [{"name": name}]

    aci.private_images["team/app:1"] = "me"
    wrong, right = login("wrong", "you"), login("right", "me")
    ns.create(pod("denied", node.node, container(image="team/app:1"), imagePullSecrets=wrong))
    ns.wait_pod("denied", lambda p: container_status(p)["state"]["waiting"]["reason"] == "ImagePullBackOff")
    for name, image in {"short": "team/app:1", "long": "docker.io/team/app:1"}.items():
        ns.create(pod(name, node.node, container(image=image), imagePullSecrets=right))
        assert container_status(ns.wait_ready(name))["image"] == image


def test_azure_monitors_figures_reach_the_kubelet_api(aci, node, ns, cluster):
    group = group_of(aci, ns.create(pod("busy", node.node)))
    group.instances["main"].usage = {"CpuUsage": 250.0, "MemoryUsage": 5e7}
    ns.wait_ready("busy")

    def usage():
        summary = ns.kubectl("get", f"--raw=/api/v1/nodes/{node.node}/proxy/stats/summary").stdout
        [main] = next(it for it in json.loads(summary)["pods"] if it["podRef"]["name"] == "busy")["containers"]
        return round(main["cpu"]["usageNanoCores"], -6), main["memory"]["workingSetBytes"]

    wait_for(lambda: usage() == (250_000_000, 50_000_000), "a rate from two samples")
    assert len(aci.seen(f"GET {group.id}/providers/Microsoft.Insights/metrics")) == 1


def test_a_subnet_gets_kube_proxy_and_spent_creates_do_not_hold_up_deletes(ns, davit):
    folder = scratch("kube-proxy")
    (folder / "token").write_text("proxy-token\n")
    (folder / "ca.crt").write_text("authority")
    settings = BRISK | {"vnet": "net", "subnet": "pods", "subnet-cidr": "10.1.0.0/24", "kube-proxy-dir": folder}
    env = {"MASTER_URI": "https://api.test:443", "CLUSTER_CIDR": "10.244.0.0/16", "KUBE_DNS_IP": "10.0.0.10"}
    with Aci() as aci:
        aci.creates_per_5_minutes = 1
        node = davit("aci", settings, env=aci.environment() | env).node
        first = ns.create(pod("first", node))
        ns.wait_ready("first")
        sent = group_of(aci, first).body["properties"]
        [proxy] = (extension["properties"] for extension in sent["extensions"])
        assert (proxy["extensionType"], proxy["settings"]["clusterCidr"]) == ("kube-proxy", "10.244.0.0/16")
        kubeconfig = json.loads(base64.b64decode(proxy["protectedSettings"]["kubeConfig"]))
        server = {"server": env["MASTER_URI"], "certificate-authority-data": base64.b64encode(b"authority").decode()}
        assert (kubeconfig["clusters"][0]["cluster"], kubeconfig["users"][0]["user"]) == (
            server,
            {"token": "proxy-token"},
        )
        assert sent["dnsConfig"]["nameServers"] == ["10.0.0.10"]

        ns.create(pod("second", node))
        ns.wait_event("second", "FailedCreatePodSandBox", "TooManyRequests")
        # Stopping a group counts as a write, like creating one.
        aci.inject(Fault("POST .*/stop", 429, "TooManyRequests", retry_after=300))
        ns.api.delete("pods", "first")
        wait_for(lambda: not aci.of_pod(first), "the billed group to go")
        assert len(aci.seen("PUT .*-second-")) == 1


def test_a_node_that_cannot_reach_azure_is_unmanaged_from_the_start(davit, cluster):
    with Aci() as aci:
        aci.inject(Fault("", 503, times=10_000))
        node = davit("aci", env=aci.environment(), ready=False).node
        registered = wait_for(lambda: cluster.node(node), "the Node")
        assert registered["metadata"]["labels"][UNMANAGED] == "false"


def test_a_pod_deleted_while_its_create_is_stalled_leaves_nothing(aci, node, ns):
    release = threading.Event()
    held = [aci.inject(Fault(f"PUT .*-{name}-", until=release)) for name in ("held", "forced")]
    pods = [ns.create(pod(name, node.node)) for name in ("held", "forced", "slow")]
    group_of(aci, pods[2]).ready_at = float("inf")
    wait_for(lambda: all(fault.hits for fault in held), "the creates to stall")
    ns.api.delete("pods", "held")
    ns.api.delete("pods", "forced", grace=0)
    ns.api.delete("pods", "slow")
    ns.wait_gone("slow")
    release.set()
    wait_for(lambda: aci.seen("DELETE .*-held-") and aci.seen("DELETE .*-forced-"), "the late groups to be deleted")
    wait_for(lambda: not ns.pods() and not any(map(aci.of_pod, pods)), "nothing to be left")


def test_failures_in_azure_show_in_the_pod(aci, node, ns):
    pods = {name: ns.create(pod(name, node.node)) for name in ("broken", "stopped", "crashing")}
    group_of(aci, pods["broken"]).fate = "Failed"
    group = group_of(aci, pods["stopped"])
    wait_for(lambda: group.provisioning == "Succeeded")
    sdk.aci_client(aci).container_groups.stop(GROUP, group.name)
    aci.finish(group_of(aci, pods["crashing"]), 3)

    assert "mount error(13)" in ns.wait_phase("broken", "Failed")["status"]["message"]
    wait_for(lambda: not aci.of_pod(pods["broken"]), "the failed group, which could yet be billed, to go")
    assert ns.wait_phase("stopped", "Failed")["status"]["reason"] == "Stopped"
    crashing = ns.wait_pod("crashing", lambda p: container_status(p)["lastState"]["terminated"]["exitCode"] == 3)
    assert container_status(crashing)["state"]["waiting"]["reason"] == "CrashLoopBackOff"
    assert condition(crashing, "Ready")["status"] == "False"


def test_virtual_kubelets_groups_are_adopted_and_only_davits_orphans_are_swept(ns, davit):
    with Aci() as aci:
        name = f"{ns.name}-node"
        running, starting = (legacy_group(aci, ns.create(pod(old, name))) for old in ("running", "starting"))
        starting.ready_at = float("inf")

        def stray(pod_name, **tags):
            metadata = {"name": pod_name, "namespace": ns.name, "uid": f"gone-{pod_name}"}
            return legacy_group(aci, {"metadata": metadata, "spec": {"nodeName": name}}, **tags)

        ours = {"ClusterName": "this", "DavitAttempt": "0"}
        kept = [stray("old"), stray("node", **ours, NodeName="other"), stray("far", **ours | {"ClusterName": "other"})]
        # Same name, earlier pod.
        kept.append(stray("reused"))
        reused = ns.create(pod("reused", name))
        orphan = stray("orphan", **ours)

        davit("aci", BRISK, name=name, env=aci.environment(), args=[*SWEEP, "--cluster-id=this"])
        ns.wait_ready("running")
        ns.wait_pod("starting", lambda p: condition(p, "davit.dev/Workload"))
        starting.ready_at = 0
        ns.wait_ready("starting")
        aci.write(running, "from before")
        assert ns.logs("running") == "from before\n"
        wait_for(lambda: orphan.gone_at, "the orphan, on the list's last page, to be swept")
        fresh = group_of(aci, reused)
        assert [request.path.endswith(fresh.name) for request in aci.seen("PUT")] == [True]

        ns.clear()
        wait_for(lambda: aci.resources() == kept, "only the others' groups to be left")


def test_the_go_providers_files_set_up_windows_a_subnet_and_log_analytics(ns, davit, cluster):
    folder = scratch("aci")
    provider = (
        f'Region = "West Europe"\nResourceGroup = "{GROUP}"\nOperatingSystem = "Windows"\nCPU = "7"\nPods = "9"\n'
    )
    (folder / "aci.toml").write_text(provider)
    (folder / "workspace.json").write_text('{"workspaceId": "id", "workspaceKey": "key"}', encoding="utf-16")
    with Aci() as aci:
        env = {
            "AZURE_AUTH_LOCATION": aci.identity.auth_file(aci.url),
            "ACI_VNET_NAME": "net",
            "ACI_SUBNET_NAME": "pods",
            "ACI_SUBNET_CIDR": "10.1.0.0/24",
            "KUBE_DNS_IP": "10.0.0.10",
            "LOG_ANALYTICS_AUTH_LOCATION": folder / "workspace.json",
        }
        windows = davit("aci", env=env, args=["--provider-config", folder / "aci.toml"])
        created = ns.create(pod("private", windows.node, container(ports=[{"containerPort": 80}])))
        assert ns.wait_ready("private")["status"]["podIP"].startswith("10.1.0.")

        status = cluster.node(windows.node)["status"]
        assert (status["capacity"]["cpu"], status["nodeInfo"]["operatingSystem"]) == ("7", "windows")
        group = group_of(aci, created)
        read = sdk.aci_client(aci).container_groups.get(GROUP, group.name)
        assert (read.os_type, read.volumes, read.dns_config) == ("Windows", None, None)
        assert read.subnet_ids[0].id == aci.resources("subnets")[0].id
        assert group.body["properties"]["diagnostics"] == {"logAnalytics": {"workspaceId": "id", "workspaceKey": "key"}}

        mounting = container(volumeMounts=[{"name": "v", "mountPath": "/v"}])
        ns.create(
            pod("volume", windows.node, mounting, volumes=[{"name": "v", "emptyDir": {}}]),
            pod("two", windows.node, container(), container(name="second")),
        )
        for name, field in {"volume": "emptyDir", "two": "containers"}.items():
            assert field in ns.wait_phase(name, "Failed")["status"]["message"]
        assert len(aci.seen("PUT .*/containerGroups/")) == 1


def test_claims_become_shares_with_the_key_from_the_namespace_that_the_volume_names(aci, node, ns, cluster):
    vault = Namespace(cluster)
    for namespace, key in [(vault, "right"), (ns, "wrong")]:
        namespace.create(secret("share", {"azurestorageaccountname": "account", "azurestorageaccountkey": key}))
    in_tree = {"azureFile": {"secretName": "share", "secretNamespace": vault.name, "shareName": "one"}}
    driver = {"driver": "file.csi.azure.com", "volumeHandle": f"group#account#two###{ns.name}", "readOnly": True}
    driver["nodeStageSecretRef"] = {"name": "share", "namespace": vault.name}
    sources = {
        "in-tree": in_tree,
        "driver": {"csi": driver},
        "options": in_tree | {"mountOptions": ["uid=7"]},
        "folder": {"csi": driver | {"volumeAttributes": {"folderName": "mine"}}},
        "machine": {"hostPath": {"path": "/data"}},
    }
    for name, source in sources.items():
        bound_claim(ns, name, source)

    def start(name, *claims):
        main = container(volumeMounts=[{"name": claim, "mountPath": f"/{claim}"} for claim in claims])
        return ns.create(pod(name, node.node, main, volumes=[claimed(claim, claim) for claim in claims]))

    sent = group_of(aci, start("shares", "in-tree", "driver")).body["properties"]
    account = {"storageAccountName": "account", "storageAccountKey": "right"}
    assert {volume["name"]: volume["azureFile"] for volume in sent["volumes"] if "azureFile" in volume} == {
        "in-tree": {"shareName": "one", "readOnly": False, **account},
        "driver": {"shareName": "two", "readOnly": True, **account},
    }
    for name, field in {"options": "spec.mountOptions", "folder": "folderName", "machine": "spec.hostPath"}.items():
        start(name, name)
        assert field in ns.wait_phase(name, "Failed")["status"]["message"]

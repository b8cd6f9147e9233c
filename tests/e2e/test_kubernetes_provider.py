"""The kubernetes provider, against a second control plane with a real kubelet.

One module, because a box has room for one kubelet.
"""

import base64
import hashlib
import json
import random
import re
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from fakes.api_gateway import Gateway
from harness import (
    BUSYBOX,
    DAVIT,
    Cluster,
    Kubelet,
    Namespace,
    condition,
    config_map,
    container,
    container_status,
    free_port,
    holds,
    job,
    pod,
    run,
    scratch,
    secret,
    uid,
    unique,
    wait_for,
)
from harness.claims import AT_DATA, bound_claim, claimed, on_node
from harness.davit import contract
from harness.provisioning import new_claim, storage_class, visitor, volume_name
from harness.submit import check_round_trip

SCRIPT = "kubernetes.davit.dev/script"
# The Role that docs/providers/kubernetes.md gives.
RULES = [
    {"resources": ["pods", "secrets", "configmaps"], "verbs": ["create", "get", "list", "patch", "update", "delete"]},
    {"resources": ["pods", "events"], "verbs": ["list", "watch"]},
    {"resources": ["pods/log", "pods/exec", "pods/attach", "pods/portforward"], "verbs": ["get", "create"]},
    {"resources": ["pods/ephemeralcontainers", "pods/resize"], "verbs": ["patch"]},
    {"resources": ["persistentvolumeclaims"], "verbs": ["create", "get", "list", "delete"]},
]


@pytest.fixture(scope="module")
def remote():
    # So that old versions really expire.
    forgetful = ["--watch-cache-sizes=pods#0", "--etcd-compaction-interval=5s"]
    with Cluster(api_server_flags=forgetful) as cluster, Kubelet(cluster):
        yield cluster


@pytest.fixture(scope="module")
def far(remote):
    """A remote namespace in which the account `davit` has a Role, and nothing else."""
    namespace = Namespace(remote)
    rules = [{"apiGroups": [""], **rule} for rule in RULES]
    binding = {"roleRef": {"kind": "Role", "name": "davit"}, "subjects": [{"kind": "ServiceAccount", "name": "davit"}]}
    named = {"metadata": {"name": "davit"}}
    namespace.create({"kind": "Role", **named, "rules": rules}, {"kind": "RoleBinding", **named, **binding})
    yield namespace
    namespace.clear()


@pytest.fixture(scope="module")
def gateway(remote):
    with Gateway(remote) as running:
        yield running


@pytest.fixture(scope="module")
def plain(module_davit, remote, far, gateway):
    """No policies and no polling, so every status comes by watch. The namespace comes from the kubeconfig."""
    kubeconfig = gateway.kubeconfig(remote.service_account_kubeconfig(far.name, "davit"))
    return module_davit("kubernetes", {"kubeconfig": kubeconfig, "state-interval": 0})


def copy_of(far, local):
    return next(iter(far.pods(f"davit.dev/uid={uid(local)}")), {})


def remains_of(far, local):
    selector = f"davit.dev/uid={uid(local)}"
    return far.pods(selector) + far.api.items("secrets", labelSelector=selector)


def scripts_in(far):
    return far.api.items("configmaps", labelSelector="davit.dev/owner")


def once(name, node, script, annotations=None, **fields):
    metadata = {"annotations": annotations or {}}
    return pod(name, node.node, container(script, **fields), restartPolicy="Never", metadata=metadata)


def mounted(**volumes):
    return [{"name": name, "mountPath": f"/{name}"} for name in volumes], [
        {"name": name, **source} for name, source in volumes.items()
    ]


def test_an_ordinary_pod_runs_unchanged_and_leaves_nothing(ns, plain, far):
    mounts, volumes = mounted(
        settings={"configMap": {"name": "settings", "items": [{"key": "a", "path": "deep/a", "mode": 0o400}]}},
        work={"emptyDir": {}},
    )
    env = [
        {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "key"}}},
        {"name": "NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        {"name": "URL", "value": "http://$(IP)/$$(NAME)"},
    ]
    script = """echo $(KEY) "$NAME" "$URL" "$a" `hostname`; cat /settings/deep/a /work/from-init
        stat -L -c %a /settings/deep/a; cat /var/run/secrets/kubernetes.io/serviceaccount/token"""
    main = container(script, env=env, envFrom=[{"configMapRef": {"name": "settings"}}], volumeMounts=mounts)
    init = container("echo prepared >/work/from-init", "init", volumeMounts=mounts)
    manifest = pod("web", plain.node, main, restartPolicy="Never", volumes=volumes, initContainers=[init])
    local = ns.create(config_map("settings", {"a": "$(KEY)\n"}), secret("keys", {"key": "hunter2"}), manifest)

    address = ns.wait_phase("web", "Succeeded")["status"]["podIP"]
    *lines, token = ns.logs("web", container="main").split("\n")
    assert lines == [f"hunter2 web http://{address}/$(NAME) $(KEY)", " web", "$(KEY)", "prepared", "400"]
    claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    assert claims["kubernetes.io"]["pod"]["uid"] == uid(local), "the token is the local pod's"
    assert "hunter2" not in json.dumps(copy_of(far, local)) + plain.log()

    ns.api.delete("pods", "web")
    wait_for(lambda: not remains_of(far, local), "the remote objects to go")


def test_a_job_runs_once_and_stays_finished_without_its_remote_copy(ns, plain, far, remote):
    ns.create(job("once", plain.node, container("seq 40; exit 3")))
    local = wait_for(lambda: ns.pods("app=once")[0], "the Job's pod")
    name = local["metadata"]["name"]
    assert container_status(ns.wait_phase(name, "Failed"))["state"]["terminated"]["exitCode"] == 3
    copy = copy_of(far, local)["metadata"]["name"]
    message = ns.wait_event(name, "RemotePodFailed")["message"]
    assert copy in message and message.endswith("Last lines:\n" + "\n".join(map(str, range(16, 41))))

    far.api.delete("pods", copy)
    far.wait_gone(copy)
    plain.restart()
    # Once a later pod has run, the restarted node has had its chance to run the first again.
    ns.create(once("later", plain, "true"))
    ns.wait_phase("later", "Succeeded")
    status = container_status(ns.wait_phase(name, "Failed"))
    assert (status["state"]["terminated"]["exitCode"], status["restartCount"]) == (3, 0)
    assert not copy_of(far, local)


def echo_and_exit(ns, name, text, ending):
    """Returns the exit code and the first line of errors.

    A real kubelet may drop output that is unread when its command ends, so `cat` lasts until all has come back.
    """
    command = ["timeout", "90", *ns.kubectl_command("exec", "-i", name, "--", "sh", "-c", f"cat; {ending}")]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, encoding="utf-8", **pipes) as session, ThreadPoolExecutor(1) as reader:
        echoed = reader.submit(session.stdout.read, len(text))
        session.stdin.write(text)
        session.stdin.flush()
        is_whole = echoed.result() == text
        rest, errors = session.communicate()
    assert is_whole and not rest, errors
    return session.returncode, errors.splitlines()[0]


def test_streams_and_edits_pass_through(ns, plain, far):
    mounts, volumes = mounted(site={"configMap": {"name": "site"}})
    main = container('httpd -p 8080 -h /site; echo up; while read l; do echo "got $l"; done', volumeMounts=mounts)
    local = ns.create(config_map("site", {"a": "one"}), pod("web", plain.node, main | {"stdin": True}, volumes=volumes))
    ns.wait_ready("web")
    wait_for(lambda: re.fullmatch(r"\S+Z up\n", ns.logs("web", timestamps="true")), "the first line")

    text = "".join(f"{number} é\n" for number in range(300_000))
    assert echo_and_exit(ns, "web", text, "echo 'a  b' >&2; exit 7") == (7, "a  b")

    port = free_port()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    commands = [("attach", "-i", "web"), ("logs", "-f", "web"), ("port-forward", "web", f"{port}:8080")]
    attach, follow, forward = sessions = [subprocess.Popen(ns.kubectl_command(*c), **pipes) for c in commands]
    try:
        assert follow.stdout.readline() == "up\n"
        attach.stdin.write("hello\n")
        attach.stdin.flush()
        assert (attach.stdout.readline(), follow.stdout.readline()) == ("got hello\n", "got hello\n")
        assert forward.stdout.readline().startswith("Forwarding")
        assert (
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/a").read()
            == b"one"
        )
    finally:
        for session in sessions:
            session.kill()
            session.communicate()

    ns.api.patch("configmaps", "site", {"data": {"a": "two", "b": "new"}})
    wait_for(lambda: ns.kubectl("exec", "web", "--", "cat", "/site/a", "/site/b", check=False).stdout == "twonew")
    ns.api.patch("pods", "web/ephemeralcontainers", {"spec": {"ephemeralContainers": [container("echo in", "debug")]}})
    ns.wait_pod("web", lambda web: container_status(web, "debug")["state"]["terminated"], "the debugger's end")
    assert ns.logs("web", container="debug") == "in\n"
    ns.api.patch("pods", "web", {"spec": {"containers": [{"name": "main", "image": "127.0.0.1:1/other"}]}})
    wait_for(lambda: copy_of(far, local)["spec"]["containers"][0]["image"] == "127.0.0.1:1/other", "the new image")


def test_a_resize_is_passed_on_and_the_remote_verdict_comes_back(ns, plain, far):
    def resize(cpu):
        main = {"name": "main", "resources": {"requests": {"cpu": cpu}}}
        ns.api.patch("pods", "sized/resize", {"spec": {"containers": [main]}})

    def cpu_of(found):
        return container_status(found)["resources"]["requests"]["cpu"]

    local = ns.create(pod("sized", plain.node, container(resources={"requests": {"cpu": "10m"}})))
    ns.wait_ready("sized")
    resize("900")
    refused = ns.wait_pod("sized", lambda it: condition(it, "PodResizePending")["reason"] == "Infeasible", "a refusal")
    assert "remote node" in condition(refused, "PodResizePending")["message"]
    assert container_status(refused)["allocatedResources"] == {"cpu": cpu_of(refused)} == {"cpu": "10m"}
    resize("20m")
    ns.wait_pod("sized", lambda it: cpu_of(it) == "20m", "the new size")
    assert cpu_of(copy_of(far, local)) == "20m"


def test_endings_keep_their_exit_codes(ns, plain, far):
    obeys = "trap 'echo bye; exit 42' TERM; echo up; while sleep 0.2; do :; done"
    manifests = [once(name, plain, obeys) for name in ("deleted", "late", "removed")]
    manifests[0]["metadata"]["finalizers"] = ["example.com/hold"]
    for manifest in manifests:
        manifest["spec"]["terminationGracePeriodSeconds"] = 60
    deleted, late, removed = (ns.create(manifest) for manifest in manifests)
    for name in ("deleted", "late", "removed"):
        ns.wait_ready(name)
        wait_for(lambda name=name: ns.logs(name), "the trap to be set")

    ns.api.delete("pods", "deleted")
    ns.api.patch("pods", "late", {"spec": {"activeDeadlineSeconds": 1}})
    far.api.delete("pods", copy_of(far, removed)["metadata"]["name"])
    for name in ("deleted", "late"):
        assert container_status(ns.wait_phase(name, "Failed"))["state"]["terminated"]["exitCode"] == 42
    assert (ns.pod("late")["status"]["reason"], ns.logs("late")) == ("DeadlineExceeded", "up\nbye\n")
    ns.wait_phase("removed", "Failed")
    wait_for(lambda: not remains_of(far, deleted), "the deleted pod's copy to go")
    ns.api.patch("pods", "deleted", {"metadata": {"finalizers": None}}, "merge")
    wait_for(lambda: not copy_of(far, removed), "the remote kubelet to finish the delete")
    assert copy_of(far, late)


def test_remote_errors_and_an_expired_watch_fail_no_pod(ns, plain, far, gateway):
    local = ns.create(once("steady", plain, "until [ -e /tmp/go ]; do sleep 0.2; done"))
    before = container_status(ns.wait_ready("steady"))
    gateway.fail_with = 503
    gateway.cut()
    ns.create(once("new", plain, "true"))
    try:
        for status in (503, 404, 429, 400):
            gateway.fail_with = status
            holds(lambda: {p["status"]["phase"] for p in ns.pods()} == {"Running", "Pending"}, "no pod fails", 1)
        wait_for(lambda: gateway.failed > 1, "the provider to try again")
    finally:
        gateway.expire_next_watch = True
        gateway.fail_with = None
    wait_for(lambda: gateway.expired, "the API server to call the watch expired")
    ns.wait_phase("new", "Succeeded")

    far.kubectl("exec", copy_of(far, local)["metadata"]["name"], "--", "touch", "/tmp/go", check=False)
    after = container_status(ns.wait_phase("steady", "Succeeded"))
    assert (after["containerID"], after["restartCount"]) == (before["containerID"], 0)


def test_one_jobs_script_never_reaches_another(ns, plain, far):
    scripts = {"a": "export WHO=a", "twin": "export WHO=a", "b": "export WHO=b\r\nset -- wrong\r\n", "none": ""}
    for name, script in scripts.items():
        ns.create(once(name, plain, 'echo "${WHO-nobody}"', {SCRIPT: script}))
    ns.create(once("strict", plain, "echo reached", {SCRIPT: "false | cat\necho reached"}))
    for name in scripts:
        ns.wait_phase(name, "Succeeded")
    assert [ns.logs(name) for name in scripts] == ["a\n", "a\n", "b\n", "nobody\n"]
    ns.wait_phase("strict", "Failed")
    assert ns.logs("strict") == ""
    assert len(scripts_in(far)) == 3, "equal scripts share a ConfigMap"

    first = ns.pod("a")
    ns.api.delete("pods", "a")
    wait_for(lambda: not remains_of(far, first), "one twin to go")
    assert len(scripts_in(far)) == 3
    ns.api.delete("pods")
    wait_for(lambda: not scripts_in(far), "the scripts to go")


def test_a_remote_config_map_can_hold_the_script(ns, davit, remote, far):
    far.create(config_map("boot", {"script": "export WHO=remote"}))
    kubeconfig = remote.service_account_kubeconfig(far.name, "davit")
    node = davit("kubernetes", {"kubeconfig": kubeconfig, "script-config-map": "boot"})
    ns.create(once("job", node, "echo $WHO"))
    ns.wait_phase("job", "Succeeded")
    assert ns.logs("job") == "remote\n"

    ns.api.delete("pods", "job")
    wait_for(lambda: not scripts_in(far), "the script's copy to go")
    assert far.api.get("configmaps", "boot")


def test_what_the_operator_lists_reaches_the_remote_scheduler(cluster, ns, davit, remote, far):
    for each, value in ((cluster, 1), (remote, 7)):
        each.api.ensure({"kind": "PriorityClass", "metadata": {"name": "passed"}, "value": value})
    queue, zone = "kueue.x-k8s.io/queue-name", {"zone": "elsewhere"}
    passed = {"labels": "kueue.x-k8s.io/*", "annotations": "group", "tolerations": "gpu", "node-selectors": "zone"}
    settings = {f"pass-{name}": keys for name, keys in (passed | {"priority-classes": "passed"}).items()}
    settings["kubeconfig"] = remote.service_account_kubeconfig(far.name, "davit")
    node = davit("kubernetes", settings, args=["--label=zone=elsewhere"]).node
    metadata = {"labels": {queue: "research", "app": "local"}, "annotations": {"group": "g", "note": "local"}}
    tolerations = [{"key": key, "operator": "Exists"} for key in ("gpu", "local")]
    spec = {"tolerations": tolerations, "nodeSelector": zone, "priorityClassName": "passed"}
    local = ns.create(pod("queued", node, metadata=metadata, **spec))
    ns.wait_event("queued", "Unschedulable", "node affinity/selector")

    copy = copy_of(far, local)
    assert (copy["metadata"]["labels"][queue], copy["metadata"]["annotations"]["group"]) == ("research", "g")
    assert (copy["spec"]["nodeSelector"], copy["spec"]["priority"]) == (zone, 7)
    assert tolerations[0] in copy["spec"]["tolerations"]
    assert '"local"' not in json.dumps(copy)
    ns.api.delete("pods", "queued")
    wait_for(lambda: not remains_of(far, local), "the remote pod to go")


def test_the_remote_kubelets_warnings_reach_the_local_pod(ns, plain):
    probe = {"exec": {"command": ["sh", "-c", "echo not yet; false"]}, "periodSeconds": 1}
    ns.create(pod("sick", plain.node, container(readinessProbe=probe)))
    unhealthy = ns.wait_event("sick", "Unhealthy", "Readiness probe failed: not yet")
    assert unhealthy["involvedObject"]["fieldPath"] == "spec.containers{main}"
    assert not container_status(ns.wait_phase("sick", "Running"))["ready"]


def test_without_the_node_list_a_huge_pod_waits_and_says_why(ns, plain, far):
    local = ns.create(once("huge", plain, "true", resources={"requests": {"cpu": "999"}}))
    ns.wait_event("huge", "Unschedulable", "Insufficient cpu")
    ns.wait_pod("huge", lambda huge: container_status(huge)["state"]["waiting"]["reason"] == "Unschedulable")
    ns.api.delete("pods", "huge")
    ns.wait_gone("huge")
    wait_for(lambda: not remains_of(far, local), "the remote objects to go")


def test_a_role_is_enough_and_nothing_else_is_touched(plain, far, remote):
    requested = [event.get("objectRef") for event in remote.requests(f"system:serviceaccount:{far.name}:davit")]
    outside = {target["resource"] for target in requested if target and target.get("namespace") != far.name}
    assert requested and outside <= {"nodes"}


@pytest.fixture(scope="module")
def home():
    folder = scratch("home")
    (folder / ".s3cfg").write_text("small\n")
    (folder / "b.conf").write_text("moved\n")
    (folder / "tool").write_bytes(b'#!/bin/sh\necho "tool ran"; exit\n' + random.Random(1).randbytes(50_000_000))
    return folder


@pytest.fixture(scope="module")
def batch(module_davit, remote, home):
    """Every policy at once, in a namespace that does not exist yet."""
    name = unique("batch")
    settings = {
        "kubeconfig": remote.kubeconfig,
        "namespace": name,
        "image": BUSYBOX,
        "script": "export SITE=ready",
        "files": "~/.s3cfg, ~/b.conf:/etc/b.conf, ~/absent, ~/client.token",
        "program": "~/tool:~/bin/tool",
        "user": "ann:1234:5678",
        "dns-servers": "192.0.2.53",
        "limit-headroom": "true",
        "default-memory": "100Mi",
        "debug": "true",
    }
    node = module_davit("kubernetes", settings, env={"HOME": home})
    node.far = remote.api.within(name)
    yield node
    node.far.delete("pods", grace=0)


def test_the_operators_policies_reach_the_pod(ns, batch, home):
    script = """echo $SITE $HOME $USER `id -u` `id -g`; cat ~/.s3cfg /etc/b.conf; ~/bin/tool; sha256sum <~/bin/tool
        grep 192.0.2.53 /etc/resolv.conf; exit 5"""
    requests = {"cpu": "500m", "ephemeral-storage": "2Gi"}
    local = ns.create(once("job", batch, script, image="default", resources={"requests": requests}))
    ns.wait_phase("job", "Failed")
    digest = hashlib.sha256((home / "tool").read_bytes()).hexdigest()
    expected = ["ready /shared ann 1234 5678", "small", "moved", "tool ran", f"{digest}  -", "nameserver 192.0.2.53"]
    assert ns.logs("job").splitlines() == expected
    ns.wait_event("job", "FileMissing", "~/absent")
    assert not any("client.token" in event["message"] for event in ns.events("job"))

    ns.api.delete("pods", "job")
    wait_for(lambda: not batch.far.items("secrets"), "its Secrets to go")
    [kept] = batch.far.items("pods", labelSelector=f"davit.dev/kept,davit.dev/uid={uid(local)}")
    assert kept["spec"]["containers"][0]["resources"] == {
        "requests": {"cpu": "50m", "memory": "100Mi", "ephemeral-storage": "2Mi"},
        "limits": {"cpu": "150m", "memory": "120Mi"},
    }


def test_a_pod_that_can_never_fit_fails_at_once(ns, batch, cluster):
    ns.create(once("huge", batch, "true", resources={"requests": {"memory": "900Ti"}}))
    assert "memory=900Ti" in ns.wait_event("huge", "NoNodeFits")["message"]
    assert ns.wait_phase("huge", "Failed")["status"]["reason"] == "NoNodeFits"

    options = ["--kubeconfig", cluster.kubeconfig, "--namespace", ns.name, "--node", batch.node]
    result = run(DAVIT, "submit", *options, "--memory", "900Ti", "--count", "3", "--", "true", check=False)
    assert result.returncode == 125 and "No remote node can ever fit" in result.stderr, result.stderr
    assert ns.api.items("jobs") == []


def test_submit_joins_its_own_script_and_files_to_the_operators(ns, batch, cluster):
    folder = scratch("submit")
    (folder / "setup.sh").write_text("export JOB=$SITE-too\n")
    (folder / "a.conf").write_text("mine\n")
    options = ["--kubeconfig", cluster.kubeconfig, "--namespace", ns.name, "--node", batch.node, "--disk", "1Gi"]
    command = ["sh", "-c", 'echo "$JOB $1"; cat a.conf .s3cfg', "sh", "it's $(HOME)"]
    result = run(DAVIT, "submit", *options, "--script", "setup.sh", "--file", "a.conf", "--", *command, cwd=folder)
    assert result.stdout == "ready-too it's $(HOME)\nmine\nsmall\n"


def test_submit_sends_a_folder_and_brings_files_back(ns, plain):
    check_round_trip(ns, plain.node)


def test_a_remote_eviction_is_a_disruption(ns, plain, far):
    local = ns.create(pod("victim", plain.node, restartPolicy="Never"))
    ns.wait_ready("victim")
    name = copy_of(far, local)["metadata"]["name"]
    # Holds the pod, as a kubelet does one that it evicts.
    far.api.patch("pods", name, {"metadata": {"finalizers": ["example.com/hold"]}})
    far.api.request(
        "POST",
        far.api.path("pods", f"{name}/eviction"),
        {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}},
    )
    failed = ns.wait_phase("victim", "Failed")
    far.api.patch("pods", name, {"metadata": {"finalizers": None}})
    reasons = {it["type"]: it.get("reason") for it in failed["status"]["conditions"]}
    assert reasons["DisruptionTarget"] == failed["status"]["reason"] == "EvictionByEvictionAPI"


def test_statistics_pass_through(ns, davit, remote, far, cluster):
    node = davit("kubernetes", {"kubeconfig": remote.kubeconfig, "namespace": far.name})
    ns.create(pod("idle", node.node))
    ns.wait_ready("idle")

    def usage():
        summary = json.loads(cluster.api.request("GET", f"/api/v1/nodes/{node.node}/proxy/stats/summary"))
        return summary["pods"][0]["containers"][0]

    wait_for(lambda: usage()["memory"]["workingSetBytes"] and usage()["cpu"]["usageCoreNanoSeconds"], pause=0.5)
    assert usage()["name"] == "main"


def remote_class(remote):
    """The name of a remote class that has one volume to give, and that volume's folder."""
    name, folder = unique("class"), scratch("remote-volume")
    spec = {"storageClassName": name, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}}
    spec |= {"local": {"path": str(folder)}, **on_node(remote.api.items("nodes")[0]["metadata"]["name"])}
    remote.api.create({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})
    return name, folder


def test_it_keeps_the_contract(remote, far):
    settings = {"kubeconfig": remote.kubeconfig, "namespace": far.name, "storage-class": remote_class(remote)[0]}
    printed = contract("kubernetes", settings)
    assert "ok   an exit code is reported" in printed
    assert "ok   a volume's data outlives its pod" in printed


def test_a_claim_of_davits_class_becomes_a_remote_claim(cluster, ns, davit, remote, far):
    theirs, folder = remote_class(remote)
    kubeconfig = remote.service_account_kubeconfig(far.name, "davit")
    node = davit("kubernetes", {"kubeconfig": kubeconfig, "storage-class": theirs}, args=["--sweep-interval=1s"]).node
    ours = storage_class(cluster)
    volume = volume_name(ns.create(new_claim("data", ours, node)))
    identity = {"runAsUser": 1000, "fsGroup": 2000}
    writer = visitor("writer", node, "data", "echo kept >/data/file", {"subPath": "part"}, securityContext=identity)
    local = ns.create(writer)
    ns.wait_phase("writer", "Succeeded")
    ns.api.delete("pods", "writer")
    wait_for(lambda: not remains_of(far, local), "the remote pod to go")
    assert (folder / "part/file").stat().st_gid == 2000

    script = "cat /data/part/file; touch /data/new 2>&1 | grep -c Read-only"
    ns.create(visitor("reader", node, "data", script, volumes=[claimed("data", readOnly=True)]))
    ns.wait_phase("reader", "Succeeded")
    assert ns.logs("reader") == "kept\n1\n"
    ns.api.delete("pods", "reader")
    ns.api.delete("persistentvolumeclaims", "data")
    cluster.api.delete("storageclasses", ours)
    wait_for(lambda: not cluster.api.get("persistentvolumes", volume), "the PersistentVolume to go")
    assert far.api.items("persistentvolumeclaims") == []


def test_a_claim_becomes_neither_a_remote_claim_nor_a_remote_path(ns, plain, far):
    sources = {"hostPath": {"hostPath": {"path": "/"}}, "local": {"local": {"path": "/"}, **on_node(plain.node)}}
    for kind, source in sources.items():
        name = kind.lower()
        bound_claim(ns, name, source)
        local = ns.create(pod(name, plain.node, container(volumeMounts=AT_DATA), volumes=[claimed(name)]))
        assert f"spec.{kind} of PersistentVolume" in ns.wait_phase(name, "Failed")["status"]["message"]
        assert not remains_of(far, local)
    unmounted = ns.create(pod("unmounted", plain.node, volumes=[claimed("hostpath")]))
    assert "persistentVolumeClaim" not in json.dumps(wait_for(lambda: copy_of(far, unmounted), "the remote pod"))

"""The azure-batch provider, between a real API server and a fake of Batch that runs its tasks on a real Podman."""

import base64
import hashlib
import json
import subprocess
import time

import pytest

from fakes.azure import Batch, Fault, sdk
from fakes.azure.batch import POOL, Job, Task
from harness import (
    BUSYBOX,
    DAVIT,
    Podman,
    Registry,
    condition,
    config_map,
    container,
    container_status,
    pod,
    run,
    scratch,
    secret,
    wait_for,
)
from harness.images import BUSYBOX_ENTRYPOINT


@pytest.fixture(scope="module")
def engine():
    """Its own, so that what is left in it is this provider's."""
    with Podman() as podman:
        yield podman


@pytest.fixture(scope="module")
def batch(engine):
    with Batch(engine) as fake:
        yield fake


@pytest.fixture(scope="module")
def node(batch, module_davit):
    return module_davit("azure-batch", {"pause-image": BUSYBOX}, env=batch.environment(), args=["--allow=host-path"])


def left_on_the_vm(engine):
    kinds = (["ps", "--all"], ["volume", "ls"], ["network", "ls"])
    return [name for kind in kinds for name in engine.cli(*kind, "-q", "--filter=label=davit.dev/task").stdout.split()]


def exit_code(subject, name="main"):
    return container_status(subject, name)["state"]["terminated"]["exitCode"]


def test_a_pod_from_create_to_nothing_left(batch, engine, node, ns):
    files = {"a.conf": "first\n  $(second) 'é'\n\n", "b.sh": '#!/bin/sh\r\necho "x"\n\ttail'}
    text = 'it\'s "$(touch /tmp/escaped)" `id` \\ $HOME\n*'
    ns.create(config_map("files", files), secret("keys", {"text": text}))
    signals = scratch("signals")
    volumes = {
        "shared": {"emptyDir": {}},
        "files": {"configMap": {"name": "files"}},
        "host": {"hostPath": {"path": str(signals)}},
    }
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in volumes]
    main = container(
        'cat /shared/note /files/a.conf /files/b.sh; echo; echo "$TEXT"; nc -l -p 7000 </dev/null; '
        "until [ -e /host/go ]; do sleep 0.1; done; echo bye",
        env=[{"name": "TEXT", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "text"}}}],
        volumeMounts=mounts,
    )
    # It ends first, and the pod must go on.
    side = container("until echo from side | nc 127.0.0.1 7000; do sleep 0.1; done", name="side")
    init = container("echo from init >/shared/note; echo prepared", name="init", volumeMounts=mounts)
    spec = {"initContainers": [init], "volumes": [{"name": name, **source} for name, source in volumes.items()]}
    ns.kubectl("create", "-f-", stdin=json.dumps(pod("story", node.node, main, side, restartPolicy="Never", **spec)))
    ns.kubectl("wait", "--for=condition=Ready", "--timeout=90s", "pod/story")

    expected = f"from init\n{files['a.conf']}{files['b.sh']}\n{text}\nfrom side\n"
    wait_for(lambda: ns.logs("story", container="main") == expected, "main's output")
    assert ns.kubectl("logs", "story", "-c", "init").stdout == "prepared\n"
    command = ns.kubectl_command("logs", "-f", "--tail=1", "story", "-c", "main")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follow:
        assert follow.stdout.readline() == b"from side\n"
        (signals / "go").touch()
        assert follow.communicate(timeout=90)[0] == b"bye\n"
    ns.wait_phase("story", "Succeeded")
    assert ns.logs("story", container="main") == expected + "bye\n"
    assert left_on_the_vm(engine) == []

    (task,) = sdk.batch_client(batch).task.list(node.node)
    assert (task.execution_info.exit_code, task.user_identity.auto_user.elevation_level.value) == (0, "admin")
    assert json.loads(task.environment_settings[0].value)["metadata"]["name"] == "story"
    ns.kubectl("delete", "pod", "story", "--timeout=90s")
    wait_for(lambda: not batch.tasks(), "nothing to be left")


def test_each_container_ends_in_its_own_way(node, ns):
    never = {"restartPolicy": "Never"}
    once = container("[ -e /v/ran ] && exit 0; touch /v/ran; exit 1", volumeMounts=[{"name": "v", "mountPath": "/v"}])
    replaced = container(name="command", image=BUSYBOX_ENTRYPOINT, command=["echo", "replaced"])
    ns.create(
        pod(
            "mixed",
            node.node,
            container("exit 3"),
            replaced,
            container(name="args", image=BUSYBOX_ENTRYPOINT, args=["x"]),
            **never,
        ),
        pod("init", node.node, initContainers=[container("exit 4", name="init")], **never),
        pod("image", node.node, container(image="localhost/absent:1", imagePullPolicy="Never"), **never),
        pod(
            "retry",
            node.node,
            once,
            restartPolicy="OnFailure",
            volumes=[{"name": "v", "emptyDir": {"medium": "Memory"}}],
        ),
    )
    mixed = ns.wait_phase("mixed", "Failed")
    assert [exit_code(mixed, name) for name in ("main", "command", "args")] == [3, 0, 0]
    assert [ns.logs("mixed", container=name) for name in ("command", "args")] == ["replaced\n", "entrypoint x\n"]
    failed = ns.wait_phase("init", "Failed")
    assert (exit_code(failed, "init"), list(container_status(failed)["state"])) == (4, ["waiting"])
    assert ns.wait_phase("image", "Failed")["status"]["reason"] == "ErrImagePull"
    assert "localhost/absent:1 could not be had" in ns.logs("image")
    assert container_status(ns.wait_phase("retry", "Succeeded"))["restartCount"] == 1


def test_a_private_image_is_pulled_and_a_killed_task_leaves_nothing_on_its_vm(batch, engine, node, ns):
    with Registry(login=("me", "pass'word")) as registry:
        login = {"auths": {registry.address: {"auth": base64.b64encode(b"me:pass'word").decode()}}}
        ns.create(secret("login", {".dockerconfigjson": json.dumps(login)}, type="kubernetes.io/dockerconfigjson"))
        unclear = batch.inject(Fault("POST .*/tasks$", 503, works=True))
        main = container(
            "echo up; sleep 600", image=registry.push("private:1"), resources={"limits": {"memory": "64Mi"}}
        )
        created = ns.create(pod("private", node.node, main, imagePullSecrets=[{"name": "login"}]))
        ns.wait_ready("private")
        wait_for(lambda: ns.logs("private") == "up\n", "the container to start")
    assert unclear.hits and len(batch.tasks(created)) == 1 and left_on_the_vm(engine)
    ns.kubectl("delete", "pod", "private", "--timeout=90s")
    wait_for(lambda: not left_on_the_vm(engine) and not batch.tasks(), "nothing to be left")


def test_only_an_image_with_a_numeric_user_passes_for_non_root(engine, node, ns):
    for name, user in {"numeric": "1234", "named": "nobody"}.items():
        base = engine.cli("create", BUSYBOX).stdout.strip()
        engine.cli("commit", "--quiet", f"--change=USER={user}", base, f"localhost/{name}:1")
        engine.cli("rm", base)
    context = {"securityContext": {"runAsNonRoot": True, "runAsGroup": 77}, "restartPolicy": "Never"}
    for name, image in {"root": BUSYBOX, "numeric": "localhost/numeric:1", "named": "localhost/named:1"}.items():
        ns.create(pod(name, node.node, container("echo $(id -u):$(id -g)", image=image), **context))
    for name in ("root", "named"):
        status = ns.wait_phase(name, "Failed")["status"]
        assert (status["reason"], "runAsNonRoot" in status["message"]) == ("CreateContainerConfigError", True)
    ns.wait_phase("numeric", "Succeeded")
    assert ns.logs("numeric") == "1234:77\n"


@pytest.mark.long
def test_the_next_task_removes_what_a_dead_one_left(engine, node, ns):
    """As after a reboot of the VM. No process has this ID."""
    dead = "earlier-4194305"
    for kind in ("network", "volume"):
        engine.cli(kind, "create", f"--label=davit.dev/task={dead}", dead)
    ns.create(pod("next", node.node, container("true"), restartPolicy="Never"))
    ns.wait_phase("next", "Succeeded")
    assert dead not in engine.cli("volume", "ls").stdout + engine.cli("network", "ls").stdout


@pytest.mark.long
def test_a_requeued_task_fails_a_pod_that_must_run_once(ns, davit):
    with Batch() as batch:
        node = davit("azure-batch", env=batch.environment()).node
        policies = {"preempted": "Never", "recovered": "Never", "service": "Always"}
        pods = {name: ns.create(pod(name, node, restartPolicy=policy)) for name, policy in policies.items()}
        wait_for(lambda: len(batch.tasks()) == len(pods), "every task")
        tasks = {name: batch.tasks(created)[0] for name, created in pods.items()}
        for task in tasks.values():
            task.start()
        for name in pods:
            ns.wait_ready(name)
        with batch.lock:
            for name, task in tasks.items():
                task.requeue(counted=name != "recovered")
        for name in ("preempted", "recovered"):
            assert condition(ns.wait_phase(name, "Failed"), "DisruptionTarget")["status"] == "True"
        ns.wait_event("service", "Requeued")
        tasks["service"].start()
        wait_for(lambda: [task.state for task in tasks.values()] == ["completed"] * 2 + ["running"], "no second run")
        ns.wait_pod("service", lambda p: container_status(p)["restartCount"] == 1 and container_status(p)["ready"])


def legacy_task(created, state):
    """As virtual-kubelet makes it."""
    metadata = created["metadata"]
    task_id = hashlib.md5(f"{metadata['namespace']}-{metadata['name']}".encode()).hexdigest()
    stored = [{"name": "virtualkubelet_pod", "value": json.dumps(created)}]
    body = {"id": task_id, "displayName": metadata["uid"], "commandLine": "x", "environmentSettings": stored}
    return task_id, Task(body, state)


def test_virtual_kubelets_tasks_are_adopted_and_one_list_serves_every_pod(ns, davit):
    with Batch() as batch:
        name = f"{ns.name}.node"
        old = dict(
            legacy_task(ns.create(pod(f"old-{s}", name, restartPolicy="Never")), s) for s in ("running", "active")
        )
        foreign = {"render": Task({"id": "render", "commandLine": "x"})}
        batch.jobs["old-host"] = Job({"id": "old-host", "poolInfo": {"poolId": POOL}}, tasks=old | foreign)
        batch.page_size = 1000
        davit("azure-batch", name=name, env=batch.environment(), args=["--sweep-interval=2s"])
        pods = [ns.create(pod(f"new-{number}", name)) for number in range(8)]
        ns.wait_ready("old-running")
        for queued in ("old-active", "new-0"):
            ns.wait_pod(queued, lambda p: container_status(p)["state"]["waiting"]["reason"] == "Queued")
        wait_for(lambda: all(map(batch.tasks, pods)), "every task")
        assert len(batch.tasks()) == 11

        since = time.monotonic()
        for task in batch.tasks():
            task.state = "running"
        for created in pods:
            ns.wait_ready(created["metadata"]["name"])
        assert not batch.seen("GET .*/tasks/", since)

        next(iter(old.values())).complete(0, None)
        ns.wait_phase("old-running", "Succeeded")
        assert "unavailable" in ns.kubectl("logs", "old-running", check=False).stderr.lower()
        ns.clear()
        wait_for(lambda: batch.tasks() == [foreign["render"]], "only the other user's task to be left")


def test_a_pool_or_job_that_cannot_run_pods_is_named(cluster):
    def problem(**env):
        flags = ["--provider=azure-batch", "--node-name=n", f"--kubeconfig={cluster.kubeconfig}"]
        done = run(DAVIT, "check", *flags, env=batch.environment() | env, check=False)
        assert done.returncode != 0
        return done.stdout + done.stderr

    with Batch() as batch:
        assert "pool typo does not exist" in problem(AZURE_BATCH_POOLID="typo")
        for state in ("disabled", "completed"):
            batch.jobs["mine"] = Job({"id": "mine", "poolInfo": {"poolId": POOL}}, state)
            assert f"job mine is {state}" in problem(AZURE_BATCH_JOBID="mine")

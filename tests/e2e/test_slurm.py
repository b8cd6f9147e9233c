"""The slurm provider, on a real Slurm, sshd and Apptainer, as a plain account. Parity covers more of a pod."""

import json
import re
import shutil
import stat
from pathlib import Path
from urllib.request import urlopen

import pytest

from harness import (
    BUSYBOX,
    DAVIT,
    Daemon,
    Registry,
    config_map,
    container,
    container_status,
    images,
    pod,
    run,
    scratch,
    secret,
    uid,
    wait_for,
)
from harness.davit import contract
from harness.provisioning import new_claim, storage_class, visitor, volume_name
from harness.slurm import ACCOUNT_ID, NODES

INTERLINK = "slurm-job.vk.io/"
HOSTILE = 'it\'s "q" `touch /tmp/x` $$(touch ~/x), \\ %j\n#SBATCH --partition=closed\ntype=bind,source=/,destination=/r'
AS_SEEN = HOSTILE.replace("$$", "$")


@pytest.fixture(scope="module")
def node(module_davit, slurm):
    settings = slurm.settings(
        flavours="waiting: --partition=closed; gpu: --time=7",
        gpu_flavour="gpu",
        mpi="pmi2",
        allow_annotations="tasks,flags,flavor,image-root,mpi-flags,pre-exec,singularity-mounts,singularity-options",
        allow_flags="time,ntasks,nodes",
    )
    return module_davit("slurm", settings, args=["--allow=host-path"]).node


def once(name, node, *containers, annotations=None, **spec):
    return pod(name, node, *containers, metadata={"annotations": annotations or {}}, restartPolicy="Never", **spec)


def output_of(ns, manifest, **options):
    name = ns.create(manifest)["metadata"]["name"]
    ns.wait_phase(name, "Succeeded")
    return ns.logs(name, **options)


def test_the_node_has_the_clusters_capacity(cluster, node):
    status = cluster.node(node)["status"]
    assert (status["capacity"]["cpu"], status["capacity"]["nvidia.com/gpu"]) == ("32", "4")
    assert status["nodeInfo"]["containerRuntimeVersion"].startswith("slurm://2")


def test_a_pod_lives_its_whole_life_inside_one_job(ns, node, slurm):
    at = [{"name": "shared", "mountPath": "/shared"}, {"name": "config", "mountPath": "/config"}]
    server = container(
        "echo >>/shared/starts; [ $(wc -l </shared/starts) = 2 ] || { echo crashed; exit 3; };"
        "trap 'echo term >>/dev/termination-log; exit 0' TERM; httpd -p 18080 -h /shared; echo up; sleep 999 & wait",
        volumeMounts=at,
        readinessProbe={"httpGet": {"path": "/page", "port": 18080}, "periodSeconds": 1},
        lifecycle={"preStop": {"exec": {"command": ["sh", "-c", "echo hook >/dev/termination-log"]}}},
    )
    init = container("echo served >/shared/page", name="init", volumeMounts=at)
    sidecar = container("trap exit TERM; while :; do usleep 1000; done", name="sidecar", restartPolicy="Always")
    volumes = [{"name": "shared", "emptyDir": {}}, {"name": "config", "secret": {"secretName": "s"}}]
    spec = {"initContainers": [init, sidecar], "volumes": volumes, "terminationGracePeriodSeconds": 60}
    held = {"finalizers": ["example.com/hold"]}
    created = ns.create(secret("s", {"key": "old"}), pod("p", node, server, metadata=held, **spec))

    main = container_status(ns.wait_ready("p"))
    assert (main["restartCount"], main["lastState"]["terminated"]["exitCode"]) == (1, 3)
    assert (ns.logs("p", container="main"), ns.logs("p", container="main", previous="true")) == ("up\n", "crashed\n")
    assert len([name for name in slurm.queue("%j") if uid(created) in name]) == 1

    result = ns.kubectl(
        "exec", "-i", "p", "-c", "main", "--", "sh", "-c", "cat; echo e >&2; exit 4", stdin="é", check=False
    )
    assert (result.returncode, result.stdout, result.stderr.splitlines()[0]) == (4, "é", "e")
    with Daemon("port-forward", ns.kubectl_command("port-forward", "--address=127.0.0.1", "p", ":18080")) as forward:
        forward.wait_log("->")
        assert urlopen(f"http://{re.findall(r'127.0.0.1:\d+', forward.log())[0]}/page").read() == b"served\n"

    ns.api.patch("secrets", "s", {"stringData": {"key": "new"}})
    ns.kubectl("exec", "p", "-c", "main", "--", "sh", "-c", "until grep -q new /config/key; do usleep 100000; done")
    folder = slurm.folder_of(uid(created))
    assert (folder.stat().st_uid, stat.S_IMODE(folder.stat().st_mode)) == (ACCOUNT_ID, 0o700)

    def usage():
        summary = json.loads(ns.cluster.kubectl("get", "--raw", f"/api/v1/nodes/{node}/proxy/stats/summary").stdout)
        found = {each["podRef"]["uid"]: each for each in summary["pods"]}[uid(created)]
        busy = {each["name"]: each for each in found["containers"]}["sidecar"]
        return busy["cpu"]["usageCoreNanoSeconds"] > 0 and busy["memory"]["workingSetBytes"]

    assert 100_000 < wait_for(usage, "the sidecar's figures", pause=0.5) < 50_000_000

    ns.api.delete("pods", "p")
    assert container_status(ns.wait_phase("p", "Succeeded"))["state"]["terminated"]["message"] == "hook\nterm\n"
    wait_for(lambda: not folder.exists() and not any((slurm.folder / "scratch").iterdir()), "the pod's files to go")


def test_a_pods_text_stays_text(ns, node, slurm):
    path, host = f"/{AS_SEEN}", scratch("host")
    slurm.give(host)
    script = 'printf "<%s>" "$1" "$V" "$PWD"; cat *; touch "/host$PWD/new"; ls /r "$2" 2>/dev/null; true'
    mounts = [
        {"name": "files", "mountPath": path},
        {"name": "host", "mountPath": f"/host{path}", "subPath": "sub\n$(x)"},
    ]
    items = [{"key": "k", "path": AS_SEEN.replace("/", "_")}]
    main = container(
        command=["sh", "-c", script, "sh"],
        args=[HOSTILE, str(slurm.work_dir)],
        env=[{"name": "V", "value": HOSTILE}, {"name": "odd $(name)'", "value": ""}],
        workingDir=path,
        volumeMounts=mounts,
    )
    volumes = [
        {"name": "files", "configMap": {"name": "c", "items": items}},
        {"name": "host", "hostPath": {"path": str(host / "a,b\n'$(c)'"), "type": "DirectoryOrCreate"}},
    ]
    ns.create(config_map("c", {"k": "content"}))
    manifest = once("p", node, main, annotations={"note": HOSTILE}, volumes=volumes)
    assert output_of(ns, manifest) == f"<{AS_SEEN}><{AS_SEEN}><{path}>content"
    assert (host / "a,b\n'$(c)'/sub\n$(x)/new").exists() and not (slurm.home / "x").exists()


def test_a_pod_cannot_reach_the_accounts_files(ns, node, slurm):
    at = {"name": "v", "mountPath": "/v"}
    plant = container(f"ln -s {slurm.home} /v/link", name="init", volumeMounts=[at])
    look = container("ls /v/", volumeMounts=[at | {"subPath": "link"}])
    ns.create(once("link", node, look, initContainers=[plant], volumes=[{"name": "v", "emptyDir": {}}]))
    ns.create(once("folder", node, container("ls /", image=str(slurm.home))))
    assert container_status(ns.wait_phase("link", "Failed"))["state"]["terminated"]["reason"] == "StartError"
    ns.wait_event("folder", "Failed", "outside setting `image-folders`")


def test_sizes_become_slurms_options_and_a_waiting_pod_says_why(ns, node, slurm):
    limits = {"limits": {"cpu": "9500m", "memory": "1Gi", "nvidia.com/gpu": 1}}
    waiting = {"slurm.davit.dev/flavour": "waiting"}
    # Together they are larger than the cluster, which a queue does not mind.
    pods = [
        once(f"p{n}", node, container(resources=limits), annotations=waiting, activeDeadlineSeconds=1) for n in range(4)
    ]
    ns.create(*pods)
    found = ns.wait_pod("p3", lambda found: "PartitionDown" in found["status"]["message"], "the queue's reason")
    job = slurm.job_of(uid(found))
    assert container_status(found)["state"]["waiting"]["reason"] == "Queued"
    assert f"Slurm job {job['JobId']} is queued" in found["status"]["message"]
    options = [job[key] for key in ("CPUs/Task", "MinMemoryNode", "TresPerNode", "TimeLimit", "Requeue")]
    assert options == ["10", "1056M", "gres:gpu:1", "00:01:00", "0"]

    ns.api.delete("pods")
    wait_for(lambda: not ns.pods(), "the pods to go")
    assert "closed" not in slurm.queue("%P")


def test_only_a_container_that_asks_for_a_gpu_is_given_it(ns, node):
    show = "echo gpu=$CUDA_VISIBLE_DEVICES"
    main = container(show, resources={"limits": {"nvidia.com/gpu": 2}})
    assert output_of(ns, once("p", node, main, container(show, name="other")), container="main") == "gpu=0,1\n"
    assert ns.logs("p", container="other") == "gpu=\n"


def test_slurms_refusal_fails_the_pod_in_its_words(ns, node):
    ns.create(once("p", node, container(resources={"limits": {"memory": "1Ti"}})))
    assert "Memory specification can not be satisfied" in ns.wait_event("p", "RefusedByProvider")["message"]


def test_interlinks_annotations_work(ns, node, slurm):
    data = scratch("data")
    slurm.give(data)
    annotations = {
        "flavor": "gpu",
        "flags": "-t 9",
        "image-root": "docker://localhost/",
        "pre-exec": f"#SBATCH --partition=closed\nsqueue -h -j $SLURM_JOB_ID -o %l >{data}/limit",
        "singularity-mounts": f"--bind {data}:/data",
        "singularity-options": "--env 'WORD=two words'",
    }
    main = container("cat /data/limit; echo $WORD", image="busybox:test")
    manifest = once("p", node, main, annotations={INTERLINK + name: value for name, value in annotations.items()})
    assert output_of(ns, manifest) == "9:00\ntwo words\n"
    ns.create(once("refused", node, annotations={f"{INTERLINK}flags": "--mail-user=x"}))
    ns.wait_event("refused", "RefusedByProvider", "--mail-user is off until the node's setting `allow-flags` lists it")


@pytest.fixture(scope="module")
def mpi_image(slurm):
    program = scratch("mpi") / "sum"
    run(
        "mpicc.mpich",
        Path(__file__).with_name("mpi_sum.c"),
        "-o",
        program,
        env={"MPICH_CC": "/usr/bin/gcc", "PATH": "/usr/bin"},
    )
    archive = images.build({"localhost/mpi:1": images.Recipe({"/sum": program})})
    slurm.registry.push("mpi:1", "localhost/mpi:1", archive)
    return "localhost/mpi:1"


@pytest.mark.parametrize(
    "annotations",
    [
        {"slurm.davit.dev/tasks": "3", "slurm.davit.dev/nodes": "2"},
        {f"{INTERLINK}flags": "--ntasks=3 -N 2", f"{INTERLINK}mpi-flags": "-launcher fork"},
    ],
    ids=["srun", "mpiexec"],
)
def test_an_mpi_program_spans_nodes(ns, node, mpi_image, annotations):
    main = container("echo on $SLURMD_NODENAME; exec /sum", image=mpi_image)
    lines = output_of(ns, once("p", node, main, annotations=annotations)).splitlines()
    assert lines.count("3 ranks add up to 3") == 3, lines
    assert "mpi-flags" in str(annotations) or {f"on {name}" for name in NODES} <= set(lines)


def test_jobs_that_start_together_convert_a_private_image_once(ns, node, slurm):
    calls = slurm.home / "apptainer-calls"
    with (
        Registry(("puller", "s3cret")) as registry,
        slurm.wrapped("apptainer", f'echo "$@" >>{calls}; exec $REAL "$@"'),
    ):
        logins = {"auths": {registry.address: {"username": "puller", "password": "s3cret"}}}
        ns.create(secret("login", {".dockerconfigjson": json.dumps(logins)}, type="kubernetes.io/dockerconfigjson"))
        archive = images.build({"localhost/own:1": images.Recipe(files={"/own": ns.name})})
        names = [registry.push(f"own:{tag}", "localhost/own:1", archive) for tag in "abc"]
        for number, name in enumerate(names):
            ns.create(once(f"p{number}", node, container("cat /own", image=name), imagePullSecrets=[{"name": "login"}]))
        ns.create(once("stranger", node, container(image=names[0], imagePullPolicy="Always")))
        ended = [container_status(ns.wait_phase(f"p{number}", "Succeeded")) for number in range(3)]
        ns.wait_event("stranger", "Failed", "refused access")
    assert len({status["imageID"] for status in ended}) == 1 and ns.logs("p2") == ns.name
    assert calls.read_text().count(" pull ") == 1 and "s3cret" not in calls.read_text()


def test_a_site_with_no_user_namespaces_for_pods_and_no_internet_on_its_nodes(ns, davit, slurm):
    """It also has a login script that prints, and keeps images as SIFs."""
    refuse = 'test -z "$SLURM_JOB_ID" || exit 6; exec $REAL "$@"'
    more = {"pull_on": "login", "user_namespaces": "false", "unpack_images": "false", "setup": "echo Welcome; cd /"}
    settings = slurm.settings(**more) | {"work-dir": "~/other"}
    options = {"volumeMounts": [{"name": "c", "mountPath": "/etc/a b", "subPath": "k"}], "imagePullPolicy": "Always"}
    with slurm.wrapped("curl", refuse):
        node = davit("slurm", settings).node
        ns.create(config_map("c", {"k": "content\n"}))
        main = container("id -u; hostname; cat '/etc/a b'; echo bye >/dev/termination-log", **options)
        found = output_of(ns, once("p", node, main, volumes=[{"name": "c", "configMap": {"name": "c"}}]))
    assert found == f"{ACCOUNT_ID}\np\ncontent\n"
    assert container_status(ns.pod("p"))["state"]["terminated"]["message"] == "bye\n"

    sif = shutil.copy(next(slurm.home.glob("other/images/*/image.sif")), slurm.home / "it's mine.sif")
    slurm.give(sif)
    assert output_of(ns, once("sif", node, container("echo from a file", image=str(sif)))) == "from a file\n"
    ns.create(once("absent", node, container(image="localhost/absent:1")))
    assert "has no such image" in wait_for(lambda: container_status(ns.pod("absent"))["state"]["waiting"]["message"])
    assert not slurm.job_of(uid(ns.pod("absent")))


def test_a_claim_is_a_folder_that_outlives_its_pods(ns, node, slurm):
    claim = ns.create(new_claim("data", storage_class(ns.cluster), node))
    output_of(ns, visitor("writer", node, "data", "echo kept >/data/file"))
    assert output_of(ns, visitor("reader", node, "data", "cat /data/file")) == "kept\n"
    folder = slurm.work_dir / "volumes" / volume_name(claim)
    assert (folder / "data/file").read_text() == "kept\n"
    ns.api.delete("pods")
    ns.api.delete("persistentvolumeclaims", "data")
    wait_for(lambda: not folder.exists(), "the volume to be deleted")


def test_submit_runs_commands_on_it(ns, node):
    where = ["--kubeconfig", ns.cluster.kubeconfig, "--namespace", ns.name, "--node", node, "--image", BUSYBOX]
    result = run(DAVIT, "submit", *where, "--", "sh", "-c", "echo hello; exit 9", check=False)
    assert (result.returncode, result.stdout) == (9, "hello\n"), result.stderr


def test_check_names_a_partition_that_slurm_lacks(cluster, slurm):
    def check(**more):
        settings = [f"--set={name}={value}" for name, value in slurm.settings(**more).items()]
        return run(
            DAVIT,
            "check",
            f"--kubeconfig={cluster.kubeconfig}",
            "--node-name=hpc",
            "--provider=slurm",
            *settings,
            check=False,
        )

    assert check().returncode == 0
    failed = check(partition="absent")
    assert failed.returncode and "`partition`" in failed.stdout + failed.stderr


def test_the_contract_holds(slurm):
    assert " 0 failed" in contract("slurm", slurm.settings())

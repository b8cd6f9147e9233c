"""What goes wrong at an HPC site: lost replies, absences, outages, full quotas, and Slurm's own ways to end a job."""

import pytest

from harness import condition, container, container_status, holds, pod, run, scratch, uid, wait_for
from harness.proxy import SilenceableRelay
from harness.slurm import ACCOUNT_ID

OUT = [{"name": "out", "mountPath": "/out"}]


class Node:
    """A Davit node whose containers note each start in a folder, and can be held there."""

    def __init__(self, ns, davit, slurm, **settings):
        self.ns, self.folder = ns, scratch("starts")
        slurm.give(self.folder)
        self.davit = davit("slurm", slurm.settings(**settings), args=["--allow=host-path", "--sweep-interval=2s"])

    def start(self, name, then="until [ -e /out/go ]; do usleep 100000; done; exit 7", policy="Never", **fields):
        main = container(f"echo {name} >>/out/starts; {then}", volumeMounts=OUT, **fields)
        volumes = [{"name": "out", "hostPath": {"path": str(self.folder)}}]
        return uid(self.ns.create(pod(name, self.davit.node, main, volumes=volumes, restartPolicy=policy)))

    def release(self):
        (self.folder / "go").touch()

    def starts(self):
        return sorted((self.folder / "starts").read_text().split())

    def end_of(self, name):
        found = self.ns.wait_phase(name, "Failed", timeout=200)
        ended = container_status(found)["state"]["terminated"]
        return found["status"].get("reason"), condition(found, "DisruptionTarget").get("status"), ended["exitCode"]


@pytest.fixture
def start_node(ns, davit, slurm):
    yield lambda **settings: Node(ns, davit, slurm, **settings)
    slurm.admin("scancel", f"--user={ACCOUNT_ID}", "--signal=KILL", "--full", check=False)


@pytest.mark.parametrize(
    "loss",
    [
        "kill -9 $PPID",
        "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1",
    ],
    ids=["runner killed", "time-out"],
)
def test_a_lost_reply_from_sbatch_submits_nothing_twice(start_node, slurm, loss):
    node, calls = start_node(), scratch("calls")
    slurm.give(calls)
    with slurm.wrapped("sbatch", f'echo >>{calls}/sbatch; $REAL "$@" >/dev/null; {loss}'):
        node.start("p", "exit 7")
        assert node.end_of("p") == (None, None, 7)
    assert (node.starts(), (calls / "sbatch").read_text()) == (["p"], "\n")


def test_of_two_jobs_for_one_pod_only_one_runs_it(start_node, slurm):
    node = start_node()
    with slurm.wrapped("sbatch", 'script=$(cat); for _ in 1 2; do echo "$script" | $REAL "$@"; done'):
        node.start("p", "exit 7")
        assert node.end_of("p") == (None, None, 7)
    wait_for(lambda: not slurm.queue(), "both jobs to end")
    assert node.starts() == ["p"]


def test_how_jobs_ended_is_known_after_slurm_has_forgotten_them(ns, start_node, slurm):
    node = start_node()
    uids = [node.start("exits"), node.start("cancelled", "exec sleep 999"), node.start("deleted", "exec sleep 999")]
    for name in ("exits", "cancelled", "deleted"):
        ns.wait_ready(name)
    own = slurm.login("sbatch", "--parsable", "--job-name=davit-mine", "--wrap=sleep 999").stdout.strip()
    node.davit.kill()
    node.release()
    slurm.admin("scancel", slurm.job_of(uids[1])["JobId"])
    ns.api.delete("pods", "deleted", grace=0)
    wait_for(lambda: not slurm.job_of(uids[0]) and not slurm.job_of(uids[1]), "Slurm to forget the jobs", 200, 1)

    node.davit.start()
    assert [node.end_of("exits"), node.end_of("cancelled")] == [(None, None, 7), ("Cancelled", None, 137)]
    wait_for(lambda: slurm.queue() == [own], "the orphan alone to be swept")
    assert node.starts() == ["cancelled", "deleted", "exits"]


def test_preemption_disrupts_a_pod_that_cannot_restart_and_requeues_one_that_can(ns, start_node, slurm):
    node = start_node()
    polite = "trap 'exit 0' TERM; until [ -e /out/go ]; do usleep 100000; done"
    node.start("never", polite)
    requeued = node.start("again", polite, "OnFailure")
    for name in ("never", "again"):
        ns.wait_ready(name)
    urgent = ["sbatch", "--parsable", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null"]
    job = slurm.admin(*urgent, "--wrap=sleep 999").strip()
    assert node.end_of("never")[:2] == ("Preempted", "True")
    ns.wait_event("again", "Requeued")
    assert condition(ns.pod("again"), "Ready")["status"] == "False"

    node.release()
    slurm.admin("scancel", job)
    # Slurm makes a requeued job wait for two minutes.
    slurm.admin("scontrol", "update", f"job={slurm.job_of(requeued)['JobId']}", "StartTime=now")
    assert container_status(ns.wait_phase("again", "Succeeded"))["restartCount"] == 1
    assert node.starts() == ["again", "again", "never"]


def test_a_failed_node_disrupts_its_pod(ns, start_node, slurm):
    node = start_node()
    created = node.start("p")
    ns.wait_ready("p")
    name = slurm.job_of(created)["NodeList"]
    slurm.admin("scontrol", "update", f"node={name}", "state=down", "reason=test")
    try:
        assert node.end_of("p")[:2] == ("NodeFailure", "True")
    finally:
        # This fails if the node has come back by itself.
        slurm.admin("scontrol", "update", f"node={name}", "state=resume", check=False)


def test_a_container_over_its_memory_is_oom_killed(ns, start_node):
    node = start_node()
    # On a site that enforces no limits, only `ulimit` saves the machine.
    node.start("p", "ulimit -v 1000000; exec tail /dev/zero", resources={"limits": {"memory": "64Mi"}})
    ended = container_status(ns.wait_phase("p", "Failed"))["state"]["terminated"]
    assert (ended["reason"], ended["exitCode"]) == ("OOMKilled", 137)


def test_a_pod_that_cannot_start_gives_its_allocation_back(ns, start_node, slurm):
    node = start_node(start_seconds=1)
    node.start("image", policy="Always", image="localhost/absent:1")
    node.start("command", policy="Always", command=["/absent"])
    image, command = (ns.wait_phase(name, "Failed")["status"] for name in ("image", "command"))
    assert image["reason"] == "ErrImagePull" and "has no such image" in image["message"]
    assert command["reason"] == "StartError" and "/absent" in command["message"]
    wait_for(lambda: not slurm.queue(), "the jobs to end")


def test_an_image_that_the_site_has_purged_is_converted_again(start_node, slurm):
    node = start_node()
    node.start("before", "exit 7")
    node.end_of("before")
    run("find", slurm.work_dir / "images", "-type", "f", "-delete")
    node.start("after", "exit 7")
    assert node.end_of("after") == (None, None, 7)


def test_a_full_quota_is_named_and_loses_nothing(ns, start_node, slurm):
    disk = scratch("quota")
    run("mount", "-t", "tmpfs", "-o", f"size=16m,uid={ACCOUNT_ID}", "tmpfs", disk)
    node = start_node(work_dir=disk, image_cache=slurm.work_dir / "images")
    node.start("before", "until [ -e /out/go ]; do usleep 100000; done; seq 99999; exit 7")
    ns.wait_ready("before")
    run("sh", "-c", f"cat /dev/zero >{disk}/filler", check=False)
    node.start("after", "exit 8")
    wait_for(lambda: "quota is full" in container_status(ns.pod("after"))["state"]["waiting"]["message"], "the cause")
    node.release()
    assert node.end_of("before") == (None, None, 7)
    (disk / "filler").unlink()
    assert node.end_of("after") == (None, None, 8)


def _outage(ns, start_node, slurm, seconds):
    with SilenceableRelay(slurm.port) as relay:
        slurm.trust(relay.port)
        node = start_node(port=relay.port)
        node.start("ends")
        node.start("stays", "exec sleep 99999", "Always")
        before = [ns.wait_ready(name)["status"] for name in ("ends", "stays")]
        relay.cut()
        node.release()
        node.davit.wait_log("the node keeps its pods and takes no new ones")

        def is_undisturbed():
            pods = [ns.pod(name) for name in ("ends", "stays")]
            return [each["status"] for each in pods] == before and ns.cluster.node_ready(node.davit.node)

        holds(is_undisturbed, "the pods are as they were", seconds)
        relay.mend()
        assert node.end_of("ends") == (None, None, 7)
        assert ns.kubectl("exec", "stays", "--", "echo", "here").stdout == "here\n"
        assert node.starts() == ["ends", "stays"]


def test_an_ssh_outage_disturbs_nothing(ns, start_node, slurm):
    _outage(ns, start_node, slurm, 1)


@pytest.mark.long
def test_an_ssh_outage_of_an_hour_disturbs_nothing(ns, start_node, slurm):
    _outage(ns, start_node, slurm, 3600)


@pytest.mark.long
def test_a_job_at_its_time_limit_says_so_even_after_slurm_has_forgotten_it(ns, start_node, slurm):
    seen, missed = (start_node(flavours="short: --time=1", default_flavour="short") for _ in range(2))
    seen.start("seen")
    forgotten = missed.start("missed")
    ns.wait_ready("missed")
    missed.davit.kill()
    assert seen.end_of("seen") == ("TimeLimit", None, 137)
    wait_for(lambda: not slurm.job_of(forgotten), "Slurm to forget the job", 200, 1)
    missed.davit.start()
    assert missed.end_of("missed") == ("TimeLimit", None, 137)

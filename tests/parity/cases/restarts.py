"""Restart policies, back-off, and edits to a running pod."""

from harness import BUSYBOX, container, container_status, holds
from harness.images import BUSYBOX_OTHER
from parity import views
from parity.catalogue import Pace, case, paced
from parity.trial import HOLD, POD, SHARED, Trial, on_attempts


@case
def always_restarts_a_success(t: Trial) -> None:
    t.start(on_attempts(HOLD), volumes=[SHARED])
    before = t.wait_running()
    t.release()
    after = t.wait_running(restarts=1)
    t.note_status(after)
    old, new = container_status(before), container_status(after)
    t.note("new container ID", old["containerID"] != new["containerID"])
    t.note("last state has the old ID", new["lastState"]["terminated"].get("containerID") == old["containerID"])
    t.note("same address", before["status"]["podIP"] == after["status"]["podIP"])


@case
def on_failure_runs_until_success(t: Trial) -> None:
    pod = t.run(on_attempts("exit 3", "true"), volumes=[SHARED], restartPolicy="OnFailure")
    # A kubelet forgets the last state once it has collected that container, which races with the status.
    t.note_status(pod, without=("lastState",))


@case
def on_failure_leaves_a_success(t: Trial) -> None:
    t.start(container("true", name="done"), on_attempts("exit 1"), volumes=[SHARED], restartPolicy="OnFailure")
    t.wait_running(restarts=1)
    t.note_status(t.wait_container(lambda status: "terminated" in status["state"], "ended", "done"))


@case
def restart_gets_a_fresh_file_system(t: Trial) -> None:
    attempts = on_attempts("touch /tmp/old /shared/old; exit 1", "ls /tmp/old /shared/old 2>/dev/null; true")
    t.run_and_note(attempts, volumes=[SHARED], restartPolicy="OnFailure")


@paced(Pace.WAITS)
def crash_loop(t: Trial) -> None:
    t.start(container("echo crashed; exit 7"))
    t.note_status(t.wait_back_off(), without=("restartCount",))
    t.note("logs during back-off", t.lines())
    t.note_events("BackOff")


@paced(Pace.WAITS)
def second_restart_waits_ten_seconds(t: Trial) -> None:
    t.start(on_attempts("exit 1", "exit 2"), volumes=[SHARED])
    pod = t.wait_running(restarts=2)
    t.note_status(pod)
    main = container_status(pod)
    waited = views.seconds_between(main["lastState"]["terminated"]["finishedAt"], main["state"]["running"]["startedAt"])
    t.note("waited", waited >= 9)


@paced(Pace.WAITS)
def start_error_backs_off(t: Trial) -> None:
    t.start(container(command=["/no/such/program"]))
    t.note_status(t.wait_back_off(), without=("restartCount",))


@case
def image_edit(t: Trial) -> None:
    t.start_ready(container("echo image=$FROM_IMAGE; exec sleep 9999"), container(name="bystander"))
    t.api.patch("pods", POD, {"spec": {"containers": [{"name": "main", "image": BUSYBOX_OTHER}]}})
    pod = t.wait_running(restarts=1)
    t.note_status(pod)
    t.wait_output("image=", container="main")
    t.note("image", [container_status(pod)["image"], t.lines(container="main")])
    t.note_events("Killing")


@case
def image_edit_mends_a_stuck_pod(t: Trial) -> None:
    t.start(container(image="localhost/absent:1", imagePullPolicy="Never"))
    t.wait_waiting("ErrImageNeverPull")
    t.api.patch("pods", POD, {"spec": {"containers": [{"name": "main", "image": BUSYBOX}]}})
    t.note_status(t.wait_ready(POD))


@case
def debug_container(t: Trial) -> None:
    t.start_ready(hostname="patient")
    t.kubectl(
        "debug", POD, "--profile=baseline", "--image", BUSYBOX, "-c", "probe", "--", "sh", "-c", "hostname; exit 5"
    )
    pod = t.wait_container(lambda status: "terminated" in status["state"], "ended", "probe")
    t.note_status(pod)
    t.note("logs", t.lines(container="probe"))
    holds(lambda: container_status(t.pod(), "probe") == container_status(pod, "probe"), "it stays ended", 2)
    t.note_events("Started", each=2)


@case
def debug_container_sees_its_target(t: Trial) -> None:
    t.start_ready(container(command=["sleep", "4242"]))
    script = "tr '\\0' ' ' </proc/1/cmdline; echo; exec sleep 9999"
    t.kubectl("debug", POD, "--profile=general", f"--image={BUSYBOX}", "--target=main", "-cx", "--", "sh", "-c", script)
    t.note_status(t.wait_running("x"))
    t.wait_output("\n", container="x")
    t.note("first process", t.lines(container="x"))
    t.note("exec", t.sh("echo inside", "x"))

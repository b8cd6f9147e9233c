"""Phases, conditions and the rest of a pod's status."""

from harness import condition, container, container_status, holds
from parity import views
from parity.catalogue import Pace, case, paced
from parity.trial import HOLD, POD, Trial


@case
def running(t: Trial) -> None:
    t.note_status(t.start_ready(container(name="zebra"), container(name="aardvark")))
    t.note("order", [entry["name"] for entry in t.pod()["status"]["containerStatuses"]])
    t.note_events("Pulled", "Created", "Started", each=2)
    t.note("table", t.kubectl("get", "pod", POD, "--no-headers").stdout.split()[:4])


@case
def status_fields(t: Trial) -> None:
    pod = t.start_ready(container(resources={"requests": {"cpu": "10m"}, "limits": {"memory": "64Mi"}}))
    status, main = pod["status"], container_status(pod)
    t.note("pod", {key: status.get(key) for key in ("hostIP", "hostIPs", "podIP", "podIPs", "qosClass")})
    t.note("startTime", "startTime" in status)
    t.note("container", {key: main.get(key) for key in ("image", "resources", "allocatedResources")})
    t.note("mounts", main.get("volumeMounts"))
    t.note("identifiers", {"containerID": "://" in main["containerID"], "imageID": bool(main["imageID"])})
    t.note("running", sorted(main["state"]["running"]))


@case
def succeeded(t: Trial) -> None:
    pod = t.run(container("true"))
    t.note_status(pod)
    ended = container_status(pod)["state"]["terminated"]
    t.note("fields", sorted(ended))
    t.wait_pod(POD, lambda pod: condition(pod, "PodReadyToStartContainers")["status"] == "False", "teardown")
    t.note("ends after it starts", views.seconds_between(ended["startedAt"], ended["finishedAt"]) >= 0)
    t.note("table", t.kubectl("get", "pod", POD, "--no-headers").stdout.split()[:4])


@case
def failed(t: Trial) -> None:
    t.note_status(t.run(container("exit 42")))


@case
def first_fails_second_succeeds(t: Trial) -> None:
    t.start(container("exit 1", name="first"), container(HOLD, name="second"), restartPolicy="Never")
    t.wait_running("second")
    t.note_status(t.wait_container(lambda status: "terminated" in status["state"], "ended", "first"), "meanwhile")
    t.release("second")
    t.note_status(t.wait_end())


@case
def command_not_found(t: Trial) -> None:
    t.note_status(t.run(container(command=["/no/such/program"])))
    t.note_events("Failed", messages=False)


@case
def out_of_memory(t: Trial) -> None:
    # On a node that enforces no limits, only `ulimit` saves the machine.
    hog = container(f"{HOLD}; ulimit -v 500000; exec tail /dev/zero", resources={"limits": {"memory": "32Mi"}})
    t.start(hog, restartPolicy="Never")
    t.release()
    t.note_status(t.wait_end())


@case
def readiness_gate(t: Trial) -> None:
    gate = "example.com/gate"
    t.start(readinessGates=[{"conditionType": gate}])
    t.note_status(t.wait_container(lambda status: status["ready"], "ready"), "unset")
    t.api.patch("pods", f"{POD}/status", {"status": {"conditions": [{"type": gate, "status": "True"}]}})
    t.note_status(t.wait_ready(POD), "open")
    t.api.patch("pods", f"{POD}/status", {"status": {"conditions": [{"type": gate, "status": "False"}]}})
    closed = t.wait_pod(POD, lambda pod: condition(pod, "Ready")["status"] == "False", "unreadiness")
    t.note_status(closed, "closed")
    t.note("gate", condition(closed, gate)["status"])


@paced(Pace.WAITS)
def deadline_set_on_a_running_pod(t: Trial) -> None:
    t.start_ready()
    t.api.patch("pods", POD, {"spec": {"activeDeadlineSeconds": 1}})
    t.wait_end()
    ended = t.wait_container(lambda status: "terminated" in status["state"], "ended")
    t.note_status(ended)
    t.note_events("DeadlineExceeded", "Killing")


@paced(Pace.WAITS)
def deadline_passes_while_pending(t: Trial) -> None:
    t.start(container(image="localhost/absent:1", imagePullPolicy="Never"), activeDeadlineSeconds=3)
    t.note_status(t.wait_phase(POD, "Failed", timeout=150), without=("conditions", "containerStatuses"))


@case
def label_change_leaves_the_container_alone(t: Trial) -> None:
    before = t.start_ready()["status"]
    t.api.patch("pods", POD, {"metadata": {"labels": {"tier": "new"}, "annotations": {"note": "new"}}})
    holds(lambda: t.pod()["status"] == before, "the status is unchanged", 3)
    t.note_status(t.pod())


@case
def observed_generation(t: Trial) -> None:
    t.note("at first", t.start_ready()["status"].get("observedGeneration"))
    t.api.patch("pods", POD, {"spec": {"activeDeadlineSeconds": 9999}})
    pod = t.wait_pod(POD, lambda pod: pod["status"]["observedGeneration"] == 2, "generation 2")
    kinds = views.status(pod)["conditions"]
    t.note("conditions", {kind: condition(pod, kind).get("observedGeneration") for kind in kinds})


@case
def foreign_condition_is_kept(t: Trial) -> None:
    t.start_ready(container(HOLD), restartPolicy="Never")
    mine = {"type": "example.com/Mine", "status": "True", "reason": "Because"}
    t.api.patch("pods", f"{POD}/status", {"status": {"conditions": [mine]}})
    t.release()
    t.note("reason", condition(t.wait_end(), mine["type"]).get("reason"))


@case
def termination_message(t: Trial) -> None:
    fallback = "FallbackToLogsOnError"
    pod = t.run(
        container("echo 'finí ✓' >/dev/termination-log", name="default"),
        container("printf mine >/tmp/why; exit 2", name="own-path", terminationMessagePath="/tmp/why"),
        container("echo one; echo two; exit 3", name="from-logs", terminationMessagePolicy=fallback),
        container("echo unused", name="no-error", terminationMessagePolicy=fallback),
    )
    t.note_status(pod)


@case
def termination_message_limits(t: Trial) -> None:
    pod = t.run(
        container("seq 3000 >/dev/termination-log", name="file"),
        container("seq 200; exit 1", name="logs", terminationMessagePolicy="FallbackToLogsOnError"),
    )
    for name in ("file", "logs"):
        message = container_status(pod, name)["state"]["terminated"]["message"]
        t.note(name, {"length": len(message), "start": message[:8], "end": message[-8:]})


@case
def termination_message_as_another_user(t: Trial) -> None:
    t.note_status(t.run(container("echo mine >/dev/termination-log"), securityContext={"runAsUser": 1000}))


@case
def event_shape(t: Trial) -> None:
    uid = t.run(container("true"))["metadata"]["uid"]
    event = t.wait_event(POD, "Started")
    t.note("event", {key: event.get(key) for key in ("source", "count", "reportingComponent", "reportingInstance")})
    t.note("subject", {key: value for key, value in event["involvedObject"].items() if key != "resourceVersion"})
    t.note("same uid", event["involvedObject"]["uid"] == uid)
    t.note("warnings", [each["reason"] for each in t.events(POD) if each["type"] == "Warning"])

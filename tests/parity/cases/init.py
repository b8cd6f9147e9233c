"""Init containers and sidecars."""

from typing import Any

from harness import Object, container, container_status
from parity.catalogue import Pace, case, paced
from parity.trial import AT_SHARED, HOLD, POD, SHARED, Trial, on_attempts


def _sidecar(script: str | None = None, **fields: Any) -> Object:
    return container(script, **{"name": "sidecar", "restartPolicy": "Always", **fields})


@case
def run_in_order(t: Trial) -> None:
    steps = [container(f"echo {name} >>/shared/order", name=name, volumeMounts=AT_SHARED) for name in ("c", "a", "b")]
    t.run_and_note(container("cat /shared/order", volumeMounts=AT_SHARED), initContainers=steps, volumes=[SHARED])
    t.note_status(t.pod())
    t.note("order", [entry["name"] for entry in t.pod()["status"]["initContainerStatuses"]])
    t.note_events("Started", each=4)


@case
def while_one_runs(t: Trial) -> None:
    t.start(initContainers=[container(f"echo working; {HOLD}", name="first"), container("true", name="second")])
    t.note_status(t.wait_running("first"), "during")
    t.note("table", t.kubectl("get", "pod", POD, "--no-headers").stdout.split()[:4])
    t.note_kubectl("logs of main", "logs", POD, "-c", "main")
    t.release("first")
    t.note_status(t.wait_ready(POD), "after")
    t.note("logs of first", t.lines(container="first"))


@case
def failure_fails_a_never_pod(t: Trial) -> None:
    t.note_status(t.run(initContainers=[container("exit 9", name="first"), container("true", name="second")]))


@case
def failure_is_retried(t: Trial) -> None:
    pod = t.start_ready(initContainers=[on_attempts("exit 1", "true", name="init")], volumes=[SHARED])
    t.note_status(pod, without=("lastState",))


@paced(Pace.WAITS)
def crash_loop(t: Trial) -> None:
    t.start(initContainers=[container("exit 1", name="init")], restartPolicy="OnFailure")
    t.note_status(t.wait_back_off(of="init"), without=("restartCount",))
    t.note_events("BackOff")


@case
def not_repeated_when_the_app_restarts(t: Trial) -> None:
    t.start(on_attempts("exit 1"), initContainers=[on_attempts("true", name="init")], volumes=[SHARED])
    t.note_status(t.wait_running(restarts=1))


@case
def sidecar_runs_beside_the_app(t: Trial) -> None:
    t.note_status(t.start_ready(initContainers=[_sidecar(), container("true", name="later")]))
    t.note("table", t.kubectl("get", "pod", POD, "--no-headers").stdout.split()[:4])


@case
def sidecar_does_not_hold_up_or_fail_a_job(t: Trial) -> None:
    t.note_status(t.run(container("true"), initContainers=[_sidecar()]))


@case
def sidecar_start_up_probe_holds_the_app(t: Trial) -> None:
    probe = {"exec": {"command": ["test", "-e", "/tmp/go"]}, "periodSeconds": 2, "timeoutSeconds": 30}
    t.start(initContainers=[_sidecar(startupProbe=probe | {"failureThreshold": 999})])
    t.note_status(t.wait_running("sidecar"), "before")
    t.release("sidecar")
    t.note_status(t.wait_ready(POD), "after")


@case
def sidecar_restarts_in_a_never_pod(t: Trial) -> None:
    sidecar = on_attempts(f"{HOLD}; exit 4", name="sidecar", restartPolicy="Always")
    t.start_ready(initContainers=[sidecar], volumes=[SHARED], restartPolicy="Never")
    t.release("sidecar")
    t.wait_running("sidecar", restarts=1)
    t.note_status(t.wait_ready(POD))


@case
def unready_sidecar_makes_the_pod_unready(t: Trial) -> None:
    t.start(initContainers=[_sidecar(readinessProbe={"tcpSocket": {"port": 1}})])
    t.note_status(t.wait_container(lambda status: status["ready"], "ready"))


@case
def sidecars_stop_last_in_reverse_order(t: Trial) -> None:
    def leaving(name: str) -> str:
        farewell = f"sleep 0.5; echo {name} >>/shared/order; cat /shared/order >/dev/termination-log; exit 0"
        return f"trap '{farewell}' TERM; echo up; sleep 9999 & wait"

    sidecars = [_sidecar(leaving(name), name=name, volumeMounts=AT_SHARED) for name in ("first", "second")]
    main = container(leaving("main"), volumeMounts=AT_SHARED)
    t.start_held(main, initContainers=sidecars, volumes=[SHARED], terminationGracePeriodSeconds=60)
    t.wait_ready(POD)
    t.wait_output("up", container="main")
    t.api.delete("pods", POD)
    pod = t.wait_end()
    t.note("order", container_status(pod, "first")["state"]["terminated"].get("message"))
    t.note("phase", pod["status"]["phase"])

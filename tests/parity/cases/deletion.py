"""Hooks, grace periods and deletion."""

import time
from typing import Any

from harness import Object, container, container_status
from harness.images import BUSYBOX_OTHER
from parity.catalogue import Pace, case, paced
from parity.trial import HOLD, POD, Trial

_LOG = ">>/dev/termination-log"
_POLITE = f"trap 'echo term {_LOG}; exit 0' TERM; echo up; sleep 9999 & wait"
_DEAF = "echo up; exec sleep 9999"


def _hook(script: str) -> Object:
    return {"exec": {"command": ["sh", "-c", script]}}


def _delete(t: Trial, main: Object, grace: int = 600, **spec: Any) -> float:
    """Starts a pod, deletes it, notes its last status, and returns the seconds that it took to end."""
    t.start_held(main, terminationGracePeriodSeconds=grace, **spec)
    t.wait_ready(POD)
    t.wait_output("up")
    began = time.monotonic()
    t.api.delete("pods", POD)
    t.note_status(t.wait_end())
    return time.monotonic() - began


@case
def clean_exit_succeeds(t: Trial) -> None:
    _delete(t, container(_POLITE))
    t.note_events("Killing")


@case
def killed_after_the_grace_period(t: Trial) -> None:
    t.note("waited", _delete(t, container(_DEAF), grace=5) >= 4)


@case
def stop_signal_of_the_image(t: Trial) -> None:
    _delete(t, container(_POLITE.replace("TERM", "USR1"), image=BUSYBOX_OTHER))


@case
def gone_as_soon_as_it_stops(t: Trial) -> None:
    t.start_ready(container(_POLITE), terminationGracePeriodSeconds=600)
    t.wait_output("up")
    t.note_kubectl("delete", "delete", "pod", POD)


@case
def usable_while_terminating(t: Trial) -> None:
    t.start_held(container(f"trap 'echo term' TERM; echo up; {HOLD}; exit 6"), terminationGracePeriodSeconds=600)
    t.wait_ready(POD)
    t.wait_output("up")
    t.api.delete("pods", POD)
    t.wait_output("term")
    t.note("exec", t.sh("echo still here"))
    t.note_status(t.pod(), "meanwhile")
    t.release()
    t.note_status(t.wait_end())


@case
def pending_pod(t: Trial) -> None:
    t.start_held(container(image="localhost/absent:1", imagePullPolicy="Never"))
    t.wait_waiting("ErrImageNeverPull")
    t.api.delete("pods", POD)
    t.wait_end()
    ended = t.wait_container(lambda status: "terminated" in status["state"], "ended")
    t.note_status(ended)
    state = ended["status"]["containerStatuses"][0]["state"]["terminated"]
    t.note("times", [field for field in ("startedAt", "finishedAt") if state.get(field)])


@case
def same_name_at_once(t: Trial) -> None:
    t.start_ready(container("echo old; exec sleep 9999"))
    t.api.delete("pods", POD, grace=0)
    t.start_ready(container("echo new; sleep 3; echo still; exec sleep 9999"))
    t.wait_output("still")
    t.note("logs", t.lines())
    t.note_status(t.pod())


@case
def pre_stop_runs_before_the_signal(t: Trial) -> None:
    _delete(t, container(_POLITE, lifecycle={"preStop": _hook(f"sleep 1; echo hook {_LOG}")}))


@case
def pre_stop_sleep(t: Trial) -> None:
    t.note("waited", _delete(t, container(_POLITE, lifecycle={"preStop": {"sleep": {"seconds": 5}}})) >= 4)


@case
def pre_stop_http(t: Trial) -> None:
    cgi = f"mkdir /tmp/cgi-bin; printf '#!/bin/sh\\necho http {_LOG}; echo' >/tmp/cgi-bin/x; chmod +x /tmp/cgi-bin/x"
    hook = {"httpGet": {"path": "/cgi-bin/x", "port": 8080}}
    _delete(t, container(f"{cgi}; httpd -p 8080 -h /tmp; {_POLITE}", lifecycle={"preStop": hook}))


@case
def pre_stop_failure(t: Trial) -> None:
    _delete(t, container(_POLITE, lifecycle={"preStop": _hook("exit 1")}))
    t.note_events("FailedPreStopHook")


@case
def pre_stop_outlasts_the_grace(t: Trial) -> None:
    _delete(t, container(_DEAF, lifecycle={"preStop": _hook("sleep 9999")}), grace=3)


@case
def post_start_runs_before_the_next_container(t: Trial) -> None:
    first = container(lifecycle={"postStart": _hook("sleep 2; echo hooked >/dev/shm/mark")}, name="first")
    t.note_status(t.start_ready(first, container("cat /dev/shm/mark; echo up; exec sleep 9999")))
    t.wait_output("up", container="main")
    t.note("seen", t.lines(container="main"))


@paced(Pace.WAITS)
def post_start_failure(t: Trial) -> None:
    pod = t.run(container(lifecycle={"postStart": _hook("exit 1")}))
    t.note("end", [pod["status"]["phase"], container_status(pod)["state"]["terminated"]["exitCode"]])
    t.note_events("FailedPostStartHook", "Killing")

"""Probes of each kind, and what follows when they fail."""

from typing import Any

from harness import Object, condition, container, container_status, holds, wait_for
from parity.catalogue import Pace, case, paced
from parity.trial import POD, SHARED, Trial, on_attempts

_WEB = "mkdir -p /tmp/www/folder; echo ok >/tmp/www/folder/index.html; exec httpd -f -p 8080 -h /tmp/www"
_FLAG = ["test", "-e", "/tmp/go"]
_NO_FLAG = ["sh", "-c", "test ! -e /tmp/go || { echo sick; exit 1; }"]


def _probe(**fields: Any) -> Object:
    return {"periodSeconds": 2, "timeoutSeconds": 30, "failureThreshold": 1, **fields}


def _wait_unready(t: Trial) -> Object:
    return t.wait_pod(POD, lambda pod: condition(pod, "Ready")["status"] == "False", "unreadiness")


@case
def exec_readiness_flips_both_ways(t: Trial) -> None:
    t.start(container(readinessProbe=_probe(exec={"command": ["sh", "-c", "echo not yet; test -e /tmp/go"]})))
    t.note_status(t.wait_container(lambda status: status["started"], "started"), "before")
    t.note_events("Unhealthy")
    t.release()
    t.note_status(t.wait_ready(POD), "ready")
    t.sh("rm /tmp/go")
    t.note_status(_wait_unready(t), "after")


@case
def http_on_a_named_port_follows_a_redirect(t: Trial) -> None:
    probe = _probe(httpGet={"path": "/folder", "port": "web"})
    t.note_status(t.start_ready(container(_WEB, ports=[{"name": "web", "containerPort": 8080}], readinessProbe=probe)))


@case
def http_status_fails(t: Trial) -> None:
    t.start(container(_WEB, readinessProbe=_probe(httpGet={"path": "/absent", "port": 8080})))
    t.note("event", t.wait_event(POD, "Unhealthy", "404")["message"])
    t.note_status(t.wait_container(lambda status: status["started"], "started"))


@case
def http_request(t: Trial) -> None:
    serve = 'while read -r line && [ ${#line} -gt 1 ]; do echo "$line"; done >/tmp/part; mv /tmp/part /tmp/request;'
    serve += r"printf 'HTTP/1.1 204 No Content\r\n\r\n'"
    headers = [{"name": "X-Mine", "value": "a b"}, {"name": "Host", "value": "example.test"}]
    probe = _probe(httpGet={"path": "/health?deep=1", "port": 8080, "httpHeaders": headers})
    t.start_ready(container(command=["nc", "-ll", "-p", "8080", "-e", "sh", "-c", serve], readinessProbe=probe))
    first, *rest = t.sh("cat /tmp/request").splitlines()
    t.note("request", first)
    t.note("headers", {name.lower(): value for name, _, value in (line.partition(": ") for line in rest)})


@case
def http_refused(t: Trial) -> None:
    t.start(container(readinessProbe=_probe(httpGet={"path": "/x", "port": 8080})))
    t.wait_running()
    t.note_events("Unhealthy")


@case
def tcp(t: Trial) -> None:
    t.start(container(readinessProbe=_probe(tcpSocket={"port": 8080})))
    t.wait_running()
    t.note_events("Unhealthy")
    t.sh("httpd -p 8080 -h /tmp")
    t.note_status(t.wait_ready(POD))


def _grpc_server(status: int) -> Object:
    """Plays the HTTP/2 frames of one health check's answer to each caller."""

    def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> str:
        data = len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload
        return "".join(f"\\{byte:03o}" for byte in data)

    answer = (
        frame(4, 1, 0)
        + frame(1, 4, 1, b"\x88\x00\x0ccontent-type\x10application/grpc")
        + frame(0, 0, 1, bytes([0, 0, 0, 0, 2, 8, status]))
        + frame(1, 5, 1, b"\x00\x0bgrpc-status\x010")
    )
    serve = f"printf '{frame(4, 0, 0)}'; timeout 2 cat >/dev/null; printf '{answer}'; cat >/dev/null"
    command = ["nc", "-ll", "-p", "9000", "-e", "sh", "-c", serve]
    return container(command=command, readinessProbe=_probe(grpc={"port": 9000}))


@case
def grpc_serving(t: Trial) -> None:
    t.note_status(t.start_ready(_grpc_server(1)))


@case
def grpc_not_serving(t: Trial) -> None:
    t.start(_grpc_server(2))
    t.note("event", t.wait_event(POD, "Unhealthy", "NOT_SERVING")["message"])


@case
def exec_time_out(t: Trial) -> None:
    t.start(container(readinessProbe=_probe(exec={"command": ["sleep", "20"]}, timeoutSeconds=1, periodSeconds=5)))
    t.wait_event(POD, "Unhealthy")
    t.note_events("Unhealthy")
    t.note_status(t.wait_container(lambda status: status["started"], "started"))


@case
def exec_sees_the_environment(t: Trial) -> None:
    probe = _probe(exec={"command": ["sh", "-c", 'test "${WORD}$(WORD)$PWD" = hihi/etc']})
    t.note_status(
        t.start_ready(container(env=[{"name": "WORD", "value": "hi"}], workingDir="/etc", readinessProbe=probe))
    )


@case
def liveness_restarts(t: Trial) -> None:
    probe = _probe(exec={"command": _NO_FLAG}, terminationGracePeriodSeconds=1)
    t.start_ready(container(livenessProbe=probe), terminationGracePeriodSeconds=600)
    t.release()
    t.note_status(t.wait_running(restarts=1))
    t.note_events("Killing")
    t.note("event", t.wait_event(POD, "Unhealthy", "sick")["message"])


@case
def liveness_fails_a_never_pod(t: Trial) -> None:
    t.note_status(t.run(container(livenessProbe=_probe(tcpSocket={"port": 1}))))


@case
def start_up_probe_holds_the_others(t: Trial) -> None:
    startup = _probe(exec={"command": _FLAG}, failureThreshold=999)
    t.start(container(startupProbe=startup, livenessProbe=_probe(exec={"command": _FLAG})))
    t.wait_running()
    wait_for(lambda: t.wait_event(POD, "Unhealthy")["count"] >= 2, "a repeated event")
    t.note_status(t.pod(), "before")
    t.note_events("Unhealthy")
    t.release()
    t.note_status(t.wait_ready(POD), "after")


@case
def start_up_failure_restarts(t: Trial) -> None:
    probe = _probe(
        exec={"command": ["sh", "-c", "sleep 1; test $(wc -l </shared/starts-main) -gt 1"]}, failureThreshold=2
    )
    t.note_status(t.start_ready(on_attempts(startupProbe=probe), volumes=[SHARED]))
    t.note_events("Killing")


@case
def failures_must_be_consecutive(t: Trial) -> None:
    every_other = "echo >>/tmp/count; exit $(( $(wc -l </tmp/count) % 2 ))"
    t.start_ready(container(livenessProbe=_probe(exec={"command": ["sh", "-c", every_other]}, failureThreshold=2)))
    t.sh("until [ $(cat /tmp/count | wc -l) -ge 4 ]; do sleep 0.5; done")
    t.note_status(t.pod())


@case
def success_threshold(t: Trial) -> None:
    t.start_ready(container(readinessProbe=_probe(exec={"command": ["sh", "-c", "echo >>/tmp/n"]}, successThreshold=3)))
    t.note("probed three times", int(t.sh("wc -l </tmp/n")) >= 3)


@paced(Pace.WAITS)
def initial_delay(t: Trial) -> None:
    t.start(container(readinessProbe=_probe(exec={"command": ["true"]}, initialDelaySeconds=3600)))
    t.wait_container(lambda status: status["started"], "started")
    holds(lambda: not container_status(t.pod())["ready"], "the container is unready", 5)
    t.note_status(t.pod())

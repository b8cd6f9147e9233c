"""exec, attach, cp and port-forward, through kubectl on both its transports and through bare WebSockets."""

import base64
import hashlib
import json
import os
import pty
import random
import re
import select
import signal
import subprocess
import termios
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.request import urlopen

from websockets.sync.client import ClientConnection

from harness import Daemon, container, scratch
from harness.waiting import TIMEOUT
from parity import channels
from parity.catalogue import case
from parity.channels import RESIZE, RESULT, STDERR, STDIN, STDOUT, V4
from parity.trial import POD, WEB_SERVER, Trial

_TRANSPORTS = {
    name: {"KUBECTL_REMOTE_COMMAND_WEBSOCKETS": enabled, "KUBECTL_PORT_FORWARD_WEBSOCKETS": enabled}
    for name, enabled in {"websocket": "true", "spdy": "false"}.items()
}
_SERVING = {"tcpSocket": {"port": 8080}, "periodSeconds": 1}


def _open(t: Trial, action: str, protocol: str = V4, **query: object) -> ClientConnection:
    return channels.through_api_server(t.cluster, t.api.path("pods", f"{POD}/{action}", **query), protocol)


def _outcome(session: ClientConnection) -> dict[str, object]:
    received = channels.drain(session)
    result = json.loads(received[RESULT])
    verdict = {key: result.get(key) for key in ("status", "reason", "details")}
    return {"stdout": received[STDOUT].decode(), "stderr": received[STDERR].decode(), "result": verdict}


@case
def exec_output_and_exit_code(t: Trial) -> None:
    t.start_ready()
    for name, env in _TRANSPORTS.items():
        t.note_kubectl(name, "exec", POD, "--", "sh", "-c", "echo out; echo err >&2; exit 3", env=env)


@case
def exec_input_ends(t: Trial) -> None:
    t.start_ready()
    for name, env in _TRANSPORTS.items():
        t.note_kubectl(name, "exec", "-i", POD, "--", "sh", "-c", "tac; echo ended", stdin="α\nβ\n", env=env)


@case
def exec_arguments_and_context(t: Trial) -> None:
    main = container(env=[{"name": "MINE", "value": "x"}], workingDir="/etc", securityContext={"runAsUser": 1000})
    t.start_ready(main, securityContext={"supplementalGroups": [7]})
    t.note("context", t.sh("echo $MINE; pwd; id -u; id -G"))
    t.note_kubectl("arguments", "exec", POD, "--", "printf", "[%s]", "a b", "", "&?=%20+ü", "$(MINE)")


@case
def exec_failures(t: Trial) -> None:
    t.start(container(), container("true", name="ended"), restartPolicy="Never")
    t.wait_running()
    t.wait_container(lambda status: "terminated" in status["state"], "ended", "ended")
    missing = t.kubectl("exec", POD, "-c", "main", "--", "/no/such/program", check=False)
    t.note("no such program", {"failed": missing.returncode != 0, "named": "/no/such/program" in missing.stderr})
    t.note_kubectl("ended container", "exec", POD, "-c", "ended", "--", "true")
    t.note_kubectl("killed", "exec", POD, "-c", "main", "--", "sh", "-c", "kill -9 $$")


@case
def exec_output_to_a_slow_reader(t: Trial) -> None:
    t.start_ready()
    kubectl = t.kubectl_command("exec", POD, "--", "head", "-c", "20000000", "/dev/zero")
    counted = subprocess.run(
        ["sh", "-c", '"$@" | (sleep 3; wc -c)', "-", *kubectl], capture_output=True, timeout=TIMEOUT
    )
    t.note("bytes", int(counted.stdout))


@case
def copy_in_and_out(t: Trial) -> None:
    t.start_ready()
    folder = scratch("cp")
    (folder / "sent").write_bytes(data := random.Random(1).randbytes(3_000_000))
    for name, env in _TRANSPORTS.items():
        t.kubectl("cp", folder / "sent", f"{POD}:/tmp/{name}", env=env)
        t.kubectl("cp", f"{POD}:/tmp/{name}", folder / name, env=env)
        arrived = t.sh(f"sha256sum /tmp/{name}").startswith(hashlib.sha256(data).hexdigest())
        t.note(name, {"in": arrived, "out": (folder / name).read_bytes() == data})


@contextmanager
def _on_terminal(command: list[str], env: dict[str, str]) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (30, 100))
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=os.environ | env) as process:
        os.close(theirs)
        try:
            yield process, ours
        finally:
            process.kill()
            os.close(ours)


def _expect(terminal: int, text: str) -> str:
    seen = ""
    while text not in seen:
        if not select.select([terminal], [], [], TIMEOUT)[0]:
            raise TimeoutError(f"the terminal showed {seen!r} and no {text!r}")
        seen += os.read(terminal, 4096).decode()
    return seen


def _await_size(size: str) -> str:
    return f'until [ "$(stty size 2>/dev/null)" = "{size}" ]; do sleep 0.3; done; echo "is {size}"'


@case
def exec_on_a_terminal_with_resize(t: Trial) -> None:
    t.start_ready()
    script = f"{_await_size('30 100')}; {_await_size('50 132')}; read word; echo got $word on $TERM; exit 4"
    for name, env in _TRANSPORTS.items():
        with _on_terminal(t.kubectl_command("exec", "-it", POD, "--", "sh", "-c", script), env) as (kubectl, terminal):
            seen = _expect(terminal, "is 30 100\r\n")
            termios.tcsetwinsize(terminal, (50, 132))
            kubectl.send_signal(signal.SIGWINCH)
            seen += _expect(terminal, "is 50 132\r\n")
            os.write(terminal, b"typed\r")
            seen += _expect(terminal, "exit code 4")
            t.note(name, {"screen": seen.splitlines(), "exit": kubectl.wait(TIMEOUT)})


@case
def exec_with_both_tty_and_stderr(t: Trial) -> None:
    t.start_ready()
    for protocol in (V4, channels.V5):
        command = ["sh", "-c", "echo err >&2; sleep 1"]
        with _open(t, "exec", protocol, tty=1, stdin=1, stdout=1, stderr=1, command=command) as session:
            t.note(protocol, _outcome(session))


@case
def exec_over_a_bare_websocket(t: Trial) -> None:
    t.start_ready()
    command = ["sh", "-c", "read line; echo $line; echo err >&2; exit 3"]
    with _open(t, "exec", stdin=1, stdout=1, stderr=1, command=command) as session:
        t.note("greeting", list(session.recv(TIMEOUT, decode=False)))
        session.send(bytes([STDIN]) + b"hello\n")
        t.note("plain", _outcome(session))
    with _open(
        t, "exec", tty=1, stdin=1, stdout=1, command=["sh", "-c", f"{_await_size('40 90')}; sleep 1"]
    ) as session:
        session.send(bytes([RESIZE]) + b'{"Width":90,"Height":40}')
        t.note("resized", _outcome(session))


@case
def exec_over_older_websocket_protocols(t: Trial) -> None:
    t.start_ready()
    with _open(t, "exec", "v4.base64.channel.k8s.io", stdout=1, command=["echo", "hi"]) as session:
        decoded = [(message[:1].decode(), base64.b64decode(message[1:])) for message in channels.messages(session)]
        t.note("base64", b"".join(data for channel, data in decoded if channel == "1").decode())
    with _open(t, "exec", "channel.k8s.io", stdout=1, command=["true"]) as session:
        t.note("first version on success", channels.drain(session)[RESULT].decode())


@case
def attach_until_input_ends(t: Trial) -> None:
    script = "while read line; do echo got $line; done; echo bye >&2; sleep 1"
    for name, env in _TRANSPORTS.items():
        t.start_ready(container(script, stdin=True, stdinOnce=True), name=name, restartPolicy="Never")
        result = t.kubectl("attach", "-i", "--quiet", name, stdin="one\ntwo\n", env=env, check=False)
        phase = t.wait_end(name)["status"]["phase"]
        t.note(name, {"exit": result.returncode, "phase": phase, "log": sorted(t.lines(name))})


@case
def attach_twice_and_leave_it_running(t: Trial) -> None:
    t.start_ready(container("while read line; do echo got $line; done", stdin=True))
    for word in ("one", "two"):
        with _open(t, "attach", stdin=1, stdout=1) as session:
            session.send(bytes([STDIN]) + f"{word}\n".encode())
            t.note(word, channels.read_until(session, STDOUT, b"\n").decode())
    t.note_status(t.pod())


@case
def attach_together_until_it_ends(t: Trial) -> None:
    script = "while read line; do echo got $line; [ $line != last ] || break; done"
    t.start_ready(container(script, stdin=True), restartPolicy="Never")
    with _open(t, "attach", stdin=1, stdout=1) as first:
        first.send(bytes([STDIN]) + b"one\n")
        t.note("alone", channels.read_until(first, STDOUT, b"\n").decode())
        with _open(t, "attach", stdin=1, stdout=1) as second:
            second.send(bytes([STDIN]) + b"last\n")
            t.note("together", [channels.read_until(each, STDOUT, b"\n").decode() for each in (first, second)])
    t.note("phase", t.wait_end()["status"]["phase"])


@case
def attach_to_a_terminal(t: Trial) -> None:
    t.start_ready(container(f"read word; {_await_size('40 90')}; sleep 9999", stdin=True, tty=True))
    with _open(t, "attach", channels.V5, stdin=1, stdout=1, tty=1) as session:
        session.send(bytes([RESIZE]) + b'{"Width":90,"Height":40}')
        session.send(bytes([STDIN]) + b"typed\r")
        t.note("screen", channels.read_until(session, STDOUT, b"90\r\n").decode())


@contextmanager
def _forward(t: Trial, port: int, env: dict[str, str]) -> Iterator[tuple[Daemon, Callable[[str], bytes]]]:
    command = t.kubectl_command("port-forward", "--address=127.0.0.1", POD, f":{port}")
    with Daemon("port-forward", command, env, quiet=True) as kubectl:
        kubectl.wait_log("->")
        address = re.findall(r"127\.0\.0\.1:\d+", kubectl.log())[0]
        yield kubectl, lambda path: bytes(urlopen(f"http://{address}/{path}", timeout=TIMEOUT).read())


@case
def port_forward(t: Trial) -> None:
    t.start_ready(container(f"seq 500000 >/tmp/big; {WEB_SERVER}", readinessProbe=_SERVING))
    for name, env in _TRANSPORTS.items():
        with _forward(t, 8080, env) as (_, fetch), ThreadPoolExecutor(4) as pool:
            t.note(name, {"small": fetch("").decode(), "large": [len(body) for body in pool.map(fetch, ["big"] * 4)]})


@case
def port_forward_to_a_loopback_listener(t: Trial) -> None:
    t.start_ready(container("echo local >/tmp/index.html; httpd -p 127.0.0.1:8080 -h /tmp; echo up; sleep 9999"))
    t.wait_output("up")
    with _forward(t, 8080, _TRANSPORTS["websocket"]) as (_, fetch):
        t.note("fetched", fetch("").decode())


@case
def port_forward_to_a_closed_port(t: Trial) -> None:
    t.start_ready()
    with _forward(t, 8080, _TRANSPORTS["websocket"]) as (kubectl, fetch):
        try:
            t.note("fetched", fetch("").decode())
        except OSError:
            t.note("kubectl", {"exit": kubectl.process.wait(TIMEOUT), "says refused": "refused" in kubectl.log()})


@case
def port_forward_over_a_bare_websocket(t: Trial) -> None:
    t.start_ready(container(WEB_SERVER, readinessProbe=_SERVING))
    with _open(t, "portforward", ports=8080) as session:
        t.note("greetings", [list(session.recv(TIMEOUT, decode=False)) for _ in range(2)])
        session.send(b"\0GET / HTTP/1.0\r\n\r\n")
        t.note("status line", channels.read_until(session, 0, b"served").decode().splitlines()[0])

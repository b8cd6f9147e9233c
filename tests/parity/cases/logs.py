"""`kubectl logs` and each of its options."""

import hashlib
import statistics
import subprocess
from datetime import UTC, datetime

from harness import ApiError, container
from harness.waiting import TIMEOUT
from parity import channels
from parity.catalogue import case
from parity.trial import HOLD, POD, SHARED, Trial, on_attempts


def _refusal(t: Trial, **options: object) -> object:
    try:
        return t.logs(POD, **options)
    except ApiError as error:
        return error.status


@case
def both_streams(t: Trial) -> None:
    t.run(container("echo out; sleep 1; echo err >&2; sleep 1; printf 'crlf\\r\\n\\nü\\tno newline'"))
    t.note("log", t.logs(POD))


@case
def empty(t: Trial) -> None:
    t.run(container("true"))
    t.note_kubectl("logs", "logs", POD)
    t.note_kubectl("follow", "logs", "--follow", POD)


@case
def tail_and_limit(t: Trial) -> None:
    t.run(container("seq 101 110"))
    for lines in (0, 1, 3, 99):
        t.note(f"tail {lines}", t.logs(POD, tailLines=lines))
    t.note("limit", t.logs(POD, limitBytes=6))
    t.note("both", t.logs(POD, tailLines=2, limitBytes=5))
    t.note("follow to the limit", t.logs(POD, follow="true", limitBytes=9))


@case
def tail_of_a_busy_container(t: Trial) -> None:
    t.start_ready(container("for n in $(seq 1500); do echo line; usleep 2000; done; exec sleep 9999"))
    t.wait_output("line")
    # A kubelet reads on to the end of the file, so it too can give a line more. The usual answer is what counts.
    t.note("lines", statistics.mode(len(t.lines(tailLines=1)) for _ in range(15)))


@case
def over_a_websocket(t: Trial) -> None:
    t.start_ready(container("echo alive; exec sleep 9999"))
    t.wait_output("alive")
    with channels.through_api_server(t.cluster, t.api.path("pods", f"{POD}/log"), "binary.k8s.io") as session:
        t.note("log", b"".join(channels.messages(session)).decode())


@case
def timestamps(t: Trial) -> None:
    t.run(container("echo one; echo; echo two"))
    t.note("all", t.lines(timestamps="true"))
    t.note("tail", t.lines(timestamps="true", tailLines=1))


@case
def since(t: Trial) -> None:
    t.start_ready(container(f"echo early; {HOLD}; echo late"), restartPolicy="Never")
    t.wait_output("early")
    t.sh("sleep 1.5")
    between = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    t.release()
    t.wait_end()
    t.note("time", t.lines(sinceTime=between))
    t.note("future", t.lines(sinceTime="2099-01-01T00:00:00Z"))
    t.note("an hour", t.lines(sinceSeconds=3600))


@case
def follow_ends_with_the_container(t: Trial) -> None:
    t.start_ready(container(f"echo skipped; echo before; {HOLD}; echo after"), restartPolicy="Never")
    t.wait_output("before")
    command = t.kubectl_command("logs", "--follow", "--tail=1", f"--request-timeout={TIMEOUT}s", POD)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as reader:
        assert reader.stdout
        t.note("at once", reader.stdout.readline())
        t.release()
        t.note("later", reader.stdout.read())
    t.note("exit", reader.returncode)


@case
def previous(t: Trial) -> None:
    t.start_ready(on_attempts(f"echo first; {HOLD}; exit 1", "echo second; exec sleep 9999"), volumes=[SHARED])
    t.note_kubectl("before a restart", "logs", "--previous", POD)
    t.release()
    t.wait_running(restarts=1)
    t.wait_output("second")
    t.note("after", {"current": t.lines(), "previous": t.lines(previous="true")})


@case
def long_lines_and_many(t: Trial) -> None:
    t.start_ready(container("seq 20000; head -c 100000 /dev/zero | tr '\\0' x; echo; echo end; exec sleep 9999"))
    t.wait_output("end\n")
    log = t.logs(POD)
    t.note("whole", [len(log), hashlib.sha256(log.encode()).hexdigest()])
    t.note("timestamped lines", [len(line.partition(" ")[2]) for line in t.lines(timestamps="true")[-3:]])


@case
def terminal(t: Trial) -> None:
    t.run(container("tty >/dev/null && echo terminal; echo err >&2", tty=True, stdin=True))
    t.note("log", t.logs(POD))


@case
def all_containers(t: Trial) -> None:
    t.run(container("echo a", name="a"), container("echo b", name="b"), initContainers=[container("echo i", name="i")])
    t.note("lines", sorted(t.kubectl("logs", "--all-containers", "--prefix", POD).stdout.splitlines()))
    t.note("unknown container", _refusal(t, container="absent"))


@case
def before_the_container_exists(t: Trial) -> None:
    t.start(container(envFrom=[{"secretRef": {"name": "absent"}}]))
    t.wait_waiting("CreateContainerConfigError")
    t.note_kubectl("logs", "logs", POD)

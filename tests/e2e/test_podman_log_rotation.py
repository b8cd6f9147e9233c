"""Logs at their size limit on Podman. A kubelet rotates by the clock, so these cannot be parity cases."""

import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import pytest

from harness import BUSYBOX, DAVIT, container, container_status, pod, uid, wait_for

LIMIT = 1 << 20
# With Podman's prefix on each line, this many take 0.6 of the limit.
BURST = 12_000
# Prints the numbers that `write` asks for, and fails after the last.
WRITER = "mkfifo /tmp/in; echo 0; while read a b last </tmp/in; do seq $a $b; [ -z $last ] || exit 1; done"


@pytest.fixture(scope="module")
def small(module_davit, each_podman):
    return module_davit("podman", {"socket": each_podman.socket, "log-size-mib": "1"})


def burst(index):
    return range(index * BURST + 1, (index + 1) * BURST + 1)


def write(podman, created, numbers, last=False):
    prefix = f"davit_{uid(created)}_0_{created['spec']['containers'][0]['name']}"
    order = f"echo {numbers[0]} {numbers[-1]} {'last' if last else ''} >/tmp/in"
    podman.cli("exec", "--detach", f"{prefix}_0", "sh", "-c", order)


def numbers_in(text):
    return [int(line) for line in text.split()]


def expect(process, numbers):
    for number in numbers:
        assert process.stdout.readline().split()[-1:] == [str(number)]


def start(stack, command, **options):
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options))
    stack.callback(process.kill)
    return process


def log_folder(podman, created):
    disk = Path(podman.get(f"volumes/davit_{uid(created)}_0/json")["Mountpoint"])
    return next(disk.glob("instances/*_0"))


def test_followers_see_each_line_once_while_the_disk_stays_bounded(ns, small, each_podman):
    writer = container(WRITER, terminationMessagePolicy="FallbackToLogsOnError")
    created = ns.create(pod("p", small.node, writer, restartPolicy="Never"))
    ns.wait_ready("p")
    wait_for(lambda: ns.logs("p"), "the first line")
    with ExitStack() as stack:
        follow = ns.kubectl_command("logs", "--follow", "--request-timeout=120s", "p")
        followers = [start(stack, follow + options) for options in ([], ["--tail=1", "--timestamps"])]
        for follower in followers:
            expect(follower, [0])
        for index in range(6):
            write(each_podman, created, burst(index))
            for follower in followers:
                expect(follower, burst(index))
        sizes = {file.stat().st_ino: file.stat().st_size for file in log_folder(each_podman, created).glob("log*")}
        assert len(sizes) == 2 and max(sizes.values()) <= LIMIT

        # This burst passes the limit as the container ends, and the pod is put away before its followers read on.
        write(each_podman, created, burst(6), last=True)
        ended = container_status(ns.wait_phase("p", "Failed"))["state"]["terminated"]
        wait_for(lambda: not [it for it in each_podman.pods() if uid(created) in it["Name"]], "the pod to be put away")
        for follower in followers:
            expect(follower, burst(6))
            assert (follower.stdout.read(), follower.wait()) == ("", 0)
    assert numbers_in(ended["message"]) == list(burst(6)[-80:])
    kept = numbers_in(ns.logs("p"))
    assert 80 < len(kept) < BURST and kept == list(burst(6)[-len(kept) :])


def test_the_newest_lines_are_kept_for_every_way_of_reading(ns, small, each_podman):
    created = ns.create(pod("p", small.node, container(WRITER)))
    ns.wait_ready("p")
    wait_for(lambda: ns.logs("p"), "the first line")
    flood = range(1, 9 * BURST + 1)
    write(each_podman, created, flood)
    wait_for(lambda: ns.logs("p", tailLines=2) == f"{flood[-2]}\n{flood[-1]}\n", "the flood to end")
    assert sum(file.stat().st_size for file in log_folder(each_podman, created).iterdir()) <= LIMIT
    kept = numbers_in(ns.logs("p"))
    assert kept == list(flood[-len(kept) :]) == numbers_in(ns.logs("p", tailLines=len(flood)))

    def second():
        return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    flooded = second()
    since = wait_for(lambda: second() > flooded and second(), "the next second")
    write(each_podman, created, range(1, 4), last=True)
    wait_for(lambda: container_status(ns.pod("p"))["restartCount"] == 1, "a restart")
    assert numbers_in(ns.logs("p", previous="true")) == [*kept, 1, 2, 3]
    assert numbers_in(ns.logs("p", previous="true", sinceTime=since)) == [1, 2, 3]


def test_submit_finds_its_place_in_a_rotated_log_after_the_node_restarts(ns, small, each_podman):
    where = ["--kubeconfig", str(ns.cluster.kubeconfig), "--namespace", ns.name, "--node", small.node]
    with ExitStack() as stack:
        submit = start(stack, [str(DAVIT), "submit", *where, "--image", BUSYBOX, "--", "sh", "-c", WRITER])
        expect(submit, [0])
        (created,) = ns.pods()
        for index in range(2):
            write(each_podman, created, burst(index))
            expect(submit, burst(index))
        small.restart()
        write(each_podman, created, burst(2), last=True)
        assert (numbers_in(submit.stdout.read()), submit.wait()) == (list(burst(2)), 1)

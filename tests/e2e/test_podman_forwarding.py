"""What a port-forward on Podman does beyond the parity suite's kubelet, whose containerd passes on no half-close."""

import hashlib
import random
import re
import socket
from pathlib import Path

from harness import Daemon, container, images, pod, uid, wait_for
from harness.waiting import TIMEOUT

DIGEST, ENDLESS = 8080, 8081
PAST_THE_RELAYS_PATIENCE = 40 << 20


def test_a_half_close_reaches_a_server_on_ipv6_and_the_relay_ends_when_its_user_leaves(ns, davit, each_podman):
    each_podman.load(images.without_shell())
    node = davit("podman", {"socket": each_podman.socket}).node
    programs = {DIGEST: "/sha256sum", ENDLESS: "/cat /dev/zero"}
    commands = {
        f"on-{port}": ["/server", "-d", "-d", f"TCP6-LISTEN:{port},bind=[::1],fork", f"EXEC:{program},nofork"]
        for port, program in programs.items()
    }
    servers = (container(name=name, image=images.NO_SHELL, command=command) for name, command in commands.items())
    created = ns.create(pod("p", node, *servers))
    ns.wait_ready("p")
    wait_for(lambda: all("listening on" in ns.logs("p", container=name) for name in commands))
    infra = each_podman.get(f"containers/davit_{uid(created)}_0_infra/json")["State"]["Pid"]

    def helper_processes():
        return len(list(Path(f"/proc/{infra}/root/proc").glob("[0-9]*")))

    written = []

    def is_output_backed_up():
        written.append([io.read_text() for io in Path(f"/proc/{infra}/root/proc").glob("[0-9]*/io")])
        return written[-2:-1] == written[-1:]

    at_rest = helper_processes()
    command = ns.kubectl_command("port-forward", "--address=127.0.0.1", "p", f":{DIGEST}", f":{ENDLESS}")
    with Daemon("port-forward", command) as kubectl:
        kubectl.wait_log(f"-> {ENDLESS}")
        digest, endless = (("127.0.0.1", int(port)) for port in re.findall(r":(\d+) ->", kubectl.log()))
        data = random.Random(1).randbytes(4 << 20)
        with socket.create_connection(digest, TIMEOUT) as connection, connection.makefile() as answer:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            assert answer.read() == f"{hashlib.sha256(data).hexdigest()}  -\n"
        wait_for(lambda: helper_processes() == at_rest, "the first relay to end")

        with socket.create_connection(endless, TIMEOUT) as connection, connection.makefile("rb") as zeros:
            assert zeros.read(PAST_THE_RELAYS_PATIENCE) == bytes(PAST_THE_RELAYS_PATIENCE)
            assert helper_processes() == at_rest + 2
            wait_for(is_output_backed_up, "conmon to block, after which it may miss the end of the input")
            kubectl.kill()
    wait_for(lambda: helper_processes() == at_rest, "the relay to end although the server still writes")

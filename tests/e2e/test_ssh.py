"""SSH endpoints, against OpenSSH. Every server, agent and socket here is the test's own."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import yaml

from harness import DAVIT, ROOT, Daemon, free_port, run, scratch, unique, wait_for
from harness.configured import replace
from harness.proxy import SilenceableRelay
from harness.sshd import Account, Sshd, certify, fingerprint, make_key, public
from isolation.fleet import Fleet, reaching, request, rogue

PASSPHRASE = "correct horse battery"
SHELLS = ("sh", "bash", "zsh", "tcsh")
MIB = 1 << 20
# 32 bytes.
PATTERN = "abcdefghijklmnopqrstuvwxyz01234\n"
ROGUE = ROOT / "target/test-guests/rogue.wasm"


def step(action, subject, endpoint="main", **more):
    return {"ssh": {"endpoint": endpoint, action: subject, **more}}


def script(text, endpoint="main", action="run", **more):
    return step(action, ["sh", "-c", text], endpoint, **more)


def ended(stdout="", stderr="", code=0):
    return {"code": code, "stdout": stdout, "stderr": stderr}


def written(path, text, encoding="utf-8"):
    path.write_text(text, encoding=encoding, newline="")
    return path


def untidy(path, text, encoding="utf-8-sig"):
    """As it might be after a stay on Windows and in an email."""
    return written(path, "\r\n" + "".join(f" {line}\t\r\n" for line in text.splitlines()), encoding)


@pytest.fixture(scope="module")
def site():
    folder, account = scratch("ssh"), Account()
    key, authority = make_key(folder / "key"), make_key(folder / "authority")
    host_keys = tuple(make_key(folder / f"host-{kind}", kind) for kind in ("ed25519", "ecdsa", "rsa"))
    certified = make_key(folder / "host-certified")
    with ExitStack() as stack:

        def server(*config, host_keys=host_keys[:1]):
            sshd = stack.enter_context(Sshd(account, *config, host_keys=host_keys))
            sshd.authorise(key)
            return sshd

        def grant(sshd, origin=None, **parameters):
            """Underscores stand for hyphens, and None leaves a parameter out."""
            parameters = {"identity_file": key, "known_hosts": sshd.known_hosts, **parameters}
            credential = {name.replace("_", "-"): str(value) for name, value in parameters.items() if value}
            return {"origin": origin or sshd.origin(), "credential": {"kind": "ssh", **credential}}

        yield SimpleNamespace(
            folder=folder,
            account=account,
            key=key,
            authority=authority,
            host_keys=host_keys,
            stack=stack,
            server=server,
            grant=grant,
            main=server(),
            varied=server(f"TrustedUserCAKeys {authority}.pub", "MaxStartups 100", host_keys=host_keys),
            certified=server(
                f"HostCertificate {certify(certified, authority, '127.0.0.1', '-h')}", host_keys=(certified,)
            ),
            counted=server(),
            narrow=server("MaxSessions 3"),
            strict=server(),
            two_factor=server("AuthenticationMethods publickey,password"),
        )


def start_agent(site, *keys):
    socket = site.folder / unique("agent")
    site.stack.enter_context(Daemon("ssh-agent", ["ssh-agent", "-D", "-a", socket])).wait_until(socket.exists, "it")
    run("ssh-add", *keys, env={"SSH_AUTH_SOCK": socket})
    return socket


def start_master(site, sshd, socket):
    options = ["-F/dev/null", "-MN", "-S", socket, "-i", site.key, f"-oUserKnownHostsFile={sshd.known_hosts}"]
    master = Daemon("ssh-master", ["ssh", *options, sshd.origin()])
    master.wait_until(socket.exists, "its socket")
    return master


@pytest.fixture(scope="module")
def ways_in(site):
    """Grants that must all work, by name."""
    folder, sshd, grant = site.folder, site.varied, site.grant
    ecdsa, rsa = make_key(folder / "ecdsa", "ecdsa"), make_key(folder / "rsa", "rsa", "-b2048", "-mPEM")
    locked = make_key(folder / "locked", "ed25519", "-a1", passphrase=PASSPHRASE)
    sshd.authorise(ecdsa, rsa, locked)
    # Only their certificates admit these.
    signed, signed_rsa = make_key(folder / "signed"), make_key(folder / "signed-rsa", "rsa", "-b2048")
    certify(signed_rsa, site.authority, site.account.name)
    certificate = certify(signed, site.authority, site.account.name).read_text()
    hashed = written(folder / "hashed", sshd.entry())
    run("ssh-keygen", "-H", "-f", hashed)
    hosts = sshd.entry() + site.certified.entry() + site.two_factor.entry()
    trusting = written(folder / "trusting", f"@cert-authority [127.0.0.?]:* {public(site.authority)}")
    return {
        "ecdsa": grant(
            sshd, identity_file=ecdsa, known_hosts=written(folder / "k1", sshd.entry(key=site.host_keys[1]))
        ),
        "rsa": grant(sshd, identity_file=rsa, known_hosts=written(folder / "k2", sshd.entry(key=site.host_keys[2]))),
        "passphrase": grant(
            sshd, identity_file=locked, passphrase_file=written(folder / "phrase", PASSPHRASE + "\r\n")
        ),
        "certificate-beside-key": grant(sshd, identity_file=signed_rsa),
        "untidy-files": grant(
            sshd,
            identity_file=untidy(folder / "untidy-key", signed.read_text()),
            certificate_file=untidy(folder / "untidy-certificate", certificate),
            known_hosts=untidy(folder / "untidy-hosts", sshd.entry(), "utf-16"),
        ),
        "agent": grant(sshd, identity_file=None, agent_socket=start_agent(site, site.authority, rsa)),
        "certificate-in-agent": grant(sshd, identity_file=None, agent_socket=start_agent(site, signed)),
        "agent-of-environment": grant(sshd, identity_file=None),
        "hashed": grant(sshd, known_hosts=hashed),
        "home": grant(sshd, identity_file="~/key", known_hosts=None),
        "host-certificate": grant(site.certified, known_hosts=trusting),
        "two-jumps": grant(
            sshd, jump=f"{site.certified.origin()}, {sshd.origin()}", known_hosts=written(folder / "k3", hosts)
        ),
    }


@pytest.fixture(scope="module")
def refusals(site, ways_in):
    """Grants that must not work, by name, each with the error's kind and parts of its message."""
    folder, sshd, grant = site.folder, site.varied, site.grant
    shown, other = fingerprint(site.host_keys[0]), sshd.entry(key=site.key)
    expired = make_key(folder / "expired")
    certify(expired, site.authority, site.account.name, "-V-2d:-1d")
    revoked = f"@cert-authority * {public(site.authority)}@revoked * {public(site.authority)}"
    elsewhere = f"ssh://{site.account.name}@localhost:{site.certified.port}"
    trusting = written(folder / "trusting-all", f"@cert-authority * {public(site.authority)}")
    return {
        "unknown": (grant(sshd, known_hosts=folder / "absent"), "Denied", "is unknown", shown),
        "changed": (grant(sshd, known_hosts=written(folder / "k4", other)), "Denied", "has changed", shown),
        "revoked": (grant(site.certified, known_hosts=written(folder / "k5", revoked)), "Denied", "revoked by line 2"),
        "other-name": (grant(site.certified, elsewhere, known_hosts=trusting), "Denied", "is for other hosts"),
        "unknown-jump": (grant(sshd, jump=site.certified.origin()), "Denied", f"{site.certified.port} is unknown"),
        "expired": (grant(sshd, identity_file=expired), "Denied", "expired certificate", fingerprint(expired)),
        "two-factor": (grant(site.two_factor), "Denied", "second factor", "control-socket"),
        "locked": (grant(sshd, identity_file=folder / "locked"), "Denied", "set passphrase-file"),
        "wrong-passphrase": (
            grant(sshd, identity_file=folder / "locked", passphrase_file=written(folder / "wrong", "no such words")),
            "Denied",
            "does not open",
        ),
        "public-key": (grant(sshd, identity_file=f"{site.key}.pub"), "Denied", "is a public key"),
        "closed-port": (grant(sshd, sshd.origin(free_port())), "Unavailable", "Connection refused"),
        "no-master": (grant(sshd, control_socket=folder / "no-master"), "Unavailable", "ssh -M -S"),
    }


@pytest.fixture(scope="module")
def fleet(cluster, site, ways_in, refusals):
    folder, grant = site.folder, site.grant
    (folder / ".ssh").mkdir()
    shutil.copy(site.varied.known_hosts, folder / ".ssh/known_hosts")
    site.relay = site.stack.enter_context(SilenceableRelay(site.main.port))
    relayed = written(folder / "relayed", site.main.entry(site.relay.port))
    site.stack.enter_context(start_master(site, site.main, folder / "master"))
    counted = grant(site.counted, max_sessions=4)
    tables = {
        "main": reaching(
            main=grant(site.main),
            borrowed=grant(site.main, control_socket=folder / "master", identity_file=folder / "absent"),
            fragile=grant(site.main, control_socket=folder / "fragile-master"),
            relayed=grant(site.main, site.main.origin(site.relay.port), known_hosts=relayed),
            counted=counted,
            narrow=grant(site.narrow),
            strict=grant(site.strict, identity_file=make_key(folder / "stranger")),
            web={"origin": f"http://127.0.0.1:{free_port()}"},
            **{shell: grant(site.varied, site.varied.origin(account=Account(shell))) for shell in SHELLS},
        ),
        "doors": reaching(counted=counted, **ways_in, **{name: case[0] for name, case in refusals.items()}),
    }
    with Fleet(cluster, tables, env={"HOME": folder, "SSH_AUTH_SOCK": start_agent(site, site.key)}) as started:
        started.wait_ready()
        yield started
        assert not any(secret in started.log() for secret in (PASSPHRASE, "no such words", "PRIVATE KEY"))


@pytest.fixture
def steps(fleet, module_ns):
    return lambda *steps, node="main": fleet.steps(module_ns, node, *steps)


both_routes = pytest.mark.parametrize("endpoint", ["main", "borrowed"])


@both_routes
def test_a_command_gives_its_output_and_its_end(site, steps, endpoint):
    answers = steps(
        script("cat; echo oops >&2; exit 3", endpoint, data="input"),
        script("cat; id -un; echo oops >&2; exit 255", endpoint, "spawn", data="input "),
        step("run", ["exec", "sh", "-c", "kill -9 $$"], endpoint),
        script("seq 100000 >&2", endpoint),
        step("run", ["true"], endpoint, data=PATTERN, times=4 * MIB // 32),
    )()
    assert answers[:3] == [
        ended("input", "oops\n", 3),
        ended(f"input {site.account.name}\n", "oops\n", 255),
        ended(code=None),
    ]
    assert len(answers[3]["stderr"]) == 65536
    assert answers[3]["stderr"].endswith("\n99999\n100000\n")
    assert answers[4] == ended()


def test_words_stay_text_in_every_login_shell(steps):
    words = [
        "",
        " ",
        "it's",
        '"q"',
        "$(touch x)",
        "`id`",
        "$HOME",
        "a!b !!",
        "\\",
        "\\n",
        "*",
        "~",
        "#",
        ";&|<>",
        "é\t\r",
    ]
    lists = [words, [*words, "two\nlines\n", "\\\n", "\n#SBATCH -x\n"]]
    answers = steps(*(step("run", ["printf", "%s\\0", *it], shell) for shell in SHELLS for it in lists))()
    assert answers == [ended("".join(f"{word}\0" for word in it)) for it in lists] * len(SHELLS)


@both_routes
def test_large_input_and_output_arrive_whole(steps, endpoint):
    most = {"data": PATTERN, "times": 32 * MIB // 32}
    ran, streamed, too_much = steps(
        step("run", ["cat"], endpoint, **most),
        step("spawn", ["cat"], endpoint, data=PATTERN, times=8 * MIB // 32),
        step("run", ["yes"], endpoint),
    )()
    assert ran == ended({"bytes": 32 * MIB, "is_data": True})
    assert streamed == ended({"bytes": 8 * MIB, "is_data": True})
    assert too_much["error"] == "UnknownOutcome"
    assert "limits.response_mib" in too_much["message"]


@both_routes
def test_files_are_replaced_whole_and_read_back(site, steps, endpoint):
    folder, large = site.account.home / endpoint, {"data": PATTERN, "times": 5 * MIB // 32 + 1}
    name = f"{endpoint}/it's $(a) file"
    answers = steps(
        step("run", ["mkdir", endpoint], endpoint),
        step("write", [name, 0o600], endpoint, data="old"),
        step("write", [name, 0o766], endpoint, **large),
        step("read", name, endpoint, data=PATTERN),
        step("write", [f"{folder}/empty", 0o400], endpoint),
        step("read", f"{folder}/empty", endpoint),
        step("read", f"{folder}/absent", endpoint),
    )()
    whole = {"content": {"bytes": 5 * MIB + 32, "is_data": True}}
    assert answers[1:] == [{}, {}, whole, {}, {"content": ""}, {"content": None}]
    assert {file.name: file.stat().st_mode & 0o7777 for file in folder.iterdir()} == {
        "it's $(a) file": 0o766,
        "empty": 0o400,
    }


def test_a_file_that_cannot_be_stored_says_why_and_leaves_the_old_one(site, steps):
    small = site.account.home / "small"
    run("mount", "--mkdir", "-t", "tmpfs", "-o", "size=64k", "tmpfs", small)
    site.stack.callback(run, "umount", "--lazy", small)
    _, full, *others = steps(
        step("write", ["small/file", 0o600], data="old"),
        step("write", ["small/file", 0o600], data=PATTERN, times=MIB // 32),
        step("write", ["absent/file", 0o600]),
        step("write", ["/etc/not-mine", 0o600]),
        step("read", "small"),
        step("read", str(site.key)),
    )()
    assert full["error"] == "NoCapacity"
    assert "writing small/file" in full["message"]
    assert "quota is full" in full["message"]
    assert [answer["error"] for answer in others] == ["Invalid", "Denied", "Invalid", "Denied"]
    assert {file.name: file.read_text() for file in small.iterdir()} == {"file": "old"}


def test_every_way_of_signing_in_works(steps, ways_in):
    answers = steps(*(step("run", ["echo", name], name) for name in ways_in), node="doors")()
    assert answers == [ended(f"{name}\n") for name in ways_in]


def test_each_refusal_names_its_cause(site, steps, refusals):
    logins = site.varied.logins()
    answers = steps(*(step("run", ["true"], name) for name in refusals), node="doors")()
    for answer, (name, (_, kind, *parts)) in zip(answers, refusals.items(), strict=True):
        assert answer.get("error") == kind, (name, answer)
        assert all(part in answer["message"] for part in parts), (name, answer)
    assert site.varied.logins() == logins


def test_an_endpoint_serves_only_its_own_protocol(steps):
    answers = steps(
        request("/", "main"), step("run", ["true"], "web"), step("run", ["true"], "ungranted"), step("run", [])
    )()
    assert [answer["error"] for answer in answers] == ["Denied", "Denied", "Denied", "Invalid"]


def test_a_refused_key_is_not_offered_again_until_it_changes(site, steps):
    before = site.strict.log().count("Connection from")
    attempt = steps(*[step("run", ["true"], "strict")] * 20)
    assert all("waits 5 minutes" in answer["message"] for answer in attempt() + attempt())
    assert site.strict.log().count("Connection from") == before + 1

    replace(site.folder / "stranger", site.key.read_text())
    assert attempt() == [ended()] * 20


def test_nodes_share_one_connection_through_a_swap_and_keep_to_max_sessions(site, fleet, steps):
    # Each command counts the others that run.
    counting = script("mkdir -p live; touch live/$$; sleep 0.1; ls live | wc -l; rm live/$$", "counted")
    calls = [steps(*[counting] * 3, node=node) for node in ("main", "doors")] * 5
    with ThreadPoolExecutor(len(calls)) as pool:
        counts = [int(answer["stdout"]) for answers in pool.map(lambda call: call(), calls) for answer in answers]
    assert 1 < max(counts) <= 4

    swapped = rogue() + b"\0\2\1x"
    fleet.install("main", swapped)
    fleet.install("doors", swapped)
    wait_for(lambda: fleet.serves("main", swapped) and fleet.serves("doors", swapped), "the swaps")
    assert [answer["code"] for answer in calls[0]()] == [0] * 3
    assert site.counted.logins() == 1


def test_streams_that_are_not_read_hold_up_nothing_and_end_when_dropped(site, steps):
    marks = [unique("held") for _ in range(3)]
    flood = step("hold", ["yes", marks[0]], "counted")
    # These ignore the end of their stdin, so only a signal frees their sessions.
    quiet = [script(f"echo; while sleep 1; do : {mark}; done", "counted", "hold") for mark in marks[1:]]
    answers = steps(flood, *quiet, *[step("run", ["echo", "free"], "counted")] * 5)()
    assert answers == [{"held": True}] * 3 + [ended("free\n")] * 5

    def commands():
        return run("ps", "-ww", "-eo", "args").stdout

    wait_for(lambda: not any(mark in commands() for mark in marks), "the commands to end")


def test_a_server_that_allows_fewer_sessions_is_adapted_to(site, steps):
    holds = [script("echo; cat", "narrow", "hold")] * 3
    assert steps(*holds, step("run", ["echo", "room"], "narrow"))() == [{"held": True}] * 3 + [ended("room\n")]

    refused, call = site.narrow.log().count("no more sessions"), steps(*[script("sleep 0.05", "narrow")] * 3)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: call(), range(8))) == [[ended()] * 3] * 8
    assert site.narrow.log().count("no more sessions") == refused > 0
    assert site.narrow.logins() == 1


def test_a_cut_leaves_the_outcome_unknown_and_the_next_command_reconnects(steps):
    # The shell's parent is the server's process for this connection.
    cut = ["exec", "sh", "-c", "echo begun; kill -9 $PPID"]
    answers = steps(
        step("run", cut, "relayed"), step("spawn", cut, "relayed"), step("run", ["echo", "back"], "relayed")
    )()
    assert [answer.get("error") for answer in answers] == ["UnknownOutcome", "Unavailable", None]
    assert answers[2] == ended("back\n")


def test_a_control_socket_that_closes_never_leads_to_a_login(site, steps):
    with start_master(site, site.main, site.folder / "fragile-master"):
        logins = site.main.logins()
        cut = step("run", ["exec", "sh", "-c", "kill -9 $PPID"], "fragile")
        answers = steps(cut, step("run", ["true"], "fragile"))()
    assert [answer["error"] for answer in answers] == ["UnknownOutcome", "Unavailable"]
    assert site.main.logins() == logins


@pytest.mark.long
def test_long_commands_wait_for_a_session_and_are_then_throttled(steps):
    *held, refused, short = steps(*[script("echo; cat", "counted", "hold")] * 4, step("run", ["true"], "counted"))()
    assert (held, refused["error"], short) == ([{"held": True}] * 3, "Throttled", ended())
    assert "max-sessions" in refused["message"]


@pytest.mark.long
def test_a_silent_connection_is_noticed_and_replaced(site, steps):
    echo = steps(step("run", ["echo", "there"], "relayed"))
    assert echo() == [ended("there\n")]
    site.relay.silence()
    assert echo() == [ended("there\n")]


def grant_file(grant, **more):
    lines = [f"origin = {json.dumps(grant['origin'])}", *(f"{key} = {json.dumps(it)}" for key, it in more.items())]
    lines += [f"credential.{name} = {json.dumps(value)}" for name, value in grant["credential"].items()]
    return written(scratch("grant") / "grant.toml", "\n".join(["[node.grants.endpoints.main]", *lines, ""]))


def scenario_of(site, *steps):
    wanted = json.dumps([{"name": "main", "origin": site.main.origin()}])
    pod = {"metadata": {"annotations": {"steps": json.dumps(steps)}}}
    read = {"call": "logs.read", "with": {"id": {"uid": "u"}, "request": {"container": "main"}}}
    return {"settings": {"endpoints": wanted}, "pods": {"u": pod}, "steps": [read]}


def test_a_recording_plays_without_the_server_and_holds_the_guest_to_it(site):
    folder = scratch("recording")
    steps = [
        script("cat; echo no >&2; exit 3", data="in"),
        step("write", ["recorded", 0o640], data="text"),
        step("read", "recorded"),
        step("read", "absent"),
        step("spawn", ["cat"], data="echo"),
        step("write", ["absent/file", 0o600]),
    ]
    calls = written(folder / "calls.yaml", yaml.safe_dump(scenario_of(site, *steps)))
    grant = grant_file(site.grant(site.main))
    assert "1 passed" in run(DAVIT, "test", ROGUE, calls, "--record", folder / "new.yaml", "--grant", grant).stdout

    recording = yaml.safe_load((folder / "new.yaml").read_text())
    exchanges = recording["steps"][0]["ssh"]
    assert exchanges[:4] == [
        {"run": steps[0]["ssh"]["run"], "input": "in", "reply": {"stdout": "in", "stderr": "no\n", "exit-code": 3}},
        {"write-file": "recorded", "mode": "0640", "content": "text"},
        {"read-file": "recorded", "reply": {"content": "text"}},
        {"read-file": "absent"},
    ]
    assert {"send": "echo"} in exchanges[4]["reply"]["stream"]
    assert exchanges[5]["fail"]["kind"] == "invalid"

    exchanges[0]["run"] = {"$contains": "sh -c 'cat; echo"}
    exchanges[1]["mode"] = "600"
    result = run(DAVIT, "test", ROGUE, written(folder / "edited.yaml", yaml.safe_dump(recording)), check=False)
    assert "request 2" in result.stdout
    assert '+   "mode": "0640"' in result.stdout


def test_a_grant_that_seems_to_narrow_the_account_is_refused(site):
    calls = written(scratch("calls") / "calls.yaml", yaml.safe_dump(scenario_of(site)))
    grant = grant_file(site.grant(site.main), paths=["/scratch"])
    result = run(DAVIT, "test", ROGUE, calls, "--record", calls.with_name("new.yaml"), "--grant", grant, check=False)
    assert "gives the whole account" in result.stderr


def test_inspect_prints_the_grant_to_paste():
    wanted = json.dumps([{"name": "login", "origin": "ssh://ada@login.example"}])
    printed = run(DAVIT, "inspect", ROGUE, "--grants", f"--set=endpoints={wanted}").stdout
    assert 'origin = "ssh://ada@login.example"' in printed
    assert 'kind = "ssh"' in printed

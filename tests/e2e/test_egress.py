"""What a guest's requests can reach, and how the host signs them in. Every address here is a server of the test's."""

import base64
import json
import ssl
import threading
from types import SimpleNamespace
from urllib.parse import parse_qs

import pytest
import websockets.sync.server
import yaml

from harness import Authority, free_port, scratch, wait_for
from harness.configured import replace
from isolation.fleet import Fleet, reaching, request
from isolation.server import Answer, Server

PASSWORD = "correct horse battery"
CPU_MS = 40


def greet(socket):
    socket.ping().wait()
    socket.send(f"hello {socket.recv()}")


@pytest.fixture(scope="module")
def world():
    authority, folder = Authority(), scratch("credentials")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    pair = authority.issue("backend")
    tls.load_cert_chain(pair.cert, pair.key)
    tls.load_verify_locations(authority.cert)
    (folder / "token").write_text("first-token\n")
    (folder / "granted").write_text("for the guest")
    with (
        Server() as api,
        Server() as other,
        Server(tls) as mutual,
        websockets.sync.server.serve(greet, "127.0.0.1", 0) as sockets,
    ):
        threading.Thread(target=sockets.serve_forever, daemon=True).start()
        yield SimpleNamespace(api=api, other=other, mutual=mutual, sockets=sockets, authority=authority, folder=folder)


@pytest.fixture(scope="module")
def fleet(cluster, world):
    api, folder = world.api.origin, world.folder
    oauth2 = {"kind": "oauth2", "token-url": f"{api}/token", "client-id": "app", "scope": "all"}
    oauth2["client-secret-file"] = folder / "client-secret"
    certificate = {"certificate": folder / "tls.crt", "key": folder / "tls.key", "ca": world.authority.cert}
    password = {"username": "ann", "settings": {"password": "password"}}
    table = reaching(
        api={
            "origin": api,
            "methods": ["GET", "POST"],
            "paths": ["/v1/mine"],
            "credential": {"kind": "bearer-file", "path": folder / "token"},
        },
        open={"origin": api},
        dead={"origin": f"unix:{folder}/absent.sock"},
        closed={"origin": f"http://127.0.0.1:{free_port()}"},
        sockets={"origin": f"http://127.0.0.1:{world.sockets.socket.getsockname()[1]}"},
        limited={"origin": api, "budget": "account"},
        basic={"origin": api, "credential": {"kind": "basic", **password}},
        header={"origin": api, "credential": {"kind": "header-file", "header": "X-Key", "path": folder / "key"}},
        client={"origin": api, "credential": oauth2},
        user={"origin": api, "credential": oauth2 | password},
        mutual={"origin": world.mutual.origin, "credential": {"kind": "client-certificate", **certificate}},
        cluster={
            "origin": "{server}",
            "paths": ["/api/v1/namespaces/{namespace}", "/apis/authentication.k8s.io"],
            "credential": {"kind": "kubeconfig", "path": folder / "kubeconfig"},
        },
    )
    table["settings"] |= {"password": PASSWORD, "files": f"{folder}/granted,{folder}/absent"}
    table["grants"]["files"] = [folder / "granted", folder / "absent"]
    tables = {
        "main": table | {"limits": {"response_mib": 1}},
        "tight": reaching(open={"origin": api}) | {"limits": {"response_mib": 1, "cpu_ms": CPU_MS}},
        "sibling": reaching(
            pinned={"origin": cluster.url, "ca_file": cluster.ca.cert},
            mispinned={"origin": cluster.url, "ca_file": world.authority.cert},
            proxied={"origin": world.other.origin, "proxy": api},
            limited={"origin": api, "budget": "account"},
        ),
    }
    # Were the environment's proxy used, the other server would see the requests.
    with Fleet(cluster, tables, env={"http_proxy": world.other.origin, "no_proxy": ""}) as started:
        started.wait_ready()
        yield started
        assert world.other.seen == []
        assert not any(secret in started.log() for secret in (PASSWORD, "first-token", "first-secret"))


@pytest.fixture
def steps(fleet, module_ns):
    return lambda *steps, node="main": fleet.steps(module_ns, node, *steps)


def test_requests_outside_the_grant_are_denied_logged_and_counted(fleet, world, steps):
    targets = ["/v1/yours", "/v1/mine2", "/v1/mine/../yours", "/v1/mine/%2e%2e/yours", "/v1/mine/..%2Fyours"]
    targets += [
        "/v1/mine/%252e%252e/yours",
        "/v1/mine/..;/yours",
        "/v1/mine\\..\\yours",
        f"{world.other.origin}/v1/mine",
    ]
    targets += [f"//{world.other.origin[7:]}/v1/mine", f"{world.api.origin}@{world.other.origin[7:]}/v1/mine"]
    headers = ["Host", "Authorization", "X-HTTP-Method-Override", "Transfer-Encoding", "Impersonate-User"]
    attempts = [
        *map(request, targets),
        *(request("/v1/mine", headers=[[name, "x"]]) for name in headers),
        request("/v1/mine", method="DELETE"),
        request("/", "open", method="TRACE"),
        request("/v1/mine", "ungranted"),
        {"facts": "ungranted"},
        {"file": f"{world.folder}/token"},
        {"file": f"{world.folder}/granted/../token"},
    ]
    reached, counted = len(world.api.seen), fleet.metric("denials_total", "main")
    logged = fleet.log().count("request denied")

    assert [answer.get("error") for answer in steps(*attempts)()] == ["Denied"] * len(attempts)
    assert (len(world.api.seen), world.other.seen) == (reached, [])
    assert fleet.metric("denials_total", "main") == counted + len(attempts)
    assert fleet.log().count("request denied") == logged + len(attempts)


def test_a_redirect_is_not_followed_and_a_quoted_credential_is_masked(world, steps):
    def redirect(seen):
        quoted = seen.headers["Authorization"]
        return Answer(307, quoted.encode(), (("Location", f"{world.other.origin}/?{quoted[7:]}"),))

    world.api.routes["/v1/mine/moved"] = redirect
    [answer] = steps(request("/v1/mine/moved"))()
    assert (answer["status"], answer["body"]) == (307, "Bearer ***")
    assert dict(answer["headers"])["location"] == f"{world.other.origin}/?***"
    assert world.other.seen == []


def test_granted_files_are_read_and_secret_settings_are_not(world, steps):
    granted, absent, seen = steps({"file": f"{world.folder}/granted"}, {"file": f"{world.folder}/absent"}, "settings")()
    assert (granted, absent) == ({"body": "for the guest"}, {"body": None})
    assert [name for name, _ in seen["settings"]] == ["endpoints", "files"]


def test_failures_say_whether_anything_may_have_happened(world, steps):
    world.api.routes["/cut"] = lambda _: Answer(headers=(("Content-Length", "9"),), converse=lambda *_: None)
    world.api.routes["/large"] = lambda _: Answer(body=bytes(2 << 20))
    answers = steps(
        request("/", "dead", "POST"),
        request("/", "closed", "POST"),
        request("/cut", "open"),
        request("/cut", "open", "POST"),
        request("/large", "open"),
    )()
    assert [answer["error"] for answer in answers] == ["Unavailable"] * 3 + ["UnknownOutcome", "Invalid"]
    assert f"endpoint dead at unix:{world.folder}/absent.sock" in answers[0]["message"]
    assert "start the service" in answers[0]["message"]


def test_a_grant_names_its_authority_and_its_proxy(world, steps):
    requests = [request("/version", name) for name in ("pinned", "mispinned", "proxied")]
    pinned, mispinned, proxied = steps(*requests, node="sibling")()
    assert "status" in pinned
    assert "ca_file" in mispinned["message"]
    assert (proxied["status"], world.api.seen[-1].path) == (200, f"{world.other.origin}/version")


def test_upgrades_carry_data_both_ways(world, steps):
    upgrade = (("Connection", "Upgrade"), ("Upgrade", "tcp"))
    world.api.routes["/raw"] = lambda _: Answer(101, b"", upgrade, lambda read, write: write.write(read.read().upper()))
    answers = steps(
        request("/raw", "open", "POST", "raw", body="to the end"), request("/", "sockets", how="websocket", body="you")
    )()
    assert answers == [{"status": 101, "body": "TO THE END"}, {"status": 101, "body": "hello you"}]


def test_a_long_stream_outlasts_the_limits_on_size_and_cpu(fleet, world, steps):
    world.api.routes["/long"] = lambda _: Answer(
        converse=lambda _, write: [write.write(b"x" * 2**20) for _ in range(100)]
    )
    call = steps(request("/long", "open", how="count"), node="tight")
    before = fleet.metric("cpu_seconds_total", "tight")
    assert call() == [{"bytes": 100 * 2**20}]
    wait_for(lambda: fleet.metric("cpu_seconds_total", "tight") - before > CPU_MS / 1000, "the call to be counted")


def test_retry_after_pauses_every_node_of_the_budget(world, steps):
    world.api.routes["/busy"] = lambda _: Answer(429, headers=(("Retry-After", "900"),))
    assert steps(request("/busy", "limited"))()[0]["status"] == 429
    [answer] = steps(request("/paused", "limited"), node="sibling")()
    assert answer["error"] == "Throttled"
    assert 600_000 < answer["retry_after_ms"] <= 900_000
    assert world.api.requests("/paused") == []
    assert steps(request("/", "open"))()[0]["status"] == 200


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_bearer_file_is_read_again_however_it_was_saved(world, steps, encoding):
    replace(world.folder / "token", f" token-in-{encoding}\r\n".encode(encoding))
    assert steps(request("/v1/mine/who"))()[0]["status"] == 200
    assert world.api.seen[-1].headers["Authorization"] == f"Bearer token-in-{encoding}"


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def test_basic_takes_its_password_from_a_setting(world, steps):
    steps(request("/who", "basic"))()
    assert world.api.seen[-1].headers["Authorization"] == basic("ann", PASSWORD)


def test_a_named_header_follows_its_file_and_is_kept_from_the_guest(world, steps):
    world.api.routes["/keyed"] = lambda seen: Answer(400, f"bad key {seen.headers['X-Key']}".encode())
    call = steps(request("/keyed", "header", headers=[["x-key", "the guest's"]]))
    for key in ("first-key", "second-key"):
        replace(world.folder / "key", f"\ufeff{key}\r\n")
        assert call()[0]["body"] == "bad key ***"
        assert world.api.seen[-1].headers.get_all("X-Key") == [key]


def test_oauth2_keeps_its_token_renews_it_and_follows_the_secret(world, steps):
    issuer = SimpleNamespace(secret="first-secret", valid=set(), forms=[])

    def issue(seen):
        if seen.headers["Authorization"] != basic("app", issuer.secret):
            refusal = {"error": "invalid_client", "error_description": "first-secret has expired"}
            return Answer(401, json.dumps(refusal).encode())
        issuer.forms.append(parse_qs(seen.body.decode()))
        issuer.valid.add(token := f"token-{len(issuer.forms)}")
        return Answer(body=json.dumps({"access_token": token, "expires_in": 7200}).encode())

    world.api.routes["/token"] = issue
    world.api.routes["/guarded"] = lambda seen: Answer(
        200 if seen.headers["Authorization"][7:] in issuer.valid else 401
    )
    replace(world.folder / "client-secret", issuer.secret)
    call = steps(request("/guarded", "client"))
    assert [call()[0]["status"] for _ in range(3)] == [200] * 3
    assert issuer.forms == [{"grant_type": ["client_credentials"], "scope": ["all"]}]

    issuer.valid.clear()
    assert call()[0]["status"] == 200

    issuer.valid.clear()
    issuer.secret = "second-secret"
    [refused] = call()
    assert refused["error"] == "Denied"
    assert "invalid_client: *** has expired" in refused["message"]

    replace(world.folder / "client-secret", issuer.secret)
    assert call()[0]["status"] == 200
    assert steps(request("/guarded", "user"))()[0]["status"] == 200
    assert issuer.forms[-1] == {
        "grant_type": ["password"],
        "username": ["ann"],
        "password": [PASSWORD],
        "scope": ["all"],
    }


def test_a_client_certificate_is_replaced_on_open_connections_too(world, steps):
    call = steps(request("/", "mutual"))
    assert "cannot read the credential file" in call()[0]["message"]
    for name in ("first", "second"):
        pair = world.authority.issue(name)
        replace(world.folder / "tls.crt", pair.cert.read_bytes())
        replace(world.folder / "tls.key", pair.key.read_bytes())
        assert call()[0]["status"] == 200
        assert world.mutual.seen[-1].client == name


def test_a_kubeconfig_signs_in_and_confines_the_guest_to_its_namespace(cluster, module_ns, world, steps):
    review = json.dumps({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"})
    json_type = [["Content-Type", "application/json"]]
    call = steps(
        request("/apis/authentication.k8s.io/v1/selfsubjectreviews", "cluster", "POST", body=review, headers=json_type),
        request("/api/v1/namespaces/kube-system/secrets", "cluster"),
        {"facts": "cluster"},
    )
    account = f"system:serviceaccount:{module_ns.name}:default"
    for user, credential in {"ann": cluster.ca.issue("ann"), account: cluster.token(module_ns.name, "default")}.items():
        text = cluster.kubeconfig_with(credential, module_ns.name).read_text()
        replace(world.folder / "kubeconfig", text.replace("\n", "\r\n").encode("utf-8-sig"))
        who, foreign, told = call()
        assert json.loads(who["body"])["status"]["userInfo"]["username"] == user
        assert foreign["error"] == "Denied"
        assert dict(told["facts"]) == {"server": cluster.url, "namespace": module_ns.name}

    replace(world.folder / "kubeconfig", "users: [{user: {token: first-token}")
    message = call()[0]["message"]
    assert "not a valid kubeconfig" in message
    assert "first-token" not in message


def test_a_kubeconfig_may_use_a_plug_in_and_another_server_name(cluster, module_ns, world, steps):
    version = "client.authentication.k8s.io/v1"
    token = {
        "apiVersion": version,
        "kind": "ExecCredential",
        "status": {"token": cluster.token(module_ns.name, "default")},
    }
    call = steps(request(f"/api/v1/namespaces/{module_ns.name}/pods", "cluster"))

    def answer(server_name, output):
        config = yaml.safe_load(cluster.kubeconfig_with("unused", module_ns.name).read_text())
        config["clusters"][0]["cluster"]["tls-server-name"] = server_name
        config["users"][0]["user"] = {"exec": {"apiVersion": version, "command": "echo", "args": [output]}}
        replace(world.folder / "kubeconfig", json.dumps(config))
        return call()[0]

    assert f"system:serviceaccount:{module_ns.name}:default" in answer("localhost", json.dumps(token))["body"]
    assert "certificate" in answer("other.localhost", json.dumps(token))["message"]
    assert "first-token" not in answer("localhost", "{first-token")["message"]

"""Davit takes the kubeconfigs and certificates that kubectl and the API server take, and refuses those they refuse."""

import base64
import http.client
import json
import re
import ssl
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
import yaml

from fakes.certificates import CA, THIS_MACHINE, alone, certificate
from fakes.relays import LOGIN_IN_URL, HttpProxy, LoadBalancer, Relay, SocksProxy, serving
from harness import DAVIT, NODE_IP, Api, ApiError, Authority, KeyPair, free_port, run, scratch, tool, unique
from isolation.server import Answer, Server
from parity.channels import ask_node

EXEC_V1 = "client.authentication.k8s.io/v1"
# Only a proxy of these tests knows the way to it.
BEHIND_PROXY = {"server": "https://api.cluster.test", "tls-server-name": "localhost"}
NO_PROXIES = dict.fromkeys(["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"], "")


@pytest.fixture(scope="module")
def token(cluster):
    """An administrator's."""
    name = unique("admin")
    cluster.kubectl(
        "create", "clusterrolebinding", name, "--clusterrole=cluster-admin", f"--serviceaccount=default:{name}"
    )
    return cluster.token("default", name)


@pytest.fixture
def desk(cluster, token):
    """A folder with a kubeconfig that works, for a test to change."""
    folder = scratch("kubeconfig")
    server, user = {"server": cluster.url, "certificate-authority": str(cluster.ca.cert)}, {"token": token}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": server}],
        "users": [{"name": "u", "user": user}],
    }
    with ExitStack() as stack:
        yield SimpleNamespace(
            cluster=cluster,
            ca=KeyPair(cluster.ca.cert, cluster.ca.key),
            token=token,
            folder=folder,
            file=folder / "config",
            config=config,
            server=server,
            user=user,
            env=NO_PROXIES | {"KUBECONFIG": folder / "config"},
            start=stack.enter_context,
        )


def sign_in_with(desk, user):
    desk.user.clear()
    desk.user.update(user)


def with_pair(desk, pair):
    sign_in_with(desk, {"client-certificate": str(pair.cert), "client-key": str(pair.key)})


def with_plug_in(desk, status, check="true"):
    """The plug-in is named by a relative path, and answers only if the shell command `check` succeeds."""
    answer = json.dumps({"apiVersion": EXEC_V1, "kind": "ExecCredential", "status": status})
    (desk.folder / "plug-in").write_text(f"#!/bin/sh\n{check} && cat <<'END'\n{answer}\nEND\n")
    (desk.folder / "plug-in").chmod(0o755)
    sign_in_with(desk, {"exec": {"apiVersion": EXEC_V1, "command": "./plug-in", "interactiveMode": "Never"}})


def served_by(desk, pair, trusting):
    desk.server["server"] = f"https://{desk.start(LoadBalancer(desk.cluster, pair)).address}"
    desk.server["certificate-authority"] = str(alone(trusting).cert)


def davit_check(desk):
    """Tries the kubeconfig both as Davit's own and as the provider's."""
    return run(
        DAVIT, "check", "--node-name=n", "--provider=kubernetes", "--set=namespace=default", env=desk.env, check=False
    )


def verdicts(desk):
    """Whether kubectl, Davit itself and a provider get in, and what Davit printed."""
    desk.file.write_text(yaml.safe_dump(desk.config))
    kubectl = run(tool("kubectl"), "get", "--raw=/api/v1/namespaces/default", env=desk.env, check=False)
    checked = davit_check(desk)
    printed = checked.stdout + checked.stderr
    assert "panicked" not in printed
    assert desk.token not in printed
    own, providers = (bool(re.search(rf"ok +{subject} ", printed)) for subject in ("cluster", "backend"))
    return (kubectl.returncode == 0, own, providers), printed + kubectl.stderr


def token_file_with_a_newline(desk):
    (desk.folder / "token").write_text(f"{desk.token}\n")
    sign_in_with(desk, {"tokenFile": "token", "token": "stale"})


def leftover_and_empty_entries(desk):
    desk.server.update({"proxy-url": "", "tls-server-name": "", "extensions": None})
    desk.user.update({"client-certificate": "", "as-user-extra": None, "exec": None})
    desk.config["contexts"].insert(0, {"name": "old", "context": None})
    desk.config["clusters"].insert(0, {"name": "old", "cluster": {"certificate-authority": "missing"}})
    desk.config["users"].insert(0, {"name": "old", "user": {"auth-provider": {"name": "oidc", "config": None}}})


def list_of_files_in_which_the_first_wins(desk):
    later = scratch("later")
    (later / "ca.crt").write_bytes(desk.ca.cert.read_bytes())
    desk.server["certificate-authority"] = "ca.crt"
    shadowed = {"current-context": "other", "users": [{"name": "u", "user": {"token": "wrong"}}]}
    (later / "config").write_text(json.dumps({"clusters": desk.config.pop("clusters"), **shadowed}))
    (later / "empty").touch()
    desk.env["KUBECONFIG"] = f"{later}/missing::{later}/empty:{desk.file}:{later}/config"


def version_1_client_certificate(desk):
    with_pair(desk, alone(certificate(desk.ca, rsa=True)))


def plug_in_that_asks_about_the_cluster(desk):
    told = 'echo "$KUBERNETES_EXEC_INFO" | grep certificate-authority-data | grep -q "$WANTED"'
    pair = certificate(desk.ca, "extendedKeyUsage=clientAuth")
    with_plug_in(desk, {"clientCertificateData": pair.cert.read_text(), "clientKeyData": pair.key.read_text()}, told)
    desk.user["exec"] |= {"provideClusterInfo": True, "env": [{"name": "WANTED", "value": "my-audience"}]}
    desk.server["extensions"] = [{"name": "client.authentication.k8s.io/exec", "extension": {"for": "my-audience"}}]


def impersonation(desk):
    desk.user.update({"as": "ann", "as-groups": ["system:masters"], "as-user-extra": {"example.com/team": ["a"]}})


def proxy_url(desk):
    desk.server.update(
        BEHIND_PROXY | {"proxy-url": f"http://{LOGIN_IN_URL}@{desk.start(HttpProxy(desk.cluster)).address}"}
    )


def proxy_url_over_tls(desk):
    proxy = desk.start(HttpProxy(desk.cluster, tls=serving(desk.cluster.ca.issue("proxy"))))
    desk.server.update(BEHIND_PROXY | {"proxy-url": f"https://{LOGIN_IN_URL}@{proxy.address}"})


def socks_proxy(desk):
    proxy = desk.start(SocksProxy(desk.cluster))
    desk.server.update(BEHIND_PROXY | {"proxy-url": f"socks5://{LOGIN_IN_URL}@{proxy.address}"})


def proxy_in_the_environment(desk):
    desk.server.update(BEHIND_PROXY)
    desk.env["HTTPS_PROXY"] = f"{LOGIN_IN_URL}@{desk.start(HttpProxy(desk.cluster)).address}"


def server_in_no_proxy(desk):
    desk.server["server"] = f"https://{desk.start(Relay(desk.cluster, NODE_IP)).address}/"
    desk.env |= {"HTTPS_PROXY": f"http://127.0.0.1:{free_port()}", "NO_PROXY": f"example.com, {NODE_IP}/32"}


def pinned_server_certificate(desk):
    pair = certificate(desk.ca, THIS_MACHINE)
    served_by(desk, pair, trusting=pair)


def self_signed_server_that_is_a_ca(desk):
    pair = certificate(None, CA, THIS_MACHINE)
    served_by(desk, pair, trusting=pair)


def server_below_an_intermediate(desk):
    served_by(desk, certificate(certificate(desk.ca, CA), THIS_MACHINE), trusting=desk.ca)


def verification_turned_off(desk):
    served_by(desk, certificate(None, expired=True), trusting=desk.ca)
    desk.server.update({"certificate-authority": "", "insecure-skip-tls-verify": True})


@pytest.mark.parametrize(
    "change",
    [
        token_file_with_a_newline,
        leftover_and_empty_entries,
        list_of_files_in_which_the_first_wins,
        version_1_client_certificate,
        plug_in_that_asks_about_the_cluster,
        impersonation,
        proxy_url,
        proxy_url_over_tls,
        socks_proxy,
        proxy_in_the_environment,
        server_in_no_proxy,
        pinned_server_certificate,
        self_signed_server_that_is_a_ca,
        server_below_an_intermediate,
        verification_turned_off,
    ],
)
def test_what_kubectl_takes_is_taken(desk, change):
    change(desk)
    got_in, printed = verdicts(desk)
    assert got_in == (True, True, True), printed


def another_authority(desk):
    desk.server["certificate-authority"] = str(Authority().cert)


def no_authority(desk):
    del desk.server["certificate-authority"]


def another_server_name(desk):
    desk.server["tls-server-name"] = "other.cluster.test"


def authority_beside_turned_off_verification(desk):
    desk.server["insecure-skip-tls-verify"] = True


def pinned_but_expired(desk):
    pair = certificate(desk.ca, THIS_MACHINE, expired=True)
    served_by(desk, pair, trusting=pair)


def pinned_but_for_another_name(desk):
    pair = certificate(desk.ca, "subjectAltName=DNS:other.cluster.test")
    served_by(desk, pair, trusting=pair)


def pinned_but_only_for_clients(desk):
    pair = certificate(desk.ca, THIS_MACHINE, "extendedKeyUsage=clientAuth")
    served_by(desk, pair, trusting=pair)


def signed_by_a_pinned_certificate_that_is_no_ca(desk):
    pinned = certificate(desk.ca, THIS_MACHINE)
    served_by(desk, certificate(pinned, THIS_MACHINE), trusting=pinned)


def expired_authority(desk):
    root = certificate(None, CA, expired=True)
    served_by(desk, certificate(root, THIS_MACHINE), trusting=root)


def chain_longer_than_the_authority_allows(desk):
    root = certificate(None, f"{CA},pathlen:0")
    served_by(desk, certificate(certificate(root, CA), THIS_MACHINE), trusting=root)


def name_outside_the_authoritys_constraints(desk):
    root = certificate(None, CA, "nameConstraints=critical,permitted;DNS:example.com")
    served_by(desk, certificate(root, CA, THIS_MACHINE), trusting=root)


def wrong_proxy_password(desk):
    desk.server.update(BEHIND_PROXY | {"proxy-url": f"http://ann:wrong@{desk.start(HttpProxy(desk.cluster)).address}"})


def impersonating_a_user_with_no_rights(desk):
    desk.user["as"] = "nobody"


def key_of_another_certificate(desk):
    with_pair(desk, KeyPair(certificate(desk.ca).cert, certificate(desk.ca).key))


def failing_plug_in(desk):
    with_plug_in(desk, {"token": desk.token}, check="false")


@pytest.mark.parametrize(
    "change",
    [
        another_authority,
        no_authority,
        another_server_name,
        authority_beside_turned_off_verification,
        pinned_but_expired,
        pinned_but_for_another_name,
        pinned_but_only_for_clients,
        signed_by_a_pinned_certificate_that_is_no_ca,
        expired_authority,
        chain_longer_than_the_authority_allows,
        name_outside_the_authoritys_constraints,
        wrong_proxy_password,
        impersonating_a_user_with_no_rights,
        key_of_another_certificate,
        failing_plug_in,
    ],
)
def test_what_kubectl_refuses_is_refused(desk, change):
    change(desk)
    got_in, printed = verdicts(desk)
    assert got_in == (False, False, False), printed


def test_an_inline_token_may_end_in_a_newline(desk):
    desk.user["token"] += "\n"
    (_, *davit_got_in), printed = verdicts(desk)
    assert davit_got_in == [True, True], printed


def test_a_401_names_the_file_to_mend(desk):
    (desk.folder / "token").write_text("revoked")
    sign_in_with(desk, {"tokenFile": "token"})
    _, printed = verdicts(desk)
    for subject in ("cluster", "backend"):
        assert re.search(rf"FAIL +{subject} .*{desk.folder}/token", printed), printed
    assert f"signed out of the cluster at {desk.cluster.url}" in printed


class RefuseAll(dict):
    """Routes that give every path a 401."""

    def get(self, *_):
        return lambda _: Answer(401)


def test_a_backends_401_names_its_token_file(desk):
    backend = desk.start(Server())
    backend.routes = RefuseAll()
    (desk.folder / "token").write_text("revoked-token\n")
    desk.file.write_text(yaml.safe_dump(desk.config))
    settings = [f"--set=address={backend.origin}", f"--set=token-file={desk.folder}/token"]
    printed = run(DAVIT, "check", "--node-name=n", "--provider=nomad", *settings, env=desk.env, check=False).stdout
    assert re.search(rf"FAIL +backend .*401.*signs in with {desk.folder}/token", printed), printed
    assert "revoked-token" not in printed


def test_an_expired_oidc_token_is_refreshed_and_saved(desk):
    issuer = desk.start(Server())
    discovery = {"token_endpoint": f"{issuer.origin}/token"}
    issuer.routes["/.well-known/openid-configuration"] = lambda _: Answer(body=json.dumps(discovery).encode())
    tokens = {"id_token": desk.token, "refresh_token": "second-refresh"}
    issuer.routes["/token"] = lambda _: Answer(body=json.dumps(tokens).encode())
    claims = base64.urlsafe_b64encode(b'{"exp": 1000}').decode().rstrip("=")
    settings = {"idp-issuer-url": issuer.origin, "client-id": "app"}
    settings |= {"id-token": f"head.{claims}.signature", "refresh-token": "first-refresh"}
    sign_in_with(desk, {"auth-provider": {"name": "oidc", "config": settings}})
    desk.file.write_text("# Mine.\n" + yaml.safe_dump(desk.config))

    checked = davit_check(desk)
    assert checked.returncode == 0, checked.stdout
    assert [seen.body for seen in issuer.requests("/token")] == [
        b"grant_type=refresh_token&refresh_token=first-refresh"
    ]
    settings |= {"id-token": desk.token, "refresh-token": "second-refresh"}
    assert yaml.safe_load(desk.file.read_text()) == desk.config
    assert desk.file.read_text().startswith("# Mine.\n")


def test_the_kubelet_api_believes_the_client_certificates_that_the_api_server_does(cluster, davit):
    ca, node = KeyPair(cluster.ca.cert, cluster.ca.key), davit()
    namesake = Authority()
    callers = {
        "version 1": (True, certificate(ca)),
        "version 1 with RSA": (True, certificate(ca, rsa=True)),
        "version 1 below an intermediate": (True, certificate(certificate(ca, CA))),
        "marked as a CA": (True, certificate(ca, CA)),
        "expired": (False, certificate(ca, expired=True)),
        "self-signed": (False, certificate(None)),
        "only for servers": (False, certificate(ca, CA, "extendedKeyUsage=serverAuth")),
        "with an unknown critical extension": (False, certificate(ca, CA, "1.2.3.4=critical,DER:05:00")),
        "below a version 1 user": (False, certificate(certificate(ca))),
        "version 3 below a version 1 user": (False, certificate(certificate(ca), THIS_MACHINE)),
        "below a version 3 user": (False, certificate(certificate(ca, THIS_MACHINE))),
        "below an expired intermediate": (False, certificate(certificate(ca, CA, expired=True))),
        "below one that may not sign": (False, certificate(certificate(ca, CA, "keyUsage=digitalSignature"))),
        "past a path length": (False, certificate(certificate(certificate(ca, f"{CA},pathlen:0"), CA))),
        "below a namesake of the CA": (False, certificate(KeyPair(namesake.cert, namesake.key))),
    }
    for kind, (is_believed, pair) in callers.items():
        assert believed_by_api_server(cluster, pair) == is_believed, kind
        assert ask_node(cluster, node.node, "/healthz", pair)[0] == (200 if is_believed else 401), kind

    old_client = cluster.ca.client_context(callers["version 1 with RSA"][1])
    old_client.check_hostname, old_client.verify_mode = False, ssl.CERT_NONE
    old_client.maximum_version = ssl.TLSVersion.TLSv1_2
    with closing(http.client.HTTPSConnection(NODE_IP, node.port, context=old_client)) as connection:
        connection.request("GET", "/healthz")
        assert connection.getresponse().status == 200


def believed_by_api_server(cluster, pair):
    try:
        Api(cluster.port, cluster.ca.client_context(pair)).request("GET", "/api/v1/namespaces/default")
    except ApiError:
        return False
    return True

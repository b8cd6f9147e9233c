"""A node's serving certificate, and its client certificate from a bootstrap token."""

import base64
import shutil
import signal
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from harness import DAVIT, NODE_IP, Cluster, Davit, Namespace, accepts, free_port, pod, run, scratch, unique, wait_for

CSRS = "certificatesigningrequests"


@pytest.fixture(scope="module")
def cluster():
    """With no controllers, so that the tests are the signer and can choose lifetimes of seconds."""
    with Cluster(controllers=False) as own:
        yield own


def served(davit, ip=NODE_IP):
    davit.wait_until(lambda: accepts(davit.port, ip), "the port to open")
    return x509.load_pem_x509_certificate(ssl.get_server_certificate((ip, davit.port)).encode())


def pending(cluster, node):
    return [csr for csr in cluster.api.items(CSRS) if f"-{node}-" in csr["metadata"]["name"] and not csr.get("status")]


def decide(cluster, csr, verdict):
    conditions = [{"type": verdict, "status": "True", "message": "by the test"}]
    cluster.api.patch(CSRS, f"{csr['metadata']['name']}/approval", {"status": {"conditions": conditions}}, "merge")


def sign(cluster, csr, due=False):
    """A certificate that is `due` has used over 90% of its life."""
    request = x509.load_pem_x509_csr(base64.b64decode(csr["spec"]["request"]))
    assert request.is_signature_valid
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=x509.load_pem_x509_certificate(cluster.ca.cert.read_bytes()).subject,
        subject_name=request.subject,
        public_key=request.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(hours=20 if due else 0, minutes=5),
        not_valid_after=now + timedelta(hours=1),
        extensions=list(request.extensions),
    )
    certificate = builder.sign(serialization.load_pem_private_key(cluster.ca.key.read_bytes(), None), hashes.SHA256())
    decide(cluster, csr, "Approved")
    encoded = base64.b64encode(certificate.public_bytes(serialization.Encoding.PEM)).decode()
    cluster.api.patch(CSRS, f"{csr['metadata']['name']}/status", {"status": {"certificate": encoded}}, "merge")
    return certificate


def next_request(cluster, davit, node):
    davit.wait_until(lambda: pending(cluster, node), "a CertificateSigningRequest")
    (csr,) = pending(cluster, node)
    davit.wait_log(f"kubectl certificate approve {csr['metadata']['name']}")
    return csr


def addresses(certificate):
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return [str(address) for address in names.get_values_for_type(x509.IPAddress)]


def test_files_are_reloaded_once_they_make_a_pair(cluster, davit):
    old, new = cluster.ca.issue("old"), cluster.ca.issue("new")
    node = davit(args=["--tls-cert-file", old.cert, "--tls-private-key-file", old.key])
    assert served(node).subject.rfc4514_string() == "CN=old"
    shutil.copy(new.cert, old.cert)
    node.wait_until(lambda: served(node) and "keeping the earlier" in node.log(), "the mismatch to be noticed")
    assert served(node).subject.rfc4514_string() == "CN=old"
    shutil.copy(new.key, old.key)
    wait_for(lambda: served(node).subject.rfc4514_string() == "CN=new", "the new certificate")


def test_a_request_is_resumed_renewed_and_made_again_for_a_new_address(cluster, davit):
    name, folder = unique("node"), scratch("certificates")
    args = ["--rotate-server-certificates", "--cert-dir", folder]
    node = davit(name=name, kubeconfig=cluster.node_kubeconfig(name), args=args)
    csr = next_request(cluster, node, name)
    assert (csr["spec"]["signerName"], csr["spec"]["usages"]) == (
        "kubernetes.io/kubelet-serving",
        ["digital signature", "server auth"],
    )
    meanwhile = served(node)
    assert (meanwhile.issuer, addresses(meanwhile)) == (meanwhile.subject, [NODE_IP])

    node.restart()
    node.wait_until(lambda: node.log().count("awaits approval") == 2, "the request to be resumed")
    assert pending(cluster, name) == [csr]
    first = sign(cluster, csr, due=True)
    assert first.subject.rfc4514_string() == f"CN=system:node:{name},O=system:nodes"
    wait_for(lambda: served(node) == first, "the issued certificate")

    second = sign(cluster, next_request(cluster, node, name))
    wait_for(lambda: served(node) == second, "the renewed certificate")
    assert second.public_key() != first.public_key()
    assert {file.stat().st_mode & 0o777 for file in folder.iterdir()} == {0o600}
    node.restart()
    assert (served(node), pending(cluster, name)) == (second, [])

    node.stop()
    node.command.append("--node-ip=127.0.0.2")
    node.start()
    moved = sign(cluster, next_request(cluster, node, name))
    assert addresses(moved) == ["127.0.0.2"]
    wait_for(lambda: served(node, "127.0.0.2") == moved, "the certificate for the new address")


@pytest.fixture
def bootstrap(cluster):
    """A node's name, the Secret that holds a bootstrap token, and the flags that use it."""
    name, token = unique("node"), f"t{unique('x').removeprefix('x-'):0>5}"
    data = {"token-id": token, "token-secret": "0123456789abcdef", "usage-bootstrap-authentication": "true"}
    secret = {"kind": "Secret", "metadata": {"name": f"bootstrap-token-{token}"}, "stringData": data}
    cluster.api.within("kube-system").create({**secret, "type": "bootstrap.kubernetes.io/token"})
    binding = {"roleRef": {"kind": "ClusterRole", "name": "system:node-bootstrapper"}}
    binding |= {"subjects": [{"kind": "Group", "name": "system:bootstrappers"}]}
    cluster.api.ensure({"kind": "ClusterRoleBinding", "metadata": {"name": "bootstrappers"}, **binding})
    flags = ["--provider=sim", f"--node-name={name}", f"--node-ip={NODE_IP}", f"--port={free_port()}"]
    flags += ["--bootstrap-kubeconfig", cluster.kubeconfig_with(f"{token}.0123456789abcdef")]
    return name, secret["metadata"]["name"], ["run", *flags, "--cert-dir", scratch("certificates")]


def test_a_token_becomes_a_node_identity_that_renews_itself(cluster, bootstrap):
    name, secret, command = bootstrap
    with Davit(*command) as davit:
        csr = next_request(cluster, davit, name)
        assert csr["spec"]["signerName"] == "kubernetes.io/kube-apiserver-client-kubelet"
        assert csr["spec"]["username"].startswith("system:bootstrap:")
        sign(cluster, csr, due=True)
        cluster.wait_node(name)
        cluster.api.within("kube-system").delete("secrets", secret)

        renewal = next_request(cluster, davit, name)
        assert renewal["spec"]["username"] == f"system:node:{name}"
        fingerprint = sign(cluster, renewal).fingerprint(hashes.SHA256()).hex()
        wait_for(lambda: fingerprint in str(cluster.requests(f"system:node:{name}")), "the new certificate in use")

        davit.restart()
        namespace = Namespace(cluster)
        namespace.create(pod("p", name, metadata={"annotations": {"sim.davit.dev/logs": "hello"}}))
        namespace.wait_ready("p")
        assert (namespace.logs("p"), pending(cluster, name)) == ("hello\n", [])


def test_waiting_can_be_stopped_and_a_refusal_says_why(cluster, bootstrap):
    name, _, command = bootstrap
    with Davit(*command) as davit:
        csr = next_request(cluster, davit, name)
        assert davit.stop(signal.SIGTERM) == 0
    decide(cluster, csr, "Denied")
    denied = run(DAVIT, *command, check=False)
    assert denied.returncode == 1 and f"{csr['metadata']['name']}: denied: by the test" in denied.stderr

    unknown = cluster.kubeconfig_with("nobody.0123456789abcdef")
    refused = run(DAVIT, *command, "--bootstrap-kubeconfig", unknown, check=False)
    assert refused.returncode == 1 and "Unauthorized" in refused.stderr

"""`davit push`, `davit pull` and `oci://` providers, against a real registry, oras and cosign."""

import base64
import codecs
import hashlib
import json
import os
import shutil

import pytest

from fakes.registry_tokens import IDENTITY_TOKEN, TokenService
from harness import DAVIT, PROVIDERS, Authority, Registry, container_status, pod, run, scratch, tool, wait_for

CONFIG_TYPE = "application/vnd.wasm.config.v0+json"
# Each turns off cosign's use of the public transparency log and of its trust root.
OFFLINE = ["--use-signing-config=false", "--tlog-upload=false"]
FORMATS = {"simple": "--new-bundle-format=false", "bundle": "--new-bundle-format=true"}


class Desk:
    """A folder with two versions of a provider and two key pairs, and a cache and Docker configuration of its own."""

    def __init__(self):
        self.folder = scratch("desk")
        self.env = {"DAVIT_CACHE_DIR": self.folder / "cache", "DOCKER_CONFIG": self.folder, "DAVIT_OCI_POLL_SECONDS": 1}
        component = (PROVIDERS / "sim.wasm").read_bytes()
        (self.folder / "one.wasm").write_bytes(component)
        # A custom section named "2".
        (self.folder / "two.wasm").write_bytes(component + b"\0\2\0012")
        for key in ("ours", "theirs"):
            self.cosign("generate-key-pair", f"--output-key-prefix={key}")

    def davit(self, *arguments, env=None):
        return run(DAVIT, *arguments, cwd=self.folder, env=self.env | (env or {})).stdout.strip()

    def refusal(self, *arguments, env=None):
        result = run(DAVIT, *arguments, cwd=self.folder, env=self.env | (env or {}), check=False)
        assert result.returncode == 1, result
        return result.stderr

    def oras(self, *arguments):
        return run(tool("oras"), *arguments, "--plain-http", cwd=self.folder, env=self.env).stdout

    def cosign(self, *arguments):
        run(tool("cosign"), *arguments, cwd=self.folder, env=self.env | {"HOME": self.folder, "COSIGN_PASSWORD": ""})

    def sign(self, pinned, key, form="bundle"):
        self.cosign("sign", "--yes", f"--key={key}.key", *OFFLINE, FORMATS[form], bare(pinned))

    def sha256(self, name):
        return hashlib.sha256((self.folder / name).read_bytes()).hexdigest()


def bare(reference):
    return reference.removeprefix("oci://")


@pytest.fixture(scope="module")
def desk():
    return Desk()


def serving(cluster, node):
    return cluster.node(node.node)["metadata"]["annotations"]["davit.dev/provider-sha256"]


def test_oras_reads_what_davit_pushed(desk, registry):
    reference = f"oci://{registry.address}/pushed:1"
    pinned = desk.davit("push", "one.wasm", reference)
    assert pinned == f"oci://{registry.address}/pushed@{desk.oras('resolve', bare(reference)).strip()}"
    assert desk.davit("push", "one.wasm", reference) == pinned

    manifest = json.loads(desk.oras("manifest", "fetch", bare(reference)))
    config = json.loads(desk.oras("manifest", "fetch-config", bare(reference)))
    [layer] = manifest["layers"]
    assert (manifest["config"]["mediaType"], layer["mediaType"]) == (CONFIG_TYPE, "application/wasm")
    assert (config["architecture"], config["os"], config["layerDigests"]) == ("wasm", "wasip2", [layer["digest"]])
    assert "davit:provider/workloads@0.1.0" in config["component"]["exports"]
    desk.oras("pull", bare(reference), "--output=by-oras")
    assert desk.sha256("by-oras/sim.wasm") == desk.sha256("one.wasm")


def test_davit_reads_what_oras_pushed(desk, registry):
    (desk.folder / "empty.json").write_text("{}")
    desk.oras("push", f"{registry.address}/theirs:1", f"--config=empty.json:{CONFIG_TYPE}", "two.wasm:application/wasm")
    desk.davit("pull", f"oci://{registry.address}/theirs:1")
    assert desk.sha256("theirs.wasm") == desk.sha256("two.wasm")


def test_mistakes_are_explained(desk, registry):
    at = f"oci://{registry.address}"
    assert "holds no Wasm component" in desk.refusal("pull", f"oci://{registry.push('image:1')}")
    assert "does not have it" in desk.refusal("pull", f"{at}/image:2")
    assert "names no registry" in desk.refusal("pull", "oci://image:2")
    assert "ours.pub" in desk.refusal("push", "ours.pub", f"{at}/text:1")
    assert "does not have it" in desk.refusal("pull", f"{at}/text:1")
    assert "push to a tag" in desk.refusal("push", "one.wasm", f"{at}/xx@sha256:{'0' * 64}")
    assert "must hold ECDSA P-256 public keys" in desk.refusal("pull", f"{at}/image:1", "--verify-key=ours.key")
    assert "no cosign signature to verify" in desk.refusal("check", "--provider=two.wasm", "--verify-key=ours.pub")
    assert not (desk.folder / "image.wasm").exists()


def test_credentials_come_from_dockers_file_or_its_helper(desk):
    folder = scratch("docker")
    env = {"DOCKER_CONFIG": folder, "PATH": f"{folder}:{os.environ['PATH']}"}
    with Registry(login=("me", "pass:word")) as private:
        reference = f"oci://{private.address}/private:1"
        assert "docker login" in desk.refusal("push", "one.wasm", reference, env=env)

        wrong = {"auth": base64.b64encode(b"me:hunter2").decode()}
        (folder / "config.json").write_text(json.dumps({"auths": {private.address: wrong}}))
        refusal = desk.refusal("pull", reference, env=env)
        assert "docker login" in refusal
        assert "hunter2" not in refusal

        login = ["login", private.address, "--plain-http", "--username=me", "--password-stdin"]
        run(tool("oras"), *login, stdin="pass:word", env=env)
        pinned = desk.davit("push", "one.wasm", reference, env=env)

        helper = folder / "docker-credential-test"
        answer = json.dumps({"Username": "me", "Secret": "pass:word"})
        helper.write_text(f"#!/bin/sh\ntest \"$1 $(cat)\" = 'get {private.address}' && echo '{answer}'\n")
        helper.chmod(0o755)
        (folder / "config.json").write_text(json.dumps({"auths": {private.address: {}}, "credsStore": "test"}))
        assert desk.davit("pull", reference, env=env) == pinned


def test_a_registry_with_tls_and_token_sign_in(desk):
    authority, folder = Authority(), scratch("docker")
    env = {"DOCKER_CONFIG": folder, "SSL_CERT_FILE": authority.cert}

    def sign_in(password):
        """Saves the file as a Windows editor would."""
        text = json.dumps({"auths": {private.address: {"username": "me", "password": password}}}, indent=2)
        (folder / "config.json").write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())

    with TokenService("me:secret") as service, Registry(tls=authority.issue("r"), tokens=service.config) as private:
        reference = f"oci://{private.address}/team/private:1"
        sign_in("wrong")
        assert "docker login" in desk.refusal("push", "one.wasm", reference, env=env)
        sign_in("secret")
        assert "UnknownIssuer" in desk.refusal("pull", reference, env=env | {"SSL_CERT_FILE": Authority("other").cert})
        pinned = desk.davit("push", "one.wasm", reference, env=env)
        service.scopes.clear()
        assert desk.davit("pull", reference, "--output=by-token.wasm", env=env) == pinned
        assert set(service.scopes) == {"repository:team/private:pull"}
    assert desk.sha256("by-token.wasm") == desk.sha256("one.wasm")


def test_an_identity_token_signs_in_and_a_busy_token_service_leaves_the_cached_copy(desk, cluster):
    folder = scratch("docker")
    env = {"DOCKER_CONFIG": folder}

    def sign_in(token):
        """As `az acr login` leaves the file."""
        entry = {"auth": base64.b64encode(b"00000000-0000-0000-0000-000000000000:").decode(), "identitytoken": token}
        (folder / "config.json").write_text(json.dumps({"auths": {private.address: entry}}))

    with TokenService("me:secret") as service, Registry(tokens=service.config) as private:
        reference = f"oci://{private.address}/team/private:1"
        sign_in("expired")
        refusal = desk.refusal("push", "one.wasm", reference, env=env)
        assert "docker login" in refusal and "expired" not in refusal
        sign_in(IDENTITY_TOKEN)
        desk.davit("push", "one.wasm", reference, env=env)
        check = ["check", f"--provider={reference}", "--node-name=n", f"--kubeconfig={cluster.kubeconfig}"]
        desk.davit(*check, env=env)
        for service.outage in (503, 429):
            desk.davit(*check, env=env)
        service.outage = 401
        assert "refused access" in desk.refusal("pull", reference, env=env)


@pytest.mark.parametrize("form", FORMATS)
def test_only_the_named_keys_signature_of_this_component_counts(desk, registry, form):
    repository = f"{registry.address}/{form}"
    one, two = (desk.davit("push", f"{name}.wasm", f"oci://{repository}:{name}") for name in ("one", "two"))
    assert "has no cosign signature" in desk.refusal("pull", one, "--verify-key=ours.pub")
    desk.sign(one, "theirs", form)
    assert "no valid cosign signature" in desk.refusal("pull", one, "--verify-key=ours.pub")
    assert not (desk.folder / f"{form}.wasm").exists()
    desk.sign(one, "ours", form)
    assert desk.davit("pull", f"oci://{repository}:one", "--verify-key=ours.pub") == one
    pasted = "".join(f"  {line} \r\n" for line in (desk.folder / "ours.pub").read_text().splitlines())
    (desk.folder / "pasted.pub").write_text(pasted, encoding="utf-16")
    assert desk.davit("pull", one, "--verify-key=pasted.pub") == one

    suffix = ".sig" if form == "simple" else ""
    one_tag, two_tag = (f"sha256-{pinned.rpartition(':')[2]}{suffix}" for pinned in (one, two))
    desk.oras("tag", f"{repository}:{one_tag}", two_tag)
    assert "no valid cosign signature" in desk.refusal("pull", two, "--verify-key=ours.pub")


def test_a_node_follows_its_tag_and_outlives_the_registry(desk, cluster, ns, davit):
    with Registry() as registry:
        tag = f"oci://{registry.address}/live:stable"
        first = desk.davit("push", "one.wasm", tag)
        desk.sign(first, "ours")
        key = shutil.copy(desk.folder / "ours.pub", scratch("key"))
        follower, pinned = davit(tag, env=desk.env), davit(first, env=desk.env)
        strict = davit(tag, env=desk.env, args=["--verify-key", key])
        ns.create(pod("p", strict.node))
        before = container_status(ns.wait_ready("p"))

        second = desk.davit("push", "two.wasm", tag)
        wait_for(lambda: serving(cluster, follower) == desk.sha256("two.wasm"), "the moved tag to be noticed")
        strict.wait_log("has no cosign signature")
        assert serving(cluster, strict) == desk.sha256("one.wasm")
        desk.sign(second, "ours")
        wait_for(lambda: serving(cluster, strict) == desk.sha256("two.wasm"), "the signature to be noticed")
        assert serving(cluster, pinned) == desk.sha256("one.wasm")
        assert container_status(ns.pod("p")) == before

        desk.oras("push", bare(tag), "ours.pub:application/wasm")
        follower.wait_log("provider swap refused")
        for node in (follower, pinned, strict):
            node.kill()

    again = davit(tag, env=desk.env, args=["--verify-key", key])
    assert serving(cluster, again) == desk.sha256("two.wasm")
    assert "using the cached copy" in again.log()
    assert desk.sha256("two.wasm") in desk.davit("inspect", tag)
    assert desk.sha256("one.wasm") in desk.davit("inspect", first)

    # The cache is checked as a registry's answer is.
    other_key = ["--provider", tag, "--verify-key", desk.folder / "theirs.pub", "--kubeconfig", cluster.kubeconfig]
    assert "the registry is down" in desk.refusal("run", *other_key, "--port=0")
    for entry in (desk.folder / "cache/oci").iterdir():
        entry.write_bytes(entry.read_bytes() + b"\0\2\0013")
    assert "the registry is down" in desk.refusal("inspect", first)

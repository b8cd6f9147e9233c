"""The packages that `./dev dist` has made, used as their users would."""

import json
import platform
import tarfile
from contextlib import ExitStack

import pytest

from harness import (
    ROOT,
    Cluster,
    Daemon,
    Kubelet,
    Namespace,
    Podman,
    addons,
    condition,
    container,
    free_port,
    pod,
    run,
    scratch,
    tool,
    unique,
    wait_for,
)
from harness.chart import CHART
from harness.lan import Lan
from harness.machine import NODE_IP

DIST = ROOT / "dist"
ARCHITECTURES = ["x86_64", "aarch64"]


def unpack(architecture):
    [package] = DIST.glob(f"davit-*-{architecture}-unknown-linux-gnu.tar.gz")
    folder = scratch("package")
    with tarfile.open(package) as archive:
        archive.extractall(folder, filter="data")
    return folder


def emulator(architecture):
    return [] if architecture == platform.machine() else [f"qemu-{architecture}-static"]


@pytest.fixture(scope="module")
def package():
    return unpack(platform.machine())


def test_the_checksums_cover_every_package():
    checked = run("sha256sum", "--check", "--strict", "SHA256SUMS", cwd=DIST).stdout
    assert [architecture for architecture in ARCHITECTURES if f"-{architecture}-" in checked] == ARCHITECTURES


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_program_runs_a_real_pod(cluster, ns, podman, architecture):
    folder, node = unpack(architecture), unique("node")
    agent = run(*emulator(architecture), folder / "davit-agent", "--help", check=False)
    assert "davit-agent" in agent.stdout + agent.stderr

    flags = [f"--kubeconfig={cluster.kubeconfig}", f"--node-name={node}", f"--node-ip={NODE_IP}"]
    flags += [f"--port={free_port()}", "--provider=podman", f"--set=socket={podman.socket}"]
    env = {"DAVIT_CACHE_DIR": scratch("cache"), "DAVIT_RUNTIME_DIR": scratch("runtime")}
    with Daemon("davit", [*emulator(architecture), folder / "davit", "run", *flags], env) as davit:
        # An emulated processor compiles the provider slowly.
        davit.wait_until(lambda: cluster.node_ready(node), "a Ready node", timeout=600)
        ns.create(pod("p", node, container("echo hello; exec sleep 999", readinessProbe={"exec": {"command": ["id"]}})))
        ns.wait_ready("p")
        assert wait_for(lambda: ns.logs("p"), "the log") == "hello\n"
        assert ns.kubectl("exec", "p", "--", "hostname").stdout == "p\n"
        ns.api.delete("pods", "p")
        ns.wait_gone("p")


def test_the_man_pages_describe_each_command(package):
    def page(name):
        return run("man", name, env={"MANPATH": package / "man", "MANWIDTH": 200}).stdout

    assert "davit-submit(1)" in page("davit")
    assert "--node-name" in page("davit-run")


def test_systemd_accepts_the_unit(package):
    unit = (package / "davit.service").read_text().replace("/usr/local/bin", str(package))
    (copy := scratch("unit") / "davit.service").write_text(unit)
    verified = run("systemd-analyze", "verify", copy, env={"MANPATH": package / "man"})
    assert "davit.service" not in verified.stderr


def build_image(podman, package, name, *options):
    """The box has no route to a registry."""
    podman.cli("build", "--network=none", "--tag", name, *options, package)
    archive = scratch("image") / "image.tar"
    podman.cli("save", "--output", archive, name)
    return archive


def test_the_images_answer_to_their_names(podman, package):
    build_image(podman, package, "localhost/davit:test")
    old_name = podman.cli("run", "--rm", "--network=none", "--entrypoint=virtual-kubelet", "davit:test", "--version")
    assert old_name.stdout == run(package / "davit", "--version").stdout
    build_image(podman, package, "localhost/davit-agent:test", "--target=agent")
    agent = podman.cli("run", "--rm", "--network=none", "davit-agent:test", "--help", check=False)
    assert "davit-agent" in agent.stdout + agent.stderr


def test_the_chart_runs_the_image_on_a_real_kubelet_and_its_node_outlives_a_replica(package):
    with ExitStack() as stack:
        lan = stack.enter_context(Lan())
        cluster = stack.enter_context(Cluster(audit=False, address=Lan.ADDRESS))
        host = lan.add_host()
        kubelet = stack.enter_context(Kubelet(cluster, cluster_dns=["10.96.0.10"], host=host))
        kubelet.load(build_image(stack.enter_context(Podman()), package, "localhost/davit:test"))
        kubelet.load(addons.archive())
        addons.install(cluster)
        lan.route(cluster.pod_cidrs(kubelet.name), via=host)

        home, ns = Namespace(cluster), Namespace(cluster)
        values = {
            "image": {"repository": "localhost/davit", "tag": "test"},
            # A name, to show that the static program can look one up in an image with no C library.
            "env": [{"name": "KUBERNETES_SERVICE_HOST", "value": "kubernetes.default.svc"}],
        }
        options = [f"--kubeconfig={cluster.kubeconfig}", f"--namespace={home.name}", "--values=-", "--wait"]
        run(tool("helm"), "install", "davit", CHART, *options, stdin=json.dumps(values), timeout=300)
        cluster.wait_node("davit-sim")
        ns.create(pod("before", "davit-sim"))
        ns.wait_ready("before")
        ns.logs("before")

        def owner():
            return cluster.lease("davit-sim")["metadata"]["annotations"].get("davit.dev/owner", "").split(":")[0]

        [first] = [replica for replica in home.pods() if replica["status"]["podIP"] == owner()]
        home.api.delete("pods", first["metadata"]["name"])
        wait_for(lambda: owner() not in ("", first["status"]["podIP"]), "another owner")
        ns.create(pod("after", "davit-sim"))
        ns.wait_ready("after")
        assert condition(ns.pod("before"), "Ready")["status"] == "True"

"""`davit new` and `davit build`, mostly by following the tutorial word for word."""

import os
import re

import pytest

from harness import DAVIT, ROOT, run, scratch
from harness.nomad import Nomad

# The scaffold's dependencies are among the bundled providers', so they are fetched and compiled already.
CARGO = {"CARGO_TARGET_DIR": ROOT / "target/guests", "CARGO_NET_OFFLINE": "true"}


def tutorial_script():
    """Its shell blocks, and a command to write each other block to the file that its first line names."""
    page = (ROOT / "docs/writing-a-provider.md").read_text()
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL):
        yield text if language == "sh" else f"cat >{text.split()[1]} <<'END'\n{text}END\n"


def test_the_tutorial(cluster, ns, registry):
    folder = scratch("tutorial")
    kubeconfig = folder / "kubeconfig"
    kubeconfig.write_text(cluster.kubeconfig.read_text())
    run("kubectl", "--kubeconfig", kubeconfig, "config", "set-context", "--current", "--namespace", ns.name)
    script = "trap 'cat davit.log >&2; kill $(jobs -p)' ERR\n" + "".join(tutorial_script())
    with Nomad(secure=False) as nomad:
        env = CARGO | {
            "PATH": f"{DAVIT.parent}:{os.environ['PATH']}",
            "KUBECONFIG": kubeconfig,
            "NOMAD_ADDR": nomad.address,
            "REGISTRY": registry.address,
            "DAVIT_RUNTIME_DIR": scratch("runtime"),
        }
        result = run("bash", "-eu", "-c", script, cwd=folder, env=env, timeout=900)
        assert nomad.request("GET", "jobs") == []

    expected = ["3 passed, 0 failed", "Hello from hello/main", "Ahoy from hello/main", "1 passed, 0 failed"]
    expected += ["# Pod hello", "/v1/jobs", "[node.grants.endpoints.nomad]", "hello from a pod", "/hello@sha256:"]
    expected += ["Runs commands on Nomad"]
    assert re.search(".*".join(map(re.escape, expected)), result.stdout, re.DOTALL), result.stdout
    assert "warning" not in result.stderr
    run("cargo", "fmt", "--check", cwd=folder / "hello", env=CARGO)


def test_a_scaffold_stands_alone_and_passes_its_lints():
    project = scratch("new") / "a folder" / "my-cloud"
    run(DAVIT, "new", project)
    assert not [file for file in project.rglob("*") if file.is_file() and str(ROOT) in file.read_text()]
    run("cargo", "fmt", "--check", cwd=project, env=CARGO)
    run("cargo", "clippy", "--all-targets", "--", "--deny=warnings", cwd=project, env=CARGO, timeout=600)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["new", "My_Cloud"], "lower-case letters and digits"),
        (["new", "taken"], "taken exists and is not an empty folder"),
        (["build"], "start one with `davit new NAME`"),
        (["build", "missing"], "cannot open missing"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(arguments, message):
    folder = scratch("new")
    (folder / "taken").mkdir()
    (folder / "taken/Cargo.toml").write_text("mine")
    result = run(DAVIT, *arguments, cwd=folder, check=False)
    assert result.returncode == 1
    assert message in result.stderr
    assert sorted(path.name for path in folder.rglob("*")) == ["Cargo.toml", "taken"]
    assert (folder / "taken/Cargo.toml").read_text() == "mine"

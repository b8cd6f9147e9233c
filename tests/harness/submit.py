"""Running `davit submit`, and reading what it leaves."""

import json
import random
import subprocess
from pathlib import Path

from harness.api import Object
from harness.images import BUSYBOX
from harness.machine import DAVIT, scratch
from harness.namespace import Namespace
from harness.process import Word, run


def command(ns: Namespace, node: str | None, *arguments: Word) -> list[str]:
    """Without a node, the command is about a run that exists."""
    where: list[Word] = ["--kubeconfig", ns.cluster.kubeconfig, "--namespace", ns.name]
    if node:
        where += ["--node", node, "--image", BUSYBOX]
    return [str(word) for word in (DAVIT, "submit", *where, *arguments)]


def submit(
    ns: Namespace, node: str | None, *arguments: Word, cwd: Path | None = None, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    return run(*command(ns, node, *arguments), cwd=cwd, stdin=stdin, check=False)


def summary(output: str) -> Object:
    """The last line of `--json`, after checking that all are JSON."""
    last: Object = [json.loads(line) for line in output.splitlines()][-1]
    assert last["event"] == "summary", output
    return last


def tree(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def check_round_trip(ns: Namespace, node: str, size: int = 1_500_000) -> None:
    """A folder too large for one Secret goes out and comes back, with the log and exit code of a task that fails."""
    folder = scratch("submit")
    sent = {"noise": random.Random(1).randbytes(size), "a b/it's\né": b"\0one\r\ntwo\r", "-rf": b"", "x" * 150: b"long"}
    for name, content in sent.items():
        (folder / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "data" / name).write_bytes(content)
    (folder / "data/noise").chmod(0o755)
    commands = 'mv data out; echo "$WORD"; printf late >&2\necho partial >a.txt; ln -s a.txt b.txt; exit 3\n'
    options = ["--commands=-", "--file=data", "--env=WORD=$(a) b", "--results=results"]
    patterns = ["--output=out", "--output=*.txt", "--output=a.*"]
    result = submit(ns, node, *options, *patterns, cwd=folder, stdin=commands)
    assert (result.returncode, result.stdout) == (3, ""), result.stderr
    first, second = folder / "results/0", folder / "results/1"
    assert tree(first / "files") == {f"out/{name}": content for name, content in sent.items()}
    assert (first / "files/out/noise").stat().st_mode & 0o100
    assert [(first / name).read_bytes() for name in ("log", "exit-code")] == [b"$(a) b\nlate", b"0\n"]
    assert tree(second / "files") == {"a.txt": b"partial\n", "b.txt": b"partial\n"}
    assert [(second / name).read_bytes() for name in ("log", "exit-code")] == [b"", b"3\n"]
    assert ns.api.items("jobs") == []

"""Runs Kubernetes' own end-to-end suite on a cluster of two nodes, in a box with no route out."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from conformance import clusters, report, stand_ins, upstream
from harness import Cluster, Daemon, box, scratch, tool
from harness.cluster import flags
from harness.lan import Lan

# The suite deletes files from its own machine's /tmp that specs expect to find in a node's.
_OWN_TMP = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /tmp && exec "$@"', "sh"]


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev conformance", description=__doc__)
    parser.add_argument("focus", nargs="?", default="", help="run only the specs that match this regular expression")
    parser.add_argument("--on", choices=clusters.KINDS, default="podman", help="a provider, or the real kubelet")
    parser.add_argument("--labels", default="Conformance || NodeConformance", help="Ginkgo's label filter")
    parser.add_argument("--workers", type=int, default=8, help="how many specs run at once")
    parser.add_argument("--out", type=Path, help="where the report and the logs go")
    return parser.parse_args()


def _shield_tmp() -> None:
    """Some specs write to the node's /tmp, which is the machine's own."""
    changes, work = scratch("tmp"), scratch("tmp-work")
    changes.chmod(0o1777)
    box.mount("-t", "overlay", "-o", f"lowerdir=/tmp,upperdir={changes},workdir={work}", "overlay", "/tmp")


def _run_suite(options: argparse.Namespace, cluster: Cluster, registries: Path, out: Path) -> None:
    selection = flags(focus=options.focus, label_filter=options.labels, procs=options.workers, timeout="3h")
    output = [f"--json-report={out}/report.json", "--no-color", "--silence-skips", "-v"]
    suite = flags(provider="skeleton", kubeconfig=cluster.kubeconfig, kubectl_path=tool("kubectl"), num_nodes=2)
    ginkgo = [str(upstream.program("ginkgo")), *selection, *output, str(upstream.program("e2e.test"))]
    print(f"==> Running the suite. To watch it: tail -f {out}/suite.log", flush=True)
    with (out / "suite.log").open("w") as log:
        command = [*_OWN_TMP, "env", f"KUBE_TEST_REPO_LIST={registries}", f"HOME={scratch('home')}", *ginkgo]
        subprocess.run([*command, "--", *suite, "--disable-log-dump"], stdout=log, stderr=log, check=False)


def main() -> int:
    options = _options()
    upstream.build()
    box.enter()
    if not box.inside():
        sys.exit("The suite runs only in a box, which needs root and a writable /sys/fs/cgroup.")
    out = (options.out or upstream.CACHE / "results" / options.on).resolve()
    if out.is_relative_to("/tmp"):
        sys.exit("The box discards what is written to /tmp. Name another folder with --out.")
    out.mkdir(parents=True, exist_ok=True)
    (out / "report.json").unlink(missing_ok=True)
    _shield_tmp()

    lan = Lan()
    hosts = {f"node-{number}": lan.add_host() for number in (1, 2)}
    try:
        registries = stand_ins.serve(lan)
        _run_suite(options, clusters.start(options.on, lan, hosts), registries, out)
    finally:
        for daemon in Daemon.started:
            shutil.copy(daemon.log_file, out / f"{daemon.log_file.parent.name}-{daemon.log_file.name}")
    if not (out / "report.json").exists():
        sys.exit(f"The suite wrote no report. See {out}/suite.log.")
    print(f"The report and the logs are in {out}.")
    return int(not report.show(report.read(out / "report.json"), report.known_failures(options.on)))


sys.exit(main())

"""`./dev demo`, `./dev up` and `./dev down`, past their set-up. Each has a box of its own, as it has its own Podman."""

import re
import sys

from harness import ROOT, box, run

UP_AND_DOWN = """
set -e
unset DAVIT_IN_BOX
export DAVIT_CLUSTER=/run/cluster TMPDIR=/run/tmp
mkdir $TMPDIR
cluster() { "$PYTHON" -m playground.cluster "$1"; }

cluster up
. $DAVIT_CLUSTER/env
kubectl apply -f tests/playground
kubectl wait --for=condition=Complete --timeout=80s job/hello
cluster up
kubectl logs job/hello
kubectl run sleeper --image=localhost/busybox:test --overrides='{"spec": {"nodeName": "podman"}}'
kubectl wait --for=condition=Ready --timeout=80s pod/sleeper
cluster down
echo "left: [$(ls -A $TMPDIR; ls $DAVIT_CLUSTER 2>/dev/null; cat /proc/*/comm | grep -E 'etcd|kube|davit|sleep')]"
"""


def _in_a_box(*command):
    env = {"PYTHONPATH": ROOT / "tests", "PYTHON": sys.executable}
    return run(*box.launcher(), *command, cwd=ROOT, env=env, timeout=300).stdout


def test_the_demo_runs_a_real_container_and_swaps_a_provider():
    shown = _in_a_box(sys.executable, "-m", "playground.demo")
    assert "Hello from a real container" in shown
    assert "ProviderSwapped" in shown
    assert len(re.findall(r"web-\S+ +1/1 +Running +0 ", shown)) == 3


def test_up_leaves_a_cluster_that_a_second_up_keeps_and_down_removes():
    shown = _in_a_box("sh", "-c", UP_AND_DOWN)
    assert "Hello from a real container" in shown
    assert "left: []" in shown

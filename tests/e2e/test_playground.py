"""`./dev demo`, `./dev up` and `./dev down`, past their set-up. Each has a box of its own, as it has its own Podman."""

import re
import sys

from harness import ROOT, box, run, user

UP_AND_DOWN = """
set -e
unset DAVIT_IN_BOX
export DAVIT_CLUSTER=/run/cluster TMPDIR=/run/tmp
mkdir $TMPDIR
cluster() { "$PYTHON" -m playground.cluster "$@"; }

cluster up --slurm
. $DAVIT_CLUSTER/env
kubectl apply -f tests/playground
kubectl wait --for=condition=Complete --timeout=80s job/hello
cluster up
kubectl logs job/hello
davit submit --node slurm --image localhost/busybox:test -- echo Hello from Slurm
kubectl rollout status --timeout=80s statefulset/guestbook
kubectl wait --for=condition=Ready --timeout=80s pod/client
kubectl exec client -- timeout 80 sh -c 'until timeout 2 wget -q -O- guestbook; do sleep 0.2; done'
kubectl exec client -- wget -q -O- --post-data='Signed by name' guestbook
cluster down
echo "network: [$(nft list tables | grep -E 'kube|davit'; ip -oneline link | grep -E 'davit-lan|podman')]"
processes=$(cat /proc/*/comm | grep -E 'etcd|kube|davit|sleep|slurm|ssh' || true)
echo "left: [$(ls -A $TMPDIR; ls $DAVIT_CLUSTER 2>/dev/null)$processes]"
"""
WITHOUT_ROOT = """
set -e
unset DAVIT_IN_BOX
export HOME=/dev/shm/home TMPDIR=/dev/shm/tmp
mkdir $HOME $TMPDIR
"$PYTHON" -m playground.demo
echo "left: [$(ls -A $TMPDIR; cat /proc/*/comm | grep -E 'etcd|kube|davit|podman|slirp|catatonit')]"
"""


def _in_a_box(*command):
    env = {"PYTHONPATH": ROOT / "tests", "PYTHON": sys.executable}
    return run(*box.launcher(), *command, cwd=ROOT, env=env, timeout=300).stdout


def test_the_demo_runs_a_real_container_swaps_a_provider_and_keeps_an_applications_data():
    shown = _in_a_box(sys.executable, "-m", "playground.demo")
    assert "Hello from a real container" in shown
    assert "ProviderSwapped" in shown
    assert len(re.findall(r"web-\S+ +1/1 +Running +0 ", shown)) == 3
    assert "Signed before the restart\nSigned after the restart\n" in shown


def test_the_demo_runs_a_real_container_without_root_and_leaves_nothing():
    shown = _in_a_box(*user.launcher(), "sh", "-c", WITHOUT_ROOT)
    assert "Hello from a real container" in shown
    assert "ProviderSwapped" in shown
    assert "left: []" in shown


def test_up_leaves_a_cluster_that_a_second_up_keeps_and_down_removes():
    shown = _in_a_box("sh", "-c", UP_AND_DOWN)
    assert "Hello from a real container" in shown
    assert "Hello from Slurm" in shown
    assert "Signed by name" in shown
    assert "network: []" in shown
    assert "left: []" in shown

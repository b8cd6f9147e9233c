"""Benchmarks of pods that run nothing, where the API server is the limit."""

import itertools
import statistics
import time
from collections.abc import Callable

from bench import meters
from bench.load import Load
from bench.report import Figures
from bench.subjects import DAVIT, FULL_FLOOR, METRICS, NODE, Subject
from harness import Daemon, Object, config_map, container, pod, secret

READY = "Until Ready (s)"
GONE = "Until gone (s)"
CPU = "Own CPU per 1,000 pods (s)"
SERIAL = "Create to Ready, p50 (ms)"
_REST_SECONDS = 20


def plain(name: str) -> Object:
    return pod(name, NODE, automountServiceAccountToken=False, terminationGracePeriodSeconds=30)


def typical(name: str) -> Object:
    """With a service-account token, a ConfigMap volume, a Secret in env and a probe."""
    main = container(
        envFrom=[{"secretRef": {"name": "shared"}}],
        volumeMounts=[{"name": "config", "mountPath": "/config"}],
        readinessProbe={"httpGet": {"port": 8080}},
    )
    volumes = [{"name": "config", "configMap": {"name": "shared"}}]
    return pod(name, NODE, main, volumes=volumes, terminationGracePeriodSeconds=30)


def _memory(kubelet: Daemon | None) -> tuple[float, float]:
    """All that is resident, and the part that is not code, which the kernel pages in and out as it likes."""
    return (meters.memory_mib(kubelet), meters.memory_mib(kubelet, "RssAnon")) if kubelet else (0, 0)


def burst(subject: Subject, count: int, manifest: Callable[[str], Object]) -> Figures:
    with (
        subject.running() as (cluster, kubelet),
        Load(cluster, manifest, kubelet, end_status=subject.name == FULL_FLOOR) as load,
    ):
        load.namespace.create(config_map("shared", {"a.conf": "x" * 1000}), secret("shared", {"KEY": "value"}))
        before = meters.read_when_quiet(cluster, kubelet)
        empty_mib, empty_heap = _memory(kubelet)
        figures = {READY: load.start([f"p{index}" for index in range(count)])}
        started = meters.read_when_quiet(cluster, kubelet)
        time.sleep(_REST_SECONDS if kubelet else 0)
        rest = meters.read(cluster, kubelet) - started
        full_mib, full_heap = _memory(kubelet)
        figures[GONE] = load.end_all()
        work = meters.read_when_quiet(cluster, kubelet) - before - rest
        sandbox = meters.sandbox_seconds(METRICS) if subject.name == DAVIT else None
    # Creating and deleting each pod is the user's part.
    figures["Writes per pod, events aside"] = work.count(reads=False) / count - 2
    figures["Reads per pod"] = work.count(reads=True) / count
    figures["Events per pod"] = work.events() / count
    figures["API server CPU per 1,000 pods (s)"] = 1000 * work.server_cpu / count
    if kubelet:
        figures[CPU] = 1000 * work.kubelet_cpu / count
        figures["Own CPU (% of the API server's)"] = 100 * work.kubelet_cpu / work.server_cpu
        if sandbox:
            figures["Of which the sandbox (%)"] = 100 * sandbox / work.kubelet_cpu
        figures["Memory with no pods (MiB)"] = empty_mib
        figures["Memory with all pods (MiB)"] = full_mib
        figures["Heap per pod (KiB)"] = 1024 * (full_heap - empty_heap) / count
        figures["CPU at rest (% of a core)"] = 100 * rest.kubelet_cpu / rest.seconds
        figures["Requests at rest, heartbeats aside"] = rest.count(reads=True) + rest.count(reads=False) + rest.events()
    return figures


def serial(subject: Subject, count: int = 100) -> Figures:
    with subject.running() as (cluster, kubelet), Load(cluster, plain, kubelet) as load:
        waits = []
        for index in range(count):
            waits.append(1000 * load.start([f"p{index}"]))
            time.sleep(0.1)
    return {SERIAL: statistics.median(waits)}


def churn(subject: Subject, minutes: float) -> Figures:
    """Fifty pods come and go every ten seconds. Memory is read with none left."""
    names = (f"p{index}" for index in itertools.count())
    samples = []
    with subject.running() as (cluster, kubelet), Load(cluster, typical, kubelet) as load:
        assert kubelet
        load.namespace.create(config_map("shared", {"a.conf": "x"}), secret("shared", {"KEY": "value"}))
        began = time.monotonic()
        for turn in range(1, round(minutes * 6) + 1):
            load.start(list(itertools.islice(names, 50)))
            load.end_all()
            time.sleep(max(0, began + 10 * turn - time.monotonic()))
            samples.append(meters.memory_mib(kubelet, "RssAnon"))
    return meters.by_part(samples, 6)

"""Puts each pytest process in a box of its own, offers the shared fixtures, and shows logs when a test fails."""

import functools
import os
import shlex
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pytest

from harness import Cluster, Daemon, DavitNode, Namespace, Podman, Registry, box
from harness.podman import VERSIONS
from harness.slurm import Slurm

_LOG_LINES = 60
_LOG_SIZES = pytest.StashKey[dict[Daemon, int]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--no-controllers", action="store_true", help="save CPU: no scheduler or controller manager")


def pytest_cmdline_main(config: pytest.Config) -> None:
    if not config.getoption("numprocesses") and "PYTEST_XDIST_WORKER" not in os.environ:
        if capture := config.pluginmanager.getplugin("capturemanager"):
            capture.suspend_global_capture(in_=True)
        box.enter()


def pytest_xdist_setupnodes(specs: list[Any]) -> None:
    if box.available():
        for spec in specs:
            spec.python = shlex.join([*box.launcher(), sys.executable])


def pytest_runtest_setup(item: pytest.Item) -> None:
    item.stash[_LOG_SIZES] = {daemon: daemon.log_file.stat().st_size for daemon in Daemon.started}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if not report.failed:
        return report
    for daemon in Daemon.started:
        written = daemon.log_file.read_bytes()[item.stash.get(_LOG_SIZES, {}).get(daemon, 0) :]
        if written and (daemon.died or not daemon.quiet):
            lines = written.decode(errors="replace").splitlines()[-_LOG_LINES:]
            report.sections.append((f"log of {daemon.name}", "\n".join(lines)))
    for value in getattr(item, "funcargs", {}).values():
        if isinstance(value, Namespace):
            # The test may have failed with the API server down.
            with suppress(OSError):
                report.sections.append((f"namespace {value.name}", value.describe()))
    return report


@pytest.fixture(scope="session")
def cluster(pytestconfig: pytest.Config) -> Iterator[Cluster]:
    """Shared by every test. One that disturbs a control plane makes its own `Cluster()`."""
    with Cluster(controllers=not pytestconfig.getoption("no_controllers")) as shared:
        yield shared


def _namespace(cluster: Cluster) -> Iterator[Namespace]:
    namespace = Namespace(cluster)
    yield namespace
    namespace.clear()


def _davit(cluster: Cluster) -> Iterator[Callable[..., DavitNode]]:
    """Starts nodes, with `DavitNode`'s arguments after the cluster, and waits for Ready unless `ready=False`."""
    with ExitStack() as nodes:

        def start(*arguments: Any, ready: bool = True, **options: Any) -> DavitNode:
            node = nodes.enter_context(DavitNode(cluster, *arguments, **options))
            return node.wait_ready() if ready else node

        yield start


ns = pytest.fixture(_namespace, name="ns")
module_ns = pytest.fixture(_namespace, name="module_ns", scope="module")
davit = pytest.fixture(_davit, name="davit")
module_davit = pytest.fixture(_davit, name="module_davit", scope="module")


@pytest.fixture(scope="session")
def podman_of() -> Iterator[Callable[[str], Podman]]:
    with ExitStack() as services:
        yield functools.cache(lambda version: services.enter_context(Podman(version)))


@pytest.fixture(scope="session")
def podman(podman_of: Callable[[str], Podman]) -> Podman:
    return podman_of(VERSIONS[-1])


@pytest.fixture(scope="module", params=VERSIONS)
def each_podman(podman_of: Callable[[str], Podman], request: pytest.FixtureRequest) -> Podman:
    return podman_of(request.param)


@pytest.fixture(scope="module")
def slurm() -> Iterator[Slurm]:
    with Slurm() as site:
        yield site


@pytest.fixture(scope="session")
def registry() -> Iterator[Registry]:
    with Registry() as shared:
        yield shared


@pytest.fixture(scope="session")
def specs() -> Path:
    """The folder of the vendors' API specifications, which are not part of the project."""
    if folder := os.environ.get("DAVIT_SPECS"):
        return Path(folder)
    if os.environ.get("CI"):
        pytest.fail("set DAVIT_SPECS to the folder of the vendors' specs")
    pytest.skip("not run: DAVIT_SPECS is not set")

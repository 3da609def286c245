import pytest

from assets.conftest import deployment, new_instance  # noqa: F401
from cluster.tools import Cluster


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    """Tests start their workers before the build, and need not wait seconds for a standstill to be noticed."""
    monkeypatch.setattr("playmill.cluster.preflight._WAIT_FOR_WORKERS_SECONDS", 0.3)
    monkeypatch.setattr("playmill.cluster.dask_workers._LOOK_EVERY_SECONDS", 0.2)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two workers and a dashboard, for the tests that leave them alive."""
    with Cluster(tmp_path_factory.mktemp("dask"), flags=()) as cluster:
        cluster.add_workers("a", "b")
        yield cluster


@pytest.fixture(scope="session")
def _scheduler(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


@pytest.fixture
def empty(_scheduler):
    """A scheduler with no workers."""
    _scheduler.kill_workers()
    yield _scheduler
    _scheduler.cut_wires()
    _scheduler.kill_workers()


@pytest.fixture
def single(_scheduler):
    """A scheduler with the one worker "a". The test must leave that unchanged, since the next test may reuse it."""
    if "a" not in _scheduler.workers():
        _scheduler.add_workers("a")
    yield _scheduler
    _scheduler.cut_wires()

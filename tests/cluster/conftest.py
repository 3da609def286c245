import pytest

from assets.conftest import deployment, new_instance  # noqa: F401
from cluster.tools import Cluster
from support.servers import wait_for


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two workers, for the tests that leave them alive."""
    with Cluster(tmp_path_factory.mktemp("dask")) as cluster:
        cluster.add_workers("a", "b")
        yield cluster


@pytest.fixture(scope="module")
def _scheduler(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dask")) as cluster:
        yield cluster


@pytest.fixture
def empty(_scheduler):
    """A scheduler with no workers."""
    yield _scheduler
    _scheduler.cut_wires()
    for name in _scheduler.processes.keys() - {"scheduler"}:
        _scheduler.kill(name)
    wait_for(lambda: not _scheduler.workers())

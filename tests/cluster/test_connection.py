"""However a connection ends, it leaves nothing behind in a process that goes on, such as a notebook's."""

import gc
import signal
import socket
import threading
from contextlib import contextmanager

import pytest

from cluster.tools import Cluster, record_days, refusal
from playmill.model.errors import PlaymillError
from playmill.pipeline import stages
from playmill.pipeline.turn import take_turn
from support.servers import free_port, wait_for

pytestmark = pytest.mark.cluster


def event_loops():
    return {thread for thread in threading.enumerate() if thread.name == "IO loop"}


def assert_unreachable(project, port):
    address = f"127.0.0.1:{port}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("playmill.cluster.connection._CONNECT_SECONDS", 0.3)
        assert f"scheduler {address} cannot be reached" in refusal(project.settings(cluster={"address": address}))


@contextmanager
def connected(project):
    with Cluster(project.folder / "dask") as cluster:
        cluster.add_workers("a")
        cluster.client.close()
        with take_turn(project.settings(**cluster.settings)) as turn:
            yield cluster, turn


def nothing_listens(project):
    assert_unreachable(project, free_port())


def the_port_says_nothing(project):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert_unreachable(project, mute.getsockname()[1])


def the_scheduler_freezes(project):
    with connected(project) as (cluster, _):
        cluster.processes["scheduler"].send_signal(signal.SIGSTOP)


def the_scheduler_dies(project):
    with connected(project) as (cluster, turn):
        cluster.kill("scheduler")
        with pytest.raises(PlaymillError, match="its scheduler has gone"):
            stages.build(turn, turn.look())


@pytest.fixture
def _collect_as_threads_start(monkeypatch):
    """And at no other time. Dask holds a lock while it starts a thread, which a client's finaliser would wait for."""

    def run(thread, real=threading.Thread.run):
        gc.collect()
        real(thread)

    monkeypatch.setattr(threading.Thread, "run", run)
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("fail", [nothing_listens, the_port_says_nothing, the_scheduler_freezes, the_scheduler_dies])
@pytest.mark.usefixtures("_collect_as_threads_start")
def test_a_failed_connection_leaves_no_thread_and_does_not_hinder_the_next(project, empty, fail):
    record_days(project)
    assert not empty.workers()
    ours = event_loops()
    assert ours  # The test's own client shows that Dask names its threads so.
    fail(project)
    assert "has no workers" in refusal(project.settings(**empty.settings))
    wait_for(lambda: event_loops() <= ours, seconds=10)

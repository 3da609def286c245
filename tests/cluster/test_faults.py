import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from cluster.tools import SMALL_SHARDS, Cluster, assert_same_as_a_local_build, record_days
from faults.running import flags
from playmill.model.errors import PlaymillError
from playmill.sessions.session import SUMMARY
from support.servers import heed_ctrl_c, wait_for

pytestmark = pytest.mark.cluster


@pytest.fixture(autouse=True)
def _recorded(project):
    record_days(project)


@pytest.mark.parametrize(
    ("event", "path"),
    [
        pytest.param("open", SUMMARY, id="with half a session written"),
        pytest.param("os.rename", ".safetensors", id="with a shard written"),
        pytest.param("os.rename", ".json", id="with a shard in place and not reported"),
    ],
)
def test_a_worker_that_is_killed_part_way_changes_no_byte(project, empty, event, path):
    empty.add_workers("doomed", "other")
    empty.set_wire("doomed", "die", event, path)
    version = project.build(**empty.settings, **SMALL_SHARDS)
    assert empty.processes["doomed"].wait(30) == -signal.SIGKILL
    assert_same_as_a_local_build(project, version, **SMALL_SHARDS)


def test_workers_that_are_paused_for_good_are_not_waited_for_for_ever(project, empty, monkeypatch):
    empty.add_workers("full", flags=["--memory-limit", "10MB"])
    wait_for(lambda: {each["status"] for each in empty.client.scheduler_info(-1)["workers"].values()} == {"paused"})
    monkeypatch.setattr("playmill.cluster.dask_workers._PATIENCE_SECONDS", 0)
    with pytest.raises(PlaymillError, match="the worker full is paused by its --memory-limit"):
        project.build(**empty.settings)


def test_one_paused_worker_that_keeps_a_task_is_named_and_the_next_run_does_without_it(project, empty, monkeypatch):
    def fill_memory(dask_worker):
        dask_worker.memory_manager.memory_limit = 1

    record_days(project, 3, 4)
    empty.add_workers("full", "other", flags=["--memory-limit", "2GB"])
    monkeypatch.setattr("playmill.cluster.dask_workers._PATIENCE_SECONDS", 2)
    for name in ("full", "other"):
        empty.set_wire(name, "wait", "open", ".npz")
    with ThreadPoolExecutor(1) as pool:
        building = pool.submit(project.build, **empty.settings, **SMALL_SHARDS)
        wait_for(lambda: empty.has_tripped("full") and empty.has_tripped("other"))
        empty.client.run(fill_memory, workers=[empty.workers()["full"]])
        wait_for(lambda: "paused" in {each["status"] for each in empty.client.scheduler_info(-1)["workers"].values()})
        empty.cut_wires()
        try:
            assert "the worker full is paused" in str(building.exception(60))
        except BaseException:
            empty.kill("full")  # Or the build would never end.
            raise
    assert_same_as_a_local_build(project, project.build(**empty.settings, **SMALL_SHARDS), **SMALL_SHARDS)


def test_a_worker_that_writes_sessions_under_a_bare_mount_point_is_named(project, empty):
    def unmount(bare):
        from playmill.sessions import ingest
        from playmill.storage.store import Store

        real = ingest.guarded_ingest
        ingest.guarded_ingest = lambda _, *rest: real(Store(bare), *rest)

    empty.add_workers("a")
    (project.folder / "bare").mkdir()
    empty.client.run(unmount, project.folder / "bare")
    with pytest.raises(PlaymillError, match=r"A Dask worker on .+ wrote a session that this machine does not see"):
        project.build(**empty.settings)


@contextmanager
def held_run(project, cluster):
    """`playmill run`, with the only worker waiting at the start of its first recording."""
    cluster.set_wire("a", "wait", "open", ".npz")
    # Under `python -m`, a Ctrl-C that lands in an import can end Python by the signal, in place of its exit code.
    command = [
        Path(sys.executable).with_name("playmill"),
        "run",
        *flags(project.captures, project.store, **cluster.settings),
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as run:
        try:
            wait_for(lambda: cluster.has_tripped("a"))
            yield run
        finally:
            run.kill()


@pytest.mark.parametrize(
    ("event", "path", "message"),
    [
        ("open", "2020-04-02", r"A Dask worker on .+ cannot read .+2020-04-02.+, though this machine can"),
        ("os.rename", ".safetensors", "On the Dask worker a: .+ Stale file handle"),
    ],
)
def test_a_worker_that_loses_a_mount_is_named_and_no_smaller_version_appears(project, single, event, path, message):
    single.set_wire("a", "fail", event, path)
    with pytest.raises(PlaymillError, match=message):
        project.build(**single.settings, **SMALL_SHARDS)
    assert not (project.store / "datasets").exists()
    single.cut_wires()
    assert_same_as_a_local_build(project, project.build(**single.settings, **SMALL_SHARDS), **SMALL_SHARDS)


def test_a_file_that_is_still_being_written_is_no_fault_of_a_worker(project, single):
    (project.captures / "half.npz").write_bytes((project.captures / "2020-04-01/0.npz").read_bytes()[:500])
    assert project.verdicts(**single.settings, watch={"settle_seconds": 600})["half.npz"].status == "waiting"


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_stopping_the_run_stops_its_running_task_and_drops_the_rest(project, single, sent, code):
    with held_run(project, single) as run:
        run.send_signal(sent)
        wait_for(lambda: single.task_states() == ["cancelled"])
        if sent == signal.SIGINT:
            with pytest.raises(subprocess.TimeoutExpired):  # It keeps the store's lock until the task has stopped.
                run.wait(2)
        single.cut_wires()
        assert run.wait(60) == code
    wait_for(lambda: not single.task_states())
    assert not (project.store / "sessions").exists()
    assert_same_as_a_local_build(project, project.build(**single.settings, **SMALL_SHARDS), **SMALL_SHARDS)


def test_a_scheduler_that_dies_gives_one_sentence(project):
    with Cluster(project.folder / "dask") as cluster:
        cluster.add_workers("a")
        with held_run(project, cluster) as run:
            cluster.client.close()
            cluster.kill("scheduler")
            using, line = run.communicate(timeout=90)[1].splitlines()
    assert all(part in using for part in (cluster.address, "1 worker", cluster.dashboard))
    assert (run.returncode, "run again to go on from here" in line) == (1, True)


def test_the_run_waits_for_a_new_worker_and_gives_up_if_none_comes(project, empty, monkeypatch):
    def lose_the_only_worker(pool, **settings):
        empty.add_workers("doomed")
        empty.set_wire("doomed", "die", "os.rename", ".safetensors")
        building = pool.submit(project.build, **empty.settings, **SMALL_SHARDS, **settings)
        wait_for(lambda: not empty.workers())
        return building

    with ThreadPoolExecutor(1) as pool:
        building = lose_the_only_worker(pool)
        empty.add_workers("new")
        assert_same_as_a_local_build(project, building.result(), **SMALL_SHARDS)
        empty.kill("new")
        monkeypatch.setattr("playmill.cluster.dask_workers._PATIENCE_SECONDS", 0)
        with pytest.raises(PlaymillError, match="no worker left"):
            lose_the_only_worker(pool, seed=1).result()


def test_a_shard_that_kills_every_worker_is_given_up(project, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    with Cluster(project.folder / "dask") as cluster:
        cluster.add_workers("small")
        cluster.set_wire("small", "die", "os.rename", ".safetensors")
        with pytest.raises(PlaymillError, match=r"the last being small: .* --memory-limit"):
            project.build(**cluster.settings)

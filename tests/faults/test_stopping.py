import pytest

from faults.running import flags, posix_only, run, signalled
from playmill.storage.store import Store

pytestmark = [pytest.mark.crashes, posix_only]


@pytest.mark.parametrize("phase", ["ingest", "shards"])
def test_ctrl_c_exits_130_with_one_sentence_and_leaves_no_process(recorded, phase):
    arguments = ["run", *flags(recorded.captures, recorded.store, shard_mb=0.003)]
    result = signalled(recorded.store, arguments, "SIGINT", phase, 4)
    assert (result.returncode, result.stderr) == (130, "Stopped. The next run goes on from here.\n")
    store = Store(recorded.store)
    assert store.latest() is None
    assert not store.was_interrupted()
    assert not list(store.being_read.glob("*"))
    assert len(recorded.samples()) == 18


def test_a_run_that_died_just_after_moving_latest_is_tidied_by_the_next(recorded, monkeypatch):
    old, store = recorded.build(), Store(recorded.store)
    recorded.record("2020-04-03/3.npz", seed=3)
    with monkeypatch.context() as patch:
        patch.setattr("playmill.pipeline.stages.tidy", lambda *_: None)
        recorded.build(keep=1)
    assert old.exists()
    assert run(recorded, keep=1).exit_code == 0
    assert not old.exists()
    assert not store.unpublished_shards.exists()

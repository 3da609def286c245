"""The memory, threads and files that an epoch holds."""

import json
import multiprocessing
import subprocess
import sys
import threading
import weakref

import numpy as np
import psutil
import pytest

import playmill
from loading.made import assert_same_batch, joined, numbered_steps
from playmill.loading import batches, samples
from support.project import Project
from support.tools import require_package

WIDTH = 1 << 16  # 256 KiB a sample, so that batches of four come from the pool.

# Root may write anywhere, so the hook refuses what permissions would.
CONFINED_EPOCH = """
import os, resource, sys
import playmill

def refuse_writing(event, arguments):
    if event == "open" and str(arguments[0]).startswith(sys.argv[1]) and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        raise PermissionError(arguments[0])

sys.addaudithook(refuse_writing)
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
epoch = playmill.open_dataset(sys.argv[1]).batches(300, workers=8)
print([each for batch in epoch for each in batch["sample_id"].tolist()])
"""


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Every entry of step i is i, as is its label."""
    project = Project(tmp_path_factory.mktemp("wide"))
    observations = np.arange(120, dtype=np.float32)[:, None].repeat(WIDTH, 1)
    project.record_arrays("a.npz", observations=observations, actions=np.arange(120))
    return playmill.open_dataset(project.build())


def as_tensor(obs):
    require_package("torch")
    import torch

    return torch.from_dlpack(obs)


@pytest.mark.slow
@pytest.mark.parametrize("keep", [lambda obs: obs, lambda obs: obs[:, :, 5:9].view(), as_tensor])
def test_what_the_caller_keeps_is_never_overwritten(wide, keep):
    kept = [(batch["label"], keep(batch["obs"])) for number, batch in enumerate(wide.batches(4)) if number % 3 == 0]
    assert len(kept) == 10
    for labels, obs in kept:
        assert (np.asarray(obs) == labels[:, None, None]).all()


def test_batches_that_the_caller_drops_are_used_again(wide):
    # Holding the memory itself stops the allocator from handing out the same address by chance.
    memories = [batch["obs"].base.base.memory for batch in wide.batches(4, workers=2)]
    assert len(set(map(id, memories))) <= len(memories) / 2


def test_epochs_hold_only_a_few_batches_and_give_back_the_rest(wide, monkeypatch):
    held, new_pages = weakref.WeakSet(), batches._pages
    monkeypatch.setattr(batches, "_pages", lambda size: held.add(pages := new_pages(size)) or pages)
    data = playmill.open_dataset(wide.path)
    counts = [len(held) for size in (4, 5, 4, 5) for _ in data.batches(size, workers=2)]
    assert 3 <= max(counts) < 10
    assert len(list(data.batches(5))) == 24
    assert len(held) < 10


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_a_forked_child_never_writes_to_its_parents_batch(wide):
    batch = next(wide.batches(4))
    child = multiprocessing.get_context("fork").Process(target=lambda: batch["obs"].fill(-1))
    child.start()
    child.join(60)
    assert (child.exitcode, batch["obs"].min()) == (0, batch["label"].min())


@pytest.mark.parametrize("storage", ["normalized", "raw"])
def test_a_batch_that_threads_fill_in_pieces_is_the_same(drives, monkeypatch, storage):
    data = drives[0][storage]
    whole = joined(data.batches(16, hide_map_prob=0.5))
    monkeypatch.setattr(samples, "_PIECE_BYTES", 4000)
    assert_same_batch(joined(data.batches(16, hide_map_prob=0.5, workers=4)), whole)


def test_an_abandoned_epoch_leaves_no_threads(steps):
    before = set(threading.enumerate())
    epoch = steps.batches(2, workers=3)
    next(epoch)
    started = set(threading.enumerate()) - before
    assert started
    del epoch
    for thread in started:
        thread.join(30)
        assert not thread.is_alive()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no count of descriptors")
def test_subsets_share_their_open_files(steps):
    steps[:]
    before = psutil.Process().num_fds()
    subsets = [steps.subset(steps.labels["index"] != step) for step in range(10)]
    assert {len(subset[:]["obs"]) for subset in subsets} == {99}
    assert psutil.Process().num_fds() <= before


def many_shards(project):
    project.record_arrays("a.npz", **numbered_steps(np.arange(1000) % 3))
    return project.build(shard_mb=0.000001), "shards/*", 1000


def many_recordings(project):
    for number in range(300):
        project.record(f"train/{number}.npz", number, count=3)
    return project.build(storage="raw", workers=1), "frames/*", 300


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no ulimit")
@pytest.mark.parametrize("build", [many_shards, many_recordings])
@pytest.mark.slow
def test_an_epoch_needs_few_open_files_and_no_right_to_write(project, build):
    version, pattern, count = build(project)
    assert len(list(version.glob(pattern))) == count
    for path in [version, *version.rglob("*")]:
        path.chmod(0o555)

    def state():
        return {path: path.stat().st_mtime_ns for path in [version, *version.rglob("*")]}

    before = state()
    found = json.loads(subprocess.check_output([sys.executable, "-c", CONFINED_EPOCH, version]))
    assert sorted(found) == sorted(playmill.open_dataset(version).labels.sample_id)
    assert state() == before

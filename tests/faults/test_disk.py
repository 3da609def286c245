"""Small real disks, where this user may mount them."""

import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

import playmill
from faults.running import contents, flags, invoke, refusal, run
from playmill.model.errors import PlaymillError
from playmill.storage.store import Store

pytestmark = pytest.mark.crashes

MB = 10**6
LARGE = {"count": 20, "shape": (90, 160, 3)}  # 1 MB as a session, and 8.6 MB as float16 shards.


@pytest.fixture
def disk(project, monkeypatch):
    """The store is a tmpfs, and this mounts it again with other options."""
    monkeypatch.chdir(project.folder)
    project.store.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", project.store]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this needs the right to mount a tmpfs")
    project.record("train/2020-04-03/0.npz", 0, **LARGE)

    def remount(options):
        subprocess.run(["mount", "-o", f"remount,{options}", project.store], check=True)

    yield SimpleNamespace(
        remount=remount, leave=lambda free: remount(f"size={shutil.disk_usage(project.store).used + int(free)}")
    )
    subprocess.run(["umount", "--lazy", project.store], check=True)


def test_recordings_that_will_not_fit_are_refused_before_any_is_read(project, disk):
    disk.leave(0.5 * MB)
    assert re.match(
        r"Reading the new recordings \(1\) needs about 1\.\d MB, .* has (49\d|500)\.\d kB: .*gc", refusal(run(project))
    )
    assert not Store(project.store).sessions.exists()


def test_shards_that_will_not_fit_are_refused_with_ways_out_that_do(project, disk):
    shard_mb = 8.7  # Twenty samples. A smaller shard may survive a shuffle by chance, and need no room.
    project.build(seed=1, shard_mb=shard_mb)
    project.record("train/2020-04-03/1.npz", 1, **LARGE)
    current = project.build(shard_mb=shard_mb)
    project.record("train/2020-04-03/2.npz", 2, **LARGE)
    disk.leave(14 * MB)
    before = contents(project.store / "datasets")
    line = refusal(run(project, shard_mb=shard_mb))
    assert line.startswith("The build needs 27.0 MB, ")
    for way in (
        "storage=raw needs 1.1 MB",
        "storage=compact needs 3.1 MB",
        "mode=append needs 9.7 MB",
        "`playmill gc --all` frees 8.7 MB",
    ):
        assert way in line
    assert contents(project.store / "datasets") == before
    assert project.build(mode="append", shard_mb=shard_mb) != current


def test_old_versions_make_room_but_never_the_current_a_tagged_or_an_open_one(project, disk):
    tagged, opened, oldest, older, current = (project.build(seed=seed) for seed in range(5))
    assert invoke("tag", "best", tagged.name, *flags(project.captures, project.store)).exit_code == 0
    training = playmill.open_dataset(opened)
    disk.leave(4 * MB)
    with pytest.raises(PlaymillError, match="The build needs"):
        project.build(dtype="float64")
    assert oldest.exists()
    new = project.build(seed=5)
    assert set(project.store.glob("datasets/*/")) == {tagged, opened, older, current, new}
    assert len(training[:]["frames"]) == 20


@pytest.mark.parametrize("free", [0, 0.5 * MB, 5 * MB], ids=["at once", "while reading", "while writing shards"])
def test_a_disk_that_fills_anyway_gives_one_sentence_and_the_next_run_finishes(project, disk, monkeypatch, free):
    version = project.build()
    before = contents(version)
    project.record("train/2020-04-03/1.npz", 1, **LARGE)
    disk.leave(free)
    with monkeypatch.context() as patch:  # As if another program took the room after the estimate.
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**12))
        assert "free some space" in refusal(run(project))
    assert (Store(project.store).latest(), contents(version)) == (version, before)
    disk.remount("size=200m")
    assert run(project).exit_code == 0
    assert len(playmill.open_dataset(project.store)) == 40


def test_a_read_only_store_gives_one_sentence_and_still_opens(project, disk):
    project.build()
    project.record("train/2020-04-03/1.npz", 1, **LARGE)
    disk.remount("ro")
    assert "is read-only" in refusal(run(project))
    assert len(playmill.open_dataset(project.store)[:]["frames"]) == 20


@pytest.mark.parametrize("free", [0, 0.1 * MB, 0.3 * MB])
def test_a_disk_that_fills_under_dagsters_history_prints_only_our_sentence(project, disk, free):
    assert run(project).exit_code == 0
    project.record("train/2020-04-04/1.npz", 1, count=3, shape=LARGE["shape"])
    project.verdicts()
    disk.leave(free)
    command = [sys.executable, "-m", "playmill_cli", "run", *flags(project.captures, project.store)]
    result = subprocess.run(command, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, "free some space" in line) == (1, True)

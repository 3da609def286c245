import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from playmill.formats.registry import readers
from playmill.pipeline import stages
from playmill.pipeline.turn import take_turn
from support import reference
from support.recordings import save_rows, tedd_rows


def stored_frames(project):
    (path,) = project.store.glob("sessions/*/frames.bin")
    return path.read_bytes()


def test_a_sliding_window_keeps_each_frame_once(project):
    rows = project.record("a.npz", seed=0, count=20)
    project.verdicts()
    assert stored_frames(project) == np.array([*rows[0][:4], *(row[4] for row in rows)]).tobytes()


def test_frames_that_repeat_within_and_across_blocks_are_kept_once(project):
    distinct = np.random.default_rng(0).integers(0, 256, (5, 250, 400, 3), np.uint8)  # Three to a block.
    shown = [0, 0, 1, 1, 0, 1, 2, 0, 3, 4, 4, 2]
    project.record_arrays("a.npz", compress=False, observations=distinct[shown], actions=shown)
    samples = project.samples()
    assert stored_frames(project) == distinct.tobytes()
    assert len(samples) == len(shown)
    for sample in samples:
        reference.assert_same_bits(sample["frames"][0], reference.unit(distinct[shown[sample["index"]]]))


def test_no_file_is_opened_again_whether_good_or_bad(project, monkeypatch):
    project.record("good.npz", seed=0)
    project.record("few_classes.npz", seed=1, count=2)
    project.record("grey.npz", seed=2, shape=(6, 8))
    (project.captures / "broken.npz").write_bytes(b"PK\x03\x04")
    first = project.verdicts()
    project.record("new.npz", seed=3)
    opened, open_path = set(), Path.open
    monkeypatch.setattr(Path, "open", lambda path, *a, **k: opened.add(path) or open_path(path, *a, **k))
    assert first.items() < project.verdicts().items()
    assert {path.name for path in opened if path.parent == project.captures} == {"new.npz"}


@pytest.mark.parametrize(
    "settings",
    [{"recipe": "tedd-legacy"}, {"dtype": "float32"}, {"seed": 1}, {"min_classes": 1}, {"action_timing": "same"}],
    ids=str,
)
def test_a_change_of_settings_inflates_nothing(project, reads, settings):
    project.record("a.npz", seed=0)
    project.build()
    project.build(**settings)
    assert reads == ["a.npz"]


def test_a_file_that_is_moved_or_copied_is_not_inflated_again(project, reads):
    project.record("a.npz", seed=0)
    project.verdicts()
    moved = (project.captures / "a.npz").rename(project.captures / "b.npz")
    shutil.copyfile(moved, project.captures / "c.npz")
    assert [verdict.status for verdict in project.verdicts().values()] == ["valid", "duplicate"]
    assert reads == ["a.npz"]


def test_copies_that_are_read_side_by_side_make_one_session(project):
    project.record("0.npz", seed=0)
    for number in range(1, 8):
        shutil.copyfile(project.captures / "0.npz", project.captures / f"{number}.npz")
    assert [verdict.status for verdict in project.verdicts(workers=8).values()] == ["valid"] + ["duplicate"] * 7
    assert len(list(project.store.glob("sessions/*"))) == 1


def test_an_excluded_file_is_not_read(project, reads):
    project.record("a.npz", seed=0)
    project.record("b.npz", seed=1)
    project.build(exclude=["b.npz"])
    assert reads == ["a.npz"]


def test_a_changed_file_is_read_again_even_at_the_same_size(project):
    path, rows = project.captures / "a.npz", tedd_rows(0, count=3)
    os.utime(save_rows(path, rows, compress=False), (1e9, 1e9))
    size = path.stat().st_size
    project.build()
    rows[0][5] = np.array([0, 1, 0, 1])
    assert save_rows(path, rows, compress=False).stat().st_size == size
    assert {sample["label"] for sample in project.samples()} == {8, 1, 2}


@pytest.mark.parametrize("cause", ["deleted sessions", "a new revision of the reader"])
def test_a_session_is_made_again_when_it_no_longer_serves(project, reads, monkeypatch, cause):
    project.record("a.npz", seed=0)
    project.verdicts()
    if cause == "deleted sessions":
        shutil.rmtree(project.store / "sessions")
    else:
        monkeypatch.setitem(readers(), "tedd", replace(readers()["tedd"], revision=readers()["tedd"].revision + 1))
    assert len(project.samples()) == 6
    assert reads == ["a.npz", "a.npz"]


def test_a_rejected_file_leaves_no_frames_in_the_store(project):
    save_rows(project.captures / "a.npz", tedd_rows(0) + tedd_rows(1, shape=(4, 4, 3)))
    assert project.verdicts()["a.npz"].status == "rejected"
    assert list(project.store.rglob("*.bin")) == []


def test_only_a_day_whose_files_changed_is_left_to_read(project, reads):
    def stale(**settings):
        return project.work_left(**settings).days

    for seed, path in enumerate(["2020-04-03/a.npz", "2020-04-04/b.npz", "2020-04-04/c.npz"]):
        project.record(path, seed)
    with take_turn(project.settings()) as turn:
        snapshot = turn.look()
        snapshot = stages.read_recordings(turn, snapshot, snapshot.inventory.by_day["2020-04-03"])
        assert (reads, stale()) == (["a.npz"], ["2020-04-04"])
        stages.read_recordings(turn, snapshot, snapshot.inventory.by_day["2020-04-04"])
    assert stale() == stale(seed=1) == stale(min_classes=1) == []
    project.record("2020-04-04/c.npz", seed=3)
    assert (stale(), stale(exclude=["c.npz"])) == (["2020-04-04"], [])

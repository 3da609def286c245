"""Files that the recorder may still be writing."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from playmill.pipeline import stages
from playmill.pipeline.turn import take_turn

YOUNG = {"watch.settle_seconds": 3600}


@pytest.mark.parametrize("written", [0, 4, 500, -1])
def test_a_young_broken_file_waits_and_is_taken_once_whole(project, written):
    project.record("a.npz", seed=0)
    path = project.captures / "a.npz"
    whole = path.read_bytes()
    path.write_bytes(whole[:written])
    verdict = project.verdicts(**YOUNG)["a.npz"]
    assert (verdict.status, verdict.code) == ("waiting", "still_writing")
    assert list(project.store.glob("sessions/*")) == []
    path.write_bytes(whole)
    assert project.verdicts(**YOUNG)["a.npz"].samples == 6


def test_a_file_that_stays_broken_is_rejected_once_it_is_old(project):
    (project.captures / "a.npz").write_bytes(b"PK\x03\x04")
    assert project.verdicts(**YOUNG)["a.npz"].status == "waiting"
    assert project.verdicts()["a.npz"].status == "rejected"


def test_a_young_empty_file_waits_although_an_old_one_was_rejected(project):
    (project.captures / "old.npz").touch()
    os.utime(project.captures / "old.npz", (1e9, 1e9))
    project.verdicts(**YOUNG)
    (project.captures / "new.npz").touch()
    statuses = {path: verdict.status for path, verdict in project.verdicts(**YOUNG).items()}
    assert statuses == {"old.npz": "rejected", "new.npz": "waiting"}


def test_a_young_file_that_is_whole_but_wrong_is_rejected_at_once(project):
    project.record("a.npz", seed=0, shape=(6, 8))
    assert project.verdicts(**YOUNG)["a.npz"].status == "rejected"


def test_the_sensors_runs_leave_even_a_whole_young_file_alone(project, reads):
    project.record("old.npz", seed=0)
    os.utime(project.captures / "old.npz", (1e9, 1e9))
    project.record("young.npz", seed=1)
    with take_turn(project.settings(**YOUNG)) as turn:
        snapshot = turn.look()
        snapshot = stages.read_recordings(turn, replace(snapshot, sessions=snapshot.sessions.without_young()))
        assert [verdict.status for verdict in snapshot.selection.verdicts] == ["valid", "waiting"]
    assert reads == ["old.npz"]


def test_a_file_that_changes_while_it_is_read_is_not_remembered(project, before_reading):
    project.record("a.npz", seed=0)
    before_reading(lambda _: project.record("a.npz", seed=1, count=4))
    assert project.verdicts()["a.npz"].status == "waiting"
    assert list(project.store.glob("sessions/*")) == []


def test_a_file_that_is_removed_while_it_is_read_does_not_stop_the_run(project, before_reading):
    project.record("a.npz", seed=0)
    project.record("b.npz", seed=1)
    before_reading(lambda path: path.name == "b.npz" and path.unlink())
    assert {sample["recording"] for sample in project.samples()} == {"a.npz"}


def test_a_file_that_the_recorder_has_locked_waits_for_the_next_run(project, monkeypatch):
    project.record("a.npz", seed=0)
    open_path = Path.open

    def locked(path, *arguments, **options):
        if path.name == "a.npz":
            raise PermissionError(13, "Permission denied", str(path))
        return open_path(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", locked)
        verdict = project.verdicts()["a.npz"]
    assert verdict.status == "waiting"
    assert (verdict.code, "Permission denied" in verdict.reason) == ("cannot_open", True)
    assert project.verdicts()["a.npz"].status == "valid"

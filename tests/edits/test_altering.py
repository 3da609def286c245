"""A cut stays in its own recording when steps there are altered, and says so when it cannot."""

import numpy as np
import pytest

from support.editing import altered, game, joined, part, play, table, write_edits
from support.project import codes

LONG, THREE = play(5, (300,)), play(5, (50, 50, 50))


@pytest.mark.parametrize("rows", [np.r_[299], np.r_[295], np.r_[100:300], np.r_[35:300], np.r_[:20, 60:300]])
def test_a_cut_stays_when_other_steps_of_its_episode_change(project, editor, rows):
    project.record_arrays("a.npz", **LONG)
    editor.cut("a.npz", rows=(30, 40))
    editor.build()
    for arrays in (altered(LONG, rows), LONG):
        project.record_arrays("a.npz", **arrays)
        assert editor.build().gone(300) == list(range(30, 40))


def test_a_cut_stays_when_a_step_beside_it_changes_before_the_next_build(project, editor):
    project.record_arrays("a.npz", **LONG)
    editor.cut("a.npz", rows=(30, 40))
    project.record_arrays("a.npz", **altered(LONG, np.r_[45]))
    assert editor.build().gone(300) == list(range(30, 40))


def test_a_backup_of_the_old_steps_is_no_sign_of_a_fixed_opening(project, editor):
    project.record_arrays("a.npz", **LONG)
    project.record_arrays("backup.npz", **joined(LONG, play(1)))
    editor.cut("a.npz", rows=(30, 40))
    editor.build()
    project.record_arrays("a.npz", **altered(LONG, np.r_[299]))
    built = editor.build()
    assert (built.gone(300), built.gone(360, "backup.npz")) == (list(range(30, 40)), [])


@pytest.mark.parametrize(
    ("other", "scope"), [(game(1, 90), {}), (game(1, 90), {"rows": (30, 70)}), (LONG, {"rows": (60, 70)})]
)
def test_a_cut_does_not_pass_to_another_play_that_is_recorded_over_it(project, editor, other, scope):
    project.record_arrays("other.npz", **other)
    project.record_arrays("a.npz", **game(0, 100))
    editor.cut("a.npz", **scope)
    project.record_arrays("a.npz", **game(2, 100))
    built = editor.build()
    assert (built.gone(100), built.lost) == ([], 1)


def test_a_cut_over_two_episodes_stays_whole_when_one_ends_otherwise(project, editor):
    project.record_arrays("a.npz", **THREE)
    editor.cut("a.npz", rows=(30, 70))
    editor.build()
    project.record_arrays("a.npz", **altered(THREE, np.r_[95]))
    built = editor.build()
    assert (built.gone(150), built.lost) == (list(range(30, 70)), 0)


@pytest.mark.parametrize(("rows", "left"), [(np.r_[50:100], range(30, 50)), (np.r_[:50], range(50, 70))])
def test_a_cut_that_loses_an_episode_to_other_steps_is_lost_until_they_return(project, editor, rows, left):
    project.record_arrays("a.npz", **THREE)
    editor.cut("a.npz", rows=(30, 70))
    editor.build()
    project.record_arrays("a.npz", **altered(THREE, rows))
    for _ in range(2):
        built = editor.build()
        assert (built.gone(150), built.lost) == (list(left), 1)
        assert codes(built.warnings) == ["cut_partly_lost"]
    project.record_arrays("a.npz", **joined(THREE, play(1)))
    built = editor.build()
    assert (built.gone(210), built.lost) == (list(range(30, 70)), 0)


@pytest.mark.parametrize("kept", [np.r_[:40], np.r_[:50], np.r_[60:150], np.r_[:50, 100:150]])
def test_a_cut_whose_rows_are_trimmed_away_is_not_lost(project, editor, kept):
    project.record_arrays("a.npz", **THREE)
    editor.cut("a.npz", rows=(30, 70))
    editor.build()
    project.record_arrays("a.npz", **part(THREE, kept))
    assert editor.build().lost == 0


@pytest.mark.slow
def test_a_cut_that_has_lost_rows_fails_a_strict_run(project, cli):
    project.record_arrays("a.npz", **THREE)
    write_edits(project, table(recording="a.npz", rows=[30, 70]))
    project.build()
    project.record_arrays("a.npz", **altered(THREE, np.r_[50:100]))
    assert cli("run", "--strict").exit_code == 1


@pytest.mark.parametrize(
    ("is_built", "meanwhile", "stop"),
    [(True, part(LONG, slice(10, None)), 50), (True, play(7), 40), (False, part(LONG, slice(10, None)), 50)],
    ids=["trimmed", "other content", "trimmed, in a new store"],
)
def test_a_hand_written_cut_beats_what_its_first_build_saw(project, page, is_built, meanwhile, stop):
    """It may as well have been written for the trimmed file, so the steps that it had there stay cut too."""
    project.record_arrays("a.npz", **LONG)
    if is_built:
        page.build()
    write_edits(project, table(recording="a.npz", rows=[30, 40]))
    project.record_arrays("a.npz", **meanwhile)
    page.build()
    for arrays in (LONG, joined(LONG, play(1))):
        project.record_arrays("a.npz", **arrays)
        built = page.build()
        assert (built.gone(300), built.lost) == (list(range(30, stop)), 0)


def test_a_hand_written_cut_of_a_built_file_only_follows_its_steps(project, page):
    project.record_arrays("a.npz", **part(LONG, slice(10, None)))
    page.build()
    write_edits(project, table(recording="a.npz", rows=[30, 40]))
    page.build()
    project.record_arrays("a.npz", **LONG)
    assert page.build().gone(300) == list(range(40, 50))

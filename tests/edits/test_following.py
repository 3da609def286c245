"""An edit stays on its steps, whatever becomes of their file."""

import shutil

import numpy as np
import pytest

from support.editing import joined, part, play, table, write_edits
from support.project import codes

FIRST, MORE = play(0, (40, 80)), play(1, (30,))
CHANGES = {
    "moved": ("elsewhere/b.npz", FIRST, 0),
    "grown": ("a.npz", joined(FIRST, MORE), 0),
    "moved, with an episode before it": ("b.npz", joined(MORE, FIRST), 30),
    "trimmed": ("a.npz", part(FIRST, slice(25, None)), -25),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_cut_follows_its_steps(project, editor, change):
    editor.publishes = True
    project.record_arrays("a.npz", **FIRST)
    editor.cut("a.npz", rows=(50, 60))
    path, arrays, shift = CHANGES[change]
    (project.captures / "a.npz").unlink()
    project.record_arrays(path, **arrays)
    kept = [row for row in range(len(arrays["actions"])) if not 50 <= row - shift < 60]
    assert editor.build().rows[path] == kept
    assert project.work_left().build == "nothing"


def test_files_that_swap_names_keep_their_own_cuts(project, editor):
    project.record_arrays("a.npz", **FIRST)
    project.record_arrays("b.npz", **MORE)
    editor.cut("a.npz", rows=(5, 10))
    project.record_arrays("b.npz", **FIRST)
    project.record_arrays("a.npz", **MORE)
    built = editor.build()
    assert (len(built.rows["a.npz"]), len(built.rows["b.npz"])) == (30, 115)


@pytest.mark.parametrize(("scope", "kept"), [({"episode": 1}, range(40)), ({}, [])])
def test_what_is_cut_whole_stays_cut_as_it_grows(project, editor, scope, kept):
    project.record_arrays("a.npz", **part(FIRST, slice(90)))
    project.record_arrays("b.npz", **MORE)
    editor.cut("a.npz", **scope)
    project.record_arrays("a.npz", **FIRST)
    assert editor.build().rows["a.npz"] == list(kept)


def test_a_last_observation_that_gains_an_action_is_still_the_same_step(project, editor):
    observations, actions = MORE["observations"], np.ones(30, int)
    project.record_arrays("a.npz", observations=observations[:21], actions=actions[:20])
    editor.cut("a.npz", rows=(15, 20))
    project.record_arrays("a.npz", observations=observations, actions=actions)
    assert editor.build().rows["a.npz"] == [*range(15), *range(20, 30)]


def test_a_cut_of_other_steps_is_reported_and_cuts_nothing(project, editor):
    project.record_arrays("a.npz", **FIRST)
    editor.cut("a.npz", rows=(5, 10))
    project.record_arrays("a.npz", **MORE)
    for _ in range(2):
        built = editor.build()
        (warning,) = built.warnings
        assert len(built.rows["a.npz"]) == 30
        assert (warning.code, "[5, 10] of a.npz" in warning.text) == ("edit_steps_not_found", True)
    project.record_arrays("back.npz", **FIRST)
    assert len(editor.build().rows["back.npz"]) == 115


def test_a_cut_of_a_copy_does_not_pass_to_the_original_when_the_copy_is_deleted(project, page):
    project.record_arrays("a.npz", **joined(MORE, FIRST))
    project.record_arrays("copy.npz", **MORE)
    page.build()
    page.cut("copy.npz")
    (project.captures / "copy.npz").unlink()
    built = page.build()
    (warning,) = built.warnings
    assert len(built.rows["a.npz"]) == 150
    assert warning.code == "edit_recording_missing"

    shutil.rmtree(project.store)
    built = page.build()
    (warning,) = built.warnings
    assert len(built.rows["a.npz"]) == 150
    assert warning.code == "edit_recording_missing"


def test_a_cut_outlasts_another_reading_of_its_file(project, editor):
    project.record_arrays("a.npz", **FIRST, speed=FIRST["observations"][:, 0])
    editor.cut("a.npz", rows=(0, 100))
    built = editor.build(arrays={"observations": ["observations", "speed"]})
    (warning,) = built.warnings
    assert built.rows["a.npz"] == list(range(100, 120))
    assert warning.code == "edit_read_otherwise"


@pytest.mark.parametrize(("old", "new", "path"), [("[5, 10]", "[20, 25]", "a.npz"), ("a.npz", "b.npz", "b.npz")])
def test_changing_an_edit_of_the_page_by_hand_means_what_it_says(project, page, old, new, path):
    project.record_arrays("a.npz", **FIRST)
    project.record_arrays("b.npz", **play(2, (120,)))
    page.cut("a.npz", rows=(5, 10))
    page.build()
    file = project.folder / "edits.toml"
    file.write_text(file.read_text().replace(old, new))
    gone = range(20, 25) if path == "a.npz" else range(5, 10)
    assert page.build().rows[path] == [row for row in range(120) if row not in gone]


@pytest.mark.parametrize(
    ("fields", "code", "named"),
    [
        ({"recording": "captures/day/a.npz"}, "edit_recording_missing", " day/a.npz"),
        ({"recording": "day/a.npz", "rows": [120, 130]}, "edit_outside_recording", "120 rows"),
        ({"recording": "day/a.npz", "episode": 2}, "edit_outside_recording", "0 to 1"),
        ({"recording": "bad.npz"}, "edit_recording_unused", "rejected"),
    ],
)
def test_an_edit_that_matches_nothing_says_why(project, page, fields, code, named):
    project.record_arrays("day/a.npz", **FIRST)
    project.record_arrays("bad.npz", nothing=FIRST["actions"])
    write_edits(project, table(**fields))
    (warning,) = page.build().warnings
    assert (warning.code, named in warning.text) == (code, True)


def test_a_path_as_windows_and_macos_spell_it_is_found(project, page):
    project.record_arrays("day/e\u0301.npz", **FIRST)
    (project.folder / "edits.toml").write_bytes("\ufeff[[cut]]\r\nrecording = '.\\day\\é.npz'\r\nepisode = 1".encode())
    assert page.build().rows["day/e\u0301.npz"] == list(range(40))


def test_a_cut_stays_with_a_file_that_grows_and_not_with_its_backup(project, editor):
    project.record_arrays("a.npz", **FIRST)
    editor.cut("a.npz", rows=(50, 60))
    shutil.copy(project.captures / "a.npz", project.captures / "backup.npz")
    project.record_arrays("a.npz", **joined(FIRST, MORE))
    built = editor.build()
    assert built.rows["a.npz"] == [*range(50), *range(60, 150)]
    assert ["backup.npz" in each.text for each in built.warnings if each.code == "cut_steps_copied"] == [True]


def test_a_new_copy_of_cut_steps_is_told_once(project, page):
    project.record_arrays("a.npz", **FIRST)
    page.cut("a.npz", rows=(50, 60))
    page.build()
    project.record_arrays("b.npz", **joined(FIRST, MORE))
    (warning,) = page.build().warnings
    assert (warning.code, "b.npz" in warning.text) == ("cut_steps_copied", True)
    assert page.build().warnings == []


def test_a_cut_of_the_page_that_has_moved_is_told_once(project, page):
    project.record_arrays("a.npz", **FIRST)
    page.cut("a.npz", rows=(50, 60))
    project.record_arrays("a.npz", **part(FIRST, slice(25, None)))
    assert [codes(page.build().warnings) for _ in range(2)] == [["edit_moved"], []]


def test_a_short_cut_at_an_end_does_not_land_on_steps_that_recur_by_chance(project, editor):
    def record(seed):
        steps = np.random.default_rng(seed).integers(0, 2, (400, 2))
        project.record_arrays(
            "a.npz", obs=np.float32(steps[:, :1]), actions=steps[:, 1], done=np.arange(400) % 40 == 39
        )

    record(0)
    editor.cut("a.npz", rows=(38, 40))
    record(1)
    assert len(editor.build().rows["a.npz"]) == 400


@pytest.mark.parametrize(("path", "kept"), [("a.npz", []), ("all.npz", list(range(30)))])
def test_a_recording_that_is_cut_whole_gains_steps_before_it(project, editor, path, kept):
    unmarked = {name: joined(MORE, FIRST)[name] for name in ("observations", "actions")}
    project.record_arrays("other.npz", **play(2))
    project.record_arrays("a.npz", **part(unmarked, slice(30, None)))
    editor.cut("a.npz")
    (project.captures / "a.npz").unlink()
    project.record_arrays(path, **unmarked)
    assert editor.build().rows[path] == kept


@pytest.mark.parametrize("left", [np.r_[55:120], np.r_[:55], np.r_[:70], np.r_[:53, 54:120]])
def test_what_is_left_of_a_cut_stays_cut(project, page, left):
    project.record_arrays("a.npz", **FIRST)
    page.cut("a.npz", rows=(50, 60))
    page.build()
    project.record_arrays("a.npz", **part(FIRST, left))
    for _ in range(2):
        assert left[page.build().rows["a.npz"]].tolist() == [row for row in left if not 50 <= row < 60]


def test_a_hand_written_cut_that_has_moved_is_told_until_it_is_written_again(project, page):
    project.record_arrays("a.npz", **FIRST)
    write_edits(project, table(recording="a.npz", rows=[50, 60]))
    page.build()
    project.record_arrays("a.npz", **part(FIRST, slice(25, None)))
    for _ in range(2):
        (warning,) = page.build().warnings
        assert (warning.code, "a.npz, rows [25, 35]" in warning.text) == ("written_edit_moved", True)
    write_edits(project, table(recording="a.npz", rows=[25, 35]))
    assert page.build().warnings == []

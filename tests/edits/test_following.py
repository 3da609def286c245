"""An edit stays on its steps, whatever becomes of their file."""

import shutil

import numpy as np
import pytest

from playmill.pipeline import Pipeline
from support.editing import joined, part, play, rows_of, table, write_edits

FIRST, MORE = play(0, (40, 80)), play(1, (30,))
CHANGES = {
    "moved": ("elsewhere/b.npz", FIRST, 0),
    "grown": ("a.npz", joined(FIRST, MORE), 0),
    "moved, with an episode before it": ("b.npz", joined(MORE, FIRST), 30),
    "trimmed": ("a.npz", part(FIRST, slice(25, None)), -25),
}


@pytest.fixture(params=["by hand", "on the page", "on the page, for another store"])
def cut(request, project, decide):
    def cut(recording, **scope):
        if request.param == "by hand":
            write_edits(project, table(recording=recording, **scope))
            project.build()
        else:
            decide(recording, **scope)
            if "another" in request.param:
                shutil.rmtree(project.store)

    return cut


@pytest.mark.parametrize("change", CHANGES)
def test_a_cut_follows_its_steps(project, cut, change):
    project.record_arrays("a.npz", **FIRST)
    cut("a.npz", rows=(50, 60))
    path, arrays, shift = CHANGES[change]
    (project.captures / "a.npz").unlink()
    project.record_arrays(path, **arrays)
    kept = [row for row in range(len(arrays["actions"])) if not 50 <= row - shift < 60]
    assert rows_of(project.build(), path) == kept
    assert Pipeline(project.settings()).work_left().build == "nothing"


def test_files_that_swap_names_keep_their_own_cuts(project, cut):
    project.record_arrays("a.npz", **FIRST)
    project.record_arrays("b.npz", **MORE)
    cut("a.npz", rows=(5, 10))
    project.record_arrays("b.npz", **FIRST)
    project.record_arrays("a.npz", **MORE)
    version = project.build()
    assert (len(rows_of(version, "a.npz")), len(rows_of(version, "b.npz"))) == (30, 115)


@pytest.mark.parametrize(("scope", "kept"), [({"episode": 1}, range(40)), ({}, [])])
def test_what_is_cut_whole_stays_cut_as_it_grows(project, cut, scope, kept):
    project.record_arrays("a.npz", **part(FIRST, slice(90)))
    project.record_arrays("b.npz", **MORE)
    cut("a.npz", **scope)
    project.record_arrays("a.npz", **FIRST)
    assert rows_of(project.build(), "a.npz") == list(kept)


def test_a_last_observation_that_gains_an_action_is_still_the_same_step(project, cut):
    observations, actions = MORE["observations"], np.ones(30, int)
    project.record_arrays("a.npz", observations=observations[:21], actions=actions[:20])
    cut("a.npz", rows=(15, 20))
    project.record_arrays("a.npz", observations=observations, actions=actions)
    assert rows_of(project.build(), "a.npz") == [*range(15), *range(20, 30)]


def test_a_cut_of_other_steps_is_reported_and_cuts_nothing(project, cut, warnings):
    project.record_arrays("a.npz", **FIRST)
    cut("a.npz", rows=(5, 10))
    project.record_arrays("a.npz", **MORE)
    for _ in range(2):
        version, (warning,) = warnings()
        assert len(rows_of(version, "a.npz")) == 30
        assert "cut of rows [5, 10] of a.npz in edits.toml matches nothing" in warning
    project.record_arrays("back.npz", **FIRST)
    assert len(rows_of(project.build(), "back.npz")) == 115


def test_a_cut_of_a_copy_does_not_pass_to_the_original_when_the_copy_is_deleted(project, decide, warnings):
    project.record_arrays("a.npz", **joined(MORE, FIRST))
    project.record_arrays("copy.npz", **MORE)
    project.build()
    decide("copy.npz")
    (project.captures / "copy.npz").unlink()
    version, (warning,) = warnings()
    assert len(rows_of(version, "a.npz")) == 150
    assert "matches nothing" in warning

    shutil.rmtree(project.store)  # A new store cannot know, so it says what it does.
    version, (warning,) = warnings()
    assert rows_of(version, "a.npz") == list(range(30, 150))
    assert "now applies to a.npz" in warning


def test_a_cut_outlasts_another_reading_of_its_file(project, cut):
    project.record_arrays("a.npz", **FIRST, speed=FIRST["observations"][:, 0])
    cut("a.npz", rows=(0, 100))
    assert rows_of(project.build(arrays={"observations": ["observations", "speed"]}), "a.npz") == list(range(100, 120))


@pytest.mark.parametrize(("old", "new", "path"), [("[5, 10]", "[20, 25]", "a.npz"), ("a.npz", "b.npz", "b.npz")])
def test_changing_an_edit_of_the_page_by_hand_means_what_it_says(project, decide, old, new, path):
    project.record_arrays("a.npz", **FIRST)
    project.record_arrays("b.npz", **play(2, (120,)))
    decide("a.npz", rows=(5, 10))
    project.build()
    file = project.folder / "edits.toml"
    file.write_text(file.read_text().replace(old, new))
    gone = range(20, 25) if path == "a.npz" else range(5, 10)
    assert rows_of(project.build(), path) == [row for row in range(120) if row not in gone]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"recording": "captures/day/a.npz"}, "Did you mean day/a.npz?"),
        ({"recording": "day/a.npz", "rows": [120, 130]}, "has only 120 rows"),
        ({"recording": "day/a.npz", "episode": 2}, "only the episodes 0 to 1"),
        ({"recording": "bad.npz"}, "that recording is rejected"),
    ],
)
def test_an_edit_that_matches_nothing_says_why(project, warnings, fields, cause):
    project.record_arrays("day/a.npz", **FIRST)
    project.record_arrays("bad.npz", nothing=FIRST["actions"])
    write_edits(project, table(**fields))
    assert cause in warnings()[1][0]


def test_a_path_as_windows_and_macos_spell_it_is_found(project):
    project.record_arrays("day/e\u0301.npz", **FIRST)
    (project.folder / "edits.toml").write_bytes("\ufeff[[cut]]\r\nrecording = '.\\day\\é.npz'\r\nepisode = 1".encode())
    assert rows_of(project.build(), "day/e\u0301.npz") == list(range(40))

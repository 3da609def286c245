"""Files with the same bytes count once, so a cut that names either applies to the one that is used."""

import shutil

import pytest

from support.editing import joined, play, table, write_edits

PLAY, UNCUT = play(0, (80,)), [*range(30), *range(40, 80)]


@pytest.fixture(autouse=True)
def recordings(project):
    project.record_arrays("other.npz", **play(1))
    project.record_arrays("z.npz", **PLAY)


def back_up(project):
    (project.captures / "backup").mkdir()
    shutil.copy(project.captures / "z.npz", project.captures / "backup/z.npz")


@pytest.mark.parametrize("named", ["z.npz", "backup/z.npz"])
@pytest.mark.parametrize("deleted", ["z.npz", "backup/z.npz"])
def test_a_cut_of_either_file_applies_to_the_one_that_is_used(project, page, named, deleted):
    back_up(project)
    write_edits(project, table(recording=named, rows=[30, 40]))
    built = page.build()
    assert (built.rows["backup/z.npz"], built.warnings) == (UNCUT, [])
    (project.captures / deleted).unlink()
    built = page.build()
    assert built.rows["z.npz"] + built.rows["backup/z.npz"] == UNCUT


@pytest.mark.parametrize(("scope", "kept"), [({"rows": (30, 40)}, [*UNCUT, *range(80, 140)]), ({}, [])])
def test_a_cut_stays_in_a_duplicate_that_then_grows(project, editor, scope, kept):
    editor.cut("z.npz", **scope)
    back_up(project)
    assert editor.build().rows["backup/z.npz"] == kept[:70]
    project.record_arrays("z.npz", **joined(PLAY, play(2)))
    for _ in range(2):
        assert editor.build().rows["z.npz"] == kept


def test_the_cut_of_a_copy_with_other_bytes_takes_neither_its_original_nor_a_duplicate_of_that(project, editor):
    back_up(project)
    project.record_arrays("copy.npz", **PLAY | {"rewards": 2 * PLAY["rewards"]})
    editor.cut("copy.npz")
    assert editor.build().rows["backup/z.npz"] == list(range(80))
    (project.captures / "copy.npz").unlink()
    assert editor.build().rows["backup/z.npz"] == list(range(80))
    (project.captures / "backup/z.npz").unlink()
    assert editor.build().rows["z.npz"] == list(range(80))

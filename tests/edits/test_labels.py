"""Labels are read, placed and named as cuts are."""

import pytest

from playmill.edits.file import read_edits
from playmill.edits.placed import Edits
from playmill.model.errors import SettingsError
from playmill.publishing.tables import COLUMNS
from playmill.versions.manifest import read_manifest
from support.editing import part, play, rows_of, table, write_edits


def label(**fields):
    return table("label", **{"recording": "a.npz"} | fields)


def placed(version):
    return Edits(read_manifest(version).edits).labels


def test_labels_are_placed_in_order_and_follow_their_steps_through_a_rename_and_a_trim(project):
    arrays = play(0, (60, 70))
    project.record_arrays("a.npz", **arrays)
    chop, own = {"task": "chop a tree"}, {"skill": 2.5, "is_boss": True, "kind": "Zoë", "level": 3}
    write_edits(project, label(episode=1, **own), label(rows=[20, 40], note="private", **chop))
    first = project.build()
    assert placed(first) == [("a.npz", (60, 130), own), ("a.npz", (20, 40), chop)]
    assert [type(each) for each in placed(first)[0].columns.values()] == [float, bool, str, int]
    assert (len(rows_of(first, "a.npz")), b"private" in (first / "manifest.json").read_bytes()) == (130, False)

    (project.captures / "a.npz").unlink()
    project.record_arrays("b.npz", **part(arrays, slice(7, None)))
    assert placed(project.build()) == [("b.npz", (53, 123), own), ("b.npz", (13, 33), chop)]


def test_another_value_or_order_makes_a_new_version_and_a_repeated_label_comes_last(project):
    project.record_arrays("a.npz", **play(0))
    one, two, names = label(task="one"), label(task="two"), []
    for tables in [one], [two], [one, two], [one, two, one]:
        write_edits(project, *tables)
        names.append(read_manifest(version := project.build()).content)
    assert len(set(names)) == 4
    assert [each.columns["task"] for each in placed(version)] == ["two", "one"]


@pytest.mark.parametrize(
    "lines",
    [
        *(f"{name} = 1" for name in (*COLUMNS, "frames", "obs", "return", "obs_is_pad") if name != "episode"),
        *("", "episodes = 1", "Task = 'a'", "row = [1, 2]", "'two words' = 1", "task = ' '"),
        *("a = nan", "a = [1]", "a.b = 1", "a = 2026-01-01", "a = 9007199254740993"),
        "a = 1\n[[label]]\nrecording = 'b.npz'\na = true",
        "a = 1\n[[label]]\nrecording = 'b.npz'\na = '1'",
    ],
)
def test_a_label_with_a_wrong_name_or_value_is_refused(tmp_path, lines):
    (file := tmp_path / "edits.toml").write_text(f"{label()}{lines}")
    with pytest.raises(SettingsError):
        read_edits(file)

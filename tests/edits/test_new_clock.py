"""A screen recording that is read with another clock or other keys has the same frames, so its cuts and splits stay."""

import shutil

import numpy as np
import pytest

import playmill
from edits.editor import ABOUT_EDITS, ON_THE_PAGE, Editor
from playmill.edits.changing import replace_sync
from playmill.edits.file import Edit, read_edits
from playmill.model.clock import Clock
from playmill.model.errors import PlaymillError
from playmill.versions.diff import diff
from playmill.versions.manifest import Version, read_manifest
from support.editing import add_edit, labels_of, remove_edit, table, with_anchor, write_edits
from support.nudging import HELD, RATE, ROWS, START, UNFOCUSED, record_play, sync_table

WRITTEN = """\
# The evening with the new mouse.
[[sync]]
recording = "./a.jsonl"
  'video_start' = 2026-12-22T10:00:00   # by eye
drift = 2e-4

# Not yet checked.
[[cut]]
recording = "a.jsonl"
"""
OLD = Clock(video_start=1_797_933_600, drift=0.0002)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_new_clock_changes_only_its_values(project, newline):
    settings, nudged = project.settings(), OLD.model_copy(update={"video_start": 12.5})
    settings.edits.write_bytes(WRITTEN.replace("\n", newline).encode())
    assert replace_sync(["a.jsonl"], OLD, nudged, settings)
    changed = WRITTEN.replace("'video_start' = 2026-12-22T10:00:00", "video_start = 12.5").replace("\n", newline)
    assert not replace_sync(["a.jsonl"], OLD, None, settings)
    assert replace_sync(["b.jsonl"], None, OLD, settings)
    assert add_edit(note := Edit(decision="note", recording="a.jsonl"), settings)
    assert replace_sync(["b.jsonl"], OLD, other := Clock(video_start=1, fps=30), settings)
    assert replace_sync(["b.jsonl"], other, None, settings)
    assert remove_edit(note, settings)
    assert settings.edits.read_bytes() == changed.encode()
    remove_edit(read_edits(settings.edits)[0], settings)
    assert settings.edits.read_bytes() == changed.partition("[[cut]]")[0].encode()


@pytest.mark.parametrize(
    ("settings", "loses_its_store"),
    [({}, False), ({"events": {"keys": ["w"]}}, True), ({"mode": "append"}, False)],
    ids=["new clock", "other keys in a new store", "appending"],
)
def test_cuts_and_splits_stay_on_their_frames(project, settings, loses_its_store):
    for seed, name in enumerate("abc"):
        record_play(project, name, seed)
    clocks = [sync_table(5), sync_table(0, "b.jsonl"), sync_table(0, "c.jsonl")]
    write_edits(project, *clocks, table(recording="a.jsonl", rows=[3, 8]))
    snapshot = project.read()
    for rows in ((60, 65), (108, 118)):  # By the first clock, the log ends within the second of these.
        edit = Edit(decision="cut", recording="a.jsonl", rows=rows)
        add_edit(with_anchor(edit, snapshot.hashed_recordings), snapshot.settings)
    first = project.build()
    splits = {each["recording"]: each["split"] for each in labels_of(first)}

    replace_sync(["a.jsonl"], Clock(video_start=START + 5 / RATE), Clock(video_start=START), snapshot.settings)
    if loses_its_store:
        shutil.rmtree(project.store)
    version, warnings = project.build_and_warn(**settings)
    assert [each for each in warnings if each.code.startswith((*ABOUT_EDITS, "split"))] == []
    assert {each["recording"]: each["split"] for each in labels_of(version)} == splits
    data = playmill.open_dataset(version, splits["a.jsonl"])
    rows, column = data.labels["index"].to_numpy(), read_manifest(version).sample_schema.controls["action"].index("w")
    assert sorted(set(range(ROWS)) - set(rows)) == [*range(3, 8), *range(60, 65), *UNFOCUSED, *range(108, 118), 119]
    assert sorted(rows[np.flatnonzero(data[:]["action"][:, column])]) == list(HELD["w"])
    if not loses_its_store:
        found = diff(*(Version(each, read_manifest(each)) for each in (first, version)))
        assert found["recordings"]["changed"] == ["a.jsonl"]
        assert [found["episodes"][each] for each in ("added", "removed", "moved")] == [[], [], []]


def test_another_rate_gives_rows_other_frames_so_a_cut_must_be_made_again(project):
    record_play(project)
    write_edits(project, sync_table())
    editor = Editor(project, ON_THE_PAGE, publishes=False)
    editor.cut("a.jsonl", rows=(20, 30))
    assert editor.build().warnings == []
    for _ in range(2):
        with pytest.raises(PlaymillError, match=r"rows \[20, 30\]"):
            project.build(rate=10)
    write_edits(project, sync_table() + '\n[[cut]]\nrecording = "a.jsonl"\nrows = [10, 15]\n')
    assert {9, 15} <= (rows := {each["index"] for each in project.samples(rate=10)})
    assert rows.isdisjoint(range(10, 15))

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import playmill
from playmill.model.errors import NoSamplesError
from playmill.versions.manifest import read_manifest
from support.editing import joined, labels_of, play, rows_of, table, write_edits
from support.project import codes, read_samples


def kinds(version):
    return pq.read_table(version / "findings.parquet")["kind"].to_pylist()


def splits(version):
    return {row["episode_id"]: row["split"] for row in labels_of(version)}


@pytest.mark.parametrize(
    ("scope", "gone"),
    [({"rows": [10, 45]}, range(10, 45)), ({"episode": 1}, range(30, 50)), ({"rows": [70, 999]}, range(70, 90))],
)
def test_a_version_lacks_exactly_the_cut_rows_and_its_manifest_lists_the_cut(project, scope, gone):
    project.record_arrays("a.npz", **play(0, (30, 20, 40)))
    write_edits(project, table(recording="a.npz", note="why", **scope))
    version = project.build()
    assert rows_of(version, "a.npz") == [row for row in range(90) if row not in gone]
    manifest = json.loads((version / "manifest.json").read_bytes())
    assert manifest["dropped"]["cut"] == len(gone)
    (listed,) = manifest["edits"]
    assert listed["found"] == {"recording": "a.npz", "rows": [gone.start, gone.stop]}


@pytest.mark.parametrize("mode", ["full", "append"])
def test_no_stack_or_window_reaches_across_a_cut(project, mode):
    arrays = play(0)
    project.record_arrays("a.npz", **arrays)
    project.build(stack=2)
    write_edits(project, table(recording="a.npz", rows=[20, 30]))
    version = project.build(stack=2, mode=mode)
    samples = {each["index"]: each for each in read_samples(version)}
    assert sorted(samples) == [*range(20), *range(30, 60)]
    np.testing.assert_array_equal(samples[30]["obs"], [np.zeros(3), arrays["observations"][30]])
    assert (samples[19]["truncated"], samples[19]["next_sample_id"]) == (True, -1)
    data = playmill.open_dataset(version, windows={"obs": [0, 1]})
    assert data[int(np.argmax(data.labels["index"] == 19))]["obs_is_pad"].tolist() == [False, True]


@pytest.mark.parametrize("built_before", [False, True])
@pytest.mark.parametrize("by", ["", "task"])
def test_a_cut_moves_no_split(project, built_before, by):
    for seed in range(4):
        project.record_arrays(f"task{seed % 2}/{seed}.npz", **play(seed, (20, 30, 10, 25)))
    uncut = project.build(split={"by": by})
    before, rows = splits(uncut), labels_of(uncut)
    whole = {(row["recording"], row["episode"]) for row in rows if row["split"] == "test"}
    if not built_before:
        shutil.rmtree(project.store)
    cuts = [table(recording=path, episode=episode) for path, episode in whole]
    write_edits(project, *cuts, *(table(recording=f"task{n % 2}/{n}.npz", rows=[21, 49]) for n in range(4)))
    assert splits(project.build(split={"by": by})) == {key: split for key, split in before.items() if split != "test"}
    write_edits(project)
    assert splits(project.build(split={"by": by})) == before


def test_each_decision_makes_a_new_version_and_undoing_it_gives_the_old_one(project):
    project.record_arrays("a.npz", **play(0))
    first = project.build()
    write_edits(project, table("dismiss", recording="a.npz", kind="frozen"))
    assert project.work_left().build != "nothing"
    decided = project.build()
    assert decided != first
    assert read_manifest(decided).shards == read_manifest(first).shards
    assert project.work_left().build == "nothing"
    write_edits(project, "# none")
    assert project.build() == first


def test_a_dismissed_finding_is_not_reported_and_drop_spares_its_rows(project, page):
    arrays = play(0, (200,))
    for start in (20, 120):
        arrays["observations"][start : start + 30] = arrays["observations"][start]
    project.record_arrays("a.npz", **arrays)
    assert kinds(project.build()) == ["frozen"] * 2
    write_edits(project, table("dismiss", recording="a.npz", kind="frozen", rows=[20, 50]))
    assert kinds(project.build()) == ["frozen"]
    assert rows_of(project.build(drop=["frozen"]), "a.npz") == [*range(120), *range(150, 200)]

    write_edits(project, table(recording="a.npz", rows=[21, 50]), table("dismiss", recording="a.npz", kind="darker"))
    (warning,) = page.build().warnings
    assert kinds(project.build()) == ["frozen"]
    assert warning.code == "dismissal_matches_nothing"
    assert "darker in a.npz" in warning.text


def test_cutting_the_original_of_a_repeat_does_not_lose_the_copy_too(project):
    project.record_arrays("a.npz", **joined(play(0), play(1)))
    project.record_arrays("b.npz", **joined(play(0), play(2)))
    assert len(rows_of(project.build(drop=["repeats"]), "b.npz")) == 60
    write_edits(project, table(recording="a.npz", episode=0))
    version = project.build(drop=["repeats"])
    assert (rows_of(version, "a.npz"), rows_of(version, "b.npz")) == (list(range(60, 120)), list(range(120)))


def test_cutting_everything_publishes_nothing(project):
    project.record_arrays("a.npz", **play(0))
    write_edits(project, table(recording="a.npz"))
    with pytest.raises(NoSamplesError, match="cuts"):
        project.build()


def test_a_repair_goes_by_the_versions_own_edits(project, cli):
    project.record_arrays("a.npz", **play(0))
    write_edits(project, table(recording="a.npz", rows=[5, 9]))
    version = project.build()
    files = {version / each.file: (version / each.file).read_bytes() for each in read_manifest(version).files}
    for file in files:
        file.unlink()
    write_edits(project, table(recording="a.npz", rows=[30, 40]))
    assert cli("verify", "--repair").exit_code == 0
    assert {file: file.read_bytes() for file in files} == files


def test_an_edits_file_that_is_gone_is_reported(project, page):
    project.record_arrays("a.npz", **play(0))
    assert page.build().warnings == []
    assert codes(page.build(edits="edit.toml").warnings) == ["edits_file_missing"]
    write_edits(project, table(recording="a.npz", rows=[5, 9]))
    project.build()
    (project.folder / "edits.toml").unlink()
    (warning,) = page.build().warnings
    assert (warning.code, "1 edit" in warning.text) == ("edits_file_missing", True)


def test_an_edits_file_that_was_emptied_is_reported_once(project, page):
    project.record_arrays("a.npz", **play(0))
    write_edits(project, table(recording="a.npz", rows=[5, 9]))
    project.build()
    write_edits(project)
    (warning,) = page.build().warnings
    assert (warning.code, "1 edit" in warning.text) == ("edits_file_empty", True)
    assert page.build().warnings == []


def test_a_cut_that_has_left_the_edits_file_is_reported_unless_another_covers_its_rows(project, page):
    project.record_arrays("a.npz", **play(0))
    write_edits(project, table(recording="a.npz", rows=[5, 9]), table(recording="a.npz", rows=[20, 30]))
    project.build()
    write_edits(project, table(recording="a.npz", rows=[15, 35]))
    (warning,) = page.build().warnings
    assert (warning.code, "[5, 9]" in warning.text, "[20, 30]" in warning.text) == ("cuts_removed", True, False)


def test_an_append_keeps_no_statistics_of_rows_that_are_now_cut(project):
    actions = np.random.default_rng(0).normal(size=(60, 1))
    actions[10:20] = 500
    project.record_arrays("a.npz", **play(0) | {"actions": actions})
    project.build(action_scale="range")
    write_edits(project, table(recording="a.npz", rows=[10, 20]))
    scaled = [each["action"] for each in read_samples(project.build(action_scale="range", mode="append"))]
    assert (np.min(scaled), np.max(scaled)) == pytest.approx((-1, 1))


def test_cutting_the_original_of_a_repeat_moves_no_split_in_a_new_store(project):
    for number in range(10):
        project.record_arrays(f"{number}.npz", **play(number, (40 + 7 * number if number else 300,)))
    project.record_arrays("copy.npz", **joined(play(0, (300,)), play(99, (30,))))
    before = splits(project.build(drop=["repeats"]))
    shutil.rmtree(project.store)
    write_edits(project, table(recording="0.npz"))
    assert splits(project.build(drop=["repeats"])) == before


def test_an_edits_file_in_a_mistyped_folder_is_told(project, page):
    project.record_arrays("a.npz", **play(0))
    assert codes(page.build(edits="tpyo/edits.toml").warnings) == ["edits_file_missing"]


@pytest.mark.slow
@pytest.mark.parametrize("edit", [table(recording="b.npz"), '[[label]]\nrecording = "b.npz"\nboss = true\n'])
def test_an_edit_that_matches_nothing_fails_a_strict_run(project, cli, edit):
    project.record_arrays("a.npz", **play(0))
    write_edits(project, edit)
    assert (cli("run", "--strict").exit_code, cli("run").exit_code) == (1, 0)

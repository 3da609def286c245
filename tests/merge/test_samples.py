"""Which samples a dataset has, their ids and their order."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from playmill.merge import samples as sample_making
from playmill.merge.samples import sample_ids
from playmill.model.errors import PlaymillError
from playmill.versions.manifest import read_manifest
from support.project import read_samples
from support.recordings import save_rows, tedd_rows

PATHS = [f"2020-04-0{day}/training_data{number}.npz" for day in (3, 4) for number in range(3)]
ALL_TRAIN = {"dev": 0, "test": 0}


@pytest.fixture
def two_days(project):
    for seed, path in enumerate(PATHS):
        project.record(path, seed, count=50)
    return project


def origins(samples):
    return [(sample["recording"], sample["index"]) for sample in samples]


def test_each_sample_appears_once_with_an_id_of_its_own(two_days):
    samples = two_days.samples(shard_mb=0.02)
    assert Counter(origins(samples)) == {(path, index): 1 for path in PATHS for index in range(50)}
    assert len({sample["sample_id"] for sample in samples if sample["sample_id"] >= 0}) == 300


@pytest.mark.parametrize(("column", "groups"), [("recording", 6), ("day", 2)])
def test_neighbours_share_a_file_or_a_day_no_more_than_by_chance(two_days, column, groups):
    samples = two_days.samples(split=ALL_TRAIN, shard_mb=0.02)
    alike = np.mean([one[column] == following[column] for one, following in pairwise(samples)])
    assert alike == pytest.approx(1 / groups, abs=0.1)
    assert abs(np.corrcoef(np.arange(300), [sample["index"] for sample in samples])[0, 1]) < 0.2


def test_the_seed_changes_the_order_but_neither_splits_nor_ids(two_days):
    first, second = two_days.samples(), two_days.samples(seed=1, store="fresh")
    assert origins(first) != origins(second)
    facts = [
        {(one["recording"], one["index"], one["split"], one["sample_id"]) for one in run} for run in (first, second)
    ]
    assert facts[0] == facts[1]


def test_ids_survive_a_move_a_new_file_and_other_settings(project):
    project.record("b.npz", 0)
    before = {sample["index"]: sample["sample_id"] for sample in project.samples()}
    (project.captures / "b.npz").rename(project.captures / "c.npz")
    project.record("a.npz", 1)
    after = project.samples(recipe="unit", store="fresh")
    assert {sample["index"]: sample["sample_id"] for sample in after if sample["recording"] == "c.npz"} == before


def test_ids_order_masks_and_splits_never_change_between_releases(project, monkeypatch):
    # The bytes of a zip vary with the platform and the library that writes it.
    monkeypatch.setattr("playmill.sessions.reading.file_hash", lambda _: "0123456789abcdef" * 2)
    frames = np.zeros((12, 2, 2, 3), np.uint8)
    project.record_arrays("a.npz", observations=frames, actions=np.arange(12), terminals=np.arange(12) % 3 == 2)
    samples = project.samples(hide_map_prob=0.5, hide_map_box=[0, 1, 0, 1])
    assert [sample["split"] for sample in samples] == ["train"] * 6 + ["dev"] * 3 + ["test"] * 3
    assert [sample["index"] for sample in samples] == [5, 11, 9, 3, 10, 4, 8, 6, 7, 1, 2, 0]
    assert [sample["index"] for sample in samples if sample["map_hidden"]] == [5, 3]
    assert [sample["sample_id"] for sample in samples[:2]] == [4080141888442972156, 7118021297236447069]


def test_two_samples_with_one_id_stop_the_build(project, monkeypatch):
    project.record("a.npz", 0)
    project.record("b.npz", 1)
    monkeypatch.setattr(sample_making, "sample_ids", lambda _, __, rows: sample_ids(["the same"], 0, rows))
    with pytest.raises(PlaymillError, match="Two samples have the id"):
        project.build()


@pytest.mark.parametrize(
    ("recipe", "labels", "dropped"), [("tedd", {0: 0, 1: 1, 3: 3}, 1), ("tedd-legacy", {0: 0, 1: 1, 2: 0, 3: 3}, 0)]
)
def test_opposite_keys_drop_a_row_and_leave_the_others_their_index(project, recipe, labels, dropped):
    rows = tedd_rows(0, count=4)
    rows[2][5] = np.array([1, 1, 0, 0])
    save_rows(project.captures / "a.npz", rows)
    version = project.build(recipe=recipe)
    assert {sample["index"]: sample["label"] for sample in read_samples(version)} == labels
    assert read_manifest(version).dropped == {"no_class": dropped, "shared_frame": 0}


@pytest.mark.parametrize(("timing", "kept", "shift"), [("same", [0, 1, 2, 3, 4], 0), ("previous", [0, 1, 3], 1)])
def test_an_action_and_its_reward_are_paired_within_their_episode(project, timing, kept, shift):
    steps = np.arange(5)
    project.record_arrays("a.npz", observations=steps, actions=steps + 10, rewards=steps + 20, terminals=steps == 2)
    samples = project.samples(action_timing=timing)
    found = sorted((one["index"], one["obs"].item(), one["label"], one["reward"]) for one in samples)
    assert found == [(step, step, 10 + step + shift, 20 + step + shift) for step in kept]

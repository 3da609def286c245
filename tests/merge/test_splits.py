from collections import Counter

import numpy as np
import pytest

from playmill.versions.manifest import read_manifest
from support.editing import labels_of
from support.project import ANOTHER_PROJECT, codes, read_samples


def record_episodes(project, path, lengths, seed=0):
    steps = sum(lengths)
    project.record_arrays(
        path,
        observations=np.random.default_rng(seed).random(steps),
        actions=np.zeros(steps, int),
        terminals=np.isin(np.arange(1, steps + 1), np.cumsum(lengths)),
    )


def places(project, **settings):
    """The split of each (recording, episode), which must be one."""
    found = {}
    for sample in labels_of(project.build(**settings)):
        assert found.setdefault((sample["recording"], sample["episode"]), sample["split"]) == sample["split"]
    return found


def move(project, old, new):
    (project.captures / new).parent.mkdir(exist_ok=True)
    (project.captures / old).rename(project.captures / new)


@pytest.mark.parametrize(("dev", "test"), [(0.1, 0.1), (0.3, 0.05), (0, 0.5)])
def test_whole_episodes_reach_the_shares_of_samples_within_one_episode(project, dev, test):
    lengths = np.random.default_rng(0).integers(1, 21, 100)
    record_episodes(project, "a.npz", lengths)
    held = Counter()
    for (_, episode), split in places(project, split={"dev": dev, "test": test}).items():
        held[split] += lengths[episode]
    for split, share in {"train": 1 - dev - test, "dev": dev, "test": test}.items():
        assert held[split] == pytest.approx(share * lengths.sum(), abs=20 if share else 0)


@pytest.mark.parametrize("seed", range(4))
def test_three_episodes_of_any_sizes_fill_all_three_splits(project, merged, seed):
    record_episodes(project, "a.npz", [1, 100, 5])
    summary = merged(split={"seed": seed}).summary
    assert sorted(summary.samples.values()) == [1, 5, 100]
    assert summary.warnings == []


def test_a_tedd_file_is_one_episode(project):
    for seed in range(10):
        project.record(f"{seed}.npz", seed)
    found = places(project)
    assert set(found) == {(f"{seed}.npz", 0) for seed in range(10)}
    assert Counter(found.values()) == {"train": 8, "dev": 1, "test": 1}


def test_the_split_seed_chooses_other_splits_and_each_choice_has_its_own_memory(project):
    record_episodes(project, "a.npz", [2] * 40)
    first = places(project)
    assert places(project, split={"seed": 1}) != first
    assert places(project) == first


def test_below_three_episodes_all_go_to_train_and_are_not_remembered(project):
    record_episodes(project, "a.npz", [4, 4])
    assert set(places(project).values()) == {"train"}
    record_episodes(project, "b.npz", [4], seed=1)
    assert sorted(places(project).values()) == ["dev", "test", "train"]


@pytest.mark.parametrize(
    ("split", "named"), [({}, ["dev", "test"]), ({"dev": 0}, ["test"]), ({"dev": 0, "test": 0}, [])]
)
def test_an_empty_split_that_has_a_share_gives_a_warning(project, merged, split, named):
    project.record("a.npz", 0)
    warnings = merged(split=split).summary.warnings
    assert codes(warnings) == ["empty_split"] * len(named)
    assert all(name in warning.text for name, warning in zip(named, warnings, strict=True))


def test_the_nearest_folder_named_for_a_split_pins_a_file_whatever_the_shares(project):
    pins = {"train": "train", "dev": "dev", "val": "dev", "valid": "dev", "validation": "dev", "test": "test"}
    pins |= {"test/2020-04-03": "test", "test/train": "train", "train/test": "test", "tests": "train"}
    for seed, folder in enumerate(pins):
        project.record(f"{folder}/test.npz", seed)
    expected = {(f"{folder}/test.npz", 0): split for folder, split in pins.items()}
    assert places(project, split={"dev": 0, "test": 0}) == expected


def test_a_folder_above_the_captures_pins_nothing(project):
    project.record("test/a.npz", 0)
    assert places(project, captures="captures/test") == {("a.npz", 0): "train"}


def test_pinned_samples_count_towards_the_shares(project):
    record_episodes(project, "test/a.npz", [1] * 30)
    record_episodes(project, "b.npz", [1] * 70, seed=1)
    assert {split for (path, _), split in places(project).items() if path == "b.npz"} == {"train", "dev"}


def test_a_pin_beats_memory_and_is_then_remembered(project):
    record_episodes(project, "a.npz", [2] * 10)
    assert len(set(places(project).values())) == 3
    move(project, "a.npz", "test/a.npz")
    assert set(places(project).values()) == {"test"}
    move(project, "test/a.npz", "b.npz")
    assert set(places(project).values()) == {"test"}


def test_episodes_stay_where_they_were_while_the_store_grows_towards_its_shares(project):
    known = {}
    for day in range(4):
        record_episodes(project, f"{day}.npz", [2] * 25, seed=day)
        found = places(project)
        assert known.items() < found.items()
        known = found
    assert Counter(known.values()) == {"train": 80, "dev": 10, "test": 10}
    assert places(project, **ANOTHER_PROJECT) != known


def test_episodes_stay_where_they_were_as_their_file_moves_changes_shrinks_and_grows(project):
    def by_episode(path, **settings):
        return [split for (where, _), split in sorted(places(project, **settings).items()) if where == path]

    record_episodes(project, "a.npz", [2] * 40)
    first = by_episode("a.npz")

    move(project, "a.npz", "b.npz")
    record_episodes(project, "other.npz", [2] * 40, seed=1)
    assert by_episode("b.npz") == first != by_episode("b.npz", **ANOTHER_PROJECT)

    record_episodes(project, "b.npz", [3] * 5, seed=2)
    assert by_episode("b.npz") == first[:5]

    record_episodes(project, "b.npz", [2] * 60, seed=3)
    assert by_episode("b.npz")[:40] == first


def test_a_file_that_was_left_out_comes_back_to_its_splits(project):
    record_episodes(project, "a.npz", [2] * 40)
    first = places(project)
    record_episodes(project, "b.npz", [2] * 40, seed=1)
    project.build(exclude="a.npz")
    assert first.items() < places(project).items()


def test_the_manifest_records_the_split_of_each_episode_that_has_samples(project):
    # With this timing an episode of one step has no sample, and so no split yet.
    record_episodes(project, "a.npz", [3, 1, 3, 3, 1, 3])
    version = project.build(action_timing="previous")
    (source,) = read_manifest(version).sources
    recorded = {(split, episode) for split, episodes in source.episodes.items() for episode in episodes}
    assert recorded == {(sample["split"], sample["episode"]) for sample in read_samples(version)}

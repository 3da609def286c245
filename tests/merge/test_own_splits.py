"""A recording's own split: robomimic's masks, and the splits in LeRobot's info.json."""

import json
from dataclasses import replace

import h5py
import numpy as np
import pytest

import playmill
from formats.writers import write_lerobot
from merge.tools import announced_moves, texts_of
from playmill.formats.registry import readers
from playmill.pipeline.snapshot import Snapshot
from playmill.pipeline.staleness import work_left
from playmill.versions.manifest import read_manifest
from support.project import codes, run_stages, selection_of

DEMOS = 12  # Over ten, since HDF5 lists demo_10 before demo_2.


def write_robomimic(file, first=0, **masks):
    """Each step of a demo shows the demo's number. robomimic saves a mask's names as fixed-width bytes."""
    file.parent.mkdir(exist_ok=True)
    with h5py.File(file, "w") as opened:
        for number in range(DEMOS):
            steps = np.arange(3 + number % 4)
            demo = opened.create_group(f"data/demo_{number}")
            demo["obs/object"] = np.float32([0 * steps + first + number, steps]).T
            demo["actions"], demo["dones"] = np.float32([steps, -steps]).T / 9, steps == steps[-1]
        for name, numbers in masks.items():
            opened[f"mask/{name}"] = np.array([f"demo_{number}" for number in numbers], dtype="S")


def all_but(*numbers):
    return [number for number in range(DEMOS) if number not in numbers]


def held_out(project, **settings):
    """The numbers in dev and in test. Without shares, only a pin puts one there."""
    version = project.build(**{"split": {"dev": 0, "test": 0}} | settings)
    held = [name for name in ("dev", "test") if read_manifest(version).samples[name]]
    seen = {name: playmill.open_dataset(version, name)[:]["obs"][:, 0, 0].astype(int).tolist() for name in held}
    return [sorted(set(seen.get(name, ()))) for name in ("dev", "test")]


def warnings_of(project, **settings):
    built = run_stages(project.settings(**settings))
    selection = selection_of(built)
    return [*selection.warnings, *(warning for each in selection.verdicts for warning in each.warnings)]


@pytest.mark.parametrize(
    ("masks", "expected"),
    [
        ({"train": all_but(2, 10), "valid": [10, 2]}, [[2, 10], []]),
        ({"valid": [3], "test": [11], "train": []}, [[3], [11]]),
        ({"train": all_but(4), "valid": [4], "20_percent_valid": [5], "20_percent": [5, 6]}, [[4], []]),
        ({"expert_train": [0, 1], "expert_valid": [7]}, [[7], []]),
        ({"better": [0, 1], "worse": [2]}, [[], []]),
    ],
)
def test_robomimics_masks_pin_their_demos(project, masks, expected):
    write_robomimic(project.captures / "a.hdf5", **masks)
    assert held_out(project) == expected


def test_no_share_takes_a_demo_that_the_masks_give_to_train(project):
    write_robomimic(project.captures / "a.hdf5", train=all_but(2), valid=[2])
    assert held_out(project, split={"dev": 0.3, "test": 0.3}) == [[2], []]
    (text,) = texts_of(warnings_of(project), "empty_split")
    assert ("test" in text, "pinned" in text) == (True, True)


def test_masks_that_hold_nothing_out_pin_nothing(project):
    write_robomimic(project.captures / "a.hdf5", train=all_but())
    assert all(held_out(project, split={}))


@pytest.mark.parametrize(
    ("masks", "expected", "code", "named"),
    [
        ({"train": all_but(), "valid": [2]}, [[2], []], "masks_disagree", "demo_2"),
        ({"a_train": [0], "a_valid": [1], "b_train": [1], "b_valid": [0]}, [[], []], "masks_disagree", "demo_1"),
        ({"valid": [2, 99]}, [[2], []], "mask_of_unknown_episode", "demo_99"),
    ],
)
def test_masks_that_contradict_each_other_or_the_file_give_a_warning(project, masks, expected, code, named):
    write_robomimic(project.captures / "a.hdf5", **masks)
    assert held_out(project) == expected
    (text,) = texts_of(warnings_of(project), code)
    assert named in text


def test_every_episode_of_a_demo_that_its_flags_divide_is_pinned(project):
    write_robomimic(project.captures / "a.hdf5", valid=[6])
    with h5py.File(project.captures / "a.hdf5", "a") as file:
        for number in (2, 6):
            file[f"data/demo_{number}/dones"][1] = True
    samples = project.samples(split={"dev": 0, "test": 0})
    assert len({each["episode"] for each in samples}) == DEMOS + 2
    assert all((each["split"] == "dev") == (each["obs"][0, 0] == 6) for each in samples)


@pytest.mark.parametrize(("folder", "expected"), [("train", [[2], []]), ("test", [[], all_but()])])
def test_of_a_folders_pin_and_a_files_own_the_more_held_out_wins(project, folder, expected):
    write_robomimic(project.captures / folder / "a.hdf5", train=all_but(2), valid=[2])
    assert held_out(project) == expected
    assert ("folder_pin_overruled" in codes(warnings_of(project))) == (folder == "train")


def test_a_store_from_before_masks_were_read_reads_its_hdf5_files_again(project, monkeypatch):
    write_robomimic(project.captures / "masked.hdf5", train=all_but(2), valid=[2])
    write_robomimic(project.captures / "plain.hdf5", first=100)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("playmill.formats.layout.reading.read_pins", lambda *_: ())
        earlier_release.setitem(readers(), "hdf5", replace(readers()["hdf5"], revision=3))
        assert held_out(project) == [[], []]
    assert announced_moves(warnings_of(project, split={"dev": 0, "test": 0})) == {("train", "dev"): 1}
    assert held_out(project) == [[2], []]
    assert project.work_left(split={"dev": 0, "test": 0}).build == "nothing"


def set_lerobot_splits(root, splits):
    info = root / "meta/info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"splits": splits}))


@pytest.fixture
def robot(project):
    """Six episodes of two steps, so that episode n shows 2n and 2n + 1."""
    write_lerobot(project.captures / "robot", [2] * 6, storage="pictures")
    return project.captures / "robot"


@pytest.mark.parametrize(
    ("splits", "expected"),
    [
        ({"train": "0:4", "val": "4:5", "test": "5:6"}, [[8, 9], [10, 11]]),
        ({"train": "0:6", "eval": "4:"}, [[8, 9, 10, 11], []]),
        ({"test_unseen": ":1"}, [[], [0, 1]]),
    ],
)
def test_lerobots_splits_pin_their_episodes(project, robot, splits, expected):
    set_lerobot_splits(robot, splits)
    assert held_out(project) == expected


def test_lerobots_train_is_a_pin_only_beside_a_held_out_split(project, robot):
    set_lerobot_splits(robot, {"train": "0:6"})
    assert all(held_out(project, split={}))
    set_lerobot_splits(robot, {"train": "0:5", "test": "5:6"})
    assert held_out(project, split={}) == [[], [10, 11]]


def test_a_change_of_only_lerobots_splits_moves_episodes_and_reads_none_again(project, robot):
    settings = project.settings(split={"dev": 0, "test": 0})
    assert held_out(project) == [[], []]
    set_lerobot_splits(robot, {"train": "0:5", "test": "5:6"})
    work = work_left(Snapshot.take(settings))
    assert (work.days, work.build, work.touched) == ([], "reshuffle", True)
    assert announced_moves(warnings_of(project, split={"dev": 0, "test": 0})) == {("train", "test"): 1}


def test_a_lerobot_split_of_an_unknown_name_gives_a_warning(project, robot):
    set_lerobot_splits(robot, {"train": "0:5", "kitchen": "5:6"})
    (text,) = texts_of(warnings_of(project), "unknown_split_name")
    assert ("kitchen" in text, "robot/episode-5" in text) == (True, True)


@pytest.mark.parametrize("written", ["80%:", "5", [4, 5]])
def test_a_held_out_range_that_cannot_be_read_is_not_trained_on(project, robot, written):
    set_lerobot_splits(robot, {"train": "0:4", "test": written})
    (verdict,) = project.verdicts().values()
    assert (verdict.status, verdict.code) == ("rejected", "bad_split_range")


def test_of_two_copies_of_a_lerobot_episode_the_held_out_one_counts(project, robot):
    write_lerobot(project.captures / "second", [2] * 6, storage="pictures")
    set_lerobot_splits(project.captures / "second", {"test": "0:1"})
    assert held_out(project) == [[], [0, 1]]


def test_our_own_export_of_a_split_comes_back_as_that_split(project, cli):
    write_robomimic(project.captures / "a.hdf5")
    _, test = held_out(project, split={})
    assert cli("export", "lerobot", "other/captures/exported", "--split", "test").exit_code == 0
    assert held_out(type(project)(project.folder / "other")) == [[], test] != [[], []]

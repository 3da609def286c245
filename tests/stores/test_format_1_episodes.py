"""A store that release 1 built from step arrays, and in which it leaked. It is frozen too.

`a.npz` has episodes 0 to 19 of `episodes`, and was built first. `b.npz` then came with episodes 15 to 24.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from playmill.versions.tags import find_version
from support.project import codes, read_samples, run_stages, selection_of
from upkeep.tools import contents, flip_a_byte

SHARES = {"split": {"dev": 0.2, "test": 0.2}}
HELD_OUT_ORDER = ["train", "dev", "test"]


def episodes(numbers):
    """An observation is its episode's number and its step."""
    seen = np.float32([(number, step) for number in numbers for step in range(3)])
    return {"observations": seen, "actions": seen[:, 1].astype(np.int64), "terminals": seen[:, 1] == 2}


def splits_by_episode(version):
    found = {}
    for sample in read_samples(version):
        found.setdefault(int(sample["obs"][0, 0]), set()).add(sample["split"])
    return found


@pytest.fixture
def released(project):
    shutil.copytree(Path(__file__).parent / "format-1-episodes", project.folder, dirs_exist_ok=True)
    return splits_by_episode(find_version(project.store))


def most_held_out(released):
    return {number: {max(splits, key=HELD_OUT_ORDER.index)} for number, splits in released.items()}


@pytest.mark.parametrize("has_sessions", [True, False])
def test_only_the_episodes_that_leaked_move_and_the_build_says_so(project, released, has_sessions):
    assert any(len(splits) > 1 for splits in released.values())
    ids = {each["sample_id"] for each in read_samples(find_version(project.store))}
    if not has_sessions:
        shutil.rmtree(project.store / "sessions")
    built = run_stages(project.settings(**SHARES))
    version, warnings = built.version, codes(selection_of(built).warnings)
    assert splits_by_episode(version) == most_held_out(released)
    assert {each["sample_id"] for each in read_samples(version)} == ids
    assert "episodes_moved" in warnings


def test_episodes_that_are_saved_again_before_its_first_new_build_keep_their_splits(project, released):
    shutil.rmtree(project.captures)
    project.record_arrays("c.npz", **episodes(reversed(range(25))))
    assert splits_by_episode(project.build(**SHARES)) == most_held_out(released)


def test_other_shares_start_from_its_splits(project, released):
    found = splits_by_episode(project.build(split={"dev": 0.5, "test": 0.2}))
    assert {
        number: splits for number, splits in most_held_out(released).items() if splits != {"train"}
    }.items() < found.items()


def test_its_version_is_repaired_from_the_recordings_though_their_reader_is_newer(project, released, cli):
    shutil.rmtree(project.store / "sessions")
    before = contents(project.store / "datasets")
    for file in (each for each in before if each.suffix in (".parquet", ".safetensors")):
        flip_a_byte(file)
    assert cli("verify", "--repair").exit_code == 0
    assert contents(project.store / "datasets") == before

"""The real Minari and LeRobot open exports of real play, and are held against the recordings themselves."""

import json
import os
import subprocess
from pathlib import Path

import minari
import numpy as np
import pytest

import playmill
from support.project import Project

ARRAYS = {"observations": ["screen", "depth", "game_variables"]}
SETTINGS = {"storage": "compact", "dtype": "uint8", "split": {"dev": 0, "test": 0}}


@pytest.fixture
def version(project, doom_work):
    return project.build(captures=str(doom_work), arrays=ARRAYS, **SETTINGS)


@pytest.fixture
def recorded(doom_work):
    return [np.load(file) for file in sorted(doom_work.rglob("*.npz"))]


def in_order(data):
    return (
        data.labels.merge(data.episodes[["recording", "episode"]].reset_index(names="place"), how="left")
        .sort_values(["place", "index"])
        .index.to_numpy()
    )


def require_the_same_read_back(project, version, loss):
    back = Project(project.folder / "back")
    (project.folder / "out").rename(back.captures / "out")
    ours, theirs = playmill.open_dataset(version), playmill.open_dataset(back.build(**SETTINGS))
    here, there = in_order(ours), in_order(theirs)
    for name in ("action", "reward", "terminated", "truncated", "task"):
        np.testing.assert_array_equal(theirs.labels[name][there].tolist(), ours.labels[name][here].tolist())
    assert (theirs.controls, theirs.episodes.steps.tolist()) == (ours.controls, ours.episodes.steps.tolist())
    one, other = ours[here[::37]], theirs[there[::37]]
    np.testing.assert_array_equal(other["obs"], one["obs"])
    for name in ("frames", "frames.depth"):
        assert abs(other[name].astype(int) - one[name]).mean() <= loss


@pytest.mark.slow
def test_minari(project, cli, version, recorded):
    assert cli("export", "minari", "out").exit_code == 0
    for episode, played in zip(minari.MinariDataset(project.folder / "out/data"), recorded, strict=True):
        for name in ARRAYS["observations"]:
            np.testing.assert_array_equal(episode.observations[name][:-1].squeeze(), played[name])
        for found, name in ((episode.actions, "action"), (episode.rewards, "reward"), (episode.terminations, "done")):
            np.testing.assert_array_equal(found, played[name])
    require_the_same_read_back(project, version, loss=0)


@pytest.mark.lerobot
def test_lerobot(project, cli, version, recorded):
    assert cli("export", "lerobot", "out", "--samples-per-file", 4000).exit_code == 0
    keys = {"frames": "observation.images.screen", "obs": "observation.state", "action": "action"}
    windows = {"frames": [-6, -4, -2, 0], "obs": [-1, 0], "action": list(range(8))}
    script, theirs = (
        Path(__file__).with_name("open_with_lerobot.py"),
        {keys[name]: each for name, each in windows.items()},
    )
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": str(project.folder / "hf")}
    command = [os.environ["PLAYMILL_LEROBOT_PYTHON"], script, "out", "found.npz", json.dumps(theirs), "29"]
    subprocess.run(command, check=True, env=os.environ | offline)
    found = np.load("found.npz")

    actions, lengths = np.vstack([each["action"] for each in recorded]), [len(each["action"]) for each in recorded]
    np.testing.assert_array_equal(found["all action"], actions)
    np.testing.assert_allclose(found["action_mean"], actions.mean(axis=0, dtype=float), atol=1e-6)
    assert np.bincount(found["all episode_index"]).tolist() == lengths
    assert found["action_names"].tolist() == recorded[0]["button_names"].tolist()
    assert found["steps_without_the_first"] == sum(lengths[1:])

    data = playmill.open_dataset(version, windows=windows)
    ours = data[rows := in_order(data)[found["index"]]]
    assert found["task"].tolist() == data.labels.task[rows].tolist()
    for name, key in keys.items():
        np.testing.assert_array_equal(found[f"{key}_is_pad"], ours[f"{name}_is_pad"])
        errors = abs(found[key].astype(float) - ours[name])
        assert errors.reshape(len(errors), len(windows[name]), -1).mean(axis=2).max() <= (8 if name == "frames" else 0)
    a_step_late = abs(found[keys["frames"]].astype(float) - data[in_order(data)[found["index"] - 1]]["frames"]).mean()
    assert abs(found[keys["frames"]].astype(float) - ours["frames"]).mean() < a_step_late / 2
    require_the_same_read_back(project, version, loss=4)

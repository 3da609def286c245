"""Exports of whole episodes, opened by the real Minari and read back by playmill."""

import json

import minari
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import playmill
from support.editing import play, table, write_edits
from support.project import Project
from upkeep.tools import flip_a_byte

ALL_TRAIN = {"dev": 0, "test": 0}
LENGTHS = 12, 9
ACTIONS = {
    "label": lambda random: random.integers(3),
    "action": lambda random: random.normal(size=3),
    "branches": lambda random: random.integers(0, 2, 3),
}


def record(project, target="action", size=(16, 24)):
    """Smooth pictures, whose colours tell the step. The first episode has a last observation, and is won."""
    random, episodes = np.random.default_rng(0), []
    for number, length in enumerate(LENGTHS):
        colours = random.integers(30, 220, (length + 1, 1, 1, 3))
        screens = np.uint8(colours + np.arange(size[0])[:, None, None] + np.zeros((*size, 3), int))
        seen = {"screen": screens, "speed": np.float32(random.normal(size=(length + 1, 2)))}
        actions, rewards = [ACTIONS[target](random) for _ in range(length)], np.float32(random.normal(size=length))
        with playmill.Recorder(
            project.captures / str(number), task=f"task é{number}", action_names=["a", "b", "c"]
        ) as game:
            for step in range(length):
                game.add(
                    {name: each[step] for name, each in seen.items()},
                    actions[step],
                    reward=rewards[step],
                    time=step / 20,
                )
            game.end_episode(None if number else {name: each[-1] for name, each in seen.items()}, terminated=not number)
        episodes.append(seen | {"actions": np.float32(actions), "rewards": rewards})
    return episodes


def steps_of(version):
    data = playmill.open_dataset(version)
    order = data.labels.sort_values(["task", "index"]).index.to_numpy()
    described = data.labels.loc[order, ["task", "terminated", "truncated", "time"]].round(5).to_numpy().tolist()
    return data[order], (described, data.class_names, data.controls)


def read_back(project, **settings):
    back = Project(project.folder / "back")
    (project.folder / "out").rename(back.captures / "out")
    assert {each.status for each in back.verdicts().values()} == {"valid"}
    return back.build(split=ALL_TRAIN, **settings)


@pytest.mark.parametrize(("target", "storage"), [*((each, "compact") for each in ACTIONS), ("action", "video")])
@pytest.mark.parametrize(("layout", "loss"), [("minari", 0), ("lerobot", 3)])
def test_an_export_read_back_gives_the_same_steps(project, cli, layout, loss, target, storage):
    record(project, target, size=(15, 24) if target == "label" else (16, 24))
    ours, described = steps_of(project.build(split=ALL_TRAIN, storage=storage, dtype="uint8"))
    assert (
        cli(
            "export", layout, "out", *["--samples-per-file", 15] * (layout == "lerobot" and target == "action")
        ).exit_code
        == 0
    )
    theirs, described_again = steps_of(read_back(project, dtype="uint8"))
    assert described_again == described
    assert abs(theirs["frames"].astype(int) - ours["frames"]).mean(axis=(1, 2, 3, 4)).max() <= loss
    for name in ("obs", target, "reward"):
        np.testing.assert_array_equal(theirs[name], ours[name])


@pytest.mark.parametrize("target", ACTIONS)
def test_minari_gets_the_recorded_episodes_whatever_the_recipe(project, cli, target):
    recorded = record(project, target)
    recipe = {"resize": [4, 4], "mean": "train", "std": "train"}
    project.build(
        split=ALL_TRAIN,
        storage="raw",
        stack=3,
        recipe=recipe,
        **{"action_scale": "range"} if target == "action" else {},
    )
    notes = cli("export", "minari", "out", "--json").answer["notes"]
    assert any("1 of the 2" in note for note in notes)

    data = minari.MinariDataset(project.folder / "out/data")
    assert (data.total_episodes, data.total_steps, data.spec.dataset_id) == (2, sum(LENGTHS), "out-v0")
    for number, (episode, played, length) in enumerate(zip(data, recorded, LENGTHS, strict=True)):
        rows = np.minimum(np.arange(length + 1), length - number)
        np.testing.assert_array_equal(episode.observations["screen"], played["screen"][rows])
        np.testing.assert_allclose(episode.observations["speed"], played["speed"][rows], atol=1e-6)
        np.testing.assert_array_equal(episode.actions, played["actions"])
        np.testing.assert_array_equal(episode.rewards, played["rewards"])
        ends = np.argwhere([episode.terminations, episode.truncations]).tolist()
        assert ends == [[number, length - 1]]
        assert all(each in data.action_space for each in episode.actions)
        assert {name: each[0] for name, each in episode.observations.items()} in data.observation_space
    assert [each["task"] for each in data.storage.get_episode_metadata([0, 1])] == ["task é0", "task é1"]


def test_lerobots_statistics_are_those_of_the_recordings(project, cli):
    recorded = record(project)
    project.build(split=ALL_TRAIN, storage="raw")
    cli("export", "lerobot", "out")
    found = json.loads((project.folder / "out/meta/stats.json").read_text())
    episodes = pq.read_table(project.folder / "out/meta/episodes/chunk-000/file-000.parquet").to_pylist()
    pixels = [each["screen"][:-1].reshape(-1, 3) / 255 for each in recorded]
    for key, parts in {"observation.images.screen": pixels, "action": [each["actions"] for each in recorded]}.items():
        for name, measure in {"mean": np.mean, "std": np.std, "min": np.min, "max": np.max}.items():
            np.testing.assert_allclose(np.ravel(found[key][name]), measure(np.vstack(parts), axis=0), atol=1e-6)
            np.testing.assert_allclose(
                np.ravel(episodes[1][f"stats/{key}/{name}"]), measure(parts[1], axis=0), atol=1e-6
            )
        np.testing.assert_allclose(np.ravel(found[key]["q90"]), np.quantile(np.vstack(parts), 0.9, axis=0), atol=0.005)


def test_minari_read_back_keeps_the_order_of_the_parts_and_knows_what_was_made_up(project, cli):
    with playmill.Recorder(project.captures) as game:
        for number, last in enumerate([None, {"z": 7, "a": 8}, None]):
            game.add({"z": number, "a": 5}, 0)
            game.end_episode(last)
    project.build(split=ALL_TRAIN)
    cli("export", "minari", "out")
    batch = playmill.open_dataset(read_back(project), windows={"obs": [0, 1]})[:]
    assert sorted(zip(batch["obs"][:, 1].tolist(), batch["obs_is_pad"][:, 1].tolist(), strict=True)) == [
        ([0, 5], True),
        ([2, 5], True),
        ([7, 8], False),
    ]


def test_a_colour_that_never_changes_has_a_std_that_is_safe_to_divide_by(project, cli):
    project.record_arrays("a.npz", obs=np.zeros((4, 16, 16, 3), np.uint8), actions=np.arange(4) % 2)
    project.build(storage="raw")
    cli("export", "lerobot", "out")
    assert (
        np.min(json.loads((project.folder / "out/meta/stats.json").read_text())["observation.images.frames"]["std"])
        > 0.01
    )


def test_frames_come_out_upright_and_rgb_and_depth_exact(project, cli):
    random = np.random.default_rng(0)
    screen, depth = random.integers(0, 256, (5, 6, 8, 3), np.uint8), random.integers(0, 9999, (5, 6, 8, 1), np.uint16)
    project.record_arrays("a.npz", screen=screen, depth=depth, actions=random.normal(size=(5, 2)))
    project.build(storage="raw", channel_order="bgr", flip_vertical=True, arrays={"observations": ["screen", "depth"]})
    cli("export", "minari", "out")
    seen = minari.MinariDataset(project.folder / "out/data")[0].observations
    np.testing.assert_array_equal(seen["screen"][:5], screen[:, ::-1, :, ::-1])
    np.testing.assert_array_equal(seen["depth"][:5], depth[:, ::-1])
    said = cli("export", "lerobot", "other").stderr
    assert all(part in said for part in ("depth is left out", "30 is made up"))


def test_a_cut_parts_an_episode_and_a_tag_exports_what_came_before(project, cli):
    project.record_arrays("a.npz", **(played := play(0, (20,))))
    project.build()
    cli("tag", "whole")
    write_edits(project, table(recording="a.npz", rows=[5, 8]))
    project.build()
    assert "1 more" in cli("export", "minari", "cut").stderr
    first, second = minari.MinariDataset(project.folder / "cut/data")
    np.testing.assert_array_equal(
        np.vstack([first.observations[:-1], second.observations[:-1]]), np.delete(played["observations"], [5, 6, 7], 0)
    )
    for layout in ("minari", "lerobot", "webdataset"):
        assert cli("export", layout, layout, "--version", "whole", "--json").answer["samples"] == 20


@pytest.mark.parametrize("layout", ["minari", "lerobot"])
def test_a_version_that_cannot_give_episodes_gets_the_remedy(project, cli, layout):
    project.record("a.npz", seed=0)
    project.build(storage="raw")
    assert "export as webdataset" in cli("export", layout, "out").stderr
    (project.captures / "a.npz").unlink()
    record(project)
    project.build(split=ALL_TRAIN)
    assert "storage=compact" in cli("export", layout, "out").stderr
    flip_a_byte(project.build(split=ALL_TRAIN, storage="raw") / "timeline/train.parquet")
    assert "is damaged" in cli("export", layout, "out").stderr
    assert not (project.folder / "out").exists()


def test_an_interrupted_export_leaves_nothing(project, cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    record(project)
    project.build(split=ALL_TRAIN, storage="raw")
    monkeypatch.setattr(pd.DataFrame, "to_parquet", interrupt)  # The table of tasks, which follows the videos.
    assert cli("export", "lerobot", "exports/out").exit_code == 130
    assert not any((project.folder / "exports").iterdir())

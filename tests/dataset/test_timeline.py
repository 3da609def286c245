"""The table of episodes, the timeline and the last observations, against what NumPy reads in the recordings."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

import playmill
from support import reference
from support.project import run_stages, selection_of
from upkeep.tools import contents, flip_a_byte

SPLITS = ("train", "dev", "test")
SMALL = {"shard_mb": 0.004, "split": {"dev": 0.25, "test": 0.25}, "workers": 1}


class Episode(NamedTuple):
    recording: str
    number: int
    rows: list[int]
    """Of its samples' newest observations."""
    rewards: list[float]
    terminated: bool
    last_row: int | None
    recorded_rewards: list[float]


def pictures(seed, count):
    return np.random.default_rng(seed).integers(0, 256, (count, 6, 8, 3), np.uint8)


def record_steps(project, path, lengths, seed=0, black=(), **more):
    """Every other episode is cut off."""
    steps, ends = sum(lengths), np.cumsum(lengths) - 1
    arrays = {
        "obs": pictures(seed, steps),
        "actions": np.arange(steps) % 3,
        "rewards": np.arange(steps) / 4 + 1,
        "terminals": np.isin(np.arange(steps), ends[::2]),
        "timeouts": np.isin(np.arange(steps), ends[1::2]),
    }
    arrays["obs"][list(black)] = 0
    project.record_arrays(path, **arrays, **more)


def record_imitation(project, path, lengths, seed=0):
    steps = sum(lengths)
    project.record_arrays(
        path,
        obs=pictures(seed, steps + len(lengths)),
        acts=np.arange(steps) % 3,
        rews=np.arange(steps) / 4 + 1,
        indices=np.cumsum(lengths)[:-1],
        terminal=np.arange(len(lengths)) % 2 == 0,
    )


def episodes_in(project, path, shift):
    """`shift` is 1 where the action for an observation is in the next row. Black rows count as dropped."""
    with np.load(project.captures / path) as file:
        arrays = dict(file)
    if "indices" in arrays:
        for number, acts in enumerate(np.split(np.arange(len(arrays["acts"])), arrays["indices"])):
            rows, rewards = (acts + number).tolist(), arrays["rews"][acts].tolist()
            yield Episode(path, number, rows, rewards, arrays["terminal"][number], rows[-1] + 1, rewards)
        return
    lit, rewards = arrays["obs"].any(axis=(1, 2, 3)), arrays["rewards"]
    stops = np.flatnonzero(arrays["terminals"] | arrays["timeouts"]) + 1
    for number, (start, stop) in enumerate(zip([0, *stops[:-1]], stops, strict=True)):
        if rows := [row for row in range(start, stop - shift) if lit[row]]:
            has_ending = rows[-1] + shift == stop - 1
            yield Episode(
                path,
                number,
                rows,
                rewards[np.add(rows, shift)].tolist(),
                has_ending and arrays["terminals"][stop - 1],
                stop - 1 if shift and has_ending and lit[stop - 1] else None,
                rewards[start + shift : stop].tolist(),
            )


def table(version, name):
    return pq.read_table(version / f"{name}.parquet").to_pylist()


def stacked(frames, episode, row, stack):
    """Blank before the episode's start, and before a gap."""
    steps = range(row + 1 - stack, row + 1)
    return np.array([reference.unit(frames[step] * (set(range(step, row)) <= set(episode.rows))) for step in steps])


def last_observations(version, split):
    """As normalised frames, whichever way they are stored."""
    linked = {each["id"]: each["file"] for each in json.loads((version / "manifest.json").read_text())["frame_files"]}
    found = []
    for shard in map(load_file, sorted(version.glob(f"last_observations/{split}-*"))):
        assert shard.keys().isdisjoint({"label", "reward"})
        if "frames" in shard:
            found += list(shard["frames"])
            continue
        for file, numbers in zip(shard["frame_file"].tolist(), shard["frame_numbers"], strict=True):
            frames = np.fromfile(version / linked[file], np.uint8).reshape(-1, 6, 8, 3)
            found.append(np.array([reference.unit(frames[number] * (number >= 0)) for number in numbers]))
    return found


def assert_keeps_the_order_of_play(project, version, shift=0, stack=1):
    paths = sorted(path.name for path in project.captures.iterdir())
    frames = {path: np.load(project.captures / path)["obs"] for path in paths}
    expected = [episode for path in paths for episode in episodes_in(project, path, shift)]
    listed = table(version, "episodes")
    columns = ("recording", "episode", "steps", "return", "terminated", "dropped", "recorded_return")
    assert [tuple(row[name] for name in columns) for row in listed] == [
        (path, number, len(rows), sum(rewards), terminated, len(recorded) - len(rows), sum(recorded))
        for path, number, rows, rewards, terminated, _, recorded in expected
    ]
    assert len({row["episode_id"] for row in listed}) == len(listed)

    for split in SPLITS:
        own = {number: episode for number, episode in enumerate(expected) if listed[number]["split"] == split}
        timeline, labels = table(version, f"timeline/{split}"), table(version, f"labels/{split}")
        assert [(step["episode_row"], step["index"], step["follows"]) for step in timeline] == [
            (number, row, row - 1 in episode.rows) for number, episode in own.items() for row in episode.rows
        ]
        assert sorted(step["position"] for step in timeline) == list(range(len(labels)))
        tensors = playmill.open_dataset(version, split)[:]
        for step in timeline:
            episode, row, position = own[step["episode_row"]], step["index"], step["position"]
            assert labels[position]["episode_id"] == listed[step["episode_row"]]["episode_id"]
            assert tensors["reward"][position] == episode.rewards[episode.rows.index(row)]
            seen = stacked(frames[episode.recording], episode, row, stack)
            reference.assert_same_bits(tensors["frames"][position], seen)

        lasts = last_observations(version, split)
        assert len(lasts) == sum(episode.last_row is not None for episode in own.values())
        for number, episode in own.items():
            if episode.last_row is None:
                assert listed[number]["last_observation"] == -1
            else:
                seen = stacked(frames[episode.recording], episode, episode.last_row, stack)
                reference.assert_same_bits(lasts[listed[number]["last_observation"]], seen)


@pytest.mark.parametrize("storage", ["normalized", "raw"])
@pytest.mark.parametrize(
    ("record", "timing", "stack"),
    [
        (record_steps, "same", 1),
        (record_steps, "previous", 3),
        (record_imitation, None, 1),
        (record_imitation, None, 3),
    ],
)
@pytest.mark.slow
def test_full_and_appended_versions_keep_the_order_of_play(project, record, timing, stack, storage):
    settings = SMALL | {"storage": storage, "stack": stack} | ({"action_timing": timing} if timing else {})
    shift = int(timing == "previous")
    record(project, "b.npz", [5, 1, 7, 2, 4, 3, 6, 2, 3, 4], seed=0)
    record(project, "c.npz", [3, 6, 4], seed=1)
    assert_keeps_the_order_of_play(project, project.build(**settings), shift, stack)

    # The new episodes come first in recorded order, and last in the shards.
    record(project, "a.npz", [4, 2, 1, 8, 5], seed=2)
    (project.captures / "c.npz").unlink()
    appended = project.build(mode="append", **settings)
    assert json.loads((appended / "manifest.json").read_text())["content"] != appended.name
    assert_keeps_the_order_of_play(project, appended, shift, stack)


@pytest.mark.parametrize(
    ("timing", "storage"), [("same", "normalized"), ("previous", "normalized"), ("previous", "raw")]
)
def test_what_drop_takes_out_is_a_gap_in_the_timeline(project, timing, storage):
    # A start, a middle, an ending, a whole episode, and all but the last two steps.
    black = [*range(22), *range(50, 75), *range(98, 120), *range(160, 185), *range(200, 223)]
    record_steps(project, "a.npz", [40, 40, 40, 40, 25, 10, 30, 40, 40], black=black)
    version = project.build(drop=["black"], stack=3, action_timing=timing, storage=storage, **SMALL | {"shard_mb": 0.1})
    assert_keeps_the_order_of_play(project, version, int(timing == "previous"), stack=3)


def test_a_tedd_file_is_an_episode_whose_rows_do_not_follow_each_other(project):
    counts = [6, 4, 9, 5]
    for seed, count in enumerate(counts):
        project.record(f"2020-04-0{seed + 1}/a.npz", seed, count)
    version = project.build()
    listed = table(version, "episodes")
    assert [(row["day"], row["episode"], row["steps"], row["task"]) for row in listed] == [
        (f"2020-04-0{seed + 1}", 0, count, "") for seed, count in enumerate(counts)
    ]
    assert {(row["terminated"], row["last_observation"], "return" in row) for row in listed} == {(False, -1, False)}
    assert not (version / "last_observations").exists()
    for split in SPLITS:
        timeline, data = table(version, f"timeline/{split}"), playmill.open_dataset(version, split)[:]
        assert [(step["episode_row"], step["index"], step["follows"]) for step in timeline] == [
            (number, row, False)
            for number in range(4)
            if listed[number]["split"] == split
            for row in range(counts[number])
        ]
        for step in timeline:
            row = reference.load_rows(project.captures / listed[step["episode_row"]]["recording"])[step["index"]]
            reference.assert_same_bits(data["frames"][step["position"]], [reference.tedd(each) for each in row[:5]])


def test_an_episode_id_follows_the_content_and_not_the_file_or_the_settings(project):
    def record(path, frames, actions):
        ends = np.arange(frames.shape[0] * 4) % 4 == 3
        project.record_arrays(path, obs=np.concatenate(frames), actions=actions.ravel(), terminals=ends)

    def ids(**settings):
        return [row["episode_id"] for row in table(project.build(**settings), "episodes")]

    frames, actions = pictures(0, 12).reshape(3, 4, 6, 8, 3), np.arange(12).reshape(3, 4)
    record("a.npz", frames, actions)
    record("b.npz", frames[::-1], actions[::-1])
    frames[0, 3, 5, 7, 2] ^= 1
    actions[1, 0] += 1
    record("c.npz", frames, actions)
    found = ids()
    assert [found.index(each) for each in found] == [0, 1, 2, 2, 1, 0, 6, 7, 2]
    assert ids(store="other", stack=2, seed=1, storage="raw", action_timing="previous") == found


def test_the_task_is_the_text_in_the_file_or_else_the_nearest_folder_that_is_no_date_or_split(project):
    by_folder = {
        "a.npz": "",
        "2020-04-03/test/a.npz": "",
        "maze/a.npz": "maze",
        "doom/maze/a.npz": "maze",
        "race/2020-04-03/val/a.npz": "race",
        "race/2020/04/03/a.npz": "race",
        "race/2020-04-03T12-30-00/a.npz": "race",
        "train/2020-04-03/duel/a.npz": "duel",
    }
    for seed, path in enumerate(by_folder):
        record_steps(project, path, [3], seed)
    record_steps(project, "maze/one.npz", [3, 2], seed=20, task=np.array("open the door"))
    record_steps(project, "maze/each.npz", [2, 3, 1], seed=21, task=np.repeat(["über", "", "left"], [2, 3, 1]))
    expected = {(path, 0): task for path, task in by_folder.items()}
    expected |= {("maze/one.npz", number): "open the door" for number in range(2)}
    expected |= {("maze/each.npz", number): task for number, task in enumerate(["über", "maze", "left"])}
    version = project.build()
    labels = [row for split in SPLITS for row in table(version, f"labels/{split}")]
    for rows in (table(version, "episodes"), labels):
        assert {((row["recording"], row["episode"]), row["task"]) for row in rows} == set(expected.items())


@pytest.mark.parametrize("timing", ["same", "previous"])
def test_the_time_is_that_of_the_newest_observation_where_one_was_recorded(project, timing):
    seconds = 1.6e9 + np.arange(12) / 35  # Too fine for float32.
    record_steps(project, "a.npz", [4, 4, 4], timestamps=seconds)
    record_steps(project, "b.npz", [4], seed=1)
    samples = project.samples(stack=2, action_timing=timing)
    assert len(samples) == (16 if timing == "same" else 12)
    expected = [seconds[each["index"]] if each["recording"] == "a.npz" else np.nan for each in samples]
    np.testing.assert_array_equal([each["time"] for each in samples], expected)


def warnings_of(project, **settings):
    built = run_stages(project.settings(**settings))
    return list(selection_of(built).warnings)


def test_drop_says_when_it_takes_out_an_ending_or_changes_a_return(project):
    record_steps(project, "a.npz", [40] * 5, black=[*range(50, 75), *range(98, 120)])
    assert warnings_of(project) == []
    ending, returns = warnings_of(project, drop=["black"])
    assert (ending.code, returns.code) == ("episode_ending_left_out", "episode_return_changed")
    assert all(value in ending.text for value in ("drop", "1 episode", "episode 2 of a.npz"))
    recorded, lost = (sum(row / 4 + 1 for row in rows) for rows in (range(40, 80), range(50, 75)))
    values = "2 episodes", "episode 1 of a.npz", f"{recorded:g} to {recorded - lost:g}"
    assert all(value in returns.text for value in values)


def test_drop_is_silent_about_a_gap_that_held_no_reward_and_no_ending(project):
    frames, steps = pictures(0, 120), np.arange(120)
    frames[50:75] = 0
    project.record_arrays("a.npz", obs=frames, actions=steps % 3, rewards=steps % 40 == 39, terminals=steps % 40 == 39)
    assert warnings_of(project, drop=["black"]) == []
    listed = table(project.build(drop=["black"]), "episodes")
    assert [(row["dropped"], row["return"], row["terminated"]) for row in listed] == [
        (dropped, 1, True) for dropped in (0, 25, 0)
    ]


@pytest.mark.parametrize(("harm", "storage"), [(flip_a_byte, "normalized"), (Path.unlink, "raw")])
@pytest.mark.slow
def test_repair_brings_back_the_episodes_the_timeline_and_the_last_observations(project, cli, harm, storage):
    (project.folder / "playmill.toml").write_text('device = "cpu"\nwatch.settle_seconds = 0\n')
    settings = SMALL | {
        "storage": storage,
        "stack": 2,
        "action_timing": "previous",
        "drop": ["black"],
        "shard_mb": 0.05,
    }
    record_steps(project, "maze/b.npz", [40, 1, 9, 8, 7], black=range(5, 30))
    full = project.build(**settings)
    record_steps(project, "race/a.npz", [6, 5, 4], seed=1)
    appended = project.build(mode="append", **settings)
    before = contents(project.store / "datasets")

    # One kind at a time, so that each is made again beside files that are sound.
    for pattern, count in {"episodes.parquet": 1, "timeline/*": 3, "last_observations/*": 3}.items():
        files = [file for version in (full, appended) for file in version.glob(pattern)]
        assert len(files) == 2 * count
        for file in {file.stat().st_ino: file for file in files}.values() if harm is flip_a_byte else files:
            harm(file)
        result = cli("verify", "--repair", "--json")
        assert (result.exit_code, set(result.answer["repaired"])) == (0, set(map(str, files))), result.stderr
        assert contents(project.store / "datasets") == before

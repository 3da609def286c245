"""Rows with times become steps. `oracle` works out each step alone, from the rules as the manual gives them."""

import pickle
from itertools import pairwise

import h5py
import numpy as np
import pandas as pd
import pytest

import playmill
from formats.writers import FPS, numbered, numbers_in, picture, write, write_lerobot, write_tub, write_video
from playmill.model.clock import Clock
from playmill.timed.sync import Match

BY_TIME = {"time": "time", "actions": ["fire", "mouse_dx", "steering"], "action_kind": "continuous"}


def play(times, seed=0, ends=()):
    """Returns random play, with taps of one row. `obs` is the row's number."""
    random, count = np.random.default_rng(seed), len(times)
    return pd.DataFrame(
        {
            "time": times,
            "obs": np.arange(count, dtype=float),
            "fire": (random.random(count) < 0.15).astype(int),
            "mouse_dx": random.integers(-9, 10, count),
            "steering": random.integers(-64, 65, count) / 64,
            "reward": random.integers(0, 4, count),
            "done": np.isin(np.arange(count), [*ends, count - 1]).astype(int),
        }
    )


def jittered(count, seed):
    """Returns the times of a log at about 60 Hz from zero. Only the first is within 1 ms of a hundredth of a second."""
    ticks = np.arange(count) * 100 / 60 + np.random.default_rng(seed).uniform(-0.25, 0.25, count)
    return np.append(0, np.floor(ticks[1:]) + np.clip(ticks[1:] % 1, 0.15, 0.85)) / 100


def oracle(log, starts, length):
    """Returns the steps that begin at `starts` in one episode's rows, each with its obs, action and reward."""
    rows = log.to_dict("records")
    steps = []
    for number, start in enumerate(starts):
        seen = [row for row in rows if row["time"] <= start + 1e-9][-1]
        begun = [
            row for row in rows if (not number or row["time"] >= start - 1e-9) and row["time"] < start + length - 1e-9
        ]
        action = [
            max(row["fire"] for row in [seen, *begun]),
            sum(row["mouse_dx"] for row in begun),
            [seen, *begun][-1]["steering"],
        ]
        steps.append((seen["obs"], action, sum(row["reward"] for row in begun)))
    return steps


def steps_in(found):
    return list(zip(found["obs"].ravel().tolist(), found["action"].tolist(), found["reward"].tolist(), strict=True))


def beside_a_video(project, log, frames=40, **options):
    write_video(project.captures / "a.mp4", numbered(range(frames)), **options)
    write(project.captures / "a.csv", log.to_csv(index=False))


def set_clock(project, **fields):
    lines = "".join(f"{name} = {value}\n" for name, value in fields.items())
    write(project.settings().edits, f'[[sync]]\nrecording = "a.csv"\n{lines}')


@pytest.mark.parametrize(("rate", "seed"), [(None, 0), (None, 1), (12.5, 2), (50, 3)])
def test_a_fast_log_beside_a_video_loses_nothing_and_mixes_no_episodes(project, columns, rate, seed):
    log = play(jittered(120, seed), seed, ends=[30, 76])
    beside_a_video(project, log)
    found, length = columns(arrays=BY_TIME, rate=rate), 1 / (rate or FPS)
    starts, firsts = np.arange(round(2 / length)) * length, [*log["time"][[0, 31, 77]], 2]
    by_episode = [starts[(starts >= first) & (starts < stop)] for first, stop in pairwise(firsts)]
    episodes = zip((log[:31], log[31:77], log[77:]), by_episode, strict=True)
    assert steps_in(found) == [step for rows, own in episodes for step in oracle(rows, own, length)]
    assert numbers_in(found["frames"]) == [int(start * FPS + 1e-9) for start in starts]
    np.testing.assert_allclose(found["time"], starts)
    assert found["episode"].tolist() == [number for number, own in enumerate(by_episode) for _ in own]
    assert np.flatnonzero(found["terminated"]).tolist() == (np.cumsum(list(map(len, by_episode))) - 1).tolist()
    assert (found["reward"].sum(), found["action"][:, 1].sum()) == (log["reward"].sum(), log["mouse_dx"].sum())


def test_times_in_whole_milliseconds_fall_in_the_steps_that_they_were_meant_for(project, columns):
    log = play(np.arange(80) / 60)
    beside_a_video(project, log.assign(time=log["time"].round(3)), milliseconds=np.rint(np.arange(40) * 100 / 3))
    assert steps_in(columns(arrays=BY_TIME)) == oracle(log, np.arange(40) / 30, 1 / 30)
    assert steps_in(columns(arrays=BY_TIME, rate=15)) == oracle(log, np.arange(20) / 15, 1 / 15)


def test_an_end_that_is_logged_just_after_the_last_frame_keeps_its_reward(project, columns):
    beside_a_video(project, log := play(np.arange(121) / 60).assign(reward=1))
    found = columns(arrays=BY_TIME)
    assert (found["reward"].tolist(), found["terminated"].tolist()) == ([3] * 39 + [4], [False] * 39 + [True])
    assert found["action"][-1, 1] == log["mouse_dx"][117:120].sum()


@pytest.mark.parametrize("idle", [0, 2])
def test_every_tap_of_a_class_survives(project, columns, idle):
    labels, others = np.full(120, idle), [each for each in range(3) if each != idle]
    taps = {3: others[0], 7: others[1], 11: others[0], 12: others[1], 118: others[1]}
    labels[list(taps)] = list(taps.values())
    labels[60:70] = others[0]
    beside_a_video(project, pd.DataFrame({"time": np.arange(120) / 60, "action": labels}))
    expected = {row // 3: label for row, label in taps.items()} | dict.fromkeys(range(20, 24), others[0])
    assert columns(arrays={"time": "time"})["label"].tolist() == [expected.get(step, idle) for step in range(40)]


def test_a_name_says_whether_a_control_is_summed(project, columns, warned):
    summed = ["dx", "mouseDeltaY", "rel_x", "wheel", "scroll_y", "movementX", "mouse_move_x", "camera"]
    lasts = ["steering_wheel", "left_wheel", "mouse_x", "cursor_pos_y", "movement_x", "camera_yaw", "index", "release"]
    table = dict.fromkeys([*summed, *lasts], np.arange(4) + 2.5) | {
        "mouse_y": [0, -3, 0, 0],
        "scroll_lock": [1, 1, 1, 0],
    }
    write(project.captures / "a.csv", pd.DataFrame(table | {"obs": 0.0, "time": np.arange(4) / 40}).to_csv(index=False))
    settings = {"arrays": {"actions": list(table), "action_kind": "continuous"}, "rate": 20}
    assert columns(**settings)["action"].tolist() == [[6] * 8 + [3.5] * 8 + [-3, 1], [10] * 8 + [5.5] * 8 + [0, 1]]
    assert "mouse_y" in warned(**settings)["movement_or_position"]


def test_steps_that_the_log_or_the_video_lacks_are_left_out_and_counted(project, columns, warned):
    shown = np.array([*range(20), *range(50, 70)]) * 50
    beside_a_video(project, play(np.arange(12, 210) / 60), milliseconds=shown)
    found, warnings = columns(arrays=BY_TIME, rate=FPS), warned(arrays=BY_TIME, rate=FPS)
    assert numbers_in(found["frames"]) == list(range(4, 40))
    np.testing.assert_allclose(found["time"], shown[4:] / 1000)
    assert np.flatnonzero(found["truncated"]).tolist() == [15]
    assert ("4 of 70" in warnings["silent_log"], "30 of its 70" in warnings["steps_left_out"]) == (True, True)
    assert steps_in(columns(arrays=BY_TIME)) == steps_in(found)


def test_a_log_that_runs_on_a_little_is_named(project, warned):
    beside_a_video(project, play(np.arange(215) / 10), milliseconds=np.arange(40) * 500)
    assert list(warned(arrays=BY_TIME)) == ["log_outlasts_video"]


def test_named_times_win_over_equal_counts(project, columns):
    beside_a_video(project, log := play(np.arange(40) / FPS + 0.5))
    assert steps_in(columns(arrays=BY_TIME)) == oracle(log, np.arange(10, 40) / FPS, 1 / FPS)
    found = columns(arrays=BY_TIME | {"time": None})
    assert numbers_in(found["frames"]) == found["obs"].ravel().tolist() == list(range(40))


def test_a_wall_clock_is_refused_until_the_start_of_the_video_is_set(project, columns, rejection):
    log = play(jittered(120, 4))
    beside_a_video(project, log.assign(time=1_798_000_000.25 + log["time"] * 1.02))
    rejection("unknown_clock", "[[sync]]", "video_start = 1798000000.25", arrays=BY_TIME)
    set_clock(project, video_start=1_798_000_000.25, drift=0.02)
    assert steps_in(columns(arrays=BY_TIME)) == oracle(log, np.arange(40) / FPS, 1 / FPS)


def test_a_clock_from_the_pictures_is_used_only_where_they_follow_the_table(project, columns, monkeypatch):
    match = Match(Clock(video_start=1_798_000_000), 1, is_sure=True, can_tell=True, followed=(10 / FPS, np.inf))
    monkeypatch.setattr("playmill.timed.sync.find_clock", lambda *_: match)
    log = play(jittered(120, 4))
    beside_a_video(project, log.assign(time=1_798_000_000 + log["time"]))
    np.testing.assert_allclose(columns(arrays=BY_TIME)["time"], np.arange(10, 40) / FPS)


def test_a_false_frame_rate_is_refused_until_the_true_one_is_set(project, columns, rejection, copy):
    copy("misread/video-false-rate/captures/*")
    rejection("false_frame_rate", "rate", "[[sync]]", "fps = 20", arrays={"time": "timestamp"})
    write(project.settings().edits, '[[sync]]\nrecording = "play.csv"\nvideo_start = 0\nfps = 20\n')
    found, log = columns(arrays={"time": "timestamp"}), pd.read_csv(project.captures / "play.csv")
    assert found["action"].tolist() == log[["steering", "throttle"]][4::5].to_numpy().tolist()
    np.testing.assert_allclose(found["time"], np.arange(120) / 20)


def test_a_clock_is_never_ignored_for_equal_counts(project, rejection):
    beside_a_video(project, play(np.arange(40) / FPS))
    set_clock(project, video_start=0.5)
    rejection("pair_by_time", arrays=BY_TIME | {"time": None})


@pytest.mark.parametrize("arrays", [{}, {"time": "time"}])
def test_a_row_of_units_is_named(project, rejection, arrays):
    write_video(project.captures / "a.mp4", numbered(range(10)))
    write(project.captures / "a.csv", "time,steering\ns,deg\n" + "".join(f"{row / FPS},0.5\n" for row in range(10)))
    rejection("row_of_units", "'s'", arrays=arrays)


def test_rate_goes_by_the_video_where_its_table_has_no_times(project, columns):
    beside_a_video(project, (log := play(np.arange(40) / FPS)).drop(columns="time"))
    found = columns(arrays=BY_TIME | {"time": None}, rate=5)
    assert (steps_in(found), numbers_in(found["frames"])) == (oracle(log, np.arange(10) / 5, 0.2), [*range(0, 40, 4)])


@pytest.mark.parametrize("timing", ["same", "previous"])
def test_two_cameras_each_give_their_own_last_frame(project, columns, timing):
    write_video(project.captures / "front/a.mp4", numbered(range(40)))
    write_video(project.captures / "rear/a.mp4", numbered(range(20)), milliseconds=np.arange(20) * 100)
    log = play(np.arange(121) / 60)
    write(project.captures / "logs/a.csv", log.to_csv(index=False))
    found = columns(arrays=BY_TIME, action_timing=timing)
    assert numbers_in(found["frames"]) == list(range(40))
    assert numbers_in(found["frames.rear"]) == [step // 2 for step in range(40)]
    moves = log["mouse_dx"].to_numpy()[timing == "previous" :][:120]
    assert (found["action"][:, 1].tolist(), found["terminated"][-1]) == (moves.reshape(40, 3).sum(1).tolist(), True)


@pytest.mark.parametrize("time", [None, "time"])
def test_salvage_pairs_a_table_with_the_start_of_a_cut_video(project, columns, rejection, warned, time):
    write_video(video := project.captures / "a.mkv", numbered(range(120)), "ffv1", {})
    write(video, video.read_bytes()[: video.stat().st_size // 2])
    write(project.captures / "a.csv", play(np.arange(120) / FPS).to_csv(index=False))
    rejection("cut_short", arrays=BY_TIME | {"time": time})
    settings = {"arrays": BY_TIME | {"time": time}, "salvage": True}
    found = columns(**settings)
    assert numbers_in(found["frames"]) == found["obs"].ravel().tolist() == list(range(len(found["obs"])))
    assert (30 < len(found["obs"]) < 70, "salvaged" in warned(**settings)) == (True, True)
    write(project.captures / "a.csv", play(np.arange(240) / 40).to_csv(index=False))
    rejection("pair_by_time", arrays=BY_TIME | {"time": None}, salvage=True)


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


SAVERS = {
    "a.parquet": lambda path, arrays: pd.DataFrame(arrays).to_parquet(path),
    "a.npz": lambda path, arrays: np.savez(path, **arrays),
    "a.h5": save_hdf5,
    "a.pkl": lambda path, arrays: path.write_bytes(pickle.dumps(arrays)),
}


@pytest.mark.parametrize(("name", "rate"), list(zip(SAVERS, [20, 10, 100, 25], strict=True)))
def test_rate_resamples_each_episode_from_its_first_row(project, columns, name, rate):
    episodes = [play(jittered(count, seed), seed) for seed, count in enumerate([31, 2, 47])]
    log = pd.concat(each.assign(time=each["time"] + start) for each, start in zip(episodes, [7, 0, 90], strict=True))
    SAVERS[name](project.captures / name, {column: log[column].to_numpy() for column in log})
    found = columns(arrays=BY_TIME, rate=rate)
    counts = np.bincount(found["episode"]).tolist()
    # The last row lasts about as long as the others.
    assert all(
        -0.003 < count / rate - len(each) / 60 < 1 / rate + 0.003 for count, each in zip(counts, episodes, strict=True)
    )
    starts = [np.arange(count) / rate for count in counts]
    assert steps_in(found) == [step for each in zip(episodes, starts, strict=True) for step in oracle(*each, 1 / rate)]
    np.testing.assert_allclose(found["time"], np.concatenate([starts[0] + 7, starts[1], starts[2] + 90]))
    assert np.flatnonzero(found["terminated"]).tolist() == (np.cumsum(counts) - 1).tolist()


def last_observations(project, **settings):
    data = playmill.open_dataset(project.build(split={"dev": 0, "test": 0}, **settings), "train", windows={"obs": [1]})
    return sorted(data[:]["obs"][np.asarray(data.labels["terminated"])].ravel().tolist())


@pytest.mark.parametrize("form", ["one more", "dummy last", "dummy first", "set", "next_obs"])
def test_rate_keeps_the_timing_and_the_last_observation(project, columns, form):
    def episode(first):
        seen, moves, gap = np.arange(first, first + 6.0), np.array([1.0, 2, 4, 8, 16]), np.nan if "dummy" in form else 3
        arrays = {"obs": seen[:, None], "time": np.arange(6) / 10, "dx": moves, "reward": moves, "done": moves == 16}
        if form == "next_obs":
            return arrays | {"obs": seen[:-1, None], "next_obs": seen[1:, None], "time": np.arange(5) / 10}
        at = 5 if form == "dummy last" else 0
        spare = {name: np.insert(arrays[name], at, gap if name == "dx" else 0) for name in ("dx", "reward")}
        spare["done"] = np.arange(6) == 5
        return arrays if form == "one more" else arrays | spare

    write(project.captures / "a.pkl", pickle.dumps([episode(0), episode(10)]))
    settings = {"arrays": {"actions": "dx"}, "rate": 5, "action_timing": "previous" if form == "set" else None}
    if form == "set":  # A session that was made for the other timing must not be used again.
        assert columns(**settings | {"action_timing": "same"})["action"].ravel().tolist() == [4, 6, 24] * 2
    found = columns(**settings)
    assert steps_in(found) == [(first + 2 * n, [move], move) for first in (0, 10) for n, move in enumerate([3, 12, 16])]
    assert (found["terminated"].tolist(), last_observations(project, **settings)) == ([0, 0, 1] * 2, [5, 15])


def test_rate_resamples_environments_that_take_turns(project, columns):
    seen = (np.arange(8.0)[:, None] + [0, 100, 200])[..., None]
    done = np.arange(8)[:, None] == [7, 2, 4]
    after = np.where(done[..., None], -seen, seen + 1)
    arrays = {"obs": seen, "next_obs": after, "dx": seen[..., 0], "done": done, "time": seen[..., 0] % 100 / 10}
    project.record_arrays("a.npz", **arrays)
    settings = {"arrays": {"actions": "dx", "axes": "steps,envs"}, "rate": 5}
    found = columns(**settings)
    assert found["obs"].ravel().tolist() == [0, 2, 4, 6, 100, 102, 103, 105, 107, 200, 202, 204, 205, 207]
    assert found["action"].ravel().tolist() == [1, 5, 9, 13, 201, 102, 207, 211, 107, 401, 405, 204, 411, 207]
    assert last_observations(project, **settings) == [-204, -102, -7]


def test_a_pause_in_a_recorders_episode_makes_no_steps_and_breaks_the_timeline(project, columns):
    with playmill.Recorder(project.captures) as recorder:
        for row in range(12):
            recorder.add(numbered([row])[0], [row == 3, True], time=row / 40 + 600 * (row >= 6))
    found = columns(rate=20)
    assert (numbers_in(found["frames"]), found["branches"][:, 0].tolist()) == ([0, 2, 4, 6, 8, 10], [0, 1, 0, 0, 0, 0])
    assert (found["episode"].tolist(), found["truncated"].tolist()) == ([0] * 6, [0, 0, 1] * 2)


@pytest.mark.parametrize(("rate", "rows"), [(10, [0, 2, 6]), (40, [0, 0, 1, 1, 2, 2, 3, 3, 5, 5, 6, 6, 7, 7])])
def test_rate_shows_the_right_pictures_and_loses_only_the_steps_of_a_lost_one(project, columns, rate, rows):
    for row in {*range(8)} - {4}:
        write(project.captures / f"{row}.jpg", picture(numbered([row])[0], "JPEG"))
    write(project.captures / "a.csv", "time,image,action\n" + "".join(f"{n / 20},{n}.jpg,{n}\n" for n in range(8)))
    found = columns(rate=rate, storage="compact")
    assert numbers_in(found["frames"]) == found["label"].tolist() == rows


def test_rate_resamples_lerobot(project, columns):
    write_lerobot(project.captures / "robot", [6, 5])
    found = columns(rate=FPS / 2)
    assert numbers_in(found["frames"]) == found["obs"][:, 0, 0].tolist() == [0, 2, 4, 6, 8, 10]
    assert (found["action"][:, 0].tolist(), (found["reward"] * 2).tolist()) == (
        [1, 3, 5, 7, 9, 10],
        [1, 5, 9, 13, 17, 10],
    )
    assert found["task"].tolist() == ["stack"] * 3 + ["sort"] * 3


def test_rate_resamples_a_drive(project, columns):
    write_tub(project.captures / "tub", [6])
    found = columns(rate=10)
    assert (numbers_in(found["frames"]), (found["action"][:, 0] * 64).tolist()) == ([0, 2, 4], [1, 3, 5])


@pytest.mark.parametrize(
    ("times", "code"),
    [
        (None, "no_times"),
        (np.arange(12), "no_times"),
        (np.arange(12) * 3.0, "bad_times"),
        (np.arange(12) // 4 + 0.0, "bad_times"),
        (np.full(12, 0.05), "bad_times"),
        (np.array([0, 0.1, 0.2, 0.15, *np.arange(4, 12) / 10]), "bad_times"),
    ],
    ids=["none", "a count", "far apart", "whole seconds", "durations", "going back"],
)
def test_rate_refuses_times_that_it_cannot_go_by(project, rejection, times, code):
    arrays = {"obs": np.arange(12.0), "action": np.arange(12) % 2} | ({} if times is None else {"time": times})
    project.record_arrays("a.npz", **arrays)
    assert project.verdicts()["a.npz"].samples == 12
    rejection(code, rate=20)


def test_rate_refuses_a_format_that_never_has_times(project, rejection):
    project.record("a.npz", seed=0)
    assert project.verdicts()["a.npz"].status == "valid"
    rejection("no_times", rate=20)

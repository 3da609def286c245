"""Like is compared with like."""

import numpy as np
import pytest

from quality.conftest import play

pytestmark = pytest.mark.slow


def cave(seed):
    """Another task in another place: dim stripes, and class 2 is never needed."""
    arrays = play(seed)
    arrays["obs"] = arrays["obs"] // 8 + np.repeat([[60, 20, 10], [0, 0, 0]] * 2, 4, axis=0).astype(np.uint8)
    arrays["actions"] %= 2
    return arrays


def dusk(seed):
    """Another task in the same place: darker, and class 2 is never needed."""
    arrays = play(seed)
    return {"obs": arrays["obs"] // 2, "actions": arrays["actions"] % 2}


def told(findings):
    return sorted((each.kind, each.recording) for each in findings)


@pytest.fixture
def many():
    return {f"{seed}.npz": play(seed) for seed in range(10)}


@pytest.mark.parametrize("other", [cave, dusk])
def test_two_tasks_in_one_folder_are_quiet(build, many, other):
    found = build(many | {f"{seed}.npz": other(seed) for seed in range(10, 13)})[1]
    assert [each for each in found if each.kind != "missing_class"] == []  # That goes by where the splits fall.


def test_a_lone_recording_of_another_place_is_compared_with_nothing(build, plays):
    assert build(plays | {"day/9.npz": cave(9)})[1] == []


def test_odd_ones_are_found_in_each_task_of_one_folder(build, many):
    many |= {f"{seed}.npz": cave(seed) for seed in range(10, 14)}
    many["2.npz"]["obs"] //= 2
    many["5.npz"]["obs"] = many["5.npz"]["obs"][:, ::-1]
    many["12.npz"]["obs"] *= 2
    assert told(build(many)[1]) == [("brighter", "12.npz"), ("darker", "2.npz"), ("upside_down", "5.npz")]


@pytest.mark.parametrize(
    ("folder", "text", "is_warned"), [("night", None, False), ("day", "night", False), ("day/2020-04-03", None, True)]
)
def test_three_dark_recordings_are_a_fault_unless_they_are_a_named_task(build, folder, text, is_warned):
    recordings = {f"{folder if seed < 3 else 'day'}/{seed}.npz": play(seed) for seed in range(10)}
    dark = list(recordings)[:3]
    for path in dark:
        recordings[path]["obs"] //= 2
        recordings[path] |= {"task": np.array(text)} if text else {}
    assert told(build(recordings)[1]) == [("darker", path) for path in dark if is_warned]


def test_a_whole_task_that_is_upside_down_is_still_found(build):
    recordings = {f"{'ann' if seed < 3 else 'bob'}/{seed}.npz": play(seed) for seed in range(8)}
    for path in (turned := list(recordings)[:3]):
        recordings[path]["obs"] = recordings[path]["obs"][:, ::-1]
    assert told(build(recordings)[1]) == [("upside_down", path) for path in turned]


def test_recordings_with_a_folder_each_are_compared_with_each_other(build):
    recordings = {f"run{seed}/a.npz": play(seed) for seed in range(4)}
    recordings["run2/a.npz"]["obs"] //= 2
    assert told(build(recordings)[1]) == [("darker", "run2/a.npz")]


def test_two_tasks_of_vectors_in_one_folder_are_quiet(build):
    rng = np.random.default_rng(0)
    recordings = {
        f"{n}.npz": {"obs": rng.normal(5 * (n < 3), 1, (200, 3)), "actions": rng.permutation(200) % (2 if n < 3 else 3)}
        for n in range(14)
    }
    assert build(recordings)[1] == []


@pytest.mark.parametrize(("lengths", "count"), [([30] * 5, 0), ([22, 30, 40, 52, 66], 5), ([200] * 5, 5)])
def test_a_pause_of_one_length_in_every_recording_is_the_games_own(build, plays, lengths, count):
    for arrays, length in zip(plays.values(), lengths, strict=True):
        arrays["obs"][:length] = arrays["obs"][0]
    assert [each.kind for each in build(plays)[1]] == ["frozen"] * count

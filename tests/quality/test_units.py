"""Two groups of recordings in different units get a warning, whatever their shares."""

import shutil

import numpy as np
import pytest

DEGREES = 180 / np.pi


def record(project, path, seed, action=1, state=1, steps=40):
    """An arm of six joints, each of which swings about a place of its own."""
    random = np.random.default_rng(seed)
    joints = random.uniform(-1, 1, 6) + random.uniform(0.2, 1, 6) * np.sin(np.arange(steps + 1)[:, None] / 5 + seed)
    project.record_arrays(path, observations=joints[:-1] * state, actions=joints[1:] * action)


def warnings(project):
    return [each.text for each in project.merge()[1].warnings if each.code == "units_differ"]


@pytest.mark.parametrize(("old", "new"), [(1, 1), (3, 3), (1, 7), (7, 1)])
@pytest.mark.parametrize("stream", ["action", "state"])
def test_both_groups_are_named_whatever_their_shares(project, old, new, stream):
    for number in range(old + new):
        record(
            project,
            f"{'old' if number < old else 'new'}/{number}.npz",
            number,
            **{stream: DEGREES} if number < old else {},
        )
    (text,) = warnings(project)
    assert text.index("old/0.npz") < text.index(f"new/{old}.npz")
    assert ("obs_0" if stream == "state" else "action_0") in text


def test_one_joint_in_another_unit_is_enough_with_three_recordings_on_each_side(project):
    for number in range(6):
        record(project, f"{number}.npz", number, action=[1, 1, 1, 1, 1, 100 if number % 2 else 1])
    (text,) = warnings(project)
    assert ("action_5" in text, "action_4" in text) == (True, False)


def test_a_longer_a_calmer_or_a_shifted_recording_has_no_other_unit(project):
    def run(path, steps, speed=1.0, start=0.0):
        place = start + speed * np.cumsum(np.random.default_rng(steps).uniform(size=(steps, 2)), axis=0)
        project.record_arrays(path, observations=place, actions=np.zeros(steps, int))

    run("short.npz", 20)
    run("long.npz", 2000)
    run("far.npz", 21, start=1e6)
    run("calm.npz", 22, speed=0.01, start=10)
    assert warnings(project) == []


def test_an_object_that_lies_still_in_some_recordings_has_no_other_unit(project):
    for number in range(6):  # A simulator leaves each of its coordinates with noise of another size.
        record(project, f"{number}.npz", number, state=[1, 1, 1, 1e-2, 1e-4, 1e-9] if number % 2 else 1)
    assert warnings(project) == []


def test_two_lerobot_sets_that_differ_57_times_are_warned_of(project, public_data):
    shutil.copytree(public_data / "misread/lerobot-units/captures", project.captures, dirs_exist_ok=True)
    found = warnings(project)
    assert found
    assert all("old/episode-0" in each and "new/episode-0" in each and "pan" in each for each in found)

"""Real play, checked against the games' own physics: a label one step early or late would fail."""

import json

import numpy as np
import pytest


def transitions(found):
    """The positions of the samples that have a next one, and of those next ones."""
    now = np.flatnonzero(found["next_sample_id"] != -1)
    assert (found["next_sample_id"][now] == found["sample_id"][now + 1]).all()
    return now, now + 1


@pytest.mark.parametrize(
    ("path", "episodes", "labels"),
    [
        ("stable-baselines/expert_cartpole.npz", 100, [24779, 24748]),
        ("imitation/cartpole_final.npz", 57, [13568, 13396]),
        ("imitation/CartPole-v1_PPO2_300.npz", 5, [998, 1002]),
    ],
)
def test_each_cartpole_label_explains_the_next_change_of_speed(copy, columns, path, episodes, labels):
    copy(path)
    found = columns()
    assert np.bincount(found["label"]).tolist() == labels
    assert (found["obs"].shape[1:], len(set(found["episode"]))) == ((1, 4), episodes)
    now, then = transitions(found)
    assert len(now) == sum(labels) - episodes
    speed = found["obs"][:, 0, 1]
    np.testing.assert_array_equal(speed[then] > speed[now], found["label"][now] == 1)


def test_early_imitation_episodes_end_where_the_observations_break(copy, columns):
    (path,) = copy("imitation/CartPole-v1_PPO2_300.npz")
    found = columns()
    assert found["index"][found["truncated"]].tolist() == [498, 997, 1496, 1995, 1999]
    with np.load(path) as raw:
        np.testing.assert_array_equal(found["reward"], raw["rew"].ravel().astype(np.float32))


def test_each_grid_world_action_explains_the_next_move(copy, columns):
    copy("ml-agents/ExpertGridWorld.demo")
    found = columns()
    assert (found["frames"].shape, len(set(found["episode"]))) == ((39, 1, 3, 64, 84), 13)
    assert np.bincount(found["label"]).tolist() == [2, 8, 8, 10, 11]
    red, green, blue = found["frames"][:, 0].astype(float).transpose(1, 0, 2, 3)
    agent = np.array([np.argwhere(is_blue).mean(axis=0) for is_blue in blue - np.maximum(red, green) > 0.2])
    now, then = transitions(found)
    moves = agent[then] - agent[now]
    stay_up_down_left_right = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])
    assert len(now) == 26
    np.testing.assert_array_equal(np.sign(moves) * (abs(moves) > 4), stay_up_down_left_right[found["label"][now]])


def test_the_first_action_on_the_ball_explains_the_next_change_of_tilt(copy, columns):
    copy("ml-agents/test.demo")
    found = columns()
    assert (found["obs"].shape, found["action"].shape) == ((2122, 1, 8), (2122, 2))
    assert len(set(found["episode"])) == 22
    now, then = transitions(found)
    tilt = found["obs"][:, 0, 0]
    # It is 0.995 with the episodes' last steps, whose results are in no sample, and -0.13 one step late.
    assert np.corrcoef(found["action"][now, 0], tilt[then] - tilt[now])[0, 1] > 0.995


def test_a_converted_demo_pays_and_ends_on_the_step_that_reaches_the_goal(copy, columns):
    copy("ml-agents/ExpertBasic.demo")
    found = columns()
    assert (found["obs"].shape, len(set(found["episode"])), set(found["label"])) == ((72, 1, 20), 11, {2})
    place = found["obs"][:, 0].argmax(axis=1)
    now, then = transitions(found)
    assert (place[then] == place[now] + 1).all()
    reaches_goal = place == 16  # The goal is at 17 and pays 1. Each step costs 0.01.
    np.testing.assert_array_equal(found["terminated"], reaches_goal)
    np.testing.assert_allclose(found["reward"], reaches_goal - 0.01, atol=1e-6)
    assert found["truncated"].tolist() == [False] * 71 + [True]


@pytest.mark.parametrize(
    ("name", "samples", "episodes", "shapes"),
    [
        ("testhybridvis", 24, 1, {"frames": (1, 3, 84, 84), "obs": (1, 1), "action": (3,), "branches": (1,)}),
        ("RevLeft", 417, 2, {"obs": (1, 202), "action": (2,), "branches": (1,)}),
        ("testdcvis", 37, 1, {"frames": (1, 3, 84, 84), "branches": (4,)}),
        ("Expert3DBall", 548, 1, {"obs": (1, 8), "action": (2,)}),
    ],
)
def test_the_other_demos_have_their_shapes(copy, columns, name, samples, episodes, shapes):
    copy(f"ml-agents/{name}.demo")
    found = columns()
    tensors = found.keys() & {"frames", "obs", "label", "action", "branches"}
    assert {name: found[name].shape[1:] for name in tensors} == shapes
    assert (len(found["reward"]), len(set(found["episode"]))) == (samples, episodes)


def test_a_converted_demo_keeps_its_first_action(copy, columns):
    copy("ml-agents/testdcvis.demo")
    assert np.bincount(columns()["branches"][:, 0]).tolist() == [9, 15, 13]


def test_the_manifest_gives_each_sensor_its_offset(project, copy):
    copy("ml-agents/RevLeft.demo")
    sensors = json.loads((project.build() / "manifest.json").read_text())["schema"]["sensors"]
    assert [(each["offset"], each["shape"]) for each in sensors] == [(0, [42]), (42, [135]), (177, [25])]
    assert all(each["name"].encode() in (project.captures / "RevLeft.demo").read_bytes() for each in sensors)


def test_a_real_demo_that_says_0_steps_keeps_its_records_despite_stray_bytes(project, copy):
    (path,) = copy("ml-agents/test.demo")
    path.write_bytes(b"\x02\x08\x01".ljust(33, b"\0") + path.read_bytes()[33:])
    assert project.verdicts()["test.demo"].samples == 2122


def test_a_demo_of_2018_is_told_its_age(copy, rejection):
    copy("ml-agents/test_2018_legacy.demo")
    rejection("unsupported_version", "2019")


def test_an_alphacats_batch_equals_its_trainers_reading(copy, columns):
    (path,) = copy("alphacats/*.npz")
    found = columns()
    with np.load(path) as batch:
        assert len(batch) == 6
        for name, flat in batch.items():
            np.testing.assert_array_equal(found[name].reshape(40, -1), flat.reshape(40, -1))

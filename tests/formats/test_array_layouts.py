"""Each writer's layout of the same six steps, in which step t sees t and does t + 1."""

import numpy as np
import pytest

SEEN, DONE = np.arange(6.0)[:, None], np.arange(6) + 1
THIRD, FIRSTS = np.arange(6) == 2, np.arange(6) % 3 == 0
IMAGES = np.broadcast_to(np.arange(6, dtype=np.uint8)[:, None, None, None], (6, 6, 8, 3))
IMITATION = {"obs": np.insert(SEEN, [3, 6], 99, axis=0), "acts": DONE, "rews": DONE / 4, "indices": [3]}
BASELINES = {"obs": SEEN.reshape(2, 3, 1), "acs": DONE.reshape(2, 3), "rews": DONE.reshape(2, 3) / 4}
D4RL = {"observations": SEEN, "actions": DONE, "rewards": DONE / 4}
LAYOUTS = {
    "stable-baselines": ({"obs": SEEN, "actions": DONE[:, None], "rewards": DONE / 4, "episode_starts": FIRSTS}, []),
    # Opening these infos would refuse the file, for `range`.
    "imitation": (IMITATION | {"infos": np.array([{"a": range(3)}] * 6), "terminal": [False, True]}, [5]),
    "early imitation": ({"obs_old": SEEN, "act": DONE, "rew": DONE / 4, "obs_new": SEEN + 1 + THIRD[:, None]}, []),
    "terminals": (D4RL | {"terminals": THIRD}, [2]),
    "timeouts": (D4RL | {"timeouts": THIRD}, []),
    "done at a time limit": (D4RL | {"dones": np.roll(FIRSTS, -1), "timeouts": THIRD}, [5]),
    "baselines": (BASELINES, []),
    "baselines in Fortran order": ({name: np.asfortranarray(each) for name, each in BASELINES.items()}, []),
}
NAMES = {"observations": "seen", "actions": "did", "rewards": "score", "terminals": "dead"}
OWN = {"seen": SEEN, "did": DONE, "score": DONE / 4, "dead": THIRD}


def assert_two_episodes(found, terminated):
    assert found["obs"].ravel().tolist() == [0, 1, 2, 3, 4, 5]
    assert found["label"].tolist() == (found["reward"] * 4).tolist() == [1, 2, 3, 4, 5, 6]
    assert found["episode"].tolist() == [0, 0, 0, 1, 1, 1]
    assert np.flatnonzero(found["terminated"]).tolist() == terminated
    assert set(np.flatnonzero(found["truncated"])) == {2, 5} - set(terminated)
    ids = found["sample_id"].tolist()
    assert found["next_sample_id"].tolist() == [*ids[1:3], -1, *ids[4:], -1]


@pytest.mark.parametrize("writer", LAYOUTS)
def test_every_layout_gives_the_same_steps(project, columns, writer):
    members, terminated = LAYOUTS[writer]
    project.record_arrays("a.npz", **members)
    assert_two_episodes(columns(), terminated)


def test_an_unknown_layout_lists_its_members_and_is_read_once_they_are_named(project, rejection, columns):
    project.record_arrays("a.npz", **OWN)
    rejection(
        "unnamed_roles",
        "seen (6, 1) float64, did (6,) int64",
        '`arrays.observations = ["seen"]` `arrays.actions = ["did"',
    )
    assert_two_episodes(columns(arrays=NAMES), [2])


def test_a_misspelt_member_is_not_passed_over(project, rejection):
    project.record_arrays("a.npz", **OWN)
    rejection("missing_member", "scor,", "arrays.rewards", arrays=NAMES | {"rewards": "scor"})


def test_one_imitation_episode_has_no_indices(project, columns):
    project.record_arrays("a.npz", obs=SEEN, acts=DONE[:5], indices=np.zeros(0))
    assert columns()["label"].tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("indices", [[2, 4], [6], [-1]])
def test_indices_that_do_not_fit_are_named(project, rejection, indices):
    project.record_arrays("a.npz", **IMITATION | {"indices": indices})
    rejection("bad_episode_ends", "indices", "acts (6,)")


@pytest.mark.parametrize(
    ("members", "seen", "terminated"),
    [
        ({"action": np.arange(6), "done": np.arange(6) == 5, "discount": np.arange(6) % 5 > 0}, [0, 1, 2, 3, 4], [4]),
        ({"action": np.eye(6) * (np.arange(6) > 0), "discount": np.ones(6)}, [0, 1, 2, 3, 4], []),
        ({"action": np.eye(6) * ~FIRSTS, "discount": 1.0 - THIRD, "is_first": FIRSTS}, [0, 1, 3, 4], [1]),
    ],
)
def test_a_dreamer_v2_or_crafter_frame_takes_the_action_of_the_next_row(project, columns, members, seen, terminated):
    project.record_arrays("a.npz", image=IMAGES, reward=np.arange(6) / 4, **members)
    found = columns(dtype="float64")
    assert (found["frames"][:, 0, 0, 0, 0] * 255).round().tolist() == seen
    assert found["label"].tolist() == (found["reward"] * 4).tolist() == [step + 1 for step in seen]
    assert found["index"][found["terminated"]].tolist() == terminated


def test_continuous_dreamer_actions_are_not_taken_for_one_hot(project, columns):
    project.record_arrays("a.npz", image=IMAGES, action=[[0, 0], *[[0.25, 0.75]] * 5], discount=np.ones(6))
    assert columns()["action"].tolist() == [[0.25, 0.75]] * 5

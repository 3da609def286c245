import numpy as np
import pytest

ROWS = 400


def slow_play(seed):
    """A wave that answers to its keys two steps later, and too faintly for one recording to show when."""
    rng = np.random.default_rng(seed)
    actions = np.repeat(rng.permuted(np.tile([0, 1, 2], (ROWS, 1)), axis=1), rng.integers(1, 4, 3 * ROWS))[:ROWS]
    speeds = np.roll(np.array([0, -1.0, 1.0])[actions], 3) + rng.normal(0, 1.1, ROWS)
    return {"obs": np.cumsum(speeds)[:, None], "actions": actions}


@pytest.fixture
def slow_plays():
    return {f"day/{seed}.npz": slow_play(seed) for seed in range(6)}


def test_a_delay_that_all_recordings_share_is_no_finding(build, slow_plays):
    assert build(slow_plays)[1] == []


@pytest.mark.parametrize(("late", "words"), [(2, "2 steps late"), (-1, "1 step early")])
def test_a_faint_lag_shows_beside_the_other_recordings(build, slow_plays, late, words):
    slow_plays["day/3.npz"]["actions"] = np.roll(slow_plays["day/3.npz"]["actions"], late)
    (finding,) = build(slow_plays)[1]
    assert (finding.kind, finding.recording) == ("action_lag", "day/3.npz")
    assert finding.evidence.startswith(f"the actions are {words} beside the other recordings'")


def test_faint_reversed_controls_show_beside_the_other_recordings(build, slow_plays):
    slow_plays["day/3.npz"]["actions"] = -slow_plays["day/3.npz"]["actions"] % 3
    assert [(each.kind, each.recording) for each in build(slow_plays)[1]] == [("label_meaning", "day/3.npz")]


@pytest.mark.parametrize(("keys", "frozen"), [([1], False), ([1, 2], True)])
def test_a_game_that_often_waits_is_frozen_only_if_several_keys_get_no_answer(build, keys, frozen):
    rng = np.random.default_rng(0)
    steps, actions = rng.normal(size=(300, 3)), rng.integers(3, size=300)
    steps[np.arange(300) % 20 < 8] = 0
    steps[100:128] = 0
    actions[98:130] = np.resize(keys, 32)
    kinds = {each.kind for each in build({"a.npz": {"obs": steps.cumsum(axis=0), "actions": actions}})[1]}
    assert kinds - {"stuck_key", "dead_key"} == ({"frozen"} if frozen else set())

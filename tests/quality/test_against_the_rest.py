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


def flown(seed):
    """Two sticks, each of which moves one entry. Both are pushed to their stops."""
    rng = np.random.default_rng(seed)
    actions = rng.normal(0, 0.7, (ROWS, 2)).clip(-1, 1).astype(np.float32)
    speeds = np.roll(actions, 1, axis=0) + rng.normal(0, 0.3, (ROWS, 2))
    return {"obs": speeds.cumsum(axis=0), "actions": actions, "action_names": np.array(["roll", "pitch"])}


@pytest.mark.parametrize(
    ("change", "evidence"),
    [
        (lambda a: a * [1, -1], ["pitch does here the opposite of what it does elsewhere."]),
        (lambda a: a[:, ::-1], ["roll does here what pitch does elsewhere."]),
        (lambda a: a * [1.5, 1], ["roll runs from -1.5 to 1.5 here, and from -1 to 1 elsewhere."]),
        (lambda a: a.clip([-0.05, -1], 1), []),
    ],
    ids=["negated", "exchanged", "past its stops", "pushed one way only"],
)
def test_one_recordings_control_is_blamed_by_name_among_several_days(build, change, evidence):
    recordings = {f"2020-04-0{1 + seed // 3}/{seed}.npz": flown(seed) for seed in range(6)}
    odd = recordings["2020-04-02/4.npz"]
    odd["actions"] = change(odd["actions"]).astype(np.float32)
    assert [(each.recording, each.evidence) for each in build(recordings)[1]] == [
        ("2020-04-02/4.npz", each) for each in evidence
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("what", "kinds"), [("grain", ["frozen"]), ("a far figure", [])])
def test_a_still_picture_is_frozen_under_grain_but_not_while_something_small_moves(build, what, kinds):
    rng = np.random.default_rng(0)
    frames = rng.integers(40, 200, (200, 16, 16, 1)).repeat(2, axis=1).repeat(2, axis=2)
    frames[60:120] = frames[60]
    if what == "grain":
        frames[60:120] += rng.integers(-2, 3, (60, 32, 32, 1))
    else:
        frames[np.arange(60, 120), 10 + np.arange(60) // 32, np.arange(60) % 32] += 30
    found = build({"a.npz": {"obs": frames.astype(np.uint8), "actions": np.arange(200) % 2}})[1]
    assert [each.kind for each in found] == kinds

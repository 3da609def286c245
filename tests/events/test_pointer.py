"""The mouse's movement, from the positions of a pointer that a game may take over."""

import numpy as np
import pytest

from events.playing import CONTROLS, KEYS, Event, as_json_lines, play, pynput, right_reading, unix
from playmill.config.settings import EventSettings
from playmill.formats.screen.pointer import Moves, Pointer
from playmill.model.errors import RecordingError

PLAY = play()
CENTRE = 960 + 540j


def locked(events, warps):
    """Positions as a game gives them that puts the pointer back, whenever `warps` says so for its distance."""
    rows, x, y = [], 0, 0
    for ms, _, _, dx, dy in events:
        x, y = x + dx, y + dy
        rows.append({"time": unix(ms), "type": "move", "x": 640 + x, "y": 360 + y})
        if (jump := warps(x)) is not False:
            rows += [rows[-1] | {"x": 640, "y": 360}] * bool(jump)
            x = y = 0
    return {"play.jsonl": as_json_lines(rows)}


@pytest.mark.parametrize("warps", [lambda x: True, lambda x: abs(x) > 10, lambda x: abs(x) > 200])
def test_a_warp_of_the_pointer_is_no_movement(record, read, warps):
    events = [each for each in PLAY if each.what == "move"]
    record(locked(events, warps))
    np.testing.assert_array_equal(read().actions, right_reading(events, names=CONTROLS[6:]))


def test_steps_in_which_the_pointer_is_stuck_at_an_edge_are_left_out(record, read):
    events = [Event(ms, "move", "", 7 if ms // 500 % 2 else -7, ms % 3 - 1) for ms in range(-100, 4100, 10)]
    rows, x, lost = [], 100, set()
    for row, (ms, _, _, dx, _) in zip(pynput(events), events, strict=True):
        lost |= set() if 0 < x + dx < 200 else {ms // 50}
        x = min(max(x + dx, 0), 200)
        rows.append(row | {"x": x})
    record({"play.jsonl": as_json_lines(rows)})
    found, expected = read(), right_reading(events, names=CONTROLS[6:])
    assert (found.left_out, found.warnings) == (sorted(lost & set(range(80))), ["steps_left_out"])
    np.testing.assert_array_equal(*(np.delete(each, found.left_out, 0) for each in (found.actions, expected)))


def test_a_pointer_that_is_warped_unseen_is_refused(record, read):
    events = [each for seed in (0, 1) for each in play(seed) if each.what == "move"]
    record(locked(sorted(events), lambda x: None))
    assert read().code == "locked_pointer"


def hand(seconds, hz, seed=0):
    """Returns the times and the moves of a smooth hand, which turns at about 1,000 counts a second."""
    rng, count = np.random.default_rng(seed), seconds * hz
    across, down = (np.convolve(rng.normal(0, 1, count), np.hanning(hz // 4), "same") for _ in range(2))
    path = np.cumsum(across / across.std() * 1000 + 1j * down / down.std() * 300) / hz
    moves = np.diff(np.round(path), prepend=0)  # A mouse carries its fractions over to the next report.
    return np.arange(count)[moves != 0] / hz, moves[moves != 0]


def pointer(times, places):
    return Pointer(lambda: [Moves(times, places)], is_order_known=True)


@pytest.mark.parametrize("hz", [125, 1000])
def test_a_smooth_hand_is_refused_only_if_its_pointer_is_held(hz):
    times, moves = hand(40, hz)
    assert not len(pointer(times, CENTRE + np.cumsum(moves)).blind_stretches().starts)
    with pytest.raises(RecordingError) as refusal:
        pointer(times, CENTRE + moves).blind_stretches()
    assert refusal.value.code == "locked_pointer"


def test_a_pointer_that_is_held_between_long_menus_loses_those_steps():
    times, moves = hand(100, 125)
    is_held = (times >= 40) & (times < 60)
    blind = pointer(times, np.where(is_held, CENTRE + moves, np.cumsum(moves) - 10**4)).blind_stretches()
    assert np.flatnonzero(blind.in_steps(np.arange(101))).tolist() == list(range(39, 61))


def test_small_warps_among_many_moves_are_no_movement():
    """A mouse reports 1,000 times a second, and the game puts the pointer back 60 times."""
    times, moves = hand(20, 1000)
    frames = np.split(np.arange(len(times)), np.flatnonzero(np.diff(np.floor(times * 60))) + 1)
    places = np.concatenate([np.append(CENTRE + np.cumsum(moves[own]), CENTRE) for own in frames])
    seen = pointer(np.concatenate([times[[*own, own[-1]]] for own in frames]), places)
    travel = sum(np.abs(steps.real).sum() for _, steps in seen.movement())
    assert travel == pytest.approx(np.abs(moves.real).sum(), rel=0.01)
    assert not len(seen.blind_stretches().starts)


@pytest.mark.parametrize(
    ("of_mouse", "names"),
    [
        ([Event(-900, "move")], KEYS),
        ([Event(500, "down", "mouse_left"), Event(600, "up", "mouse_left")], CONTROLS),
        ([Event(500, "wheel", "", 1)], CONTROLS),
        ([Event(ms, "move", "", 3, 1) for ms in (500, 1500)], CONTROLS),
    ],
)
def test_init_leaves_out_a_mouse_that_play_does_not_use(record, cli, of_mouse, names):
    events = sorted([*(each for each in PLAY if each.name in KEYS), *of_mouse])
    record({"play.jsonl": as_json_lines(pynput(events))})
    assert cli("init", "--json").answer["fitted"].get("events.mouse") is (False if names == KEYS else None)


def test_without_the_mouse_the_keys_stay_as_they_are(record, read):
    record({"play.jsonl": as_json_lines(pynput(PLAY))})
    reading = read(events={"mouse": False})
    assert reading.names == KEYS
    np.testing.assert_array_equal(reading.actions, right_reading(PLAY, names=KEYS))


def test_the_mouse_setting_renames_no_session_unless_it_is_set():
    assert ["mouse" in EventSettings(**given).model_dump() for given in ({}, {"mouse": False})] == [False, True]

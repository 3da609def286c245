"""Finds the clock of small drawn games, whose pictures follow the controls by a formula."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from playmill.timed.controls import Amounts, Axis, Controls, Spans
from playmill.timed.motion import FEATURES, GRID, Meter, measure
from playmill.timed.onset import first_effect
from playmill.timed.search import Place, best_place
from playmill.timed.signals import Inputs, Pictures
from playmill.timed.sync import LATENCY, Motion, find_clock
from playmill.timed.tracking import Line

EPOCH, HZ, SECONDS = 1_798_000_000.0, 100, 40
TIMES = np.arange(SECONDS * 20) / 20


def pushes(seed, seconds=SECONDS):
    """Returns a push of uneven strength and length, with rests, for each hundredth of a second."""
    rng = np.random.default_rng(seed)
    count = seconds * 5
    return np.repeat(rng.normal(0, 1, count) * (rng.random(count) < 0.7), rng.integers(8, 50, count))[: seconds * HZ]


def log(push, device="mouse", start=EPOCH, speed=1.0):
    times = start + np.arange(len(push) + 1) * speed / HZ
    if device == "mouse":
        streams = {"mouse_dx": Amounts(lambda: [(times[:-1] + 0.5 / HZ, push * 9)])}
    elif device == "pad":
        streams = {"pad_left_x": Axis(times[:-1], push / 4)}
    else:
        edges = {key: np.diff(push * sign > 0, prepend=0, append=0) for key, sign in (("left", -1), ("right", 1))}
        streams = {key: Spans(times[each > 0], times[each < 0]) for key, each in edges.items()}
    return Controls(streams, times[0], times[-1])


def travel(push):
    return np.interp(TIMES - LATENCY, np.arange(len(push) + 1) / HZ, np.append(0, np.cumsum(push)))


def watch(frames, times=TIMES):
    motion, meter = Motion(), Meter()
    for frame, time in zip(frames, times, strict=True):
        meter.add(frame, time)
    motion.extend(*meter.take())
    return motion


def panned(push):
    scenery = np.random.default_rng(0).integers(0, 256, (12, 200, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    return np.stack([scenery.take(round(x) + np.arange(64), 1, mode="wrap") for x in travel(push) * 0.6])


@cache
def panning():
    return watch(panned(pushes(1)))


class Part(Motion):
    """Some frames of the panning video, with other times, so that it is measured only once."""

    def __init__(self, frames, times=None):
        self.rows = panning().features(0, len(TIMES))[frames]
        self.given = np.arange(len(self.rows)) / 20 if times is None else times

    times = property(lambda self: self.given)

    def features(self, start, stop):
        return self.rows[start:stop]


def assert_found(match, start, speed=1.0, seconds=SECONDS):
    assert (match.is_sure, match.can_tell) == (True, True)
    assert 0.5 <= match.confidence <= 1
    ends = np.array([0, seconds])
    assert match.clock.on_log(ends * match.speed) == pytest.approx(start + ends * speed, rel=0, abs=0.03)


def assert_refused(match):
    assert (match.is_sure, match.can_tell) == (False, True)
    assert match.confidence < 0.5


@pytest.mark.parametrize("device", ["mouse", "pad"])
def test_a_log_that_starts_a_minute_early_is_placed_with_no_drift(device):
    match = find_clock(panning(), log(np.append(pushes(2, 60), pushes(1)), device))
    assert_found(match, EPOCH + 60)
    assert (match.clock.drift, match.speed, match.followed) == (pytest.approx(0, abs=2e-4), 1, (0, np.inf))


def test_keys_that_move_a_small_sprite_among_others_are_placed():
    frames = np.zeros((len(TIMES), 48, 64, 3), np.uint8)
    for row, colour, push in ((4, 0, pushes(7)), (20, 1, pushes(8)), (36, 2, pushes(1))):
        for frame, x in zip(frames, travel(np.sign(push)) * 0.2, strict=True):
            frame[row : row + 4, (round(x) + np.arange(4)) % 64, colour] = 255
    assert_found(find_clock(watch(frames), log(pushes(1), "keys", EPOCH + 0.013)), EPOCH + 0.013)


def test_the_first_effect_of_a_key_is_timed_from_a_later_one():
    held = np.sign(pushes(1))
    frames = panned(np.roll(held, 30)) // 2  # The view turns after 0.3 s, but a white figure moves at once.
    for frame, x in zip(frames, travel(held) * 0.2, strict=True):
        frame[20:24, (round(x) + np.arange(4)) % 64] = 255
    pictures, controls = Pictures(watch(frames)), log(held, "keys")
    inputs = Inputs(controls, controls.start, controls.stop, pictures.step)
    onset = first_effect(pictures, inputs, Line(EPOCH - LATENCY - 0.3, 1))
    assert onset.seconds == pytest.approx(0.3, abs=0.02)


def test_a_log_that_starts_late_and_drifts_is_placed():
    match = find_clock(panning(), log(pushes(1)[7 * HZ :], speed=1.0015))
    assert_found(match, EPOCH - 7 * 1.0015, 1.0015)
    assert (match.clock.drift, match.speed) == (pytest.approx(0.0015, rel=0.6), 1)


@pytest.mark.parametrize("hints", [(EPOCH + 301,), (EPOCH - 7200, EPOCH + 100)])
def test_a_short_video_is_found_in_a_long_log_whatever_the_hint(hints):
    match = find_clock(Part(slice(300)), log(np.append(pushes(2, 300), pushes(1))), hints)
    assert_found(match, EPOCH + 300, seconds=15)


@pytest.mark.parametrize("speed", [1.5, 20 / 17.3])
def test_a_false_frame_rate_is_reported_as_a_speed(speed):
    match = find_clock(panning(), log(np.append(np.zeros(2 * HZ), pushes(1)), speed=speed))
    assert (match.is_sure, match.clock.drift, match.speed) == (True, 0, pytest.approx(speed, rel=0.002))
    assert match.clock.video_start == pytest.approx(EPOCH + 2 * speed, rel=0, abs=0.05)


def test_another_sessions_log_is_refused_even_with_a_hint():
    assert_refused(find_clock(panning(), log(pushes(2)), (EPOCH,)))


def test_a_place_with_the_same_controls_is_a_rival_though_the_rough_search_missed_it():
    pictures, controls = Pictures(panning()), log(np.tile(pushes(1), 2))
    inputs, (features,) = Inputs(controls, controls.start, controls.stop, pictures.step), pictures.sample.values()
    best, rival = best_place(features, inputs, pictures.step, [Place(EPOCH - LATENCY, 5), Place(EPOCH + 13, 5)])
    assert rival == pytest.approx(best.score, rel=0.1)


def test_play_that_repeats_itself_is_refused():
    loop = np.resize(pushes(1, 4), SECONDS * HZ)
    assert not find_clock(watch(panned(loop)[:400], TIMES[:400]), log(loop), (EPOCH,)).is_sure


@pytest.mark.parametrize(("at", "lost"), [(120, 60), (400, 4), (660, 20)])
def test_a_video_that_was_paused_is_refused(at, lost):
    assert_refused(find_clock(Part(np.r_[:at, at + lost : len(TIMES)]), log(pushes(1))))


@pytest.mark.parametrize("at", [50, 710])
def test_an_end_across_a_pause_is_left_out(at):
    match = find_clock(Part(np.r_[:at, at + 40 : len(TIMES)]), log(pushes(1)))
    first, last = match.followed
    if at < 400:
        assert_found(match, EPOCH + 2)
        assert (at / 20 <= first < at / 20 + 4, last) == (True, np.inf)
    else:
        assert_found(match, EPOCH)
        assert (first, at / 20 - 4 < last <= at / 20) == (0, True)


def test_a_frame_rate_that_wanders_is_refused():
    assert_refused(find_clock(Part(slice(None), TIMES + 0.15 * np.sin(TIMES / 4)), log(pushes(1))))


def test_a_menu_does_not_spoil_a_match():
    motion = Part(np.arange(len(TIMES)))
    motion.rows[300:500] = 0
    assert_found(find_clock(motion, log(pushes(1))), EPOCH)


def test_stretches_that_are_left_out_are_ignored():
    push = pushes(1)
    push[30 * HZ :] = push[28 * HZ : 38 * HZ].copy()
    assert_refused(find_clock(panning(), log(push)))
    away = {"the game lacked the focus": Spans(np.array([EPOCH + 30]), np.array([np.inf]))}
    assert_found(find_clock(panning(), replace(log(push), left_out=away)), EPOCH)


@pytest.mark.parametrize("picture", ["still", "noise", "flicker", "counter"])
def test_pictures_in_which_nothing_travels_cannot_tell(picture):
    rng, numbers = np.random.default_rng(0), np.arange(240)
    tiles = rng.integers(0, 256, (240, 6, 8, 3), np.uint8).repeat(4, 1).repeat(4, 2)
    shown = {"still": numbers * 0, "noise": numbers, "flicker": numbers % 2, "counter": numbers % 10}[picture]
    match = find_clock(watch(tiles[shown], TIMES[:240]), log(pushes(1)))
    assert (match.is_sure, match.can_tell) == (False, False)


def test_too_little_to_compare_cannot_tell():
    idle, stray = log(np.zeros(SECONDS * HZ)), replace(log(pushes(1)), start=0.5)
    for motion, controls in ((Motion(), log(pushes(1))), (Part(slice(40)), log(pushes(1))), (panning(), idle)):
        assert find_clock(motion, controls)[:4] == (None, 0, False, False)
    assert not find_clock(panning(), stray).is_sure


def test_a_video_of_a_few_slow_frames_is_unsure():
    assert not find_clock(watch(panned(pushes(1))[:100:4], TIMES[:100:4]), log(pushes(1))).is_sure


def test_motion_is_the_same_in_any_blocks_and_at_any_size():
    frames, motion, meter = panned(pushes(1))[:6], Motion(), Meter()
    for first, stop, scale in ((0, 1, 1), (1, 4, 4), (4, 6, 2)):
        for number in range(first, stop):
            meter.add(frames[number].repeat(scale, 0).repeat(scale, 1), TIMES[number])
        motion.extend(*meter.take())
    assert np.array_equal(motion.features(0, 6), panning().features(0, 6))
    assert np.array_equal(panning().features(500, 530), panning().features(0, len(TIMES))[500:530])


def test_rows_that_are_measured_apart_make_the_same_motion():
    frames, motion = panned(pushes(1)), Motion()
    motion.extend(np.zeros((1, FEATURES), np.int8), TIMES[:1])
    for part in (slice(0, 1), slice(0, 700), slice(699, None)):
        motion.extend(measure(frames[part], TIMES[part]), TIMES[part][1:])
    assert np.array_equal(motion.times, TIMES)
    assert np.array_equal(motion.features(0, len(TIMES)), panning().features(0, len(TIMES)))


def test_a_shift_is_measured_in_pixels_unless_it_follows_a_long_gap():
    picture = np.random.default_rng(0).integers(0, 256, (*GRID, 3), np.uint8)
    frames = np.stack([np.roll(picture, 6 * count, 1) for count in range(3)])
    soon, late = measure(frames, np.array([0, 0.05, 1]))
    assert np.sinh(soon[:3] / 8) == pytest.approx([6, 6, 0], abs=0.4)
    assert not late.any()

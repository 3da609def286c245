"""The audits that go by a model of the controls' effects, fitted to the other recordings."""

import numpy as np
import pytest

from playmill.quality.judging import Case
from playmill.timed.thumbnail_motion import motion_between
from quality.conftest import play

ROWS = 300


def driven(seed, rows=ROWS):
    """A point that four keys push, each in its own direction, as classes 1 to 4."""
    rng = np.random.default_rng(seed)
    actions = np.repeat(rng.permuted(np.tile(np.arange(5), (rows, 1)), axis=1), rng.integers(2, 5, 5 * rows))[:rows]
    pushes = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])[np.roll(actions, 1)]
    return {"obs": (pushes + rng.normal(0, 0.3, pushes.shape)).cumsum(axis=0), "actions": actions}


def told(findings):
    return sorted((each.kind, each.recording) for each in findings)


@pytest.mark.parametrize(("is_shown", "expected"), [(True, [("dead_key", "2.npz")]), (False, [])])
def test_a_gap_twice_the_usual_is_a_dead_key_only_if_the_motion_shows_the_key(build, is_shown, expected):
    recordings = {f"{seed}.npz": driven(seed) for seed in range(5)}
    bad = recordings["2.npz"]
    lost = 100 + np.flatnonzero(bad["actions"][100:140] == 3)
    bad["actions"][lost] = 0
    if not is_shown:  # The player really left it alone.
        bad["obs"][:, 1] -= np.isin(np.arange(ROWS), lost + 1).cumsum()
    assert told(build(recordings)[1]) == expected


def test_a_dead_key_is_found_late_in_a_long_recording(build):
    recordings = {f"{seed}.npz": driven(seed, 3000) for seed in range(3)}
    part = recordings["1.npz"]["actions"][2500:2545]
    part[part == 1] = 0
    (finding,) = build(recordings)[1]
    assert (finding.kind, finding.recording) == ("dead_key", "1.npz")
    assert finding.start <= 2500 < 2545 <= finding.stop


def test_two_mirrored_recordings_of_six_do_not_get_the_sound_ones_blamed(build):
    recordings = {f"{seed}.npz": driven(seed) for seed in range(6)}
    for path in ("1.npz", "4.npz"):
        recordings[path]["actions"] = np.array([0, 2, 1, 3, 4])[recordings[path]["actions"]]
    assert told(build(recordings)[1]) == [("label_meaning", "1.npz"), ("label_meaning", "4.npz")]


def test_a_new_recording_is_judged_without_reading_all_the_old_ones_again(build, monkeypatch):
    build({f"a/{seed}.npz": driven(seed, 1000) for seed in range(16)})
    read, paths = Case.steps, []
    monkeypatch.setattr(Case, "steps", lambda case: paths.append(case.profile.path) or read(case))
    assert build(seed=1)[1] == paths == []
    late = driven(99, 1000)
    late["actions"] = np.roll(late["actions"], 1)
    assert [(each.recording, each.lag) for each in build({"b/new.npz": late})[1]] == [("b/new.npz", 1)]
    assert len(paths) == 7  # The new one, and those that the model is learnt from.


@pytest.mark.parametrize("size", [0, 1e-30, 1e37])
def test_extreme_numbers_give_no_finding_about_the_actions(build, size):
    rng = np.random.default_rng(0)
    recordings = {
        f"{n}.npz": {name: (size * rng.uniform(-3, 3, (100, 2)) + n * (not size)) for name in ("obs", "actions")}
        for n in range(4)
    }
    assert not {each.kind for each in build(recordings)[1]} & {"action_lag", "label_meaning"}


@pytest.mark.parametrize(("gain", "rows", "kinds"), [(1.15, slice(None), ["brighter"]), (2, slice(5, None), [])])
def test_light_is_a_fault_if_it_changes_the_whole_picture_and_not_only_the_scene(build, gain, rows, kinds):
    recordings = {f"{seed}.npz": play(seed) for seed in range(5)}
    frames = recordings["3.npz"]["obs"]
    frames[:, rows] = (frames[:, rows] * float(gain)).clip(0, 255)
    assert [each.kind for each in build(recordings)[1]] == kinds


@pytest.mark.parametrize(
    ("pauses", "frozen"),
    [
        ([(50, 21), (90, 19)], []),
        ([(50, 40), (175, 25)], ["0.npz"]),
        ([(50, 30), (90, 60)], ["0.npz", "1.npz"]),
    ],
    ids=["like one too short to report", "cut short by the end", "unlike"],
)
def test_a_pause_that_another_recording_has_is_the_games_own(build, pauses, frozen):
    recordings = {f"{seed}.npz": play(seed) for seed in range(5)}
    for arrays, (start, length) in zip(recordings.values(), pauses, strict=False):
        arrays["obs"][start : start + length] = arrays["obs"][start]
    assert told(build(recordings)[1]) == [("frozen", path) for path in frozen]


def test_a_sprite_that_moves_within_a_cell_gives_flow_of_opposite_signs_each_way():
    def picture(place):
        cells = np.zeros((1, 16, 16, 3), np.float32)
        cells[0, 4, :, 0] = np.maximum(0, 1 - abs(np.arange(16) - place))
        return cells

    right, left = (motion_between(picture(a), picture(b), picture(-9)[0]) for a, b in [(7.2, 7.5), (7.5, 7.2)])
    # Red's sideways flow in row 4: the changes -0.3 and 0.3, times half the neighbours' mean cover of 0.35 and -0.65.
    assert right[0, 4] == pytest.approx(-0.3 * 0.35 / 2 - 0.3 * 0.65 / 2)
    assert left[0, 4] == pytest.approx(-right[0, 4])

"""Finds dropped frames, and step rates unlike those of the rest, from the recorded times."""

from collections.abc import Iterator, Sequence

import numpy as np

from playmill.quality.finding import CUT_THESE_ROWS, Finding
from playmill.quality.peers import FEWEST_TO_COMPARE, far_from_the_rest
from playmill.quality.profile import Loss, Profile
from playmill.sessions.view import SHORTEST_STRETCH
from playmill.tables.columns import Array

_FEWEST_STEPS = 10
_MOSTLY_FORWARD = 0.9
_LATE, _JITTERS = 1.6, 2  # A step is late past this many usual steps, plus this many times the clock's jitter.
_CATCH_UP_ROWS = 3
_FEWEST_LOST = 3
_DENSE, _OFTEN = 0.15, 0.02  # The share of a stretch's frames that are lost, and of a recording's.
_MOST_STRETCHES = 5
_VARIABLE = 0.25  # The share of a video's rows that its uneven stretches span, past which its rate is variable.
_FAR_MORE = 2
_OTHER_RATE = np.log(1.1)


def pace_of(times: Array, episodes: Array, *, is_video: bool = False) -> tuple[float | None, list[Loss]]:
    """Returns the usual seconds from row to row, and (start, stop, frames lost) for each stretch that lost frames.

    `times` and `episodes` have a value for each row. With too few rows or too coarse a clock, it returns (None, []).
    So it does for a video whose frames come unevenly in much of it: screen recorders vary the rate by design.
    """
    steps = np.diff(times)
    rows = np.flatnonzero((np.diff(episodes) == 0) & np.isfinite(steps))
    # An episode's last observation may have been given the time of its last action.
    rows = rows[(steps[rows] != 0) | (np.diff(episodes, append=-1)[rows + 1] == 0)]
    steps = steps[rows]
    if len(steps) < _FEWEST_STEPS or (steps > 0).mean() < _MOSTLY_FORWARD:
        return None, []
    # A lost frame only makes a step longer, so the short steps show how much the clock jitters.
    short, usual = np.quantile(steps, [0.05, 0.4], method="lower")
    is_late = steps > _LATE * usual + _JITTERS * (usual - short)
    usual = steps[~is_late].mean()
    if not 0 < usual < np.inf:
        return None, []
    late = np.flatnonzero(is_late)
    # A frame that was only stamped late is followed by short steps, which make up for it.
    early = np.append(0, np.cumsum(np.where(steps < usual / 2, 1 - steps / usual, 0)))
    made_up = early[np.minimum(late + 1 + _CATCH_UP_ROWS, len(steps))] - early[late + 1]
    lost = np.nan_to_num(np.rint(steps[late] / usual - 1 - made_up), posinf=0).clip(0, 1 << 31).astype(np.int64)
    losses = _losses(rows[late[lost > 0]], lost[lost > 0], len(times))
    has_variable_rate = is_video and sum(stop - start for start, stop, _ in losses) > _VARIABLE * len(times)
    return (None, []) if has_variable_rate else (float(usual), losses)


def _losses(rows: Array, lost: Array, count: int) -> list[Loss]:
    """Groups dropped frames into (start, stop, frames lost). `lost[i]` frames are missing after the row `rows[i]`.

    It returns only the dense bursts. If those are many, or scattered losses are a notable share of the recording's
    `count` rows, it returns one stretch that spans them all.
    """
    if not len(rows):
        return []
    firsts = np.flatnonzero(np.diff(rows, prepend=-np.inf) > SHORTEST_STRETCH)
    starts, stops = rows[firsts], np.maximum.reduceat(rows, firsts) + 2
    totals = np.add.reduceat(lost, firsts)
    is_dense = (totals >= _FEWEST_LOST) & _is_dense(stops - starts, totals)
    if is_dense.sum() > _MOST_STRETCHES or totals[~is_dense].sum() >= max(_FEWEST_LOST, _OFTEN * count):
        return [(int(starts[0]), int(stops[-1]), int(totals.sum()))]
    return [(start, stop, total) for start, stop, total in np.transpose([starts, stops, totals])[is_dense].tolist()]


def _is_dense(rows: Array | int, lost: Array | int) -> Array:
    return np.asarray(lost >= _DENSE * (rows + lost))


def dropped_frame_findings(scene: Sequence[Profile]) -> Iterator[Finding]:
    """Reports bursts of dropped frames. Scattered drops are reported only if far worse than in most recordings."""
    timed = [each for each in scene if each.step_seconds]
    shares = [sum(lost for _, _, lost in each.losses) / each.rows for each in timed]
    usual = np.median(shares) if len(timed) >= FEWEST_TO_COMPARE else 0
    for recording, share in zip(timed, shares, strict=True):
        for start, stop, lost in recording.losses:
            evidence = f"about {lost} frames are missing, by the recorded time, at {_rate(recording):.3g} a second."
            if _is_dense(stop - start, lost):
                yield recording.finding("dropped_frames", evidence, f"{CUT_THESE_ROWS}.", rows=(start, stop))
            elif share > _FAR_MORE * usual:
                remedy = f"{CUT_THESE_ROWS} if timing matters, and record at a rate that the machine can keep."
                yield recording.finding("dropped_frames", evidence, remedy, rows=(start, stop))


def rate_findings(scene: Sequence[Profile]) -> Iterator[Finding]:
    timed = [each for each in scene if each.step_seconds]
    rates = np.array(list(map(_rate, timed)))
    for number in np.flatnonzero(far_from_the_rest(np.log(rates), _OTHER_RATE)).tolist() if timed else ():
        evidence = f"it has {rates[number]:.3g} steps a second, and the other recordings have {np.median(rates):.3g}."
        yield timed[number].finding("other_rate", evidence, "Record at one rate, and exclude it.")


def _rate(recording: Profile) -> float:
    return 1 / (recording.step_seconds or np.inf)

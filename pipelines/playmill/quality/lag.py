"""Finds the shift at which the actions best explain the change in the observations."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from playmill.config.clocks import lag_as_lines
from playmill.config.settings import Timing
from playmill.model.errors import counted, inline
from playmill.quality.cross_correlation import Lagged
from playmill.quality.finding import Finding
from playmill.quality.profile import Profile
from playmill.tables.columns import Array

SHIFTS = range(-3, 5)
"""The offsets to try, action's row minus observation's. 0 is `action_timing=same`, and 1 is `previous`."""
MOST_ROWS = 3000
FEWEST_ROWS = 60
_RIDGE = 0.01
_FOLD_ROWS = 15

_LEAST_EXPLAINED = 0.4
_CLEARLY_BETTER = 0.1
_BEYOND_DOUBT, _NEXT_TO_NOTHING = 0.6, 0.25


def explained_by_shift(features: Array, actions: Array) -> list[float]:
    """Returns, for each time shift, the share of the actions' variance that a ridge fit explains on unseen rows.

    `features` are standardised, and `actions` is (rows, shifts, controls). Controls that are explained far worse than
    the best one are left out. The list is empty if there are too few rows, or if nothing is explained.
    """
    if len(features) < FEWEST_ROWS or not features.any():
        return []
    targets = actions - actions.mean(axis=0)
    unseen = np.arange(len(features)) // _FOLD_ROWS % 2 == 0  # In blocks, since neighbouring rows are alike.
    flat, errors = targets.reshape(len(targets), -1), np.empty_like(targets)
    for held_out in (unseen, ~unseen):
        guess = features[held_out] @ _ridge(features[~held_out], flat[~held_out])
        errors[held_out] = targets[held_out] - guess.reshape(-1, *targets.shape[1:])
    spread, left = (targets**2).sum(axis=0), (errors**2).sum(axis=0)
    # A key that shows in nothing, as fire often does, would only blur the others.
    best = np.where(spread.all(axis=0), (1 - left / np.maximum(spread, 1e-12)).max(axis=0), 0)
    if best.max() <= 0:
        return []
    telling = best >= best.max() / 2
    return list((1 - left[:, telling].sum(axis=1) / spread[:, telling].sum(axis=1)).round(3).tolist())


def action_lag(recording: Profile) -> int | None:
    """Returns how many steps late a recording's actions are, given its `action_timing`, or None if that is unclear.

    It is the shift at which the observations best predict the actions. 0 is on time, and a negative number is early.
    """
    lags = (shift - (recording.timing == "previous") for shift in SHIFTS)
    by_lag = {lag: share for lag, share in zip(lags, recording.explained_by_shift, strict=False) if abs(lag) <= 3}
    if not by_lag:
        return None
    best = max(by_lag, key=by_lag.__getitem__)
    if by_lag[best] < _LEAST_EXPLAINED:
        return None
    return best if best == 0 or by_lag[best] - by_lag[0] >= _CLEARLY_BETTER else None


def _in_words(late: int) -> str:
    return f"{counted(abs(late), 'step')} {'late' if late > 0 else 'early'}"


def _ridge(features: Array, targets: Array) -> Array:
    penalty = (_RIDGE * len(features) + features.shape[1]) * np.eye(features.shape[1])
    return np.linalg.solve(features.T @ features + penalty, features.T @ targets)


def lag_findings(scene: Sequence[Profile], unlike_the_rest: Sequence[Lagged]) -> Iterator[Finding]:
    """Yields a finding for each recording whose actions are late or early.

    It goes by how well a recording's own observations predict its actions, or else by `unlike_the_rest`, the lags that
    comparing the recordings found.
    """
    lags = {each.path: late for each in scene if (late := action_lag(each)) is not None}
    usual = next((late for late, count in Counter(lags.values()).items() if 2 * count > len(scene)), None)
    relative = {each.path: late for each, late in unlike_the_rest}
    reported = set()
    for each in scene:
        if (late := lags.get(each.path)) and _is_trusted(each, late, usual, relative.get(each.path)):
            reported.add(each.path)
            now, best = _explained(each, late)
            evidence = (
                f"the actions are {_in_words(late)}: shifted by that, "
                f"what is seen explains {best:.0%} of them, against {max(now, 0):.0%} as they are."
            )
            yield _finding(each, late, evidence)
    # Where most are late, one that is unlike them may be the one that is right.
    for each, late in unlike_the_rest if 2 * len(reported) <= len(scene) else ():
        if each.path not in reported:
            evidence = f"the actions are {_in_words(late)} beside the other recordings', by when their effects show."
            yield _finding(each, late, evidence)


def _is_trusted(recording: Profile, late: int, usual: int | None, relative: int | None) -> bool:
    """Says whether to report `late`, the lag in steps that was measured from this recording alone.

    `usual` is the lag that most comparable recordings have, and `relative` is this one's lag compared with theirs.
    Either is None if unknown.
    """
    now, best = _explained(recording, late)
    if relative is not None and not usual:
        return late == relative
    if usual is None and best < _BEYOND_DOUBT:
        return False
    # A game or a robot that is slow to answer makes all its actions seem early.
    may_be_the_game = late < 0 and usual in (None, late) and (late, recording.timing) != (-1, "previous")
    return not may_be_the_game or now < _NEXT_TO_NOTHING * best


def _explained(recording: Profile, late: int) -> tuple[float, float]:
    """Returns the share of the actions' variance that the observations explain: as timed, and shifted by `late`."""
    now = SHIFTS.index(int(recording.timing == "previous"))
    return recording.explained_by_shift[now], recording.explained_by_shift[now + late]


def timing_that_fits(recordings: Sequence[Profile]) -> Timing | None:
    """Returns the `action_timing` at which more than half of the recordings' actions fit best, or None if neither."""
    shifts = Counter(
        late + (each.timing == "previous") for each in recordings if (late := action_lag(each)) is not None
    )
    return "same" if 2 * shifts[0] > len(recordings) else "previous" if 2 * shifts[1] > len(recordings) else None


def _finding(recording: Profile, late: int, evidence: str) -> Finding:
    lag = recording.moved + late
    remedy = f"To move them, put this in edits.toml:{inline(lag_as_lines(recording.path, lag))}"
    remedy = remedy if lag else "Remove its action_lag from edits.toml."
    return recording.finding("action_lag", evidence, remedy).model_copy(update={"lag": lag})

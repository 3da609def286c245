"""Finds the shift at which the actions best explain the change in the observations."""

from collections.abc import Iterator, Sequence

import numpy as np

from playmill.quality.finding import Audited, Finding
from playmill.tables.columns import Array

SHIFTS = range(-3, 5)
"""Of the action's row from the observation's, as recorded: 0 is `same`, and 1 is `previous`."""
REMEDY = "Mend the recorder's timing, and exclude this recording."
MOST_ROWS = 3000
FEWEST_ROWS = 60
_RIDGE = 0.01
_FOLD_ROWS = 15

_LEAST_EXPLAINED = 0.4
_CLEARLY_BETTER = 0.1


def explained_by_shift(features: Array, actions: Array) -> list[float]:
    """For each shift, the share of the actions' variance that a ridge fit explains on rows that it has not seen.

    `features` are standardised, and `actions` is (rows, shifts, controls). Empty where there is too little to tell.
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


def best_lag(explained: list[float], expected: int) -> int | None:
    """How many steps late the actions are, or None where the data cannot tell."""
    by_lag = {
        shift - expected: share for shift, share in zip(SHIFTS, explained, strict=False) if abs(shift - expected) <= 3
    }
    if not by_lag:
        return None
    best = max(by_lag, key=by_lag.__getitem__)
    if by_lag[best] < _LEAST_EXPLAINED:
        return None
    return best if best == 0 or by_lag[best] - by_lag[0] >= _CLEARLY_BETTER else None


def in_words(late: int) -> str:
    return f"{abs(late)} step{'s' * (abs(late) > 1)} {'late' if late > 0 else 'early'}"


def _ridge(features: Array, targets: Array) -> Array:
    penalty = (_RIDGE * len(features) + features.shape[1]) * np.eye(features.shape[1])
    return np.linalg.solve(features.T @ features + penalty, features.T @ targets)


def action_lag(recording: Audited) -> int | None:
    return best_lag(recording.profile.explained_by_shift, int(recording.timing == "previous"))


def lag_findings(recordings: Sequence[Audited], *, timeline: bool) -> Iterator[Finding]:
    """`action_timing` moves every recording, so it is advised only where that would put none of them wrong."""
    lags = [(each, late) for each in recordings if (late := action_lag(each)) is not None]
    shifts = {late + (each.timing == "previous") for each, late in lags}
    is_common = timeline and shifts in ({0}, {1})
    return (_finding(each, late, is_common=is_common) for each, late in lags if late)


def _finding(recording: Audited, late: int, *, is_common: bool) -> Finding:
    expected = int(recording.timing == "previous")
    now, best = (recording.profile.explained_by_shift[SHIFTS.index(expected + shift)] for shift in (0, late))
    evidence = (
        f"the actions are {in_words(late)}: shifted by that, "
        f"what is seen explains {best:.0%} of them, against {max(now, 0):.0%} as they are."
    )
    if is_common:
        timing = "previous" if late > 0 else "same"
        return recording.finding("action_lag", evidence, f"Set action_timing={timing}.", f'action_timing = "{timing}"')
    return recording.finding("action_lag", evidence, REMEDY)

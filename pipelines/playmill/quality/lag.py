"""Finds the shift at which the actions best explain the change in the observations."""

import numpy as np

from playmill.columns import Array

SHIFTS = range(-3, 5)
"""Of the action's row from the observation's, as recorded: 0 is `same`, and 1 is `previous`."""
MOST_ROWS = 3000
_FEWEST_ROWS = 60
_RIDGE = 0.05
_FOLD_ROWS = 15

_LEAST_EXPLAINED = 0.25
_CLEARLY_BETTER = 0.15


def explained_by_shift(features: Array, actions: Array) -> list[float]:
    """For each shift, the share of the actions' variance that a ridge fit explains on rows that it has not seen.

    `actions` is (rows, shifts, controls). Empty where there is too little to tell.
    """
    if len(features) < _FEWEST_ROWS or not features.any():
        return []
    targets = actions - actions.mean(axis=0)
    unseen = np.arange(len(features)) // _FOLD_ROWS % 2 == 0  # In blocks, since neighbouring rows are alike.
    flat, errors = targets.reshape(len(targets), -1), np.empty_like(targets)
    for held_out in (unseen, ~unseen):
        guess = features[held_out] @ _ridge(features[~held_out], flat[~held_out])
        errors[held_out] = targets[held_out] - guess.reshape(-1, *targets.shape[1:])
    spread = (targets**2).sum(axis=(0, 2))
    return (1 - (errors**2).sum(axis=(0, 2)) / spread).round(3).tolist() if spread.all() else []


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


def _ridge(features: Array, targets: Array) -> Array:
    rows, width = features.shape
    penalty = _RIDGE * (features**2).sum() / min(rows, width) + 1e-12
    if rows < width:
        return np.asarray(features.T @ np.linalg.solve(features @ features.T + penalty * np.eye(rows), targets))
    return np.linalg.solve(features.T @ features + penalty * np.eye(width), features.T @ targets)

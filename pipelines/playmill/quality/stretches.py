"""Frozen, black and idle stretches."""

import numpy as np

from playmill.columns import Array
from playmill.quality.runs import long_runs, runs_of

KINDS = ("frozen", "black", "idle")
"""A row's fault is its kind's position here, from 1."""

_SAME_PICTURE = 0.02
_NO_MOTION = 0.2
_BLANK = 0.05
_FLAT = 1.5 / 255


def faults(change: Array, same: Array, contrast: Array | None, at_rest: Array) -> Array:
    """`change` and `same` compare each row's observation with the one before."""
    moving = change[~same & (change > 0)]
    usual = np.percentile(moving, 75) if len(moving) else 0
    black = np.zeros(len(change), bool)
    if contrast is not None:
        black = long_runs(contrast <= max(_FLAT * min(1, contrast.max() or 1), _BLANK * np.percentile(contrast, 90)))
    frozen = long_runs(_with_first_row(same | (change < _SAME_PICTURE * usual)) & ~black)
    idle = long_runs(_with_first_row(same | (change < _NO_MOTION * usual)) & at_rest & ~black)
    for start, stop in zip(*runs_of(frozen), strict=True):
        # With keys pressed and no answer, it is the capture that stood still, and not the player.
        is_idle = idle[start:stop].mean() > 0.9
        idle[start:stop], frozen[start:stop] = is_idle, not is_idle
    return np.select([frozen, black, long_runs(idle)], [1, 2, 3], 0).astype(np.uint8)


def _with_first_row(still: Array) -> Array:
    """The row that the still ones repeat is part of the stretch."""
    return np.asarray(still | np.append(still[1:], False))

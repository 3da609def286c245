"""A recording's times: their unit, and where the recorder paused."""

import math

import numpy as np

from playmill.formats.containers.member import Member
from playmill.tables.columns import Array

GAP_SECONDS, _GAP_STEPS = 1, 5
# By the power of ten of a count since 1970.
_EPOCH_UNITS = {9: 1.0, 12: 1e3, 15: 1e6, 18: 1e9}


def ticks_a_second(member: Member, times: Array) -> float | None:
    """Where the name or the size shows it."""
    return 1e3 if member.name.lower().endswith("_ms") else _EPOCH_UNITS.get(int(math.log10(max(times[0], 1))))


def usual_step(seconds: Array) -> float:
    steps = np.diff(seconds)
    return float(np.quantile(steps[steps > 0], 0.5, method="lower")) if (steps > 0).any() else 0


def longest_step(seconds: Array) -> float:
    """Any longer one is a gap."""
    return max(GAP_SECONDS, _GAP_STEPS * usual_step(seconds))


def time_gaps(seconds: Array) -> Array:
    """The steps after which the recorder paused, or its clock started again."""
    steps = np.diff(seconds)
    if (steps < 0).sum() * 1.5 >= (steps > 0).sum():  # It is each step's duration, or a countdown, and no clock.
        return np.zeros(len(seconds), bool)
    return np.append((steps > longest_step(seconds)) | (steps <= -0.99 * usual_step(seconds)), False)

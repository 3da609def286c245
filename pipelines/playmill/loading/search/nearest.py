"""Measures the distance from one step to all the others, exactly, and picks the nearest separate moments."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from playmill.tables.columns import Array

APART = 30
"""Two results in one episode are more than this many steps apart."""
_WAY_BACK = 0.25
"""A visit to a moment lasts until the distance has risen this share of the way to the median of all the steps."""
_BLOCK_NUMBERS = 1 << 16  # Few enough for the differences to stay in the processor's cache.
_MEASURED_STEPS = 20_000
_ROUNDING = 1e-8
"""The least variance, as a share of a vector's squared length. The rounding errors of a still camera must not count."""
_CANDIDATES_AT_ONCE = 256


class Vectors(NamedTuple):
    """The vectors of a split's samples. Samples that show the same picture share a row."""

    values: Array
    rows: Array
    """Each sample's row of `values`."""

    def of(self, position: int) -> Array:
        return np.asarray(self.values[self.rows[position]])

    def squared_distances(self, query: Array, weights: Array) -> Array:
        """Returns each sample's sum of `weights * (vector - query) ** 2`, which is not finite if its vector is not."""
        sums, block = np.empty(len(self.values), self.values.dtype), -(-_BLOCK_NUMBERS // len(query))
        weights = weights.astype(sums.dtype)
        with np.errstate(invalid="ignore", over="ignore"):
            for start in range(0, len(sums), block):
                differences = self.values[start : start + block] - query
                np.matmul(np.square(differences, out=differences), weights, out=sums[start : start + block])
        return np.asarray(sums[self.rows])


def evening_weights(splits: Sequence[Vectors], *, each_alone: bool) -> Array:
    """Returns a weight for each entry of the vectors, with which two random steps have a mean squared distance of 1.

    With `each_alone` every entry that varies counts equally, as it must where the entries have different units.
    """
    every = -(-sum(len(each.rows) for each in splits) // _MEASURED_STEPS)  # The samples are shuffled.
    some = np.vstack([each.values[each.rows[::every]] for each in splits])
    variances = some.var(axis=0, dtype=np.float64)
    if not each_alone:
        least = _ROUNDING * float(np.square(some[0], dtype=np.float64).sum())
        return np.full(len(variances), 0.5 / (max(float(variances.sum()), least) or 1))
    # An entry that is set in only a few steps marks a rare moment, and those steps may all have been passed over.
    for entry in np.flatnonzero(variances == 0) if every > 1 else ():
        variances[entry] = np.concatenate([each.values[:, entry] for each in splits]).var(dtype=np.float64)
    return np.asarray(0.5 / np.where(variances > 0, variances, 1) / (np.count_nonzero(variances) or 1))


def nearest_moments(distances: Array, episodes: Array, is_allowed: Array, count: int) -> Array:
    """Returns the places of up to `count` steps, nearest first, each from a visit of its own to such a moment.

    The arrays have an entry for each step, in the order of play. `episodes` numbers the episodes, and never falls.
    """
    is_known = np.isfinite(distances)
    is_free = is_allowed & is_known
    if not is_free.any():
        return np.empty(0, np.int64)
    median = np.median(distances[is_free])
    found: list[int] = []
    candidates = np.flatnonzero(is_free)
    candidates = candidates[np.argsort(distances[candidates])]
    for first in range(0, len(candidates), _CANDIDATES_AT_ONCE):
        some = candidates[first : first + _CANDIDATES_AT_ONCE]
        for place in some[is_free[some]].tolist():
            if not is_free[place]:
                continue
            start, stop = (int(np.searchsorted(episodes, episodes[place], side)) for side in ("left", "right"))
            is_away = distances[start:stop] > distances[place] + _WAY_BACK * max(0, median - distances[place])
            visit = _around(is_away, place - start)
            # Among equally near steps, as in a pause, the sort leaves the choice to chance.
            near = np.where(is_free[start:stop][visit], distances[start:stop][visit], np.inf)
            found.append(start + visit.start + int(near.argmin()))
            is_free[max(start, start + visit.start - APART) : min(stop, start + visit.stop + APART)] = False
            if len(found) == count:
                return np.array(found)
    return np.array(found)


def _around(is_away: Array, place: int) -> slice:
    """Returns the unbroken run of steps around `place` that are not away."""
    before, after = np.flatnonzero(is_away[:place]), np.flatnonzero(is_away[place:])
    return slice(int(before[-1]) + 1 if len(before) else 0, place + int(after[0]) if len(after) else len(is_away))

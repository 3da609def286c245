"""Finds two groups of recordings that give the same controls or state in different units, such as radians and degrees.

Other audits compare a recording with the majority, and so see nothing when the groups are equally large. This one looks
for a gap among the recordings' sizes. Another unit scales both the values and their changes from step to step, whereas
a longer or a calmer recording changes only one of the two.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from playmill.model.errors import listed
from playmill.model.messages import Message
from playmill.model.names import ACTION, OBS
from playmill.quality.peers import FEWEST_TO_COMPARE
from playmill.quality.profile import Profile, packed, unpacked
from playmill.tables.columns import Array

_FEWEST_PAIRS, _MOST_PAIRS = 10, 2000
_MOST_ENTRIES = 64
_GAP, _OTHER_UNIT = np.log(4), np.log(15)
_SAME_FACTOR, _MOST_FACTOR = np.log(4), np.log(1e6)
_MOST_GAPS = 3
_NOUNS = {ACTION: "controls", OBS: "state entries"}


def neighbours(rows: Array) -> Array:
    """Returns evenly spaced pairs of consecutive ones among `rows`, as an (n, 2) array. Too few rows give none."""
    firsts = np.arange(0, len(rows) - 1, -(-len(rows) // _MOST_PAIRS) or 1) if len(rows) > _FEWEST_PAIRS else rows[:0]
    return np.asarray(rows[firsts[:, None] + np.arange(2)])


def sizes_of(pairs: Array) -> str:
    """Measures the first 64 entries of some (n, 2, D) pairs of consecutive steps, for `Profile.sizes`.

    The result packs the logarithms of each entry's largest value and of its usual change, which are NaN if it never
    changes.
    """
    values = pairs[..., :_MOST_ENTRIES].astype(np.float64)
    changes = abs(values[:, 1] - values[:, 0])
    # Steps without a change are left out, or a control that is seldom used would seem to have a small unit.
    usual = changes.sum(axis=0) / np.count_nonzero(changes, axis=0)
    return packed(np.log([np.where(usual > 0, abs(values).max(axis=(0, 1)), np.nan), usual]).astype(np.float16))


class _Division(NamedTuple):
    is_large: Array
    """A mask of the recordings that have the larger values."""
    is_small: Array
    factors: dict[int, float]
    """How many times larger they are, by the number of each entry that shows it."""


def unit_warnings(recordings: Sequence[Profile], entries: Mapping[str, Sequence[str]]) -> Iterator[Message]:
    """Yields a warning each for the controls and the state, if they come in two units. `entries` has their names."""
    for stream, noun in _NOUNS.items():
        measured = [each for each in recordings if each.sizes.get(stream)]
        if len(measured) < 2:
            continue
        sizes = unpacked([each.sizes[stream] for each in measured], np.float16).astype(np.float32)
        divisions = _divisions(sizes.reshape(len(measured), 2, -1))
        if found := max(divisions, key=lambda each: (len(each.factors), _smaller_group(each)), default=None):
            large, small = (listed((measured[at].path for at in np.flatnonzero(mask)), 3) for mask in found[:2])
            yield Message(
                "units_differ",
                f"The {noun} {listed((entries[stream][at] for at in found.factors), 6)} are about "
                f"{np.median(list(found.factors.values())):,.0f} times as large in {large} as in {small}. If those use "
                "different units, such as degrees and radians, convert one group, or exclude it.",
            )


def _smaller_group(division: _Division) -> int:
    return int(min(division.is_large.sum(), division.is_small.sum()))


def _divisions(sizes: Array) -> Iterator[_Division]:
    """Yields the ways to divide the recordings by their units. `sizes` has the shape (recordings, 2, entries)."""
    peaks, tried = sizes[:, 0], set()
    # One joint may stay near zero in some recording, which hides that joint's gap but not the gap of the mean.
    for series in (_mean(peaks - _mean(peaks, axis=0), axis=1), *peaks.T):
        ordered = np.sort(series[~np.isnan(series)])
        gaps = np.diff(ordered)
        for at in (each for each in np.argsort(-gaps)[:_MOST_GAPS] if gaps[each] >= _GAP):
            is_large, is_small = series > ordered[at], series <= ordered[at]
            if (key := is_large.tobytes() + is_small.tobytes()) in tried:
                continue
            tried.add(key)
            if factors := _factors(sizes[is_large], sizes[is_small]):
                yield _Division(is_large, is_small, factors)


def _factors(large: Array, small: Array) -> dict[int, float]:
    """Returns the factor of each entry that has another unit in two groups' `sizes`, or nothing if that is in doubt."""
    of_values, of_changes = _mean(large, axis=0) - _mean(small, axis=0)
    differs = (np.minimum(of_values, of_changes) >= _OTHER_UNIT) & (abs(of_values - of_changes) < _SAME_FACTOR)
    if not differs.any():
        return {}
    # One unit gives one factor. An object that lies still in one group gives each of its entries another.
    is_same = abs(of_values - np.median(of_values[differs])) < _SAME_FACTOR
    differs &= is_same & (of_values < _MOST_FACTOR)
    if 2 * differs.sum() < np.isfinite(of_values).sum():
        # A few entries of many may differ by chance, so the rest must agree, and each group must be close together.
        lows, highs = ([ends.reduce(each[:, 0]) for each in (large, small)] for ends in (np.fmin, np.fmax))
        gaps, widths = lows[0] - highs[1], np.maximum(highs[0] - lows[0], highs[1] - lows[1])
        counts = np.minimum(*(np.isfinite(each[:, 0]).sum(axis=0) for each in (large, small)))
        differs &= (gaps >= np.maximum(_OTHER_UNIT, widths)) & ~(~is_same & (abs(of_values) >= _GAP)).any()
        differs &= (counts >= FEWEST_TO_COMPARE) | (differs.sum() >= FEWEST_TO_COMPARE)
    return {int(at): float(np.exp(of_values[at])) for at in np.flatnonzero(differs)}


def _mean(values: Array, axis: int) -> Array:
    """Returns the mean of the values that are not NaN, or NaN if there are none, without NumPy's warning."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis=axis) / np.isfinite(values).sum(axis=axis))

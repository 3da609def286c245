"""Knows a range of steps again in a file that has changed, by the hashes of the steps."""

import re
from typing import NamedTuple, Self

import numpy as np
import xxhash

from playmill.model.names import EPISODE, HAS_TARGET, STEP_HASH
from playmill.tables.columns import Array, Columns

DIGITS = 12
_AS_TEXT = re.compile(r"\.".join([r"([0-9a-f]{12})"] * 3 + [r"([0-9]{1,12})"] * 4))
_ROWS_BESIDE = 32
_FEWEST_LANDMARKS = 8


class Anchor(NamedTuple):
    """Its steps go on after the range, since a deterministic game opens alike in every episode. Where the episode ends
    too soon for that, they start before it, since a few steps can recur by chance."""

    file: str
    first_step: str
    steps: str
    lead: int
    """How many of its steps come before the range."""
    length: int
    start: int
    stop: int

    @classmethod
    def of(cls, file: str, rows: Columns, start: int, stop: int) -> Self:
        first, end = episodes_around(rows, start, stop)
        end = min(stop + _ROWS_BESIDE, end)
        # A last observation gains an action, and so another hash, when its file grows.
        end = start + 1 + int(np.flatnonzero(rows[HAS_TARGET][start:end]).max(initial=0))
        first = min(start, max(first, end - _ROWS_BESIDE))
        hashes = rows[STEP_HASH][first:end]
        return cls(file, f"{shortened(hashes[:1])[0]:012x}", _digest(hashes), start - first, len(hashes), start, stop)

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        found = _AS_TEXT.fullmatch(text or "")
        return cls._make([*found.groups()[:3], *map(int, found.groups()[3:])]) if found else None

    def __str__(self) -> str:
        return ".".join(map(str, self))

    def range_from(self, first: int, hashes: Array) -> tuple[int, int] | None:
        """Its range among those steps, if its own begin at `first`."""
        is_here = _digest(hashes[first : first + self.length]) == self.steps
        return (first + self.lead, first + self.lead + self.stop - self.start) if is_here else None


def what_is_left(old: Array, new: Array, start: int, stop: int) -> tuple[int, int] | None:
    """Of a range of `old` steps, some of which were trimmed or altered. Each end goes with the nearest landmark
    outside it, which is a step that both have once, and that is followed by another such."""
    (old_steps, old_rows), (new_steps, new_rows) = _lone_steps(old), _lone_steps(new)
    _, in_old, in_new = np.intersect1d(old_steps, new_steps, assume_unique=True, return_indices=True)
    order = np.argsort(old_rows[in_old])
    before, after = old_rows[in_old[order]], new_rows[in_new[order]]
    is_landmark = (np.diff(before) == 1) & (np.diff(after) == 1)
    if is_landmark.sum() < _FEWEST_LANDMARKS:
        return None
    landmarks, shifts = before[:-1][is_landmark], (after - before)[:-1][is_landmark]
    nearest = np.clip(np.searchsorted(landmarks, [start, stop]) - [1, 0], 0, len(landmarks) - 1)
    first, end = np.clip(shifts[nearest] + [start, stop], 0, len(new)).tolist()
    return (first, end) if first < end and np.isin(new[first:end], old[start:stop]).mean() > 0.5 else None


def episodes_around(rows: Columns, start: int, stop: int) -> tuple[int, int]:
    first, end = np.searchsorted(rows[EPISODE], [rows[EPISODE][start], rows[EPISODE][stop - 1] + 1]).tolist()
    return first, end


def shortened(hashes: Array) -> Array:
    return hashes >> np.uint64(64 - 4 * DIGITS)


def _lone_steps(hashes: Array) -> tuple[Array, Array]:
    steps, rows, counts = np.unique(hashes, return_index=True, return_counts=True)
    return steps[counts == 1], rows[counts == 1]


def _digest(hashes: Array) -> str:
    return xxhash.xxh3_64_hexdigest(hashes.data)[:DIGITS]

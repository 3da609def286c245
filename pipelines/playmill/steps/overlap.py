"""Describes the play that two episodes have in common, once their steps have been compared, and judges it.

A *telling* step agrees with its partner while the game is moving, so it is evidence of a copy. A still screen is none.
A *fork* is a place where both episodes have steps that the other lacks. A cut makes no fork, and different play does.
"""

import math
from typing import NamedTuple

import numpy as np

from playmill.steps.openings import LONGEST_OPENING
from playmill.tables.columns import Array, runs_of

FEWEST_TELLING = 12
"""The fewest different telling steps by which a near copy is recognised."""
MOST_OF_IT = 0.8
"""The share of a block that an overlap must cover, to count as a copy of the whole."""
BURST_ROWS = 4
"""The most rows in a row that noise or interpolation may spoil."""

_TELLING_IN_A_PIECE, _TELLING_TO_CHAIN, _TELLING_IN_A_LONG_STRETCH = 3, 40, 200
_MOST_NOISY_SHARE = 0.1
_OVERSHOOT_ROWS, _MOST_PIECES_TO_PAY_FOR = 60, 2
_WINDOW_ROWS, _WINDOW_SHARE = 15, 0.75


class Compared(NamedTuple):
    """The result of comparing one episode's steps with their partners in another. Arrays have a value for each step."""

    rows: Array
    partners: Array
    is_telling: Array
    differs: Array
    is_doubtful: Array
    """Whether the actions differ where the pictures are noisy enough to hide a small sprite, such as the player's."""
    fitting: Array
    """All the rows of the other episode that were tried for each step and fit it, filled up with -1."""


class Overlap(NamedTuple):
    pieces: Array
    """A row for each unbroken stretch of common play: its start and stop in the first episode, then in the second."""
    lengths: tuple[int, int]
    telling: int
    """The number of different telling steps."""
    has_long_stretch: bool
    """Whether one piece is too long to be shared by chance, and cannot be the game's fixed opening."""
    has_forks: bool
    is_whole: tuple[bool, bool]
    """Whether the other episode has all of the first, and whether it has all of the second."""
    doubt: float
    """The share of the steps that lie among doubtful ones."""

    @property
    def is_copy(self) -> bool:
        """Whether the two agree wherever both have steps, and in enough of them to be one run of the game."""
        return not self.has_forks and self.telling >= (FEWEST_TELLING if any(self.is_whole) else _TELLING_TO_CHAIN)

    @property
    def shares(self) -> Array:
        """The share of each episode's rows that the pieces cover."""
        return np.asarray((self.pieces[:, 1::2] - self.pieces[:, ::2]).sum(axis=0) / self.lengths)

    def swapped(self) -> "Overlap":
        pieces = self.pieces[:, [2, 3, 0, 1]]
        return self._replace(pieces=pieces, lengths=self.lengths[::-1], is_whole=self.is_whole[::-1])


def overlap_of(
    steps: Compared, lengths: tuple[int, int], rate: float, different: int, *, has_pictures: bool, is_lossy: bool
) -> Overlap | None:
    """Groups the steps that agree into pieces, and looks at what lies between those. Returns None if too few tell.

    The second episode has `rate` rows for each row of the first. `different` counts the distinct telling steps.
    """
    burst = BURST_ROWS if is_lossy or rate != 1 else 0
    agreeing = Compared(*(each[~steps.differs] for each in steps))
    runs, counts = _unbroken_runs(agreeing, rate, burst)
    if (telling := min(int(counts.sum()), different)) < FEWEST_TELLING:
        return None
    pieces = _pieces(agreeing, runs, rate, lengths[1])

    # The rows that each episode has before each piece and after the last, counted at the first one's rate.
    own_gaps, other_gaps = _gaps(pieces[:, :2], lengths[0]), _gaps(pieces[:, 2:], lengths[1]) / rate
    if has_pictures:  # A still screen that agrees may lie in no piece.
        own_gaps -= _gaps(runs, len(agreeing.rows))
        fitting = np.union1d(agreeing.fitting[agreeing.fitting >= 0], agreeing.partners)
        matched = np.unique((fitting[:, None] + np.arange(math.ceil(rate))).clip(max=lengths[1] - 1))
        other_gaps -= _gaps(np.searchsorted(matched, pieces[:, 2:]), len(matched)) / rate
    forks, covered = np.minimum(own_gaps, other_gaps), int(np.diff(pieces[:, :2]).sum())
    noisy_rows = forks[1:-1][forks[1:-1] > burst].sum() + (covered - np.diff(runs).sum()) * is_lossy
    has_forks = bool(forks[[0, -1]].max() > burst or noisy_rows > _MOST_NOISY_SHARE * covered * is_lossy)
    # In a game that repeats itself, a few short pieces can be found anywhere, and in any order.
    has_forks |= bool((_gaps(pieces[:, 2:], lengths[1]) < -rate * _OVERSHOOT_ROWS).any())
    has_forks |= telling < FEWEST_TELLING * min(len(pieces), _MOST_PIECES_TO_PAY_FOR)
    own, other = (bool((gaps - forks.clip(0)).max() <= burst) and not has_forks for gaps in (own_gaps, other_gaps))

    starts_together = abs(pieces[:, 0] - pieces[:, 2] / rate) <= BURST_ROWS + 0.02 * pieces[:, 0]
    may_be_opening = starts_together & (pieces[:, 1] < LONGEST_OPENING)
    has_long_stretch = min(int(counts[~may_be_opening].max(initial=0)), different) >= _TELLING_IN_A_LONG_STRETCH
    doubt = float(mostly(agreeing.is_doubtful).mean())
    return Overlap(pieces, lengths, telling, has_long_stretch, has_forks, (own, other), doubt)


def mostly(mask: Array) -> Array:
    """Says, for each row, whether a mask is true for most of the rows around it."""
    totals = np.append(0, np.cumsum(mask))
    starts = (np.arange(len(mask)) - _WINDOW_ROWS // 2).clip(0, max(0, len(mask) - _WINDOW_ROWS))
    stops = (starts + _WINDOW_ROWS).clip(max=len(mask))
    return np.asarray(totals[stops] - totals[starts] >= _WINDOW_SHARE * (stops - starts))


def _unbroken_runs(steps: Compared, rate: float, burst: int) -> tuple[Array, Array]:
    """Returns the start and stop, among `steps`, of each run that has telling steps and no cut, and how many tell."""
    breaks, telling = np.diff(steps.rows, prepend=0) > burst + 1, np.flatnonzero(steps.is_telling)
    # Among still screens any is as near as another, so only the telling steps show a cut in the other episode.
    passed = np.diff(steps.rows[telling])
    is_cut = abs(np.diff(steps.partners[telling]) - rate * passed) > 2 * rate + 1 + 0.1 * passed
    breaks[telling[1:][is_cut & (np.diff(np.cumsum(breaks)[telling]) == 0)]] = True
    runs = np.column_stack(runs_of(np.ones(len(breaks), bool), breaks))
    counts = np.diff(np.searchsorted(telling, runs))[:, 0]
    return runs[counts >= _TELLING_IN_A_PIECE], counts[counts >= _TELLING_IN_A_PIECE]


def _pieces(steps: Compared, runs: Array, rate: float, other_length: int) -> Array:
    """Returns `Overlap.pieces`. A run's ends in the other episode are reckoned from its nearest telling steps."""
    telling, ends = np.flatnonzero(steps.is_telling), steps.rows[runs - [0, 1]]
    nearest = telling[np.subtract(np.searchsorted(telling, runs), [0, 1])]
    others = np.rint(steps.partners[nearest] + rate * (ends - steps.rows[nearest])).astype(np.int64)
    return np.hstack([np.add(ends, [0, 1]), np.add(others, [0, 1]).clip(0, other_length)])


def _gaps(spans: Array, length: int) -> Array:
    """Returns how many of `length` rows lie before each (start, stop) span, and then after the last."""
    return np.asarray(np.append(spans[:, 0], length) - np.append(0, spans[:, 1]))

"""Lays two episodes' signatures side by side, at any rate and across cuts, and finds where they show the same play.

A *telling* step agrees with its partner while the game is moving, so it is evidence of a copy. A still screen is none.
A *fork* is a place where both episodes have steps that the other lacks. A cut makes no fork, and different play does.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from playmill.steps.near_keys import candidates, cell_keys
from playmill.steps.openings import LONGEST_OPENING
from playmill.steps.signatures import PICTURES, Kind, Signatures
from playmill.tables.columns import Array, runs_of

FEWEST_TELLING = 12
"""The fewest different telling steps by which a near copy is recognised."""
LONG_STRETCH = 200
"""This many telling steps in a row make two episodes near copies, even if they differ before and after."""
MOST_OF_IT = 0.8
"""The share of a block that an overlap must cover, to count as a copy of the whole."""

_TELLING_TO_CHAIN = 40
_TELLING_IN_A_PIECE = 3
_RATE_SPAN, _HIGHEST_RATE = 12, 6
_MOTION_SPAN = 2
_ROUNDS = 2
_ROWS_AT_ONCE = 256
_ANCHORS_IN_A_LINE = 7
# For pictures, in the levels of a uint8 pixel.
_NO_NOISE, _USUAL_NOISE = 0.05, 1.0
_MOST_TINT = 8.0
_NOISES, _STEADY_NOISES = 5, 2
_MOST_NOISE = {"alike": (2.5, 0.25), "unlike": (1.3, 0.2), "harmless": (0.25, 0.1)}
"""The noise that pictures may have, in levels or else as a share of their motion, if the players act alike or not."""
_ACTION_SPREADS = 0.35
_WINDOW_ROWS, _WINDOW_SHARE = 15, 0.75
_BURST_ROWS, _MOST_NOISY_SHARE = 4, 0.1
_FEWEST_EQUAL = 3


class Overlap(NamedTuple):
    """The play that two episodes have in common."""

    pieces: Array
    """A row for each unbroken stretch of it: its start and stop in the first episode, and then in the second."""
    lengths: tuple[int, int]
    telling: int
    """The number of different telling steps."""
    longest: int
    """The most telling steps in one piece, leaving out a piece that may be the game's fixed opening."""
    has_forks: bool
    is_whole: tuple[bool, bool]
    """Whether the other episode has all of the first, and whether it has all of the second."""
    is_doubtful: bool
    """Whether the actions differ where the pictures are noisy enough to hide a small sprite, such as the player's."""

    @property
    def is_copy(self) -> bool:
        """Whether the two record one run of the game, going by these two alone."""
        enough = FEWEST_TELLING if any(self.is_whole) else _TELLING_TO_CHAIN
        return self.longest >= LONG_STRETCH or (not self.has_forks and self.telling >= enough)

    @property
    def shares(self) -> Array:
        """The share of each episode's rows that the pieces cover."""
        return np.asarray((self.pieces[:, 1::2] - self.pieces[:, ::2]).sum(axis=0) / self.lengths)

    def swapped(self) -> "Overlap":
        pieces = self.pieces[:, [2, 3, 0, 1]]
        return self._replace(pieces=pieces, lengths=self.lengths[::-1], is_whole=self.is_whole[::-1])


def overlaps(
    known: Signatures, new: Signatures, may_pair: Callable[[Array, Array], Array], threads: int = 1
) -> Iterator[tuple[int, int, Overlap]]:
    """Yields (episode of `known`, episode of `new`, overlap) for the pairs that share a stretch of moving play.

    `may_pair` is given numbers of episodes in the two, and says which of those pairs to consider.
    """
    for one, other, rows, other_rows in candidates(known, new, may_pair, threads):
        slack = max(known.slack[one], new.slack[other])
        if overlap := _compare(known[one], new[other], rows, other_rows, known.kind, slack):
            yield one, other, overlap


def _compare(one: Array, other: Array, rows: Array, other_rows: Array, kind: Kind, slack: float) -> Overlap | None:
    """Compares two episodes' signatures, starting from anchors that are sorted by `rows`, then by falling `other_rows`."""
    chain = _longest_rise(other_rows.tolist())
    if len(chain) < 2:
        return None
    rows, other_rows = rows[chain], other_rows[chain]
    rate = _rate(rows, other_rows)
    if not 1 / _HIGHEST_RATE <= rate <= _HIGHEST_RATE:
        return None
    # Every step of the episode with fewer steps a second is in the other, so that one is walked.
    if rate < 1:
        overlap = _Walk(other, one, 1 / rate, kind, slack).overlap(other_rows, rows)
        return overlap and overlap.swapped()
    return _Walk(one, other, rate, kind, slack).overlap(rows, other_rows)


def _longest_rise(values: list[int]) -> list[int]:
    """Returns the positions of a longest strictly rising subsequence."""
    tops: list[int] = []
    ends, before = [-1], []
    for position, value in enumerate(values):
        length = bisect_left(tops, value)
        tops[length : length + 1], ends[length + 1 : length + 2] = [value], [position]
        before.append(ends[length])
    chain = ends[-1:]
    while before[chain[-1]] >= 0:
        chain.append(before[chain[-1]])
    return chain[::-1]


def _rate(rows: Array, other_rows: Array) -> float:
    """Returns how many of the other episode's rows pass for each row, between rising anchors with no cut between."""
    later = np.searchsorted(rows, rows + min(_RATE_SPAN, (rows[-1] - rows[0] + 1) // 2))
    earlier = np.flatnonzero(later < len(rows))
    spans, other_spans = (each[later[earlier]] - each[earlier] for each in (rows, other_rows))
    if 2 * np.count_nonzero(spans == other_spans) >= len(spans):
        return 1.0
    rate = np.sort(other_spans / spans)[len(spans) // 2]
    fits = abs(other_spans - rate * spans) <= max(1, rate) + 0.05 * other_spans
    return float(other_spans[fits].sum() / spans[fits].sum())


class _Steps(NamedTuple):
    """The result of comparing steps with their partners. Each array has a value for each step."""

    rows: Array
    partners: Array
    is_telling: Array
    differs: Array
    is_doubtful: Array


class _Walk:
    """Finds a partner for each step of one episode in another, which has `rate` rows for each of its rows."""

    def __init__(self, own: Array, other: Array, rate: float, kind: Kind, slack: float) -> None:
        self._own, self._other, self._rate, self._kind, self._slack = own, other, rate, kind, slack
        self._tint = np.zeros(kind.seen, np.float32)
        self._noise = 0.0

    def overlap(self, rows: Array, partners: Array) -> Overlap | None:
        """Returns the overlap that grows from these anchors, if there is one."""
        fits = abs(np.diff(partners) - self._rate * np.diff(rows)) <= 1 + self._rate + 0.03 * np.diff(partners)
        has_neighbour = np.append(fits, False) | np.append(False, fits)
        rows, partners = rows[has_neighbour], partners[has_neighbour]
        for _ in range(_ROUNDS):
            if len(rows) < 2 or not self._measure_noise(rows, partners):
                return None
            steps = self._step_by_step(rows, partners)
            rows, partners = steps.rows[steps.is_telling], steps.partners[steps.is_telling]
            if not (steps.differs.any() or self._noise):
                break
        return self._pieces(steps)

    def _seen(self, signatures: Array) -> Array:
        return signatures.astype(np.float32)[..., : self._kind.seen]

    def _measure_noise(self, rows: Array, partners: Array) -> bool:
        """Notes by how much pictures differ even where they match best, and says whether a copy could differ so."""
        if self._kind != PICTURES:
            return True
        gaps = self._seen(self._own[rows]) - self._seen(self._other[partners])
        if len(np.unique(self._own[rows[~gaps.any(axis=1)], 0])) >= _FEWEST_EQUAL:
            gaps[:] = 0  # Some pictures are equal, so nothing was lost, and any difference is the game's.
        self._tint = np.sort(gaps, axis=0)[len(gaps) // 2]
        self._noise = float(np.sort(_size(gaps - self._tint))[len(gaps) // 4])
        return bool(_size(self._tint) <= _MOST_TINT)

    def _step_by_step(self, rows: Array, partners: Array) -> _Steps:
        """Compares each step that the other episode could have with the nearest of a few there."""
        walked, places = self._places(rows, partners)
        own = self._seen(self._own[walked]) - self._tint
        blocks = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(own), _ROWS_AT_ONCE)]
        distances = np.vstack([_size(self._seen(self._other.take(places[at], 0)) - own[at, None]) for at in blocks])
        steps, best = np.arange(len(own)), distances.argmin(axis=1)
        nearest, distance = places[steps, best], distances[steps, best]
        motion = _size(own.take(steps + _MOTION_SPAN, axis=0, mode="clip") - own[(steps - _MOTION_SPAN).clip(0)])
        allowed, harmless = self._allowed(motion, walked, nearest) if self._kind == PICTURES else (self._slack, np.inf)
        is_known = self._seen(self._own[walked]).any(axis=1) & self._seen(self._other[nearest]).any(axis=1)
        is_telling = is_known & (distance <= allowed) & (motion > np.maximum(3 * distance, self._least_motion))
        differs, is_doubtful = is_known & (distance > allowed), is_known & (distance > harmless)
        if self._noise > _NO_NOISE and differs.any():
            differs &= ~self._is_only_tinted(own - self._seen(self._other[nearest]))
        return _Steps(walked, nearest, is_telling, differs, is_doubtful)

    def _is_only_tinted(self, gaps: Array) -> Array:
        """Says which pictures differ slightly, and just as the ones near them do. Each key frame has its own errors."""
        is_steady, is_tinted = _size(gaps[_BURST_ROWS:] - gaps[:-_BURST_ROWS]), np.zeros(len(gaps), bool)
        is_steady = is_steady <= _STEADY_NOISES * self._noise
        is_tinted[_BURST_ROWS:] |= is_steady
        is_tinted[:-_BURST_ROWS] |= is_steady
        return np.asarray(is_tinted & (_size(gaps) <= _MOST_NOISE["alike"][0]))

    @property
    def _least_motion(self) -> float:
        return 2 * max(_NO_NOISE, self._noise) if self._kind == PICTURES else self._slack

    def _places(self, rows: Array, partners: Array) -> tuple[Array, Array]:
        """Returns the rows that the other episode could have, and a few places there for each, the likeliest first.

        A step goes on from the anchor before it or leads up to the one after. Both ends are tried as anchors too.
        """
        count, other_count, rate = len(self._own), len(self._other), self._rate
        room = int(other_count / rate) + 1
        walked = np.arange(max(0, rows[0] - room), min(count, rows[-1] + room))
        # In slow play an anchor may be some steps out, so the medians of a few in a row are tried too.
        offsets, after = partners - rate * rows, np.searchsorted(rows, walked, side="right")
        around = np.arange(len(rows))[:, None] + np.arange(_ANCHORS_IN_A_LINE) - _ANCHORS_IN_A_LINE // 2
        medians = np.sort(offsets.take(around, mode="clip"), axis=1)[:, _ANCHORS_IN_A_LINE // 2]
        far = after[:, None] + [-1 - _ANCHORS_IN_A_LINE // 2, _ANCHORS_IN_A_LINE // 2]
        ends = np.broadcast_to([0, other_count - 1 - rate * (count - 1)], far.shape)
        lines = np.hstack([medians.take(far, mode="clip"), offsets.take(after[:, None] + [-1, 0], mode="clip"), ends])
        expected = np.rint(lines + rate * walked[:, None]).astype(np.int64)
        reach = np.arange(2 * int(rate + 0.6) + 1)
        places = expected[:, None] + ((reach + 1) // 2 * (-1) ** reach)[:, None]
        return walked, places.reshape(len(walked), -1).clip(0, other_count - 1)

    def _allowed(self, motion: Array, rows: Array, partners: Array) -> tuple[Array, Array]:
        """Returns how far each picture may lie from its partner, and how far without raising a doubt.

        A codec's noise can hide a small sprite, which may be all that tells two runs of a game apart. So much noise is
        allowed only where the players also act alike.
        """
        own, other = self._own[rows, -1].astype(np.float32), self._other[partners, -1].astype(np.float32)
        act_alike = _mostly(abs(own - other) <= _ACTION_SPREADS * min(own.std(), other.std()))
        noise = max(_NOISES * self._noise, _NO_NOISE)
        alike, unlike, harmless = (np.maximum(levels, share * motion) for levels, share in _MOST_NOISE.values())
        alike = np.maximum(np.minimum(max(noise, _USUAL_NOISE * (self._noise > 0)), alike), self._slack * motion)
        return np.where(act_alike, alike, np.minimum(noise, unlike)), np.where(act_alike, np.inf, harmless)

    def _pieces(self, steps: _Steps) -> Overlap | None:
        """Groups the steps that agree into unbroken pieces, and looks at what lies between those."""
        rate, is_lossy = self._rate, self._kind == PICTURES and self._noise + self._slack > _NO_NOISE
        # At another rate some steps may be interpolated, and so agree with none.
        burst = _BURST_ROWS if is_lossy or rate != 1 else 0
        agreeing = np.flatnonzero(~steps.differs)
        rows, partners, is_telling, _, is_doubtful = (each[agreeing] for each in steps)
        # Among still screens any is as near as another, so only the telling steps show a cut.
        breaks, telling = np.diff(rows, prepend=0) > burst + 1, np.flatnonzero(is_telling)
        skipped = np.diff(partners[telling]) - rate * np.diff(rows[telling])
        is_cut = abs(skipped) > 2 * rate + 1 + 0.1 * np.diff(rows[telling])
        breaks[telling[1:][is_cut & (np.diff(np.cumsum(breaks)[telling]) == 0)]] = True
        starts, stops = runs_of(np.ones(len(rows), bool), breaks)
        counts = np.diff(np.searchsorted(telling, np.append(starts, len(rows))))
        starts, stops, counts = (each[counts >= _TELLING_IN_A_PIECE] for each in (starts, stops, counts))
        if counts.sum() < FEWEST_TELLING:
            return None
        firsts, lasts = telling[np.searchsorted(telling, starts)], telling[np.searchsorted(telling, stops) - 1]
        other_starts = partners[firsts] - rate * (rows[firsts] - rows[starts])
        other_stops = partners[lasts] + rate * (rows[stops - 1] - rows[lasts]) + 1
        lengths = len(self._own), len(self._other)
        others = np.rint([other_starts, other_stops]).astype(np.int64).clip(0, lengths[1])
        pieces = np.column_stack([rows[starts], rows[stops - 1] + 1, *others])

        # The rows that each episode has before each piece, and after the last, counted at the walked one's rate.
        own_gaps = np.append(pieces[:, 0], lengths[0]) - np.append(0, pieces[:, 1])
        if self._kind == PICTURES:  # A still screen that agrees may lie in no piece.
            own_gaps -= np.diff(np.r_[0, np.column_stack([starts, stops]).ravel(), len(rows)])[::2]
        other_gaps = (np.append(pieces[:, 2], lengths[1]) - np.append(0, pieces[:, 3])) / rate
        forks, covered = np.minimum(own_gaps, other_gaps), int((pieces[:, 1] - pieces[:, 0]).sum())
        noisy_rows = forks[1:-1][forks[1:-1] > burst].sum() + (covered - (stops - starts).sum()) * is_lossy
        has_forks = forks[[0, -1]].max() > burst or noisy_rows > _MOST_NOISY_SHARE * covered * is_lossy
        whole = [(gaps - forks.clip(0)).max() <= burst and not has_forks for gaps in (own_gaps, other_gaps)]
        may_be_opening = (np.maximum(pieces[:, 0], pieces[:, 2] / rate) <= burst) & (counts < LONGEST_OPENING)
        different = len(np.unique(cell_keys(self._seen(self._own[rows[telling]]), 2 * self._least_motion)))
        longest = min(int(counts[~may_be_opening].max(initial=0)), different)
        telling_count = min(int(counts.sum()), different)
        is_whole = bool(whole[0]), bool(whole[1])
        return Overlap(
            pieces, lengths, telling_count, longest, bool(has_forks), is_whole, bool(_mostly(is_doubtful).any())
        )


def _mostly(mask: Array) -> Array:
    """Says, for each row, whether a mask is true for most of the rows around it."""
    totals = np.append(0, np.cumsum(mask))
    starts = (np.arange(len(mask)) - _WINDOW_ROWS // 2).clip(0, max(0, len(mask) - _WINDOW_ROWS))
    stops = (starts + _WINDOW_ROWS).clip(max=len(mask))
    return np.asarray(totals[stops] - totals[starts] >= _WINDOW_SHARE * (stops - starts))


def _size(differences: Array) -> Array:
    """Returns the root mean square along the last axis."""
    return np.asarray(np.sqrt(np.einsum("...i,...i->...", differences, differences) / differences.shape[-1]))

"""Lays two episodes' signatures side by side, at any rate and across cuts, and compares them step by step.

It starts from the anchors that `near_keys` finds, and `overlap` judges the result.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from playmill.steps.near_keys import candidates, cell_keys
from playmill.steps.overlap import BURST_ROWS, Compared, Overlap, mostly, overlap_of
from playmill.steps.signatures import PICTURES, Kind, Signatures
from playmill.tables.columns import Array, pieces

_RATE_SPANS, _HIGHEST_RATE = (6, 12), 4.5
_MOTION_SPAN = 2
_ROUNDS = 2
_ROWS_AT_ONCE = 256
_ANCHORS_IN_A_LINE = 7
_ACTION_SPREADS = 0.35
_FEWEST_EQUAL = 3
_NOISES, _STEADY_NOISES = 5, 2
# Distances between pictures, in the levels of a uint8 pixel.
_NO_NOISE, _USUAL_NOISE, _MOST_TINT = 0.05, 1.0, 8.0


class _Limit(NamedTuple):
    """How far two pictures may differ: by some levels, or by a share of the motion around them if that is more."""

    levels: float
    share: float

    def at(self, motion: Array) -> Array:
        return np.maximum(self.levels, self.share * motion)


_IF_ACTING_ALIKE, _IF_NOT, _HARMLESS = _Limit(2.5, 0.25), _Limit(1.3, 0.2), _Limit(0.25, 0.1)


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
    """Compares two episodes' signatures, from anchors that are sorted by `rows`, and then by falling `other_rows`."""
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
    for span in _RATE_SPANS:
        later = np.searchsorted(rows, rows + min(span, (rows[-1] - rows[0] + 1) // 2))
        earlier = np.flatnonzero(later < len(rows))
        spans, other_spans = (each[later[earlier]] - each[earlier] for each in (rows, other_rows))
        if 2 * np.count_nonzero(spans == other_spans) >= len(spans):
            return 1.0
    rate = np.sort(other_spans / spans)[len(spans) // 2]
    fits = abs(other_spans - rate * spans) <= max(1, rate) + 0.05 * other_spans
    return float(other_spans[fits].sum() / spans[fits].sum())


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
        different = len(np.unique(cell_keys(self._seen(self._own[rows]), 2 * self._least_motion)))
        lengths, has_pictures = (len(self._own), len(self._other)), self._kind == PICTURES
        is_lossy = has_pictures and self._noise + self._slack > _NO_NOISE
        return overlap_of(steps, lengths, self._rate, different, has_pictures=has_pictures, is_lossy=is_lossy)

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

    def _step_by_step(self, rows: Array, partners: Array) -> Compared:
        """Compares each step that the other episode could have with the nearest of a few there."""
        walked, places = self._places(rows, partners)
        own = self._seen(self._own[walked]) - self._tint
        blocks = pieces(len(own), _ROWS_AT_ONCE)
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
        fitting = np.where((allowed >= distances.T).T, places, -1)
        return Compared(walked, nearest, is_telling, differs, is_doubtful, fitting)

    def _is_only_tinted(self, gaps: Array) -> Array:
        """Says which pictures differ slightly, and just as the ones near them do. Each key frame has its own errors."""
        is_steady = _size(gaps[BURST_ROWS:] - gaps[:-BURST_ROWS]) <= _STEADY_NOISES * self._noise
        is_tinted = np.zeros(len(gaps), bool)
        is_tinted[BURST_ROWS:] |= is_steady
        is_tinted[:-BURST_ROWS] |= is_steady
        return np.asarray(is_tinted & (_size(gaps) <= _IF_ACTING_ALIKE.levels))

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
        far = np.add(after[:, None], [-1 - _ANCHORS_IN_A_LINE // 2, _ANCHORS_IN_A_LINE // 2])
        ends = np.broadcast_to([0, other_count - 1 - rate * (count - 1)], far.shape)
        lines = np.hstack(
            [medians.take(far, mode="clip"), offsets.take(np.add(after[:, None], [-1, 0]), mode="clip"), ends]
        )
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
        act_alike = mostly(abs(own - other) <= _ACTION_SPREADS * min(own.std(), other.std()))
        noise = max(_NOISES * self._noise, _NO_NOISE)
        if_alike = _IF_ACTING_ALIKE.at(motion).clip(max=max(noise, _USUAL_NOISE * (self._noise > 0)))
        allowed = np.where(act_alike, np.maximum(if_alike, self._slack * motion), _IF_NOT.at(motion).clip(max=noise))
        return allowed, np.where(act_alike, np.inf, _HARMLESS.at(motion))


def _size(differences: Array) -> Array:
    """Returns the root mean square along the last axis."""
    return np.asarray(np.sqrt(np.einsum("...i,...i->...", differences, differences) / differences.shape[-1]))

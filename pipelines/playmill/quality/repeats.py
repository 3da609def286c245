"""Rows that an earlier row, of any recording, already holds."""

from collections.abc import Sequence

import numpy as np

from playmill.model.names import UNPLACED
from playmill.quality.finding import Audited, Finding
from playmill.quality.runs import SHORTEST_STRETCH, spread, stretch_starts
from playmill.tables.columns import Array, pieces, starts_of
from playmill.tables.hashing import scramble
from playmill.tables.sorting import sort_hashes


class SeenRows:
    """The little that is needed of each recording's rows, end to end."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self.starts = starts_of(lengths)
        count = int(self.starts[-1])
        self.hashes, self.episodes = np.empty(count, np.uint64), np.empty(count, np.int32)
        self.usable = np.empty(count, bool)

    def add(self, first_recording: int, hashes: Array, episodes: Array, usable: Array) -> None:
        """The rows of some consecutive recordings. No two recordings share an episode's number."""
        rows = slice(start := self.starts[first_recording], start + len(hashes))
        self.hashes[rows], self.episodes[rows], self.usable[rows] = hashes, episodes, usable


class Repeats:
    """On a timeline only a long run in the same order counts, since a game can well come to the same state twice."""

    def __init__(self, seen: SeenRows, precedence: Sequence[int], threads: int, *, timeline: bool) -> None:
        """The original of a row is in the recording of the highest `precedence`, or else in the first."""
        self._order = np.argsort(np.negative(precedence), kind="stable")
        self._starts = starts_of(np.diff(seen.starts)[self._order])
        hashes, self._episodes, usable = (
            _rearranged(column, seen.starts, self._order) for column in (seen.hashes, seen.episodes, seen.usable)
        )
        self._copies, self._originals = sort_hashes(hashes, threads)[1:]
        repeated = np.zeros(len(hashes), bool)
        repeated[self._copies] = True
        if timeline and len(self._copies):
            repeated[self._originals] = True
            episode_starts = np.append(True, self._episodes[1:] != self._episodes[:-1])
            repeated = _in_repeated_runs(hashes, repeated, episode_starts, threads)
        self._repeated = repeated & usable
        self.mask = _rearranged(self._repeated, self._starts, np.argsort(self._order))
        """Of the rows as they were seen."""
        mattered = self._repeated.any() and (np.diff(self._order) < 0).any()
        self.precedence: list[int] = (-np.argsort(self._order)).tolist() if mattered else [0] * len(precedence)
        """One that gives the same result, and is all zeros where the order of the recordings does."""

    def findings(self, recordings: Sequence[Audited], episode_splits: Array) -> list[Finding]:
        found = {}
        for place in np.flatnonzero(np.logical_or.reduceat(self._repeated, self._starts[:-1])).tolist():
            start, stop = self._starts[place : place + 2]
            rows = np.flatnonzero(self._repeated[start:stop])
            originals = self._originals[np.searchsorted(self._copies, rows + start)]
            theirs, own = (episode_splits[self._episodes[each]] for each in (originals, rows + start))
            crossing = int(((theirs != own) & (own != UNPLACED)).sum())
            commonest = int(np.bincount(np.searchsorted(self._starts, originals, side="right") - 1).argmax())
            where = "this recording" if commonest == place else recordings[self._order[commonest]].path
            leak = f", and {crossing} of them cross the splits" if crossing else ""
            which = "earlier ones" if self._order[commonest] <= self._order[place] else "those"
            finding = recordings[self._order[place]].finding(
                "repeats",
                f"{len(rows)} rows repeat {which} of {where}{leak}.",
                'Add "repeats" to drop to keep only the first of each.',
                'drop = ["repeats"]',
                (int(rows[0]), int(rows[-1]) + 1),
            )
            found[self._order[place]] = finding.model_copy(update={"rows": len(rows)})
        return [found[number] for number in sorted(found)]


def _rearranged(column: Array, starts: Array, order: Array) -> Array:
    """With its recordings in that order."""
    if (np.diff(order) > 0).all():
        return column
    return np.concatenate([column[starts[number] : starts[number + 1]] for number in order.tolist()])


def _in_repeated_runs(hashes: Array, shared: Array, episode_starts: Array, threads: int) -> Array:
    """Only a stretch whose rows are all `shared` can be a copy, or have one."""
    starts = np.flatnonzero(stretch_starts(shared))
    runs, moves = np.zeros(len(starts), np.uint64), np.zeros(len(starts), bool)
    for piece in pieces(len(starts)):
        first = hashes[starts[piece]]
        for step in range(SHORTEST_STRETCH):
            row = hashes[starts[piece] + step]
            runs[piece] = scramble(runs[piece] ^ row)
            moves[piece] |= row != first
    copies = sort_hashes(runs, threads).copies
    firsts = starts[copies[moves[copies]]]  # One row over and over is a game that stands still, and no copy.
    return spread(firsts[stretch_starts(shared, episode_starts)[firsts]], len(hashes))

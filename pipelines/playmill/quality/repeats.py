"""Rows that an earlier row, of any recording, already holds."""

from collections.abc import Sequence

import numpy as np

from playmill.formats.reader import EPISODE, HAS_TARGET
from playmill.quality.finding import Audited, Finding
from playmill.quality.profile import FAULT, ROW_HASH
from playmill.quality.runs import SHORTEST_STRETCH, spread, stretch_starts
from playmill.tables.columns import Array, Columns, pieces
from playmill.tables.hashing import scramble
from playmill.tables.sorting import sort_hashes


class SeenRows:
    """The little that is needed of each recording's rows, end to end."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self.starts = np.cumsum([0, *lengths])
        count = int(self.starts[-1])
        self.hashes, self.episodes = np.empty(count, np.uint64), np.empty(count, np.int32)
        self.usable, self.episode_starts = np.empty(count, bool), np.ones(count, bool)

    def add(self, recording: int, rows: Columns) -> None:
        start, stop = self.starts[recording : recording + 2]
        self.hashes[start:stop], self.episodes[start:stop] = rows[ROW_HASH], rows[EPISODE]
        self.usable[start:stop] = rows[HAS_TARGET] & (rows[FAULT] == 0)
        self.episode_starts[start + 1 : stop] = rows[EPISODE][1:] != rows[EPISODE][:-1]


class Repeats:
    """On a timeline only a long run in the same order counts, since a game can well come to the same state twice."""

    def __init__(self, seen: SeenRows, threads: int, *, timeline: bool) -> None:
        self._starts, self._episodes = seen.starts, np.split(seen.episodes, seen.starts[1:-1])
        self._copies, self._originals = sort_hashes(seen.hashes, threads)[1:]
        repeated = np.zeros(len(seen.hashes), bool)
        repeated[self._copies] = True
        if timeline:
            repeated[self._originals] = True
            repeated = _in_repeated_runs(seen.hashes, repeated, seen.episode_starts, threads)
        self.masks = np.split(repeated & seen.usable, self._starts[1:-1])

    def findings(self, recordings: Sequence[Audited], splits: Sequence[Array]) -> list[Finding]:
        """`splits` has, for each recording, the split of each episode."""
        found = []
        for number, (recording, mask) in enumerate(zip(recordings, self.masks, strict=True)):
            if not len(rows := np.flatnonzero(mask)):
                continue
            originals = self._originals[np.searchsorted(self._copies, rows + self._starts[number])]
            sources = np.searchsorted(self._starts, originals, side="right") - 1
            crossing = 0
            for source in np.unique(sources).tolist():
                theirs = splits[source][self._episodes[source][originals[sources == source] - self._starts[source]]]
                crossing += int((theirs != splits[number][self._episodes[number][rows[sources == source]]]).sum())
            commonest = int(np.bincount(sources).argmax())
            where = "this recording" if commonest == number else recordings[commonest].path
            leak = f", and {crossing} of them cross the splits" if crossing else ""
            finding = recording.finding(
                "repeats",
                f"{len(rows)} rows repeat earlier ones of {where}{leak}.",
                'Add "repeats" to drop to keep only the first of each.',
                'drop = ["repeats"]',
                (int(rows[0]), int(rows[-1]) + 1),
            )
            found.append(finding.model_copy(update={"rows": len(rows)}))
        return found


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

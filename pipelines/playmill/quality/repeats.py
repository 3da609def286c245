"""Rows that an earlier row, of any recording, already holds."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from playmill.columns import Array, Columns, pieces
from playmill.formats.reader import EPISODE, HAS_TARGET
from playmill.hashing import find_copies, scramble
from playmill.quality.audited import Audited
from playmill.quality.finding import Finding
from playmill.quality.profile import FAULT, ROW_HASH
from playmill.quality.runs import SHORTEST_STRETCH, spread, stretch_starts


class Repeats:
    """On a timeline only a long run in the same order counts, since a game can well come to the same state twice."""

    COLUMNS = (EPISODE, HAS_TARGET, FAULT, ROW_HASH)

    def __init__(self, indexes: Iterable[Columns], lengths: Sequence[int], *, timeline: bool) -> None:
        self._starts = np.cumsum([0, *lengths])
        count = int(self._starts[-1])
        hashes, episodes, usable = np.empty(count, np.uint64), np.empty(count, np.int32), np.empty(count, bool)
        for rows, (start, stop) in zip(indexes, pairwise(self._starts), strict=True):
            hashes[start:stop], episodes[start:stop] = rows[ROW_HASH], rows[EPISODE]
            usable[start:stop] = rows[HAS_TARGET] & (rows[FAULT] == 0)
        self._episodes = np.split(episodes, self._starts[1:-1])
        self._copies, self._originals = find_copies(hashes)
        repeated = np.zeros(count, bool)
        repeated[self._copies] = True
        if timeline:
            repeated[self._originals] = True
            breaks = np.concatenate([np.diff(each, prepend=-1) != 0 for each in self._episodes])
            repeated = _in_repeated_runs(hashes, repeated, breaks)
        self.masks = np.split(repeated & usable, self._starts[1:-1])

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


def _in_repeated_runs(hashes: Array, shared: Array, episode_starts: Array) -> Array:
    """Only a stretch whose rows are all `shared` can be a copy, or have one."""
    starts = np.flatnonzero(stretch_starts(shared))
    runs, moves = np.zeros(len(starts), np.uint64), np.zeros(len(starts), bool)
    for piece in pieces(len(starts)):
        first = hashes[starts[piece]]
        for step in range(SHORTEST_STRETCH):
            row = hashes[starts[piece] + step]
            runs[piece] = scramble(runs[piece] ^ row)
            moves[piece] |= row != first
    copies = find_copies(runs)[0]
    firsts = starts[copies[moves[copies]]]  # One row over and over is a game that stands still, and no copy.
    return spread(firsts[stretch_starts(shared, episode_starts)[firsts]], len(hashes))

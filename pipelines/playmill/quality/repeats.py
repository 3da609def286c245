"""Rows that an earlier row, of any recording, already holds."""

from collections.abc import Sequence

import numpy as np

from playmill.columns import Array, Columns
from playmill.formats.reader import EPISODE, HAS_TARGET
from playmill.hashing import scramble
from playmill.quality.audited import Audited
from playmill.quality.finding import Finding
from playmill.quality.profile import FAULT, ROW_HASH
from playmill.quality.runs import SHORTEST_STRETCH, long_runs, spread


class Repeats:
    """On a timeline only a long run in the same order counts, since a game can well come to the same state twice."""

    def __init__(self, indexes: Sequence[Columns], *, timeline: bool) -> None:
        self._starts = np.cumsum([0, *(len(rows[EPISODE]) for rows in indexes)])
        self._episodes = [rows[EPISODE] for rows in indexes]
        hashes = np.concatenate([rows[ROW_HASH] for rows in indexes])
        self._copies, self._originals = _copies(hashes)
        repeated = np.zeros(len(hashes), bool)
        repeated[self._copies] = True
        if timeline and (repeated := long_runs(repeated)).any():
            repeated = _in_repeated_runs(hashes, np.concatenate([np.diff(e, prepend=-1) != 0 for e in self._episodes]))
        self.masks = [
            mask & rows[HAS_TARGET] & (rows[FAULT] == 0)
            for mask, rows in zip(np.split(repeated, self._starts[1:-1]), indexes, strict=True)
        ]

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


def _in_repeated_runs(hashes: Array, episode_starts: Array) -> Array:
    count = len(hashes) - SHORTEST_STRETCH + 1
    runs, episodes = np.zeros(count, np.uint64), np.cumsum(episode_starts)
    for step in range(SHORTEST_STRETCH):
        runs = scramble(runs ^ hashes[step : step + count])
    firsts = _copies(runs)[0]
    # One row over and over is a game that stands still, and no copy.
    changes = np.cumsum(np.append(False, hashes[1:] != hashes[:-1]))
    firsts = firsts[changes[firsts] < changes[firsts + SHORTEST_STRETCH - 1]]
    return spread(firsts[episodes[firsts] == episodes[firsts + SHORTEST_STRETCH - 1]], len(hashes))


def _copies(hashes: Array) -> tuple[Array, Array]:
    """The positions that repeat an earlier one, ascending, and the first position of each."""
    ordered = np.sort(hashes)
    shared = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    positions = np.flatnonzero(np.isin(hashes, shared)) if len(shared) else np.zeros(0, np.int64)
    _, first, which = np.unique(hashes[positions], return_index=True, return_inverse=True)
    originals = positions[first][which]
    return positions[positions != originals], originals[positions != originals]

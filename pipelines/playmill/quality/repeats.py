"""Finds the rows that an earlier row, of any recording, already holds."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from playmill.model.names import UNPLACED
from playmill.quality.audit import Audit
from playmill.quality.finding import Finding
from playmill.sessions.view import SHORTEST_STRETCH
from playmill.steps.index import Copies, StepIndex
from playmill.tables.columns import Array, mask_at, over_windows, spread, starts_of

REPEATS: Final = "repeats"


class Repeats:
    """The repeated rows of all the recordings, which are numbered end to end.

    A game can come to the same state twice, so on a timeline only a long run of rows in the same order is a repeat.
    """

    def __init__(
        self,
        audit: Audit,
        recordings: StepIndex,
        episode_starts: Array,
        is_sound: Array,
        is_cut: Array,
        precedence: Sequence[int],
    ) -> None:
        """Finds the repeats among the rows in the mask `is_sound`. `recordings` has every row's hash.

        Where rows are equal, the original is in the recording of the highest `precedence`, or else in the first. A cut
        row is never an original, or `drop` would take the only copy that is left.
        """
        self._profiles = audit.recordings
        self._starts, self._episode_starts = recordings.starts, episode_starts
        order = np.argsort(np.negative(precedence), kind="stable")
        self._ranks = np.argsort(order)

        def by_precedence(column: Array) -> Array:
            if (np.diff(order) > 0).all():
                return column
            return np.concatenate([column[self._starts[number] : self._starts[number + 1]] for number in order])

        index = StepIndex(by_precedence(recordings.keys), starts_of(recordings.lengths[order]), recordings.threads)
        is_sound, is_cut, count = by_precedence(is_sound), by_precedence(is_cut), len(index.keys)
        copies = index.copies()
        if audit.timeline and len(copies.places):
            runs, width = index.copied_runs(copies, SHORTEST_STRETCH), SHORTEST_STRETCH
            may_start = _telling_runs(index.keys, by_precedence(mask_at(count, episode_starts[:-1])))
        else:
            runs, width, may_start = copies, 1, is_sound

        def places_in(copied: Copies) -> Array:
            return np.flatnonzero(spread(copied.places[may_start[copied.places]], width, count) & is_sound)

        def as_rows(places: Array) -> Array:
            return np.asarray(places + (self._starts[order] - index.starts[:-1])[index.sequence_at(places)])

        places = places_in(runs.without(over_windows(is_cut, width, np.logical_or)))
        self.rows = as_rows(places)
        """The numbers of the rows that repeat another row, grouped by recording, the highest precedence first."""
        self.rows_before_cuts = as_rows(places_in(runs)) if is_cut.any() else self.rows
        """The rows that would be repeats if nothing were cut."""
        copies = copies.without(is_cut)
        self._originals = as_rows(copies.originals[np.searchsorted(copies.places, places)])
        self._bounds = np.searchsorted(places, index.starts)  # Where each recording's part of `rows` starts, by rank.
        mattered = len(places) and (np.diff(order) < 0).any()
        self.precedence: list[int] = (-self._ranks).tolist() if mattered else [0] * len(precedence)
        """A rank for each recording, with which the same repeats are found again. All zeros if no rank mattered."""

    def findings(self, episode_splits: Array) -> list[Finding]:
        """Returns a finding for each recording that has repeated rows. It says how many repeat another split's rows."""
        findings, order = [], np.argsort(self._ranks)
        for number in np.flatnonzero(np.diff(self._bounds)[self._ranks]).tolist():
            part = slice(self._bounds[self._ranks[number]], self._bounds[self._ranks[number] + 1])
            rows, originals = self.rows[part], self._originals[part]
            own = episode_splits[np.searchsorted(self._episode_starts, rows, side="right") - 1]
            theirs = episode_splits[np.searchsorted(self._episode_starts, originals, side="right") - 1]
            crossing = np.count_nonzero((theirs != own) & (own != UNPLACED))
            holders = np.searchsorted(self._starts, originals, side="right") - 1
            commonest = order[np.bincount(self._ranks[holders]).argmax()]
            where = "this recording" if commonest == number else self._profiles[commonest].path
            leak = f", and {crossing} of them cross the splits" if crossing else ""
            finding = self._profiles[number].finding(
                REPEATS,
                f"{len(rows)} rows repeat {'earlier ones' if commonest <= number else 'those'} of {where}{leak}.",
                'Keep only the first of each with the setting `drop = ["repeats"]`.',
                'drop = ["repeats"]',
                (int(rows[0] - self._starts[number]), int(rows[-1] - self._starts[number]) + 1),
            )
            findings.append(finding.model_copy(update={"rows": len(rows)}))
        return findings


def _telling_runs(hashes: Array, is_episode_start: Array) -> Array:
    """Says, for each row, whether the 20 rows from there lie within one episode and are not all equal.

    Only a copy of such a run counts as a repeat. One row over and over is a game that stands still.
    """
    is_unbroken = over_windows(~is_episode_start[1:], SHORTEST_STRETCH - 1, np.logical_and)
    return np.asarray(is_unbroken & over_windows(hashes[1:] != hashes[:-1], SHORTEST_STRETCH - 1, np.logical_or))

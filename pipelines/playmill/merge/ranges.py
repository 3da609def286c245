"""Decides which rows a merge leaves out, from one table of ranges: the audits' stretches, cuts and dismissals."""

from collections.abc import Iterator, Sequence

import numpy as np

from playmill.edits.placed import CUT, Edits, dismissal_of
from playmill.edits.ranges import Ranges
from playmill.quality import stretches
from playmill.quality.profile import Profile
from playmill.quality.repeats import REPEATS, Repeats
from playmill.tables.columns import Array

GAP = "gap"
"""A row without an observation. It is never a sample, whatever the settings are."""
REPEATS_BEFORE_CUTS = "repeats before cuts"
"""A row that `drop` would take if nothing were cut. Splits go by these, so that a cut cannot change them."""
BITS = {
    cause: np.uint8(1 << number)
    for number, cause in enumerate((*stretches.KINDS, REPEATS, CUT, GAP, REPEATS_BEFORE_CUTS))
}
"""The bit that stands for each cause of leaving a row out."""


class RowRanges:
    """The table of ranges, with the rows of all the recordings numbered end to end."""

    def __init__(self, profiles: Sequence[Profile], edits: Edits, starts: Array) -> None:
        """`starts` has the first row of each recording, and then the number of rows."""
        found = [(kind, each.path, (start, stop)) for each in profiles for kind, start, stop in each.stretches]
        self._table = Ranges([*found, *edits.ranges])
        self._first_rows = {each.path: start for each, start in zip(profiles, starts.tolist(), strict=False)}
        self._count = int(starts[-1])

    def mask(self, *labels: str) -> Array:
        """Returns a mask of the rows that have any of these labels."""
        mask = np.zeros(self._count, bool)
        for rows in self._slices(*labels):
            mask[rows] = True
        return mask

    def causes(self, drop: Sequence[str], repeats: Repeats | None) -> Array:
        """Returns the `BITS` of each row's causes to be left out. `repeats` is given if `drop` takes them."""
        causes = np.zeros(self._count, np.uint8)
        if repeats:
            causes[repeats.rows] = BITS[REPEATS]
            causes[repeats.rows_before_cuts] |= BITS[REPEATS_BEFORE_CUTS]
        for cause in (*drop, CUT):
            for rows in self._slices(cause):
                causes[rows] |= BITS[cause]
        for kind in drop:
            spared = BITS[kind] | BITS[REPEATS_BEFORE_CUTS] if kind == REPEATS else BITS[kind]
            for rows in self._slices(dismissal_of(kind)):
                causes[rows] &= ~spared
        return causes

    def _slices(self, *labels: str) -> Iterator[slice]:
        for label, recording, (start, stop) in self._table:
            if label in labels and recording in self._first_rows:
                yield slice(self._first_rows[recording] + start, self._first_rows[recording] + stop)


def has_any(causes: Array, *names: str) -> Array:
    """Returns a mask of the rows that have any of the named causes."""
    return np.asarray(causes & np.uint8(sum(int(BITS[name]) for name in names)) != 0)

"""Looks up the split that a family already has, in the project's splits file and in the store's ledger.

The file's lines for this build's settings count most, and then the ledger. Lines for other shares only fill gaps, and
those splits then follow the change of shares, as the ledger's do.
"""

import numpy as np

from playmill.config.settings import SplitSettings
from playmill.merge.kinship import Kinship
from playmill.merge.ledger import Deal
from playmill.merge.shared_splits import Matches, SharedSplits
from playmill.model.names import UNPLACED
from playmill.tables.columns import Array


class EarlierSplits:
    """Copies the file's splits into a deal, and keeps track of the settings that each split was dealt with."""

    def __init__(self, shared: SharedSplits, deal: Deal, settings: SplitSettings, in_store: Array) -> None:
        """Places the entries that only the file knows. `in_store` has the deal's splits as the last build left them."""
        self._shared, self._deal, self._in_store = shared, deal, in_store
        self.settings = [*reversed(shared.other_settings), deal.settings, settings]
        """The later the settings are in this list, the more their splits count."""
        *others, self._of_ledger, self._of_build = range(len(self.settings))
        self._of_others = others[::-1]
        self._own_lines = shared.exact(settings)
        self.in_file = self._own_lines.copy()
        """The split that each entry has from the file, or `UNPLACED`."""

        deal.splits = np.where((in_store < 0) & (self._own_lines >= 0), self._own_lines, deal.splits)
        self._dealt_with = np.select([self._own_lines >= 0, deal.splits >= 0], [self._of_build, self._of_ledger], -1)
        for number in self._of_others:
            self._take(np.where(deal.splits < 0, shared.exact(self.settings[number]), UNPLACED), number)

    def follow_file(self, kin: Kinship, relatives: Matches) -> None:
        """Moves each family that the file has in another split, by a line of its own or else by a relative's."""
        has_line = self._own_lines >= 0
        is_changed = has_line & (self._own_lines != self._in_store)
        self._take(np.where(is_changed, self._own_lines, UNPLACED), self._of_build)
        by_lines = kin.highest(np.where(has_line, self._deal.splits, UNPLACED))
        by_relatives = self._splits_by(kin, relatives, self._of_build)
        splits = np.select([has_line, kin.any(is_changed), by_lines < 0], [UNPLACED, by_lines, by_relatives], UNPLACED)
        self._take(splits, self._of_build)

    def recall(self, kin: Kinship, relatives: Matches, inherited: Array) -> tuple[Array, Array]:
        """Returns the split of each entry's family, and the position of the settings that dealt it, or -1 for both.

        `inherited` has the split that each family gets from the episodes whose place it took in a file.
        """
        predecessors = self._shared.predecessors()
        best_first: list[tuple[Array, Array | int]] = [
            (kin.highest(self._deal.splits), kin.highest(self._dealt_with)),
            *((self._splits_by(kin, relatives, number), number) for number in self._of_others),
            (inherited, self._of_ledger),
            *((self._splits_by(kin, predecessors, number), number) for number in (self._of_build, *self._of_others)),
        ]
        splits, numbers = zip(*best_first, strict=True)
        is_known = [each >= 0 for each in splits]
        return np.select(is_known, splits, UNPLACED), np.select(is_known, numbers, -1)

    def _take(self, splits: Array, number: int) -> None:
        """Puts splits from the file into the deal, as dealt with the settings at `number`."""
        is_given = splits >= 0
        self._deal.splits = np.where(is_given, splits, self._deal.splits)
        self.in_file[is_given] = splits[is_given]
        self._dealt_with[is_given] = number

    def _splits_by(self, kin: Kinship, matches: Matches, number: int) -> Array:
        return kin.highest(self._shared.splits_by(matches, self.settings[number]))

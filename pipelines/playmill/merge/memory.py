"""Ranks what the project's splits file and the store's ledger remember of a family's split.

The file's lines for this build's settings come first, and then the ledger. Lines for other shares only fill in, and
those splits then follow the change of shares as the ledger's do.
"""

import numpy as np

from playmill.config.settings import SplitSettings
from playmill.merge.kinship import Kinship
from playmill.merge.ledger import Deal
from playmill.merge.shared_splits import Matches, SharedSplits
from playmill.model.names import UNPLACED
from playmill.tables.columns import Array


class Memory:
    """Brings the file's splits into a deal, and keeps track of the settings that dealt each split."""

    def __init__(self, shared: SharedSplits, deal: Deal, settings: SplitSettings, in_store: Array) -> None:
        """Places the entries that only the file knows. `in_store` has the deal's splits as the last build left them."""
        self._shared, self._deal, self._in_store, self._own_lines = shared, deal, in_store, shared.exact(settings)
        self.settings = [*reversed(shared.other_settings), deal.settings, settings]
        """The later the settings are in this list, the more their splits count."""
        self._of_ledger, self._of_build = len(self.settings) - 2, len(self.settings) - 1
        self._of_others = range(self._of_ledger)[::-1]
        self.in_file = self._own_lines.copy()
        """The split that each entry has from the file, or `UNPLACED`."""

        deal.splits = np.where((in_store < 0) & (self._own_lines >= 0), self._own_lines, deal.splits)
        self._dealt_with = np.select([self._own_lines >= 0, deal.splits >= 0], [self._of_build, self._of_ledger], -1)
        for number in self._of_others:
            self._take(np.where(deal.splits < 0, shared.exact(self.settings[number]), UNPLACED), number)

    def follow_file(self, kin: Kinship, relatives: Matches) -> None:
        """Moves each family that the file has in another split, by a line of its own or else by a relative's."""
        everyone, has_line = np.arange(len(kin.family)), self._own_lines >= 0
        is_news = has_line & (self._own_lines != self._in_store)
        self._take(np.where(is_news, self._own_lines, UNPLACED), self._of_build)
        by_lines = kin.highest(everyone, np.where(has_line, self._deal.splits, UNPLACED))
        has_news = kin.highest(everyone, is_news.astype(int)) > 0
        by_relatives = self._by(kin, relatives, self._of_build)
        splits = np.select([has_line, has_news, by_lines < 0], [UNPLACED, by_lines, by_relatives], UNPLACED)
        self._take(splits, self._of_build)

    def recall(self, kin: Kinship, relatives: Matches, inherited: Array) -> tuple[Array, Array]:
        """Returns the split of each entry's family, and the position of the settings that dealt it, or -1 for both."""
        everyone, predecessors = np.arange(len(kin.family)), self._shared.predecessors()
        sources: list[tuple[Array, Array | int]] = [
            (kin.highest(everyone, self._deal.splits), kin.highest(everyone, self._dealt_with)),
            *((self._by(kin, relatives, number), number) for number in self._of_others),
            (inherited, self._of_ledger),
            *((self._by(kin, predecessors, number), number) for number in (self._of_build, *self._of_others)),
        ]
        splits, numbers = zip(*sources, strict=True)
        is_known = [each >= 0 for each in splits]
        return np.select(is_known, splits, UNPLACED), np.select(is_known, numbers, -1)

    def _take(self, splits: Array, number: int) -> None:
        is_given = splits >= 0
        self._deal.splits = np.where(is_given, splits, self._deal.splits)
        self.in_file[is_given], self._dealt_with[is_given] = splits[is_given], number

    def _by(self, kin: Kinship, matches: Matches, number: int) -> Array:
        return kin.highest(np.arange(len(kin.family)), self._shared.splits_by(matches, self.settings[number]))

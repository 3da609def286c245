"""Turns actions of any kind into rows of small whole numbers, which the forest predicts.

A class, or a choice of a button, becomes a column that says whether it was taken. A continuous control becomes its
rank among the dataset's values, so that neither its unit nor a few huge movements of the mouse decide a score.
"""

import numpy as np

from playmill.model.names import ACTION, BRANCHES, LABEL
from playmill.tables.columns import Array, Columns

RANKS = 63
"""The target of a choice that was taken. Ranks go from 0 to twice this, so a key gives this difference there too."""
_MOST_COLUMNS = 32


def choices_in(actions: Columns) -> list[Array]:
    """Returns the discrete controls: the label, and each branch."""
    return [*([actions[LABEL]] if LABEL in actions else []), *(actions[BRANCHES].T if BRANCHES in actions else [])]


def amounts_in(actions: Columns) -> list[Array]:
    """Returns the continuous controls."""
    return list(actions[ACTION].reshape(len(actions[ACTION]), -1).T) if ACTION in actions else []


class Targets:
    def __init__(self, actions: Columns) -> None:
        """Learns the scales from a sample of the dataset's actions, and keeps the 32 columns that vary most there."""
        self._edges = [np.sort(each)[np.arange(1, 2 * RANKS, 2) * len(each) // (2 * RANKS)] for each in amounts_in(actions)]
        ranked = [(-self.rank(place, each).var(), place, None) for place, each in enumerate(amounts_in(actions))]
        chosen = []
        for place, control in enumerate(choices_in(actions)):
            values, counts = np.unique(control, return_counts=True)
            variances = RANKS**2 * counts * (len(control) - counts) / len(control) ** 2
            # Of two choices, the first says nothing that the second does not.
            chosen += [(-v, place, c) for v, c in zip(variances, values, strict=True)][int(len(values) == 2) :]  # noqa: PLR2004
        columns = sorted([*ranked, *chosen], key=lambda each: round(each[0], 6))[:_MOST_COLUMNS]
        self._columns = [(place, choice) for _, place, choice in columns]

    def of(self, actions: Columns) -> Array:
        """Returns a row of uint8 targets for each action."""
        amounts, choices = amounts_in(actions), choices_in(actions)
        targets = np.empty((len([*amounts, *choices][0]), len(self._columns)), np.uint8)
        for column, (place, choice) in enumerate(self._columns):
            is_amount = choice is None
            targets[:, column] = self.rank(place, amounts[place]) if is_amount else (choices[place] == choice) * RANKS
        return targets

    def rank(self, place: int, amounts: Array) -> Array:
        """Returns the rank of each value of a continuous control. Equal values get the middle of their ranks."""
        edges = self._edges[place]
        return np.searchsorted(edges, amounts) + np.searchsorted(edges, amounts, side="right")

"""Turns actions of any kind into rows of small whole numbers, which the forest predicts.

A class, or a choice of a button, becomes a column that says whether it was taken. A continuous control becomes its
rank among the dataset's values, so that neither its unit nor a few huge movements of the mouse decide a score.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from playmill.model.names import ACTION, BRANCHES, LABEL
from playmill.tables.columns import Array, Columns

RANKS = 64
"""The target of a choice that was taken. Ranks go from 0 to twice this, so a pressed key adds as much to its rank."""
_MOST_COLUMNS = 32
_HASH_BITS = 38  # The other bits number the episodes of a batch.
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Controls(NamedTuple):
    """The actions of some samples. Each array has a row for each sample and a column for each control, if any."""

    choices: Array
    """The label, and then the branches."""
    amounts: Array
    """The continuous controls."""
    ranks: Array
    """The rank of each amount, as uint8. Equal values get the middle of their ranks."""


class Targets:
    def __init__(self, actions: Columns) -> None:
        """Learns the ranks from a sample of the dataset's actions, and keeps the 32 columns that vary most there."""
        amounts = _side_by_side(actions, [ACTION], np.float32)
        quantiles = np.arange(1, 2 * RANKS, 2) * len(amounts) // (2 * RANKS)
        self._edges = np.ascontiguousarray(np.sort(amounts, axis=0)[quantiles].T)
        controls = self.controls(actions)
        columns: list[tuple[float, int, int | None]] = [
            (float(each.var()), place, None) for place, each in enumerate(controls.ranks.T)
        ]
        for place, control in enumerate(controls.choices.T):
            values, counts = np.unique(control, return_counts=True)
            variances = RANKS**2 * counts * (len(control) - counts) / len(control) ** 2
            first = int(len(values) == len((False, True)))  # Of two choices, each says all about the other.
            columns += [(each, place, value) for each, value in zip(variances[first:], values[first:], strict=True)]
        self._columns = [each[1:] for each in sorted(columns, key=lambda each: -round(each[0], 6))[:_MOST_COLUMNS]]

    def controls(self, actions: Columns) -> Controls:
        amounts = _side_by_side(actions, [ACTION], np.float32)
        ranks = np.empty(amounts.shape, np.uint8)
        if ranks.size:
            from playmill.scores.kernels import fill_ranks  # Numba takes half a second to import.

            fill_ranks(amounts, self._edges, ranks)
        return Controls(_side_by_side(actions, [LABEL, BRANCHES], np.int64), amounts, ranks)

    def of(self, controls: Controls) -> Array:
        """Returns a row of uint8 targets for each action."""
        targets = np.empty((len(controls.ranks), len(self._columns)), np.uint8)
        for column, (place, choice) in enumerate(self._columns):
            if choice is None:
                targets[:, column] = controls.ranks[:, place]
            else:
                targets[:, column] = (controls.choices[:, place] == choice) * np.uint8(RANKS)
        return targets


def count_actions(controls: Iterable[Array], counts: Array) -> tuple[Array, Array]:
    """Returns, for each distinct action of each episode, the episode's number and how often it has that action.

    `controls` has columns of whole numbers, and `counts` says how many of their rows each episode has.
    """
    hashes = np.zeros(counts.sum(), np.uint64)
    for control in controls:
        hashes += control.astype(np.uint64)
        hashes *= _ODD
    episodes = np.arange(len(counts), dtype=np.uint64).repeat(counts)
    keys, uses = np.unique(episodes << _HASH_BITS | hashes >> (64 - _HASH_BITS), return_counts=True)
    return (keys >> _HASH_BITS).astype(np.intp), uses


def _side_by_side(actions: Columns, names: list[str], dtype: type) -> Array:
    count = len(next(iter(actions.values())))
    columns = [actions[name].reshape(count, -1) for name in names if name in actions]
    return np.concatenate([np.empty((count, 0), dtype), *columns], axis=1, dtype=dtype)

"""Predicts actions from what was seen, with trees that were not grown on the episode's own family.

Trees come in pairs. For each pair the families are divided at random into two halves, with a tree for each half, and
an episode is predicted by the tree of the half that it is not in. So all the other families have a say in each
prediction, and the cost does not grow with their number.
"""

from typing import NamedTuple

import numpy as np

from playmill.runtime.threads import made_ahead
from playmill.tables.columns import Array, starts_of
from playmill.tables.hashing import draw

PAIRS = 8
_FRACTIONS = 16
SCALE = PAIRS * _FRACTIONS
"""Predictions are whole numbers: the predicted targets, times this."""
_MOST_ROWS = 1 << 14
_LEAF_ROWS = 4
_DRAWS = 8191  # A prime, so that the nodes of a tree do not all make the same tries.


class _Nodes(NamedTuple):
    """The nodes of one or more trees, as `kernels` describes them."""

    features: Array
    thresholds: Array
    children: Array
    values: Array


class Forest:
    def __init__(self, seen: Array, targets: Array, families: Array, threads: int) -> None:
        """Grows the trees on some samples: float32 features, uint8 targets, and the number of each one's family."""
        self._families, members = np.unique(families, return_inverse=True)
        ranks = [draw(np.arange(len(self._families)), "halves", pair).argsort().argsort() for pair in range(PAIRS)]
        self._halves = np.stack(ranks, axis=1) % 2
        by_feature, shuffled = np.ascontiguousarray(seen.T), draw(np.arange(len(seen)), "rows", 0).argsort()

        def tree(number: int) -> _Nodes:
            rows = np.roll(shuffled, number * len(shuffled) // (2 * PAIRS))
            rows = rows[self._halves[members[rows], number // 2] == number % 2][:_MOST_ROWS]
            return _grown(by_feature, targets, rows.astype(np.int32), number)

        trees = list(made_ahead(tree, range(2 * PAIRS), threads))
        self._roots = starts_of([len(each.children) for each in trees]).astype(np.uint32)
        trees = [each._replace(children=each.children + root) for each, root in zip(trees, self._roots, strict=False)]
        self._nodes = _Nodes(*map(np.concatenate, zip(*trees, strict=True)))

    def predict(self, seen: Array, families: Array, counts: Array) -> Array:
        """Returns `SCALE` times the predicted targets of some episodes, each of a family and with a count of rows."""
        from playmill.scores.kernels import add_predictions  # Numba takes half a second to import.

        places = np.searchsorted(self._families, families).clip(max=len(self._families) - 1)
        # A family that no tree has seen takes the first tree of each pair, whose half is never empty.
        halves = np.where((self._families[places] == families)[:, None], 1 - self._halves[places], 0)
        roots = self._roots[2 * np.arange(PAIRS) + halves].repeat(counts, axis=0)
        predicted = np.zeros((len(seen), self._nodes.values.shape[1]), np.int32)
        add_predictions(seen, roots, *self._nodes, predicted)
        return predicted


def _grown(by_feature: Array, targets: Array, rows: Array, seed: int) -> _Nodes:
    from playmill.scores.kernels import grow  # Numba takes half a second to import.

    most = 2 * len(rows) // _LEAF_ROWS + 1
    thresholds, values = np.full(most, np.inf, np.float32), np.zeros((most, targets.shape[1]), np.uint16)
    nodes = _Nodes(np.zeros(most, np.uint16), thresholds, np.zeros(most, np.uint32), values)
    if not len(rows):
        return nodes
    draws = (draw(np.arange(_DRAWS), "splits", seed) >> np.uint64(1)).astype(np.int64)
    count = grow(by_feature, targets, rows, draws, _LEAF_ROWS, _FRACTIONS, *nodes)
    return _Nodes(*(column[:count] for column in nodes))

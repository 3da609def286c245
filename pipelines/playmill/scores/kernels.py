# mypy: disable-error-code="untyped-decorator"
"""The loops that rank actions, and that grow and run extremely randomised regression trees. Numba compiles them.

Targets are bytes and sums are whole numbers, so every machine grows the same trees and predicts the same values.
A tree is four arrays with a row for each node. A sample goes from a node to `children[node]`, or to the node after that
if its feature `features[node]` is above `thresholds[node]`. A leaf is its own child, and has an infinite threshold.
"""

import numpy as np
from numba import njit

from playmill.tables.columns import Array

_TRIAL_ROWS = 128
_TRIES = 32
_LANES = 16


@njit(nogil=True, cache=True)
def grow(
    seen: Array,
    targets: Array,
    rows: Array,
    draws: Array,
    leaf_rows: int,
    fractions: int,
    features: Array,
    thresholds: Array,
    children: Array,
    values: Array,
) -> int:
    """Grows a tree on `rows`, which must be shuffled, and returns its number of nodes. It reorders `rows`.

    `seen` has a row for each feature, and `draws` has random numbers. Each node tries `_TRIES` random splits on its
    first `_TRIAL_ROWS` rows, and takes the one that most reduces the targets' variance. Its value is those rows' mean
    target, times `fractions`.
    """
    width, nodes, drawn = targets.shape[1], 1, 0
    spans = np.zeros((len(children), 2), np.int64)
    spans[0, 1] = len(rows)
    spare, tried = np.empty(len(rows), np.int32), np.empty((width, _TRIAL_ROWS), np.int32)
    is_above, totals = np.empty(_TRIAL_ROWS, np.int32), np.empty(width, np.int64)
    for node in range(len(children)):
        if node == nodes:
            break
        start, stop = spans[node, 0], spans[node, 1]
        count = min(stop - start, _TRIAL_ROWS)
        best = 0.0
        for column in range(width):
            total = 0
            for place in range(count):
                tried[column, place] = targets[rows[start + place], column]
                total += tried[column, place]
            totals[column], values[node, column] = total, total * fractions // count
        features[node], thresholds[node], children[node] = 0, np.inf, node
        for _ in range(_TRIES if count >= 2 * leaf_rows and nodes + 2 <= len(children) else 0):
            draw, drawn = draws[drawn % len(draws)], drawn + 1
            feature = (draw >> 20) % len(seen)
            numbers = seen[feature]
            threshold, above = numbers[rows[start + (draw & 0xFFFFF) % count]], 0
            for place in range(count):
                is_above[place] = numbers[rows[start + place]] > threshold
                above += is_above[place]
            if min(above, count - above) < leaf_rows:
                continue
            squares = 0
            for column in range(width):
                total = 0
                for place in range(count):
                    total += is_above[place] * tried[column, place]
                squares += (total * count - totals[column] * above) ** 2
            gain = squares / (above * (count - above))
            if gain > best:
                best = gain
                features[node], thresholds[node] = feature, threshold
        if best > 0:
            numbers, middle, above = seen[features[node]], start, 0
            for place in range(start, stop):  # The rows keep their order, so each child's first rows are a fair sample.
                row = rows[middle] = spare[above] = rows[place]
                goes_up = int(numbers[row] > thresholds[node])
                middle, above = middle + 1 - goes_up, above + goes_up
            for place in range(above):
                rows[middle + place] = spare[place]
            spans[nodes, 0], spans[nodes, 1], spans[nodes + 1, 0], spans[nodes + 1, 1] = start, middle, middle, stop
            children[node], nodes = nodes, nodes + 2
    return nodes


@njit(nogil=True, cache=True)
def add_predictions(
    seen: Array, roots: Array, features: Array, thresholds: Array, children: Array, values: Array, out: Array
) -> None:
    """Adds to each row of `out` the values of the leaves that its row of `seen` reaches, from its row of `roots`."""
    nodes = np.empty(_LANES, np.uint32)
    for tree in range(roots.shape[1]):
        for first in range(0, len(seen), _LANES):
            # Several rows descend together, so that the processor need not wait for each look-up.
            lanes, moved = min(_LANES, len(seen) - first), 1
            for lane in range(lanes):
                nodes[lane] = roots[first + lane, tree]
            while moved:
                moved = 0
                for lane in range(lanes):
                    node = nodes[lane]
                    nodes[lane] = children[node] + (seen[first + lane, features[node]] > thresholds[node])
                    moved |= nodes[lane] != node
            for lane in range(lanes):
                for column in range(out.shape[1]):
                    out[first + lane, column] += values[nodes[lane], column]


@njit(nogil=True, cache=True)
def fill_ranks(amounts: Array, edges: Array, out: Array) -> None:
    """Counts, for each value, the `edges` of its column that it is above twice, and those that it equals once."""
    for row in range(len(amounts)):
        for column in range(len(edges)):
            amount, own, rank = amounts[row, column], edges[column], np.int32(0)
            if row and amount == amounts[row - 1, column]:  # Keys are held.
                out[row, column] = out[row - 1, column]
                continue
            for edge in range(len(own)):
                rank = np.int32(rank + np.int32(amount > own[edge]) + np.int32(amount >= own[edge]))
            out[row, column] = rank

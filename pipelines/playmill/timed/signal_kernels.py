# mypy: disable-error-code="untyped-decorator"
"""The loops that run down the steps of a signal, which NumPy does slowly and with many copies. Numba compiles them.

Each takes C-contiguous float32 with a row for each step, and adds its result to `out`.
"""

import numpy as np
from numba import njit

from playmill.tables.columns import Array


@njit(nogil=True, cache=True)
def sum_between(amounts: Array, edges: Array, out: Array) -> None:
    """Sums the rows between rising `edges`, which are row numbers with fractions."""
    for step in range(len(out)):
        start, stop, total = edges[step], edges[step + 1], out[step]
        for row in range(int(start), min(int(stop) + 1, len(amounts))):
            share, amount = np.float32(min(stop, row + 1) - max(start, row)), amounts[row]
            for column in range(len(total)):
                total[column] += share * amount[column]


@njit(nogil=True, cache=True)
def filter_changes(values: Array, weights: Array, out: Array) -> None:
    """Convolves each column's changes from step to step with its own column of `weights`."""
    for step in range(1, len(values)):
        total = out[step]
        for lag in range(min(len(weights), step)):
            weight, now, before = weights[lag], values[step - lag], values[step - lag - 1]
            for column in range(len(total)):
                total[column] += weight[column] * (now[column] - before[column])


@njit(nogil=True, cache=True)
def correlate_changes(values: Array, out: Array) -> None:
    """Sums the products of each column's changes with its earlier changes, in a row of `out` for each lag."""
    for step in range(1, len(values)):
        latest, previous = values[step], values[step - 1]
        for lag in range(min(len(out), step)):
            total, now, before = out[lag], values[step - lag], values[step - lag - 1]
            for column in range(len(total)):
                total[column] += (latest[column] - previous[column]) * (now[column] - before[column])

"""Decides which dataset each sample of a mix's epoch comes from. The order is a pure function of the arguments.

Each dataset is read in its own shuffled order, pass after pass, and an epoch goes on where the one before it stopped.
The mix only weaves those orders together, so the samples of one clip of video stay close in time.
"""

from collections.abc import Callable, Sequence

import numpy as np

from playmill.tables.columns import Array, numbered
from playmill.tables.hashing import uniform

_COLUMNS = 16
"""A dataset's draws keep their places modulo this number. So 2, 4, 8 or 16 ranks still each decode their own clips."""


def quotas(weights: Sequence[float], total: int) -> Array:
    """Divides `total` samples in proportion to `weights`. The largest remainders get the samples that are left over."""
    scaled = np.array(weights, float) / max(weights)
    exact = scaled / scaled.sum() * total
    whole = exact.astype(np.int64)
    whole[np.argsort(whole - exact, kind="stable")[: total - whole.sum()]] += 1
    return np.asarray(whole)


def draws(order_of_pass: Callable[[int], Array], length: int, quota: int, epoch: int) -> Array:
    """Returns the `quota` positions that a dataset of `length` samples gives in an epoch."""
    first, skipped = divmod(epoch * quota, length)
    passes = range(first, first - (skipped + quota) // -length)
    return np.concatenate([order_of_pass(number) for number in passes])[skipped : skipped + quota]


def woven(counts: Array, key: str) -> Array:
    """Returns an order of all the datasets' draws, which are numbered through one dataset after another.

    Each dataset's draws stay nearly in order, and are spread evenly over the epoch with a little jitter.
    """
    datasets, places = numbered(counts)
    order = np.empty(len(places), np.int64)
    for column in range(min(_COLUMNS, len(places))):
        own = np.arange(column, len(places), _COLUMNS)
        in_column = np.bincount(datasets[own])[datasets[own]]
        times = (places[own] // _COLUMNS + uniform(own, "mix", key)) / in_column
        order[column::_COLUMNS] = own[np.argsort(times, kind="stable")]
    return order

"""Weights samples so that every class counts as much as any other."""

from collections.abc import Iterable

import numpy as np

from playmill.tables.columns import Array


class ClassWeights:
    """A weight for each class, in inverse proportion to its count. The mean over the counted labels is 1."""

    def __init__(self, pieces_of_labels: Iterable[Array]) -> None:
        found, times = zip(*(np.unique(each, return_counts=True) for each in pieces_of_labels), strict=True)
        self._classes, which = np.unique(np.concatenate(found), return_inverse=True)
        counts = np.bincount(which, np.concatenate(times))
        self._weights = counts.sum() / (len(counts) * counts)

    def of(self, labels: Array) -> Array:
        return np.asarray(self._weights[np.searchsorted(self._classes, labels)])

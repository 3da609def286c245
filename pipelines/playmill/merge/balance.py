"""Weights under which every class is as likely as any other."""

import numpy as np

from playmill.columns import Array


class ClassWeights:
    """Their mean over `labels` is 1."""

    def __init__(self, labels: Array) -> None:
        self._classes, counts = np.unique(labels, return_counts=True)
        self._weights = len(labels) / (len(counts) * counts)

    def of(self, labels: Array) -> Array:
        return np.asarray(self._weights[np.searchsorted(self._classes, labels)])

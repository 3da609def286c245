"""Weights under which every class is as likely as any other."""

import numpy as np

from playmill.columns import Array


def class_weights(labels: Array) -> Array:
    """One for each sample. Their mean is 1."""
    _, which, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return np.asarray(len(labels) / (len(counts) * counts[which]))

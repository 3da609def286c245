"""Finds runs of consecutive true rows in a mask."""

import numpy as np

from playmill.tables.columns import Array

SHORTEST_STRETCH = 20
"""A fault that lasts for fewer rows than this is not reported."""


def runs_of(mask: Array, breaks: Array | None = None) -> tuple[Array, Array]:
    """Returns the start and the stop of each run of true rows. A new run starts at each row where `breaks` is true."""
    joined = mask[1:] & mask[:-1] if breaks is None else mask[1:] & mask[:-1] & ~breaks[1:]
    return np.flatnonzero(mask & ~np.append(False, joined)), np.flatnonzero(mask & ~np.append(joined, False)) + 1

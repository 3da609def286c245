"""Stretches of consecutive rows."""

import numpy as np

from playmill.tables.columns import Array

SHORTEST_STRETCH = 20


def runs_of(mask: Array, breaks: Array | None = None) -> tuple[Array, Array]:
    """The start and stop of each run of true rows. A run ends before a row where `breaks` is true."""
    joined = mask[1:] & mask[:-1] if breaks is None else mask[1:] & mask[:-1] & ~breaks[1:]
    return np.flatnonzero(mask & ~np.append(False, joined)), np.flatnonzero(mask & ~np.append(joined, False)) + 1


def long_runs(mask: Array) -> Array:
    """The mask, less its runs that are too short to report."""
    starts, stops = runs_of(mask)
    long = stops - starts >= SHORTEST_STRETCH
    return _mask_of(starts[long], stops[long], len(mask))


def stretch_starts(mask: Array, breaks: Array | None = None) -> Array:
    """A mask of the rows from which a shortest stretch lies within one run."""
    starts, stops = runs_of(mask, breaks)
    long = stops - starts >= SHORTEST_STRETCH
    return _mask_of(starts[long], stops[long] - SHORTEST_STRETCH + 1, len(mask))


def spread(firsts: Array, count: int) -> Array:
    """A mask of the shortest stretches that start at these rows."""
    mask = np.zeros(count, bool)
    for step in range(SHORTEST_STRETCH):
        mask[firsts + step] = True
    return mask


def _mask_of(starts: Array, stops: Array, count: int) -> Array:
    edges = np.zeros(count + 1, np.int8)
    edges[starts] += 1
    edges[stops] -= 1
    return np.asarray(np.cumsum(edges[:-1], dtype=np.int8) > 0)

"""Joins neighbouring blocks of one split into *parts*, and starts each later part of an episode with a *gap*.

A version lists each part as an episode, so nothing that stops at an episode's end can reach from one split into
another. The gap is in the later part, so that a growing file loses no step that was published.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from playmill.merge.blocks import Division
from playmill.merge.samples import Gathered
from playmill.merge.summary import SourceRecording
from playmill.model.names import EPISODE, SOURCE, SPLITS, UNPLACED
from playmill.sessions.selection import Selected
from playmill.tables.columns import Array, starts_of


def gaps_between(division: Division, first_rows: Array, splits: Array) -> Array:
    """Returns the start and the stop of each gap, as rows counted through all the recordings.

    `first_rows` and `splits` have a value for each block, and for each episode that is not divided.
    """
    gaps = np.array([(each.first_row, each.gap_stop) for each in division.blocks if each.gap_stop], np.int64)
    later = np.searchsorted(first_rows, division.breaks)
    gaps = gaps.reshape(-1, 2)[splits[later] != splits[later - 1]]
    gaps[:-1, 1] = np.minimum(gaps[:-1, 1], gaps[1:, 0])
    return np.asarray(gaps)


def published_gaps(selected: Sequence[Selected], sources: Sequence[SourceRecording]) -> Array:
    """Returns the gaps of the version whose manifest lists `sources`, in the form that `gaps_between` gives."""
    gaps = [
        (offset + earlier.stop, offset + later.start)
        for source, offset in zip(sources, starts_of([each.session.rows for each in selected]), strict=False)
        for earlier, later in pairwise(source.parts)
        if earlier.stop < later.start
    ]
    return np.array(gaps, np.int64).reshape(-1, 2)


def published_copies(sources: Sequence[SourceRecording]) -> Array:
    """Returns the copies that a manifest's `sources` list, in the form of `Assignment.copies`."""
    return np.array([pair for source in sources for pair in source.copies], np.int64).reshape(-1, 2)


def published_splits(gathered: Gathered, sources: Sequence[SourceRecording]) -> Array:
    """Returns the split that a manifest's `sources` give each gathered episode or part, or `UNPLACED`."""
    episodes = gathered.episodes
    splits = np.full(len(episodes[EPISODE]), UNPLACED, np.int8)
    bounds = np.searchsorted(episodes[SOURCE], np.arange(len(sources) + 1)).tolist()
    for source, (start, stop) in zip(sources, pairwise(bounds), strict=True):
        if source.parts:
            splits[start:stop] = [SPLITS.index(each.split) if each.split else UNPLACED for each in source.parts]
        else:
            for name, numbers in source.episodes.items():
                splits[start:stop][numbers] = SPLITS.index(name)
    return splits

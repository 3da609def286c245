"""Lists which episodes of a merged set are in one family, so that none is scored by a model that has seen its copy.

Only the ledger knows the families, and a version must be made again without it. So a version's sources list them.
"""

from collections import defaultdict

import numpy as np

from playmill.merge.kinship import families
from playmill.model.names import SOURCE
from playmill.tables.columns import Array, Columns

Copies = tuple[tuple[int, int], ...]
"""Pairs of rows in the table of episodes: an episode, and the first episode of its family if that is another."""


def pairs_of(family: Array) -> Array:
    """Returns the pairs that `Copies` describes. `family` has a number for each episode, which relatives share."""
    _, firsts, which = np.unique(family, return_index=True, return_inverse=True)
    pairs = np.stack([np.arange(len(family)), firsts[which]], axis=1)
    return np.asarray(pairs[pairs[:, 0] != pairs[:, 1]])


def among_parts(pairs: Array, block_rows: Array, part_rows: Array) -> Array:
    """Turns pairs of blocks into pairs of the parts that hold them. The other arguments have the first row of each."""
    return pairs_of(families(len(part_rows), np.searchsorted(part_rows, block_rows[pairs], side="right") - 1))


def by_source(pairs: Array, episodes: Columns) -> dict[int, Copies]:
    """Groups the pairs by the number of the recording that has the later episode of each."""
    grouped = defaultdict(list)
    for source, (later, first) in zip(episodes[SOURCE][pairs[:, 0]].tolist(), pairs.tolist(), strict=True):
        grouped[source].append((later, first))
    return {source: tuple(own) for source, own in grouped.items()}

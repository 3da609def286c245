"""Finds, within long episodes, the rows that are near copies of known blocks, so that they can be divided alike."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from playmill.merge.dealt_play import NEW
from playmill.steps.near_alignment import MOST_OF_IT, Overlap, overlaps
from playmill.steps.signatures import Signatures
from playmill.tables.columns import Array

_BESIDE_ROWS = 8


def owners_by_signatures(
    blocks: Signatures, episodes: Signatures, may_own: Callable[[Array, Array], Array], threads: int
) -> list[Array]:
    """Returns, for each of `episodes`, the number of the block that each of its rows is a near copy of, or `NEW`.

    `may_own` is given numbers of blocks and of episodes, and says which of those pairs to consider. Where several
    blocks have a row, the first wins.
    """
    found = defaultdict(list)
    for block, episode, overlap in overlaps(blocks, episodes, may_own, threads):
        found[episode].append((block, overlap))
    owners = [np.full(length, NEW, np.int32) for length in np.diff(episodes.starts).tolist()]
    for episode, matches in found.items():
        for block, overlap in reversed(_believed(matches)):
            for _, _, start, stop in _unbroken(overlap):
                owners[episode][start:stop] = block
    return owners


def _believed(matches: Sequence[tuple[int, Overlap]]) -> list[tuple[int, Overlap]]:
    """Picks the blocks that an episode has a copy of, and not just a scene from, such as a logo or a way to respawn.

    A cut may leave only a part of a block. That is enough if it lies right beside another block's rows.
    """
    spans = np.array([(each.pieces[0, 2], each.pieces[-1, 3]) for _, each in matches])
    follows = abs(spans[:, None, 0] - spans[:, 1]) <= _BESIDE_ROWS
    has_neighbour = follows.any(axis=0) | follows.any(axis=1)
    is_copy = np.array([each.is_copy or each.shares.max() >= MOST_OF_IT for _, each in matches])
    # In a game whose runs all look alike, many blocks would claim the same rows.
    is_doubtful = np.array([each.is_doubtful for _, each in matches])
    common = np.minimum(spans[:, None, 1], spans[:, 1]) - np.maximum(spans[:, None, 0], spans[:, 0])
    is_contested = np.count_nonzero(2 * common > np.diff(spans), axis=1) > 2
    is_believed = (is_copy | has_neighbour) & ~(is_doubtful & is_contested)
    return [matches[number] for number in np.lexsort((np.arange(len(matches)), is_doubtful)) if is_believed[number]]


def _unbroken(overlap: Overlap) -> list[list[int]]:
    """Returns the overlap's pieces, each grown to meet the next if the rows between could be the block's too."""
    pieces = overlap.pieces.copy()
    rate = np.diff(pieces[:, 2:]).sum() / np.diff(pieces[:, :2]).sum()
    fits = pieces[1:, 2] - pieces[:-1, 3] <= rate * (pieces[1:, 0] - pieces[:-1, 1]) + _BESIDE_ROWS
    pieces[:-1, 3][fits] = pieces[1:, 2][fits]
    return [list(each) for each in pieces.tolist()]

"""Finds, within long episodes, the rows that are near copies of known blocks, so that they can be divided alike."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from playmill.merge.dealt_play import NEW
from playmill.steps.near_alignment import overlaps
from playmill.steps.overlap import BURST_ROWS, MOST_OF_IT, Overlap
from playmill.steps.signatures import Signatures
from playmill.tables.columns import Array, runs_of

MOST_DOUBT = 0.3
"""A block is no copy if more of it than this is doubtful. A screen recording's copy has the same keys pressed."""
_BESIDE_ROWS = 8


def owners_by_signatures(
    blocks: Signatures, episodes: Signatures, may_own: Callable[[Array, Array], Array], threads: int
) -> list[Array]:
    """Returns, for each of `episodes`, the number of the block that each of its rows is a near copy of, or `NEW`.

    `may_own` is given numbers of blocks and of episodes, and says which of those pairs to consider. Where several
    blocks have a row, the surest wins, and then the first.
    """
    found = defaultdict(list)
    for block, episode, overlap in overlaps(blocks, episodes, may_own, threads):
        if overlap.doubt <= MOST_DOUBT:
            found[episode].append((block, _without_strays(overlap)))
    owners = [np.full(length, NEW, np.int32) for length in np.diff(episodes.starts).tolist()]
    for episode, matches in found.items():
        own = owners[episode]
        for block, overlap in reversed(_believed(matches)):
            for _, _, start, stop in _unbroken(overlap):
                own[start:stop] = block
        # A few rows between two blocks could be either's. A block starts with a gap, so they are safe in the later.
        for start, stop in zip(*runs_of(own == NEW), strict=True):
            if stop - start <= _BESIDE_ROWS + BURST_ROWS and stop < len(own):
                own[start:stop] = own[stop]
    return owners


def _without_strays(overlap: Overlap) -> Overlap:
    """Drops the pieces that are out of order with the longest, as a scene that the game repeats can be."""
    pieces = overlap.pieces
    numbers, longest = np.arange(len(pieces)), int((pieces[:, 3] - pieces[:, 2]).argmax())
    is_stray = np.where(numbers < longest, pieces[:, 2] >= pieces[longest, 2], pieces[:, 3] < pieces[longest, 3])
    return overlap._replace(pieces=pieces[~is_stray])


def _believed(matches: Sequence[tuple[int, Overlap]]) -> list[tuple[int, Overlap]]:
    """Picks the blocks that an episode has a copy of, and not just a scene from, such as a logo. The surest come first.

    A cut may leave only the start or the end of a block. That is enough where it meets the end or the start of another.
    """
    starts, stops = np.array([(each.pieces[0, 2], each.pieces[-1, 3]) for _, each in matches]).T
    has_start = np.array([each.pieces[0, 0] <= _BESIDE_ROWS for _, each in matches])
    has_end = np.array([each.lengths[0] - each.pieces[-1, 1] <= _BESIDE_ROWS for _, each in matches])
    follows = (abs(starts[:, None] - stops) <= _BESIDE_ROWS) & has_start[:, None] & has_end
    is_copy = np.array([each.is_copy or each.shares.max() >= MOST_OF_IT for _, each in matches])
    is_believed = is_copy | follows.any(axis=0) | follows.any(axis=1)
    # Several may be copies of each other, so a slight lead in telling steps does not count.
    surest_first = np.lexsort((np.array([-each.telling.bit_length() for _, each in matches]), ~is_copy))
    return [matches[number] for number in surest_first.tolist() if is_believed[number]]


def _unbroken(overlap: Overlap) -> list[list[int]]:
    """Returns the overlap's pieces, each grown to meet the next if the rows between could be the block's too."""
    pieces = overlap.pieces.copy()
    rate = np.diff(pieces[:, 2:]).sum() / np.diff(pieces[:, :2]).sum()
    fits = pieces[1:, 2] - pieces[:-1, 3] <= rate * (pieces[1:, 0] - pieces[:-1, 1]) + _BESIDE_ROWS
    pieces[:-1, 3][fits] = pieces[1:, 2][fits]
    if overlap.lengths[0] - pieces[-1, 1] > _BESIDE_ROWS:  # The first rows after a cut may fit by chance.
        pieces[-1, 3] = max(pieces[-1, 2], pieces[-1, 3] - BURST_ROWS)
    return [list(each) for each in pieces.tolist()]

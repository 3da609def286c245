"""Finds frames that two splits share, as they do when a recorder's window runs on into its next file."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from playmill.model.names import FRAMES, SOURCE, SPLITS, TRAIN
from playmill.sessions.session import Session, read_frame_hashes
from playmill.storage.store import Store
from playmill.tables.columns import Array, map_blocks, pieces, starts_of
from playmill.tables.sorting import perhaps_among, sort_hashes


def leaking_samples(
    samples: Mapping[str, Array], splits: Array, store: Store, sessions: Sequence[Session], threads: int
) -> Array:
    """Returns a mask of the dev and test samples that have a frame equal to a frame of another split's sample."""
    hashes, first_frames = _all_frames(store, sessions)

    def frames_of(split: int) -> Iterator[tuple[Array, Array]]:
        """Yields the rows of the split's samples and the numbers of their frames, a block at a time."""

        def look_up(piece: slice) -> tuple[Array, Array]:
            rows = piece.start + np.flatnonzero(splits[piece] == split)
            return rows, first_frames[samples[SOURCE][rows], None] + samples[FRAMES].take(rows, axis=0)

        return map_blocks(look_up, pieces(len(splits)), len(splits), threads=1)

    shown_by = np.zeros(len(hashes), np.uint8)  # A bit for each split.
    for split in range(len(SPLITS)):
        for _, frames in frames_of(split):
            shown_by[frames] |= 1 << split
    # Frames that only train has, which are most, need no sorting.
    suspects = perhaps_among(hashes, hashes[shown_by > 1 << TRAIN], threads)
    _, copies, originals = sort_hashes(hashes[suspects], threads)
    copies, originals = suspects[copies], suspects[originals]
    np.bitwise_or.at(shown_by, originals, shown_by[copies])
    shown_by[copies] = shown_by[originals]

    leaking = np.zeros(len(splits), bool)
    for split in set(range(len(SPLITS))) - {TRAIN}:
        for rows, frames in frames_of(split):
            leaking[rows] = (shown_by[frames] != 1 << split).any(axis=1)
    return leaking


def _all_frames(store: Store, sessions: Sequence[Session]) -> tuple[Array, Array]:
    """Returns the hashes of all the sessions' frames end to end, and the position at which each session's begin."""
    starts = starts_of([session.kept[FRAMES] for session in sessions])
    hashes = np.empty(starts[-1], np.uint64)
    for session, (start, stop) in zip(sessions, pairwise(starts.tolist()), strict=True):
        hashes[start:stop] = read_frame_hashes(store.sessions / session.name, session)
    return hashes, starts

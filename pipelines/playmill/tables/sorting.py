"""Puts many millions of 64-bit hashes in order, and finds the equal ones."""

from typing import NamedTuple

import numpy as np

from playmill.runtime.threads import run_tasks
from playmill.tables.columns import Array, map_blocks, pieces

_FEWEST_FOR_A_THREAD = 1 << 16
_CACHED_SIEVE_BYTES = 1 << 19


class Sorted(NamedTuple):
    order: Array
    """The positions in order of their hashes, as a stable `argsort` gives them."""
    copies: Array
    """The positions whose hash an earlier position has too, in ascending order."""
    originals: Array
    """The first position that has the same hash as each of `copies`."""


def sort_hashes(hashes: Array, threads: int) -> Sorted:
    """Sorts hashes, and finds the equal ones.

    Sorting values is four times as fast as `argsort`, so each hash's low bits are replaced with its position, and those
    numbers are sorted. The few whose high bits tie are then sorted again by the whole hash.
    """
    low = np.uint64((1 << len(hashes).bit_length()) - 1)
    keys, near = np.empty(len(hashes), np.uint64), np.zeros(len(hashes) + 1, bool)

    def pack(piece: slice) -> None:
        keys[piece] = hashes[piece] & ~low | np.arange(piece.start, piece.stop, dtype=np.uint64)

    list(map_blocks(pack, pieces(len(keys)), len(keys), threads))
    _sort_in_place(keys, threads)
    for piece in pieces(len(keys[1:])):
        near[1:-1][piece] = keys[1:][piece] ^ keys[:-1][piece] <= low
    keys &= low
    order = keys.view(np.int64)

    unsettled = np.flatnonzero(near[1:] | near[:-1])
    positions = order[unsettled]
    order[unsettled] = positions = positions[np.argsort(hashes[positions], kind="stable")]
    return Sorted(order, *_copies(positions, hashes[positions]))


def perhaps_among(hashes: Array, wanted: Array, threads: int) -> Array:
    """Returns the positions in `hashes` that may hold one of `wanted`, as a Bloom filter would.

    No match is missed, and up to about an eighth of the other positions are returned too.
    """
    bits = max(8 * len(wanted), min(len(hashes), _CACHED_SIEVE_BYTES), 1).bit_length()
    sieve, shift = np.zeros(1 << bits, bool), np.uint64(64 - bits)
    sieve[(wanted >> shift).view(np.int64)] = True

    def sift(piece: slice) -> Array:
        return sieve[(hashes[piece] >> shift).view(np.int64)]

    return np.flatnonzero(np.concatenate(list(map_blocks(sift, pieces(len(hashes)), len(hashes), threads))))


def _sort_in_place(values: Array, threads: int) -> None:
    parts = min(threads, len(values) // _FEWEST_FOR_A_THREAD)
    if parts > 1:
        cuts = [len(values) * part // parts for part in range(1, parts)]
        values.partition(cuts)
        run_tasks(lambda part, _: part.sort(), np.split(values, cuts), parts, lambda _: None)
    else:
        values.sort()


def _copies(positions: Array, ascending_hashes: Array) -> tuple[Array, Array]:
    is_copy = np.zeros(len(positions), bool)
    is_copy[1:] = ascending_hashes[1:] == ascending_hashes[:-1]
    copies, originals = positions[is_copy], positions[~is_copy][np.cumsum(~is_copy)[is_copy] - 1]
    ascending = np.argsort(copies)
    return copies[ascending], originals[ascending]

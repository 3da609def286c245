"""Orders a merged set: train, then dev, then test, each by a seeded hash of the sample's id."""

import numpy as np

from playmill.model.errors import PlaymillError
from playmill.model.names import SAMPLE_ID, SPLIT, SPLITS
from playmill.tables.columns import Array, map_blocks, pieces
from playmill.tables.hashing import draw
from playmill.tables.npy import ColumnFiles
from playmill.tables.sorting import sort_hashes


def write_shuffled(recorded: ColumnFiles, splits: Array, shuffled: ColumnFiles, seed: int, threads: int) -> None:
    """Writes the samples that have a split to `shuffled`: train, dev, then test, each in seeded order.

    `splits` has each sample's split, or -1, and becomes a column too. It works a column at a time, and deletes each
    column from `recorded`.
    """
    order = _order(recorded, splits, seed, threads)

    def write(name: str, column: Array) -> None:
        shuffled.write(map_blocks(lambda rows: {name: column.take(rows, axis=0)}, order, len(column), threads))

    write(SPLIT, splits)
    for name in recorded:
        write(name, recorded[name])
        recorded.file(name).unlink()  # Delete it now, before the system spends time flushing it to disk.


def places_of(wanted: Array, shuffled_ids: Array, seed: int) -> Array:
    """Returns the position of each wanted sample id in `shuffled_ids`, or -1 if it is not there.

    `shuffled_ids` must be one split's ids in the order that `seed` gave them, since this is a binary search.
    """
    ranks, places = _ranks(shuffled_ids, seed), np.empty(len(wanted), np.int64)
    for piece in pieces(len(wanted)):
        nearest = np.searchsorted(ranks, _ranks(wanted[piece], seed)).clip(max=len(ranks) - 1)
        places[piece] = np.where(shuffled_ids[nearest] == wanted[piece], nearest, -1)
    return places


def _order(recorded: ColumnFiles, splits: Array, seed: int, threads: int) -> list[Array]:
    """Returns the shuffled row numbers of the samples that have a split, in blocks: train, dev, then test.

    Raises PlaymillError if two samples have the same id.
    """
    order, clashes, _ = sort_hashes(_ranks(recorded[SAMPLE_ID], seed), threads)
    if len(clashes):
        raise PlaymillError(
            f"Two samples have the id {recorded[SAMPLE_ID][clashes[0]]}, by a rare chance: save the newest recording "
            "again, compressed if it was not, to give its samples new ids."
        )

    def by_split(piece: slice) -> list[Array]:
        rows = order[piece]
        theirs = splits.take(rows)
        return [rows.compress(theirs == split) for split in range(len(SPLITS))]

    parts = list(map_blocks(by_split, pieces(len(order)), len(order), threads))
    return [part[split] for split in range(len(SPLITS)) for part in parts]


def _ranks(ids: Array, seed: int) -> Array:
    ranks = np.empty(len(ids), np.uint64)
    for piece in pieces(len(ids)):
        ranks[piece] = draw(ids[piece], "order", seed)
    return ranks

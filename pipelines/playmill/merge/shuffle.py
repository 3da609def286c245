"""The order of a merged set: train, then dev, then test, each by a number drawn from the sample's id."""

import numpy as np

from playmill.column_files import ColumnFiles, ColumnWriter
from playmill.columns import Array, pieces
from playmill.errors import PlaymillError
from playmill.merge.draws import draw
from playmill.merge.samples import SAMPLE_ID, SPLIT
from playmill.merge.splits import SPLITS


def write_shuffled(recorded: ColumnFiles, splits: Array, seed: int, shuffled: ColumnFiles) -> None:
    """Moves the samples that have a split from one table to the other, with one column in memory at a time."""
    _require_distinct(recorded[SAMPLE_ID])
    order = _order(recorded[SAMPLE_ID], splits, seed)
    with ColumnWriter(shuffled) as writer:
        writer.append({SPLIT: splits[order]})
        for name in recorded:
            column = np.load(recorded.file(name))
            recorded.file(name).unlink()  # Before the system spends time writing it out.
            for piece in pieces(len(order)):
                writer.append({name: column.take(order[piece], axis=0)})
            del column


def places_of(wanted: Array, shuffled_ids: Array, seed: int) -> Array:
    """Where each wanted id is among those of one split, or -1."""
    ranks, places = _ranks(shuffled_ids, seed), np.empty(len(wanted), np.int64)
    for piece in pieces(len(wanted)):
        nearest = np.searchsorted(ranks, _ranks(wanted[piece], seed)).clip(max=len(ranks) - 1)
        places[piece] = np.where(shuffled_ids[nearest] == wanted[piece], nearest, -1)
    return places


def _order(ids: Array, splits: Array, seed: int) -> Array:
    order = np.argsort(_ranks(ids, seed))
    ordered_splits = splits[order]
    return np.concatenate([order[ordered_splits == split] for split in range(len(SPLITS))])


def _ranks(ids: Array, seed: int) -> Array:
    ranks = np.empty(len(ids), np.uint64)
    for piece in pieces(len(ids)):
        ranks[piece] = draw(ids[piece], "order", seed)
    return ranks


def _require_distinct(ids: Array) -> None:
    ordered = np.sort(ids)
    if (clashes := ordered[1:][ordered[1:] == ordered[:-1]]).size:
        raise PlaymillError(
            f"Two samples have the id {clashes[0]}, by a rare chance: save the newest recording again, "
            "compressed if it was not, to give its samples new ids."
        )

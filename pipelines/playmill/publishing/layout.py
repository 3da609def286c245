"""Decides which samples go into which shard."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from playmill.config.stages import ShardSettings
from playmill.merge.merged_set import MergedSet
from playmill.merge.shuffle import places_of
from playmill.model.names import MAP_HIDDEN, SAMPLE_ID
from playmill.recipes.minimap import hidden_in_version
from playmill.tables.columns import Array, Columns, Rows, read_columns, take
from playmill.versions.checksums import checked_path
from playmill.versions.manifest import Version


class Layout(NamedTuple):
    """The shards of one split."""

    rows: Rows
    """The merged set's rows, in the order in which the shards hold them."""
    sizes: list[int]

    def shards(self) -> Iterator[Rows]:
        ends = np.cumsum(self.sizes, dtype=np.int64).tolist()
        return (self.rows[end - size : end] for size, end in zip(self.sizes, ends, strict=True))


def cut(rows: Rows, size: int) -> Layout:
    return Layout(rows, [min(size, len(rows) - start) for start in range(0, len(rows), size)])


def cut_after(base: Version, merged: MergedSet, split: str, size: int, seed: int) -> Layout:
    """Lays out an append: the base's shards without the samples that have gone, and then shards of the new samples."""
    earlier, rows = base.manifest.splits[split], merged.rows_of(split)
    earlier_ids = read_columns(checked_path(base.folder, earlier.labels), [SAMPLE_ID])[SAMPLE_ID]
    places = places_of(earlier_ids, merged.samples[SAMPLE_ID][rows.start : rows.stop], seed)
    stays = np.split(places >= 0, np.cumsum([shard.samples for shard in earlier.shards], dtype=np.int64))
    kept, is_new = places[places >= 0], np.ones(len(rows), bool)
    is_new[kept] = False
    new = cut(np.flatnonzero(is_new), size)
    sizes = [int(each.sum()) for each in stays if each.any()]
    return Layout(rows.start + np.concatenate([kept, new.rows]), sizes + new.sizes)


def samples_at(columns: Mapping[str, Array], rows: Rows, settings: ShardSettings) -> Columns:
    """Returns those rows of a merged set, with the columns that the shards' settings add."""
    samples = take(columns, rows)
    return samples | {MAP_HIDDEN: hidden_in_version(samples, settings)}

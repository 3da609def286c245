"""Which samples go into which shard."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from playmill.config.stages import ShardSettings
from playmill.merge.merged_set import MergedSet
from playmill.merge.shuffle import places_of
from playmill.model.names import MAP_HIDDEN, SAMPLE_ID, SPLIT, TRAIN
from playmill.tables.columns import Array, Columns, Rows, read_columns, take
from playmill.tables.hashing import hidden_maps
from playmill.versions.checksums import checked_path
from playmill.versions.manifest import Version


class Layout(NamedTuple):
    """Of one split."""

    rows: Rows
    """Of the merged set, in shard order."""
    sizes: list[int]

    def shards(self) -> Iterator[Rows]:
        ends = np.cumsum(self.sizes, dtype=np.int64).tolist()
        return (self.rows[end - size : end] for size, end in zip(self.sizes, ends, strict=True))


def cut(rows: Rows, size: int) -> Layout:
    return Layout(rows, [min(size, len(rows) - start) for start in range(0, len(rows), size)])


def cut_after(base: Version, merged: MergedSet, split: str, size: int, seed: int) -> Layout:
    """The base's shards, less the samples that have gone, and then the new samples in shards of their own."""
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
    """Those rows of a merged set, and whose map is hidden."""
    samples = take(columns, rows)
    drawn = hidden_maps(samples[SAMPLE_ID], settings.hide_map_prob, settings.seed)
    return samples | {MAP_HIDDEN: drawn & (samples[SPLIT] == TRAIN)}

"""Which samples go into which shard."""

import numpy as np

from playmill.columns import Array, read_columns
from playmill.dataset.manifest import Version
from playmill.merge.samples import SAMPLE_ID


def cut(rows: Array, size: int) -> list[Array]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def cut_after(base: Version, split: str, ids: Array, size: int) -> list[Array]:
    """The base's shards, less the samples that have gone, and then the new samples in shards of their own."""
    earlier = base.manifest.splits[split]
    earlier_ids = read_columns(base.folder / earlier.labels.file, [SAMPLE_ID])[SAMPLE_ID]
    _, places, rows = np.intersect1d(earlier_ids, ids, assume_unique=True, return_indices=True)
    now_at = np.full(len(earlier_ids), -1)
    now_at[places] = rows
    shards = [part[part >= 0] for part in np.split(now_at, np.cumsum([shard.samples for shard in earlier.shards]))]
    is_new = np.ones(len(ids), bool)
    is_new[rows] = False
    return [shard for shard in shards if len(shard)] + cut(np.flatnonzero(is_new), size)

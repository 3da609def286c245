"""Checks a merged set, as it was written, for anything that two splits share."""

import numpy as np

from playmill.formats.reader import EPISODE
from playmill.merge.leaks import leaking_samples
from playmill.merge.merged_set import MergedSet
from playmill.merge.samples import SAMPLE_ID, SOURCE, SPLIT
from playmill.merge.splits import SPLITS
from playmill.storage.store import Store
from playmill.tables.columns import Array
from playmill.tables.sorting import sort_hashes


def overlaps(store: Store, merged: MergedSet, threads: int) -> dict[str, int]:
    """Counts that are all zero when the splits are disjoint."""
    samples = merged.samples
    splits = samples[SPLIT]
    found = {
        "repeated samples": len(sort_hashes(samples[SAMPLE_ID].view(np.uint64), threads).copies),
        "episodes in two splits": _shared_episodes(samples[SOURCE], samples[EPISODE], splits),
    }
    if merged.summary.sample_schema.window > 1:
        folders = [store.sessions / source.session for source in merged.summary.sources]
        found["samples that share a frame"] = int(leaking_samples(samples, splits, folders, threads).sum())
    return found


def _shared_episodes(sources: Array, episodes: Array, splits: Array) -> int:
    keys = sources.astype(np.int64) << 32 | episodes
    listed = np.concatenate([_distinct(keys[splits == split]) for split in range(len(SPLITS))])
    return len(listed) - len(_distinct(listed))


def _distinct(values: Array) -> Array:
    """`np.unique` takes a hash table, which for millions of values is many times slower and larger."""
    ordered = np.sort(values)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])

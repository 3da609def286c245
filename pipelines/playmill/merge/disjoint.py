"""Checks a merged set, as it was written, for anything that two splits share."""

import numpy as np

from playmill.formats.reader import EPISODE
from playmill.merge.leaks import leaking_samples
from playmill.merge.merged_set import MergedSet
from playmill.merge.samples import SAMPLE_ID, SOURCE, SPLIT
from playmill.merge.splits import SPLITS
from playmill.store import Store


def overlaps(store: Store, merged: MergedSet) -> dict[str, int]:
    """Counts that are all zero when the splits are disjoint."""
    samples = merged.samples
    episodes = samples[SOURCE].astype(np.int64) << 32 | samples[EPISODE]
    in_each_split = sum(len(np.unique(episodes[samples[SPLIT] == split])) for split in range(len(SPLITS)))
    found = {
        "repeated samples": len(episodes) - len(np.unique(samples[SAMPLE_ID])),
        "episodes in two splits": in_each_split - len(np.unique(episodes)),
    }
    if merged.summary.sample_schema.window > 1:
        folders = [store.sessions / source.session for source in merged.summary.sources]
        found["samples that share a frame"] = int(leaking_samples(samples, folders).sum())
    return found

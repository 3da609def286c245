"""The label tables: a row for each sample, in shard order."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from playmill.columns import Array, to_arrow
from playmill.dataset.manifest import MAP_HIDDEN
from playmill.dataset.plan import Plan
from playmill.formats.reader import EPISODE
from playmill.merge.balance import class_weights
from playmill.merge.samples import INDEX, NEXT_SAMPLE_ID, SAMPLE_ID, SOURCE, TRUNCATED
from playmill.schema import ACTION, BRANCHES, LABEL, MOTION, REWARD, TERMINATED


class Column(NamedTuple):
    meaning: str
    stage: str
    """Where its values are decided."""
    made_from: tuple[str, ...]


_FILES, _SESSIONS, _MERGED, _SHARDS = "raw_recordings", "validated_sessions", "merged_set", "tensor_shards"
COLUMNS = {
    SAMPLE_ID: Column("A hash of the file's content and the row; the same in every version.", _MERGED, (SAMPLE_ID,)),
    "split": Column("train, dev or test.", _MERGED, ("split",)),
    "shard": Column("The shard's file, relative to the version.", _SHARDS, ("file",)),
    "row": Column("The sample's position in its shard.", _SHARDS, ("row",)),
    "day": Column("The recording day, as an ISO date.", _FILES, ("day",)),
    "recording": Column("The recording's path under the captures.", _FILES, ("path",)),
    EPISODE: Column("The episode, from 0 in the recording.", _SESSIONS, (EPISODE,)),
    INDEX: Column("The recording's row that holds the sample's newest observation.", _MERGED, (INDEX,)),
    LABEL: Column("The class of the action.", _SESSIONS, (LABEL,)),
    "label_name": Column("The name of that class.", _SESSIONS, (LABEL,)),
    ACTION: Column("The continuous part of the action.", _SESSIONS, (ACTION,)),
    BRANCHES: Column("The discrete part of the action, a choice for each branch.", _SESSIONS, (BRANCHES,)),
    REWARD: Column("The reward that followed the action.", _SESSIONS, (REWARD,)),
    TERMINATED: Column("The game ended the episode after this action.", _SESSIONS, (TERMINATED,)),
    TRUNCATED: Column("No sample follows, and the game is not known to have ended.", _MERGED, (EPISODE, TERMINATED)),
    NEXT_SAMPLE_ID: Column("The sample one step later, or -1.", _MERGED, (SAMPLE_ID, EPISODE)),
    MAP_HIDDEN: Column("Whether the minimap was set to zero.", _MERGED, (SAMPLE_ID, "split")),
    MOTION: Column("The squared difference between the first and last frame, for each pixel.", _SESSIONS, (MOTION,)),
    "weight": Column("Evens out the classes of the split. The mean is 1.", _MERGED, (LABEL, "split")),
}
_COPIED = (SAMPLE_ID, LABEL, ACTION, BRANCHES, REWARD, TERMINATED, TRUNCATED, NEXT_SAMPLE_ID, MOTION)


def label_table(plan: Plan, split: str) -> pa.Table:
    samples, summary = plan.splits[split], plan.merged.summary
    shards = [shard for shard in plan.shards if shard.split == split]
    sizes = np.array([len(shard) for shard in shards], np.int64)
    count = int(sizes.sum())
    columns = {
        "split": _text([split], np.zeros(count, np.int8)),
        "shard": _text([shard.file for shard in shards], np.arange(len(shards)).repeat(sizes)),
        "row": pa.array(np.arange(count) - (np.cumsum(sizes) - sizes).repeat(sizes)),
        "day": _text([source.day for source in summary.sources], samples[SOURCE]),
        "recording": _text([source.path for source in summary.sources], samples[SOURCE]),
        EPISODE: pa.array(samples[EPISODE], pa.int64()),
        INDEX: pa.array(samples[INDEX], pa.int64()),
    }
    columns |= {name: to_arrow(samples[name]) for name in _COPIED if name in samples}
    if LABEL in samples:
        columns["weight"] = pa.array(class_weights(samples[LABEL]))
    if summary.sample_schema.class_names:
        columns["label_name"] = _text(list(summary.sample_schema.class_names), samples[LABEL])
    if plan.settings.hide_map_prob or summary.sample_schema.window > 1:
        columns[MAP_HIDDEN] = pa.array(samples[MAP_HIDDEN])
    return pa.table({name: columns[name] for name in COLUMNS if name in columns})


def _text(choices: list[str], which: Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(which.astype(np.int32), pa.array(choices, pa.string()))

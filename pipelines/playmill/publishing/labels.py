"""Writes the label tables, which have a row for each sample, in the order in which the shards hold them."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from playmill.merge.weights import ClassWeights
from playmill.model.names import (
    ACTION,
    BRANCHES,
    DAY,
    EPISODE,
    EPISODE_ID,
    EPISODE_ROW,
    INDEX,
    LABEL,
    LABEL_NAME,
    MAP_HIDDEN,
    MOTION,
    NEXT_SAMPLE_ID,
    RECORDING,
    REWARD,
    ROW,
    SAMPLE_ID,
    SHARD,
    SOURCE,
    SPLIT,
    SPLITS,
    TASK,
    TERMINATED,
    TIME,
    TRUNCATED,
    WEIGHT,
)
from playmill.publishing.layout import samples_at
from playmill.publishing.plan import Plan
from playmill.runtime.progress import Advance
from playmill.runtime.threads import made_ahead
from playmill.tables.columns import Text, pieces, to_arrow, write_in_pieces


class Column(NamedTuple):
    meaning: str
    stage: str
    """The Dagster asset that decides its values."""
    made_from: tuple[str, ...]


_FILES, _SESSIONS, _MERGED, _SHARDS = "raw_recordings", "validated_sessions", "merged_set", "tensor_shards"
COLUMNS = {
    SAMPLE_ID: Column("A hash of the file's content and the row; the same in every version.", _MERGED, (SAMPLE_ID,)),
    SPLIT: Column("train, dev or test.", _MERGED, (SPLIT,)),
    SHARD: Column("The shard's file, relative to the version.", _SHARDS, ("file",)),
    ROW: Column("The sample's position in its shard.", _SHARDS, (ROW,)),
    DAY: Column("The recording day, as an ISO date.", _FILES, (DAY,)),
    RECORDING: Column("The recording's path under the captures.", _FILES, ("path",)),
    EPISODE: Column("The episode, from 0 in the recording.", _SESSIONS, (EPISODE,)),
    INDEX: Column("The recording's row that holds the sample's newest observation.", _MERGED, (INDEX,)),
    LABEL: Column("The class of the action.", _SESSIONS, (LABEL,)),
    LABEL_NAME: Column("The name of that class.", _SESSIONS, (LABEL,)),
    ACTION: Column("The continuous part of the action, in its own units.", _SESSIONS, (ACTION,)),
    BRANCHES: Column("The discrete part of the action, a choice for each branch.", _SESSIONS, (BRANCHES,)),
    REWARD: Column("The reward that followed the action.", _SESSIONS, (REWARD,)),
    TERMINATED: Column("The game ended the episode after this action.", _SESSIONS, (TERMINATED,)),
    TRUNCATED: Column("No sample follows, and the game is not known to have ended.", _MERGED, (EPISODE, TERMINATED)),
    NEXT_SAMPLE_ID: Column("The sample one step later, or -1.", _MERGED, (SAMPLE_ID, EPISODE)),
    MAP_HIDDEN: Column("Whether the minimap was set to zero.", _MERGED, (SAMPLE_ID, SPLIT)),
    MOTION: Column("The squared difference between the first and last frame, for each pixel.", _SESSIONS, (MOTION,)),
    WEIGHT: Column("Evens out the classes of the split. The mean is 1.", _MERGED, (LABEL, SPLIT)),
    EPISODE_ID: Column("A hash of the episode's steps, which its copies share.", _MERGED, (EPISODE_ID,)),
    TASK: Column("The text that the recording holds, or else its folder.", _FILES, ("path",)),
    TIME: Column("When the newest observation was seen, in seconds.", _SESSIONS, (TIME,)),
}
_COPIED = (SAMPLE_ID, LABEL, ACTION, BRANCHES, REWARD, TERMINATED, TRUNCATED, NEXT_SAMPLE_ID, MOTION, TIME)


def write_labels(plan: Plan, split: str, without: Collection[str], path: Path, advance: Advance) -> None:
    """Writes one split's label table, `without` some of its usual columns."""
    merged, layout, schema = plan.merged, plan.layouts[split], plan.schema
    files = [shard.file for shard in plan.shards if shard.split == split and not shard.of_last_observations]
    days = Text([source.day for source in merged.summary.sources])
    paths = Text([source.path for source in merged.summary.sources])
    episodes = dict(merged.episodes)
    tasks, numbers = Text(merged.summary.tasks), episodes[EPISODE].astype(np.int64)
    names = [name for name in COLUMNS if name not in without]
    shard_starts, rows = np.cumsum([0, *layout.sizes]), merged.rows_of(split)
    labels = (merged.samples[LABEL][rows.start :][piece] for piece in pieces(len(rows)))
    weights = ClassWeights(labels) if LABEL in merged.samples else None

    def table_of(piece: slice) -> pa.Table:
        samples = samples_at(merged.samples, layout.rows[piece], plan.settings)
        positions = np.arange(piece.start, piece.stop)
        shards = np.searchsorted(shard_starts, positions, side="right") - 1
        first, last = shards.min(initial=len(files)), shards.max(initial=0)  # Each row group stores its choices.
        columns = {
            SPLIT: Text(SPLITS).of(samples[SPLIT]),
            SHARD: Text(files[first : last + 1]).of(shards - first),
            ROW: pa.array(positions - shard_starts[shards]),
            DAY: days.of(samples[SOURCE]),
            RECORDING: paths.of(samples[SOURCE]),
            EPISODE: pa.array(numbers[samples[EPISODE_ROW]]),
            EPISODE_ID: pa.array(episodes[EPISODE_ID][samples[EPISODE_ROW]]),
            TASK: tasks.of(episodes[TASK][samples[EPISODE_ROW]]),
            INDEX: pa.array(samples[INDEX].astype(np.int64)),
        }
        columns |= {name: to_arrow(samples[name]) for name in _COPIED if name in samples}
        if weights:
            columns[WEIGHT] = pa.array(weights.of(samples[LABEL]))
        if schema.class_names:
            columns[LABEL_NAME] = Text(schema.class_names).of(samples[LABEL])
        if plan.settings.hide_map_prob or schema.window > 1:
            columns[MAP_HIDDEN] = pa.array(samples[MAP_HIDDEN])
        advance(len(positions))
        return pa.table({name: columns[name] for name in names if name in columns})

    write_in_pieces(made_ahead(table_of, pieces(len(rows)), threads=1), path)

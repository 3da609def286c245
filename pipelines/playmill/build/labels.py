"""The label tables: a row for each sample, in shard order."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from playmill.build.layout import samples_at
from playmill.build.plan import Plan
from playmill.formats.reader import EPISODE
from playmill.merge.samples import INDEX, NEXT_SAMPLE_ID, SAMPLE_ID, SOURCE, SPLIT, TRUNCATED
from playmill.merge.splits import SPLITS
from playmill.merge.weights import ClassWeights
from playmill.model.schema import ACTION, BRANCHES, LABEL, MOTION, REWARD, TERMINATED
from playmill.runtime.progress import Advance
from playmill.runtime.threads import made_ahead
from playmill.tables.columns import Array, pieces, to_arrow
from playmill.versions.manifest import MAP_HIDDEN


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


def label_pieces(plan: Plan, split: str, advance: Advance) -> Iterator[pa.Table]:
    merged, layout, schema = plan.merged, plan.layouts[split], plan.schema
    files = [shard.file for shard in plan.shards if shard.split == split]
    days = _Text([source.day for source in merged.summary.sources])
    paths = _Text([source.path for source in merged.summary.sources])
    shard_starts, rows = np.cumsum([0, *layout.sizes]), merged.rows_of(split)
    labels = (merged.samples[LABEL][rows.start :][piece] for piece in pieces(len(rows)))
    weights = ClassWeights(labels) if LABEL in merged.samples else None

    def table_of(piece: slice) -> pa.Table:
        samples = samples_at(merged.samples, layout.rows[piece], plan.settings)
        positions = np.arange(piece.start, piece.stop)
        shards = np.searchsorted(shard_starts, positions, side="right") - 1
        first, last = shards.min(initial=len(files)), shards.max(initial=0)  # Each row group stores its choices.
        columns = {
            "split": _Text(SPLITS).of(samples[SPLIT]),
            "shard": _Text(files[first : last + 1]).of(shards - first),
            "row": pa.array(positions - shard_starts[shards]),
            "day": days.of(samples[SOURCE]),
            "recording": paths.of(samples[SOURCE]),
            EPISODE: pa.array(samples[EPISODE].astype(np.int64)),
            INDEX: pa.array(samples[INDEX].astype(np.int64)),
        }
        columns |= {name: to_arrow(samples[name]) for name in _COPIED if name in samples}
        if weights:
            columns["weight"] = pa.array(weights.of(samples[LABEL]))
        if schema.class_names:
            columns["label_name"] = _Text(schema.class_names).of(samples[LABEL])
        if plan.settings.hide_map_prob or schema.window > 1:
            columns[MAP_HIDDEN] = pa.array(samples[MAP_HIDDEN])
        advance(len(positions))
        return pa.table({name: columns[name] for name in COLUMNS if name in columns})

    return made_ahead(table_of, pieces(len(rows)), threads=1)


class _Text:
    def __init__(self, choices: Sequence[str]) -> None:
        self._choices = pa.array(choices, pa.string()).dictionary_encode()  # Parquet wants each text once.

    def of(self, which: Array) -> pa.Array:
        return self._choices.take(which)

"""Reads a version's episodes and its timeline, each checked against its checksum."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from playmill.model.names import EPISODE, EPISODE_ROW, INDEX, LAST_OBSERVATION, POSITION, RECORDING
from playmill.old_stores.tables import episodes_from_labels, timeline_from_labels
from playmill.tables.columns import Array, Columns, read_columns
from playmill.versions.checksums import checked_path
from playmill.versions.manifest import Version


def read_episodes(version: Version) -> pa.Table:
    """Returns a row for each episode of every split."""
    folder, manifest = version
    if manifest.episodes:
        return pq.ParquetFile(checked_path(folder, manifest.episodes)).read()
    labels = [pq.read_table(checked_path(folder, each.labels)) for each in manifest.splits.values() if each.samples]
    return episodes_from_labels(pa.concat_tables(labels))


def read_timeline(version: Version, split: str) -> tuple[Columns, Array]:
    """Returns the split's samples in the order of play, and the number of each episode's last observation or -1."""
    folder, manifest = version
    stored = manifest.splits[split]
    if stored.timeline and manifest.episodes:
        steps = read_columns(checked_path(folder, stored.timeline), [EPISODE_ROW, INDEX, POSITION])
        return steps, read_columns(checked_path(folder, manifest.episodes), [LAST_OBSERVATION])[LAST_OBSERVATION]
    steps = timeline_from_labels(read_columns(checked_path(folder, stored.labels), [RECORDING, EPISODE, INDEX]))
    return steps, np.full(steps[EPISODE_ROW][-1] + 1, -1)

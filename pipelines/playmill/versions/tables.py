"""Reads a version's tables, each checked against its checksum: its episodes, its timeline and a sample's labels."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from playmill.model.errors import PlaymillError
from playmill.model.names import EPISODE, EPISODE_ROW, INDEX, LAST_OBSERVATION, POSITION, RECORDING, SAMPLE_ID
from playmill.old_stores.tables import episodes_from_labels, timeline_from_labels
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns, read_columns
from playmill.versions.checksums import checked_path
from playmill.versions.manifest import Version, versions


def read_episodes(version: Version) -> pa.Table:
    """Returns the table with a row for each episode of every split. An old version's is made from its label tables."""
    folder, manifest = version
    if manifest.episodes:
        return pq.ParquetFile(checked_path(folder, manifest.episodes)).read()
    labels = [pq.read_table(checked_path(folder, each.labels)) for each in manifest.splits.values() if each.samples]
    return episodes_from_labels(pa.concat_tables(labels))


def read_timeline(version: Version, split: str) -> tuple[Columns, Array]:
    """Returns a table of the split's samples in recorded order, and an array that locates the last observations.

    The table gives each sample's episode, its row in the recording, and its position in the split's shards. The array
    gives each episode's position in its split's shards of last observations, or -1 if it has none there.
    """
    folder, manifest = version
    stored = manifest.splits[split]
    if stored.timeline and manifest.episodes:
        steps = read_columns(checked_path(folder, stored.timeline), [EPISODE_ROW, INDEX, POSITION])
        return steps, read_columns(checked_path(folder, manifest.episodes), [LAST_OBSERVATION])[LAST_OBSERVATION]
    steps = timeline_from_labels(read_columns(checked_path(folder, stored.labels), [RECORDING, EPISODE, INDEX]))
    return steps, np.full(steps[EPISODE_ROW][-1] + 1, -1)


def trace(store: Store, sample_id: int) -> dict[str, Any]:
    """Returns where a sample came from: its row of the label table, its recording, and its version's settings.

    It looks in the current version first, and then from the newest on. Raises if no version has the sample.
    """
    candidates = versions(store) if 0 <= sample_id < 2**63 else []  # Arrow cannot compare with a larger number.
    for folder, manifest in candidates:
        for split in manifest.splits.values():
            if row := _row_of(checked_path(folder, split.labels), sample_id):
                source = next(each for each in manifest.sources if each.path == row[RECORDING])
                origin = {"content": source.content, "format": source.format, "action_timing": source.action_timing}
                return {**row, **origin, "dataset": str(folder), "settings": manifest.settings}
    raise PlaymillError(
        f"No version in {store.root} has a sample {sample_id}: take the id from a label table's sample_id."
    )


def _row_of(labels: Path, sample_id: int) -> dict[str, Any] | None:
    """Returns a sample's row of a label table. Of the other row groups it reads only the ids."""
    with pq.ParquetFile(labels) as table:
        for group in range(table.num_row_groups):
            if (row := table.read_row_group(group, [SAMPLE_ID])[SAMPLE_ID].index(sample_id).as_py()) >= 0:
                return dict(table.read_row_group(group).slice(row, 1).to_pylist()[0])
    return None

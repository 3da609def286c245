"""Finds where a sample came from."""

from typing import Any

import pyarrow.parquet as pq

from playmill.model.errors import PlaymillError
from playmill.model.names import SAMPLE_ID
from playmill.storage.store import Store
from playmill.versions.checksums import checked_path
from playmill.versions.manifest import versions


def trace(store: Store, sample_id: int) -> dict[str, Any]:
    """Returns a sample's label row, source and settings, from the current version or else the newest that has it."""
    latest = store.latest()
    candidates = versions(store) if 0 <= sample_id < 2**63 else {}  # Arrow cannot compare with a larger number.
    for folder, manifest in sorted(candidates.items(), key=lambda version: version[0] != latest):
        for split in manifest.splits.values():
            labels = checked_path(folder, split.labels)
            rows = pq.read_table(labels, filters=[(SAMPLE_ID, "=", sample_id)]).to_pylist()
            if rows:
                source = next(each for each in manifest.sources if each.path == rows[0]["recording"])
                origin = {"content": source.content, "format": source.format, "action_timing": source.action_timing}
                return {**rows[0], **origin, "dataset": str(folder), "settings": manifest.settings}
    raise PlaymillError(
        f"No version in {store.root} has a sample {sample_id}: take the id from a label table's sample_id."
    )

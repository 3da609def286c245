"""Checks a published version's shards against its label tables, through the safetensors library."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors

from playmill.model.names import ACTION, ROW, SHARD
from playmill.recipes.actions import scaled
from playmill.tables.columns import to_numpy
from playmill.versions.manifest import Manifest, Shard, Split, read_manifest
from playmill.versions.tensor_file import TYPE_CODES


def mismatches(version: Path) -> list[str]:
    """Describes each way in which a shard and its label table disagree."""
    manifest, found = read_manifest(version), []
    for split in manifest.splits.values():
        try:
            with pq.ParquetFile(version / split.labels.file) as labels:
                if labels.metadata.num_rows != sum(shard.samples for shard in split.shards):
                    found.append(f"{split.labels.file} does not have a row for each sample in the shards")
                    continue
                for shard, rows in zip(split.shards, _rows_by_shard(labels, split, manifest), strict=True):
                    found += [f"{shard.file}: {problem}" for problem in _problems(version, manifest, shard, rows)]
        except (OSError, ValueError) as error:
            found.append(f"{split.labels.file}: it cannot be read ({error})")
    return found


def _rows_by_shard(labels: pq.ParquetFile, split: Split, manifest: Manifest) -> Iterator[pa.Table]:
    """Yields each shard's rows of the label table, with only the columns that can be compared with the shard."""
    stored = {each.name for each in manifest.stored_tensors}
    names = [SHARD, ROW, *(name for name in labels.schema_arrow.names if name in stored)]
    groups = (labels.read_row_group(number, names) for number in range(labels.num_row_groups))
    held = labels.schema_arrow.empty_table().select(names)
    for shard in split.shards:
        while len(held) < shard.samples:
            held = pa.concat_tables([held, next(groups)])
        yield held.slice(0, shard.samples)
        held = held.slice(shard.samples)


def _problems(version: Path, manifest: Manifest, shard: Shard, labels: pa.Table) -> Iterator[str]:
    rows = {name: to_numpy(labels[name]) for name in labels.column_names if name != SHARD}
    rows |= {ACTION: scaled(rows[ACTION], manifest.recipe)} if ACTION in rows else {}
    if labels[SHARD].unique().to_pylist() != [shard.file] or (rows[ROW] != np.arange(shard.samples)).any():
        yield "its label rows are out of order"
    try:
        with safetensors.safe_open(version / shard.file, "numpy") as file:
            for tensor in manifest.stored_tensors:
                stored = file.get_slice(tensor.name)
                if tuple(stored.get_shape()) != (shard.samples, *tensor.shape):
                    yield f"{tensor.name} has the wrong shape"
                elif stored.get_dtype() != TYPE_CODES[tensor.dtype]:
                    yield f"{tensor.name} has the wrong type"
                elif tensor.name in rows and not np.array_equal(file.get_tensor(tensor.name), rows[tensor.name]):
                    yield f"{tensor.name} differs from the label table"
    except (OSError, safetensors.SafetensorError) as error:
        yield f"it cannot be read ({error})"

"""Checks a published version's shards against its label tables, through the safetensors library."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import safetensors

from playmill.columns import Columns, read_columns, take
from playmill.dataset.manifest import Manifest, Shard, Split, read_manifest
from playmill.dataset.tensor_file import TYPE_CODES


def mismatches(version: Path) -> list[str]:
    manifest = read_manifest(version)
    found = []
    for split in manifest.splits.values():
        try:
            labels = _read_labels(version, split, manifest)
        except (OSError, ValueError) as error:
            found.append(f"{split.labels.file}: it cannot be read ({error})")
            continue
        if len(labels["row"]) != sum(shard.samples for shard in split.shards):
            found.append(f"{split.labels.file} does not have a row for each sample in the shards")
            continue
        start = 0
        for number, shard in enumerate(split.shards):
            rows = take(labels, slice(start, start + shard.samples))
            found += [f"{shard.file}: {problem}" for problem in _problems(version, manifest, shard, number, rows)]
            start += shard.samples
    return found


def _read_labels(version: Path, split: Split, manifest: Manifest) -> Columns:
    """The columns that shards hold too, with each shard's file as its number in the split."""
    path = version / split.labels.file
    names = [
        name for name in pq.read_schema(path).names if name in {"row", *(each.name for each in manifest.stored_tensors)}
    ]
    files = pc.index_in(
        pq.read_table(path, columns=["shard"])["shard"], pa.array([each.file for each in split.shards], pa.string())
    )
    return read_columns(path, names) | {"shard": files.fill_null(-1).to_numpy()}


def _problems(version: Path, manifest: Manifest, shard: Shard, number: int, rows: Columns) -> Iterator[str]:
    if (rows["shard"] != number).any() or (rows["row"] != np.arange(shard.samples)).any():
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

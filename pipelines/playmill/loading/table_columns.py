"""Holds the columns of a split's label table that batches are to have, such as the user's own."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from playmill.model.errors import PlaymillError
from playmill.model.own_columns import TEXT
from playmill.model.schema import Tensor
from playmill.tables.columns import Array, Columns, to_numpy
from playmill.versions.checksums import checked_path
from playmill.versions.manifest import Split


def read_table_columns(version: Path, split: Split, tensors: Sequence[Tensor]) -> Columns:
    """Reads a column for each of `tensors`, whose shapes are those of one step, a row group at a time."""
    texts = [each.name for each in tensors if each.dtype == TEXT]
    with pa.OSFile(str(checked_path(version, split.labels))) as file:
        held = pq.read_schema(file).names
        if lacking := [each.name for each in tensors if each.name not in held]:
            raise PlaymillError(f"This version has no column {lacking[0]}: leave it out of windows and only.")
        table = pq.ParquetFile(file, read_dictionary=texts, pre_buffer=False)
        columns, start = {each.name: np.empty((split.samples, *each.shape), each.dtype) for each in tensors}, 0
        for number in range(table.num_row_groups):
            group = table.read_row_group(number, list(columns), use_threads=False)
            for name, column in columns.items():
                column[start : start + len(group)] = _as_text(group[name]) if name in texts else to_numpy(group[name])
            start += len(group)
    return columns


def _as_text(column: pa.ChunkedArray) -> Array:
    """Converts dictionary-encoded text to strings, of which equal ones are one object and so take little memory."""
    whole = column.combine_chunks()
    return np.asarray(whole.dictionary.to_numpy(zero_copy_only=False)[whole.indices.to_numpy()])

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


def read_table_columns(files: Sequence[Path], samples: int, tensors: Sequence[Tensor]) -> Columns:
    """Reads a column for each of `tensors`, whose shapes are those of one step, a row group at a time.

    `files` are label tables, with `samples` rows in all.
    """
    texts = [each.name for each in tensors if each.dtype == TEXT]
    columns, start = {each.name: np.empty((samples, *each.shape), each.dtype) for each in tensors}, 0
    for path in files:
        with pa.OSFile(str(path)) as file:
            held = pq.read_schema(file).names
            if lacking := [each.name for each in tensors if each.name not in held]:
                raise PlaymillError(f"This version has no column {lacking[0]}: leave it out of windows and only.")
            table = pq.ParquetFile(file, read_dictionary=texts, pre_buffer=False)
            for number in range(table.num_row_groups):
                group = table.read_row_group(number, list(columns), use_threads=False)
                for name, column in columns.items():
                    column[start : start + len(group)] = (_as_text if name in texts else to_numpy)(group[name])
                start += len(group)
    return columns


def _as_text(column: pa.ChunkedArray) -> Array:
    """Converts dictionary-encoded text to strings, of which equal ones are one object and so take little memory."""
    whole = column.combine_chunks()
    return np.asarray(whole.dictionary.to_numpy(zero_copy_only=False)[whole.indices.to_numpy()])

"""Tables as named NumPy columns, and their form in Parquet."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

_PIECE_ROWS = 1 << 18
Array = NDArray[Any]
Columns = dict[str, Array]


def take(columns: Columns, rows: Array | slice) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def to_arrow(column: Array) -> pa.Array:
    """A column with two axes becomes one of fixed-size lists."""
    if column.ndim == 1:
        return pa.array(column)
    return pa.FixedSizeListArray.from_arrays(pa.array(column.ravel()), column.shape[1])


def write_columns(path: Path, columns: Columns) -> None:
    table = pa.table({name: to_arrow(column) for name, column in columns.items()})
    pq.write_table(table, path, use_dictionary=False, write_statistics=False)


def write_in_pieces(table: pa.Table, path: Path) -> None:
    """Text that is held as a dictionary is written as plain text, and never spelt out all at once."""
    plain = pa.schema(
        each.with_type(pa.string()) if pa.types.is_dictionary(each.type) else each for each in table.schema
    )
    repetitive = [each.name for each in plain if each.type == pa.string()]
    with pq.ParquetWriter(path, plain, use_dictionary=repetitive) as writer:
        for start in range(0, len(table), _PIECE_ROWS):
            writer.write_table(table.slice(start, _PIECE_ROWS).cast(plain))


def read_columns(path: Path, names: Sequence[str] | None = None) -> Columns:
    with pq.ParquetFile(path) as file:
        table = file.read(names, use_threads=False)
    return {name: _to_numpy(table[name].combine_chunks()) for name in table.column_names}


def _to_numpy(column: pa.Array) -> Array:
    if pa.types.is_fixed_size_list(column.type):
        return _to_numpy(column.flatten()).reshape(len(column), column.type.list_size)
    return np.asarray(column.to_numpy(zero_copy_only=False))

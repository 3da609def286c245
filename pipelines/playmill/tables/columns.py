"""Tables as named NumPy columns, and their form in Parquet."""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

_PIECE_ROWS = 1 << 18
Array = NDArray[Any]
Columns = dict[str, Array]
Rows = range | Array
"""Row numbers. Consecutive ones take no memory."""


def take(columns: Mapping[str, Array], rows: Rows | slice) -> Columns:
    chosen = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
    return {name: column[chosen] for name, column in columns.items()}


def pieces(rows: int) -> Iterator[slice]:
    """Cuts a table into parts whose temporary arrays stay small. An empty table has one."""
    return (slice(start, min(start + _PIECE_ROWS, rows)) for start in range(0, max(rows, 1), _PIECE_ROWS))


def to_arrow(column: Array) -> pa.Array:
    """A column with two axes becomes one of fixed-size lists."""
    if column.ndim == 1:
        return pa.array(column)
    return pa.FixedSizeListArray.from_arrays(pa.array(column.ravel()), column.shape[1])


def to_numpy(column: pa.ChunkedArray) -> Array:
    whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_fixed_size_list(whole.type):
        return np.asarray(whole.flatten().to_numpy(zero_copy_only=False)).reshape(len(whole), whole.type.list_size)
    return np.asarray(whole.to_numpy(zero_copy_only=False))


def write_columns(path: Path, columns: Columns) -> None:
    table = pa.table({name: to_arrow(column) for name, column in columns.items()})
    pq.write_table(table, path, use_dictionary=False, write_statistics=False)


def write_in_pieces(tables: Iterable[pa.Table], path: Path) -> None:
    """Each becomes a row group. Text that is held as a dictionary is never spelt out, yet readers get plain text."""
    first = next(rest := iter(tables))
    plain = pa.schema(
        each.with_type(pa.string()) if pa.types.is_dictionary(each.type) else each for each in first.schema
    )
    text = [each.name for each in plain if each.type == pa.string()]
    with pq.ParquetWriter(
        path, first.schema, use_dictionary=text, write_statistics=False, store_schema=False
    ) as writer:
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(plain.serialize())})
        for table in filter(len, chain([first], rest)):
            writer.write_table(table)


def read_columns(path: Path, names: Sequence[str] | None = None) -> Columns:
    with pa.OSFile(str(path)) as file:
        table = pq.ParquetFile(file, pre_buffer=False).read(names, use_threads=False)
    return dict(zip(table.column_names, map(to_numpy, table.columns), strict=True))

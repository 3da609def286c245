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


def write_in_pieces(tables: Iterable[pa.Table], path: Path, **options: Any) -> None:
    """Each becomes a row group. Readers get `Text` as plain text. `options` are those of Parquet's writer."""
    first = next(rest := iter(tables))
    plain = pa.schema(
        each.with_type(pa.string()) if pa.types.is_dictionary(each.type) else each for each in first.schema
    )
    text = [each.name for each in plain if each.type == pa.string()]
    with pq.ParquetWriter(
        path, first.schema, use_dictionary=text, write_statistics=False, store_schema=False, **options
    ) as writer:
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(plain.serialize())})
        for table in filter(len, chain([first], rest)):
            writer.write_table(table)


def read_columns(path: Path, names: Sequence[str] | None = None) -> Columns:
    with pa.OSFile(str(path)) as file:
        table = pq.ParquetFile(file, pre_buffer=False).read(names, use_threads=False)
    return dict(zip(table.column_names, map(to_numpy, table.columns), strict=True))


def starts_of(lengths: Sequence[int] | Array) -> Array:
    """Where each of these runs starts when they lie end to end, and then where the last one stops."""
    return np.append(0, np.cumsum(lengths, dtype=np.int64))


def numbered(lengths: Sequence[int] | Array) -> tuple[Array, Array]:
    """For each row of runs that lie end to end: the number of its run, and its own number in that run."""
    starts = starts_of(lengths)
    runs = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
    return runs, np.arange(starts[-1]) - starts[:-1].repeat(lengths)


def mask_at(count: int, positions: Array) -> Array:
    mask = np.zeros(count, bool)
    mask[positions] = True
    return mask


def highest_in(count: int, groups: Array, values: Array) -> Array:
    """The highest value in each of `count` groups, or -1."""
    highest = np.full(count, -1)
    np.maximum.at(highest, groups, values)
    return highest


class Text:
    """A column of few texts, which is never spelt out."""

    def __init__(self, choices: Sequence[str]) -> None:
        self._choices = pa.array(choices, pa.string()).dictionary_encode()  # Parquet wants each text once.

    def of(self, which: Array) -> pa.Array:
        return self._choices.take(which)

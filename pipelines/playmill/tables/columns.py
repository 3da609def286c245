"""Works on tables that are dicts of NumPy columns, and reads and writes them as Parquet."""

import base64
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from playmill.runtime.threads import made_ahead

_PIECE_ROWS = 1 << 18
Block = TypeVar("Block")
Result = TypeVar("Result")
Array = NDArray[Any]
Columns = dict[str, Array]
Rows = range | Array
"""Row numbers. A range stands for consecutive rows, and takes no memory."""


def take(columns: Mapping[str, Array], rows: Rows | slice) -> Columns:
    chosen = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
    return {name: column[chosen] for name, column in columns.items()}


def pieces(rows: int, at_most: int | None = None) -> Iterator[slice]:
    """Yields slices that cover `rows` rows in blocks small enough to work on in memory. 0 rows give one empty slice."""
    size = min(_PIECE_ROWS, at_most or _PIECE_ROWS)
    return (slice(start, min(start + size, rows)) for start in range(0, max(rows, 1), size))


def map_blocks(work: Callable[[Block], Result], blocks: Iterable[Block], rows: int, threads: int) -> Iterator[Result]:
    """Yields `work(block)` for each block, in order. It uses threads only if `rows`, the table's size, is large."""
    return made_ahead(work, blocks, threads) if rows > _PIECE_ROWS else map(work, blocks)


def to_arrow(column: Array) -> pa.Array:
    """Converts a column to Arrow. A column with two axes becomes a column of fixed-size lists."""
    if column.ndim == 1:
        return pa.array(column)
    return pa.FixedSizeListArray.from_arrays(pa.array(column.ravel()), column.shape[1])


def with_nulls(column: Array) -> pa.Array:
    """Converts a column to Arrow, with null in place of NaN, so that every reader of a table skips what is unknown."""
    return pa.array(column, from_pandas=True)


def to_numpy(column: pa.ChunkedArray) -> Array:
    whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_fixed_size_list(whole.type):
        return np.asarray(whole.flatten().to_numpy(zero_copy_only=False)).reshape(len(whole), whole.type.list_size)
    return np.asarray(whole.to_numpy(zero_copy_only=False))


def write_in_pieces(tables: Iterable[pa.Table], path: Path, **options: Any) -> None:
    """Writes a Parquet file with a row group for each non-empty table. `options` go to Parquet's writer.

    Dictionary-encoded columns read back as plain strings.
    """
    rest = iter(tables)
    first = next(rest)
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
    """Returns the running totals of `lengths`, from 0: [2, 3] gives [0, 2, 5], each run's start and then the end."""
    return np.append(0, np.cumsum(lengths, dtype=np.int64))


def numbered(lengths: Sequence[int] | Array) -> tuple[Array, Array]:
    """Returns each row's run and position in it, for runs of these lengths: [2, 1] gives [0, 0, 1] and [0, 1, 0]."""
    starts = starts_of(lengths)
    runs = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
    return runs, np.arange(starts[-1]) - starts[:-1].repeat(lengths)


def mask_at(count: int, positions: Array) -> Array:
    mask = np.zeros(count, bool)
    mask[positions] = True
    return mask


def over_windows(values: Array, width: int, combine: Callable[[Array, Array], Array]) -> Array:
    """Reduces each window of `width` consecutive values to one value, in about log2(width) passes.

    The result at position n is for the window that starts there. A value may be combined twice, so a sum would be
    wrong, while a minimum, a logical and, or a hash is right.
    """
    covered = 1
    while covered < width:
        step = min(covered, width - covered)
        values = combine(values[:-step], values[step:])
        covered += step
    return values


def spread(starts: Array, width: int, count: int) -> Array:
    """Returns a mask of `count` rows, which is true for `width` rows from each of `starts`."""
    return over_windows(mask_at(count + width - 1, starts + width - 1), width, np.logical_or)


def runs_of(mask: Array, breaks: Array | None = None) -> tuple[Array, Array]:
    """Returns the start and the stop of each run of true rows. A new run starts at each row where `breaks` is true."""
    joined = mask[1:] & mask[:-1] if breaks is None else mask[1:] & mask[:-1] & ~breaks[1:]
    return np.flatnonzero(mask & ~np.append(False, joined)), np.flatnonzero(mask & ~np.append(joined, False)) + 1


def highest_in(count: int, groups: Array, values: Array) -> Array:
    """Returns the highest value in each of `count` groups, or -1 if empty. `values[i]` is in group `groups[i]`."""
    highest = np.full(count, -1)
    np.maximum.at(highest, groups, values)
    return highest


class Text:
    """Makes text columns that have few different values, without building a string for each row."""

    def __init__(self, choices: Sequence[str]) -> None:
        self._choices = pa.array(choices, pa.string()).dictionary_encode()  # Parquet wants each text once.

    def of(self, which: Array) -> pa.Array:
        return self._choices.take(which)

"""Opens the columns of Parquet and Arrow files as members. A struct gives nested names, and a list gives an axis."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from playmill.formats.containers.member import BLOCK_BYTES, BYTES, TEXT, Member, Members, ragged, unreadable
from playmill.formats.limits import Limits
from playmill.model.errors import BrokenFileError, RecordingError, first_line
from playmill.tables.columns import Array

Chunks = Callable[[], Iterable[Any]]
"""A function that yields one column's Arrow arrays, from the start of the column."""

_SECONDS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def parquet_members(path: Path, limits: Limits) -> Members:
    with _faults_of_the_file(path), pq.ParquetFile(path) as file:
        schema, metadata = file.schema_arrow, file.metadata
    rows = _require_within(metadata, limits)
    return {
        member.name: member
        for field in schema
        for member in _members(field.name, field.type, rows, partial(_parquet_chunks, path, field), limits)
    }


def read_parquet(
    path: Path, limits: Limits, is_wanted: Callable[[str], bool] = lambda _: True, where: tuple[str, int] | None = None
) -> Any:
    """Reads the columns whose names pass `is_wanted` into an Arrow table in memory, within the limits.

    `where`, a column's name and a value, keeps only the rows that have that value.
    """
    with _faults_of_the_file(path), pq.ParquetFile(path, buffer_size=BLOCK_BYTES, pre_buffer=False) as file:
        _require_within(file.metadata, limits)
        columns, groups, batches, size = list(filter(is_wanted, file.schema_arrow.names)), None, [], 0
        if where:
            if where[0] not in columns:
                raise RecordingError(f"{path.name} has no column {where[0]}. Save it again.", code="missing_column")
            groups = [each for each in range(file.num_row_groups) if _may_hold(file, each, *where)]
        for batch in file.iter_batches(1024, groups, columns, use_threads=False):
            batches.append(batch.filter(pc.equal(batch.column(where[0]), where[1])) if where else batch)
            limits.require("column_mb", size := size + batches[-1].nbytes, "one of its tables takes {} or more")
        return pa.Table.from_batches(batches, pa.schema([file.schema_arrow.field(name) for name in columns]))


def _may_hold(file: Any, group: int, column: str, value: int) -> bool:
    chunks = (file.metadata.row_group(group).column(number) for number in range(file.metadata.num_columns))
    found = next((each.statistics for each in chunks if each.path_in_schema == column), None)
    return found is None or not found.has_min_max or bool(found.min <= value <= found.max)


def _require_within(metadata: Any, limits: Limits) -> int:
    """Checks the sizes that a Parquet file claims against the limits, and returns its number of rows."""
    limits.require("rows", metadata.num_rows, "it has {} rows")
    limits.require("members", metadata.num_columns, "it has {} columns")
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    columns = [group.column(number) for group in groups for number in range(metadata.num_columns)]
    limits.require(
        "file_gb", sum(max(each.total_uncompressed_size, each.num_values) for each in columns), "it holds {}"
    )
    return int(metadata.num_rows)


def ipc_members(paths: Sequence[Path], limits: Limits, *, has_episode_rows: bool = False) -> Members:
    """Opens Arrow IPC files or streams as one table, and returns its columns as members.

    With `has_episode_rows`, each row of the table is an episode, and its lists hold that episode's steps.
    """
    sizes = [(batch.schema, batch.num_rows) for path in paths for batch in _ipc_batches(path, limits, checks=True)]
    rows = sum(count for _, count in sizes)
    limits.require("rows", rows, "it has {} rows")

    def chunks(name: str) -> Iterator[Any]:
        return (batch.column(name) for path in paths for batch in _ipc_batches(path, limits, checks=False))

    return {
        member.name: member
        for field in (sizes[0][0] if sizes else ())
        for member in _members(field.name, field.type, rows, partial(chunks, field.name), limits, has_episode_rows)
    }


def table_members(table: Any, limits: Limits) -> Members:
    """Returns the columns of an Arrow table in memory as members."""
    return {
        member.name: member
        for name, column in zip(table.column_names, table.columns, strict=True)
        for member in _members(name, column.type, len(column), column.iterchunks, limits)
    }


@contextmanager
def _faults_of_the_file(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise BrokenFileError(f"{path.name} is no whole table ({first_line(error)})") from None


def _parquet_chunks(path: Path, field: Any) -> Iterator[Any]:
    is_flat = pa.types.is_primitive(field.type)
    with _faults_of_the_file(path), pq.ParquetFile(path, buffer_size=BLOCK_BYTES, pre_buffer=False) as file:
        for batch in file.iter_batches(65_536 if is_flat else 64, columns=[field.name], use_threads=False):
            yield batch.column(field.name)


def _ipc_batches(path: Path, limits: Limits, *, checks: bool) -> Iterator[Any]:
    with _faults_of_the_file(path), pa.memory_map(str(path)) as file:
        is_file = file.read(6) == b"ARROW1"
        file.seek(0)
        reader = pa.ipc.open_file(file) if is_file else pa.ipc.open_stream(file)
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            batch.validate(full=checks)  # Arrow would otherwise follow damaged offsets.
            limits.require("file_gb", batch.nbytes, "it holds {} or more")
            yield batch


def _members(
    name: str, kind: Any, rows: int, chunks: Chunks, limits: Limits, has_episode_rows: bool = False
) -> Iterator[Member]:
    def inside(part: Callable[[Any], Any]) -> Chunks:
        return lambda: map(part, chunks())

    if isinstance(kind, pa.BaseExtensionType):
        for member in _members(name, kind.storage_type, rows, inside(lambda chunk: chunk.storage), limits):
            shape = tuple(getattr(kind, "shape", ()))  # Only a tensor type has a shape.
            is_flat = member.is_numeric and member.shape[1:] == (math.prod(shape),)
            yield member.reshaped(shape) if is_flat else member
    elif pa.types.is_dictionary(kind):
        yield from _members(name, kind.value_type, rows, inside(lambda chunk: chunk.dictionary_decode()), limits)
    elif pa.types.is_struct(kind):
        is_picture = {field.name for field in kind} == {"bytes", "path"}  # As Hugging Face saves one.
        for position, field in enumerate(kind):
            if not (is_picture and field.name == "path"):
                below = name if is_picture else f"{name}/{field.name}"
                part = partial(pc.struct_field, indices=[position])
                yield from _members(below, field.type, rows, inside(part), limits, has_episode_rows)
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        yield from _of_lists(name, kind, rows, chunks, limits, has_episode_rows)
    else:
        yield _of_values(name, kind, rows, chunks, limits)


def _of_lists(name: str, kind: Any, rows: int, chunks: Chunks, limits: Limits, are_episodes: bool) -> Iterator[Member]:
    """Yields the members of a column of lists.

    Lists of one length become an axis. If their lengths differ, or `are_episodes` is set, each list is an episode.
    """

    def lengths() -> Iterator[Array]:
        return (pc.list_value_length(chunk).fill_null(0).to_numpy() for chunk in chunks() if len(chunk))

    # Each chunk's lengths are summarised at once, since an image saved as lists has a length for each pixel.
    sizes = [(int(each.min()), int(each.max()), int(each.sum())) for each in lengths()] or [(0, 0, 0)]
    minima, maxima, sums = zip(*sizes, strict=True)
    shortest, longest, total = min(minima), max(maxima), sum(sums)
    for inner in _members(name, kind.value_type, total, lambda: (chunk.flatten() for chunk in chunks()), limits):
        if inner.lengths is not None or (inner.blank is not None and not are_episodes):
            yield unreadable(inner.name, (rows,), limits, ragged(name))
        elif are_episodes or not total or shortest != longest:
            yield replace(inner, lengths=np.concatenate([np.zeros(0, int), *lengths()]))
        else:
            shape = (rows, longest, *inner.shape[1:])
            yield replace(inner, shape=shape, load=partial(_regrouped, inner, shape), load_flat=inner.load)


def _regrouped(inner: Member, shape: tuple[int, ...]) -> Iterator[Array]:
    step = max(1, BLOCK_BYTES // max(1, math.prod(shape[1:]) * inner.dtype.itemsize))
    for block in inner.load():  # Each block comes from one Arrow array, so it has whole rows.
        rows = block.reshape(-1, *shape[1:])
        yield from [rows] if len(shape) < 4 else np.split(rows, range(step, len(rows), step))


def _of_values(name: str, kind: Any, rows: int, chunks: Chunks, limits: Limits) -> Member:
    types = pa.types
    if types.is_string(kind) or types.is_large_string(kind) or types.is_binary(kind) or types.is_large_binary(kind):
        dtype: np.dtype[Any] = TEXT if "string" in str(kind) else BYTES
        return Member(name, (rows,), dtype, limits, lambda: (each.to_numpy(zero_copy_only=False) for each in chunks()))
    is_time = types.is_timestamp(kind) or types.is_duration(kind)
    if not (is_time or types.is_boolean(kind) or types.is_integer(kind) or types.is_floating(kind)):
        return unreadable(name, (rows,), limits)

    def numbers(chunk: Any) -> Array:
        chunk = chunk.cast(pa.int64()) if is_time else chunk
        filled = chunk.fill_null(False if types.is_boolean(kind) else 0) if chunk.null_count else chunk
        values: Array = filled.to_numpy(zero_copy_only=False)
        return values / _SECONDS[kind.unit] if is_time else values

    blank = None
    if any(chunk.null_count for chunk in chunks()):
        limits.require("column_mb", rows, "the gaps in one of its columns take {}")
        blank = np.concatenate([chunk.is_null().to_numpy(zero_copy_only=False) for chunk in chunks()])
    dtype = np.dtype(np.float64 if is_time else kind.to_pandas_dtype())
    return Member(name, (rows,), dtype, limits, lambda: map(numbers, chunks()), blank=blank)

"""Holds what search needs of one split: its label table, its order of play, and its samples' vectors."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from playmill.loading.search.nearest import APART, Vectors
from playmill.loading.search.pictures import describe_pictures
from playmill.loading.search.stored import read_newest
from playmill.loading.shard_reader import ShardReader
from playmill.model.errors import PlaymillError, listed, suggestion
from playmill.model.names import (
    ACTION,
    BRANCHES,
    EPISODE,
    EPISODE_ID,
    EPISODE_ROW,
    INDEX,
    POSITION,
    RECORDED_ACTION,
    RECORDING,
    SAMPLE_ID,
)
from playmill.model.schema import Stream
from playmill.runtime.progress import Progress
from playmill.tables.columns import Array, to_numpy
from playmill.versions.checksums import checked_path
from playmill.versions.manifest import Manifest, Version
from playmill.versions.tables import read_timeline

_LARGEST = 1e15  # The square of a difference must fit in float32.


class Moments:
    """One split, read piece by piece as searches need it. A *position* is a sample's row in the label table."""

    def __init__(self, version: Path, manifest: Manifest, split: str, url: str | None) -> None:
        self._version, self._manifest, self.split, self._url = version, manifest, split, url
        self._vectors: dict[str, Vectors] = {}

    @cached_property
    def _labels_file(self) -> Path:
        return checked_path(self._version, self._manifest.splits[self.split].labels)

    @cached_property
    def vector_columns(self) -> list[str]:
        """The names of the user's own columns of vectors."""
        fields, actions = pq.read_schema(self._labels_file), (ACTION, BRANCHES, RECORDED_ACTION)
        return [each.name for each in fields if pa.types.is_fixed_size_list(each.type) and each.name not in actions]

    @cached_property
    def _texts(self) -> list[str]:
        return [each.name for each in pq.read_schema(self._labels_file) if pa.types.is_string(each.type)]

    @cached_property
    def labels(self) -> pa.Table:
        """The label table, without the user's vector columns, which may take gigabytes. Each text is held once."""
        with pq.ParquetFile(self._labels_file, read_dictionary=self._texts) as file:
            return file.read([name for name in file.schema_arrow.names if name not in self.vector_columns])

    @cached_property
    def timeline(self) -> tuple[Array, Array]:
        """The samples' positions in the order of play, and the number of each one's episode, counting up from 0."""
        steps, _ = read_timeline(Version(self._version, self._manifest), self.split)
        return steps[POSITION], np.cumsum(np.diff(steps[EPISODE_ROW], prepend=steps[EPISODE_ROW][0]) != 0)

    def position_of(self, sample_id: int) -> int | None:
        return _first(pc.equal(self.labels[SAMPLE_ID], sample_id))

    def position_at(self, recording: str, row: int) -> int | None:
        return _first(pc.and_(pc.equal(self.labels[INDEX], row), self._is_in(recording)))

    def _is_in(self, recording: object) -> pa.ChunkedArray:
        chunks = self.labels[RECORDING].chunks
        return pa.chunked_array([pc.equal(each.dictionary, recording).take(each.indices) for each in chunks])

    def is_same_play(self, query: dict[str, object]) -> Array:
        """Returns a mask of the samples in the episode of `query`, a row of any label table, or in a copy of it.

        Each block of a long episode counts as an episode, except for the steps right beside the query.
        """
        labels = self.labels
        is_same = pc.and_(self._is_in(query[RECORDING]), pc.equal(labels[EPISODE], query[EPISODE]))
        if EPISODE_ID in query:  # Format 1 has no ids, and no blocks.
            is_beside = pc.less_equal(pc.abs(pc.subtract(labels[INDEX], query[INDEX])), APART)
            is_same = pc.or_(pc.and_(is_same, is_beside), pc.equal(labels[EPISODE_ID], query[EPISODE_ID]))
        return to_numpy(is_same)

    def vectors(self, name: str, progress: Progress) -> Vectors:
        """Returns the built-in descriptors if `name` is an input, and else the label table's column of that name."""
        if name not in self._vectors:
            stream = self._manifest.stored_schema.input(name)
            self._vectors[name] = self._of_input(stream, progress) if stream else self._of_column(name)
        return self._vectors[name]

    def _of_input(self, stream: Stream, progress: Progress) -> Vectors:
        manifest, stored = self._manifest, self._manifest.splits[self.split]
        if not any((self._version / each.file).exists() for each in stored.shards):
            raise PlaymillError(
                f"{self._version} lacks the shards of its {self.split} split. If it came from a URL, open that split "
                "once to fetch them."
            )
        shards = ShardReader(self._version, stored, manifest)
        if stream.is_image:
            return Vectors(*describe_pictures(manifest, self.split, shards, self._url, stream, progress))
        states = read_newest(
            shards.files, manifest, self.split, stream.name, is_stack=manifest.sample_schema.stack_axis
        )
        values = states.reshape(len(states), -1).astype(np.float32, copy=False)
        values[~(abs(values) < _LARGEST)] = 0
        return Vectors(values, np.arange(len(values)))

    def _of_column(self, name: str) -> Vectors:
        with pq.ParquetFile(self._labels_file) as file:
            known = [each.name for each in file.schema_arrow if _holds_numbers(each.type)]
            if name not in known:
                known = [*(each.name for each in self._manifest.sample_schema.inputs), *known]
                raise ValueError(
                    f"by names {name!r}, which is no input and no column of numbers or vectors. "
                    f"{suggestion(str(name), known)}Choose from {listed(known, 40)}."
                )
            values, start = None, 0
            for group in range(file.num_row_groups):  # One at a time, so that a large column is not held twice.
                piece = _as_floats(file.read_row_group(group, [name])[name])
                if values is None:
                    values = np.empty((file.metadata.num_rows, piece.shape[1]), piece.dtype)
                values[start : start + len(piece)] = piece
                start += len(piece)
        assert values is not None
        return Vectors(values, np.arange(len(values)))


def _first(mask: pa.ChunkedArray) -> int | None:
    position: int = pc.index(mask, True).as_py()
    return None if position < 0 else position


def _holds_numbers(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_fixed_size_list(kind) else kind
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind))


def _as_floats(column: pa.ChunkedArray) -> Array:
    """Converts a column of numbers or vectors to (n, D) floats, with NaN where it is null."""
    known = to_numpy(column.drop_null() if column.null_count else column)
    known = known.reshape(len(known), getattr(column.type, "list_size", 1))
    dtype = np.result_type(known.dtype, np.float32)
    if not column.null_count:
        return known.astype(dtype, copy=False)
    values = np.full((len(column), known.shape[1]), np.nan, dtype)
    values[to_numpy(column.is_valid())] = known
    return values

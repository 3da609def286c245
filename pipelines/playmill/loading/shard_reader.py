"""Reads a version's files: its tables, and any rows of its shards, from any thread and with few files open."""

import errno
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar, cast

import numpy as np

from playmill.loading.checks import Checks, check_samples
from playmill.model.errors import MissingFileError
from playmill.storage.frames import ByteRanges, map_file, most_maps
from playmill.tables.columns import Array, Columns, read_columns
from playmill.versions.checksums import checked_path
from playmill.versions.manifest import Manifest, Split, StoredFile
from playmill.versions.tensor_file import offsets

if TYPE_CHECKING:
    import pandas as pd

_LARGE_SAMPLE_BYTES = 128 << 10
Opened = TypeVar("Opened")


class Maps(Protocol):
    """A cache of open files, which all the datasets of a process share."""

    def __call__(self, path: Path, size: int, opener: Callable[[Path, int], Opened]) -> Opened:
        """Returns what `opener` makes of a file, which has that size if it is whole."""

    def cache_clear(self) -> None:
        """Lets go of every file, so that one that has been repaired is opened anew."""


_in_use: weakref.WeakValueDictionary[None, Maps] = weakref.WeakValueDictionary()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Raises an error that names the file, if the file turns out to be missing or cut short."""
    try:
        yield
    except (OSError, ValueError, EOFError) as error:
        if getattr(error, "errno", None) not in (None, errno.ENOENT):
            raise
        raise MissingFileError(path) from None


def read_table(version: Path, table: StoredFile, names: Sequence[str]) -> Columns:
    return read_columns(checked_path(version, table), names)


def read_every_split(version: Path, manifest: Manifest, column: str) -> Array:
    tables = [split.labels for split in manifest.splits.values() if split.samples]
    return np.concatenate([read_table(version, table, [column])[column] for table in tables])


def read_frame(version: Path, table: StoredFile) -> "pd.DataFrame":
    import pandas as pd

    return pd.read_parquet(checked_path(version, table))


class ShardReader:
    """Reads rows from the shards of one split. The split's last observations are numbered on from its last sample."""

    def __init__(self, version: Path, split: Split, manifest: Manifest) -> None:
        shards = self._shards = [*split.shards, *split.last_observations]
        held = [manifest.stored_tensors, manifest.sample_schema.without_targets(manifest.stored_tensors)]
        self._starts = np.cumsum([0, *(shard.samples for shard in shards)])
        self._offsets = cache(lambda n: offsets(held[n >= len(split.shards)], shards[n].samples, shards[n].bytes))
        self._row_bytes = {each.name: each.bytes for each in manifest.stored_tensors}
        self._mapped = shared_maps()
        # A map is the quicker while it is cached, but holds its file open and reads a cold one page by page.
        self._uses_maps = len(shards) <= most_maps() // 2
        self.files: list[StoredFile] = [*shards, *sorted(manifest.frame_files, key=lambda each: (each.tensor, each.id))]
        """The shards, and then the frame files that they point into. `checks` knows a file by its place here."""
        self.paths = [version / each.file for each in self.files]
        self.checks = Checks(version, manifest, self.files, self._mapped.cache_clear)
        self._is_checked = self.checks.new_sample_marks(len(self))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, positions: Array, out: Columns) -> None:
        """Fills each C-contiguous array of `out` with its tensor's rows. A shorter row takes the newest steps."""
        check_samples(self._is_checked, positions, self._check)
        shards = np.searchsorted(self._starts, positions, side="right") - 1
        for number in sorted(set(shards.tolist())) if out else []:
            places = np.flatnonzero(shards == number)
            rows = positions[places] - self._starts[number]
            with reading(self.paths[number]):
                (self._copy if self._uses_maps else self._read)(number, rows, places, out)

    def _check(self, positions: Array) -> None:
        """Checks every tensor of those samples."""
        shards = np.searchsorted(self._starts, positions, side="right") - 1
        tensor_starts, row_bytes = self._tensor_starts[shards], np.array(list(self._row_bytes.values()))
        starts = tensor_starts + (positions - self._starts[shards])[:, None] * row_bytes
        samples, tensors = np.nonzero(tensor_starts)
        ranges = ByteRanges(shards[samples], starts[samples, tensors], row_bytes[tensors])
        self.checks.require_sound(ranges, self._content)
        for number in set(shards.tolist()):  # Small samples share blocks, so most need no check of their own.
            if self.checks.is_file_sound[number]:
                self._is_checked[self._starts[number] : self._starts[number + 1]] = True

    @cached_property
    def _tensor_starts(self) -> Array:
        """Where each tensor starts in each shard. It is 0 for the targets, which last observations lack."""
        return np.array([[self._offsets(n).get(name, 0) for name in self._row_bytes] for n in range(len(self._shards))])

    def _content(self, number: int) -> Array:
        return self._mapped(self.paths[number], self._shards[number].bytes, map_file)

    def _copy(self, number: int, rows: Array, places: Array, out: Columns) -> None:
        shard, content = self._shards[number], self._content(number)
        for name, column in out.items():
            start, strides = self._start(number, name, column), (self._row_bytes[name], *column.strides[1:])
            stored = np.ndarray((shard.samples, *column.shape[1:]), column.dtype, content, start, strides)
            if column[0].nbytes < _LARGE_SAMPLE_BYTES:
                column[places] = stored[rows]
                continue
            for row, place in zip(rows.tolist(), places.tolist(), strict=True):  # Gathering would copy twice.
                column[place] = stored[row]

    def _read(self, number: int, rows: Array, places: Array, out: Columns) -> None:
        with self.paths[number].open("rb") as file:
            for name, column in out.items():
                for row, place in zip(rows.tolist(), places.tolist(), strict=True):
                    target = column[place : place + 1]
                    file.seek(self._start(number, name, column) + row * self._row_bytes[name])
                    if file.readinto(target.data) < target.nbytes:
                        raise EOFError

    def _start(self, number: int, name: str, column: Array) -> int:
        return int(self._offsets(number)[name] + self._row_bytes[name] - column[0].nbytes)


def shared_maps() -> Maps:
    """Returns the process's cache of open files. They close when the last reader that holds the cache goes."""
    return _in_use.setdefault(None, cast(Maps, lru_cache(most_maps())(_open)))


def _open(path: Path, size: int, opener: Callable[[Path, int], Opened]) -> Opened:
    with reading(path):
        return opener(path, size)

"""The arrays of an NPZ or NPY file, each read a block at a time."""

import io
import math
import shutil
import sys
import tempfile
import tokenize
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from playmill.formats.containers import zips
from playmill.formats.containers.member import BLOCK_BYTES, Member, unreadable
from playmill.formats.containers.zips import open_member
from playmill.formats.limits import Limits
from playmill.model.errors import BrokenFileError, CutShortError, LimitError, RecordingError
from playmill.tables.columns import Array
from playmill.tables.npy import PARSING_HEADER

MOST_AXES = 32  # A header with more counts as damaged, as does one past NumPy's own limit of 10,000 bytes.
_FORTRAN_BLOCK_BYTES = 32 << 20  # Each block is a pass over the whole array, so take few.

# NumPy reads these headers correctly, and its advice to save the file again is not for our users.
warnings.filterwarnings("ignore", "Reading `.npy` or `.npz` file required additional header parsing")


@dataclass(frozen=True)
class NpyArray:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran_order: bool
    size: int
    """In bytes, once inflated."""
    open_file: Callable[[], io.BufferedReader]
    limits: Limits
    file_bytes: int
    """Of the whole file, on disk."""
    stored_rows: int | None = None
    """Where only the first rows are wanted."""
    may_be_cut: bool = False
    """A pickle whose whole rows are wanted, wherever it ends."""

    def __str__(self) -> str:
        return f"{self.name} {self.shape} {'text' if self.dtype.kind in 'US' else self.dtype.name}"

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 0

    @contextmanager
    def data(self) -> Iterator[io.BufferedReader]:
        """The bytes after the header. What the caller leaves is read too, which checks the CRC."""
        with self.open_file() as stream:
            read_header(stream, self.name)
            try:
                yield stream
            except RecordingError as error:
                if not isinstance(error, BrokenFileError | LimitError):
                    drain(stream)  # If the bytes are damaged, that is the real cause.
                raise
            drain(stream)

    def member(self, scratch: Path | None = None) -> Member:
        """Not of an array of objects, which has to be unpickled first."""
        if self.dtype.kind not in "biufUS":
            return unreadable(self.name, self.shape, self.limits)
        member = Member(self.name, self.shape, self.dtype, self.limits, partial(self._blocks, scratch))
        if len(self.shape) < 2 or self.fortran_order:
            return member
        flat = replace(self, shape=(self.shape[0] * self.shape[1], *self.shape[2:]))
        return replace(member, load_flat=partial(flat._blocks, scratch))

    def _blocks(self, scratch: Path | None) -> Iterator[Array]:
        whole = self if self.shape else replace(self, shape=(1,))
        row_bytes = math.prod(whole.shape[1:]) * self.dtype.itemsize
        self.limits.require("frame_mb", row_bytes, "one row of an array in it takes {}")
        if self.dtype.kind in "US":
            self.limits.require("column_mb", whole.rows * row_bytes, "its text takes {}")
        if whole.rows * row_bytes > self.size:
            raise BrokenFileError(f"{self} is cut short")
        if not row_bytes:  # Empty text.
            yield np.full(self.shape or 1, "")
            return
        with self.data() as stream:
            transposed = self.fortran_order and len(self.shape) > 1
            yield from (partial(self._fortran_blocks, scratch) if transposed else whole._c_blocks)(stream, row_bytes)

    def _c_blocks(self, stream: io.BufferedReader, row_bytes: int) -> Iterator[Array]:
        step = max(1, BLOCK_BYTES // row_bytes)
        for start in range(0, self.rows, step):
            wanted = min(step, self.rows - start) * row_bytes
            data = stream.read(wanted)
            if len(data) < wanted:
                raise BrokenFileError(f"{self} is cut short")
            yield np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])

    def _fortran_blocks(self, scratch: Path | None, stream: io.BufferedReader, row_bytes: int) -> Iterator[Array]:
        """Every row is spread over the whole array, so it goes to disk first."""
        with tempfile.TemporaryFile(dir=scratch) as spill:
            shutil.copyfileobj(stream, spill, BLOCK_BYTES)
            stored_rows = self.stored_rows or self.rows
            if spill.tell() < stored_rows * row_bytes:
                raise BrokenFileError(f"{self} is cut short")
            array = np.memmap(spill, self.dtype, "r", shape=(stored_rows, *self.shape[1:]), order="F")[: self.rows]
            step = max(1, _FORTRAN_BLOCK_BYTES // row_bytes)
            for start in range(0, self.rows, step):
                yield np.array(array[start : start + step], order="C")


def drain(stream: io.BufferedReader) -> int:
    """Reads to the end, and says how many bytes that was."""
    return sum(map(len, iter(partial(stream.read, BLOCK_BYTES), b"")))


def read_header(stream: io.BufferedReader, name: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        # Version 3 differs from 2 only in allowing UTF-8 field names, which no recording has.
        read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        if read is npy.read_array_header_2_0 and any(stream.peek(4)[2:4]):
            raise ValueError("NumPy would set memory aside for a header of this length before refusing it")
        with PARSING_HEADER:
            shape, fortran_order, dtype = read(stream)
        if len(shape) > MOST_AXES or not all(type(size) is int and 0 <= size <= sys.maxsize for size in shape):
            raise ValueError(shape)
    # Python's parser gives the last two for a header that is nested too deeply.
    except (ValueError, TypeError, IndexError, SyntaxError, tokenize.TokenError, RecursionError, MemoryError):
        raise BrokenFileError(f"the header of {name} is damaged") from None
    return shape, fortran_order, dtype


class Contents(NamedTuple):
    members: dict[str, NpyArray]
    cut: bool = False
    """Its end is missing, and the members are what came before."""


def list_members(path: Path, head: bytes, limits: Limits, salvage: bool) -> Contents:
    """Reads headers only. The one array of an NPY file is named as `np.savez` would name it."""
    if head.startswith(npy.MAGIC_PREFIX):
        limits.require("file_gb", path.stat().st_size, "it holds {}")
        member = _member(path, "arr_0", path.stat().st_size, lambda: path.open("rb"), limits, salvage)
        return Contents({"arr_0": member} if member else {})
    if not head.startswith(b"PK"):
        return Contents({})
    try:
        entries = zips.directory(path, limits)
    except CutShortError:
        if not salvage:
            raise
        return Contents(_before_the_cut(path, limits, salvage), cut=True)
    return Contents(_members(path, entries, limits, salvage))


def _members(path: Path, entries: list[zipfile.ZipInfo], limits: Limits, salvage: bool) -> dict[str, NpyArray]:
    limits.require("file_gb", sum(entry.file_size for entry in entries), "it inflates to {}")
    found = [
        _member(
            path,
            entry.filename.removesuffix(".npy"),
            entry.file_size,
            partial(open_member, path, entry),
            limits,
            salvage,
        )
        for entry in entries
    ]
    return {member.name: member for member in found if member}


def _member(
    path: Path, name: str, size: int, open_file: Callable[[], io.BufferedReader], limits: Limits, salvage: bool
) -> NpyArray | None:
    with open_file() as stream:
        if not stream.peek(len(npy.MAGIC_PREFIX)).startswith(npy.MAGIC_PREFIX):
            drain(stream)  # Only its CRC tells another kind of file from a damaged array.
            return None
        shape, fortran_order, dtype = read_header(stream, name)
    limits.require("file_gb", math.prod(shape) * dtype.itemsize, "an array in it claims {}")
    return NpyArray(name, shape, dtype, fortran_order, size, open_file, limits, path.stat().st_size, may_be_cut=salvage)


def _before_the_cut(path: Path, limits: Limits, salvage: bool) -> dict[str, NpyArray]:
    entries = zips.walk(path, limits)
    last = [entries.pop()] if entries and isinstance(entries[-1], zips.CutEntry) else []
    members = _members(path, entries, limits, salvage)
    with suppress(BrokenFileError):  # The cut may have gone through the last member's header.
        for cut in _members(path, last, limits, salvage).values():
            members = _with_cut_member(members, cut)
    if not any(member.rows for member in members.values()):
        raise BrokenFileError("it is cut short before its first whole row")
    return members


def _with_cut_member(whole: dict[str, NpyArray], cut: NpyArray) -> dict[str, NpyArray]:
    """The members of its length keep as many rows as it does. With no whole row, it is left out."""
    if cut.dtype.kind == "O":
        return whole | {cut.name: replace(cut, size=sys.maxsize)}
    with cut.data() as stream:
        size = drain(stream)
    row_bytes = math.prod(cut.shape[1:]) * cut.dtype.itemsize
    rows = min(cut.rows, size // row_bytes) if row_bytes else 0
    if not rows or (rows < cut.rows and cut.fortran_order and len(cut.shape) > 1):
        return whole
    return {
        name: replace(member, shape=(rows, *member.shape[1:]), stored_rows=member.rows)
        if member.rows == cut.rows and member.dtype.kind != "O"
        else member
        for name, member in (whole | {cut.name: replace(cut, size=size)}).items()
    }

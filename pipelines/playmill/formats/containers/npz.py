"""Lists the arrays of an NPZ or NPY file from their headers, and reads each a block at a time."""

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
from playmill.formats.limits import Limits
from playmill.model.errors import BrokenFileError, CutShortError, LimitError, RecordingError
from playmill.tables.columns import Array
from playmill.tables.npy import PARSING_HEADER

MOST_AXES = 32  # A header that claims more axes than this is treated as damaged.
_FORTRAN_BLOCK_BYTES = 32 << 20  # Each block is a pass over the whole array, so take few.

# NumPy reads these headers correctly, and its advice to save the file again is not for our users.
warnings.filterwarnings("ignore", "Reading `.npy` or `.npz` file required additional header parsing")


@dataclass(frozen=True)
class NpyArray:
    """One array of an NPZ or NPY file, of which only the header has been read."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran_order: bool
    size: int
    """The array's size in bytes, uncompressed and with its header."""
    open_file: Callable[[], io.BufferedReader]
    limits: Limits
    file_bytes: int
    """The size on disk of the whole file that holds the array."""
    stored_rows: int | None = None
    """The number of rows in the file, if `shape` has been shortened to read only the first rows."""
    may_be_cut: bool = False
    """True if a pickle that ends early should give its whole rows, instead of an error."""

    def __str__(self) -> str:
        return f"{self.name} {self.shape} {'text' if self.dtype.kind in 'US' else self.dtype.name}"

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 0

    @contextmanager
    def data(self) -> Iterator[io.BufferedReader]:
        """Opens the array's bytes, after its header. On leaving, it reads any that are left, to check the zip's CRC."""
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
        """Returns the array as a `Member`, which is unreadable unless it holds numbers or text.

        `scratch` is the folder for the temporary file that an array in Fortran order needs.
        """
        if self.dtype.kind not in "biufUS":
            return unreadable(self.name, self.shape, self.limits)
        member = Member(self.name, self.shape, self.dtype, self.limits, partial(self._blocks, scratch))
        if len(self.shape) < 2 or self.fortran_order:
            return member
        flat = replace(self, shape=(self.shape[0] * self.shape[1], *self.shape[2:]))
        return replace(member, load_flat=partial(flat._blocks, scratch))

    def _blocks(self, scratch: Path | None) -> Iterator[Array]:
        rows = self.rows if self.shape else 1
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self.limits.require("frame_mb", row_bytes, "one row of an array in it takes {}")
        if self.dtype.kind in "US":
            self.limits.require("column_mb", rows * row_bytes, "its text takes {}")
        if rows * row_bytes > self.size:
            raise BrokenFileError(f"{self} is cut short")
        if not row_bytes:  # Empty text.
            yield np.full(self.shape or 1, "")
            return
        with self.data() as stream:
            if self.fortran_order and len(self.shape) > 1:
                yield from self._fortran_blocks(scratch, stream, row_bytes)
                return
            step = max(1, BLOCK_BYTES // row_bytes)
            for start in range(0, rows, step):
                wanted = min(step, rows - start) * row_bytes
                if len(data := stream.read(wanted)) < wanted:
                    raise BrokenFileError(f"{self} is cut short")
                yield np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])

    def _fortran_blocks(self, scratch: Path | None, stream: io.BufferedReader, row_bytes: int) -> Iterator[Array]:
        """Yields blocks of a Fortran-order array from a temporary file, since each row is spread over all of it."""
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
    """Reads a stream to its end, and returns the number of bytes read."""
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
    # Python's parser raises RecursionError or MemoryError for a header that is nested too deeply.
    except (ValueError, TypeError, IndexError, SyntaxError, tokenize.TokenError, RecursionError, MemoryError):
        raise BrokenFileError(f"the header of {name} is damaged") from None
    return shape, fortran_order, dtype


class Contents(NamedTuple):
    members: dict[str, NpyArray]
    cut: bool = False
    """True if the zip's end is missing, so that `members` has only what came before the cut."""


def list_members(path: Path, head: bytes, limits: Limits, salvage: bool) -> Contents:
    """Lists the arrays of an NPZ or NPY file from their headers. `head` is the file's first bytes.

    An NPY file's one array is named `arr_0`, and a file of another kind has none. A zip that was cut short raises
    `CutShortError`, unless `salvage` is set, which lists what came before the cut.
    """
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
        return Contents(_before_the_cut(path, limits), cut=True)
    return Contents(_members(path, entries, limits, salvage))


def _members(path: Path, entries: list[zipfile.ZipInfo], limits: Limits, salvage: bool) -> dict[str, NpyArray]:
    limits.require("file_gb", sum(entry.file_size for entry in entries), "it inflates to {}")
    members = {}
    for entry in entries:
        name = entry.filename.removesuffix(".npy")
        if member := _member(path, name, entry.file_size, partial(zips.open_member, path, entry), limits, salvage):
            members[name] = member
    return members


def _member(
    path: Path, name: str, size: int, open_file: Callable[[], io.BufferedReader], limits: Limits, salvage: bool
) -> NpyArray | None:
    with open_file() as stream:
        if not stream.peek(len(npy.MAGIC_PREFIX)).startswith(npy.MAGIC_PREFIX):
            drain(stream)  # The CRC check tells a damaged array from a file of another kind.
            return None
        shape, fortran_order, dtype = read_header(stream, name)
    limits.require("file_gb", math.prod(shape) * dtype.itemsize, "an array in it claims {}")
    return NpyArray(name, shape, dtype, fortran_order, size, open_file, limits, path.stat().st_size, may_be_cut=salvage)


def _before_the_cut(path: Path, limits: Limits) -> dict[str, NpyArray]:
    entries = zips.walk(path, limits)
    last = [entries.pop()] if entries and isinstance(entries[-1], zips.CutEntry) else []
    members = _members(path, entries, limits, salvage=True)
    with suppress(BrokenFileError):  # The cut may have gone through the last member's header.
        for cut in _members(path, last, limits, salvage=True).values():
            members = _with_cut_member(members, cut)
    if not any(member.rows for member in members.values()):
        raise BrokenFileError("it is cut short before its first whole row")
    return members


def _with_cut_member(whole: dict[str, NpyArray], cut: NpyArray) -> dict[str, NpyArray]:
    """Adds `cut`, the array in which a truncated zip ends, to the `whole` arrays that came before it.

    It and the arrays of the same length are shortened to the rows that survive in `cut`. If none does, `cut` is left
    out. A pickled array is added as it is.
    """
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

"""The arrays in an NPZ or NPY file, read a block at a time."""

import io
import math
import shutil
import tempfile
import tokenize
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from playmill.columns import Array
from playmill.errors import BrokenFileError, RecordingError
from playmill.formats.inflate import open_member

_BLOCK_BYTES = 1 << 20
_FORTRAN_BLOCK_BYTES = 32 << 20  # Each block is a pass over the whole array, so take few.

# NumPy reads these headers correctly, and its advice to save the file again is not for our users.
warnings.filterwarnings("ignore", "Reading `.npy` or `.npz` file required additional header parsing")


@dataclass(frozen=True)
class Member:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran_order: bool
    size: int
    """In bytes, once inflated."""
    open_file: Callable[[], io.BufferedReader]

    def __str__(self) -> str:
        return f"{self.name} {self.shape} {self.dtype.name}"

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 0

    @contextmanager
    def data(self) -> Iterator[io.BufferedReader]:
        """The bytes after the header. What the caller leaves is read too, which checks the CRC."""
        with self.open_file() as stream:
            _read_header(stream, self.name)
            try:
                yield stream
            except RecordingError as error:
                if not isinstance(error, BrokenFileError):
                    _drain(stream)  # If the bytes are damaged, that is the real cause.
                raise
            _drain(stream)

    def require_numbers(self) -> None:
        if self.dtype.kind not in "biuf" or not self.shape:
            raise RecordingError(f"{self} is not an array of numbers with a row a step. Save it as one.")
        if math.prod(self.shape) * self.dtype.itemsize > self.size:
            raise BrokenFileError(f"{self} is cut short")
        if 0 in self.shape:
            raise RecordingError(f"{self} is empty. Delete the file, or add it to exclude.")

    def blocks(self, scratch: Path | None = None) -> Iterator[Array]:
        """Runs of whole rows, C-contiguous and in this machine's byte order."""
        self.require_numbers()
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        with self.data() as stream:
            transposed = self.fortran_order and len(self.shape) > 1
            read = partial(self._fortran_blocks, scratch) if transposed else self._c_blocks
            for block in read(stream, row_bytes):
                yield np.ascontiguousarray(block, self.dtype.newbyteorder("="))

    def read(self) -> Array:
        """The whole array: for those with a few numbers a row."""
        return np.concatenate(list(self.blocks()))

    def _c_blocks(self, stream: io.BufferedReader, row_bytes: int) -> Iterator[Array]:
        step = max(1, _BLOCK_BYTES // row_bytes)
        for start in range(0, self.rows, step):
            wanted = min(step, self.rows - start) * row_bytes
            data = stream.read(wanted)
            if len(data) < wanted:
                raise BrokenFileError(f"{self} is cut short")
            yield np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])

    def _fortran_blocks(self, scratch: Path | None, stream: io.BufferedReader, row_bytes: int) -> Iterator[Array]:
        """Every row is spread over the whole array, so it goes to disk first."""
        with tempfile.TemporaryFile(dir=scratch) as spill:
            shutil.copyfileobj(stream, spill, _BLOCK_BYTES)
            if spill.tell() < self.rows * row_bytes:
                raise BrokenFileError(f"{self} is cut short")
            array = np.memmap(spill, self.dtype, "r", shape=self.shape, order="F")
            step = max(1, _FORTRAN_BLOCK_BYTES // row_bytes)
            for start in range(0, self.rows, step):
                yield np.array(array[start : start + step], order="C")


def list_members(path: Path, head: bytes) -> dict[str, Member]:
    """Reads headers only. The one array of an NPY file is named as `np.savez` would name it."""
    if head.startswith(npy.MAGIC_PREFIX):
        files = [("arr_0", path.stat().st_size, partial(_open_plain, path))]
    elif head.startswith(b"PK"):
        files = [
            (entry.filename.removesuffix(".npy"), entry.file_size, partial(open_member, path, entry))
            for entry in _zip_entries(path)
        ]
    else:
        return {}
    members = {}
    for name, size, open_file in files:
        with open_file() as stream:
            if stream.peek(len(npy.MAGIC_PREFIX)).startswith(npy.MAGIC_PREFIX):
                shape, fortran_order, dtype = _read_header(stream, name)
                members[name] = Member(name, shape, dtype, fortran_order, size, open_file)
            else:
                _drain(stream)  # Only its CRC tells another kind of file from a damaged array.
    return members


def _drain(stream: io.BufferedReader) -> None:
    while stream.read(_BLOCK_BYTES):
        pass


def _open_plain(path: Path) -> io.BufferedReader:
    return path.open("rb")


def _zip_entries(path: Path) -> list[zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise BrokenFileError("the zip has no directory at its end, so it was cut short") from None


def _read_header(stream: io.BufferedReader, name: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        # Version 3 differs from 2 only in allowing UTF-8 field names, which no recording has.
        read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read(stream)
        if any(size < 0 for size in shape):
            raise ValueError(shape)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError):
        raise BrokenFileError(f"the header of {name} is damaged") from None
    return shape, fortran_order, dtype

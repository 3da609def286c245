"""Keeps a table that is too large for memory as a folder, with an NPY file for each column."""

import mmap
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

import numpy as np

from playmill.model.names import as_file_name
from playmill.tables.columns import Array, Columns

PARSING_HEADER = threading.Lock()
"""The lock to hold while NumPy parses an NPY header.

NumPy uses `ast`, which early Python 3.11 releases cannot run on two threads (CPython gh-106905).
"""


class ColumnFiles(Mapping[str, Array]):
    """A table kept as a folder of NPY files, by column name. Each look-up memory-maps that column anew, read-only."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __getitem__(self, name: str) -> Array:
        # `np.load` maps a file too, and takes several times as long.
        with self.file(name).open("rb") as file, PARSING_HEADER:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), file.tell())

    def __contains__(self, name: object) -> bool:
        return self.file(str(name)).exists()

    def __iter__(self) -> Iterator[str]:
        # File browsers and NFS leave hidden files behind.
        return iter(sorted(unquote(path.stem) for path in self.folder.glob("[!.]*.npy")))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def file(self, name: str) -> Path:
        return self.folder / f"{as_file_name(name)}.npy"

    def write(self, pieces: Iterable[Columns]) -> None:
        """Writes the columns that `pieces` has, joining the pieces in order.

        It overwrites those columns, and keeps any others. Each column gets the type of its first piece.
        """
        self.folder.mkdir(exist_ok=True)
        files: dict[str, _GrowingFile] = {}
        with ExitStack() as stack:
            for piece in pieces:
                for name, values in piece.items():
                    if name not in files:
                        files[name] = _GrowingFile(stack.enter_context(self.file(name).open("wb")), values)
                    files[name].append(values)
            for file in files.values():
                file.write_header()


class _GrowingFile:
    def __init__(self, file: BinaryIO, like: Array) -> None:
        self._file, self._dtype, self._row_shape, self._rows = file, like.dtype, like.shape[1:], 0
        self.write_header()

    def append(self, values: Array) -> None:
        self._file.write(np.ascontiguousarray(values.astype(self._dtype, casting="safe", copy=False)).data)
        self._rows += len(values)

    def write_header(self) -> None:
        """Writes the NPY header over the old one. NumPy pads it, so it keeps its size as the rows grow."""
        self._file.seek(0)
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (self._rows, *self._row_shape)}
        np.lib.format.write_array_header_1_0(self._file, header)

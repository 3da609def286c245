"""Keeps a table that is too large for memory as a folder, with an NPY file for each column."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

import numpy as np

from playmill.model.names import as_file_name
from playmill.tables.columns import Array, Columns

PARSING_HEADER = threading.Lock()
"""NumPy parses a header with `ast`, which early Python 3.11 releases cannot do on two threads (CPython gh-106905)."""


def map_array(path: Path) -> Array:
    with PARSING_HEADER:
        return np.asarray(np.load(path, mmap_mode="r"))


class ColumnFiles(Mapping[str, Array]):
    """A table on disk. Each look-up maps a column's file, and the memory is freed when the array is dropped."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __getitem__(self, name: str) -> Array:
        return map_array(self.file(name))

    def __contains__(self, name: object) -> bool:
        return self.file(str(name)).exists()

    def __iter__(self) -> Iterator[str]:
        # File browsers and NFS leave hidden files behind.
        return iter(sorted(unquote(path.stem) for path in self.folder.glob("[!.]*.npy")))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def file(self, name: str) -> Path:
        return self.folder / f"{as_file_name(name)}.npy"


class ColumnWriter(ExitStack):
    """Writes columns a piece at a time. They can be read once it has closed."""

    def __init__(self, table: ColumnFiles) -> None:
        super().__init__()
        table.folder.mkdir(exist_ok=True)
        self._table = table
        self._growing: dict[str, _GrowingFile] = {}

    def append(self, piece: Columns) -> None:
        for name, values in piece.items():
            if name not in self._growing:
                self._growing[name] = _GrowingFile(self.enter_context(self._table.file(name).open("wb")), values)
                self.callback(self._growing[name].write_header)
            self._growing[name].append(values)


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


def save_columns(table: ColumnFiles, columns: Columns) -> None:
    with ColumnWriter(table) as writer:
        writer.append(columns)

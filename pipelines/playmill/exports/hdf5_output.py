"""Writes an HDF5 file so that a full disk is an ordinary error.

After a failed write, the HDF5 library crashes the process when it closes the file. So the library is given a Python
file that hides failures from it, and the error is raised between calls to the library.
"""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py

from playmill.runtime.progress import Advance
from playmill.runtime.threads import run_tasks


def write_hdf5(path: Path, fill: Callable[[h5py.File, Advance], None], advance: Advance) -> None:
    """Creates the file and calls `fill` with it. `fill` must report progress often: that raises any failed write."""

    def write(_: Path, report: Advance) -> None:
        def checked(amount: int) -> None:
            file.raise_failure()
            report(amount)

        with _UnfailingFile(path) as file, h5py.File(file, "w", track_order=True) as opened:
            fill(opened, checked)
        file.raise_failure()

    # On the main thread, Ctrl-C could be raised inside one of the library's writes, which would count as a failure.
    run_tasks(write, [path], 1, advance)


class _UnfailingFile(io.FileIO):
    """A file that saves its first error for later. Writes after it stay in memory, since HDF5 may read them back."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self._failure: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def write(self, content: Any) -> int:
        start, rest = self.tell(), memoryview(content)
        try:
            while rest and not self._failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._failure = error.with_traceback(None)
        if self._failure:
            self._unwritten.append((start, bytes(content)))
        return len(content)

    def readinto(self, buffer: Any) -> int:
        start, view = self.tell(), memoryview(buffer)
        count = super().readinto(view) or 0
        view[count:] = bytes(len(view) - count)
        for offset, content in self._unwritten:
            first, stop = max(start, offset), min(start + len(view), offset + len(content))
            if first < stop:
                view[first - start : stop - start] = content[first - offset : stop - offset]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = self._failure or error
            return 0

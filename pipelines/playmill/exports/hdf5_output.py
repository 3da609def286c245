"""Writes an HDF5 file so that a full disk is an ordinary error.

Once one of its writes has failed, the HDF5 library cannot close the file, and crashes the process when it tries. So it
writes through a Python file that never reports a failure to it, and the error is raised between its calls.
"""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py

from playmill.runtime.progress import Advance
from playmill.runtime.threads import run_tasks


def write_hdf5(path: Path, fill: Callable[[h5py.File, Advance], None], advance: Advance) -> None:
    """Has `fill` write a new file. It must report often, since a failed write is raised by the next report."""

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
    """After a failure, it keeps what is written in memory, since the library may read that back."""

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

"""Keeps timed records in a temporary file, so that a log of millions of events never has to fit in memory."""

import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from playmill.tables.columns import Array

_RECORDS_A_MARK = 256
_MARKS_A_BLOCK = 256


class _Run(NamedTuple):
    """Records that were added together, and lie together in the file in order of time."""

    first: int
    length: int
    marks: Array
    """The time of every 256th record, which tells where to look for a time without reading the run."""
    latest: float


class Spill:
    """Takes blocks of records that have a field `time`, in any order, and gives them back in order of time."""

    def __init__(self, record: np.dtype[Any], folder: Path | None) -> None:
        self._record, self._runs, self._count = record, list[_Run](), 0
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115  `close` closes it.

    def close(self) -> None:
        self._file.close()

    def add(self, records: Array) -> None:
        if len(records):
            records = records[np.argsort(records["time"], kind="stable")]
            self._file.seek(self._count * self._record.itemsize)
            self._file.write(records.tobytes())
            times = records["time"]
            self._runs.append(_Run(self._count, len(records), times[::_RECORDS_A_MARK].copy(), float(times[-1])))
            self._count += len(records)

    def as_added(self) -> Iterator[Array]:
        """Yields each block that was added, sorted within itself."""
        return (self._read(run.first, run.length) for run in self._runs)

    def in_order(self) -> Iterator[Array]:
        """Yields all the records in blocks, by time. Those of equal time are in one block, in the order added."""
        marks = np.sort(np.concatenate([np.empty(0), *(run.marks for run in self._runs)]))
        bounds = np.unique(marks[_MARKS_A_BLOCK::_MARKS_A_BLOCK])
        for start, stop in pairwise([-np.inf, *bounds, np.inf] if self._runs else []):
            parts = [
                self._between(run, start, stop) for run in self._runs if run.latest >= start and run.marks[0] < stop
            ]
            if parts and len(block := np.concatenate(parts)):
                yield block[np.argsort(block["time"], kind="stable")]

    def _between(self, run: _Run, start: float, stop: float) -> Array:
        after_start, after_stop = np.searchsorted(run.marks, [start, stop]).tolist()
        first, end = max(0, after_start - 1) * _RECORDS_A_MARK, min(run.length, after_stop * _RECORDS_A_MARK)
        records = self._read(run.first + first, end - first)
        return records[slice(*np.searchsorted(records["time"], [start, stop]))]

    def _read(self, first: int, count: int) -> Array:
        self._file.seek(first * self._record.itemsize)
        return np.frombuffer(self._file.read(count * self._record.itemsize), self._record)

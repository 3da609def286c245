"""Reads batches ahead on threads."""

import math
import os
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol, Self

import numpy as np

from playmill.loading.samples import Request, SampleReader
from playmill.model.errors import PlaymillError
from playmill.model.names import SAMPLE_ID
from playmill.tables.columns import take
from playmill.versions.tensor_file import sample_bytes

Batch = dict[str, Any]

_AHEAD = 2
_PIECE_BYTES = 60 << 20  # Large, since the Python around each piece holds the GIL.


class Maker(Protocol):
    """Makes batches on one device."""

    jobs_ahead: int
    """Reading ahead goes on past the usual few batches until those that are started have more jobs than this."""

    def __call__(self, request: Request) -> tuple[Batch, list[Callable[[], None]]]:
        """Returns an empty batch, and the jobs that fill it, which can run side by side."""


class HostMaker:
    """Makes batches of NumPy arrays."""

    def __init__(self, reader: SampleReader, size: int | None, workers: int = 1) -> None:
        """Reuses the memory of batches of up to `size` samples. Without a size, every batch gets new memory."""
        self._reader = reader
        self.jobs_ahead = workers  # Every thread then has a job.
        self._pools = reader.pools(size, max(_AHEAD, workers) + 2) if size else None  # The caller holds two more.
        self._piece = math.ceil(_PIECE_BYTES / max(sample_bytes(reader.tensors), reader.decoded_bytes))

    def __call__(self, request: Request) -> tuple[Batch, list[Callable[[], None]]]:
        count = len(request.ids)
        batch = {
            each.name: self._pools[each.name].take(count) if self._pools else np.empty((count, *each.shape), each.dtype)
            for each in self._reader.tensors
        }
        pieces = [slice(start, start + self._piece) for start in range(0, len(request.ids), self._piece)]
        return batch | {SAMPLE_ID: request.ids}, [
            partial(self._reader.fill, request.part(piece), take(batch, piece)) for piece in pieces
        ]


class Batches(Iterator[Batch]):
    """One pass over an epoch. Its length is the number of batches in all."""

    def __init__(self, starts: Sequence[int], request: Callable[[int], Request], make: Maker, workers: int) -> None:
        self._given = self._loop_began_at = 0
        self._starts, self._request, self._make, self._workers = starts, request, make, workers
        self._has_ended = False
        self._process = 0

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Self:
        advice = "These batches have all been read: call data.batches(size, epoch=…) for each pass."
        if self._has_ended and not self._loop_began_at:
            raise PlaymillError(advice)
        if 0 < len(self) == self._given:  # Only a warning: a caller who takes a few at a time has to ask once more.
            warnings.warn(advice, stacklevel=2)
        self._loop_began_at = self._given
        return self

    def __next__(self) -> Batch:
        if self._process != os.getpid():  # At the start, and in a forked child, which has none of the threads.
            requests = map(self._request, self._starts[self._given :])
            self._batches, self._process = _read_ahead(requests, self._make, self._workers), os.getpid()
        batch = next(self._batches, None)
        if batch is None:
            self._has_ended = True
            raise StopIteration
        self._given += 1
        return batch


def _read_ahead(requests: Iterable[Request], make: Maker, workers: int) -> Generator[Batch, None, None]:
    pool = ThreadPoolExecutor(workers, thread_name_prefix="playmill-loader")
    started: deque[tuple[Batch, list[Future[None]]]] = deque()

    def start(request: Request) -> None:
        batch, jobs = make(request)
        started.append((batch, [pool.submit(job) for job in jobs]))

    def finish() -> Batch:
        batch, futures = started.popleft()
        for future in futures:
            future.result()
        return batch

    try:
        for request in requests:
            start(request)
            if len(started) > _AHEAD and sum(len(futures) for _, futures in started) > make.jobs_ahead:
                yield finish()
        while started:
            yield finish()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

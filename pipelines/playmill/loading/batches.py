"""Reads batches ahead on threads."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from playmill.loading.samples import SampleReader
from playmill.model.names import SAMPLE_ID
from playmill.tables.columns import Array, take
from playmill.versions.tensor_file import sample_bytes

Batch = dict[str, Any]

_AHEAD = 2
_PIECE_BYTES = 60 << 20  # Large, since the Python around each piece holds the GIL.


class Request(NamedTuple):
    positions: Array
    ids: Array
    hidden: Array


class Maker(Protocol):
    def __call__(self, request: Request) -> tuple[Batch, list[Callable[[], None]]]:
        """A batch, and the jobs that fill it, which can run side by side."""


class HostMaker:
    def __init__(self, reader: SampleReader, size: int | None) -> None:
        """Without a size, every batch gets new memory."""
        self._reader = reader
        self._pools = reader.pools(size) if size else None
        self._piece = math.ceil(_PIECE_BYTES / sample_bytes(reader.manifest.tensors))

    def __call__(self, request: Request) -> tuple[Batch, list[Callable[[], None]]]:
        count = len(request.ids)
        batch = {
            each.name: self._pools[each.name].take(count) if self._pools else np.empty((count, *each.shape), each.dtype)
            for each in self._reader.manifest.tensors
        }
        pieces = [slice(start, start + self._piece) for start in range(0, len(request.ids), self._piece)]
        return batch | {SAMPLE_ID: request.ids}, [
            partial(self._reader.fill, request.positions[piece], request.hidden[piece], take(batch, piece))
            for piece in pieces
        ]


class Batches(Iterator[Batch]):
    """One pass over an epoch. Its length is the number of batches in all."""

    def __init__(self, requests: Iterable[Request], count: int, make: Maker, workers: int) -> None:
        self._count = count
        self._batches = _read_ahead(requests, make, workers)

    def __len__(self) -> int:
        return self._count

    def __next__(self) -> Batch:
        return next(self._batches)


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
            if len(started) > _AHEAD:
                yield finish()
        while started:
            yield finish()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

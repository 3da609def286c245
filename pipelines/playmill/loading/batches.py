"""Reads batches ahead on threads, into memory that is used again once the caller has let go of a batch."""

import mmap
import os
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from playmill.model.errors import PlaymillError
from playmill.model.schema import Tensor
from playmill.tables.columns import Array

Batch = dict[str, Any]
Unfilled = tuple[Batch, list[Callable[[], None]]]
"""An empty batch and the jobs that fill it, which can run side by side."""

BATCHES_AHEAD = 2
_WORTH_KEEPING_BYTES = 1 << 20


class Batches(Iterator[Batch]):
    """An iterator over one epoch's batches, which threads read ahead. It can be consumed only once.

    Its length counts all of the batches, including those already given.
    """

    def __init__(self, starts: range, make: Callable[[int], Unfilled], workers: int, jobs_ahead: int) -> None:
        """Sets up a batch for each of `starts`, which `make` turns into an empty batch and the jobs that fill it.

        `workers` threads run the jobs. They work `BATCHES_AHEAD` batches ahead, or further if that is needed to have
        more than `jobs_ahead` jobs started.
        """
        self._starts, self._make, self._workers, self._jobs_ahead = starts, make, workers, jobs_ahead
        self._given = self._loop_began_at = 0
        self._has_ended = False
        self._process = 0

    def share(self, reader: int, readers: int) -> "Batches":
        """Returns a new iterator over every `readers`-th batch from the batch `reader` on, for one PyTorch worker."""
        return Batches(self._starts[reader::readers], self._make, self._workers, self._jobs_ahead)

    def __repr__(self) -> str:
        return f"<playmill batches: {self._given:,} of {len(self):,} read>"

    if not TYPE_CHECKING:  # A type checker then still reports that batches cannot be indexed.

        def __getitem__(self, _: object) -> NoReturn:
            raise TypeError("batches(size) gives an iterator. Loop over it, or take one batch with next(batches).")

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
            self._process = os.getpid()
            self._batches = _read_ahead(map(self._make, self._starts[self._given :]), self._workers, self._jobs_ahead)
        batch = next(self._batches, None)
        if batch is None:
            self._has_ended = True
            raise StopIteration
        self._given += 1
        return batch


def _read_ahead(unfilled: Iterable[Unfilled], workers: int, jobs_ahead: int) -> Iterator[Batch]:
    pool = ThreadPoolExecutor(workers, thread_name_prefix="playmill-loader")
    started: deque[tuple[Batch, list[Future[None]]]] = deque()

    def finish() -> Batch:
        batch, futures = started.popleft()
        for future in futures:
            future.result()
        return batch

    try:
        for batch, jobs in unfilled:
            started.append((batch, [pool.submit(job) for job in jobs]))
            if len(started) > BATCHES_AHEAD and sum(len(futures) for _, futures in started) > jobs_ahead:
                yield finish()
        while started:
            yield finish()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class _Lease:
    """Wraps a pooled buffer, so that the pool can tell when it is free again.

    Every array or tensor that views the buffer keeps this object alive, and its finalizer returns the buffer.
    """

    def __init__(self, memory: Array) -> None:
        self.memory = memory
        self.__array_interface__ = memory.__array_interface__


class BufferPool:
    """Hands out arrays for `samples` rows of one tensor, and reuses an array's memory once nothing refers to it.

    It keeps up to `most_idle` free buffers, and none under 1 MiB. New memory would cost a page fault for each page,
    which takes as long as filling it.
    """

    def __init__(self, tensor: Tensor, samples: int, most_idle: int) -> None:
        self._shape, self._dtype = (samples, *tensor.shape), np.dtype(tensor.dtype)
        self._bytes = samples * tensor.bytes
        self._idle: deque[Array] = deque(maxlen=most_idle)

    def take(self, samples: int) -> Array:
        if self._bytes < _WORTH_KEEPING_BYTES or self._dtype.hasobject:
            return np.empty((samples, *self._shape[1:]), self._dtype)
        memory = self._idle.pop() if self._idle else np.ndarray(self._shape, self._dtype, _pages(self._bytes))
        lease = _Lease(memory)
        weakref.finalize(lease, self._idle.append, memory)
        return np.asarray(lease)[:samples]


def _pages(size: int) -> mmap.mmap:
    """Allocates `size` bytes as an anonymous memory map, which goes back to the system when it is dropped.

    The heap would keep a dropped batch's memory, and grow over the epochs.
    """
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)  # Private, so that a forked child writes to its own.
    with suppress(AttributeError, OSError):  # Only Linux has huge pages, and NumPy asks for them too.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages

"""Reuses the memory of a batch once the caller has let go of it.

New memory costs a page fault for each page, which takes as long as filling it.
"""

import mmap
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from playmill.model.schema import Tensor
from playmill.tables.columns import Array

_WORTH_KEEPING_BYTES = 1 << 20


class _Lease:
    """Stands for the use of a buffer. Every view of the batch, and every tensor made from one, keeps it alive."""

    def __init__(self, memory: Array) -> None:
        self.memory = memory
        self.__array_interface__ = memory.__array_interface__


class BufferPool:
    """Hands out arrays for one tensor of a batch, and keeps up to `most_idle` that have come back."""

    def __init__(self, tensor: Tensor, samples: int, most_idle: int) -> None:
        self._shape, self._dtype = (samples, *tensor.shape), np.dtype(tensor.dtype)
        self._bytes = samples * tensor.bytes
        self._idle: deque[Array] = deque(maxlen=most_idle)

    def take(self, samples: int) -> Array:
        if self._bytes < _WORTH_KEEPING_BYTES:
            return np.empty((samples, *self._shape[1:]), self._dtype)
        memory = self._idle.pop() if self._idle else np.ndarray(self._shape, self._dtype, _pages(self._bytes))
        lease = _Lease(memory)
        weakref.finalize(lease, self._idle.append, memory)
        return np.asarray(lease)[:samples]


def _pages(size: int) -> mmap.mmap:
    """Takes memory straight from the system. The heap would keep a dropped batch, and grow over the epochs."""
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)  # Private, so that a forked child writes to its own.
    with suppress(AttributeError, OSError):  # Only Linux has huge pages, and NumPy asks for them too.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages

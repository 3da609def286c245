"""Memory for batches, used again only once the caller has let go of it.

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
    """Every view of a batch, and every tensor made from one, keeps this alive."""

    def __init__(self, memory: Array) -> None:
        self.memory = memory
        self.__array_interface__ = memory.__array_interface__


class BufferPool:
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
    """Straight from the system, which gets them back. The heap would keep a dropped batch, and grow over the epochs."""
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)  # Private, so that a forked child writes to its own.
    with suppress(AttributeError, OSError):  # Only Linux has these, and NumPy asks for them too.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages

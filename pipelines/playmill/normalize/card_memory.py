"""Allocates batches on the card, in memory that can be filled while the model's kernels run.

CuPy's pool keeps each stream's free blocks apart, and gives a block out again as soon as Python drops its array. The
model's kernels on the default stream may then still have to read it. So batches take their blocks from a stream of
their own, and a dropped block is held back until the default stream has done all that was queued before the drop.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import cupy
from numpy.typing import NDArray

_MOST_HELD_BYTES = 256 << 20
"""Past this, or past two of the largest arrays, the loader is far ahead of the model and waits for it."""


def empty_on_card(shape: tuple[int, ...], dtype: Any) -> Any:
    """Returns an array on the current card that any stream may write to at once."""
    return _memory_of(cupy.cuda.runtime.getDevice()).allocate(lambda: cupy.empty(shape, dtype))


def upload(values: NDArray[Any]) -> Any:
    """Returns a finished copy on the current card."""
    return _memory_of(cupy.cuda.runtime.getDevice()).allocate(lambda: cupy.asarray(values, blocking=True))


class _HeldBlock(NamedTuple):
    memory: Any
    size: int
    last_use: Any
    """An event on the default stream."""


class _CardMemory:
    def __init__(self) -> None:
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._dropped: deque[tuple[Any, int]] = deque()
        self._held: deque[_HeldBlock] = deque()
        self._lock = threading.Lock()

    def allocate(self, make_array: Callable[[], Any]) -> Any:
        with self._lock:
            self._release_what_the_model_has_read()
        with self._stream:
            array = make_array()
        # Views and DLPack tensors keep the array alive. Its finalizer may run on any thread, so it calls no CUDA.
        weakref.finalize(array, self._dropped.append, (array.data, array.nbytes))
        return array

    def _release_what_the_model_has_read(self) -> None:
        while self._dropped:
            self._held.append(_HeldBlock(*self._dropped.popleft(), cupy.cuda.Stream.null.record()))
        while self._held and (self._held[0].last_use.done or self._holds_too_much()):
            self._held[0].last_use.synchronize()
            self._held.popleft()

    def _holds_too_much(self) -> bool:
        sizes = [block.size for block in self._held]
        return sum(sizes) > max(_MOST_HELD_BYTES, 2 * max(sizes))


@cache
def _memory_of(device: int) -> _CardMemory:
    """Returns a card's allocator. It outlives an epoch, since the model may still be reading the last batch."""
    return _CardMemory()

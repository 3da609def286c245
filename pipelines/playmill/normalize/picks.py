"""Which stored observations to take, and in what order."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BLOCK_BYTES = 4 << 20
BLANK = -1
"""The slot of an observation of raw zeros, which is what comes before an episode's start."""


@dataclass(frozen=True)
class Picks:
    """Observation i is `open_store(stores[i])[slots[i]]`."""

    open_store: Callable[[int], NDArray[Any]]
    stores: NDArray[np.int32]
    slots: NDArray[np.int32]
    hidden: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.slots)

    def chunks(self, size: int) -> Iterator["Picks"]:
        return (self.part(slice(start, start + size)) for start in range(0, len(self), size))

    def part(self, part: slice) -> "Picks":
        return Picks(self.open_store, self.stores[part], self.slots[part], self.hidden[part])

    def by_store(self) -> Iterator[tuple[NDArray[Any], NDArray[np.intp]]]:
        """Each store, opened once, with the positions that it fills."""
        order = np.argsort(self.stores, kind="stable")
        for positions in np.split(order, np.flatnonzero(np.diff(self.stores[order])) + 1):
            yield self.open_store(int(self.stores[positions[0]])), positions

    def gather(self, out: NDArray[Any]) -> NDArray[Any]:
        """Copy the observations into `out`, unchanged."""
        for store, positions in self.by_store():
            out[positions] = store[self.slots[positions]]
        out[self.slots == BLANK] = 0
        return out

    def blocks(self, shape: tuple[int, ...], dtype: str) -> Iterator[tuple[NDArray[Any], NDArray[np.bool_]]]:
        """Copies of the observations, a few megabytes at a time, each with its part of `hidden`."""
        for chunk in self.chunks(max(1, _BLOCK_BYTES // (math.prod(shape) * np.dtype(dtype).itemsize))):
            yield chunk.gather(np.empty((len(chunk), *shape), dtype)), chunk.hidden

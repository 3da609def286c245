"""Which stored observations to take, and in what order."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from playmill.normalize.changes import UNCHANGED

_BLOCK_BYTES = 4 << 20
PICK_FIELDS = 2 + len(UNCHANGED)
BLANK = -1
"""The slot of an observation of raw zeros, which is what comes before an episode's start."""


def runs_of(numbers: NDArray[Any]) -> list[tuple[int, slice]]:
    """Each stretch of equal numbers: the number, and where it is."""
    starts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()] if len(numbers) else []
    return list(zip(numbers[starts].tolist(), map(slice, starts, [*starts[1:], len(numbers)]), strict=True))


class FrameStore(Protocol):
    """The distinct observations of one stream of one recording, each in a numbered slot."""

    def __len__(self) -> int: ...

    def read(self, slots: NDArray[Any], out: NDArray[Any]) -> None:
        """Copy those observations into `out`. No slot is blank."""

    def locate(self, slots: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """A C-contiguous array with those observations, and the row of each in it. A blank slot stays blank."""


@dataclass(frozen=True)
class ArrayFrames:
    """An uncompressed frame store, in memory or mapped, which a kernel reads in place."""

    frames: NDArray[Any]

    def __len__(self) -> int:
        return len(self.frames)

    def read(self, slots: NDArray[Any], out: NDArray[Any]) -> None:
        self._require_stored(slots)
        # With its default mode, `take` would copy through a buffer of its own.
        np.take(self.frames, slots, axis=0, out=out, mode="clip")

    def locate(self, slots: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        self._require_stored(slots)
        return self.frames, slots

    def _require_stored(self, slots: NDArray[Any]) -> None:
        """Neither the kernels nor a clipping `take` would notice."""
        if len(slots) and slots.max() >= len(self.frames):
            raise IndexError(f"a frame beyond the {len(self.frames)} that are stored was asked for")


@dataclass(frozen=True)
class Picks:
    """Observation i is in the slot `slots[i]` of `frames_of(recordings[i])`."""

    frames_of: Callable[[int], FrameStore]
    recordings: NDArray[np.int32]
    slots: NDArray[np.int32]
    hidden: NDArray[np.bool_]
    changes: NDArray[np.int32] | None = None
    """A row for each, as `playmill.normalize.changes` lays it out."""

    @classmethod
    def of(cls, frames: NDArray[Any]) -> "Picks":
        """Each of these, which are C-contiguous, in order."""
        slots = np.arange(len(frames), dtype=np.int32)
        return cls(lambda _: ArrayFrames(frames), np.zeros_like(slots), slots, np.zeros(len(slots), bool))

    def __len__(self) -> int:
        return len(self.slots)

    def chunks(self, size: int) -> Iterator["Picks"]:
        return (self.part(slice(start, start + size)) for start in range(0, len(self), size))

    def part(self, part: slice) -> "Picks":
        changes = None if self.changes is None else self.changes[part]
        return Picks(self.frames_of, self.recordings[part], self.slots[part], self.hidden[part], changes)

    def for_kernel(self) -> NDArray[np.int32]:
        """A row for each, in the order of `Pick` in kernel.cu. Its frame is its slot."""
        rows = np.empty((len(self), PICK_FIELDS), np.int32)
        rows[:, 0], rows[:, 1], rows[:, 2:] = (
            self.slots,
            self.hidden,
            UNCHANGED if self.changes is None else self.changes,
        )
        return rows

    def by_recording(self) -> Iterator[tuple[FrameStore, NDArray[np.intp]]]:
        """Each frame store, opened once, with the positions that it fills."""
        order = np.argsort(self.recordings, kind="stable")
        for recording, run in runs_of(self.recordings[order]):
            yield self.frames_of(recording), order[run]

    def gather(self, out: NDArray[Any]) -> NDArray[Any]:
        """Copy the observations into `out`, unchanged."""
        for store, positions in self.by_recording():
            frames, rows = store.locate(self.slots[positions])
            out[positions] = frames[rows]
        out[self.slots == BLANK] = 0
        return out

    def blocks(self, shape: tuple[int, ...], dtype: str) -> Iterator[tuple[NDArray[Any], NDArray[np.bool_]]]:
        """Copies of the observations, a few megabytes at a time, each with its part of `hidden`."""
        for chunk in self.chunks(max(1, _BLOCK_BYTES // (math.prod(shape) * np.dtype(dtype).itemsize))):
            yield chunk.gather(np.empty((len(chunk), *shape), dtype)), chunk.hidden

"""Describes which stored observations to take, from which recordings and in what order. Each is called a *pick*.

A pick may have *changes*: six whole numbers that tell both kernels how to augment its frame. The frame is mirrored, and
then moved `down` and `right` with its edge repeated. Each colour then becomes
`(colour * gain + luma * luma_gain + offset) >> FRACTION_BITS`, kept within 0 to 255. A blank frame stays blank.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from playmill.normalize.program import NO_BOX, Box, Program

Array = NDArray[Any]

_BLOCK_BYTES = 4 << 20
FRACTION_BITS = 12
LUMA = (77, 150, 29)
"""BT.601's weights of red, green and blue, in 256ths."""
UNCHANGED = (0, 0, 0, 1 << FRACTION_BITS, 0, 1 << FRACTION_BITS - 1)
MIRRORED = 2
"""The index of the "flip left to right" flag in a row of augmentation changes from `changes_of`."""
_MID_GREY = 128
PICK_FIELDS = 3 + len(UNCHANGED)
LEAST_SIDE = 16
"""The least height and width of a planar frame. The CPU converts this many pixels at a time."""
BLANK = -1
"""The slot number that stands for an observation of zeros, such as pads a stack before an episode's start."""


def equal_stretches(numbers: Array) -> list[tuple[int, slice]]:
    """Returns each stretch of equal numbers, as the number and the slice that it fills."""
    starts = [0, *(np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()] if len(numbers) else []
    return list(zip(numbers[starts].tolist(), map(slice, starts, [*starts[1:], len(numbers)]), strict=True))


def planar_bytes(height: int, width: int) -> int:
    """Returns the size of a colour frame in the layout of `planar.py`."""
    return 6 * ((height + 1) // 2) * ((width + 1) // 2)


class FrameStore(Protocol):
    """The distinct observations of one stream of one recording, each in a numbered slot."""

    def __len__(self) -> int: ...

    def read(self, slots: Array, out: Array) -> None:
        """Copies the observations at `slots` into `out`, in order. No slot may be `BLANK`."""

    def locate(self, slots: Array) -> tuple[Array, Array]:
        """Returns a C-contiguous array that holds the observations at `slots`, and the row of each in that array.

        The array may hold others too. A `BLANK` slot gives the row `BLANK`.
        """


def read_frames(store: FrameStore, slots: Array) -> Array:
    frames, rows = store.locate(slots)
    return np.asarray(frames[rows])


def decode_distinct(store: FrameStore, slots: Array, shape: tuple[int, ...], dtype: str) -> tuple[Array, Array]:
    """Does `locate` for a compressed store, by reading each distinct frame once into a new array."""
    distinct = np.unique(slots[slots != BLANK])
    frames = np.empty((max(1, len(distinct)), *shape), dtype)  # Even a BLANK slot needs a row.
    store.read(distinct, frames[: len(distinct)])
    return frames, np.where(slots == BLANK, BLANK, np.searchsorted(distinct, slots))


@dataclass(frozen=True)
class ArrayFrames:
    """An uncompressed frame store, in memory or mapped, which a kernel reads in place."""

    frames: Array

    def __len__(self) -> int:
        return len(self.frames)

    def read(self, slots: Array, out: Array) -> None:
        self._require_stored(slots)
        # With its default mode, `take` would copy through a buffer of its own.
        np.take(self.frames, slots, axis=0, out=out, mode="clip")

    def locate(self, slots: Array) -> tuple[Array, Array]:
        self._require_stored(slots)
        return self.frames, slots

    def _require_stored(self, slots: Array) -> None:
        """Raises for a slot that does not exist, which neither the kernels nor a clipping `take` would notice."""
        if len(slots) and slots.max() >= len(self.frames):
            raise IndexError(f"a frame beyond the {len(self.frames)} that are stored was asked for")


@dataclass(frozen=True)
class Picks:
    """A list of references to stored observations, each with whether to hide its minimap and how to augment it.

    Observation i is in the slot `slots[i]` of the frame store `frames_of(recordings[i])`.
    """

    frames_of: Callable[[int], FrameStore]
    recordings: NDArray[np.int32]
    slots: NDArray[np.int32]
    hidden: NDArray[np.bool_] | None = None
    """Whether each observation has its minimap, the recipe's `hide_box`, set to zero. None hides no minimap."""
    changes: NDArray[np.int32] | None = None
    """How augmentation changes each observation, as a row from `changes_of`."""
    are_planar: bool = False
    """Whether the frame stores hold frames as video decodes to them (`planar.py`). The kernels convert those."""

    @classmethod
    def of(cls, frames: Array) -> "Picks":
        """Returns `Picks` that refer to every row of a C-contiguous array, in order."""
        slots = np.arange(len(frames), dtype=np.int32)
        return cls(lambda _: ArrayFrames(frames), np.zeros_like(slots), slots)

    def __len__(self) -> int:
        return len(self.slots)

    @property
    def are_unchanged(self) -> bool:
        return self.changes is None and (self.hidden is None or not self.hidden.any())

    def chunks(self, size: int) -> Iterator["Picks"]:
        return (self.part(slice(start, start + size)) for start in range(0, len(self), size))

    def part(self, part: slice) -> "Picks":
        hidden = None if self.hidden is None else self.hidden[part]
        changes = None if self.changes is None else self.changes[part]
        return Picks(self.frames_of, self.recordings[part], self.slots[part], hidden, changes, self.are_planar)

    def for_kernel(self) -> NDArray[np.int32]:
        """Returns a row for each observation, as the kernels read it: the layout of `Pick` in kernel.cu.

        That is its slot, its `hidden` flag, six `changes`, and whether it is planar.
        """
        rows = np.empty((len(self), PICK_FIELDS), np.int32)
        rows[:, 0] = self.slots
        rows[:, 1] = False if self.hidden is None else self.hidden
        rows[:, 2:-1] = UNCHANGED if self.changes is None else self.changes
        rows[:, -1] = self.are_planar
        return rows

    def by_recording(self) -> Iterator[tuple[FrameStore, NDArray[np.intp]]]:
        """Yields each recording's frame store once, with the indices in this list of the observations that it holds."""
        order = np.argsort(self.recordings, kind="stable")
        for recording, run in equal_stretches(self.recordings[order]):
            yield self.frames_of(recording), order[run]

    def gather(self, out: Array) -> Array:
        """Copies the observations into `out` with no recipe, and with zeros for a `BLANK` slot. Returns `out`."""
        for store, positions in self.by_recording():
            frames, rows = store.locate(self.slots[positions])
            out[positions] = _unpacked(frames[rows], out.shape[1:]) if self.are_planar else frames[rows]
        out[self.slots == BLANK] = 0
        return out

    def copies(self, shape: tuple[int, ...], dtype: str, hide_box: Box = NO_BOX) -> Iterator[Array]:
        """Yields copies of the observations, which have this shape and type, in blocks of a few megabytes.

        `hide_box` is set to zero in those whose `hidden` flag is true.
        """
        for chunk in self.chunks(max(1, _BLOCK_BYTES // (math.prod(shape) * np.dtype(dtype).itemsize))):
            block = chunk.gather(np.empty((len(chunk), *shape), dtype))
            if hide_box != NO_BOX and chunk.hidden is not None:
                block[chunk.hidden, hide_box.top : hide_box.bottom, hide_box.left : hide_box.right] = 0
            yield block


def _unpacked(planar: Array, shape: tuple[int, ...]) -> Array:
    from playmill.normalize.planar import from_planar  # Numba takes half a second to import.

    return from_planar(planar, np.empty((len(planar), *shape), np.uint8))


def changes_of(
    down: Array, right: Array, mirrored: Array, brightness: Array, contrast: Array, saturation: Array
) -> NDArray[np.int32]:
    """Encodes each frame's augmentation as the row of six whole numbers that the kernels read.

    `down` and `right` are shifts in pixels. The last three are factors, where 1 changes nothing: brightness scales
    about black, contrast about mid-grey, and saturation about the pixel's luma.
    """
    one = 1 << FRACTION_BITS
    both_gains, gain = np.rint(brightness * contrast * one), np.rint(brightness * contrast * saturation * one)
    offset = np.rint((_MID_GREY * (1 - contrast) + 0.5) * one)
    return np.stack([down, right, mirrored, gain, both_gains - gain, offset], axis=1).astype(np.int32)


def move(images: Array, changes: Array) -> None:
    """Mirrors and shifts each image in place with NumPy, as its row of `changes` says, repeating the edge.

    This is for images that the kernels cannot take, such as floats. Their last two axes are rows and columns.
    """
    height, width = images.shape[-2:]
    for image, (down, right, mirrored) in zip(images, changes[:, :3].tolist(), strict=True):
        rows = np.clip(np.arange(height) - down, 0, height - 1)
        columns = np.clip(np.arange(width) - right, 0, width - 1)
        image[:] = image.take(rows, axis=-2).take(width - 1 - columns if mirrored else columns, axis=-1)


def probe_picks(program: Program, repeats: int = 1, *, are_planar: bool = False) -> Picks:
    """Returns `Picks` of `6 * repeats` frames of fixed noise, on which to test or time a device.

    They come from two recordings, out of order, and include repeated and blank frames and hidden minimaps.
    """
    shape = (planar_bytes(*program.frame_shape[:2]),) if are_planar else program.frame_shape
    frames = np.random.default_rng(0).integers(0, 256, (2, 3, *shape), np.uint8)
    slots = np.tile(np.array([2, 0, BLANK, 2, 1, 0], np.int32), repeats)
    position = np.arange(len(slots), dtype=np.int32)
    recordings, hidden = position // 4 % 2, position % 2 == 1
    return Picks(lambda recording: ArrayFrames(frames[recording]), recordings, slots, hidden, are_planar=are_planar)

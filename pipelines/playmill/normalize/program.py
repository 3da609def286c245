"""Defines a program: a recipe for uint8 frames, in the form of data that both kernels can run."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Box(NamedTuple):
    """The pixels `[top:bottom, left:right]`."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0


NO_BOX = Box()


class LinearMap(NamedTuple):
    """`x * slope + intercept` for each output channel. The CPU uses it instead of the look-up table if they agree."""

    slope: NDArray[np.float64]
    intercept: NDArray[np.float64]


class ChannelIndex(NamedTuple):
    """Combines a pixel's three channels into one index into a program's look-up table, as for making grey.

    The index is `of_first_two[first, second] + third * third_step`.
    """

    of_first_two: NDArray[np.int32]
    third_step: int = 1


@dataclass(frozen=True, eq=False)
class Program:
    """A recipe for uint8 frames, as plain data that the CPU and GPU kernels both run.

    The pixels are `frame[rows][:, columns]` after masking, resized by area, and then augmented. Then `out[c, y, x] =
    table[c, pixels[y, x, channels[c]]]`, or with `pairs` one entry for three channels. All that is exact arithmetic on
    whole numbers, and the table's entries are only copied, so every device agrees.
    """

    frame_shape: tuple[int, int, int]
    rows: range
    """The rows of the stored frame that are kept, in output order. This expresses a crop, a stride and a flip."""
    columns: range
    """The columns of the stored frame that are kept, from left to right. Mirroring is set per frame, in `Picks`."""
    channels: tuple[int, ...]
    table: NDArray[Any]
    """The look-up table from a pixel's value to its output value, with a row for each output channel."""
    line: LinearMap | None = None
    hide_box: Box = NO_BOX
    """The minimap's box in the stored frame. It counts as zero in frames whose `Picks.hidden` flag is true."""
    masks: tuple[Box, ...] = ()
    """Boxes of the stored frame whose pixels always count as zero."""
    pairs: ChannelIndex | None = None
    channels_last: bool = False
    resize: tuple[int, int] | None = None
    """The height and width to resize to. Each new pixel is the mean over its area, rounded half up."""
    red: int | None = None
    """The stored channel of red, 0 or 2. None if the frames have no colours that augmentation may change."""

    @property
    def area(self) -> tuple[int, int]:
        return self.resize or (len(self.rows), len(self.columns))

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.area, len(self.table)) if self.channels_last else (len(self.table), *self.area)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.table.dtype

    @property
    def word(self) -> np.dtype[Any]:
        """The unsigned type that carries an output value's bits."""
        return np.dtype(f"u{self.dtype.itemsize}")

    @property
    def bytes_in(self) -> int:
        return math.prod(self.frame_shape)

    @property
    def bytes_out(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def with_rows_joined(self, longest: int) -> "Program | None":
        """Returns a quicker program that treats several rows as one, of up to `longest` pixels, or None if it cannot.

        It gives the same bytes, but only for frames with no augmentation and no hidden minimap.
        """
        height, width, depth = self.frame_shape
        if self.resize or self.masks or self.columns != range(width) or self.rows.step != 1:
            return None
        common = math.gcd(height, self.rows.start, self.rows.stop)
        count = max((each for each in range(2, longest // width + 1) if common % each == 0), default=None)
        if count is None:
            return None
        rows = range(self.rows.start // count, self.rows.stop // count)
        shape = (height // count, width * count, depth)
        return replace(self, frame_shape=shape, rows=rows, columns=range(shape[1]), hide_box=NO_BOX)

    def geometry(self) -> NDArray[np.int32]:
        """Returns the numbers that both kernels read, in the order of `Geometry` in kernel.cu."""
        return np.array(
            [
                *self.frame_shape,
                *(self.rows.start, self.rows.step, len(self.rows)),
                *(self.columns.start, self.columns.step, len(self.columns)),
                *self.area,
                *(len(self.table), self.pairs.third_step if self.pairs else 0, self.channels_last),
                -1 if self.red is None else self.red,
                1 + len(self.masks),
            ],
            np.int32,
        )

    def constants(self) -> list[NDArray[Any]]:
        """Returns the kernel arguments that are the same for every frame: geometry, boxes, channels, pairs and table.

        The first box is `hide_box`, and the others are `masks`.
        """
        return [
            self.geometry(),
            np.array([self._among_kept(box) for box in (self.hide_box, *self.masks)], np.int32),
            np.array(self.channels, np.int32),
            self.pairs.of_first_two.ravel() if self.pairs else np.zeros(1, np.int32),
            np.ascontiguousarray(self.table).view(self.word),
        ]

    def _among_kept(self, box: Box) -> Box:
        return Box(*span(self.rows, box.top, box.bottom), *span(self.columns, box.left, box.right))


def area_weights(length: int, resized: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Returns the weights that resize an axis from `length` pixels to `resized` pixels, averaging by area.

    For each new pixel, the first array has the first old pixel that it covers, and the second has a row of weights from
    that pixel on. The weights are whole numbers, with the same sum in every row.
    """
    divisor = math.gcd(length, resized)
    new_size, old_size = length // divisor, resized // divisor
    starts = np.arange(resized)[:, None] * new_size
    firsts = starts // old_size
    taps = ((starts + new_size - 1) // old_size - firsts).max() + 1
    edges = np.clip((firsts + np.arange(taps + 1)) * old_size, starts, starts + new_size)
    return firsts[:, 0], np.diff(edges)


def span(sources: range, start: int, stop: int) -> tuple[int, int]:
    """Returns the start and stop of the indices i with `start <= sources[i] < stop`, or (0, 0) if there are none."""
    inside = [position for position, source in enumerate(sources) if start <= source < stop]
    return (inside[0], inside[-1] + 1) if inside else (0, 0)

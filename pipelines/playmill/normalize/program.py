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


class Line(NamedTuple):
    """`x * slope + intercept` for each output channel: a guess at the table, which the CPU checks."""

    slope: NDArray[np.float64]
    intercept: NDArray[np.float64]


class Pairs(NamedTuple):
    """Makes one index of three channels: `of_first_two[first, second] + third * third_step`."""

    of_first_two: NDArray[np.int32]
    third_step: int = 1


@dataclass(frozen=True, eq=False)
class Program:
    """`out[c, y, x] = table[c, pixels[y, x, channels[c]]]`, or with `pairs` one entry for three channels.

    The pixels are `frame[rows][:, columns]` after masking, resized by area, and then changed as their pick says.
    All that is exact arithmetic on whole numbers, and the table's entries are only copied, so every device agrees.
    """

    frame_shape: tuple[int, int, int]
    rows: range
    """The source rows that are kept. A crop, a stride and a flip are all ranges."""
    columns: range
    """The source columns that are kept, from left to right. Mirroring is one of a pick's changes."""
    channels: tuple[int, ...]
    table: NDArray[Any]
    """A row for each output channel, in the output type."""
    line: Line | None = None
    hide_box: Box = NO_BOX
    """Source pixels that count as zero in a frame that is picked as hidden."""
    masks: tuple[Box, ...] = ()
    """Source pixels that always count as zero."""
    pairs: Pairs | None = None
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
        """Returns a quicker program that takes several rows as one, if there is one. It suits only unchanged picks."""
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
        """Returns the kernels' arguments, but for frames and picks. The first box applies only to hidden picks."""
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
    """Returns, for each pixel of a resized axis, the first source pixel that it covers and the weights from there on.

    The weights are whole numbers, with the same sum in every row.
    """
    divisor = math.gcd(length, resized)
    new_size, old_size = length // divisor, resized // divisor
    starts = np.arange(resized)[:, None] * new_size
    firsts = starts // old_size
    taps = ((starts + new_size - 1) // old_size - firsts).max() + 1
    edges = np.clip((firsts + np.arange(taps + 1)) * old_size, starts, starts + new_size)
    return firsts[:, 0], np.diff(edges)


def span(sources: range, start: int, stop: int) -> tuple[int, int]:
    """Returns the start and stop of the positions in `sources` whose values are from `start` up to `stop`."""
    inside = [position for position, source in enumerate(sources) if start <= source < stop]
    return (inside[0], inside[-1] + 1) if inside else (0, 0)

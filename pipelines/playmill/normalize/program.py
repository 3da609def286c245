"""A recipe for uint8 frames, as the data that the kernels run."""

import math
from dataclasses import dataclass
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


@dataclass(frozen=True, eq=False)
class Program:
    """`out[c, y, x] = table[c, frame[rows[y], columns[x], channels[c]]]`, after masking.

    With `pairs`, three channels make one: `out[0, y, x] = table[0, pairs[first, second] + third]`.
    The kernels copy table entries and do no arithmetic on them, which is why every device agrees.
    """

    frame_shape: tuple[int, int, int]
    rows: range
    """The source row of each output row. A crop, a stride and a flip are all ranges."""
    columns: range
    channels: tuple[int, ...]
    table: NDArray[Any]
    """A row for each output channel, in the output type."""
    line: Line | None = None
    hide_box: Box = NO_BOX
    """Source pixels that count as zero in a frame that is picked as hidden."""
    masks: tuple[Box, ...] = ()
    """Source pixels that always count as zero."""
    pairs: NDArray[np.int32] | None = None
    channels_last: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        area = len(self.rows), len(self.columns)
        return (*area, len(self.table)) if self.channels_last else (len(self.table), *area)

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

    def geometry(self) -> NDArray[np.int32]:
        """The numbers that both kernels read, in the order of `Geometry` in kernel.cu."""
        return np.array(
            [
                *self.frame_shape,
                *(self.rows.start, self.rows.step, len(self.rows)),
                *(self.columns.start, self.columns.step, len(self.columns)),
                *(len(self.table), self.pairs is not None, self.channels_last),
                1 + len(self.masks),
            ],
            np.int32,
        )

    def constants(self) -> list[NDArray[Any]]:
        """What both kernels take beside the frames and the picks. The first box is for hidden frames only."""
        return [
            self.geometry(),
            np.array([self.in_output(box) for box in (self.hide_box, *self.masks)], np.int32),
            np.array(self.channels, np.int32),
            np.zeros(1, np.int32) if self.pairs is None else self.pairs.ravel(),
            np.ascontiguousarray(self.table).view(self.word),
        ]

    def in_output(self, box: Box) -> Box:
        return Box(*span(self.rows, box.top, box.bottom), *span(self.columns, box.left, box.right))


def span(sources: range, start: int, stop: int) -> tuple[int, int]:
    """The positions whose source is from `start` to `stop`."""
    inside = [position for position, source in enumerate(sources) if start <= source < stop]
    return (inside[0], inside[-1] + 1) if inside else (0, 0)

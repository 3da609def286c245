# mypy: disable-error-code="untyped-decorator"
"""Converts colour frames to and from *planar* ones, which is how video codecs take them.

A planar frame has a byte of brightness for each pixel, and then two planes of colour with a byte for each 2 × 2 pixels:
green against magenta, and the first channel against the third. Its height and width are rounded up to even numbers.

The colour space is YCgCo. Going back takes only additions, so every device gives the same bits. It also treats the
first and third channel alike, so it suits RGB and BGR equally.
"""

import numpy as np
from numba import njit

from playmill.normalize.picks import Array, planar_bytes

NEUTRAL = 128
"""The value of a colour plane where the picture is grey."""


def to_planar(frames: Array) -> Array:
    """Converts (n, H, W, 3) bytes to a row of bytes for each frame."""
    count, height, width, _ = frames.shape
    if height % 2 or width % 2:
        frames = np.pad(frames, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), mode="edge")
    out = np.empty((count, planar_bytes(height, width)), np.uint8)
    _pack(_read_only(frames.reshape(count, frames.shape[1], -1)), out)
    return out


def from_planar(planar: Array, out: Array) -> Array:
    """Converts planar frames into `out`, which is (n, H, W, 3) and C-contiguous, and returns `out`."""
    _unpack_each(_read_only(planar), out.shape[1], out.shape[2], out.reshape(len(out), np.prod(out.shape[1:])))
    return out


def _read_only(array: Array) -> Array:
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False  # Numba would compile again for a writable array.
    return view


@njit(nogil=True, cache=True)
def _pack(frames: Array, out: Array) -> None:
    height, width = frames.shape[1], frames.shape[2] // 3
    for number in range(len(frames)):
        frame, planes = frames[number], out[number]
        for y in range(height):
            row, light = frame[y], planes[y * width : (y + 1) * width]
            for x in range(width):
                light[x] = (row[3 * x] + 2 * row[3 * x + 1] + row[3 * x + 2] + 2) >> 2
        for y in range(height // 2):
            upper, lower = frame[2 * y], frame[2 * y + 1]
            greens = planes[height * width + y * (width // 2) :]
            oranges = greens[height * width // 4 :]
            for x in range(width // 2):
                first, green, third = (
                    _sum(upper, lower, 6 * x),
                    _sum(upper, lower, 6 * x + 1),
                    _sum(upper, lower, 6 * x + 2),
                )
                greens[x] = min(NEUTRAL + ((2 * green - first - third + 8) >> 4), 255)
                oranges[x] = min(NEUTRAL + ((first - third + 4) >> 3), 255)


@njit(inline="always")
def _sum(upper: Array, lower: Array, at: int) -> int:
    """Adds up one channel of 2 × 2 pixels."""
    return np.int32(upper[at] + upper[at + 3] + lower[at] + lower[at + 3])  # type: ignore[return-value]


@njit(nogil=True, cache=True)
def _unpack_each(planar: Array, height: int, width: int, out: Array) -> None:
    shifts = np.empty((3, width + 1), np.int16)
    for number in range(len(out)):
        unpack(planar[number], height, width, shifts, out[number])


@njit(nogil=True, cache=True, _nrt=False)
def unpack(planes: Array, height: int, width: int, shifts: Array, out: Array) -> None:
    """Converts one planar frame into the flat bytes `out`. `shifts` is scratch space of (3, width + 1) int16."""
    half_width, quarter = (width + 1) // 2, ((height + 1) // 2) * ((width + 1) // 2)
    first, green, third = shifts[0], shifts[1], shifts[2]
    for y in range(height):
        if y % 2 == 0:
            greens = planes[4 * quarter + y // 2 * half_width :]
            oranges = greens[quarter:]
            for x in range(half_width):
                to_green, to_orange = np.int16(greens[x] - NEUTRAL), np.int16(oranges[x] - NEUTRAL)
                first[2 * x] = first[2 * x + 1] = to_orange - to_green
                green[2 * x] = green[2 * x + 1] = to_green
                third[2 * x] = third[2 * x + 1] = -to_orange - to_green
        light, row = planes[2 * half_width * y :], out[3 * width * y :]
        for x in range(width):
            row[3 * x] = _as_byte(light[x] + first[x])
            row[3 * x + 1] = _as_byte(light[x] + green[x])
            row[3 * x + 2] = _as_byte(light[x] + third[x])


@njit(inline="always")
def _as_byte(value: int) -> np.uint8:
    return np.uint8(min(max(np.int16(value), np.int16(0)), np.int16(255)))

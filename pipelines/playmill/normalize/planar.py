# mypy: disable-error-code="untyped-decorator"
"""Converts colour frames to and from *planar* ones, which is how video codecs take them.

A planar frame has a byte of brightness for each pixel, and then two planes of colour with a byte for each 2 × 2 pixels:
green against magenta, and the first channel against the third. Its height and width are rounded up to even numbers.

The colour space is YCgCo. Going back takes only additions, so every device gives the same bits. It also treats the
first and third channel alike, so it suits RGB and BGR equally.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from playmill.normalize.picks import LEAST_SIDE, Array, planar_bytes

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
    _unpack(_read_only(planar), out.shape[2], out.reshape(*out.shape[:2], 3 * out.shape[2]))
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
def _unpack(planar: Array, width: int, out: Array) -> None:
    channels = np.empty((3, width + width % 2), np.uint8)
    for number in range(len(out)):
        for y in range(out.shape[1]):
            unpack_row(planar[number], y, channels)
            row = out[number, y]
            for x in range(width):
                row[3 * x], row[3 * x + 1], row[3 * x + 2] = channels[0, x], channels[1, x], channels[2, x]


# `cpu_kernel.py` inlines this. After a change here, delete its compiled files from `__pycache__`.
@njit(inline="always")
def unpack_row(frame: Array, y: int, channels: Array) -> None:
    """Converts the row `y` of a planar frame into `channels`, which is (3, the width rounded up to even)."""
    width, quarter = channels.shape[1], len(frame) // 6
    colours = 4 * quarter + y // 2 * (width // 2)
    for start in range(0, width, LEAST_SIDE):
        x = min(start, width - LEAST_SIDE)  # The last pixels overlap those before.
        _unpack_pixels(
            frame,
            (y * width + x, colours + x // 2, colours + quarter + x // 2),
            channels,
            (x, width + x, 2 * width + x),
        )


@intrinsic
def _unpack_pixels(_: Any, frame: Any, sources: Any, channels: Any, targets: Any) -> Any:
    """Emits the SIMD code for 16 pixels. `sources` says where their three planes start, and `targets` their channels.

    Numba's own vectors are so long that a row of a small frame would get none.
    """
    places = types.UniTuple(types.intp, 3)
    signature = types.void(frame, places, channels, places)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        frame, channels = (context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 2))
        sources, targets = (cgutils.unpack_tuple(builder, arguments[at]) for at in (1, 3))
        pixels, wide, lanes = (ir.VectorType(ir.IntType(bits), LEAST_SIDE) for bits in (8, 16, 32))

        def load(place: Any, repeats: int) -> Any:
            kind = ir.VectorType(ir.IntType(8), LEAST_SIDE // repeats)
            values = builder.load(builder.bitcast(builder.gep(frame.data, [place]), kind.as_pointer()), align=1)
            repeated = builder.shuffle_vector(values, values, lanes([lane // repeats for lane in range(LEAST_SIDE)]))
            return builder.zext(repeated, wide)

        light = load(sources[0], 1)
        green, orange = (builder.sub(load(place, 2), wide([NEUTRAL] * LEAST_SIDE)) for place in sources[1:])
        others = builder.sub(light, green)
        sums = builder.add(others, orange), builder.add(light, green), builder.sub(others, orange)
        for place, value in zip(targets, sums, strict=True):
            for beyond, limit in (("<", wide([0] * LEAST_SIDE)), (">", wide([255] * LEAST_SIDE))):
                value = builder.select(builder.icmp_signed(beyond, value, limit), limit, value)
            target = builder.bitcast(builder.gep(channels.data, [place]), pixels.as_pointer())
            builder.store(builder.trunc(value, pixels), target, align=1)

    return signature, emit

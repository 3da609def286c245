# mypy: disable-error-code="untyped-decorator"
"""The fused pass, compiled by Numba. It works a row at a time, so that its scratch space stays in L1.

Outputs are unsigned words that hold the bits of floats, because Numba has no float16.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit
from numba.extending import intrinsic
from numpy.typing import NDArray

Array = NDArray[Any]

TABLE = 0
LINE = 1
LINE_ROUNDED_TWICE = 2
"""The product is rounded to the output type before the sum, as in a formula run in that type."""

_FLOATS = {16: ir.HalfType(), 32: ir.FloatType(), 64: ir.DoubleType()}


def _can_narrow(context: Any, bits: int) -> bool:
    """Without an instruction for float16, LLVM would call a library function that Numba does not link."""
    triple, _, features = context.codegen().magic_tuple()
    return bits != 16 or "+f16c" in features or triple.startswith(("aarch64", "arm64"))


@intrinsic
def _to_word(_: Any, value: Any, words: Any) -> Any:
    """The bits of `value`, rounded to the float that is as wide as an element of `words`."""
    bits = words.dtype.bitwidth

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        if not _can_narrow(context, bits):
            return ir.Constant(ir.IntType(bits), 0)  # Fails `reproduces_table`, so the table is used.
        return builder.bitcast(builder.fptrunc(arguments[0], _FLOATS[bits]), ir.IntType(bits))

    return words.dtype(value, words), emit


@intrinsic
def _rounded(_: Any, value: Any, words: Any) -> Any:
    """`value`, rounded in the same way but still in its own type."""
    bits = words.dtype.bitwidth

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        if not _can_narrow(context, bits):
            return arguments[0]
        return builder.fpext(builder.fptrunc(arguments[0], _FLOATS[bits]), arguments[0].type)

    return value(value, words), emit


@njit(inline="always")
def _map_values(method: int, values: Array, table: Array, slope: float, intercept: float, out: Array) -> None:
    if method == LINE:
        for x in range(len(out)):
            out[x] = _to_word(np.float32(values[x]) * slope + intercept, out)
    elif method == LINE_ROUNDED_TWICE:
        for x in range(len(out)):
            out[x] = _to_word(_rounded(np.float32(values[x]) * slope, out) + intercept, out)
    else:
        for x in range(len(out)):
            out[x] = table[values[x]]


@njit(inline="always")
def _split_channels(pixels: Array, step: int, planes: Array) -> None:
    depth, width = planes.shape
    # Strides that the compiler can see become vector shuffles.
    if depth == 3 and step == 1:
        for x in range(width):
            planes[0, x] = pixels[3 * x]
            planes[1, x] = pixels[3 * x + 1]
            planes[2, x] = pixels[3 * x + 2]
    elif depth == 1 and step == 1:
        for x in range(width):
            planes[0, x] = pixels[x]
    else:
        for channel in range(depth):
            for x in range(width):
                planes[channel, x] = pixels[np.uintp(x * step * depth + channel)]


@njit(inline="always")
def _join_channels(planes: Array, pixels: Array) -> None:
    depth, width = planes.shape
    if depth == 3:
        for x in range(width):
            pixels[3 * x] = planes[0, x]
            pixels[3 * x + 1] = planes[1, x]
            pixels[3 * x + 2] = planes[2, x]
    else:
        for channel in range(depth):
            for x in range(width):
                pixels[np.uintp(x * depth + channel)] = planes[channel, x]


@njit(inline="always")
def _mix(planes: Array, channels: Array, pairs: Array, table: Array, out: Array) -> None:
    first, second, third = planes[channels[0]], planes[channels[1]], planes[channels[2]]
    for x in range(len(out)):
        out[x] = table[np.uintp(pairs[np.uintp(first[x]) * np.uintp(256) + second[x]]) + third[x]]


# Without Numba's runtime, a view of a row costs no atomic reference count. Narrow frames gain most.
@njit(nogil=True, cache=True, _nrt=False)
def normalize(
    frames: Array,
    slots: Array,
    hidden: Array,
    positions: Array,
    geometry: Array,
    boxes: Array,
    channels: Array,
    pairs: Array,
    table: Array,
    method: int,
    line: Array,
    planes: Array,
    mapped: Array,
    out: Array,
) -> None:
    """Write `frames[slots[i]]`, normalised, to `out[positions[i]]`. Both hold one flat frame a row.

    `planes` and `mapped` are scratch space for one row with its channels apart, before and after the table.
    """
    _, source_width, depth, first_row, row_step, height, first_column, column_step, width = geometry[:9]
    _, mixes, channels_last = geometry[9:12]
    for pick in range(len(slots)):
        frame, target = frames[max(slots[pick], 0)], out[positions[pick]]
        for y in range(height):
            start = ((first_row + y * row_step) * source_width + first_column) * depth
            if slots[pick] < 0:
                planes[:] = 0
            else:
                _split_channels(frame[start:], column_step, planes)
            for box in range(0 if hidden[pick] else 1, len(boxes)):
                if boxes[box, 0] <= y < boxes[box, 1]:
                    planes[:, boxes[box, 2] : boxes[box, 3]] = 0
            if mixes:
                _mix(planes, channels, pairs, table[0], target[y * width : (y + 1) * width])
                continue
            for plane in range(len(channels)):
                at = (plane * height + y) * width
                row = mapped[plane] if channels_last else target[at : at + width]
                _map_values(method, planes[channels[plane]], table[plane], line[0, plane], line[1, plane], row)
            if channels_last:
                _join_channels(mapped, target[y * mapped.size : (y + 1) * mapped.size])


@njit(nogil=True, cache=True)
def sums(values: Array) -> Array:
    """The sum, and the sum of squares, of each row of whole numbers."""
    totals = np.zeros((len(values), 2), np.uint64)
    for row in range(len(values)):
        total = squares = np.uint64(0)
        for value in values[row]:
            total += np.uint64(value)
            squares += np.uint64(np.uint32(value) * np.uint32(value))
        totals[row, 0], totals[row, 1] = total, squares
    return totals


@njit(cache=True)
def reproduces_table(method: int, table: Array, line: Array) -> bool:
    every_value = np.empty(256, np.uint8)
    for value in range(256):
        every_value[value] = value
    mapped = np.empty(256, table.dtype)
    for plane in range(len(table)):
        _map_values(method, every_value, table[plane], line[0, plane], line[1, plane], mapped)
        for value in range(256):
            if mapped[value] != table[plane, value]:
                return False
    return True

# mypy: disable-error-code="untyped-decorator"
"""Normalises frames on the CPU, compiled by Numba. It works a row at a time, so its scratch space stays in L1.

It resizes down, then across: whole rows are summed in vectors, and then each pixel's channels are one vector.
Outputs are unsigned words that hold the bits of floats, because Numba has no float16.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from playmill.normalize.picks import FRACTION_BITS, LUMA, UNCHANGED
from playmill.normalize.planar import unpack_row

Array = NDArray[Any]

TABLE = 0
LINE = 1
LINE_ROUNDED_TWICE = 2
"""The method that computes `x * slope + intercept` with the product first rounded to the output type."""
COPY = 3

LANES = 4
"""The width of the SIMD vector in resizing: how many of a pixel's channels are resized at once."""

_SAME_COLOURS = UNCHANGED[3:]
_FUSABLE = ("contract",)
_FLOATS = {16: ir.HalfType(), 32: ir.FloatType(), 64: ir.DoubleType()}


def _can_narrow(context: Any, bits: int) -> bool:
    """Tells whether the CPU has an instruction that rounds to a float of `bits` bits.

    Without one, LLVM would call a function that Numba lacks.
    """
    triple, _, features = context.codegen().magic_tuple()
    return bits != 16 or "+f16c" in features or triple.startswith(("aarch64", "arm64"))


@intrinsic
def _to_word(_: Any, value: Any, words: Any) -> Any:
    """Rounds `value` to the float type that is as wide as an element of `words`, and returns its bits as an integer.

    If those elements are bytes, it truncates `value` to a byte instead.
    """
    bits = words.dtype.bitwidth

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        if bits == 8:
            return builder.trunc(builder.fptosi(arguments[0], ir.IntType(32)), ir.IntType(8))
        if not _can_narrow(context, bits):
            return ir.Constant(ir.IntType(bits), 0)  # Fails `reproduces_table`, so the table is used.
        return builder.bitcast(builder.fptrunc(arguments[0], _FLOATS[bits]), ir.IntType(bits))

    return words.dtype(value, words), emit


@intrinsic
def _rounded(_: Any, value: Any, words: Any) -> Any:
    """Rounds `value` to the precision of a float as wide as an element of `words`, but keeps its own type."""
    bits = words.dtype.bitwidth

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        if bits == 8 or not _can_narrow(context, bits):
            return arguments[0]
        return builder.fpext(builder.fptrunc(arguments[0], _FLOATS[bits]), arguments[0].type)

    return value(value, words), emit


@intrinsic
def _write_means(_: Any, totals: Any, steps: Any, firsts: Any, weights: Any, taps: Any, division: Any, out: Any) -> Any:
    """Emits the SIMD loop that resizes a row horizontally, writing each output pixel's weighted mean as bytes.

    `out[x * depth + i] = (bias + sum(weights[x, k] * totals[firsts[x] + k * step + i])) * scale`, for each lane i.
    `steps` is `(step, depth)`, and `division` is `(bias, scale)`.

    A pixel is one vector. Numba vectorises only along a loop, and these pixels lie at uneven distances.
    """
    signature = types.void(totals, types.UniTuple(types.intp, 2), firsts, weights, types.intp, division, out)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        totals, firsts, weights, division, out = (
            context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 2, 3, 5, 6)
        )
        (step, depth), taps = cgutils.unpack_tuple(builder, arguments[1]), arguments[4]
        exact = context.get_value_type(signature.args[0].dtype)
        floats, whole, pixel = (ir.VectorType(each, LANES) for each in (exact, ir.IntType(32), ir.IntType(8)))

        def place(array: Any, row: Any, step: Any, start: Any) -> Any:
            return builder.gep(array.data, [builder.add(builder.mul(row, step), start)])

        def in_every_lane(pointer: Any) -> Any:
            in_first = builder.insert_element(floats(ir.Undefined), builder.load(pointer), whole.element(0))
            return builder.shuffle_vector(in_first, in_first, whole([0] * LANES))

        bias, scale = (in_every_lane(cgutils.gep(builder, division.data, at)) for at in (0, 1))
        total = cgutils.alloca_once(builder, floats)
        with cgutils.for_range(builder, firsts.nitems) as x:
            first = builder.load(builder.gep(firsts.data, [x.index]))
            builder.store(bias, total)
            with cgutils.for_range(builder, taps) as tap:
                channels = builder.bitcast(place(totals, tap.index, step, first), floats.as_pointer())
                weight = in_every_lane(place(weights, x.index, taps, tap.index))
                weighted = builder.fmul(builder.load(channels, align=1), weight, flags=_FUSABLE)
                builder.store(builder.fadd(builder.load(total), weighted, flags=_FUSABLE), total)
            mean = builder.trunc(builder.fptosi(builder.fmul(builder.load(total), scale), whole), pixel)
            builder.store(mean, builder.bitcast(place(out, x.index, depth, depth.type(0)), pixel.as_pointer()), align=1)

    return signature, emit


@njit(inline="always")
def _row(
    frame: Array, y: int, row_bytes: int, is_planar: bool, is_blank: bool, unpacked: Array, joined: Array
) -> Array:
    """Returns a frame's bytes from the row `y` on, with each pixel's channels together. A blank one's are anything."""
    if not is_planar:
        return frame[y * row_bytes :]
    if not is_blank:
        unpack_row(frame, y, unpacked)
        _join_channels(unpacked, joined)
    return joined


@njit(inline="always")
def _is_masked(y: int, boxes: Array) -> bool:
    is_masked = False
    for box in range(len(boxes)):
        is_masked |= boxes[box, 0] <= y < boxes[box, 1]
    return is_masked


@njit(inline="always")
def _masked(pixels: Array, y: int, step: int, boxes: Array, is_blank: bool, scratch: Array) -> Array:
    """Returns `pixels`, the row `y` of a cropped frame, with zeros inside `boxes`, or all zeros if `is_blank`.

    Pixels lie `step` bytes apart. `pixels` is never changed: a row that needs zeros is made in `scratch`.
    """
    if not (is_blank or _is_masked(y, boxes)):
        return pixels
    row = scratch[: len(pixels)]
    if is_blank:
        row[:] = 0
        return row
    _copy(pixels, row)
    for box in range(len(boxes)):
        if boxes[box, 0] <= y < boxes[box, 1]:
            row[boxes[box, 2] * step : boxes[box, 3] * step] = 0
    return row


@njit(inline="always")
def _copy(values: Array, out: Array) -> None:
    for x in range(len(out)):
        out[x] = values[x]


@njit(inline="always")
def _add_row(row: Array, weight: float, is_first: bool, totals: Array) -> None:
    if is_first:
        for x in range(len(row)):
            totals[x] = np.float32(row[x]) * weight
    else:
        for x in range(len(row)):
            totals[x] += np.float32(row[x]) * weight


@njit(inline="always")
def _resize_row(
    totals: Array, steps: tuple[int, int], firsts: Array, weights: Array, division: Array, out: Array
) -> None:
    """Resizes the row `totals` horizontally into the bytes `out`, each a weighted mean of the pixels that it covers.

    The floats hold whole numbers, so nothing is rounded before the division.
    """
    taps, depth = weights.shape[1], steps[1]
    # Spare lanes spill into the next pixel, so its first channels are written last.
    for lane in range((depth - 1) // LANES * LANES, -1, -LANES):
        if taps == 2:  # A count that the compiler can see is unrolled.
            _write_means(totals[lane:], steps, firsts, weights, 2, division, out[lane:])
        elif taps == 3:
            _write_means(totals[lane:], steps, firsts, weights, 3, division, out[lane:])
        else:
            _write_means(totals[lane:], steps, firsts, weights, taps, division, out[lane:])


@njit(inline="always")
def _move(planes: Array, right: int, is_mirrored: bool, out: Array) -> None:
    width = planes.shape[1]
    start, stop = min(max(right, 0), width), max(min(width + right, width), 0)
    for channel in range(len(planes)):
        source, target = planes[channel], out[channel]
        target[:start] = source[width - 1 if is_mirrored else 0]
        target[stop:] = source[0 if is_mirrored else width - 1]
        inner = target[start:stop]
        if is_mirrored:
            last = width - 1 - start + right
            for x in range(len(inner)):
                inner[x] = source[np.uintp(last - x)]
        else:
            _copy(source[start - right :], inner)


@njit(inline="always")
def _recolour(red: Array, green: Array, blue: Array, gain: int, luma_gain: int, offset: int) -> None:
    for x in range(len(red)):
        luma = np.int32((LUMA[0] * red[x] + LUMA[1] * green[x] + LUMA[2] * blue[x] + 128) >> 8)
        base = np.int32(luma * luma_gain + offset)
        red[x] = _as_byte(np.int32(red[x] * gain + base))
        green[x] = _as_byte(np.int32(green[x] * gain + base))
        blue[x] = _as_byte(np.int32(blue[x] * gain + base))


@njit(inline="always")
def _as_byte(fixed_point: int) -> Any:
    return np.uint8(min(max(np.int32(fixed_point >> FRACTION_BITS), np.int32(0)), np.int32(255)))


@njit(inline="always")
def _map_values(method: int, values: Array, table: Array, slope: float, intercept: float, out: Array) -> None:
    if method == COPY:
        _copy(values, out)
    elif method == LINE:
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
    if depth == step == 3:
        for x in range(width):
            planes[0, x] = pixels[3 * x]
            planes[1, x] = pixels[3 * x + 1]
            planes[2, x] = pixels[3 * x + 2]
    elif depth == step == 1:
        _copy(pixels, planes[0])
    else:
        for channel in range(depth):
            for x in range(width):
                planes[channel, x] = pixels[np.uintp(x * step + channel)]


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
def _mix(planes: Array, channels: Array, pairs: Array, third_step: int, table: Array, out: Array) -> None:
    first, second, third = planes[channels[0]], planes[channels[1]], planes[channels[2]]
    for x in range(len(out)):
        out[x] = table[np.uintp(pairs[np.uintp(first[x]) * np.uintp(256) + second[x]] + third[x] * third_step)]


# Without Numba's runtime, a view of a row costs no atomic reference count. Narrow frames gain most.
@njit(nogil=True, cache=True, _nrt=False)
def normalize(
    frames: Array,
    picks: Array,
    positions: Array,
    geometry: Array,
    boxes: Array,
    channels: Array,
    pairs: Array,
    table: Array,
    method: int,
    line: Array,
    first_rows: Array,
    row_weights: Array,
    first_columns: Array,
    column_weights: Array,
    division: Array,
    pixels: Array,
    totals: Array,
    two_rows: Array,
    mapped: Array,
    unpacked: Array,
    joined: Array,
    out: Array,
) -> None:
    """Masks, crops, resizes, augments and normalises a frame into `out[i]`, for each i in `positions`.

    `picks[i]` is a row from `Picks.for_kernel`, which says which of the flattened `frames` to take and how to augment.
    Four arrays are scratch space for a row: `pixels` as recorded, `totals` over the rows that are resized into it,
    and with its channels apart, `two_rows` before the table and `mapped` after it. A planar frame's row is converted
    into `unpacked`, and from there into `joined` unless it can go straight to `two_rows`.
    """
    _, source_width, depth, first_row, row_step, kept_height, first_column, column_step, kept_width = geometry[:9]
    height, width, _, third_step, channels_last, red = geometry[9:15]
    left, step = first_column * depth, column_step * depth
    is_whole_rows = height == kept_height and width == kept_width == source_width == unpacked.shape[1]
    span = (kept_width - 1) * step + depth
    for position in positions:
        pick, target = picks[position], out[position]
        frame, is_blank, masks = frames[max(pick[0], 0)], pick[0] < 0, boxes[0 if pick[1] else 1 :]
        down, right, is_mirrored, gain, luma_gain, offset = pick[2:8]
        is_planar = pick[8] != 0
        recolours = red >= 0 and not is_blank and (gain, luma_gain, offset) != _SAME_COLOURS
        for y in range(height):
            shown, planes = min(max(y - down, 0), height - 1), two_rows[0]
            if is_planar and is_whole_rows and not (is_blank or _is_masked(shown, masks)):
                unpack_row(frame, first_row + shown * row_step, planes)
            elif height == kept_height and width == kept_width:
                row = _row(
                    frame, first_row + shown * row_step, source_width * depth, is_planar, is_blank, unpacked, joined
                )
                _split_channels(_masked(row[left : left + span], shown, step, masks, is_blank, pixels), step, planes)
            else:
                for tap in range(row_weights.shape[1]):
                    if row_weights[shown, tap]:
                        kept = first_rows[shown] + tap
                        row = _row(
                            frame,
                            first_row + kept * row_step,
                            source_width * depth,
                            is_planar,
                            is_blank,
                            unpacked,
                            joined,
                        )
                        row = _masked(row[left : left + span], kept, step, masks, is_blank, pixels)
                        _add_row(row, row_weights[shown, tap], tap == 0, totals)
                _resize_row(totals, (step, depth), first_columns, column_weights, division, pixels)
                _split_channels(pixels, depth, planes)
            if right or is_mirrored:
                _move(planes, right, is_mirrored, two_rows[1])
                planes = two_rows[1]
            if recolours:
                _recolour(planes[red], planes[1], planes[2 - red], gain, luma_gain, offset)
            if third_step:
                _mix(planes, channels, pairs, third_step, table[0], target[y * width : (y + 1) * width])
                continue
            for plane in range(len(channels)):
                at = (plane * height + y) * width
                row = mapped[plane] if channels_last else target[at : at + width]
                _map_values(method, planes[channels[plane]], table[plane], line[0, plane], line[1, plane], row)
            if channels_last:
                _join_channels(mapped, target[y * mapped.size : (y + 1) * mapped.size])


@njit(nogil=True, cache=True)
def sums(values: Array) -> Array:
    """Returns the sum, and the sum of squares, of each row of whole numbers."""
    totals = np.zeros((len(values), 2), np.uint64)
    for row in range(len(values)):
        total = squares = np.uint64(0)
        for value in values[row]:
            total += np.uint64(value)
            squares += np.uint64(value) * np.uint64(value)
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

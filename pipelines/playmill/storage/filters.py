# mypy: disable-error-code="untyped-decorator"
"""Rearranges a frame's bytes so that zstd compresses them better, and undoes that. Numba compiles these functions.

A frame here is (H, W, D) bytes, where D is the size of a whole pixel. No kernel holds the GIL.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from playmill.storage.codecs import COLOURS, DIFFERENCES, PALETTE, PALETTE_BYTES

Array = NDArray[Any]

_BUCKET_BITS = 11


@intrinsic
def _store_word(_: Any, out: Any, place: Any, word: Any) -> Any:
    """Stores four bytes at any offset, in one instruction. Numba itself stores only whole, aligned elements."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first = builder.gep(context.make_array(signature.args[0])(context, builder, arguments[0]).data, [arguments[1]])
        builder.store(arguments[2], builder.bitcast(first, ir.IntType(32).as_pointer()), align=1)

    return types.void(out, types.intp, types.uint32), emit


@njit(nogil=True, cache=True)
def to_differences(frame: Array, out: Array) -> None:
    """Writes a frame to `out` as one plane for each channel, with each row as its difference from the row above.

    In a frame of three channels, green is first subtracted from red and blue.
    """
    height, width, depth = frame.shape
    planes = out.reshape(depth, height, width)
    for y in range(height):
        pixels = frame[y].reshape(-1)
        if depth == 3:  # A stride that the compiler can see becomes vector shuffles.
            first, green, last = planes[0, y], planes[1, y], planes[2, y]
            for x in range(width):
                first[x] = pixels[3 * x] - pixels[3 * x + 1]
                green[x] = pixels[3 * x + 1]
                last[x] = pixels[3 * x + 2] - pixels[3 * x + 1]
        else:
            for plane in range(depth):
                for x in range(width):
                    planes[plane, y, x] = pixels[np.uintp(x * depth + plane)]
    for plane in range(depth):
        for y in range(height - 1, 0, -1):
            row, above = planes[plane, y], planes[plane, y - 1]
            for x in range(width):
                row[x] -= above[x]


@njit(inline="always")
def _from_differences(planes: Array, frame: Array, sums: Array) -> None:
    depth, height, width = planes.shape
    sums[:] = 0
    for y in range(height):
        for plane in range(depth):
            total, row = sums[plane], planes[plane, y]
            for x in range(width):
                total[x] += row[x]
        pixels = frame[y * width * depth :]
        if depth == 3:
            first, green, last = sums[0], sums[1], sums[2]
            for x in range(width):
                pixels[3 * x] = first[x] + green[x]
                pixels[3 * x + 1] = green[x]
                pixels[3 * x + 2] = last[x] + green[x]
        else:
            for plane in range(depth):
                for x in range(width):
                    pixels[np.uintp(x * depth + plane)] = sums[plane, x]


@njit(nogil=True, cache=True)
def to_palette(frame: Array, out: Array) -> bool:
    """Writes to `out` an RGB frame's palette and then each pixel's index in it. Returns False if over 256 colours."""
    pixels, numbers, count = frame.reshape(-1), out[PALETTE_BYTES:], 0
    colours, known = np.full(1 << _BUCKET_BITS, -1, np.int32), np.empty(1 << _BUCKET_BITS, np.uint8)
    out[:PALETTE_BYTES] = 0
    for at in range(len(numbers)):
        colour = pixels[3 * at] | pixels[3 * at + 1] << 8 | pixels[3 * at + 2] << 16
        bucket = np.uintp(np.uint32(colour * 0x9E3779B1) >> (32 - _BUCKET_BITS))
        while colours[bucket] != colour:
            if colours[bucket] >= 0:
                bucket = np.uintp((bucket + np.uintp(1)) % np.uintp(len(colours)))
                continue
            if count == COLOURS:
                return False
            colours[bucket], known[bucket] = colour, count
            for channel in range(3):
                out[3 * count + channel] = pixels[3 * at + channel]
            count += 1
        numbers[at] = known[bucket]
    return True


@njit(inline="always")
def _from_palette(filtered: Array, frame: Array, words: Array) -> None:
    for number in range(COLOURS):
        words[number] = filtered[3 * number] | filtered[3 * number + 1] << 8 | filtered[3 * number + 2] << 16
    numbers = filtered[PALETTE_BYTES:]
    for at in range(len(numbers) - 1):  # Each word spills a byte into the next pixel, which the last has not got.
        _store_word(frame, 3 * at, words[numbers[at]])
    for channel in range(3):
        frame[channel - 3] = filtered[3 * np.intp(numbers[-1]) + channel]


@njit(inline="always")
def _copy(values: Array, out: Array) -> None:
    for at in range(len(values)):
        out[at] = values[at]


@njit(nogil=True, cache=True)
def undo(filtered: Array, sizes: Array, codecs: Array, places: Array, out: Array) -> None:
    """Restores the frames that lie end to end in `filtered`, by undoing the filter of each one's codec.

    Frame i takes `sizes[i]` bytes there, has the codec `codecs[i]`, and is written to `out[places[i]]`.
    """
    _, height, width, depth = out.shape
    sums, words, start = np.empty((depth, width), np.uint8), np.empty(COLOURS, np.uint32), 0
    for number in range(len(places)):
        own, frame = filtered[start : start + sizes[number]], out[places[number]].reshape(-1)
        start += sizes[number]
        if codecs[number] == PALETTE:
            _from_palette(own, frame, words)
        elif codecs[number] == DIFFERENCES:
            _from_differences(own.reshape(depth, height, width), frame, sums)
        else:
            _copy(own, frame)


@njit(nogil=True, cache=True)
def gather(content: Array, starts: Array, sizes: Array, heads: Array, places: Array, out: Array) -> None:
    """Copies `sizes[i]` bytes of `content` from `starts[i]` to `out` at `places[i]`, for each i.

    Each range is preceded by the first `heads[i]` bytes of `content`, which are a shared JPEG header. This is compiled
    so that it does not hold the GIL while a memory-mapped file waits for the disk.
    """
    for number in range(len(starts)):
        _copy(content[: heads[number]], out[places[number] :])
        _copy(content[starts[number] : starts[number] + sizes[number]], out[places[number] + heads[number] :])

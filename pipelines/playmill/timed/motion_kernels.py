# mypy: disable-error-code="untyped-decorator"
"""The pixel loops behind `motion.measure`. Numba compiles them, and none holds the GIL.

Each inner loop runs over slices from index 0, which is the form that the compiler turns into vector instructions.
Numba's cache notices changes to this file only, so touch it after changing a constant that it imports.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from playmill.tables.columns import Array
from playmill.timed.motion import COLOURS, GRID, OVERALL, STRIPS

_HEIGHT, _WIDTH = GRID
_PIXELS = _HEIGHT * _WIDTH
_ROWS, _COLUMNS = _HEIGHT // 2, _WIDTH // 2
"""The size of the half-size picture, on which shifts and flow are measured."""
_EDGE_ROWS = 5 * _ROWS // 6
"""How many rows, from the top, show a turn. A HUD often fills the rest."""
_BANDS = 5
_CHANGED = 24
"""How many levels a pixel must change by to be more than the codec's noise."""
_MARGIN = 4 * _WIDTH
"""The padding at each end of `colours`, so that every pixel has its farthest neighbours."""
_TAPER = np.outer(np.hanning(_ROWS), np.hanning(_COLUMNS)).astype(np.float32) ** 0.5

_kernel = njit(nogil=True, cache=True, fastmath=True, error_model="numpy")
_part = njit(fastmath=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


class _Thumbnail(NamedTuple):
    planes: Array
    """Red, green and blue, each flattened."""
    colours: Array
    """Each pixel's number in a palette of `COLOURS`, between margins that match no colour."""
    light: Array
    small: Array
    """The half-size picture, as three flattened planes."""


def _blank() -> _Thumbnail:
    return _Thumbnail(
        np.empty((3, _PIXELS), np.uint8),
        np.full(_PIXELS + 2 * _MARGIN, COLOURS, np.uint8),
        np.empty(_PIXELS, np.int16),
        np.empty((3, _ROWS * _COLUMNS), np.float32),
    )


def changes(frames: Array, out: Array) -> None:
    """Adds the features of each pair of frames to a row of `out`, in units of about the least change that matters.

    `frames` are C-contiguous and of the size `GRID`, and `out` holds zeros.
    """
    tapered = np.empty((len(frames), _ROWS, _COLUMNS), np.float32)
    edges = np.empty((len(frames), _EDGE_ROWS, _COLUMNS), np.float32)
    pixels = frames.reshape(len(frames), -1)
    pixels.flags.writeable = False  # Numba would compile a second time for frames that are read-only.
    scratch = np.empty((5, _PIXELS), np.int8), np.empty(_PIXELS, np.uint16), np.empty((2, _ROWS * _COLUMNS), np.float32)
    _compare(pixels, _blank(), _blank(), *scratch, tapered, edges, out)
    # The turn is found by cross-correlating the edges, and the shift by phase correlation, which follows a fast turn.
    lines, spectra = np.fft.rfft(edges, norm="forward"), np.fft.rfft2(tapered, norm="forward")
    bands = (lines[1:] * lines[:-1].conj()).reshape(len(out), _BANDS, -1, lines.shape[2]).sum(2)
    phases = spectra[1:] * spectra[:-1].conj()
    _whiten(phases.reshape(-1).view(np.float32))
    _shifts(np.fft.irfft(bands), np.fft.irfft2(phases), out)


@_kernel
def _compare(
    frames: Array,
    old: _Thumbnail,
    new: _Thumbnail,
    marks: Array,
    changed: Array,
    flow: Array,
    tapered: Array,
    edges: Array,
    out: Array,
) -> None:
    """Writes every feature but the shifts, and the `tapered` pictures and `edges` from which those are found."""
    for number in range(len(frames)):
        _shrink(frames[number], new)
        _grey(new.small, tapered[number], edges[number])
        if number:
            _flow(old.small, new.small, flow, out[number - 1])
            _colour_motion(old, new, marks, changed, out[number - 1, OVERALL + STRIPS :])
        old, new = new, old


@_part
def _shrink(frame: Array, out: _Thumbnail) -> None:
    red, green, blue, colours, light = out.planes[0], out.planes[1], out.planes[2], out.colours[_MARGIN:], out.light
    for at in range(_PIXELS):
        red[at], green[at], blue[at] = frame[3 * at], frame[3 * at + 1], frame[3 * at + 2]
    for at in range(_PIXELS):
        colours[at] = (red[at] >> 6) * 16 + (green[at] >> 6) * 4 + (blue[at] >> 6)
        light[at] = red[at] + green[at] + blue[at]
    for plane in range(3):
        for y in range(_ROWS):
            two, row = out.planes[plane, 2 * y * _WIDTH :], out.small[plane, y * _COLUMNS :]
            for x in range(_COLUMNS):
                total = two[2 * x] + two[2 * x + 1] + two[_WIDTH + 2 * x] + two[_WIDTH + 2 * x + 1]
                row[x] = np.float32(np.int32(total)) * np.float32(0.25)


@_part
def _grey(small: Array, tapered: Array, edges: Array) -> None:
    """Writes the grey picture, centred and faded at its borders, and its sideways gradient."""
    total = np.float32(0)
    for y in range(_ROWS):
        for x in range(_COLUMNS):
            at = y * _COLUMNS + x
            tapered[y, x] = grey = small[0, at] + small[1, at] + small[2, at]
            total += grey
    for y in range(_EDGE_ROWS):
        for x in range(_COLUMNS - 2):
            edges[y, x + 1] = (tapered[y, x + 2] - tapered[y, x]) * np.float32(0.5)
        edges[y, 0], edges[y, -1] = tapered[y, 1] - tapered[y, 0], tapered[y, -1] - tapered[y, -2]
    mean = total / np.float32(_ROWS * _COLUMNS)
    for y in range(_ROWS):
        for x in range(_COLUMNS):
            tapered[y, x] = (tapered[y, x] - mean) * _TAPER[y, x]


@_part
def _flow(old: Array, new: Array, flow: Array, out: Array) -> None:
    """Writes the picture's change, its brightening, and its optical flow both as a whole and in strips."""
    across, down, size = flow[0], flow[1], _ROWS * _COLUMNS
    for at in range(size):
        across[at] = down[at] = 0
    for plane in range(3):
        before, after, change, brightening = old[plane], new[plane], np.float32(0), np.float32(0)
        for at in range(size):
            change += abs(after[at] - before[at])
            brightening += after[at] - before[at]
        out[5] += change / 800
        out[6 + plane] = brightening / 500
        # A gradient times the change is the optical flow, weighted by contrast.
        for at in range(size - 2):
            gradient = after[at] + before[at] - after[at + 2] - before[at + 2]
            across[at + 1] += gradient * (after[at + 1] - before[at + 1])
        for at in range(size - 2 * _COLUMNS):
            gradient = after[at] + before[at] - after[at + 2 * _COLUMNS] - before[at + 2 * _COLUMNS]
            down[at + _COLUMNS] += gradient * (after[at + _COLUMNS] - before[at + _COLUMNS])
    strips = out[OVERALL:]
    for y in range(_ROWS):
        across[y * _COLUMNS] = across[(y + 1) * _COLUMNS - 1] = 0  # These gradients wrapped round to another row.
        for strip in range(8):
            sideways, upright = np.float32(0), np.float32(0)
            for x in range(_COLUMNS // 8):
                at = y * _COLUMNS + strip * (_COLUMNS // 8) + x
                sideways += across[at]
                upright += down[at]
            strips[y // 3] += sideways / 2000
            strips[16 + y // 4] += upright / 2000
            strips[28 + strip] += sideways / 2000
            strips[36 + strip] += upright / 2000
    for strip in range(8):
        out[3] += strips[28 + strip] / 4
        out[4] += strips[36 + strip] / 4


@_part
def _colour_motion(old: _Thumbnail, new: _Thumbnail, marks: Array, changed: Array, out: Array) -> None:
    """Writes how the pixels of each colour moved across and down, which singles out a sprite among other motion.

    There are two measures. *Creep* counts the pixels that took on the colour of a neighbour on one side, less the
    other side. *Leap* compares where a colour went with where it came, so it also follows a fast pointer.
    """
    sizes = marks[4].view(np.uint8)
    count = _find_changed(old, new, sizes, changed)
    _sides(new.colours, old.colours, marks[0], marks[1])
    _sides(old.colours, new.colours, marks[2], marks[3])
    lost = _sum_by_colour(old, changed[:count], sizes, marks[0], marks[1])
    won = _sum_by_colour(new, changed[:count], sizes, marks[2], marks[3])
    for colour in range(COLOURS):
        before, after = lost[colour, 4] + 1e-9, won[colour, 4] + 1e-9
        trust = min(before, after) / (min(before, after) + 0.5)
        for axis in range(2):
            out[axis * COLOURS + colour] = (lost[colour, axis] - won[colour, axis]) / 20
            out[(2 + axis) * COLOURS + colour] = (
                won[colour, 2 + axis] / after - lost[colour, 2 + axis] / before
            ) * trust


@_part
def _find_changed(old: _Thumbnail, new: _Thumbnail, sizes: Array, changed: Array) -> int:
    """Lists the pixels that changed colour in `changed`, writes by how much in `sizes`, and returns their count."""
    was, now, went, came = old.planes, new.planes, old.colours[_MARGIN:], new.colours[_MARGIN:]
    for at in range(_PIXELS):
        size = np.uint8(0)
        for plane in range(3):
            size = max(size, np.uint8(max(was[plane, at], now[plane, at]) - min(was[plane, at], now[plane, at])))
        sizes[at] = size if (size > np.uint8(_CHANGED)) & (went[at] != came[at]) else np.uint8(0)
    count, words = 0, sizes.view(np.uint64)
    for word in range(_PIXELS // 8):
        if words[word]:
            for at in range(8 * word, 8 * word + 8):  # A branch for each pixel would be mispredicted too often.
                changed[np.uintp(count)] = at
                count += sizes[at] != 0
    return count


@_part
def _sides(picture: Array, colours: Array, across: Array, down: Array) -> None:
    """Counts, for each pixel, its later neighbours in `picture` that have its colour in `colours`, less the earlier."""
    for at in range(_PIXELS):
        colour, sideways, upright = colours[_MARGIN + at], 0, 0
        for power in range(3):
            near, far = 1 << power, _WIDTH << power
            sideways += (picture[_MARGIN + at + near] == colour) - (picture[_MARGIN + at - near] == colour)
            upright += (picture[_MARGIN + at + far] == colour) - (picture[_MARGIN + at - far] == colour)
        across[at], down[at] = sideways, upright


@_part
def _sum_by_colour(picture: _Thumbnail, changed: Array, sizes: Array, across: Array, down: Array) -> Array:
    """Returns five sums over each colour's changed pixels: `across`, `down`, weighted x, weighted y, and weight."""
    sums, light, colours = np.zeros((COLOURS, 5)), picture.light, picture.colours[_MARGIN:]
    for at in changed:
        colour, y, x = colours[at], at // _WIDTH, at % _WIDTH
        sums[colour, 0] += across[at]
        sums[colour, 1] += down[at]
        if 2 <= x < _WIDTH - 2 and 2 <= y < _HEIGHT - 2:
            # A pointer is drawn to stand out, so the starkest changes and the finest details count most.
            around = light[at - 2] + light[at + 2] + light[at - 2 * _WIDTH] + light[at + 2 * _WIDTH]
            weight = (sizes[at] * (4 * light[at] - around) / (4 * 384 * 128)) ** 4
            sums[colour, 2] += weight * x
            sums[colour, 3] += weight * y
            sums[colour, 4] += weight
    return sums


@_kernel
def _whiten(parts: Array) -> None:
    """Nearly evens out the magnitudes of a cross-spectrum, given as its real and imaginary parts in turn."""
    floor = np.float32(1 / (_ROWS * _COLUMNS) ** 2)  # It is 1 before the FFTs' scaling.
    for at in range(len(parts) // 2):
        root = np.sqrt(np.sqrt(parts[2 * at] ** 2 + parts[2 * at + 1] ** 2) + floor)
        scale = np.float32(1) / (root * np.sqrt(root))
        parts[2 * at] *= scale
        parts[2 * at + 1] *= scale


@_kernel
def _shifts(bands: Array, wholes: Array, out: Array) -> None:
    """Writes the turn and the shift across and down, from the correlations of the bands and of the whole picture."""
    turns = np.empty(_BANDS)
    for number in range(len(out)):
        # The turn is the median of the bands' shifts, so that a HUD or a gun cannot hold it at zero.
        for band in range(_BANDS):
            turns[band] = _peak(bands[number, band], _highest(bands[number, band]))
            for at in range(band, 0, -1):
                turns[at - 1], turns[at] = min(turns[at - 1], turns[at]), max(turns[at - 1], turns[at])
        whole = wholes[number]
        row, column = divmod(_highest(whole.reshape(-1)), _COLUMNS)
        out[number, 0] = 2 * turns[_BANDS // 2]
        out[number, 1] = 2 * _peak(whole[row], column)
        out[number, 2] = 2 * _peak(whole[:, column], row)


@_part
def _highest(values: Array) -> int:
    best, top = 0, values[0]
    for at in range(len(values)):
        if values[at] > top:
            best, top = at, values[at]
    return best


@_part
def _peak(ring: Array, at: int) -> float:
    """Returns the signed position of the peak near `at`, between pixels."""
    before, top, after, half = ring[at - 1], ring[at], ring[(at + 1) % len(ring)], len(ring) // 2
    return float((at + half) % len(ring) - half + (after - before) / (2 * (2.0 * top - before - after) + 1e-12))

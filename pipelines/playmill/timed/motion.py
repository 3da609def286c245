"""Measures how a video's picture changes from each frame to the next, in a few numbers that suit any game."""

import array
import zlib

import numpy as np

from playmill.tables.columns import Array

GRID = (96, 128)
"""The height and width of the grid of pixels that is read from each frame, whatever its size."""
OVERALL = 9
"""The first features describe the picture as a whole: its shift, its flow, its change, and its brightening."""
SHIFTS, UNSIGNED = slice(5), slice(5, OVERALL)
"""Those of them that say which way the picture moved, and those that have no direction."""
STRIPS, COLOURS = 44, 64
"""Next comes the flow in strips of the picture, and then four features for each colour of a small palette."""
FEATURES = OVERALL + STRIPS + 4 * COLOURS

_LEVELS = 8
"""The stored levels for each factor of e in a feature. More would only store noise."""
_USUAL_GAP, _LONGEST_GAP = 0.05, 0.3
_BLOCK_ROWS = 512
_PAIRS_AT_ONCE = 16
"""Few enough that their spectra stay in the processor's cache."""


def measure(frames: Array, times: Array) -> Array:
    """Returns a row of `FEATURES` int8 for each frame after the first, which says how it differs from the one before.

    `frames` is (n, H, W, 3) uint8, and `times` rise strictly. Several threads may call this at once.
    """
    from playmill.timed.motion_kernels import changes  # Numba takes half a second to import.

    gaps = np.diff(times)
    rates = np.zeros((len(gaps), FEATURES), np.float32)
    for first in range(0, len(gaps), _PAIRS_AT_ONCE):
        changes(_on_grid(frames[first : first + _PAIRS_AT_ONCE + 1]), rates[first : first + _PAIRS_AT_ONCE])
    # After a long gap there is no telling when the change came, so it counts as none.
    rates *= np.where(gaps < _LONGEST_GAP, _USUAL_GAP / gaps, 0)[:, None]
    return np.asarray(np.rint(_LEVELS * np.arcsinh(rates)).clip(-127, 127), np.int8)


def _on_grid(frames: Array) -> Array:
    """Returns the pixel at the centre of each cell of `GRID`, in a C-contiguous array."""
    if frames.shape[1:3] != GRID:
        rows, columns = (
            (2 * np.arange(n) + 1) * size // (2 * n) for n, size in zip(GRID, frames.shape[1:3], strict=True)
        )
        frames = frames[:, rows].take(columns, 2)
    return np.ascontiguousarray(frames)


class Meter:
    """Measures the motion of frames a few at a time, which is quicker than one by one."""

    def __init__(self) -> None:
        self._pictures: list[Array] = []
        self._times = [-np.inf]  # The first frame follows an endless gap, so it has no motion.

    @property
    def is_full(self) -> bool:
        return len(self._times) > 2 * _PAIRS_AT_ONCE

    def add(self, picture: Array, time: float) -> None:
        """Takes the next (H, W, 3) uint8 frame, with its time in seconds."""
        self._pictures += [_on_grid(picture[None])[0]] * (1 if self._pictures else 2)
        self._times.append(time)

    def take(self) -> tuple[Array, Array]:
        """Returns a row of motion for each frame that was added since the last call, and those frames' times."""
        times = np.array(self._times)
        rows = measure(np.stack(self._pictures), times) if len(times) > 1 else np.zeros((0, FEATURES), np.int8)
        del self._pictures[:-1], self._times[:-1]
        return rows, times[1:]


class Motion:
    """Holds how a video's picture moves, as its frames stream past. It keeps under 200 bytes for each frame."""

    def __init__(self) -> None:
        self._times = array.array("d")
        self._packed: list[bytes] = []
        self._newest = np.zeros((FEATURES, _BLOCK_ROWS), np.int8)

    def extend(self, rows: Array, times: Array) -> None:
        """Appends rows from a `Meter`, with their frames' times."""
        while len(times):
            filled = len(self._times) % _BLOCK_ROWS
            count = min(len(times), _BLOCK_ROWS - filled)
            self._newest[:, filled : filled + count] = rows[:count].T
            self._times.extend(times[:count].tolist())
            if filled + count == _BLOCK_ROWS:
                self._packed.append(zlib.compress(self._newest.tobytes(), 1))
            rows, times = rows[count:], times[count:]

    @property
    def times(self) -> Array:
        return np.array(self._times)

    def features(self, start: int, stop: int) -> Array:
        """Returns a row for each of these frames, which says how it differs from the frame before it.

        The scale is logarithmic, so that a scene cut does not outweigh play. Changes under about 1 are noise.
        """
        first, skipped = divmod(start, _BLOCK_ROWS)
        blocks = [
            np.frombuffer(zlib.decompress(each), np.int8).reshape(FEATURES, -1)
            for each in self._packed[first : stop // _BLOCK_ROWS + 1]
        ]
        rows = np.hstack([*blocks, self._newest])[:, skipped : skipped + stop - start].T
        return np.ascontiguousarray(rows) / np.float32(_LEVELS)

"""Normalises frames on the CPU, by running a `Program` with the kernel in `cpu_kernel.py`."""

import math
from collections.abc import Generator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playmill.normalize import cpu_kernel
from playmill.normalize.picks import Picks
from playmill.normalize.program import Program, area_weights

_CHUNK_BYTES = 2 << 20  # Small enough to be still in the cache when it is hashed and written.
_CHUNK_BYTES_IN = 32 << 20  # Packed frames are decoded a chunk at a time, and may be far larger than their results.
_LONGEST_ROW = 2048  # In pixels. A short row is mostly the start and end of loops, and a longer one would leave L1.
_FLOAT32_DIVIDES_EXACTLY = 1 << 14
"""Resizing uses float32 if its weights' sum is below this, where that still rounds exactly, and else float64."""


class CpuBackend:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._constants = program.constants()
        self._table = self._constants[-1]
        # A float wider than the output, so that `x * slope + intercept` nearly always gives the look-up table's bits.
        wider = np.float32 if program.dtype.itemsize == 2 else np.float64
        self._line = np.array(program.line or np.zeros((2, len(program.channels))), wider)
        self.method = self._fastest_exact_method()
        first_rows, down = area_weights(len(program.rows), program.area[0])
        first_columns, across = area_weights(len(program.columns), program.area[1])
        divisor = int(down[0].sum() * across[0].sum())
        self._taps = across.shape[1]
        self._exact = np.float32 if divisor < _FLOAT32_DIVIDES_EXACTLY else np.float64
        self._resizing = (
            *(first_rows, down.astype(self._exact)),
            *(first_columns * program.columns.step * program.frame_shape[2], across.astype(self._exact)),
            np.array([divisor // 2 + 0.5, 1 / divisor], self._exact),
        )
        joined = program.with_rows_joined(_LONGEST_ROW)
        self._with_long_rows = CpuBackend(joined) if joined else None

    def stream(self, picks: Picks) -> Generator[NDArray[Any], None, None]:
        size = max(1, min(_CHUNK_BYTES // self._program.bytes_out, _CHUNK_BYTES_IN // self._program.bytes_in))
        buffer = np.empty((size, *self._program.shape), self._program.dtype)
        for chunk in picks.chunks(size):
            yield self.fill(chunk, buffer[: len(chunk)])

    def fill(self, picks: Picks, out: NDArray[Any]) -> NDArray[Any]:
        """Writes the normalised frame for each of `picks` into `out`, which must be C-contiguous, and returns `out`."""
        if self._with_long_rows and picks.are_unchanged and not picks.are_planar:
            return self._with_long_rows.fill(picks, out)
        words = out.view(self._program.word).reshape(len(out), -1)
        rows, scratch = picks.for_kernel(), self._scratch()
        slots = rows[:, 0]
        for store, positions in picks.by_recording():
            stored, slots[positions] = store.locate(slots[positions])
            frames = stored.reshape(len(stored), math.prod(stored.shape[1:]))
            frames.flags.writeable = False  # Numba would compile again for a writable array.
            cpu_kernel.normalize(
                frames, rows, positions, *self._constants, self.method, self._line, *self._resizing, *scratch, words
            )
        return out

    def _scratch(self) -> tuple[NDArray[Any], ...]:
        depth, width, taps = self._program.frame_shape[2], self._program.area[1], self._taps
        room = (max(len(self._program.columns), width) + taps) * self._program.columns.step * depth + cpu_kernel.LANES
        even_width = self._program.frame_shape[1] + self._program.frame_shape[1] % 2
        return (
            np.empty(room, np.uint8),
            np.zeros(room, self._exact),
            np.empty((2, depth, width), np.uint8),
            np.empty((len(self._table), width), self._program.word),
            np.empty((3, even_width), np.uint8),
            np.empty(3 * even_width, np.uint8),
        )

    def _fastest_exact_method(self) -> int:
        """Chooses how the kernel turns a byte into an output value: by copying, by a linear formula, or by look-up.

        It returns the quickest method that gives exactly the bits of the program's look-up table.
        """
        for method in (cpu_kernel.COPY, cpu_kernel.LINE, cpu_kernel.LINE_ROUNDED_TWICE):
            if cpu_kernel.reproduces_table(method, self._table, self._line):
                return method
        return cpu_kernel.TABLE

"""The CPU back end."""

from collections.abc import Generator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playmill.normalize import cpu_kernel
from playmill.normalize.picks import Picks
from playmill.normalize.program import Program

_CHUNK_BYTES = 2 << 20  # Small enough to be still in the cache when it is hashed and written.


class CpuBackend:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._constants = program.constants()
        self._table = self._constants[-1]
        # One size wider than the output, so that the line nearly always gives the table's bits.
        wider = np.float32 if program.dtype.itemsize == 2 else np.float64
        self._line = np.array(program.line or np.zeros((2, len(program.channels))), wider)
        self.method = self._fastest_exact_method() if program.line else cpu_kernel.TABLE

    def stream(self, picks: Picks) -> Generator[NDArray[Any], None, None]:
        size = max(1, _CHUNK_BYTES // self._program.bytes_out)
        buffer = np.empty((size, *self._program.shape), self._program.dtype)
        for chunk in picks.chunks(size):
            yield self.fill(chunk, buffer[: len(chunk)])

    def fill(self, picks: Picks, out: NDArray[Any]) -> NDArray[Any]:
        """Normalise into `out`, which is C-contiguous."""
        words = out.view(self._program.word).reshape(len(out), -1)
        planes = np.empty((self._program.frame_shape[2], len(self._program.columns)), np.uint8)
        mapped = np.empty((len(self._table), len(self._program.columns)), self._program.word)
        for store, positions in picks.by_recording():
            stored, rows = store.locate(picks.slots[positions])
            frames = stored.reshape(len(stored), self._program.bytes_in)
            frames.flags.writeable = False  # Numba would compile again for a writable array.
            cpu_kernel.normalize(
                frames,
                rows,
                picks.hidden[positions],
                positions,
                *self._constants,
                self.method,
                self._line,
                planes,
                mapped,
                words,
            )
        return out

    def _fastest_exact_method(self) -> int:
        """Vector arithmetic is taken only where it reproduces every entry of the table."""
        for method in (cpu_kernel.LINE, cpu_kernel.LINE_ROUNDED_TWICE):
            if cpu_kernel.reproduces_table(method, self._table, self._line):
                return method
        return cpu_kernel.TABLE

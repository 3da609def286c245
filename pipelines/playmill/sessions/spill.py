"""An array that grows a block at a time, on disk once it is large."""

import tempfile
from pathlib import Path

import numpy as np

from playmill.columns import Array

_MOST_IN_MEMORY_BYTES = 1 << 20


class Spill(tempfile.SpooledTemporaryFile[bytes]):
    def __init__(self, folder: Path | None) -> None:
        super().__init__(_MOST_IN_MEMORY_BYTES, dir=str(folder) if folder else None)
        self._like: Array = np.empty(0)

    def append(self, block: Array) -> None:
        self.write(np.ascontiguousarray(block).data)
        self._like = block[:0].copy()

    def whole(self) -> Array:
        large = self.tell() > _MOST_IN_MEMORY_BYTES
        self.seek(0)
        content = np.memmap(self, np.uint8, "r") if large else np.frombuffer(self.read(), np.uint8)
        return np.asarray(content).view(self._like.dtype).reshape(-1, *self._like.shape[1:])

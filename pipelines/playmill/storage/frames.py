"""Frame stores on disk: a stream's distinct observations, uncompressed and end to end, with no header."""

import mmap
import os
from functools import cache
from pathlib import Path

import numpy as np

from playmill.model.names import as_file_name
from playmill.model.schema import Tensor
from playmill.normalize.picks import ArrayFrames, FrameStore
from playmill.tables.columns import Array

_WORTH_MAPPING_BYTES = 64 << 10
_MOST_MAPS = 128


def frames_file(folder: Path, stream: str) -> Path:
    return folder / frames_file_name(stream)


@cache
def frames_file_name(stream: str) -> str:
    return f"{as_file_name(stream)}.bin"


def open_frames(file: Path | str, stream: Tensor) -> FrameStore:
    """The file closes when the last view of it goes."""
    return frames_in(map_file(file), stream)


def frames_in(content: Array, stream: Tensor) -> FrameStore:
    return ArrayFrames(content.view(stream.dtype).reshape(-1, *stream.shape))


def read_frames(store: FrameStore, slots: Array, stream: Tensor) -> Array:
    out = np.empty((len(slots), *stream.shape), stream.dtype)
    store.read(slots, out)
    return out


def map_file(file: Path | str, size: int | None = None) -> Array:
    """Its bytes. Raises ValueError if it has fewer than `size`. A small file is quicker to read than to map."""
    descriptor = os.open(file, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        size = size or os.fstat(descriptor).st_size
        if size < _WORTH_MAPPING_BYTES:
            return np.frombuffer(os.read(descriptor, size), np.uint8, size)
        return np.frombuffer(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ), np.uint8)
    finally:
        os.close(descriptor)


def most_maps() -> int:
    """How many a cache may hold. Each keeps its file open, and the rest of the process needs files too."""
    allowed = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return _MOST_MAPS if allowed < 0 else min(_MOST_MAPS, allowed // 8)

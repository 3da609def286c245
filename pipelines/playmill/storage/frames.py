"""Frame stores on disk: writing, opening and mapping a stream's distinct observations, plain or packed."""

import mmap
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np

from playmill.model.schema import Tensor
from playmill.normalize.picks import BLANK, ArrayFrames, FrameStore
from playmill.storage import page_cache
from playmill.storage.codecs import Original
from playmill.storage.forms import Form, is_pack, shrunk
from playmill.storage.packing import PackWriter
from playmill.storage.packs import Pack, PackedFrames
from playmill.tables.columns import Array

_WORTH_MAPPING_BYTES = 64 << 10
_MOST_MAPS = 128
_BLOCK_BYTES = 4 << 20

Write = Callable[[bytes | memoryview], object]


class FrameWriter:
    """Writes a frame store in one form, from blocks of the observations as they were recorded."""

    def __init__(self, write: Write, stream: Tensor, form: Form, *, is_bgr: bool) -> None:
        self._write, self._stream, self._form = write, stream, form
        self._pack = PackWriter(write, form.quality, is_bgr=is_bgr) if form.is_pack else None

    def add(self, block: Array, originals: Sequence[Original] = ()) -> None:
        if self._pack is None:
            self._write(block.data)
            return
        frames = shrunk(block, self._stream, self._form.size)
        for frame, original in zip_longest(frames, originals if self._form.is_exact else ()):
            self._pack.add(frame, original)

    def finish(self) -> None:
        if self._pack:
            self._pack.finish()


def open_frames(file: Path | str, stream: Tensor) -> FrameStore:
    """The file closes when the last view of it goes."""
    if is_pack(file):
        return PackedFrames.of(Pack(map_file(file), file), stream.shape[2], stream.dtype)
    return plain_frames(map_file(file), stream)


def plain_frames(content: Array, stream: Tensor) -> ArrayFrames:
    return ArrayFrames(content.view(stream.dtype).reshape(-1, *stream.shape))


def read_frames(store: FrameStore, slots: Array) -> Array:
    frames, rows = store.locate(slots)
    return np.asarray(frames[rows])


def in_blocks(file: Path, stream: Tensor) -> Iterator[Array]:
    """Every slot in order, a few megabytes at a time. Each has a map of its own, since Dask counts mapped pages."""
    count, step = len(open_frames(file, stream)), max(1, _BLOCK_BYTES // stream.bytes)
    for start in range(0, count, step):
        yield read_frames(open_frames(file, stream), np.arange(start, min(start + step, count)))


def find_frames(folder: Path | str, stream: str, forms: Sequence[Form]) -> str:
    """The file of the first of these forms that the folder has, or else of the last."""
    *others, last = (f"{folder}/{form.file_name(stream)}" for form in forms)
    return next(filter(os.path.exists, others), last)


def ask_ahead(file: Path | str, stream: Tensor, slots: Array) -> None:
    """Starts the disk on those frames, if they are large enough for that to pay."""
    if page_cache.is_worth_asking(stream.bytes):
        wanted = np.unique(slots[slots != BLANK])
        if is_pack(file):
            ranges = Pack(map_file(file), file).entries[wanted][["start", "size"]].tolist()
        else:
            ranges = [(slot * stream.bytes, stream.bytes) for slot in wanted.tolist()]
        page_cache.ask_ahead(Path(file), ranges)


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

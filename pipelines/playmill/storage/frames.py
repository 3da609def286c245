"""Frame stores on disk: the forms that a stream's distinct observations can take, and which one the settings want."""

import mmap
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.config.stages import Encoding
from playmill.model.names import FRAMES, as_file_name
from playmill.model.schema import Schema, Tensor
from playmill.normalize.picks import BLANK, ArrayFrames, FrameStore
from playmill.normalize.resizing import by_area, by_nearest
from playmill.storage import page_cache
from playmill.storage.codecs import Original
from playmill.storage.packing import PackWriter
from playmill.storage.packs import Pack, PackedFrames
from playmill.tables.columns import Array

_WORTH_MAPPING_BYTES = 64 << 10
_MOST_MAPS = 128
_BLOCK_BYTES = 4 << 20
_PLAIN_SUFFIX = ".bin"

Write = Callable[[bytes | memoryview], object]


class Form(NamedTuple):
    """Plain frames lie end to end with no header. Those of a pack are compressed, and may be JPEG or smaller."""

    is_pack: bool
    quality: int | None = None
    size: tuple[int, int] | None = None

    @property
    def is_exact(self) -> bool:
        return not (self.quality or self.size)

    @cache  # noqa: B019  There are only a few forms, and this is asked for each of 20,000 sessions.
    def file_name(self, stream: str) -> str:
        loss = (f"-q{self.quality}" if self.quality else "") + ("-{}x{}".format(*self.size) if self.size else "")
        return as_file_name(stream) + (f".pack{loss}" if self.is_pack else _PLAIN_SUFFIX)


PLAIN, LOSSLESS = EXACT = Form(is_pack=False), Form(is_pack=True)


def forms_for(image: Tensor, encoding: Encoding) -> tuple[Form, ...]:
    """Any one of these will do."""
    if encoding.storage != "compact":
        return (PLAIN,) if encoding.storage == "raw" else EXACT
    height, width, channels = image.shape
    most_high, most_wide = encoding.compact.size or (height, width)
    size = min(height, most_high), min(width, most_wide)
    takes_jpeg = image.dtype == "uint8" and channels in (1, 3) and not _may_be_measurements(image)
    return (Form(True, encoding.compact.quality if takes_jpeg else None, size if size != (height, width) else None),)


def as_stored(schema: Schema, encoding: Encoding) -> Schema:
    """With its images at the size that the store keeps, which is the size that recipes work on."""
    if not encoding.compact.size:
        return schema
    sizes = {each: forms_for(each, encoding)[0].size for each in schema.images}
    inputs = [
        each.model_copy(update={"shape": (*size, each.shape[2])}) if (size := sizes.get(each)) else each
        for each in schema.inputs
    ]
    return schema.model_copy(update={"inputs": tuple(inputs)})


def shrunk(block: Array, image: Tensor, size: tuple[int, int] | None) -> Array:
    if size is None:
        return block
    return np.ascontiguousarray((by_nearest if _may_be_measurements(image) else by_area)(block, size), block.dtype)


def _may_be_measurements(image: Tensor) -> bool:
    """Such as depth or object numbers, which no blur or mean may touch. Grey bytes are a picture if they come first."""
    return image.shape[2] == 1 and (image.dtype != "uint8" or image.name != FRAMES)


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


def is_file_of(file_name: str, stream: str) -> bool:
    return file_name.rpartition(".")[0] == as_file_name(stream)


def is_pack(file: Path | str) -> bool:
    return not str(file).endswith(_PLAIN_SUFFIX)


def open_frames(file: Path | str, stream: Tensor) -> FrameStore:
    """The file closes when the last view of it goes."""
    if is_pack(file):
        return PackedFrames.of(Pack(map_file(file), file), stream.shape[2], stream.dtype)
    return plain_frames(map_file(file), stream)


def plain_frames(content: Array, stream: Tensor) -> FrameStore:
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

"""Defines what a frame form must do, and the simplest form: plain frames.

A frame file holds the distinct observations of one stream of one recording, each in a numbered *slot*. Its *form* is
the way in which it stores them. All other code reads and writes frames through a `Form`, so a new way to store them is
one new subclass, and a line in `forms.py`.
"""

import mmap
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from playmill.model.names import FRAMES, as_file_name
from playmill.model.schema import Tensor
from playmill.normalize.picks import BLANK, ArrayFrames, FrameStore, Picks, read_frames
from playmill.normalize.resizing import by_area, by_nearest
from playmill.storage import page_cache
from playmill.storage.codecs import Original
from playmill.tables.columns import Array

_WORTH_MAPPING_BYTES = 64 << 10
_MOST_MAPS = 128
_BLOCK_BYTES = 4 << 20

Write = Callable[[bytes | memoryview], object]


class FrameWriter(NamedTuple):
    add: Callable[[Array, Sequence[Original]], object]
    """Writes a block of frames at their recorded size. The second argument has their original JPEGs, or is empty."""
    finish: Callable[[], None] = lambda: None


class OpenFrames(FrameStore, Protocol):
    @property
    def content(self) -> Array:
        """The file's bytes, from which the frames are served."""


class ByteRanges(NamedTuple):
    """Parts of several files: range i is `sizes[i]` bytes from `starts[i]` in the file numbered `files[i]`."""

    files: Array
    starts: Array
    sizes: Array


@dataclass(frozen=True)
class Form(ABC):
    quality: int | None = None
    """The quality from 1 to 100, or None if the compression is lossless."""
    size: tuple[int, int] | None = None
    """The height and width to which frames are shrunk, or None if they keep their recorded size."""
    kind: ClassVar[str]
    """The start of the suffix of this form's files, such as `bin` or `pack`."""
    is_compressed: ClassVar[bool]
    coded_together: ClassVar[int] = 1
    """How many consecutive frames depend on each other. A fair sample for `estimate` has runs of this length."""

    @abstractmethod
    def write(self, write: Write, stream: Tensor, *, is_bgr: bool = False) -> FrameWriter:
        """Returns a writer that encodes frames in this form, and passes the file's bytes to the callback `write`."""

    @abstractmethod
    def open(self, file: Path | str, stream: Tensor, file_bytes: int | None = None) -> OpenFrames:
        """Opens a frame file, memory-mapped unless it is small. Raises ValueError if it has under `file_bytes`."""

    @abstractmethod
    def ranges_of(
        self, stream: Tensor, files: Array, slots: Array, opened: Callable[[int], OpenFrames]
    ) -> Iterator[ByteRanges]:
        """Yields the byte ranges that are read to get the slot `slots[i]` of the file numbered `files[i]`, for each i.

        `opened` opens a file by its number. A file's index is yielded before it is used, so that the caller can check
        it against its checksums first.
        """

    def estimate(self, stream: Tensor, some_frames: Callable[[], Array]) -> float:
        """Estimates this form's ratio of stored size to recorded size, from the frames that `some_frames` gives."""
        written: list[bytes | memoryview] = []
        writer = self.write(written.append, stream)
        writer.add(frames := some_frames(), ())
        writer.finish()
        return sum(map(len, written)) / frames.nbytes

    def prefetch(self, file: Path | str, stream: Tensor, slots: Array) -> None:
        """Asks the OS to start reading the frames in `slots` into memory. Does nothing for small frames."""
        if page_cache.is_worth_asking(stream.bytes) and len(wanted := np.unique(slots[slots != BLANK])):
            ranges = self.ranges_of(stream, np.zeros_like(wanted), wanted, lambda _: self.open(file, stream))
            pairs = (zip(each.starts.tolist(), each.sizes.tolist(), strict=True) for each in ranges)
            page_cache.ask_ahead(Path(file), (pair for each in pairs for pair in each))

    def in_one_batch(self, picks: Picks, stream: Tensor) -> Picks:
        """Returns a selection of the same frames as `picks`, arranged so that this form reads them quickly together."""
        return picks

    def blank(self, file: Path, stream: Tensor, is_blank: Array, mask: Array | None, write: Write) -> None:
        """Passes `write` a copy of a frame file with some pixels set to zero. `file` itself is not changed.

        Whole frames are zeroed where `is_blank` is true, and every frame's pixels where the (height, width) `mask` is.
        All other pixels keep their values, and every frame keeps its slot, so shards that point into the file stay
        valid.
        """
        writer, first = type(self)().write(write, stream), 0
        for block in self.blocks(file, stream):
            block[is_blank[first : first + len(block)]] = 0
            if mask is not None:
                block[:, mask] = 0
            writer.add(block, ())
            first += len(block)
        writer.finish()

    def known_zeros(self, file: Path | str, stream: Tensor) -> Array | bool:
        """Returns a mask of the slots that the file marks as all zeros, or False if this form has no such marks."""
        return False

    def blocks(self, file: Path | str, stream: Tensor) -> Iterator[Array]:
        """Yields all the file's frames, decoded and in slot order, as arrays of a few megabytes."""
        count, step = len(self.open(file, stream)), max(1, _BLOCK_BYTES // stream.bytes)
        for start in range(0, count, step):  # Each block has a map of its own, since Dask counts mapped pages.
            yield read_frames(self.open(file, stream), np.arange(start, min(start + step, count)))

    def shrunk(self, block: Array, image: Tensor) -> Array:
        """Resizes frames to this form's `size`, if any: by averaging, or by the nearest pixel if they may be depth."""
        if self.size is None:
            return block
        resize = by_nearest if may_be_measurements(image) else by_area
        return np.ascontiguousarray(resize(block, self.size), block.dtype)

    def like_stored(self, block: Array, image: Tensor) -> Array:
        """Changes frames in every way that storing them would, except for the noise of a lossy codec."""
        return self.shrunk(block, image)

    @property
    def is_exact(self) -> bool:
        return not (self.quality or self.size)

    @cache  # noqa: B019  There are only a few forms, and this is asked for each of 20,000 sessions.
    def file_name(self, stream: str) -> str:
        quality = f"-q{self.quality}" if self.quality else ""
        size = f"-{self.size[0]}x{self.size[1]}" if self.size else ""
        return f"{as_file_name(stream)}.{self.kind}{quality}{size}"


class Plain(Form):
    """The uncompressed form: the recorded bytes, frame after frame, with no header. Kernels read them in place."""

    kind, is_compressed = "bin", False

    def write(self, write: Write, stream: Tensor, *, is_bgr: bool = False) -> FrameWriter:
        return FrameWriter(lambda block, _: write(block.data))

    def open(self, file: Path | str, stream: Tensor, file_bytes: int | None = None) -> OpenFrames:
        return _PlainFile(map_file(file, file_bytes).view(stream.dtype).reshape(-1, *stream.shape))

    def estimate(self, stream: Tensor, some_frames: Callable[[], Array]) -> float:
        return 1

    def ranges_of(
        self, stream: Tensor, files: Array, slots: Array, opened: Callable[[int], OpenFrames]
    ) -> Iterator[ByteRanges]:
        yield ByteRanges(files, slots.astype(np.int64) * stream.bytes, np.full(len(slots), stream.bytes))


class _PlainFile(ArrayFrames):
    @property
    def content(self) -> Array:
        return self.frames.reshape(-1).view(np.uint8)


def may_be_measurements(image: Tensor) -> bool:
    """Tells whether an image may hold depth or object numbers, which blurring or averaging would falsify.

    That is any image with one channel, except that the main image is taken for a grey picture if it is uint8.
    """
    return image.shape[2] == 1 and (image.dtype != "uint8" or image.name != FRAMES)


def map_file(file: Path | str, size: int | None = None) -> Array:
    """Returns a file's first `size` bytes, or all, memory-mapped unless few. Raises ValueError if it is too short."""
    descriptor = os.open(file, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        size = size or os.fstat(descriptor).st_size
        if size < _WORTH_MAPPING_BYTES:
            return np.frombuffer(os.read(descriptor, size), np.uint8, size)
        return np.frombuffer(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ), np.uint8)
    finally:
        os.close(descriptor)


def most_maps() -> int:
    """Returns how many memory-mapped files a cache may keep open: an eighth of the open-file limit, and at most 128."""
    allowed = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return _MOST_MAPS if allowed < 0 else min(_MOST_MAPS, allowed // 8)

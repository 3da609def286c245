"""Lists the forms in which frames can be stored, and says which of them the settings want."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import cast

import numpy as np

from playmill.config.stages import Encoding
from playmill.model.schema import Schema, Tensor
from playmill.normalize.picks import LEAST_SIDE, Picks
from playmill.storage.clips import CLIP_FRAMES, Clip, ClipFile, ClipWriter, copy_with_zeros
from playmill.storage.codecs import Original
from playmill.storage.frames import (
    ByteRanges,
    Form,
    FrameWriter,
    OpenFrames,
    Plain,
    Write,
    map_file,
    may_be_measurements,
)
from playmill.storage.packs import Pack, PackWriter, copy_kept_entries, decoding_together
from playmill.tables.columns import Array


class Packed(Form):
    """The form that compresses each frame alone, so that any can be read without the others. See `packs.py`."""

    kind, is_compressed = "pack", True

    def write(self, write: Write, stream: Tensor, *, is_bgr: bool = False) -> FrameWriter:
        pack = PackWriter(write, self.quality, is_bgr=is_bgr)

        def add(block: Array, originals: Sequence[Original]) -> None:
            for frame, original in zip_longest(self.shrunk(block, stream), originals if self.is_exact else ()):
                pack.add(frame, original)

        return FrameWriter(add, pack.finish)

    def open(self, file: Path | str, stream: Tensor, file_bytes: int | None = None) -> Pack:
        return Pack(map_file(file, file_bytes), file, stream.shape[2], stream.dtype)

    def ranges_of(
        self, stream: Tensor, files: Array, slots: Array, opened: Callable[[int], OpenFrames]
    ) -> Iterator[ByteRanges]:
        for number in set(files.tolist()):
            pack = cast(Pack, opened(number))
            yield ByteRanges(*np.array([[number], [pack.index_start], [len(pack.content) - pack.index_start]]))
            entries = pack.entries[slots[files == number]]
            starts, sizes = entries["start"].astype(np.int64), entries["size"].astype(np.int64)
            if head := entries["head"].max():
                starts, sizes = np.append(starts, 0), np.append(sizes, head)
            yield ByteRanges(np.full(len(starts), number), starts, sizes)

    def in_one_batch(self, picks: Picks, stream: Tensor) -> Picks:
        return decoding_together(picks, stream.shape, stream.dtype)

    def blank(self, file: Path, stream: Tensor, is_blank: Array, mask: Array | None, write: Write) -> None:
        if mask is None:
            copy_kept_entries(self.open(file, stream), is_blank, write)
        else:
            super().blank(file, stream, is_blank, mask, write)


class Clipped(Form):
    """The form that codes colour frames as video, in short clips. It is the smallest by far. See `clips.py`."""

    kind, is_compressed, coded_together = "clips", True, CLIP_FRAMES

    def clip_of(self, frames: Array) -> Clip:
        """Codes up to 32 frames that have their stored size. Threads may call this side by side."""
        from playmill.normalize.planar import to_planar  # Numba takes half a second to import.

        return Clip.of(to_planar(frames), frames.shape[1:3], self.quality)

    def write(self, write: Write, stream: Tensor, *, is_bgr: bool = False) -> FrameWriter:
        writer, waiting = ClipWriter(write), list[Array]()

        def write_clips(fewest_frames: int) -> None:
            while len(waiting) >= fewest_frames:
                writer.add(self.clip_of(np.stack(waiting[:CLIP_FRAMES])))
                del waiting[:CLIP_FRAMES]

        def add(block: Array, _: Sequence[Original]) -> None:
            waiting.extend(np.array(self.shrunk(block, stream)))  # The reader may use its memory again.
            write_clips(CLIP_FRAMES)

        def finish() -> None:
            write_clips(1)
            writer.finish()

        return FrameWriter(add, finish)

    def open(self, file: Path | str, stream: Tensor, file_bytes: int | None = None) -> ClipFile:
        return ClipFile(map_file(file, file_bytes), file)

    def ranges_of(
        self, stream: Tensor, files: Array, slots: Array, opened: Callable[[int], OpenFrames]
    ) -> Iterator[ByteRanges]:
        for number in set(files.tolist()):
            index, clips = cast(ClipFile, opened(number)).index, slots[files == number] // CLIP_FRAMES
            yield ByteRanges(*np.array([[number], [index.starts[-1]], [len(index.content)]]))
            yield ByteRanges(np.full(len(clips), number), index.starts[clips], np.diff(index.starts)[clips])

    def blank(self, file: Path, stream: Tensor, is_blank: Array, mask: Array | None, write: Write) -> None:
        copy_with_zeros(self.open(file, stream), is_blank, mask, None, write)

    def known_zeros(self, file: Path | str, stream: Tensor) -> Array:
        return self.open(file, stream).index.is_blank

    def like_stored(self, block: Array, image: Tensor) -> Array:
        from playmill.normalize.planar import from_planar, to_planar

        frames = self.shrunk(block, image)
        return from_planar(to_planar(frames), np.empty(frames.shape, np.uint8))


PLAIN, LOSSLESS = EXACT = Plain(), Packed()
_BY_KIND: dict[str, Callable[..., Form]] = {each.kind: each for each in (Plain, Packed, Clipped)}
_SUFFIX = re.compile(r"([a-z]+)(?:-q([0-9]+))?(?:-([0-9]+)x([0-9]+))?")


@lru_cache(64)
def form_with_suffix(suffix: str) -> Form | None:
    """Returns the form that a frame file's suffix stands for, such as `bin` or `pack-q90`, or None if it is unknown."""
    match = _SUFFIX.fullmatch(suffix)
    if not match or match[1] not in _BY_KIND:
        return None
    kind, quality, height, width = match.groups()
    return _BY_KIND[kind](int(quality) if quality else None, (int(height), int(width)) if height else None)


def forms_for(image: Tensor, encoding: Encoding) -> tuple[Form, ...]:
    """Returns the forms in which the settings accept this image's frames.

    `normalized` accepts both lossless ones, since its versions hold no frame files. The other storages accept one.
    `video` keeps whatever is not a colour picture, such as depth, as a pack with no loss.
    """
    if encoding.storage in ("raw", "normalized"):
        return (PLAIN,) if encoding.storage == "raw" else EXACT
    height, width, channels = image.shape
    most_high, most_wide = encoding.size or (height, width)
    size = min(height, most_high), min(width, most_wide)
    shrunk = size if size != (height, width) else None
    if encoding.video and image.dtype == "uint8" and channels == 3 and min(size) >= LEAST_SIDE:
        return (Clipped(encoding.video.quality, shrunk),)
    takes_jpeg = image.dtype == "uint8" and channels in (1, 3) and not may_be_measurements(image)
    return (Packed(encoding.compact.quality if takes_jpeg else None, shrunk),)


def as_stored(schema: Schema, encoding: Encoding) -> Schema:
    """Returns the schema with its images shrunk to any `compact.size` or `video.size`. Recipes work on this size."""
    if not encoding.size:
        return schema
    sizes = {each: forms_for(each, encoding)[0].size for each in schema.images}
    inputs = [
        each.model_copy(update={"shape": (*size, each.shape[2])}) if (size := sizes.get(each)) else each
        for each in schema.inputs
    ]
    return schema.model_copy(update={"inputs": tuple(inputs)})

"""Reads and writes clip files. One holds clips end to end, then an index of them, then a trailer.

A *clip* is the frames of 32 consecutive slots, coded as one run of H.264. It is the unit that is decoded, checked
against a checksum, and fetched from a bucket.
"""

import struct
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from playmill.model.errors import DamagedFileError
from playmill.normalize.picks import LEAST_SIDE, decode_distinct, equal_stretches, planar_bytes
from playmill.storage import h264
from playmill.tables.columns import Array, starts_of

CLIP_FRAMES = 32
MAGIC = b"playmill-clip-1\n"
TRAILER = struct.Struct("<QII16s")
"""The last bytes of a clip file: its number of slots, the frames' height and width, and `MAGIC`."""
ENTRY = np.dtype([("size", "<u4"), ("blank", "<u4"), ("checksum", "V16")])
"""One clip's record in the index. Bit i of `blank` is set if its frame i is all zeros, and is left out of the run."""

_BITS = 1 << np.arange(CLIP_FRAMES, dtype=np.uint32)
_RECENT_CLIPS = 4


class Clip(NamedTuple):
    content: bytes
    size: tuple[int, int]
    frames: int
    blank: int = 0

    @classmethod
    def of(cls, planar: Array, size: tuple[int, int], quality: int | None, is_blank: Array | None = None) -> "Clip":
        """Codes up to 32 planar frames, without those in the mask `is_blank`. A `quality` of None loses nothing."""
        is_blank = np.zeros(len(planar), bool) if is_blank is None else is_blank
        content = b"" if is_blank.all() else h264.encode(planar[~is_blank], size, quality)
        return cls(content, size, len(planar), int(_BITS[: len(planar)][is_blank].sum()))

    @property
    def is_blank(self) -> Array:
        return np.asarray(_BITS[: self.frames] & self.blank != 0)

    def decoded(self) -> Array:
        """Returns the planar frames."""
        from playmill.normalize.planar import NEUTRAL  # Numba takes half a second to import.

        planar, is_blank = np.empty((self.frames, planar_bytes(*self.size)), np.uint8), self.is_blank
        if self.blank:
            planar[is_blank] = np.repeat([0, 0, NEUTRAL], planar.shape[1] // 3)
        if self.content:
            h264.decode(self.content, self.size, planar, np.flatnonzero(~is_blank))
        return planar


class ClipIndex:
    """Says where each clip of a file lies. `ending` is the end of that file, with at least its index and trailer."""

    def __init__(self, ending: memoryview, file: Path | str) -> None:
        self.file, end = file, len(ending) - TRAILER.size
        self.slots, height, width, magic = TRAILER.unpack_from(ending, end) if end >= 0 else (0, 0, 0, b"")
        self.size: tuple[int, int] = height, width
        count = -(-self.slots // CLIP_FRAMES)
        if magic != MAGIC or count * ENTRY.itemsize > end or min(self.size) < LEAST_SIDE:
            raise DamagedFileError(file)
        self.content = bytes(ending[end - count * ENTRY.itemsize :])
        """The bytes of the index and the trailer."""
        self._entries = np.frombuffer(self.content, ENTRY, count)
        self.starts = starts_of(self._entries["size"])
        """Where each clip starts in the file, and then where the last one ends."""

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def is_blank(self) -> Array:
        """A mask of the slots whose frames are left out."""
        return np.asarray(self._entries["blank"][:, None] & _BITS != 0).ravel()[: self.slots]

    def checksum(self, number: int) -> str:
        return bytes(self._entries["checksum"][number]).hex()

    def clip(self, number: int, content: bytes) -> Clip:
        """Returns the clip with this number, given its bytes. Raises unless those match their checksum."""
        if xxhash.xxh3_128_hexdigest(content) != self.checksum(number):
            raise DamagedFileError(self.file)
        frames = min(CLIP_FRAMES, self.slots - number * CLIP_FRAMES)
        return Clip(content, self.size, frames, int(self._entries["blank"][number]))


class ClipFile:
    """Reads frames from a clip file's bytes, in their recorded channels. It is quick only for slots in order."""

    def __init__(self, content: Array, file: Path | str) -> None:
        self.content, self.index = content, ClipIndex(content.data, file)

    def __len__(self) -> int:
        return int(self.index.slots)

    def clip(self, number: int) -> Clip:
        start, stop = self.index.starts[number : number + 2]
        return self.index.clip(number, self.content[start:stop].tobytes())

    def locate(self, slots: Array) -> tuple[Array, Array]:
        return decode_distinct(self, slots, (*self.index.size, 3), "uint8")

    def read(self, slots: Array, out: Array) -> None:
        from playmill.normalize.planar import from_planar

        for number, run in equal_stretches(slots // CLIP_FRAMES):
            try:
                planar = _recently_decoded(self.clip(number))
            except ValueError:
                raise DamagedFileError(self.index.file) from None
            from_planar(planar[slots[run] % CLIP_FRAMES], out[run])


_recently_decoded = lru_cache(_RECENT_CLIPS)(Clip.decoded)


class ClipWriter:
    """Passes a clip file's bytes to `write`. Every clip but the last must be full, and `finish` adds the index."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write, self._entries = write, bytearray()
        self._slots, self._size = 0, (0, 0)

    def add(self, clip: Clip) -> None:
        assert self._slots % CLIP_FRAMES == 0
        self._write(clip.content)
        entry = len(clip.content), clip.blank, xxhash.xxh3_128_digest(clip.content)
        self._entries += np.array(entry, ENTRY).tobytes()
        self._slots, self._size = self._slots + clip.frames, clip.size

    def finish(self) -> None:
        self._write(bytes(self._entries) + TRAILER.pack(self._slots, *self._size, MAGIC))


def copy_with_zeros(
    file: ClipFile, is_blank: Array, mask: Array | None, quality: int | None, write: Callable[[bytes], object]
) -> None:
    """Passes `write` a copy of a clip file without the frames in `is_blank`, and with the pixels in `mask` black.

    Other frames may depend on those, so a clip that changes is coded again, at `quality` or with None without loss.
    """
    writer, covered = ClipWriter(write), None if mask is None else _in_planes(mask)
    for number in range(len(file.index)):
        clip = file.clip(number)
        left_out = clip.is_blank | is_blank[number * CLIP_FRAMES :][:CLIP_FRAMES]
        if covered is not None or (left_out != clip.is_blank).any():
            planar = (clip._replace(content=b"", blank=int(_BITS.sum())) if left_out.all() else clip).decoded()
            if covered is not None:
                planar[:, covered] = Clip(b"", clip.size, 1, 1).decoded()[0, covered]
            clip = Clip.of(planar, clip.size, quality, left_out)
        writer.add(clip)
    writer.finish()


def _in_planes(mask: Array) -> Array:
    """Returns a mask of the bytes of a planar frame that only the pixels in the (height, width) `mask` need."""
    height, width = mask.shape
    even = np.pad(mask, ((0, height % 2), (0, width % 2)), mode="edge")
    colours = even.reshape(len(even) // 2, 2, -1, 2).all(axis=(1, 3)).ravel()
    return np.concatenate([even.ravel(), colours, colours])

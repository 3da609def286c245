"""Writes a pack, with whichever codec suits each stretch of its frames."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from playmill.storage import codecs
from playmill.storage.codecs import DIFFERENCES, JPEG, JPEG_BGR, PALETTE, PALETTE_BYTES, UNFILTERED, Original
from playmill.storage.frames import read_frames
from playmill.storage.packs import ENTRY, MAGIC, TRAILER, Pack

_SLOTS_FOR_A_TRIAL = 64
_GROWTH_FOR_A_TRIAL = 2  # Frames grow this much when, say, a game starts after a black screen.
_START_OF_SCAN = b"\xff\xda"


class _Encoded(NamedTuple):
    content: bytes
    codec: int
    tile: int = 0
    head: int = 0
    """How many bytes before `content` were left out, because the pack starts with them."""


class PackWriter:
    """Writes a pack a frame at a time. Its bytes depend only on the frames and their originals."""

    def __init__(self, write: Callable[[bytes], object], quality: int | None = None, *, is_bgr: bool = False) -> None:
        self._write, self._quality = write, quality
        self._jpeg_codecs = (JPEG_BGR, JPEG) if is_bgr else (JPEG, JPEG_BGR)
        self._entries, self._head = bytearray(), b""
        self._count = self._start = self._end = 0
        self._size: tuple[int, ...] = (0, 0)
        self._tried, self._last_content = _Encoded(b"", UNFILTERED), b""

    def add(self, frame: NDArray[Any], original: Original | None = None) -> None:
        """Compresses and adds a frame, which is (H, W, C) and C-contiguous."""
        if self._quality and not self._count:
            # A JPEG's tables can be a third of a small frame, and every frame has the same.
            self.start_with(codecs.to_jpeg(frame, self._jpeg_codecs[0], self._quality).partition(_START_OF_SCAN)[0])
        encoded = (original and self._as_recorded(frame, original)) or self._in_chosen_codec(frame)
        self.add_encoded(*encoded, frame.shape[:2])

    def start_with(self, head: bytes) -> None:
        """Writes the bytes that the pack's JPEGs have in common, before the first frame."""
        self._head = head
        self._append(head)

    def add_encoded(self, content: bytes, codec: int, tile: int, head: int, size: tuple[int, ...]) -> None:
        """Adds a frame of that height and width which is compressed already."""
        if content != self._last_content:  # The frames of a strip share its bytes.
            self._append(content)
        self._entries += np.array((self._start, len(content), head, codec, tile), ENTRY).tobytes()
        self._last_content, self._count, self._size = content, self._count + 1, size

    def finish(self) -> None:
        self._write(bytes(self._entries) + TRAILER.pack(self._count, *self._size, MAGIC))

    def _append(self, content: bytes) -> None:
        self._write(content)
        self._start, self._end = self._end, self._end + len(content)

    def _as_recorded(self, frame: NDArray[Any], original: Original) -> _Encoded | None:
        """Returns the recorder's own JPEG, unless our decoder makes other pixels of it than the reader's did."""
        decoded = np.empty_like(frame)
        for codec in self._jpeg_codecs:
            with suppress(ValueError):
                codecs.from_jpeg(original.jpeg, codec, original.tile, decoded)
                if np.array_equal(decoded, frame):
                    self._jpeg_codecs = (codec, JPEG + JPEG_BGR - codec)
                    return _Encoded(original.jpeg, codec, original.tile)
        return None

    def _in_chosen_codec(self, frame: NDArray[Any]) -> _Encoded:
        """Encodes with the codec that won the last trial. A trial takes the smallest, so an exact one can beat JPEG."""
        encoded = self._encode(frame, self._tried.codec) if self._count % _SLOTS_FOR_A_TRIAL else None
        if encoded and len(encoded.content) <= _GROWTH_FOR_A_TRIAL * len(self._tried.content):
            return encoded
        trials = [self._encode(frame, codec) for codec in (UNFILTERED, PALETTE, DIFFERENCES, self._jpeg_codecs[0])]
        self._tried = min(filter(None, trials), key=lambda each: len(each.content))
        return self._tried

    def _encode(self, frame: NDArray[Any], codec: int) -> _Encoded | None:
        if codec < JPEG:
            filtered = _filtered(frame.view(np.uint8), codec)
            return None if filtered is None else _Encoded(codecs.compress(filtered), codec)
        if not self._quality:
            return None
        jpeg = codecs.to_jpeg(frame, codec, self._quality)
        own = jpeg.removeprefix(self._head)
        return _Encoded(own, codec, head=len(jpeg) - len(own))


def _filtered(frame: NDArray[Any], codec: int) -> NDArray[Any] | None:
    from playmill.storage import filters  # Numba takes half a second to import.

    height, width, depth = frame.shape
    frame.flags.writeable = False  # Numba would compile again for a writable array.
    if codec == UNFILTERED:
        return frame.ravel()
    if codec == DIFFERENCES:
        filters.to_differences(frame, out := np.empty(frame.size, np.uint8))
        return out
    out = np.empty(PALETTE_BYTES + height * width, np.uint8)
    return out if depth == 3 and filters.to_palette(frame, out) else None


def copy_kept_entries(pack: Pack, is_blank: NDArray[Any], write: Callable[[bytes], object]) -> None:
    """Writes a pack again with zeros in the blank slots. The other frames keep their compressed bytes."""
    starts, counts = np.unique(pack.entries["start"][~is_blank], return_counts=True)
    kept_tiles = dict(zip(starts.tolist(), counts.tolist(), strict=True))
    writer, zeros = PackWriter(write), np.zeros(pack.shape, pack.dtype)
    writer.start_with(pack.content[: pack.entries["head"].max(initial=0)].tobytes())
    for slot, (start, size, head, codec, tile) in enumerate(pack.entries.tolist()):
        content = pack.content[start : start + size].tobytes()
        if is_blank[slot]:
            writer.add(zeros)
        elif codec >= JPEG and not head and codecs.jpeg_width(content) > kept_tiles[start] * pack.shape[1]:
            # This JPEG has several frames side by side, and would bring along one that has to be blank.
            writer.add(read_frames(pack, np.array([slot]))[0])
        else:
            writer.add_encoded(content, codec, tile, head, pack.shape[:2])
    writer.finish()

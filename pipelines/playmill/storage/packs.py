"""Reads and writes packs. A pack holds compressed frames end to end, then an index of its slots, then a trailer.

The writer tries every codec now and then, and goes on with the best. The reader decodes frames from any number of packs
together, so that little time goes to Python between the codecs' calls.
"""

import math
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from playmill.model.errors import DamagedFileError
from playmill.normalize.picks import BLANK, Array, Picks, decode_distinct, equal_stretches, read_frames
from playmill.storage import codecs
from playmill.storage.codecs import DIFFERENCES, JPEG, JPEG_BGR, PALETTE, PALETTE_BYTES, UNFILTERED, Original

MAGIC = b"playmill-pack-1\n"
TRAILER = struct.Struct("<QII16s")
"""The last bytes of a pack: its number of slots, the frames' height and width, and `MAGIC`."""
ENTRY = np.dtype([("start", "<u8"), ("size", "<u4"), ("head", "<u2"), ("codec", "u1"), ("tile", "u1")])
"""One slot's record in a pack's index: where its compressed bytes are, and their codec.

To decode a JPEG, the pack's first `head` bytes, a shared header, are put before them. `tile` says which frame it is, if
the JPEG has several side by side.
"""

_GROUP_BYTES = 16 << 20
_SLOTS_FOR_A_TRIAL = 64
_GROWTH_FOR_A_TRIAL = 2  # Frames grow this much when, say, a game starts after a black screen.
_START_OF_SCAN = b"\xff\xda"


class Pack:
    """Reads frames from a pack's bytes. The caller gives `channels` and `dtype`, which the file does not record."""

    def __init__(self, content: Array, file: Path | str, channels: int, dtype: str) -> None:
        self.content, self.file, self.dtype = content, file, dtype
        end = len(content) - TRAILER.size
        count, height, width, magic = TRAILER.unpack_from(content.data, end) if end >= 0 else (0, 0, 0, b"")
        if magic != MAGIC or count * ENTRY.itemsize > end:
            raise DamagedFileError(file)
        self.shape: tuple[int, ...] = height, width, channels
        self.index_start: int = end - count * ENTRY.itemsize
        self.entries = content[self.index_start : end].view(ENTRY)

    def __len__(self) -> int:
        return len(self.entries)

    def locate(self, slots: Array) -> tuple[Array, Array]:
        return self._frames().locate(slots)

    def read(self, slots: Array, out: Array) -> None:
        self._frames().read(slots, out)

    def _frames(self) -> "_AcrossPacks":
        return _AcrossPacks(lambda _: self, np.broadcast_to(0, len(self)), np.arange(len(self)), self.shape, self.dtype)


@dataclass(frozen=True)
class _AcrossPacks:
    """Reads frames from several packs as if from one file. Its slot i is the slot `slots[i]` of `pack_of(packs[i])`."""

    pack_of: Callable[[int], Pack]
    packs: Array
    slots: Array
    shape: tuple[int, ...]
    dtype: str

    def __len__(self) -> int:
        return len(self.slots)

    def locate(self, slots: Array) -> tuple[Array, Array]:
        return decode_distinct(self, slots, self.shape, self.dtype)

    def read(self, slots: Array, out: Array) -> None:
        step = max(1, _GROUP_BYTES // (math.prod(self.shape) * out.itemsize))
        for start in range(0, len(slots), step):
            self._read_group(slots[start : start + step], out[start : start + step])

    def _read_group(self, wanted: Array, out: Array) -> None:
        runs = equal_stretches(self.packs[wanted])
        try:
            self._decode(runs, self.slots[wanted], out)
        except (ValueError, IndexError, OSError) as error:
            if getattr(error, "errno", None):  # A fault of the machine. The codecs' errors have no number.
                raise
            if len(runs) == 1:
                raise DamagedFileError(self.pack_of(runs[0][0]).file) from None
            for _, run in runs:  # Decoding one pack at a time shows which is damaged.
                self._read_group(wanted[run], out[run])

    def _decode(self, runs: list[tuple[int, slice]], slots: Array, out: Array) -> None:
        from playmill.storage import filters  # Numba takes half a second to import.

        entries = np.empty(len(slots), ENTRY)
        for number, run in runs:
            entries[run] = self._entries(number, slots[run])
        starts, sizes, heads, kinds = (entries[name].astype(np.int64) for name in ("start", "size", "head", "codec"))
        # The zstd frames are gathered first, end to end, so that one call decompresses them all.
        order, zstd_count = np.argsort(kinds >= JPEG, kind="stable"), np.count_nonzero(kinds < JPEG)
        edges, places = np.append(0, np.cumsum((heads + sizes)[order])), np.empty_like(starts)
        places[order] = edges[:-1]
        content = np.empty(edges[-1], np.uint8)
        for number, run in runs:
            filters.gather(self.pack_of(number).content, starts[run], sizes[run], heads[run], places[run], content)

        if zstd_count:
            pixels, rows = out.view(np.uint8), order[:zstd_count]
            if pixels.shape[3] != 3 and PALETTE in kinds:
                raise ValueError(PALETTE)
            filtered = np.where(kinds[rows] == PALETTE, PALETTE_BYTES + math.prod(self.shape[:2]), pixels[0].size)
            plain = codecs.decompress(content[: edges[zstd_count]], int(filtered.sum()))
            filters.undo(plain, filtered, kinds[rows], rows, pixels)
        for row, (start, stop) in zip(order[zstd_count:].tolist(), pairwise(edges[zstd_count:].tolist()), strict=True):
            codecs.from_jpeg(content[start:stop].tobytes(), kinds[row], int(entries["tile"][row]), out[row])

    def _entries(self, number: int, slots: Array) -> Array:
        """Returns the index records of `slots` in the pack `number`, or raises that the pack is damaged.

        It checks them against the pack's size, and the pack's frame shape, since the compiled decoders check nothing.
        """
        pack = self.pack_of(number)
        entries, room = pack.entries[slots], len(pack.content)
        is_outside = any(max(start + size, head) > room for start, size, head, _, _ in entries.tolist())
        if is_outside or pack.shape != self.shape:
            raise DamagedFileError(pack.file)
        return entries


def decoding_together(picks: Picks, shape: tuple[int, ...], dtype: str) -> Picks:
    """Returns a selection of the same frames as `picks`, which reads all their packs as one file.

    A batch is then decompressed in few calls, and a frame that is selected twice is decoded once.
    """
    keys = picks.recordings.astype(np.int64) << 32 | picks.slots
    distinct = np.unique(keys[picks.slots != BLANK])
    frames = _AcrossPacks(
        cast(Callable[[int], Pack], picks.frames_of), distinct >> 32, distinct & 0xFFFFFFFF, shape, dtype
    )
    slots = np.where(picks.slots == BLANK, BLANK, np.searchsorted(distinct, keys)).astype(np.int32)
    return replace(picks, frames_of=lambda _: frames, recordings=np.zeros_like(slots), slots=slots)


class _Encoded(NamedTuple):
    content: bytes
    codec: int
    tile: int = 0
    head: int = 0
    """The length of the JPEG header that `content` omits, because the pack stores it once at its start."""


class PackWriter:
    """Compresses frames one at a time, and passes the pack's bytes to `write`. Equal input gives equal bytes.

    It is lossless unless a JPEG `quality` is given. `finish` must be called last, to write the index.
    """

    def __init__(self, write: Callable[[bytes], object], quality: int | None = None, *, is_bgr: bool = False) -> None:
        self._write, self._quality = write, quality
        self._jpeg_codecs = (JPEG_BGR, JPEG) if is_bgr else (JPEG, JPEG_BGR)
        self._entries, self._head = bytearray(), b""
        self._count = self._start = self._end = 0
        self._size: tuple[int, ...] = (0, 0)
        self._tried, self._last_content = _Encoded(b"", UNFILTERED), b""

    def add(self, frame: Array, original: Original | None = None) -> None:
        """Adds a C-contiguous (H, W, C) frame: as its `original` JPEG if that gives the same pixels, or compressed."""
        if self._quality and not self._count:
            # A JPEG's tables can be a third of a small frame, and every frame has the same.
            self.start_with(codecs.to_jpeg(frame, self._jpeg_codecs[0], self._quality).partition(_START_OF_SCAN)[0])
        encoded = (original and self._as_recorded(frame, original)) or self._in_chosen_codec(frame)
        self.add_encoded(*encoded, frame.shape[:2])

    def start_with(self, head: bytes) -> None:
        """Writes the header that the pack's JPEGs share. It must be called before the first frame is added."""
        self._head = head
        self._append(head)

    def add_encoded(self, content: bytes, codec: int, tile: int, head: int, size: tuple[int, ...]) -> None:
        """Adds a frame that is compressed already. `size` is its height and width, and `ENTRY` explains the rest."""
        if content != self._last_content:  # Frames that lie side by side in one JPEG share its bytes.
            self._append(content)
        self._entries += np.array((self._start, len(content), head, codec, tile), ENTRY).tobytes()
        self._last_content, self._count, self._size = content, self._count + 1, size

    def finish(self) -> None:
        self._write(bytes(self._entries) + TRAILER.pack(self._count, *self._size, MAGIC))

    def _append(self, content: bytes) -> None:
        self._write(content)
        self._start, self._end = self._end, self._end + len(content)

    def _as_recorded(self, frame: Array, original: Original) -> _Encoded | None:
        """Returns the recorder's own JPEG as the frame's encoding, or None unless it decodes to exactly that frame."""
        decoded = np.empty_like(frame)
        for codec in self._jpeg_codecs:
            with suppress(ValueError):
                codecs.from_jpeg(original.jpeg, codec, original.tile, decoded)
                if np.array_equal(decoded, frame):
                    self._jpeg_codecs = (codec, JPEG + JPEG_BGR - codec)
                    return _Encoded(original.jpeg, codec, original.tile)
        return None

    def _in_chosen_codec(self, frame: Array) -> _Encoded:
        """Compresses a frame with the codec that gave the fewest bytes when all were last tried.

        All are tried again every 64 frames, or when a frame comes out much larger. A lossless codec may beat JPEG.
        """
        encoded = self._encode(frame, self._tried.codec) if self._count % _SLOTS_FOR_A_TRIAL else None
        if encoded and len(encoded.content) <= _GROWTH_FOR_A_TRIAL * len(self._tried.content):
            return encoded
        trials = [self._encode(frame, codec) for codec in (UNFILTERED, PALETTE, DIFFERENCES, self._jpeg_codecs[0])]
        self._tried = min(filter(None, trials), key=lambda each: len(each.content))
        return self._tried

    def _encode(self, frame: Array, codec: int) -> _Encoded | None:
        if codec < JPEG:
            filtered = _filtered(frame.view(np.uint8), codec)
            return None if filtered is None else _Encoded(codecs.compress(filtered), codec)
        if not self._quality:
            return None
        jpeg = codecs.to_jpeg(frame, codec, self._quality)
        own = jpeg.removeprefix(self._head)
        return _Encoded(own, codec, head=len(jpeg) - len(own))


def _filtered(frame: Array, codec: int) -> Array | None:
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


def copy_kept_entries(pack: Pack, is_blank: Array, write: Callable[[bytes], object]) -> None:
    """Passes `write` a copy of a pack in which the frames where `is_blank` is true are all zeros.

    Every other frame keeps its slot and its pixels, and usually its compressed bytes. The exception is a frame that
    shares one JPEG with a blanked frame: it is compressed again without loss, so that the JPEG can be left out.
    """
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

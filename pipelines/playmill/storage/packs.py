"""Reads packs. A pack holds compressed frames end to end, then an entry for each slot, then a trailer.

Frames from any number of packs are decoded together, so that little time goes to Python between the codecs' calls.
"""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import cast

import numpy as np

from playmill.model.errors import DamagedFileError
from playmill.normalize.picks import BLANK, Picks, equal_stretches
from playmill.storage import codecs
from playmill.storage.codecs import JPEG, PALETTE, PALETTE_BYTES
from playmill.tables.columns import Array

MAGIC = b"playmill-pack-1\n"
TRAILER = struct.Struct("<QII16s")
"""The number of slots, the frames' height and width, and the magic."""
ENTRY = np.dtype([("start", "<u8"), ("size", "<u4"), ("head", "<u2"), ("codec", "u1"), ("tile", "u1")])
"""Where a slot's bytes are. The first `head` bytes of the pack, which its JPEGs share, go before them."""

_GROUP_BYTES = 16 << 20


class Pack:
    """One open pack. It records its frames' height and width, but not their channels or their type."""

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
    """A frame store whose slot i is the slot `slots[i]` of `pack_of(packs[i])`."""

    pack_of: Callable[[int], Pack]
    packs: Array
    slots: Array
    shape: tuple[int, ...]
    dtype: str

    def __len__(self) -> int:
        return len(self.slots)

    def locate(self, slots: Array) -> tuple[Array, Array]:
        distinct = np.unique(slots[slots != BLANK])
        frames = np.empty((max(1, len(distinct)), *self.shape), self.dtype)  # A blank pick still names a row.
        self.read(distinct, frames[: len(distinct)])
        return frames, np.where(slots == BLANK, BLANK, np.searchsorted(distinct, slots))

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
        """Returns the entries of those slots, checked against the pack's size, since the kernels check nothing."""
        pack = self.pack_of(number)
        entries, room = pack.entries[slots], len(pack.content)
        is_outside = any(max(start + size, head) > room for start, size, head, _, _ in entries.tolist())
        if is_outside or pack.shape != self.shape:
            raise DamagedFileError(pack.file)
        return entries


def decoding_together(picks: Picks, shape: tuple[int, ...], dtype: str) -> Picks:
    """Turns picks from many packs into picks from one frame store, which decodes each distinct frame once."""
    keys = picks.recordings.astype(np.int64) << 32 | picks.slots
    distinct = np.unique(keys[picks.slots != BLANK])
    frames = _AcrossPacks(
        cast(Callable[[int], Pack], picks.frames_of), distinct >> 32, distinct & 0xFFFFFFFF, shape, dtype
    )
    slots = np.where(picks.slots == BLANK, BLANK, np.searchsorted(distinct, keys)).astype(np.int32)
    return replace(picks, frames_of=lambda _: frames, recordings=np.zeros_like(slots), slots=slots)

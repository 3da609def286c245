"""Keeps each distinct frame of a recording once."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np
import xxhash

from playmill.config.settings import LimitSettings
from playmill.model.schema import FRAMES, Tensor
from playmill.quality.glimpse import Glimpses, entries, thumbnails
from playmill.tables.columns import Array
from playmill.tables.hashing import row_hashes

FRAME_HASHES = "frame_hashes.npy"
_SMALL_FRAME_BYTES = 2048
_MOST_IN_MEMORY_BYTES = 1 << 20


def observations_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.bin"


class SessionSink(ExitStack):
    """Writes observations into `folder`, or only counts them where there is none."""

    def __init__(self, folder: Path | None, on_share: Callable[[float], None], limits: LimitSettings) -> None:
        super().__init__()
        self.scratch = folder
        self.kept: Counter[str] = Counter()
        self.expected_bytes = 1
        self._seen_bytes = 0
        self._on_share, self._limits = on_share, limits
        self._keeps_all: dict[str, bool] = {}
        self._files: dict[str, BinaryIO] = {}
        self.checksums: defaultdict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        """By file name."""
        self._small: defaultdict[str, Spill] = defaultdict(lambda: self.enter_context(Spill(folder)))
        self._hashes: defaultdict[str, list[Array]] = defaultdict(list)
        self._frame_slots: dict[bytes, int] = {}

    def add(self, name: str, block: Array) -> Array:
        block = np.ascontiguousarray(block)
        self._seen_bytes += block.nbytes
        self._limits.require("file_gb", self._seen_bytes, "it holds {} or more")
        self._on_share(self._seen_bytes / self.expected_bytes)
        first = self.kept[name]
        # Looking up small observations one by one would cost more than keeping their repeats.
        many_and_small = len(block) > 1 and block[0].nbytes < _SMALL_FRAME_BYTES
        if self._keeps_all.setdefault(name, name != FRAMES or many_and_small):
            self._keep(name, block, row_hashes(block))
            return np.arange(first, first + len(block), dtype=np.int32)
        known = self._frame_slots
        hashes = [xxhash.xxh3_128_digest(frame.data) for frame in block]
        slots = np.array([known.setdefault(digest, len(known)) for digest in hashes], np.int32)
        if len(known) > first:
            distinct, positions = np.unique(slots, return_index=True)
            new = slice(None) if len(known) - first == len(block) else positions[distinct >= first]
            self._keep(name, block[new], np.frombuffer(b"".join(hashes), "<u8")[::2][new])
        return slots

    def glimpses(self) -> Glimpses:
        small = {name: spill.whole() for name, spill in self._small.items()}
        return Glimpses(small, {name: np.concatenate(parts) for name, parts in self._hashes.items()})

    def _keep(self, name: str, block: Array, hashes: Array) -> None:
        self._small[name].append(thumbnails(block) if name == FRAMES else entries(block))
        self._hashes[name].append(hashes)
        self._write(name, block)

    def frame_hashes(self) -> Array:
        """64 bits for each slot, to find the frames that two sessions share."""
        return np.concatenate(self._hashes.get(FRAMES, [np.zeros(0, np.uint64)]))

    def _write(self, name: str, block: Array) -> None:
        self.kept[name] += len(block)
        if self.scratch is None:
            return
        if name not in self._files:
            self._files[name] = self.enter_context(observations_file(self.scratch, name).open("wb"))
        self._files[name].write(block.data)
        self.checksums[observations_file(self.scratch, name).name].update(block.data)


class MemorySink(SessionSink):
    """Keeps the observations in memory."""

    def __init__(self) -> None:
        super().__init__(None, lambda _: None, LimitSettings())
        self._bytes: defaultdict[str, bytearray] = defaultdict(bytearray)

    def stored(self, tensor: Tensor) -> Array:
        return np.frombuffer(self._bytes[tensor.name], tensor.dtype).reshape(-1, *tensor.shape)

    def _keep(self, name: str, block: Array, hashes: Array) -> None:
        self.kept[name] += len(block)
        self._bytes[name] += np.ascontiguousarray(block).data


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

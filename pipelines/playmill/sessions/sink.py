"""Takes a recording's observations as they are read, and keeps each distinct image once."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np
import xxhash

from playmill.config.settings import LimitSettings
from playmill.formats.limits import Limits
from playmill.model.names import FRAMES
from playmill.model.schema import Stream
from playmill.sessions.session import THUMBNAILS
from playmill.sessions.thumbnails import thumbnails
from playmill.storage.frames import frames_file
from playmill.tables.columns import Array, Columns
from playmill.tables.hashing import row_hashes

_SMALL_FRAME_BYTES = 2048


class SessionSink(ExitStack):
    """Writes frame stores and thumbnails into `folder`, or only counts where there is none."""

    def __init__(
        self, folder: Path | None, on_share: Callable[[float], None], limits: Limits, *, keeps_images: bool = True
    ) -> None:
        super().__init__()
        self.scratch, self.keeps_images = folder, keeps_images
        self.kept: Counter[str] = Counter()
        self.expected_bytes = 1
        self._seen_bytes = 0
        self._on_share, self._limits = on_share, limits
        self._files: dict[Path, tuple[BinaryIO, xxhash.xxh3_128]] = {}
        self._hashes: defaultdict[str, list[Array]] = defaultdict(list)
        self._slots_by_digest: defaultdict[str, dict[bytes, int]] = defaultdict(dict)

    def add(self, name: str, block: Array, *, is_image: bool = False) -> Array:
        block = self._counted(block)
        # Looking up small observations one by one would cost more than keeping their repeats.
        if is_image and block[0].nbytes >= _SMALL_FRAME_BYTES:
            return self._add_distinct(name, block)
        self._keep(name, block, is_image=is_image)
        return np.arange(self.kept[name] - len(block), self.kept[name], dtype=np.int32)

    def add_frame(self, frame: Array) -> int:
        return int(self._add_distinct(FRAMES, self._counted(frame[None]))[0])

    def hashes(self) -> Columns:
        """Of each slot of each input."""
        return {name: np.concatenate(parts) for name, parts in self._hashes.items()}

    def checksums(self) -> dict[str, str]:
        return {path.name: checksum.hexdigest() for path, (_, checksum) in self._files.items()}

    def _counted(self, block: Array) -> Array:
        self._seen_bytes += block.nbytes
        self._limits.require("file_gb", self._seen_bytes, "it holds {} or more")
        self._on_share(self._seen_bytes / self.expected_bytes)
        return np.ascontiguousarray(block)

    def _add_distinct(self, name: str, block: Array) -> Array:
        known, first = self._slots_by_digest[name], self.kept[name]
        slots = np.array([known.setdefault(xxhash.xxh3_128_digest(each.data), len(known)) for each in block], np.int32)
        if len(known) > first:
            distinct, positions = np.unique(slots, return_index=True)
            are_all_new = len(known) - first == len(block)
            self._keep(name, block if are_all_new else block[positions[distinct >= first]], is_image=True)
        return slots

    def _keep(self, name: str, block: Array, *, is_image: bool) -> None:
        self.kept[name] += len(block)
        self._hashes[name].append(row_hashes(block))
        if self.scratch and name == FRAMES:
            self._append(self.scratch / THUMBNAILS, thumbnails(block))
        if self.scratch and (self.keeps_images or not is_image):
            self._append(frames_file(self.scratch, name), block)

    def _append(self, path: Path, block: Array) -> None:
        if path not in self._files:
            self._files[path] = self.enter_context(path.open("wb")), xxhash.xxh3_128()
        file, checksum = self._files[path]
        file.write(content := np.ascontiguousarray(block).data)
        checksum.update(content)


class MemorySink(SessionSink):
    """Keeps the observations in memory."""

    def __init__(self) -> None:
        super().__init__(None, lambda _: None, Limits(LimitSettings()))
        self._bytes: defaultdict[str, bytearray] = defaultdict(bytearray)

    def stored(self, stream: Stream) -> Array:
        return np.frombuffer(self._bytes[stream.name], stream.dtype).reshape(-1, *stream.shape)

    def _keep(self, name: str, block: Array, *, is_image: bool) -> None:
        self.kept[name] += len(block)
        self._bytes[name] += block.data

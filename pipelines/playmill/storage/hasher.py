"""Takes a file's checksums while the file is being written or read."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
import xxhash

from playmill.runtime.progress import Advance
from playmill.storage import page_cache

BLOCK_BYTES = 256 << 10
DIGEST_BYTES = 16
_READ_BYTES = 1 << 20
_WRITE_OUT_EVERY_BYTES = 16 << 20


class Hasher:
    """Hashes the pieces that it is given, and writes them to `file` if there is one.

    With `in_blocks` it also hashes each block of `BLOCK_BYTES`, so that a reader can check a part of the file.
    Without `stays_cached`, what has reached the disk leaves the page cache, and so pushes no other file out of it.
    """

    def __init__(self, file: BinaryIO | None = None, *, in_blocks: bool = False, stays_cached: bool = True) -> None:
        self.size = self._written_out = 0
        self._file, self._in_blocks, self._stays_cached = file, in_blocks, stays_cached
        self._whole, self._block, self._digests = xxhash.xxh3_128(), xxhash.xxh3_128(), bytearray()

    @property
    def checksum(self) -> str:
        return self._whole.hexdigest()

    @property
    def block_checksums(self) -> bytes:
        assert self._in_blocks
        return bytes(self._digests) + (self._block.digest() if self.size % BLOCK_BYTES else b"")

    def write(self, piece: bytes | memoryview) -> None:
        self._whole.update(piece)
        if self._in_blocks:
            self._hash_blocks(np.frombuffer(piece, np.uint8).data)
        self.size += memoryview(piece).nbytes
        if self._file:
            self._file.write(piece)
            if self.size - self._written_out >= _WRITE_OUT_EVERY_BYTES:  # Syncing the file later is then quick.
                page_cache.release(self._file, self._written_out if self._stays_cached else 0, self.size)
                self._written_out = self.size

    def _hash_blocks(self, rest: memoryview) -> None:
        room = BLOCK_BYTES - self.size % BLOCK_BYTES
        while len(rest) >= room:
            self._block.update(rest[:room])
            self._digests += self._block.digest()
            self._block.reset()
            rest, room = rest[room:], BLOCK_BYTES
        self._block.update(rest)


def hash_file(path: Path, advance: Advance, *, in_blocks: bool = False) -> Hasher:
    """Reads a whole file. `advance` counts bytes."""
    hasher = Hasher(in_blocks=in_blocks)
    with path.open("rb", buffering=0) as file:
        while piece := file.read(_READ_BYTES):
            hasher.write(piece)
            advance(len(piece))
    return hasher

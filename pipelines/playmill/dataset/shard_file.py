"""Writes one shard's bytes, without pushing the sessions out of the page cache."""

import os
from collections.abc import Iterable
from pathlib import Path

import xxhash

from playmill import page_cache
from playmill.columns import Array
from playmill.progress import Advance

_RELEASE_EVERY_BYTES = 16 << 20


def write_shard_file(path: Path, header: bytes, chunks: Iterable[Array], advance: Advance) -> tuple[int, str]:
    """Returns the size and the checksum."""
    checksum, released = xxhash.xxh3_128(header), 0
    with path.open("wb") as file:
        file.write(header)
        for chunk in chunks:
            checksum.update(chunk.data)
            file.write(chunk.data)
            advance(chunk.nbytes)
            # The disk then works while the kernel does, and the same few pages are used again and again.
            if file.tell() - released >= _RELEASE_EVERY_BYTES:
                page_cache.release(file)
                released = file.tell()
        if released:
            file.flush()
            os.fsync(file.fileno())
            page_cache.release(file)
        return file.tell(), checksum.hexdigest()

"""Checks the bytes that a reader is about to serve, each block once, so that a steady epoch pays almost nothing."""

import mmap
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import xxhash

from playmill.model.errors import DamagedFileError
from playmill.storage import page_cache
from playmill.tables.columns import Array, numbered, starts_of
from playmill.versions.checksums import BLOCK_BYTES, DIGEST_BYTES, read_block_checksums
from playmill.versions.manifest import Manifest, StoredFile


class Checks:
    """Remembers which blocks of some files, and so which samples, have matched their checksums.

    Formats 1 and 2 have a checksum only for each whole file, which then counts as one block.
    """

    def __init__(
        self, version: Path, manifest: Manifest, files: Sequence[StoredFile], samples: int, reopen: Callable[[], None]
    ) -> None:
        """`reopen` makes the reader open its files anew, which it must once one was damaged or has changed."""
        self._reopen = reopen
        self._paths = [f"{version}{os.sep}{file.file}" for file in files]
        by_checksum = read_block_checksums(version, manifest)
        digests = [by_checksum.get(file.xxh3_128) or bytes.fromhex(file.xxh3_128) for file in files]
        self._block_bytes = BLOCK_BYTES if by_checksum else max(file.bytes for file in files)
        self._digests = b"".join(digests)
        self._first_blocks = starts_of([len(each) // DIGEST_BYTES for each in digests])
        self._is_sound = _shared_zeros(self._first_blocks[-1], bool)
        self._stamps = _shared_zeros(len(files), np.int64)
        self.is_checked = _shared_zeros(samples, bool)
        """Whether all of each sample's bytes have matched their checksums."""

    def check_samples(self, positions: Array, check: Callable[[Array], None]) -> None:
        """Calls `check` on the samples that have yet to be checked. It must pass all their bytes to `require_sound`."""
        is_checked = self.is_checked[positions]
        if is_checked.all():
            return
        unchecked = positions[~is_checked]
        try:
            check(unchecked)
        except DamagedFileError:
            # Datasets share their open files, so these bytes may be from before a repair. Now the files are read anew.
            check(unchecked)
        self.is_checked[unchecked] = True

    def require_sound(self, files: Array, starts: Array, sizes: Array, content_of: Callable[[int], Array]) -> None:
        """Checks some ranges of bytes, each in the file of that number. `content_of` gives the bytes to be served."""
        firsts = starts // self._block_bytes
        ranges, steps = numbered((starts + sizes - 1) // self._block_bytes - firsts + 1)
        blocks = (self._first_blocks[files] + firsts)[ranges] + steps
        blocks = np.unique(blocks[~self._is_sound[blocks]])
        owners = np.searchsorted(self._first_blocks, blocks, side="right") - 1
        by_file: dict[int, list[int]] = {}
        for file, block in zip(owners.tolist(), blocks.tolist(), strict=True):
            by_file.setdefault(file, []).append(block)
        for file, own in by_file.items():
            self._check_blocks(file, own, content_of(file))

    def is_whole_file_sound(self, file: int) -> bool:
        return bool(self._is_sound[self._first_blocks[file] : self._first_blocks[file + 1]].all())

    def forget_changed_files(self) -> None:
        """Has the files that were written to since their first check be checked again."""
        opened = np.flatnonzero(self._stamps)
        stamps = zip(opened.tolist(), self._stamps[opened].tolist(), strict=True)
        changed = [file for file, stamp in stamps if stamp != _stamp(self._paths[file])]
        for file in changed:
            self._is_sound[self._first_blocks[file] : self._first_blocks[file + 1]] = self._stamps[file] = 0
        if changed:
            self.is_checked[:] = False
            self._reopen()

    def _check_blocks(self, file: int, blocks: list[int], content: Array) -> None:
        path, size = self._paths[file], self._block_bytes
        starts = [(block - int(self._first_blocks[file])) * size for block in blocks]
        if not self._stamps[file]:
            self._stamps[file] = _stamp(path)
        if page_cache.is_worth_asking(len(content)):
            with suppress(FileNotFoundError):  # A file that is mapped can still be read after it has been deleted.
                page_cache.ask_ahead(Path(path), [(start, size) for start in starts])
        for block, start in zip(blocks, starts, strict=True):
            digest = xxhash.xxh3_128()
            digest.update(content[start : start + size].data)  # Unlike the one-call form, this always frees the GIL.
            if digest.digest() != self._digests[block * DIGEST_BYTES : (block + 1) * DIGEST_BYTES]:
                self._reopen()
                raise DamagedFileError(path)
            self._is_sound[block] = True


def _stamp(path: str) -> int:
    """Returns a number, never 0, that changes when the file is written or replaced."""
    try:
        status = os.stat(path)  # noqa: PTH116  A Path would take longer than the call, for each of 20,000 files.
    except FileNotFoundError:
        return -1
    return hash((status.st_ino, status.st_size, status.st_mtime_ns)) | 1


def _shared_zeros(count: int, dtype: type) -> Array:
    """Forked children share this memory, so a DataLoader's new workers do not check everything again each epoch."""
    return np.frombuffer(mmap.mmap(-1, max(1, count * np.dtype(dtype).itemsize)), dtype, count)

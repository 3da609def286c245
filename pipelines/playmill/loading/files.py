"""Opens a version's files, and checks the bytes that a reader is about to serve.

Each block is checked once, so that a steady epoch pays almost nothing.
"""

import errno
import mmap
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from playmill.model.errors import DamagedFileError, MissingFileError
from playmill.storage import page_cache
from playmill.storage.files import BLOCK_BYTES, DIGEST_BYTES
from playmill.storage.frames import ByteRanges, most_maps
from playmill.tables.columns import Array, numbered, starts_of
from playmill.versions.checksums import read_block_checksums
from playmill.versions.manifest import Manifest, StoredFile

Opener = Callable[[str, int], Any]
"""A function that opens a file, given its path and the size in bytes that it should have."""
_shared_cache: weakref.WeakValueDictionary[None, Any] = weakref.WeakValueDictionary()
"""Holds the cache of open files that all datasets share. The reference is weak, so they close with the last dataset."""


class VersionFiles:
    """Opens some files of a version by their index in `files`, and remembers which blocks matched their checksums.

    In a version with no block checksums, each whole file counts as one block.
    """

    def __init__(self, version: Path, manifest: Manifest, files: Sequence[StoredFile]) -> None:
        self.paths = [f"{version}{os.sep}{file.file}" for file in files]
        self.listed = files
        self._cache = _shared_cache.setdefault(None, lru_cache(most_maps())(_open))
        self._cache.cache_clear()  # A file may have been cut short and repaired, and reading its old map would crash.
        by_checksum = read_block_checksums(version, manifest)
        digests = [by_checksum.get(file.xxh3_128) or bytes.fromhex(file.xxh3_128) for file in files]
        self._block_bytes = BLOCK_BYTES if by_checksum else max(file.bytes for file in files)
        self._digests = b"".join(digests)
        self._first_blocks = starts_of([len(each) // DIGEST_BYTES for each in digests])
        self._is_sound = _shared_zeros(self._first_blocks[-1], bool)
        self._stamps = _shared_zeros(len(files), np.int64)
        self._sample_marks: list[Array] = []
        self.is_file_sound = _shared_zeros(len(files), bool)
        """Whether every block of each file has matched its checksum."""

    def open(self, file: int, opener: Opener) -> Any:
        """Returns `opener`'s result for the file with this index, from a shared cache if the file is still open."""
        return self._cache(self.paths[file], self.listed[file].bytes, opener)

    def new_sample_marks(self, samples: int) -> Array:
        """Returns a new array of flags, all false, in which `check_samples` records the samples that it has checked.

        `forget_changed_files` clears the flags when it finds that a file has changed.
        """
        self._sample_marks.append(_shared_zeros(samples, bool))
        return self._sample_marks[-1]

    def require_sound(self, ranges: ByteRanges, content_of: Callable[[int], Array]) -> None:
        """Raises `DamagedFileError` unless the blocks that hold these byte ranges match their checksums.

        A block that has matched before is skipped. `content_of` takes a file's index, and must return the same bytes
        that will be served.
        """
        files, starts, sizes = ranges
        firsts = starts // self._block_bytes
        which, steps = numbered((starts + sizes - 1) // self._block_bytes - firsts + 1)
        blocks = (self._first_blocks[files] + firsts)[which] + steps
        blocks = np.unique(blocks[~self._is_sound[blocks]])
        owners = np.searchsorted(self._first_blocks, blocks, side="right") - 1
        by_file: dict[int, list[int]] = {}
        for file, block in zip(owners.tolist(), blocks.tolist(), strict=True):
            by_file.setdefault(file, []).append(block)
        for file, own in by_file.items():
            self._check_blocks(file, own, content_of(file))

    def forget_changed_files(self) -> None:
        """Finds the files that have changed on disk since they were checked, and has them opened and checked again."""
        opened = np.flatnonzero(self._stamps)
        stamps = zip(opened.tolist(), self._stamps[opened].tolist(), strict=True)
        changed = [file for file, stamp in stamps if stamp != _stamp(self.paths[file])]
        for file in changed:
            self._is_sound[self._blocks_of(file)] = self.is_file_sound[file] = self._stamps[file] = 0
        if changed:
            for marks in self._sample_marks:
                marks[:] = False
            self._cache.cache_clear()

    def _blocks_of(self, file: int) -> slice:
        return slice(self._first_blocks[file], self._first_blocks[file + 1])

    def _check_blocks(self, file: int, blocks: list[int], content: Array) -> None:
        path, size = self.paths[file], self._block_bytes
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
                self._cache.cache_clear()  # The file may be repaired, and must then be opened anew.
                raise DamagedFileError(path)
            self._is_sound[block] = True
        if self._is_sound[self._blocks_of(file)].all():
            self.is_file_sound[file] = True


def check_samples(marks: Array, positions: Array, check: Callable[[Array], None]) -> None:
    """Calls `check` on the `positions` whose flag in `marks` is still false, and then sets those flags.

    `check` must verify all of those samples' bytes. If it finds damage it is tried once more, and may then raise.
    """
    is_checked = marks[positions]
    if is_checked.all():
        return
    unchecked = positions[~is_checked]
    try:
        check(unchecked)
    except DamagedFileError:
        # Datasets share their open files, so these bytes may be from before a repair. Now the files are read anew.
        check(unchecked)
    marks[unchecked] = True


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turns an error in the block into a `MissingFileError` for `path`, if it means a missing or truncated file."""
    try:
        yield
    except (OSError, ValueError, EOFError) as error:
        if getattr(error, "errno", None) not in (None, errno.ENOENT):
            raise
        raise MissingFileError(path) from None


def _open(path: str, size: int, opener: Opener) -> Any:
    with reading(path):
        return opener(path, size)


def _stamp(path: str) -> int:
    """Returns a number, never 0, that changes when the file is written or replaced."""
    try:
        status = os.stat(path)  # noqa: PTH116  A Path would take longer than the call, for each of 20,000 files.
    except FileNotFoundError:
        return -1
    return hash((status.st_ino, status.st_size, status.st_mtime_ns)) | 1


def _shared_zeros(count: int, dtype: type) -> Array:
    """Returns an array of zeros in memory that forked children share.

    So what one DataLoader worker has checked is not checked again by the next epoch's new workers.
    """
    return np.frombuffer(mmap.mmap(-1, max(1, count * np.dtype(dtype).itemsize)), dtype, count)

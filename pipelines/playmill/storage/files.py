"""Puts files in place safely, takes their checksums as they are written or read, and reads small ones."""

import hashlib
import io
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

import numpy as np
import pydantic
import xxhash

from playmill.model.errors import DamagedFileError
from playmill.runtime.progress import Advance
from playmill.storage import page_cache
from playmill.storage.seals import unseal

_WINDOWS_PATIENCE_SECONDS = (0.02, 0.1, 0.5, 1)
_SMALL_FILE_BYTES = 1 << 16
Shape = TypeVar("Shape")
BLOCK_BYTES = 256 << 10
DIGEST_BYTES = 16
_READ_BYTES = 1 << 20
_WRITE_OUT_EVERY_BYTES = 16 << 20


def put_in_place(staged: Path, destination: Path, *, sync: bool = True) -> None:
    """Renames a file or folder to `destination`, after syncing it so that it is whole even if the power fails.

    A cache that is checked before each use need not wait for the disk, and passes `sync=False`.
    """
    for path in [*staged.rglob("*"), staged] if sync else ():
        _sync(path)
    destination.parent.mkdir(parents=True, exist_ok=True)
    for patience in _WINDOWS_PATIENCE_SECONDS if os.name == "nt" else ():
        with suppress(PermissionError):  # Windows refuses while another process, such as the sensor, reads the file.
            staged.replace(destination)
            return
        time.sleep(patience)
    staged.replace(destination)
    if sync:
        _sync(destination.parent)


def link_or_copy(source: Path, destination: Path) -> None:
    try:
        destination.hardlink_to(source)
    except OSError:  # exFAT and some network drives have no hard links.
        shutil.copyfile(source, destination)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return str(hashlib.file_digest(file, cast(Any, xxhash.xxh3_128)).hexdigest())


def _sync(path: Path) -> None:
    windows = os.name == "nt"
    if windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_json(path: Path, shape: type[Shape]) -> Shape:
    """Reads one of the store's JSON files as the type `shape`, and checks its checksum if it has one.

    A missing file is read as `{}`. A damaged one raises `DamagedFileError`.
    """
    try:
        content = unseal(path.read_bytes()) if path.exists() else b"{}"
        return cast(Shape, _parser(cast(Any, shape)).validate_json(content))
    except ValueError:
        raise DamagedFileError(path, "bring back a copy, or delete it to forget what it held") from None


@cache
def _parser(shape: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(shape)


def read_cache(path: Path | str, parse: Callable[[bytes], Shape]) -> Shape | None:
    """Reads a sealed JSON file that can be made again. Returns None if it is missing, unsealed or damaged."""
    try:
        return parse(unseal(read_file(path), required=True))
    except (FileNotFoundError, ValueError):
        return None


def read_file(path: Path | str) -> bytes:
    """Reads a file with fewer system calls than `Path.read_bytes`, which counts for thousands of small files."""
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        content = os.read(descriptor, _SMALL_FILE_BYTES)
        if len(content) < _SMALL_FILE_BYTES:
            return content
        os.lseek(descriptor, 0, os.SEEK_SET)
        return io.FileIO(descriptor, closefd=False).readall()
    finally:
        os.close(descriptor)


class Hasher:
    """Takes the checksum of the bytes given to `write`, and also writes them to `file` if there is one.

    With `in_blocks` it also hashes each block of `BLOCK_BYTES`, so that a reader can check a part of the file. With
    `stays_cached=False` it drops the written pages from the OS's page cache, to leave room for other files.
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
    """Reads a whole file, and returns the `Hasher` that has its checksums. `advance` is told of the bytes read."""
    hasher = Hasher(in_blocks=in_blocks)
    with path.open("rb", buffering=0) as file:
        while piece := file.read(_READ_BYTES):
            hasher.write(piece)
            advance(len(piece))
    return hasher

"""Puts files in place safely, takes their checksums, and reads small ones."""

import hashlib
import io
import os
import shutil
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import pydantic
import xxhash

from playmill.model.errors import DamagedFileError
from playmill.storage.seals import unseal

_WINDOWS_PATIENCE_SECONDS = (0.02, 0.1, 0.5, 1)
_SMALL_FILE_BYTES = 1 << 16
Shape = TypeVar("Shape")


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
    """Reads one of the store's JSON files. A missing file counts as empty, but a damaged one raises."""
    try:
        content = unseal(path.read_bytes()) if path.exists() else b"{}"
        return cast(Shape, _parser(cast(Any, shape)).validate_json(content))
    except ValueError:
        raise DamagedFileError(path, "bring back a copy, or delete it to forget what it held") from None


@cache
def _parser(shape: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(shape)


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

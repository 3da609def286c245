"""Tells the operating system which parts of files to keep in memory. Without `posix_fadvise`, nothing happens."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

_LARGE_ROW_BYTES = 64 << 10


def release(file: IO[Any], start: int, stop: int) -> None:
    """Asks the OS to drop a byte range of a file from its page cache. Unsaved pages only start going to the disk."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), start, stop - start, os.POSIX_FADV_DONTNEED)


def is_worth_asking(row_bytes: int) -> bool:
    return hasattr(os, "posix_fadvise") and row_bytes >= _LARGE_ROW_BYTES


def ask_ahead(path: Path, ranges: Iterable[tuple[int, int]]) -> None:
    """Asks the OS to start reading each (start, size) range of a file, which is quicker than faulting its pages in."""
    with path.open("rb", buffering=0) as file:
        for start, size in ranges:
            os.posix_fadvise(file.fileno(), start, size, os.POSIX_FADV_WILLNEED)

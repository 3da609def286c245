"""Tells the operating system which parts of files to keep in memory. Without `posix_fadvise`, nothing happens."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

_LARGE_ROW_BYTES = 64 << 10


def release(file: IO[Any], start: int, stop: int) -> None:
    """Starts to write the unsaved pages of that range to the disk, and drops its saved pages from the cache."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), start, stop - start, os.POSIX_FADV_DONTNEED)


def is_worth_asking(row_bytes: int) -> bool:
    return hasattr(os, "posix_fadvise") and row_bytes >= _LARGE_ROW_BYTES


def ask_ahead(path: Path, ranges: Iterable[tuple[int, int]]) -> None:
    """Starts to read every (start, size) range at once. A map alone would fault them in a few pages at a time."""
    with path.open("rb", buffering=0) as file:
        for start, size in ranges:
            os.posix_fadvise(file.fileno(), start, size, os.POSIX_FADV_WILLNEED)

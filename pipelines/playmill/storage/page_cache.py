"""Hints to the kernel about what is worth keeping in memory. Where it takes none, they do nothing."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

_LARGE_ROW_BYTES = 64 << 10


def release(file: IO[Any]) -> None:
    """Start writing out what is unwritten, and drop the rest from the cache."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def start_writing(file: IO[Any], start: int, stop: int) -> None:
    """For bytes that were only just written. They stay cached, since Linux drops no page that is unsaved."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), start, stop - start, os.POSIX_FADV_DONTNEED)


def is_worth_asking(row_bytes: int) -> bool:
    return hasattr(os, "posix_fadvise") and row_bytes >= _LARGE_ROW_BYTES


def ask_ahead(path: Path, ranges: Iterable[tuple[int, int]]) -> None:
    """Have each start and size read, side by side, where a map would fault them in a few pages at a time."""
    with path.open("rb", buffering=0) as file:
        for start, size in ranges:
            os.posix_fadvise(file.fileno(), start, size, os.POSIX_FADV_WILLNEED)

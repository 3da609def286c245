"""Hints to the kernel about what is worth keeping in memory. Where it takes none, they do nothing."""

import os
from typing import IO, Any


def release(file: IO[Any]) -> None:
    """Start writing out what is unwritten, and drop the rest from the cache."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def ask_ahead(file: IO[Any], start: int, length: int) -> None:
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), start, length, os.POSIX_FADV_WILLNEED)

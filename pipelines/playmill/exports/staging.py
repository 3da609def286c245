"""The hidden folders in which exports are written, beside their destination.

Each has a lock file, which the system frees however the process ends. That tells a killed export from a running one.
"""

import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

_PREFIX, _LOCK = ".playmill-export-", ".lock"
_SECONDS_TO_START = 60


@contextmanager
def staging_in(parent: Path) -> Iterator[Path]:
    """Yields a new folder, and afterwards removes it unless it was moved away."""
    folder = parent / f"{_PREFIX}{uuid.uuid4().hex}"
    lock = folder.with_suffix(_LOCK)
    try:
        with filelock.FileLock(lock):
            folder.mkdir()
            yield folder
    finally:
        _remove(folder)


def clear_abandoned(parent: Path) -> None:
    """Removes what killed exports left in a folder."""
    for lock in list(parent.glob(f"{_PREFIX}*{_LOCK}")):
        folder = lock.with_suffix("")
        with suppress(OSError):  # A lock that is held raises one too, as does another user's.
            # A new lock file with no folder may be that of an export which is just about to lock it.
            if folder.exists() or time.time() - lock.stat().st_mtime > _SECONDS_TO_START:
                with filelock.FileLock(lock, timeout=0):
                    pass
                _remove(folder)


def _remove(folder: Path) -> None:
    """The lock file goes last, since the next export finds leftovers by it."""
    shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():
        with suppress(OSError):
            folder.with_suffix(_LOCK).unlink()

"""Marks a folder as in use by a living process, with lock files that the system frees however the process ends.

Open datasets, Dagster's runs and unfinished exports all use this, so that what a killed process left can be cleared.
"""

import os
import sys
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock


class Hold:
    """A claim that shows other processes that something is in use: a new, locked file in `folder`.

    Its name starts with `prefix`. The lock ends when this object is released or garbage-collected, both here and in
    every forked child.
    """

    def __init__(self, folder: Path, prefix: str = "") -> None:
        self.name = f"{prefix}{uuid.uuid4().hex}.held"
        with _gate(folder):
            if sys.platform == "win32":
                lock = filelock.FileLock(folder / self.name, thread_local=False)
                lock.acquire()
                self.release = weakref.finalize(self, lock.release)
            else:
                import fcntl

                # filelock's release would unlock the file for a forked child too. Closing it affects only this process.
                descriptor = os.open(folder / self.name, os.O_RDWR | os.O_CREAT, 0o666)
                self.release = weakref.finalize(self, os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)


def held_names(folder: Path) -> set[str]:
    """Returns the file name of each live `Hold` in the folder, and deletes the files of those that have ended."""
    with none_new(folder) as names:
        return names


@contextmanager
def none_new(folder: Path) -> Iterator[set[str]]:
    """Yields the file names of the folder's live `Hold`s, and makes any new `Hold` wait until the block ends.

    It deletes the files of holds that have ended.
    """
    with _gate(folder):
        yield {path.name for path in folder.glob("*.held") if _is_held(path)}


def _gate(folder: Path) -> filelock.BaseFileLock:
    """Returns the lock for creating or listing holds. Without it, a new file that is not yet locked would look dead."""
    return filelock.FileLock(folder / "gate.lock")


def _is_held(path: Path) -> bool:
    try:
        with filelock.FileLock(path, timeout=0):
            pass
    except filelock.Timeout:
        return True
    path.unlink(missing_ok=True)
    return False

"""Lock files that say "a living process is using this". The system frees them however the process ends."""

import os
import sys
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock


class Hold:
    """Held for as long as this is kept, here or in a forked child."""

    def __init__(self, folder: Path, prefix: str = "") -> None:
        self.name = f"{prefix}{uuid.uuid4().hex}.held"
        with _gate(folder):
            if sys.platform == "win32":
                self._lock = filelock.FileLock(folder / self.name, thread_local=False)
                self._lock.acquire()
            else:
                import fcntl

                # filelock would unlock it for parent and child alike. Only closed, it lasts until both have let go.
                descriptor = os.open(folder / self.name, os.O_RDWR | os.O_CREAT, 0o666)
                weakref.finalize(self, os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)


def held_names(folder: Path) -> set[str]:
    with none_new(folder) as names:
        return names


@contextmanager
def none_new(folder: Path) -> Iterator[set[str]]:
    """The names that are held, and no more until the block ends. Files that nobody holds are cleared away."""
    with _gate(folder):
        yield {path.name for path in folder.glob("*.held") if _is_held(path)}


def _gate(folder: Path) -> filelock.BaseFileLock:
    """Between being made and being locked, a file would look abandoned."""
    return filelock.FileLock(folder / "gate.lock")


def _is_held(path: Path) -> bool:
    try:
        with filelock.FileLock(path, timeout=0):
            pass
    except filelock.Timeout:
        return True
    path.unlink(missing_ok=True)
    return False

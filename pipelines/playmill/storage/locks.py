"""Lock files that say "a living process is using this". The system frees them however the process ends."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock


def hold(folder: Path, prefix: str = "") -> filelock.BaseFileLock:
    """Held for as long as the result is kept."""
    lock = filelock.FileLock(folder / f"{prefix}{uuid.uuid4().hex}.held", thread_local=False)
    with _gate(folder):
        lock.acquire()
    return lock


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

"""Gives each export a hidden work folder beside its destination, and removes the folders of killed exports."""

import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from playmill.storage import locks

_PREFIX, _FILES = ".playmill-export-", "files"
_SECONDS_TO_START = 60


@contextmanager
def staging_in(parent: Path) -> Iterator[Path]:
    """Yields a new folder, and afterwards removes it unless it was moved away."""
    work = parent / f"{_PREFIX}{uuid.uuid4().hex}"
    with ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, work, ignore_errors=True)
        hold = locks.Hold(work)
        cleanup.callback(hold.release)
        (work / _FILES).mkdir()
        yield work / _FILES


def clear_abandoned(parent: Path) -> None:
    """Removes the work folders that no living export holds."""
    for work in list(parent.glob(f"{_PREFIX}*/")):
        with suppress(OSError):  # The folder may be another user's.
            # An export takes its hold just after making the work folder, and before making the folder for its files.
            has_started = (work / _FILES).exists() or time.time() - work.stat().st_mtime > _SECONDS_TO_START
            if has_started and not locks.held_names(work):
                shutil.rmtree(work)

"""Describes what a build needs of each Dask worker. The build imports this module even where Dask is absent."""

from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Protocol

import xxhash

INSTALL = "install this machine's playmill there, and restart it"
RUN_AS_OWNER = "run it as the store's owner"
ANSWER_FILE = "seen"
_PACKAGE = Path(__file__).parents[2]


class Needs(Protocol):
    """The code and the folders that a worker must share with the build. It is pickled, and checked on the worker."""

    @property
    def store(self) -> Path: ...

    @property
    def meeting_place(self) -> Path:
        """A new folder in the store. Each worker writes `ANSWER_FILE` into a subfolder, to prove that it sees it."""

    def first_unmet(self, answer: str | None = None) -> str | None:
        """Checks this worker. Returns its first fault and the remedy, worded to follow "The Dask worker NAME"."""

    def without_recording(self) -> "Needs": ...


@cache
def running_playmill() -> str:
    """Names the playmill that this process runs: its version, and a hash of its source, since clones share a version.

    The first answer is cached, so that a worker which was not restarted after an upgrade still reports its old code.
    """
    digest = xxhash.xxh3_64()
    for file in sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.rglob("*.cu")]):
        digest.update(file.read_text(encoding="utf-8").encode())
    return f"{version('playmill')} ({digest.hexdigest()[:8]})"


def other_playmill(theirs: str, ours: str) -> str:
    return f"has playmill {theirs}, and this machine has {ours}: {INSTALL}"

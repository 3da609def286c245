"""What the cluster is told of a run's needs, and which playmill a process runs. This imports no Dask."""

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
    @property
    def store(self) -> Path: ...

    @property
    def meeting_place(self) -> Path:
        """A new folder in the store, where each worker leaves `ANSWER_FILE` in a folder of its own."""

    def first_unmet(self, answer: str | None = None) -> str | None:
        """Run on a worker: what it lacks, and the remedy, as the rest of a sentence."""

    def without_recording(self) -> "Needs": ...


@cache
def running_playmill() -> str:
    """The version, and a hash of the source, since two clones share a version.

    It is kept from the first call, so that a worker which was not restarted after an upgrade is seen to be old.
    """
    digest = xxhash.xxh3_64()
    for file in sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.rglob("*.cu")]):
        digest.update(file.read_text(encoding="utf-8").encode())
    return f"{version('playmill')} ({digest.hexdigest()[:8]})"


def other_playmill(theirs: str, ours: str) -> str:
    return f"has playmill {theirs}, and this machine has {ours}: {INSTALL}"

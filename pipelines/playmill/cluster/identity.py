"""Which playmill a process runs."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

import xxhash

_PACKAGE = Path(__file__).parent.parent


@cache
def running_playmill() -> str:
    """The version, and a hash of the source, since two clones share a version.

    It is kept from the first call, so that a worker which was not restarted after an upgrade is seen to be old.
    """
    digest = xxhash.xxh3_64()
    for file in sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.rglob("*.cu")]):
        digest.update(file.read_text(encoding="utf-8").encode())
    return f"{version('playmill')} ({digest.hexdigest()[:8]})"

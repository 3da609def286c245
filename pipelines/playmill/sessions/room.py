"""Refuses to start reading recordings whose sessions will not fit on the disk."""

import shutil
from collections.abc import Sequence
from contextlib import suppress

from playmill.captures.scan import Capture
from playmill.errors import PlaymillError, readable_size
from playmill.formats.reader import Source
from playmill.formats.registry import reader_for
from playmill.settings import Settings
from playmill.store import Store


def require_room(store: Store, settings: Settings, captures: Sequence[Capture]) -> None:
    needed, free = sum(_session_bytes(capture, settings) for capture in captures), shutil.disk_usage(store.root).free
    if needed > free:
        raise PlaymillError(
            f"Reading {len(captures):,} new recordings needs about {readable_size(needed)}, and the disk of "
            f"{store.root} has {readable_size(free)}: free some with `playmill gc`, move the store, "
            "or take fewer days with include."
        )


def _session_bytes(capture: Capture, settings: Settings) -> float:
    source = Source(capture.location, settings, [capture.location / name for name in capture.parts])
    with suppress(Exception):  # Reading it will say what is wrong.
        if reader := reader_for(source):
            inflated = 0 if source.archive.cut else sum(member.size for member in source.members.values())
            return (inflated or capture.stamp.size) * reader.kept_share
    return 0

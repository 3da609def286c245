"""Refuses to start reading recordings whose sessions will not fit on the disk."""

import shutil
from collections.abc import Sequence
from contextlib import suppress

from rich.filesize import decimal

from playmill.captures.scan import Capture
from playmill.config.settings import Settings
from playmill.formats.reader import Source
from playmill.formats.registry import reader_for
from playmill.model.errors import PlaymillError
from playmill.sessions.reading import identify
from playmill.sessions.session import has_session, session_name
from playmill.storage.store import Store


def require_room(store: Store, settings: Settings, captures: Sequence[Capture]) -> None:
    sources = [Source(each.location, settings, each.files) for each in captures]
    needed, free = sum(map(_session_bytes, sources)), shutil.disk_usage(store.root).free
    if needed > free:  # Only hashing tells which files were merely moved or touched, and need no room.
        needed = sum(_session_bytes(source) for source in sources if not _is_known(store, source))
    if needed > free:
        raise PlaymillError(
            f"Reading the new recordings ({len(captures):,}) needs about {decimal(needed)}, and the disk of "
            f"{store.root} has {decimal(free)}: free some with `playmill gc --all`, move the store, "
            "or take fewer days with include."
        )


def _is_known(store: Store, source: Source) -> bool:
    with suppress(OSError):
        return has_session(store, session_name(identify(source), source.settings))
    return False


def _session_bytes(source: Source) -> int:
    with suppress(Exception):  # Reading it will say what is wrong.
        if reader := reader_for(source):
            inflated = 0 if source.archive.cut else sum(member.size for member in source.members.values())
            return int((inflated or source.size) * reader.kept_share)
    return 0

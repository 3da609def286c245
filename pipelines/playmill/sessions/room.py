"""Refuses to read recordings whose sessions would not fit on the disk."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from rich.filesize import decimal

from playmill.captures.scan import Capture
from playmill.config.settings import CompactSettings
from playmill.config.stages import Encoding, ReadSettings
from playmill.formats.reader import Source
from playmill.formats.registry import reader_for
from playmill.model.errors import MissingPackageError, PlaymillError
from playmill.sessions.ingest import marked, marker_of
from playmill.sessions.reading import identify, read_with_its_reader
from playmill.sessions.session import SessionNames
from playmill.sessions.sink import TrialSink
from playmill.storage.store import Store

_RECORDINGS_TO_TRY = 3
_WORTH_OFFERING = 0.9
_SMALLER = {
    "storage=compact": Encoding(storage="compact"),
    "storage=compact with compact.quality=90": Encoding(storage="compact", compact=CompactSettings(quality=90)),
}


def require_room(store: Store, names: SessionNames, captures: Sequence[Capture], settings: ReadSettings) -> None:
    """Raises if the sessions of `captures` would not fit on the store's disk.

    If they would not fit uncompressed, it reads the starts of a few recordings to see how well they compress.
    """

    def has_session_already(source: Source) -> bool:
        with suppress(OSError, MissingPackageError):
            return names.look_up(store, identify(source), source.path) is not None
        return False

    free, sources = free_bytes(store), {each: Source(each.files, settings) for each in captures}
    if sum(map(_plain_bytes, sources.values())) <= free:
        return
    # Only hashing tells which files were merely moved or touched, and need no room.
    new = {marker_of(store, each): source for each, source in sources.items() if not has_session_already(source)}
    plain = sum(map(_plain_bytes, new.values()))
    if plain <= free or (needed := int(plain * _kept_share(new, settings))) <= free:
        return
    sizes = {setting: int(plain * _kept_share(new, encoding)) for setting, encoding in _SMALLER.items()}
    raise no_room(
        store,
        f"Reading the new recordings ({len(sources):,}) needs about {decimal(needed)}",
        [f"{name} needs about {decimal(size)}" for name, size in sizes.items() if size < _WORTH_OFFERING * needed],
        "free some with `playmill gc --all`, move the store, or take fewer days with include",
    )


def free_bytes(store: Store) -> int:
    return shutil.disk_usage(store.root).free


def no_room(store: Store, need: str, ways_out: Sequence[str], last_resort: str) -> PlaymillError:
    """Returns the error for work that would not fit on the disk. `need` opens its message, and the remedies end it."""
    ways = "; ".join([*ways_out, f"or {last_resort}"]) if ways_out else last_resort
    return PlaymillError(f"{need}, and the disk of {store.root} has {decimal(free_bytes(store))}: {ways}.")


def _kept_share(by_marker: Mapping[Path, Source], encoding: Encoding) -> float:
    """Estimates the ratio of stored size to recorded size under `encoding`, from the starts of a few recordings.

    `by_marker` has each recording under the path of its crash marker (see `ingest.py`). A recording whose marker exists
    is skipped, and a crash here leaves the marker too.
    """
    safe = [marker for marker in by_marker if not marker.exists()]
    plain = written = 0
    for marker in safe[:: 1 + len(safe) // _RECORDINGS_TO_TRY]:
        sink = TrialSink(by_marker[marker].limits, encoding)
        with suppress(Exception), marked(marker):  # The sink has had enough, or reading it will say what is wrong.
            read_with_its_reader(by_marker[marker], sink)
        plain, written = plain + sink.plain_bytes, written + sink.written_bytes
    return written / plain if plain else 1


def _plain_bytes(source: Source) -> int:
    """Estimates the size of a recording's session with no compression."""
    with suppress(Exception):  # Reading it will say what is wrong.
        if (part := source.files.part) and part.session_bytes:
            return part.session_bytes
        if reader := reader_for(source):
            inflated = 0 if source.is_cut else sum(member.size for member in source.members.values())
            return int((inflated or source.size) * reader.kept_share)
    return 0

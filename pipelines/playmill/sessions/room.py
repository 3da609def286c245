"""Refuses to read recordings whose sessions would not fit on the disk."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from rich.filesize import decimal

from playmill.captures.scan import Capture
from playmill.config.settings import CompactSettings, VideoSettings
from playmill.config.stages import Encoding, ReadSettings
from playmill.formats.reader import Source
from playmill.model.errors import MissingPackageError, PlaymillError
from playmill.sessions.forecast import cost_of, plain_bytes, videos_of
from playmill.sessions.ingest import marked, marker_of
from playmill.sessions.reading import identify
from playmill.sessions.session import SessionNames
from playmill.storage.store import Store

_WORTH_OFFERING = 0.9
_SMALLER = {
    "storage=compact": Encoding(storage="compact"),
    "storage=compact with compact.quality=90": Encoding(storage="compact", compact=CompactSettings(quality=90)),
    "storage=video": Encoding(storage="video"),
}
_SMALLER_FOR_VIDEO = {
    "storage=video with video.size=[128,224]": Encoding(storage="video", video=VideoSettings(size=(128, 224)))
}


def require_room(store: Store, names: SessionNames, captures: Sequence[Capture], settings: ReadSettings) -> list[int]:
    """Raises if the sessions of `captures` would not fit on the store's disk. Returns each one's uncompressed size.

    If they would not fit uncompressed, it reads a little of a few recordings to see how well they compress.
    """

    def has_session_already(source: Source) -> bool:
        with suppress(OSError, MissingPackageError):
            return names.look_up(store, identify(source), source.path) is not None
        return False

    free, sources = free_bytes(store), {marker_of(store, each): Source(each.files, settings) for each in captures}
    plain_sizes = {marker: _plain_bytes(source, marker) for marker, source in sources.items()}
    if sum(plain_sizes.values()) <= free or sum(plain_sizes.values()) * _kept_share(sources, settings) <= free:
        return list(plain_sizes.values())
    # Only hashing tells which files were merely moved or touched, and need no room.
    new = {marker: source for marker, source in sources.items() if not has_session_already(source)}
    plain = sum(plain_sizes[marker] for marker in new)
    if (needed := int(plain * _kept_share(new, settings))) <= free:
        return list(plain_sizes.values())
    smaller = _SMALLER | (_SMALLER_FOR_VIDEO if any(map(videos_of, new.values())) else {})
    sizes = {setting: int(plain * _kept_share(new, encoding)) for setting, encoding in smaller.items()}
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
    """Estimates the ratio of stored size to recorded size under `encoding`.

    `by_marker` has each recording under the path of its crash marker (see `ingest.py`). A recording whose marker exists
    is skipped, and a crash here leaves the marker too.
    """
    safe = {source: marker for marker, source in by_marker.items() if not marker.exists()}
    return cost_of(list(safe), encoding, lambda source: marked(safe[source])).bytes


def _plain_bytes(source: Source, marker: Path) -> int:
    """Calls `plain_bytes`, and minds the recording's crash `marker` if that has to open a video."""
    if not videos_of(source):
        return plain_bytes(source)
    if marker.exists():
        return 0
    with marked(marker):
        return plain_bytes(source)

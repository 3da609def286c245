"""Refuses to read recordings whose sessions would not fit on the disk."""

import shutil
from collections.abc import Sequence
from contextlib import suppress

from rich.filesize import decimal

from playmill.config.settings import CompactSettings
from playmill.config.stages import Encoding
from playmill.formats.reader import Source
from playmill.formats.registry import reader_for
from playmill.model.errors import MissingPackageError, PlaymillError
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


def require_room(store: Store, names: SessionNames, sources: Sequence[Source]) -> None:
    """Each step of the estimate costs more than the one before, and is taken only if that did not fit."""

    def has_session_already(source: Source) -> bool:
        with suppress(OSError, MissingPackageError):
            return names.look_up(store, identify(source), source.path) is not None
        return False

    free = shutil.disk_usage(store.root).free
    if sum(map(plain_bytes, sources)) <= free:
        return
    # Only hashing tells which files were merely moved or touched, and need no room.
    new = [source for source in sources if not has_session_already(source)]
    if sum(map(plain_bytes, new)) <= free or (needed := session_bytes(new, new[0].settings)) <= free:
        return
    sizes = {setting: session_bytes(new, encoding) for setting, encoding in _SMALLER.items()}
    ways = [f"{name} needs about {decimal(size)}; " for name, size in sizes.items() if size < _WORTH_OFFERING * needed]
    raise PlaymillError(
        f"Reading the new recordings ({len(sources):,}) needs about {decimal(needed)}, and the disk of "
        f"{store.root} has {decimal(free)}: {''.join(ways)}{'or ' * bool(ways)}free some with `playmill gc --all`, "
        "move the store, or take fewer days with include."
    )


def session_bytes(sources: Sequence[Source], encoding: Encoding) -> int:
    """Going by how the starts of a few of them pack."""
    tried = sources[:: -(-len(sources) // _RECORDINGS_TO_TRY)]
    plain, written = map(sum, zip(*(_trial(source, encoding) for source in tried), strict=True))
    return int(sum(map(plain_bytes, sources)) * (written / plain if plain else 1))


def plain_bytes(source: Source) -> int:
    """Roughly, of its session with no compression."""
    with suppress(Exception):  # Reading it will say what is wrong.
        if source.part and source.part.session_bytes:
            return source.part.session_bytes
        if reader := reader_for(source):
            inflated = 0 if source.is_cut else sum(member.size for member in source.members.values())
            return int((inflated or source.size) * reader.kept_share)
    return 0


def _trial(source: Source, encoding: Encoding) -> tuple[int, int]:
    sink = TrialSink(source.limits, encoding)
    with suppress(Exception):  # The sink has had enough, or else reading it will say what is wrong.
        read_with_its_reader(source, sink)
    return sink.plain_bytes, sink.written_bytes

"""Goes on using the sessions that format 1 wrote. Shards are named after them, so each keeps its name."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from playmill.config.stages import ReadSettings
from playmill.formats.registry import readers
from playmill.model.errors import PlaymillError
from playmill.model.names import FRAMES
from playmill.model.schema import Stream
from playmill.runtime.progress import Advance, Progress
from playmill.runtime.threads import results_of
from playmill.runtime.workers import Workers
from playmill.sessions.session import LAYOUT, SUMMARY, THUMBNAILS, Session, find_session, require_sound, write_rows
from playmill.sessions.thumbnails import thumbnails
from playmill.storage.files import file_hash, put_in_place
from playmill.storage.forms import PLAIN
from playmill.storage.frames import in_blocks
from playmill.storage.store import Store
from playmill.tables.columns import Array, read_columns
from playmill.tables.hashing import row_hashes

_INDEX = "index.parquet"
_REVISIONS = {"tedd": 1, "tedd-jpeg": 2, "pygta5": 1, "alphacats": 1, "ml-agents": 2}
"""Those of its readers that took no setting."""


def serving_session(store: Store, name: str, settings: ReadSettings, *, can_be_read: bool) -> Session | None:
    """A recording's last session, if format 1 named it after limits or a reader that are no reason to replace it."""
    session = None
    with suppress(PlaymillError):
        session = find_session(store, name)
    if not isinstance(session, Session) or _INDEX not in session.checksums or (session.damage and not settings.salvage):
        return None
    reader = readers().get(session.format)
    is_read_alike = reader and reader.revision == _REVISIONS.get(reader.name)
    is_read_alike = is_read_alike and reader and not any(getattr(settings, each) for each in reader.settings_used)
    return session if (is_read_alike and session.can_give(settings)) or not can_be_read else None


def upgrade_sessions(store: Store, sessions: Sequence[Session], workers: Workers, progress: Progress) -> list[Session]:
    """The same sessions, with the files that this release reads."""
    if not (old := [session for session in sessions if session.layout < LAYOUT]):
        return list(sessions)
    with (
        progress.task("Upgrading sessions", len(old)) as advance,
        workers.start(partial(upgrade_session, store), old, advance) as futures,
    ):
        upgraded = {session.name: session for session in results_of(futures)}
    return [upgraded.get(session.name, session) for session in sessions]


def upgrade_session(store: Store, session: Session, advance: Advance) -> Session:
    """A task. It only adds files, and replaces the summary last, so a run that dies here loses nothing."""
    if session.layout == LAYOUT:
        return session
    folder = store.sessions / session.name
    for name in session.checksums:
        require_sound(folder, session, name)
    with store.staging() as staged:
        hashes = {stream.name: _digest(folder, stream, staged, advance) for stream in session.sample_schema.inputs}
        checksums = write_rows(staged, session, read_columns(folder / _INDEX), hashes)
        checksums |= {THUMBNAILS: file_hash(staged / THUMBNAILS)} if session.sample_schema.images else {}
        for name in checksums:
            put_in_place(staged / name, folder / name)
    added = {"layout": LAYOUT, "checksums": session.checksums | checksums, "peaks": {"rows": float(session.rows)}}
    store.write_json(folder / SUMMARY, (upgraded := session.model_copy(update=added)).model_dump_json())
    advance(1)
    return upgraded


def _digest(folder: Path, stream: Stream, staged: Path, advance: Advance) -> Array:
    """The hash of each slot. The first image's thumbnails go into `staged`."""
    hashes = []
    for block in in_blocks(folder / PLAIN.file_name(stream.name), stream):
        advance(0)  # This is how a task hears that it should stop.
        hashes.append(row_hashes(block))
        if stream.name == FRAMES:
            with (staged / THUMBNAILS).open("ab") as file:
                file.write(thumbnails(block).tobytes())
    return np.concatenate(hashes)

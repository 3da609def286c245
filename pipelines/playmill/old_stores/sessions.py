"""Brings the sessions of earlier releases up to date.

Those of format 1 lack files that later formats read: the rows, the frame hashes and the thumbnails. Those of format 2
may have frames with no checksum, which a conversion left behind when it was killed or could not delete them.
"""

from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from playmill.model.errors import PlaymillError
from playmill.model.names import FRAMES
from playmill.model.schema import Stream
from playmill.runtime.progress import Advance, Progress
from playmill.runtime.threads import results_of
from playmill.runtime.workers import Workers
from playmill.sessions.frame_files import frame_files
from playmill.sessions.session import ROWS, SUMMARY, THUMBNAILS, Session, require_session, require_sound, write_rows
from playmill.sessions.thumbnails import thumbnails
from playmill.storage.files import file_hash, put_in_place
from playmill.storage.forms import PLAIN
from playmill.storage.store import Store
from playmill.tables.columns import Array, read_columns
from playmill.tables.hashing import row_hashes

_INDEX = "index.parquet"


def upgrade_sessions(store: Store, workers: Workers, progress: Progress) -> None:
    for summary in store.sessions.glob(f"*/{SUMMARY}"):
        with suppress(PlaymillError):  # It is a refusal, or `verify` names it as damaged.
            _delete_unlisted_frames(require_session(store, summary.parent.name), summary.parent)
    names = [index.parent.name for index in store.sessions.glob(f"*/{_INDEX}")]
    if names:
        with (
            progress.task("Upgrading sessions", len(names)) as advance,
            workers.start(partial(_upgrade, store), names, advance) as futures,
        ):
            results_of(futures)


def _delete_unlisted_frames(session: Session, folder: Path) -> None:
    for image in session.sample_schema.images:
        files = frame_files(folder, image, session.checksums).values()
        if any(file.checksum for file in files):
            for file in (each for each in files if not each.checksum):
                Path(file.path).unlink()


def _upgrade(store: Store, name: str, advance: Advance) -> None:
    """Adds the files that a session of format 1 lacks. The summary goes last, so a run that dies loses nothing."""
    with suppress(PlaymillError):  # `verify` names a damaged session, and its repair upgrades it.
        session, folder = require_session(store, name), store.sessions / name
        if ROWS not in session.checksums:
            _add_files(store, session, folder, advance)
    advance(1)


def _add_files(store: Store, session: Session, folder: Path, advance: Advance) -> None:
    for name in session.checksums:
        require_sound(folder, session, name)
    with store.staging() as staged:
        hashes = {stream.name: _digest(folder, stream, staged, advance) for stream in session.sample_schema.inputs}
        checksums = write_rows(staged, session, read_columns(folder / _INDEX), hashes)
        if session.sample_schema.images:
            checksums[THUMBNAILS] = file_hash(staged / THUMBNAILS)
        for name in checksums:
            put_in_place(staged / name, folder / name)
    added = {"checksums": session.checksums | checksums, "peaks": {"rows": float(session.rows)}}
    store.write_json(folder / SUMMARY, session.model_copy(update=added).model_dump_json())


def _digest(folder: Path, stream: Stream, staged: Path, advance: Advance) -> Array:
    """Returns the hash of each stored observation, and writes the first image's thumbnails into `staged`."""
    hashes = []
    for block in PLAIN.blocks(folder / PLAIN.file_name(stream.name), stream):
        advance(0)  # This is how a task hears that it should stop.
        hashes.append(row_hashes(block))
        if stream.name == FRAMES:
            with (staged / THUMBNAILS).open("ab") as file:
                file.write(thumbnails(block).tobytes())
    return np.concatenate(hashes)

"""Brings a session that format 1 wrote up to date, from its own files. It keeps its name, and loses nothing."""

from pathlib import Path

import numpy as np

from playmill.model.names import FRAMES
from playmill.model.schema import Stream
from playmill.runtime.progress import Advance
from playmill.sessions.session import LAYOUT, SUMMARY, THUMBNAILS, Session, find_session, write_rows
from playmill.sessions.thumbnails import thumbnails
from playmill.storage.frames import frames_file, open_frames, read_frames
from playmill.storage.store import Store, file_hash, put_in_place
from playmill.tables.columns import Array, read_columns
from playmill.tables.hashing import row_hashes

_INDEX = "index.parquet"
_BLOCK_BYTES = 4 << 20


def upgrade_session(store: Store, session: Session, advance: Advance) -> None:
    """The summary is replaced last, so a run that dies here leaves the session as it was."""
    folder = store.sessions / session.name
    if session.layout == LAYOUT or not isinstance(now := find_session(store, session.name), Session) or now != session:
        return
    with store.staging() as staged:
        hashes = {stream.name: _digest(folder, stream, staged, advance) for stream in session.sample_schema.inputs}
        checksums = write_rows(staged, session, read_columns(folder / _INDEX), hashes)
        checksums |= {THUMBNAILS: file_hash(staged / THUMBNAILS)} if session.sample_schema.images else {}
        for name in checksums:
            put_in_place(staged / name, folder / name)
    added = {"layout": LAYOUT, "checksums": session.checksums | checksums, "peaks": {"rows": float(session.rows)}}
    store.write_text(folder / SUMMARY, session.model_copy(update=added).model_dump_json())


def _digest(folder: Path, stream: Stream, staged: Path, advance: Advance) -> Array:
    """The hash of each slot. The first image's thumbnails go into `staged`."""
    frames, hashes = open_frames(frames_file(folder, stream.name), stream), []
    step = max(1, _BLOCK_BYTES // stream.bytes)
    for start in range(0, len(frames), step):
        advance(0)  # This is how a task hears that it should stop.
        block = read_frames(frames, np.arange(start, min(start + step, len(frames))), stream)
        hashes.append(row_hashes(block))
        if stream.name == FRAMES:
            with (staged / THUMBNAILS).open("ab") as file:
                file.write(thumbnails(block).tobytes())
    return np.concatenate(hashes)

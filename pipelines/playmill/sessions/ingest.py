"""Makes the session of one file. Doing so twice, or side by side with a copy of the file, is harmless."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from playmill.captures.catalog import Fingerprint
from playmill.captures.scan import Capture, Stamp
from playmill.columns import write_columns
from playmill.errors import BrokenFileError, RecordingError
from playmill.formats.reader import EPISODE, Source
from playmill.formats.registry import reader_for
from playmill.formats.unreadable import explain
from playmill.progress import Advance
from playmill.schema import REWARD
from playmill.sessions.pairing import tally
from playmill.sessions.session import INDEX, SUMMARY, Refusal, Session, find_session, session_name
from playmill.sessions.sink import FRAME_HASHES, SessionSink
from playmill.settings import Settings, Timing
from playmill.store import Store, file_hash, publish


class Postponed(NamedTuple):
    """A file that could not be judged this time. Nothing is remembered of it."""

    reason: str


STILL_WRITING = Postponed("it is still being written. The next run takes it.")


def ingest(store: Store, settings: Settings, capture: Capture, advance: Advance) -> Fingerprint | Postponed:
    source = Source(capture.location)
    try:
        with _progress_through(source, capture.stamp.size, advance) as on_block:
            fingerprint = _identify(source)
            if find_session(store, fingerprint):
                return fingerprint if Stamp.of(capture.location) == capture.stamp else STILL_WRITING
            with store.staging() as folder:
                outcome = _read(source, fingerprint, settings, folder, on_block)
                broken = isinstance(outcome, Refusal) and outcome.broken
                if (broken and capture.young) or Stamp.of(capture.location) != capture.stamp:
                    return STILL_WRITING
                _keep(outcome, folder, store.sessions / session_name(fingerprint))
            return fingerprint
    except OSError as error:
        if error.filename is None or Path(error.filename) != capture.location:
            raise
        return Postponed(f"it cannot be opened ({error.strerror}). The next run tries again.")


def examine(path: Path, settings: Settings, advance: Advance) -> Session | Refusal:
    """Read a file through as `ingest` would, and keep nothing."""
    source = Source(path)
    with _progress_through(source, path.stat().st_size, advance) as on_block:
        return _read(source, _identify(source), settings, None, on_block)


@contextmanager
def _progress_through(source: Source, size: int, advance: Advance) -> Iterator[Advance]:
    """Turns the inflated bytes that a sink sees into shares of the file's `size`."""
    left = size

    def on_block(block_bytes: int) -> None:
        nonlocal left
        inflated = sum(member.size for member in source.members.values()) or size
        step = min(left, block_bytes * size // inflated)
        left -= step
        advance(step)

    try:
        yield on_block
    finally:
        advance(left)


def _identify(source: Source) -> Fingerprint:
    content = file_hash(source.path)
    with suppress(RecordingError):  # `_read` meets it again, and records it.
        if reader := reader_for(source):
            return Fingerprint(content, reader.name)
    return Fingerprint(content, None)


def _read(
    source: Source, fingerprint: Fingerprint, settings: Settings, folder: Path | None, on_block: Advance
) -> Session | Refusal:
    try:
        reader = reader_for(source)
        if reader is None:
            raise explain(source)
        with SessionSink(folder, on_block) as sink:
            recording = reader.read(source, sink, settings)
    except RecordingError as error:
        return Refusal(reason=str(error), broken=isinstance(error, BrokenFileError))
    rows = recording.rows
    if folder:
        write_columns(folder / INDEX, rows)
        np.save(folder / FRAME_HASHES, sink.frame_hashes())
    return Session(
        name=session_name(fingerprint),
        content=fingerprint.content,
        format=reader.name,
        sample_schema=recording.schema,
        conventions=recording.conventions,
        rows=len(rows[EPISODE]),
        episodes=int(rows[EPISODE][-1]) + 1,
        kept=sink.kept,
        has_reward=REWARD in rows,
        tallies={timing: tally(rows, timing) for timing in get_args(Timing)},
    )


def _keep(outcome: Session | Refusal, folder: Path, destination: Path) -> None:
    if isinstance(outcome, Refusal):
        for partial in folder.iterdir():
            partial.unlink()
    (folder / SUMMARY).write_bytes(outcome.model_dump_json().encode())
    try:
        publish(folder, destination)
    except OSError:
        if not (destination / SUMMARY).exists():  # Otherwise a copy of the file got there first.
            raise

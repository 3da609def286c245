"""Makes the session of one file. Doing so twice, or side by side with a copy of the file, is harmless."""

import os
from collections.abc import Iterator
from concurrent.futures import CancelledError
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
            if known := find_session(store, fingerprint):
                return STILL_WRITING if _is_unfinished(capture, known) else fingerprint
            with store.staging() as folder:
                outcome = _read(source, fingerprint, settings, folder, on_block)
                if _is_unfinished(capture, outcome):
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


def _is_unfinished(capture: Capture, outcome: Session | Refusal) -> bool:
    broken = isinstance(outcome, Refusal) and outcome.broken
    return (broken and capture.young) or Stamp.of(capture.location) != capture.stamp


@contextmanager
def _blaming_the_file() -> Iterator[None]:
    """Whatever a reader did not foresee costs one file, not the run."""
    try:
        yield
    except (RecordingError, OSError, MemoryError, CancelledError):
        raise
    except Exception as error:
        if os.environ.get("PLAYMILL_DEBUG"):
            raise
        raise RecordingError(
            f"playmill's reader failed on it ({type(error).__name__}: {error}). Add it to exclude, "
            "or run `playmill inspect` on it with PLAYMILL_DEBUG=1 to see where."
        ) from None


def _identify(source: Source) -> Fingerprint:
    content = file_hash(source.path)
    with suppress(RecordingError), _blaming_the_file():  # `_read` meets it again, and records it.
        if reader := reader_for(source):
            return Fingerprint(content, reader.name)
    return Fingerprint(content, None)


def _read(
    source: Source, fingerprint: Fingerprint, settings: Settings, folder: Path | None, on_block: Advance
) -> Session | Refusal:
    sink = SessionSink(folder, on_block)
    try:
        with _blaming_the_file(), sink:
            reader = reader_for(source)
            if reader is None:
                raise explain(source)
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

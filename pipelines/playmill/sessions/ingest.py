"""Puts the session of one recording in the store. Doing so twice, or beside a copy of the file, is harmless."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from playmill.captures.catalog import Fingerprint
from playmill.captures.scan import Capture, Stamp
from playmill.errors import DISK_FULL
from playmill.formats.reader import Source
from playmill.progress import Advance
from playmill.sessions.reading import identify, read
from playmill.sessions.session import SUMMARY, Refusal, Session, find_session, has_session, session_name
from playmill.settings import Settings
from playmill.store import Store, put_in_place


class Postponed(NamedTuple):
    """A file that could not be judged this time. Nothing is remembered of it."""

    reason: str


STILL_WRITING = Postponed("it is still being written. The next run takes it.")


def ingest(store: Store, settings: Settings, capture: Capture, advance: Advance) -> Fingerprint | Postponed:
    source = Source(capture.location, settings, capture.files)
    try:
        with _in_bytes(capture.stamp.size, advance) as on_share:
            fingerprint = identify(source)
            name = session_name(fingerprint, settings)
            if known := find_session(store, name):
                return STILL_WRITING if _is_unfinished(capture, known) else fingerprint
            if (store.sessions / name).exists() and not has_session(store, name):
                with suppress(FileNotFoundError):  # A copy of the file is clearing it too.
                    store.discard(store.sessions / name)
            with store.staging() as folder:
                outcome = read(source, fingerprint, folder, on_share)
                if _is_unfinished(capture, outcome):
                    return STILL_WRITING
                _keep(outcome, folder, store.sessions / name)
            return fingerprint
    except OSError as error:
        in_store = error.filename and not Path(error.filename).is_relative_to(capture.location)
        if in_store or error.errno in DISK_FULL:
            raise
        return Postponed(f"it cannot be opened or read ({error.strerror}). The next run tries again.")


def examine(source: Source, advance: Advance, folder: Path | None = None) -> Session | Refusal:
    """Read a recording through as `ingest` would, and keep nothing outside `folder`."""
    with _in_bytes(source.size, advance) as on_share:
        return read(source, identify(source), folder, on_share)


@contextmanager
def _in_bytes(size: int, advance: Advance) -> Iterator[Callable[[float], None]]:
    """Turns the share that has been read into steps that add up to `size`."""
    reported = 0

    def on_share(share: float) -> None:
        nonlocal reported
        step = max(0, min(size, int(share * size)) - reported)
        reported += step
        advance(step)

    try:
        yield on_share
    finally:
        on_share(1)


def _is_unfinished(capture: Capture, outcome: Session | Refusal) -> bool:
    broken = outcome.broken if isinstance(outcome, Refusal) else bool(outcome.damage)
    return (broken and capture.young) or Stamp.of(capture.location, capture.parts) != capture.stamp


def _keep(outcome: Session | Refusal, folder: Path, destination: Path) -> None:
    if isinstance(outcome, Refusal):
        for partial in folder.iterdir():
            partial.unlink()
    (folder / SUMMARY).write_bytes(outcome.model_dump_json().encode())
    try:
        put_in_place(folder, destination)
    except OSError:
        if not (destination / SUMMARY).exists():  # Otherwise a copy of the file got there first.
            raise

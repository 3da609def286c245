"""Puts the session of one recording in the store. Doing so twice, or beside a copy of the file, is harmless."""

import pickle
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from playmill.captures.catalog import Fingerprint
from playmill.captures.scan import Capture, Stamp
from playmill.config.settings import Settings
from playmill.formats.reader import Source
from playmill.model.errors import DISK_FULL, PlaymillError
from playmill.model.records import content_name
from playmill.runtime.progress import Advance
from playmill.sessions.reading import identify, read
from playmill.sessions.session import SUMMARY, Refusal, Session, find_session, has_session, session_name
from playmill.storage.store import Store, put_in_place


class Postponed(NamedTuple):
    """A file that could not be judged this time. Nothing is remembered of it."""

    reason: str


STILL_WRITING = Postponed("it is still being written. The next run takes it.")


_DIED = Postponed("the process that read it died twice, by a crash or for lack of memory. Add it to exclude.")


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


def guarded_ingest(store: Store, settings: Settings, capture: Capture, advance: Advance) -> Fingerprint | Postponed:
    marker = store.being_read / content_name(capture.path, capture.stamp)
    if not marker.exists():
        marker.parent.mkdir(exist_ok=True)
        marker.touch()
        with suppress(MemoryError):
            try:
                return ingest(store, settings, capture, advance)
            finally:
                marker.unlink(missing_ok=True)  # A cluster may run this task twice at once.
        marker.touch()
    result = _in_a_process(store, settings, capture, advance)
    if result != _DIED:
        marker.unlink(missing_ok=True)
    return result


def _in_a_process(store: Store, settings: Settings, capture: Capture, advance: Advance) -> Fingerprint | Postponed:
    with store.staging() as folder:
        job = folder / "job.pickle"
        job.write_bytes(pickle.dumps((store, settings, capture)))
        command = [sys.executable, "-P", "-m", __name__, str(job)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None:
                    time.sleep(0.1)
                    advance(0)  # This is how a task hears that it should stop.
            finally:
                process.kill()
        result: Fingerprint | Postponed | Exception = _DIED if process.returncode else pickle.loads(job.read_bytes())
    advance(capture.stamp.size)
    if isinstance(result, Exception):
        raise result
    return result


def _main(job: Path) -> None:
    """The answer takes the job's place."""
    store, settings, capture = pickle.loads(job.read_bytes())
    try:
        job.write_bytes(pickle.dumps(ingest(store, settings, capture, lambda _: None)))
    except (OSError, PlaymillError) as error:
        job.write_bytes(pickle.dumps(error))


class Attempt(NamedTuple):
    result: Fingerprint | Postponed
    seconds: float
    host: str


def read_recording(store: Store, settings: Settings, capture: Capture, advance: Advance) -> Attempt:
    started = time.perf_counter()
    result = guarded_ingest(store, settings, capture, advance)
    return Attempt(result, time.perf_counter() - started, socket.gethostname())


def require_sound_worker(store: Store, settings: Settings, capture: Capture, attempt: Attempt) -> None:
    """A worker that has lost a mount would leave its files waiting, and the version would lack them all."""
    if isinstance(attempt.result, Fingerprint):
        if has_session(store, session_name(attempt.result, settings)):
            return
        fault = f"wrote a session that this machine does not see in {store.sessions}: check both machines' mounts"
    elif isinstance(guarded_ingest(store, settings, capture, lambda _: None), Fingerprint):
        fault = (
            f"cannot read {capture.location}, though this machine can: "
            "check that worker's mounts, its user and its memory"
        )
    else:
        return
    raise PlaymillError(f"A Dask worker on {attempt.host} {fault}, and run again to go on from here.")


if __name__ == "__main__":
    from playmill.sessions import ingest as imported

    imported._main(Path(sys.argv[1]))

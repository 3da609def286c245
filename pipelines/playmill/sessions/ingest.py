"""Reads one recording into the store, as a task that any worker can run. Running it twice is harmless.

One file that kills its reader, by a crash or by taking all the memory, must not stop every run. So a marker says that
a file is being read. If one is still there from a run that died, the file is tried in a process of its own.
"""

import os
import pickle
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from playmill.captures.inventory import LastRead
from playmill.captures.scan import Capture
from playmill.config.stages import Encoding, ReadSettings
from playmill.formats.containers.video import videos_among
from playmill.formats.containers.video_ends import find_cut
from playmill.formats.reader import Source
from playmill.model.errors import DISK_FULL, MissingPackageError, PlaymillError
from playmill.model.records import content_name
from playmill.runtime.open_files import is_open_for_writing
from playmill.runtime.progress import Advance, rescaled
from playmill.sessions.reading import identify, read
from playmill.sessions.session import SUMMARY, Refusal, Session, SessionNames, find_session, has_session
from playmill.storage.files import put_in_place
from playmill.storage.seals import seal
from playmill.storage.store import Store


class Postponed(NamedTuple):
    """Says why a recording could not be read this time. The store does not record that, so a later run tries again."""

    code: str
    reason: str


class Job(NamedTuple):
    capture: Capture
    work: int = 0
    """The amount of progress that reading it stands for."""
    threads: int = 0
    """The value of `ReadSettings.threads` for it."""


class Attempt(NamedTuple):
    """The result of one try at reading a recording, with where it ran and how long it took."""

    result: LastRead | Postponed
    seconds: float
    host: str


STILL_WRITING = Postponed("still_writing", "it is still being written. The next run takes it.")
_DIED = Postponed(
    "reader_died", "the process that read it died twice, by a crash or for lack of memory. Add it to exclude."
)


def read_recording(store: Store, settings: ReadSettings, job: Job, advance: Advance) -> Attempt:
    (capture, work, threads), started = job, time.perf_counter()
    settings = settings.model_copy(update={"threads": threads})
    result = guarded_ingest(store, settings, capture, rescaled(advance, capture.stamp.size, work))
    return Attempt(result, time.perf_counter() - started, socket.gethostname())


def guarded_ingest(store: Store, settings: ReadSettings, capture: Capture, advance: Advance) -> LastRead | Postponed:
    """Reads a recording into the store, in a subprocess if it crashed an earlier run or runs out of memory here."""
    if not (marker := marker_of(store, capture)).exists():
        with suppress(MemoryError), marked(marker):
            return ingest(store, settings, capture, advance)
        marker.touch()
    result = _in_a_process(store, settings, capture, advance)
    if result != _DIED:
        marker.unlink(missing_ok=True)
    return result


def marker_of(store: Store, capture: Capture) -> Path:
    return store.being_read / content_name(capture.path, capture.stamp)


@contextmanager
def marked(marker: Path) -> Iterator[None]:
    marker.parent.mkdir(exist_ok=True)
    marker.touch()
    try:
        yield
    finally:
        marker.unlink(missing_ok=True)  # A cluster may run a task twice at once.


def ingest(store: Store, settings: ReadSettings, capture: Capture, advance: Advance) -> LastRead | Postponed:
    source = Source(capture.files, settings)
    try:
        if _is_being_recorded(capture):
            advance(capture.stamp.size)
            return STILL_WRITING
        fingerprint = identify(source)
        names = SessionNames(settings)
        saves_in = store.partly_read / names.to_write(fingerprint, salvaged=settings.salvage)
        with store.staging() as folder:
            if found := names.look_up(store, fingerprint, capture.location):
                advance(capture.stamp.size)
            outcome = found or read(source, fingerprint, folder, advance, settings, saves_in)
            if not (is_unfinished := _is_unfinished(capture, outcome)) and not found:
                _keep(store, outcome, folder, settings)
        shutil.rmtree(saves_in, ignore_errors=True)
        if is_unfinished:
            return STILL_WRITING
        return LastRead(capture.stamp, fingerprint, outcome.name, capture.mounted)
    except MissingPackageError as error:
        return Postponed("needs_package", str(error))
    except OSError as error:
        if error.errno in DISK_FULL or Path(os.fsdecode(error.filename or "")).is_relative_to(store.root):
            raise
        return Postponed("cannot_open", f"it cannot be opened or read ({error.strerror}). The next run tries again.")


def _is_being_recorded(capture: Capture) -> bool:
    """Tells whether a recording has a video with no end yet, whose recorder still seems to run.

    A recorder holds back many seconds of video, so a file can be at rest for a while and yet be far from done.
    """
    videos = videos_among(file for _, file in capture.files.beside)
    # The episodes of a dataset share their videos, and those that are already in one are whole.
    unfinished = [] if capture.files.part else [each for each in videos if find_cut(each) is not None]
    return any(capture.recent or is_open_for_writing(each) for each in unfinished)


def _is_unfinished(capture: Capture, outcome: Session | Refusal) -> bool:
    broken = outcome.broken if isinstance(outcome, Refusal) else bool(outcome.damage)
    return (broken and capture.young) or capture.has_changed()


def _keep(store: Store, outcome: Session | Refusal, folder: Path, encoding: Encoding) -> None:
    if isinstance(outcome, Refusal):
        for unfinished in folder.iterdir():
            unfinished.unlink()
    (folder / SUMMARY).write_bytes(seal(outcome.model_dump_json()))
    destination = store.sessions / outcome.name
    # A folder of that name may have lost its summary, lack the wanted frames, or be a refusal that no longer stands.
    exists, found = destination.exists(), find_session(store, outcome.name)
    is_good = found.can_give(destination, encoding) if isinstance(found, Session) else found == outcome
    if exists and not is_good:
        with suppress(FileNotFoundError):  # The task for a copy of the recording may be clearing it too.
            store.discard(destination)
    try:
        put_in_place(folder, destination)
    except OSError:
        if not has_session(store, outcome.name):  # Otherwise the task for a copy of the recording got there first.
            raise


def _in_a_process(store: Store, settings: ReadSettings, capture: Capture, advance: Advance) -> LastRead | Postponed:
    with store.staging() as folder:
        job = folder / "job.pickle"
        job.write_bytes(pickle.dumps((store, settings, capture)))
        command = [sys.executable, "-P", "-c", f"import {__name__} as task; task.do_job()", str(job)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None:
                    time.sleep(0.1)
                    advance(0)  # This is how a task hears that it should stop.
            finally:
                process.kill()
        result: LastRead | Postponed | Exception = _DIED if process.returncode else pickle.loads(job.read_bytes())
    advance(capture.stamp.size)
    if isinstance(result, Exception):
        raise result
    return result


def do_job() -> None:
    """Reads one recording in the subprocess that `_in_a_process` starts.

    The job is in the pickle file named by `sys.argv[1]`, which is overwritten with the result or the error.
    """
    job = Path(sys.argv[1])
    store, settings, capture = pickle.loads(job.read_bytes())
    try:
        job.write_bytes(pickle.dumps(ingest(store, settings, capture, lambda _: None)))
    except (OSError, PlaymillError) as error:
        job.write_bytes(pickle.dumps(error))

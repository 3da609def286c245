"""Reads one recording from start to end. The result is a session, or a `Refusal` that says why it was rejected."""

import errno
import os
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args

import numpy as np

from playmill.captures.inventory import Fingerprint
from playmill.config.settings import Timing
from playmill.config.stages import Encoding, ReadSettings
from playmill.formats.reader import Reader, Recording, Source
from playmill.formats.registry import explain, reader_for
from playmill.model.errors import (
    BrokenFileError,
    CutShortError,
    DoubtError,
    LimitError,
    MissingPackageError,
    PlaymillError,
    RecordingError,
    SyncError,
    printable,
)
from playmill.model.messages import Message
from playmill.model.names import EPISODE, FRAMES, MISSING, MOTION, REWARD, TIME, result_of
from playmill.model.records import content_name
from playmill.runtime.progress import Advance
from playmill.sessions.frame_files import frame_files, require_first_of
from playmill.sessions.motion import motion
from playmill.sessions.session import Refusal, Session, SessionNames, tally, write_rows, write_spare_members
from playmill.sessions.sink import SessionSink
from playmill.sessions.slimming import slim
from playmill.storage.files import file_hash
from playmill.storage.forms import EXACT, Clipped, forms_for
from playmill.tables.columns import Array

_BYTES_FOR_A_MAP = 8 << 20  # Decoded frames and mapped pages both count against a Dask worker's memory limit.
_CUT_NOTE = "it was cut short. {:,} rows are kept, without any member that came after the cut."
# Parsers raise OSError for bad bytes too: with no number, or from a seek to where a damaged offset points.
_FAULTS_OF_THE_FILE = (None, errno.EINVAL, errno.ESPIPE, errno.EOVERFLOW, errno.EILSEQ, errno.EBADMSG, errno.EISDIR)


class _MissingFileError(BrokenFileError):
    def __init__(self, file: Path) -> None:
        RecordingError.__init__(
            self, f"it needs the file {file}, which is missing. Bring that back, or add it to exclude.", "missing_file"
        )
        self.file = file


def identify(source: Source) -> Fingerprint:
    """Returns a recording's fingerprint: a hash of its content, and the name of the reader that takes it, if any."""
    files, reader = source.files, None
    with suppress(RecordingError), _blaming_the_file(source):  # `read` meets the same error, and records it.
        reader = reader_for(source)
        if files.part and reader and reader.content:
            return Fingerprint(content_name(reader.content(source)), reader.name, files.part.reading)
    if files.part:  # It will be refused, and that refusal should stand until its files change.
        content = content_name(files.part, files.stamp())
    elif files.pictures:  # The files' names hold the labels, so they count as content.
        content = content_name([(os.fsencode(name).hex(), file_hash(source.path / name)) for name in files.pictures])
    elif reader and reader.known_by in source.named:
        hashes = dict(zip(files.locations(), source.hashes()[1], strict=True))
        content = hashes.pop(dict(files.beside)[reader.known_by])
        return Fingerprint(content, reader.name, content_name(sorted(hashes.values()), files.clock))
    else:
        content = content_name(*source.hashes()) if files.beside else file_hash(source.path)
    return Fingerprint(content, reader.name if reader else None, content_name(files.clock) if files.clock else "")


def read(
    source: Source,
    fingerprint: Fingerprint,
    folder: Path | None,
    advance: Advance,
    encoding: Encoding | None,
    saves_in: Path | None = None,
) -> Session | Refusal:
    """Reads a recording, and returns its session's summary, or a `Refusal` if the recording is at fault.

    The session's other files are written into `folder`, if that is given. `encoding` decides the form of the frames,
    and with None no frames are written. `advance` is told of the bytes read. A long video's progress is saved in
    the folder `saves_in`, if given, and taken up from there.
    """
    names = SessionNames(source.settings)
    with _in_bytes(source.size, advance) as on_share:
        sink = SessionSink(folder, on_share, source.limits, encoding, saves_in)
        try:
            with _blaming_the_file(source, folder), sink:
                reader, recording = read_with_its_reader(source, sink)
                sink.finish()
        except RecordingError as error:
            if isinstance(error, _MissingFileError):
                return _refusal(error, names.at_place(fingerprint, source.path), source.settings)
            return _refusal(error, names.to_write(fingerprint, salvaged=source.settings.salvage), source.settings)
        rows, damage = recording.rows, recording.damage
        if source.is_cut and not damage:
            damage = Message("salvaged", _CUT_NOTE.format(len(rows[EPISODE])))
        session = Session(
            name=names.to_write(fingerprint, salvaged=source.is_cut or bool(damage and damage.code == "salvaged")),
            content=fingerprint.content,
            format=reader.name,
            sample_schema=recording.schema,
            conventions=recording.conventions,
            damage=damage,
            rows=len(rows[EPISODE]),
            episodes=int(rows[EPISODE][-1]) + 1,
            kept=sink.kept,
            from_jpeg=tuple(sink.from_jpeg),
            checksums={},
            has_reward=REWARD in rows,
            has_gaps=MISSING in rows,
            has_results=result_of(recording.schema.main_input.name) in rows,
            has_time=TIME in rows,
            tasks=recording.tasks,
            pins=recording.pins,
            spare=tuple(recording.spare),
            tallies={timing: tally(rows, timing) for timing in get_args(Timing)},
            peaks=source.limits.peaks,
        )
        if folder is None:
            return session
        if recording.schema.window > 1 and encoding:
            rows = rows | {MOTION: _motions(recording, folder, on_share)}
            sink.drop_exact_spare()
        checksums = sink.checksums() | write_rows(folder, session, rows, sink.hashes(), recording.video_frames)
        checksums |= write_spare_members(folder, recording.spare)
        session, images = session.model_copy(update={"checksums": checksums}), recording.schema.images
        form = forms_for(images[0], encoding)[0] if images and encoding else None
        return slim(session, rows, folder, form) if isinstance(form, Clipped) else session


def read_with_its_reader(source: Source, sink: SessionSink) -> tuple[Reader, Recording]:
    if (reader := reader_for(source)) is None:
        raise explain(source)
    if source.settings.rate and "rate" not in reader.settings_used:
        raise RecordingError(
            f"{reader.accepts} have no times, so rate cannot apply. Unset rate, or add it to exclude.", code="no_times"
        )
    sink.expected_bytes = sum(member.size for member in source.members.values()) or source.size
    recording = reader.read(source, sink)
    source.limits.require("rows", len(recording.rows[EPISODE]), "it has {} rows")
    return reader, recording


def _refusal(error: RecordingError, name: str, settings: ReadSettings) -> Refusal:
    return Refusal(
        name=name,
        code=error.code,
        reason=str(error),
        broken=isinstance(error, BrokenFileError),
        cut=isinstance(error, CutShortError) and not settings.salvage,
        limit=(error.limit, getattr(settings.limits, error.limit)) if isinstance(error, LimitError) else None,
        lines=error.lines if isinstance(error, DoubtError) else (),
        clock=error.clock if isinstance(error, SyncError) else None,
        missing_file=str(error.file) if isinstance(error, _MissingFileError) else None,
    )


def _motions(recording: Recording, folder: Path, on_share: Callable[[float], None]) -> Array:
    """Measures how far each row's last frame differs from its first, in a recording with several frames to a row."""
    image, windows, motions = recording.schema.main_input, recording.rows[FRAMES], []
    file = require_first_of(frame_files(folder, image, {}), EXACT, folder)
    step = max(1, _BYTES_FOR_A_MAP // image.bytes)
    for start in range(0, len(windows), step):
        on_share(1)  # This is how a task hears that it should stop.
        frames, ends = file.form.open(file.path, image).locate(windows[start : start + step, [0, -1]])
        motions += [motion(frames[first], frames[last]) for first, last in ends.tolist()]
    return np.array(motions)


@contextmanager
def _in_bytes(size: int, advance: Advance) -> Iterator[Callable[[float], None]]:
    """Yields a callback that takes the fraction read so far, and advances progress by that many of `size` bytes."""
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


@contextmanager
def _blaming_the_file(source: Source, scratch: Path | None = None) -> Iterator[None]:
    """Turns a reader's unforeseen exception into a `RecordingError`, which rejects only that recording.

    A failed import becomes `MissingPackageError`. Faults of the machine, such as a full disk, are raised unchanged.
    """
    try:
        yield
    except (MemoryError, CancelledError):
        raise
    except Exception as error:
        if missing := next((each for each in (error, error.__cause__) if isinstance(each, ImportError)), None):
            raise MissingPackageError(
                printable(f"its format needs a package that cannot be imported ({missing}). Install it, and run again.")
            ) from None
        still_there = (*map(Path, source.files.locations()), scratch or source.path)
        if isinstance(error, FileNotFoundError) and all(map(Path.exists, still_there)):
            # NumPy's text readers give the file's name only in their message.
            name = error.filename or str(error).removesuffix(" not found.")
            raise _MissingFileError(Path(os.fsdecode(name)).absolute()) from None
        is_the_machines = isinstance(error, OSError) and error.errno not in _FAULTS_OF_THE_FILE
        if is_the_machines or isinstance(error, PlaymillError) or os.environ.get("PLAYMILL_DEBUG"):
            raise
        raise RecordingError(
            f"playmill's reader failed on it ({type(error).__name__}: {error}). Add it to exclude, "
            "or run `playmill inspect` on it with PLAYMILL_DEBUG=1 to see where.",
            "reader_failed",
        ) from None

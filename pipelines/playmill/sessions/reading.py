"""Reads one recording through, into a session or a refusal."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args

import numpy as np

from playmill.captures.catalog import Fingerprint
from playmill.config.settings import Timing
from playmill.formats.reader import EPISODE, Recording, Source
from playmill.formats.registry import explain, reader_for
from playmill.model.errors import BrokenFileError, PlaymillError, RecordingError
from playmill.model.records import content_name
from playmill.model.schema import FRAMES, MOTION, REWARD
from playmill.quality.profiling import profile_of
from playmill.sessions.motion import motion
from playmill.sessions.pairing import tally
from playmill.sessions.session import INDEX_FILE, PROFILE, Refusal, Session, map_observations, session_name
from playmill.sessions.sink import FRAME_HASHES, SessionSink
from playmill.storage.store import file_hash
from playmill.tables.columns import Columns, write_columns

_ROWS_FOR_A_MAP = 128  # Dask counts mapped pages against a worker's memory limit.
_CUT_NOTE = "it was cut short. {:,} rows are kept, without any member that came after the cut."


def identify(source: Source) -> Fingerprint:
    if source.is_folder:  # The names hold the labels.
        content = content_name([(os.fsencode(file.name).hex(), file_hash(file)) for file in source.files])
    else:
        content = file_hash(source.path)
    with suppress(RecordingError), _blaming_the_file():  # `read` meets it again, and records it.
        if reader := reader_for(source):
            return Fingerprint(content, reader.name)
    return Fingerprint(content, None)


def read(
    source: Source, fingerprint: Fingerprint, folder: Path | None, on_share: Callable[[float], None]
) -> Session | Refusal:
    """Writes the session's files into `folder`, if there is one. `on_share` hears how much is done."""
    sink = SessionSink(folder, on_share, source.settings.limits)
    try:
        with _blaming_the_file(), sink:
            reader = reader_for(source)
            if reader is None:
                raise explain(source)
            sink.expected_bytes = sum(member.size for member in source.members.values()) or source.path.stat().st_size
            recording = reader.read(source, sink)
            source.settings.limits.require("rows", len(recording.rows[EPISODE]), "it has {} rows")
            with np.errstate(all="ignore"):  # Recordings may hold any finite number.
                profile, audit_columns = profile_of(recording.rows, recording.schema, sink.glimpses())
    except RecordingError as error:
        return Refusal(reason=str(error), broken=isinstance(error, BrokenFileError))
    rows = recording.rows | audit_columns
    checksums = {name: checksum.hexdigest() for name, checksum in sink.checksums.items()}
    if folder:
        write_columns(folder / INDEX_FILE, rows | _motion_column(recording, folder, on_share))
        np.save(folder / FRAME_HASHES, sink.frame_hashes())
        (folder / PROFILE).write_bytes(profile.model_dump_json().encode())
        checksums |= {name: file_hash(folder / name) for name in (INDEX_FILE, FRAME_HASHES, PROFILE)}
    return Session(
        name=session_name(fingerprint, source.settings),
        content=fingerprint.content,
        format=reader.name,
        sample_schema=recording.schema,
        conventions=recording.conventions,
        damage=recording.damage or (_CUT_NOTE.format(len(rows[EPISODE])) if source.archive.cut else None),
        rows=len(rows[EPISODE]),
        episodes=int(rows[EPISODE][-1]) + 1,
        kept=sink.kept,
        checksums=checksums,
        profile=profile,
        has_reward=REWARD in rows,
        tallies={timing: tally(rows, timing) for timing in get_args(Timing)},
    )


def _motion_column(recording: Recording, folder: Path, on_share: Callable[[float], None]) -> Columns:
    """Where a row has several frames, how far its last is from its first."""
    if recording.schema.window == 1:
        return {}
    motions = []
    for start in range(0, len(rows := recording.rows[FRAMES]), _ROWS_FOR_A_MAP):
        on_share(1)  # This is how a task hears that it should stop.
        frames = map_observations(folder, recording.schema.inputs[0])
        motions += [motion(frames[row[0]], frames[row[-1]]) for row in rows[start : start + _ROWS_FOR_A_MAP].tolist()]
    return {MOTION: np.array(motions)}


@contextmanager
def _blaming_the_file() -> Iterator[None]:
    """Whatever a reader did not foresee costs one file, not the run."""
    try:
        yield
    except (PlaymillError, OSError, MemoryError, CancelledError):
        raise
    except Exception as error:
        if os.environ.get("PLAYMILL_DEBUG"):
            raise
        raise RecordingError(
            f"playmill's reader failed on it ({type(error).__name__}: {error}). Add it to exclude, "
            "or run `playmill inspect` on it with PLAYMILL_DEBUG=1 to see where."
        ) from None

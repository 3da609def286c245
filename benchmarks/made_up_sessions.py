"""Thousands of sessions with an index, a profile and no frames, each a variation on one real session."""

import datetime
import shutil
from collections.abc import Iterator

import numpy as np

from playmill.config.settings import Settings
from playmill.model.records import content_name
from playmill.model.schema import LABEL
from playmill.pipeline import Pipeline
from playmill.quality.profile import ROW_HASH
from playmill.sessions.session import INDEX_FILE, PROFILE, SUMMARY, find_session, read_frame_hashes, read_index
from playmill.sessions.sink import FRAME_HASHES
from playmill.sessions.verdict import Verdict, judge
from playmill.storage.store import Store
from playmill.tables.columns import Array, write_columns
from playmill.tables.hashing import scramble

_FILES_A_DAY = 14
_COPY_EVERY = 100
_SHARED_FRAMES = 4


def make_up(settings: Settings, count: int) -> None:
    """From the first recording in the captures. One in a hundred repeats a fifth of the one before."""
    with Pipeline.writing(settings) as pipeline:
        (_, real), *_ = pipeline.selection.valid()
    source = pipeline.store.sessions / real.name
    rows, frames = read_index(source), read_frame_hashes(source)
    for number in range(count):
        row_hashes, frame_hashes = _varied(rows[ROW_HASH], number), _varied(frames, number)
        if number % _COPY_EVERY == 1:
            row_hashes[: real.rows // 5] = _varied(rows[ROW_HASH], number - 1)[: real.rows // 5]
        frame_hashes[-_SHARED_FRAMES:] = _varied(frames[:_SHARED_FRAMES], number + 1)  # A window runs on.
        session = real.model_copy(update={"name": _name(number), "content": content_name("content", number)})
        (folder := pipeline.store.sessions / session.name).mkdir()
        write_columns(folder / INDEX_FILE, rows | {ROW_HASH: row_hashes, LABEL: np.roll(rows[LABEL], number)})
        np.save(folder / FRAME_HASHES, frame_hashes)
        shutil.copyfile(source / PROFILE, folder / PROFILE)
        (folder / SUMMARY).write_text(session.model_dump_json())


def verdicts(settings: Settings, count: int) -> Iterator[Verdict]:
    store = Store(settings.store)
    for number in range(count):
        day, file = divmod(number, _FILES_A_DAY)
        date = str(datetime.date(2020, 4, 3) + datetime.timedelta(day))
        session = find_session(store, _name(number))
        assert session
        yield judge(f"{date}/training_data{file}.npz", date, session, settings)


def _name(number: int) -> str:
    return content_name("session", number)


def _varied(hashes: Array, number: int) -> Array:
    return scramble(scramble(np.array([number], np.uint64)) ^ hashes)

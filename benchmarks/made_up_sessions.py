"""Many sessions, each a variation on one real session: thousands with no frames, or hours of video."""

import datetime
import os
import shutil
from collections.abc import Iterator

import numpy as np
import xxhash

from playmill.config.settings import Settings
from playmill.config.stages import ReadSettings
from playmill.model.names import FRAMES, LABEL, STEP_HASH, TIME
from playmill.model.records import content_name
from playmill.pipeline import stages
from playmill.pipeline.turn import take_turn
from playmill.quality.audit import profile_file, write_profiles
from playmill.sessions.selection import Selected
from playmill.sessions.session import (
    CHANGES,
    FRAME_HASHES,
    ROWS,
    SUMMARY,
    Session,
    find_session,
    read_frame_hashes,
    tally,
)
from playmill.sessions.signatures import signature_file
from playmill.sessions.sketches import sketch_file, sketches_of
from playmill.steps.signatures import PICTURES
from playmill.storage.caches import write_array_cache
from playmill.storage.clips import ClipWriter
from playmill.storage.files import file_hash
from playmill.storage.forms import forms_for
from playmill.storage.store import Store
from playmill.tables.columns import Array
from playmill.tables.hashing import scramble

_FILES_A_DAY = 14
_COPY_EVERY = 100
_SHARED_FRAMES = 4
_SIGNATURES = signature_file(FRAMES)
_REPEATS_AN_HOUR = 30
_IGNORED_UNIT = b"\x00\x00\x01\x18"  # H.264 decoders skip a unit of this kind.


def make_up(settings: Settings, count: int) -> None:
    """From the first recording in the captures. One in a hundred repeats a fifth of the one before."""
    with take_turn(settings) as turn:
        snapshot = stages.read_recordings(turn, turn.look())
        store, real = snapshot.store, snapshot.selection.recordings[0].session
        (profile,) = write_profiles(store, [real], lambda _: None)
    profile.shares = {}  # With no frames, their actions cannot be judged. A real merge finds that done already.
    profile.save(profile_file(store, real))
    sketches_of(real, source := store.sessions / real.name)
    rows, frames = np.fromfile(source / ROWS, real.row_type), read_frame_hashes(source, real)
    for number in range(count):
        varied, frame_hashes = rows.copy(), _varied(frames, number)
        varied[STEP_HASH], varied[LABEL] = _varied(rows[STEP_HASH], number), np.roll(rows[LABEL], number)
        if number % _COPY_EVERY == 1:
            varied[STEP_HASH][: real.rows // 5] = _varied(rows[STEP_HASH], number - 1)[: real.rows // 5]
        frame_hashes[-_SHARED_FRAMES:] = _varied(frames[:_SHARED_FRAMES], number + 1)  # A window runs on.
        files = {ROWS: varied, FRAME_HASHES: frame_hashes, _SIGNATURES: _wandering(len(frames), number)}
        checksums = real.checksums | {name: xxhash.xxh3_128_hexdigest(each.tobytes()) for name, each in files.items()}
        own = {"name": _name(number), "content": content_name("content", number), "checksums": checksums}
        session = real.model_copy(update=own)
        (folder := store.sessions / session.name).mkdir()
        for name, content in files.items():
            content.tofile(folder / name)
        shutil.copyfile(profile_file(store, real), profile_file(store, session))
        os.link(sketch_file(real, source), sketch_file(session, folder))
        (folder / SUMMARY).write_text(session.model_dump_json())


def make_up_hours(settings: Settings, count: int) -> None:
    """Repeats the first recording, of two minutes in video storage, for an hour. No two clips have the same bytes."""
    with take_turn(settings) as turn:
        snapshot = stages.read_recordings(turn, turn.look())
        store, real = snapshot.store, snapshot.selection.recordings[0].session
    source, (image,) = store.sessions / real.name, real.sample_schema.images
    (form,) = forms_for(image, ReadSettings.of(settings))
    frames = form.open(source / form.file_name(FRAMES), image)
    clips = [frames.clip(number) for number in range(len(frames.index))] * _REPEATS_AN_HOUR
    rows = np.tile(np.fromfile(source / ROWS, real.row_type), _REPEATS_AN_HOUR)
    rows[FRAMES][:, 0], rows[TIME] = np.arange(len(rows)), np.arange(len(rows)) / 20
    tallies = {timing: tally({name: rows[name] for name in rows.dtype.names}, timing) for timing in real.tallies}
    for number in range(count):
        (folder := store.sessions / _name(number)).mkdir()
        rows[STEP_HASH] = _varied(np.arange(len(rows), dtype=np.uint64), number)
        rows.tofile(folder / ROWS)
        rows[STEP_HASH].tofile(folder / FRAME_HASHES)
        _wandering(len(rows), number).tofile(folder / _SIGNATURES)
        (folder / CHANGES).write_bytes((source / CHANGES).read_bytes() * _REPEATS_AN_HOUR)
        with (folder / form.file_name(FRAMES)).open("wb") as file:
            writer = ClipWriter(file.write)
            for place, clip in enumerate(clips):
                writer.add(clip._replace(content=clip.content + _IGNORED_UNIT + b"%d.%d" % (number, place)))
            writer.finish()
        own = {"name": folder.name, "content": content_name("content", number), "rows": len(rows), "tallies": tallies}
        own |= {"kept": {FRAMES: len(rows)}, "checksums": {each.name: file_hash(each) for each in folder.iterdir()}}
        (folder / SUMMARY).write_text(real.model_copy(update=own).model_dump_json())
        write_array_cache(sketch_file(real, folder), np.tile(sketches_of(real, source), (_REPEATS_AN_HOUR, 1)))
    shutil.rmtree(source)


def selected(store: Store, count: int) -> Iterator[Selected]:
    for number in range(count):
        day, file = divmod(number, _FILES_A_DAY)
        date = str(datetime.date(2020, 4, 3) + datetime.timedelta(day))
        session = find_session(store, _name(number))
        assert isinstance(session, Session)
        yield Selected(f"{date}/training_data{file}.npz", date, session)


def _name(number: int) -> str:
    return content_name("session", number)


def _wandering(count: int, number: int) -> Array:
    """Makes up the signatures of pictures that change smoothly, and are no other session's."""
    turns = np.random.default_rng(number).normal(0, 0.2, (count, PICTURES.seen)).cumsum(axis=0)
    return np.asarray(15 * np.sin(turns + number), PICTURES.dtype)


def _varied(hashes: Array, number: int) -> Array:
    return scramble(scramble(np.array([number], np.uint64)) ^ hashes)

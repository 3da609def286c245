"""Reads tables that have a row for each step: on their own, naming pictures, or beside a video.

A video's frames pair with the table's rows by time if `arrays.time` is set, and otherwise in order.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.config.settings import ArraySettings, LimitSettings
from playmill.config.stages import ScanSettings
from playmill.formats import values
from playmill.formats.containers.logs import LFS_POINTER, parse_csv, parse_json, read_text, refuse_lfs_pointer, start_of
from playmill.formats.containers.member import NUMBER, Members
from playmill.formats.containers.nested import members_of
from playmill.formats.containers.pictures import PICTURE_SUFFIXES, names_pictures
from playmill.formats.containers.video import VIDEO_SUFFIXES, VideoSpan
from playmill.formats.folders import Folder, find_named, suffix_of
from playmill.formats.layout import names
from playmill.formats.layout.reading import REVISION, SETTINGS_USED, FormatHints, layout_reader, read_steps, read_times
from playmill.formats.layout.roles import find_roles, has_actions, has_observations, join_members
from playmill.formats.layout.steps import Notes, Steps
from playmill.formats.limits import Limits
from playmill.formats.pairing import TABLE_SUFFIXES, doubts_about_names, stem_of, video_stems, videos_near
from playmill.formats.reader import Files, Recording, Sink, Source, Stamp
from playmill.formats.resampled.videos import Videos
from playmill.formats.screen.clock import frame_times
from playmill.formats.screen.plain import refuse_events
from playmill.model.errors import BrokenFileError, DoubtError, RecordingError
from playmill.model.messages import Message
from playmill.model.names import TIME
from playmill.tables.columns import Array

_HEAD_CHARACTERS = 1 << 16
_ACTION_WORDS, _OBSERVATION_WORDS = (
    re.compile(rf"(?<![a-z])({'|'.join(words)})s?(?![a-z])")
    for words in [(*names.ACTIONS, *names.LABELS, *names.BUTTONS, *names.AMOUNTS), (*names.OBSERVATIONS, *names.STATES)]
)


class _Preview(NamedTuple):
    """What the start of a table shows about whether it is a recording."""

    has_steps: bool = False
    has_actions: bool = False
    is_recording: bool = False
    """True if the table is a recording even without a video."""
    pictures: tuple[str, ...] = ()
    """The name of every picture that the table refers to."""


def _table_of(path: Path, limits: Limits, text: str | None = None) -> tuple[Members, Message | None]:
    """Returns a table file's columns as members, and a warning if its last line was cut short.

    If `text` is given, that is parsed in place of a CSV or JSON file's contents.
    """
    from playmill.formats.containers import arrow  # Imported late, since pyarrow is slow to import.

    refuse_lfs_pointer(path)
    if (suffix := suffix_of(path.name)) == ".parquet":
        return arrow.parquet_members(path, limits), None
    text = text or read_text(path, limits)
    if suffix in (".csv", ".tsv"):
        table, damage = parse_csv(text, limits)
        return arrow.table_members(table, limits), damage
    rows, damage = parse_json(text)
    return members_of(rows, limits), damage


def _find_tables(folder: Folder, settings: ScanSettings) -> Iterator[Files]:
    for name in folder.with_suffix(TABLE_SUFFIXES):
        if (preview := _preview(folder.location / name, settings, may_have_video=False)).is_recording:
            yield Files(folder.location / name, find_named(folder, name, preview.pictures))


def _find_pairs(folder: Folder, settings: ScanSettings) -> Iterator[Files]:
    """Finds each table that has a video, and yields it with its videos and any pictures that it names.

    A video belongs to at most one table: the one with the video's stem, or with its stem and one more word, or else the
    only table beside it.
    """
    if not (tables := folder.with_suffix(TABLE_SUFFIXES)) or not (videos := videos_near(folder)):
        return
    previews = {name: _preview(folder.location / name, settings, may_have_video=True) for name in tables}
    logs = [name for name in tables if previews[name].has_steps]
    stems = video_stems(folder, logs, videos, [name for name in logs if previews[name].is_recording])
    ranks = {name: (stem, previews[name].has_actions, stem_of(name) == stem) for name, stem in stems.items()}
    best, rivals = {rank[0]: rank for rank in sorted(ranks.values())}, Counter(ranks.values())
    for name, rank in ranks.items():
        if rank == best[stems[name]] and rivals[rank] == 1:
            pictures = find_named(folder, name, previews[name].pictures)
            yield Files(folder.location / name, (*videos[stems[name]], *pictures))


def _preview(file: Path, settings: ScanSettings, *, may_have_video: bool) -> _Preview:
    """Finds out whether a table holds steps and actions, and so is a recording or could be one with a video.

    To keep scans quick, a text file is parsed only if `may_have_video`, or if its start has words such as `action`.
    """
    try:
        stamp, is_text = Stamp.of(file), suffix_of(file.name) != ".parquet"
        if is_text and not may_have_video and not any(_words_in(file, stamp, settings.arrays)):
            return _Preview()
        return _parsed_preview(file, stamp, settings.arrays, settings.limits)
    except OSError:  # The full reading will meet this fault again, and report it.
        return _Preview(True, True, True) if file.exists() else _Preview()


@lru_cache(1 << 16)
def _words_in(file: Path, _: Stamp, settings: ArraySettings) -> tuple[bool, bool, bool]:
    """Returns three flags: whether the file's start mentions picture files, actions, and observations.

    A Git LFS pointer counts as mentioning actions and observations, since it may stand for a recording.
    """
    head = start_of(file, _HEAD_CHARACTERS).replace("\0", "")  # So that UTF-16 is found, and then rejected by name.
    lower, given = head.lower(), (*settings.actions, *settings.observations)
    is_named = head.startswith(LFS_POINTER) or any(
        name.rpartition("/")[2] in head or "column_" in name for name in given
    )
    has_pictures = any(suffix in lower for suffix in PICTURE_SUFFIXES)
    return (
        has_pictures,
        is_named or bool(_ACTION_WORDS.search(lower)),
        is_named or bool(_OBSERVATION_WORDS.search(lower)),
    )


@lru_cache(1 << 16)
def _parsed_preview(file: Path, stamp: Stamp, settings: ArraySettings, limits: LimitSettings) -> _Preview:
    suffix = suffix_of(file.name)
    shows_pictures, shows_actions, shows_observations = (
        (False, True, True) if suffix == ".parquet" else _words_in(file, stamp, settings)
    )
    needs_all = shows_pictures or suffix in (".json", ".parquet") or stamp.size < _HEAD_CHARACTERS
    try:
        first_lines = None if needs_all else start_of(file, _HEAD_CHARACTERS).rpartition("\n")[0]
        members = join_members(_table_of(file, Limits(limits), first_lines)[0], settings)
        pictures = tuple(text.strip() for each in filter(names_pictures, members.values()) for text in each.texts())
        acts, sees = has_actions(members, settings), bool(pictures) or has_observations(members, settings)
    except Exception:  # If it looks like a recording, the full reading will report this fault.
        is_recording = shows_pictures or (shows_actions and shows_observations)
        return _Preview(is_recording or shows_actions or suffix != ".json", shows_actions, is_recording)
    has_numbers = any(each.is_numeric and each.rows > 1 for each in members.values())
    return _Preview(has_numbers or acts, acts, sees and (acts or (bool(pictures) and has_numbers)), pictures)


def _read(source: Source, sink: Sink) -> Recording:
    refuse_events(source)
    members, damage = _table_of(source.path, source.limits)
    files = {name: file for name, file in source.named.items() if suffix_of(file.name) in VIDEO_SUFFIXES}
    hints = FormatHints(own_folders=int(any(name.startswith("../") for name in files)))
    notes, chosen, paths = Notes(damage=[damage] if damage else []), source.settings.arrays.observations, {}
    for place, file in files.items():
        name = "video" if len(files) == 1 else place.removeprefix("../")
        if not chosen or name in chosen:
            members.pop(name, None)  # Drop any column that only holds the video's name.
            paths[name] = file
            notes.doubts += doubts_about_names(source.path.name, file.name)
    clips = {name: VideoSpan(file, source.limits, salvage=source.settings.salvage) for name, file in paths.items()}
    if clips:
        members, hints = _with_videos(members, clips, paths, source, hints)
    recording = read_steps(members, source, sink, hints, notes)
    if TIME not in recording.rows and hints.times is not None:
        recording = _with_frame_rate(recording, hints.times)
    return _with_notes(recording, [note for clip in clips.values() for note in clip.notes])


def _with_videos(
    members: Members, clips: dict[str, VideoSpan], paths: dict[str, Path], source: Source, hints: FormatHints
) -> tuple[Members, FormatHints]:
    """Adds the videos to a table's members, with a row for each of the table's, and says in the hints how they pair.

    They pair by time if `arrays.time` is set. Otherwise they pair in order, and must be equally many.
    """
    settings, clock, first = source.settings.arrays, source.files.clock, next(iter(clips.values()))
    members, frames = join_members(members, settings), {name: clip.member(name) for name, clip in clips.items()}
    steps = find_roles(frames | members, settings.model_copy(update={"observations": tuple(frames)}))
    rows, time = steps.actions[0].rows, steps.others.get("time")
    unequal = [name for name, each in frames.items() if each.rows != rows]
    if unequal or settings.time:
        _refuse_a_row_of_units(members)
    if settings.time:
        stand_ins = {name: replace(each, shape=(rows, *each.shape[1:])) for name, each in frames.items()}
        return stand_ins | members, replace(hints, videos=Videos(clips, source))
    if time and clock:
        cause = "its [[sync]] table applies only if it pairs with its video by time."
        raise DoubtError(cause, {"time": time.name}, code="pair_by_time")
    times, count = frame_times(first, clock)[0], min(rows, *(each.rows for each in frames.values()))
    if not unequal:
        return frames | members, replace(hints, times=times)
    if all(clips[name].is_salvaged for name in unequal) and _may_have_a_row_a_frame(steps, settings, times):
        kept = {name: each.at_rows(np.arange(count)) if each.rows == rows else each for name, each in members.items()}
        frames = {name: clip.member(name, np.arange(count)) for name, clip in clips.items()}
        return frames | kept, replace(hints, times=times[:count])
    cause = f"{paths[unequal[0]].name} has {frames[unequal[0]].rows:,} frames, and the log has {rows:,} rows"
    if time:
        cause += ". They can pair by time, with each row holding until the next."
        raise DoubtError(cause, {"time": time.name}, code="pair_by_time")
    raise BrokenFileError(
        f"{cause}. They pair only if the counts agree, or by a column of seconds in arrays.time",
        code="video_length_differs",
    )


def _may_have_a_row_a_frame(steps: Steps, settings: ArraySettings, frame_seconds: Array) -> bool:
    """Tells whether a table's times, if it has any, keep within a frame of those of a video that was cut short."""
    if "time" not in steps.others:
        return True
    if (seconds := read_times(replace(steps, observations=steps.actions), settings)) is None:
        return False
    count = min(len(seconds), len(frame_seconds))
    return bool(abs(seconds[:count] - seconds[0] - frame_seconds[:count]).max() < values.usual_step(frame_seconds))


def _refuse_a_row_of_units(members: Members) -> None:
    """Raises if a table's first row has no number, and has words such as `s` or `deg` above columns of numbers."""
    columns = [each for each in members.values() if each.rows > 1]
    if any(each.is_numeric and (each.blank is None or not each.blank[0]) for each in columns):
        return
    for column in (each for each in columns if each.is_text and each.is_meant_as_numbers()):
        unit, *others = column.texts()
        if not NUMBER.fullmatch(unit) and all(NUMBER.fullmatch(each) for each in others if each):
            raise RecordingError(
                f"the row under its header has {unit[:30]!r} for {column.name}, and seems to hold units. Delete that "
                "row, or start it with #.",
                code="row_of_units",
            )


def _with_frame_rate(recording: Recording, frame_seconds: Array) -> Recording:
    """Adds its video's mean frame rate to a recording whose rows have no times, so that it plays as long as that."""
    seconds = float(frame_seconds[-1] - frame_seconds[0]) if len(frame_seconds) else 0
    rate = round((len(frame_seconds) - 1) / seconds, 2) if seconds > 0 else 0
    return replace(recording, conventions=recording.conventions.model_copy(update={"frame_rate": rate or None}))


def _with_notes(recording: Recording, notes: list[Message]) -> Recording:
    """Adds the videos' warnings to a recording. A salvaged video becomes its `damage`, before any other loss."""
    salvaged = [each for each in notes if each.code == "salvaged"]
    losses = [*salvaged, *filter(None, [recording.damage])]
    doubts = (*losses[1:], *recording.conventions.doubts, *(each for each in notes if each not in salvaged))
    conventions = recording.conventions.model_copy(update={"doubts": doubts})
    return replace(recording, conventions=conventions, damage=next(iter(losses), None))


VIDEO = layout_reader(
    "video",
    revision=REVISION + 2,
    accepts="videos with a table",
    read=_read,
    find=_find_pairs,
    settings_used=(*SETTINGS_USED, "timing_with_time"),
)
TABLE = layout_reader(
    "table",
    accepts="CSV, JSON and Parquet tables",
    recognises=lambda source: suffix_of(source.path.name) in TABLE_SUFFIXES,
    read=_read,
    find=_find_tables,
    kept_share=3,
)

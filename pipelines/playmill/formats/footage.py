"""Reads arrays or a table together with the footage that lies beside them: videos, or pictures that only have numbers.

A video's frames pair with the rows by time if `arrays.time` is set, and otherwise in order.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from playmill.config.settings import ArraySettings
from playmill.formats import values
from playmill.formats.containers.member import NUMBER, Member, Members, of_texts
from playmill.formats.containers.pictures import is_picture_name, names_pictures
from playmill.formats.containers.video import VIDEO_SUFFIXES, VideoSpan
from playmill.formats.folders import NamedFiles, suffix_of
from playmill.formats.layout.pieces import join_members
from playmill.formats.layout.reading import FormatHints, read_steps
from playmill.formats.layout.roles import find_roles, has_features, has_observations
from playmill.formats.layout.steps import Notes, Steps
from playmill.formats.layout.times import read_times
from playmill.formats.numbered_pictures import are_shuffled, numbering_of_rows, pictures_of_rows, with_timeline
from playmill.formats.pairing import doubts_about_names
from playmill.formats.reader import Recording, Sink, Source
from playmill.formats.resampled.videos import Videos
from playmill.formats.screen.clock import frame_times
from playmill.model.errors import BrokenFileError, DoubtError, RecordingError
from playmill.model.messages import Message
from playmill.model.names import TIME
from playmill.tables.columns import Array

OWN_FILE = "own file"
"""The name of the main file among a recording's side files, where its bytes alone identify the recording."""
MINERL_METADATA = "metadata.json"
_PICTURES = "pictures"


def with_footage(file: Path, footage: NamedFiles) -> NamedFiles:
    """Returns the side files of a file that has footage, such that it keeps the sample ids that it has without any."""
    return ((OWN_FILE, str(file)), *footage)


def _has_found_footage(source: Source) -> bool:
    """Tells whether the scan put footage with a file that does not name it, and that may be whole without it."""
    return OWN_FILE in source.named


def read_with_footage(members: Members, source: Source, sink: Sink, hints: FormatHints, notes: Notes) -> Recording:
    """Does what `read_steps` does, with the recording's videos or numbered pictures as further members."""
    files = {name: file for name, file in source.named.items() if suffix_of(file.name) in VIDEO_SUFFIXES}
    hints = replace(hints, own_folders=int(any(name.startswith("../") for name in files)))
    settings, paths = source.settings.arrays, {}
    if _has_found_footage(source) and not files and _PICTURES in (settings.observations or [_PICTURES]):
        members, hints = _with_pictures(join_members(members, settings), source, hints, notes)
    elif named := next(filter(names_pictures, members.values()), None):
        hints = replace(hints, has_timeline=_has_timeline(named.texts(), members, notes))
    for place, file in files.items():
        name = "video" if len(files) == 1 else place.removeprefix("../")
        if name in (settings.observations or [name]):
            members.pop(name, None)  # Drop any column that only holds the video's name.
            paths[name] = file
            notes.doubts += doubts_about_names(source.path.name, file.name)
    clips = _open_videos(paths, members, source, notes)
    if clips and _has_found_footage(source) and not settings.time:
        members, hints = _with_videos_of_arrays(members, clips, paths, source, hints, notes)
    elif clips:
        members, hints = _with_videos(members, clips, paths, source, hints)
    recording = read_steps(members, source, sink, hints, notes)
    if TIME not in recording.rows and hints.times is not None:
        recording = _with_frame_rate(recording, hints.times)
    return _with_notes(recording, [note for clip in clips.values() for note in clip.notes])


def _open_videos(paths: dict[str, Path], members: Members, source: Source, notes: Notes) -> dict[str, VideoSpan]:
    """Opens the videos. A broken one is left out with a warning, if the recording is whole without it."""
    clips, settings = {}, source.settings.arrays
    for name, file in paths.items():
        try:
            clips[name] = VideoSpan(file, source.limits, salvage=source.settings.salvage)
        except BrokenFileError as error:
            is_optional = _has_found_footage(source) and not settings.observations
            if not (is_optional and has_observations(join_members(members, settings), settings)):
                raise
            notes.doubts.append(Message("footage_left_out", f"{error.cause}, so that video is left out."))
    return clips


def _has_timeline(pictures: list[str], members: Members, notes: Notes) -> bool:
    if is_shuffled := are_shuffled(pictures, members.values()):
        notes.evidence["order"] = "none, since the pictures' numbers go up and down"
    return not is_shuffled


def _with_pictures(members: Members, source: Source, hints: FormatHints, notes: Notes) -> tuple[Members, FormatHints]:
    """Adds a member with the name of each row's numbered picture."""
    pictures, settings = list(filter(is_picture_name, source.named)), source.settings.arrays
    rows, is_whole = (
        max(each.rows for each in members.values()),
        has_observations(members, settings) and not settings.observations,
    )
    columns = [each for each in members.values() if each.rows == rows]
    if names := pictures_of_rows(pictures, columns, notes, are_needed=not is_whole):
        members = {_PICTURES: of_texts(_PICTURES, names, source.limits)} | members
        hints = replace(hints, has_timeline=_has_timeline(names, members, notes))
        return with_timeline(members, numbering_of_rows(names), hints) if hints.has_timeline else (members, hints)
    cause = f"it has {rows:,} rows, and {len(pictures):,} pictures such as {pictures[0]} lie beside it"
    if is_whole or (2 * len(pictures) < rows and has_features(members, settings)):
        notes.doubts.append(Message("footage_left_out", f"{cause}. They do not pair, so the pictures are left out."))
        return members, hints
    raise RecordingError(
        f"{cause}. They pair only if the counts agree and no number is skipped, or by a column with each picture's "
        "name or number.",
        code="picture_count_differs",
    )


def _with_videos_of_arrays(
    members: Members,
    clips: dict[str, VideoSpan],
    paths: dict[str, Path],
    source: Source,
    hints: FormatHints,
    notes: Notes,
) -> tuple[Members, FormatHints]:
    """Adds each video that has a frame for each of an array file's observations, give or take one at the end.

    Any other video may only show the game, so it is left out with a warning if the file has other observations.
    """
    settings = source.settings.arrays
    members, frames = join_members(members, settings), {name: clip.member(name) for name, clip in clips.items()}
    steps = find_roles(frames | members, settings)
    seen, taken = [each for each in steps.observations if each.name not in frames], steps.actions[0]
    # MineRL starts its video early, and ends it on the frame that the last action led to.
    starts_early = MINERL_METADATA in source.named
    has_spare_frame = starts_early or all(each.rows == taken.rows + 1 for each in frames.values())
    like = seen[0] if seen else taken
    rows = like.rows + (has_spare_frame and not seen and like.lengths is None)
    slack = int(like.lengths is None)
    paired = [
        name for name, each in frames.items() if abs(each.rows - rows) <= slack or (starts_early and each.rows > rows)
    ]
    for name in (each for each in frames if each not in paired):
        cause = f"{paths[name].name} has {frames[name].rows:,} frames, and {like.name} has {like.rows:,} rows"
        if not (paired or seen) or settings.observations:
            raise _unequal_counts(cause, steps.others.get("time"))
        notes.doubts.append(Message("footage_left_out", f"{cause}. They do not pair, so that video is left out."))
    if not paired:
        return members, hints
    count = min(rows, *(frames[name].rows for name in paired))
    if count < taken.rows:
        text = f"{paths[paired[0]].name} has one frame fewer than it has actions, so its last row is left out."
        notes.doubts.append(Message("video_one_frame_short", text))
    kept = {
        name: each.at_rows(np.arange(count)) if count < each.rows <= rows else each for name, each in members.items()
    }
    numbers = {name: np.arange(count) + (frames[name].rows - count) * starts_early for name in paired}
    frames = {name: replace(clips[name].member(name, numbers[name]), lengths=like.lengths) for name in paired}
    times = frame_times(clips[paired[0]], source.files.clock)[0][numbers[paired[0]]]
    return frames | kept, replace(hints, times=times)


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
    raise _unequal_counts(cause, time)


def _unequal_counts(cause: str, time: Member | None) -> RecordingError:
    if time:
        cause += ". They can pair by time, with each row holding until the next."
        return DoubtError(cause, {"time": time.name}, code="pair_by_time")
    return BrokenFileError(
        f"{cause}. They pair only if the counts agree, or by a column of seconds in arrays.time",
        code="video_length_differs",
    )


def _may_have_a_row_a_frame(steps: Steps, settings: ArraySettings, frame_seconds: Array) -> bool:
    """Tells whether a table's times, if it has any, keep within a frame of those of a video that was cut short."""
    if "time" not in steps.others:
        return True
    if (seconds := read_times(replace(steps, observations=steps.actions), settings, Notes())) is None:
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

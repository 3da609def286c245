"""A table with a row a step: on its own, naming pictures, or beside a video."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.captures.folders import Folder, Found, NamedFiles, find_named, suffix_of
from playmill.captures.scan import Stamp
from playmill.config.settings import ArraySettings, LimitSettings
from playmill.config.stages import ScanSettings
from playmill.formats.containers.lfs import LFS_POINTER, refuse_lfs_pointer
from playmill.formats.containers.logs import Log, parse_csv, parse_json, read_text
from playmill.formats.containers.member import Member, Members, in_memory, of_texts
from playmill.formats.containers.nested import members_of
from playmill.formats.containers.pictures import PICTURE_SUFFIXES, names_pictures
from playmill.formats.containers.video import VIDEO_SUFFIXES, Clip
from playmill.formats.layout import names
from playmill.formats.layout.joining import join_members
from playmill.formats.layout.reading import REVISION, SETTINGS_USED, Known, read_steps, unit_of_time
from playmill.formats.layout.roles import find_roles, has_actions, has_observations
from playmill.formats.limits import Limits
from playmill.formats.reader import Reader, Recording, Sink, Source
from playmill.model.errors import BrokenFileError, DoubtError, RecordingError
from playmill.tables.columns import Array

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")
_HEAD_CHARACTERS = 1 << 16
_ACTION_WORDS = re.compile(
    rf"(?<![a-z])({'|'.join([*names.ACTIONS, *names.LABELS, *names.BUTTONS, *names.AMOUNTS])})s?(?![a-z])"
)
_OBSERVATION_WORDS = re.compile(rf"(?<![a-z])({'|'.join([*names.OBSERVATIONS, *names.STATES])})s?(?![a-z])")
_SLACK_SECONDS = 1e-3
_LONGEST_OVERHANG_SECONDS = 1


class _Glance(NamedTuple):
    """What the start of a table shows."""

    has_steps: bool = False
    has_actions: bool = False
    is_recording: bool = False
    """With no video."""
    pictures: tuple[str, ...] = ()
    """Every one that it names."""


def table_of(path: Path, limits: Limits, text: str | None = None) -> tuple[Members, str | None]:
    """Its columns, and what was missing from it. `text` stands for the file's own."""
    from playmill.formats.containers import arrow  # It imports pyarrow, which a folder with no table need not wait for.

    refuse_lfs_pointer(path)
    if (suffix := suffix_of(path.name)) == ".parquet":
        return arrow.parquet_members(path, limits), None
    text = read_text(path, limits) if text is None else text
    log: Log = parse_csv(text, limits) if suffix in (".csv", ".tsv") else parse_json(text)
    members = (
        arrow.table_members(log.content, limits) if suffix in (".csv", ".tsv") else members_of(log.content, limits)
    )
    return members, log.damage


def _find(folder: Folder, settings: ScanSettings, *, with_video: bool) -> Iterator[Found]:
    tables = folder.with_suffix(TABLE_SUFFIXES)
    videos = _videos_near(folder) if tables and with_video else {}
    if with_video and not videos:
        return
    glances = {name: _glance(folder.location / name, settings, is_paired=with_video) for name in tables}
    logs = [name for name, glance in glances.items() if glance.has_steps]
    own_videos = folder.with_suffix(VIDEO_SUFFIXES)
    for name in logs:
        glance, stem = glances[name], name.rpartition(".")[0]
        paired = videos.get(stem) or videos.get(re.sub(r"[-_.][a-zA-Z]+$", "", stem), ())
        rivals = (
            [each for each in logs if glances[each].has_actions >= glance.has_actions] if len(own_videos) == 1 else []
        )
        if not paired and rivals == [name] and not glance.is_recording:
            paired = (("video", folder.files[own_videos[0]]),)
        is_outdone = not glance.has_actions and any(
            glances.get(stem + each, _Glance()).has_actions for each in TABLE_SUFFIXES
        )
        if (paired and not is_outdone) if with_video else glance.is_recording:
            yield Found(name, folder.location / name, (*paired, *find_named(folder, name, glance.pictures)))


def _videos_near(folder: Folder) -> dict[str, NamedFiles]:
    """By stem. One in another folder is named after that, and belongs to a table there if there is one."""
    found: dict[str, NamedFiles] = {}
    for each in [*folder.folders.values(), *folder.siblings()]:
        for name in (
            each.with_suffix(VIDEO_SUFFIXES)
            if not each.by_suffix.keys() & set(TABLE_SUFFIXES) & folder.by_suffix.keys()
            else ()
        ):
            stem = name.rpartition(".")[0]
            found[stem] = (
                *found.get(stem, ()),
                (f"{'../' * (each.parent is not folder)}{each.location.name}", each.files[name]),
            )
    return found | {
        name.rpartition(".")[0]: (("video", folder.files[name]),) for name in folder.with_suffix(VIDEO_SUFFIXES)
    }


def _glance(file: Path, settings: ScanSettings, *, is_paired: bool) -> _Glance:
    try:
        return _glance_at(file, Stamp.of(file), settings.arrays, settings.limits, is_paired)
    except OSError:  # Reading it says why.
        return _Glance(True, True, True) if file.exists() else _Glance()


@lru_cache(1 << 16)
def _glance_at(file: Path, _: Stamp, settings: ArraySettings, bounds: LimitSettings, is_paired: bool) -> _Glance:
    limits, is_text = Limits(bounds), suffix_of(file.name) != ".parquet"
    head = read_text(file, limits, _HEAD_CHARACTERS) if is_text else ""
    if head.startswith(LFS_POINTER):
        return _Glance(True, True, True)
    lower, named = head.lower(), (*settings.actions, *settings.observations)
    shows_pictures = any(suffix in lower for suffix in PICTURE_SUFFIXES)
    shows_actions = bool(_ACTION_WORDS.search(lower)) or any(name.rpartition("/")[2] in head for name in named)
    is_whole = len(head) < _HEAD_CHARACTERS
    if (
        is_text
        and is_whole
        and not (is_paired or shows_pictures or shows_actions or (named[:1] and named[0].startswith("column_")))
    ):
        return _Glance()
    needs_all = shows_pictures or is_whole or suffix_of(file.name) == ".json"
    try:
        members = join_members(
            table_of(file, limits, None if needs_all else head.rpartition("\n")[0] or None)[0], settings
        )
        acts = has_actions(members, settings)
        pictures = tuple(text.strip() for each in members.values() if names_pictures(each) for text in each.texts())
        has_numbers = any(each.is_numeric and each.rows > 1 and each.name != "index" for each in members.values())
        is_recording = (acts or (bool(pictures) and has_numbers)) and (
            bool(pictures) or has_observations(members, settings)
        )
    except Exception:  # If it looks like a recording, reading it meets the same fault, and reports it.
        is_recording = (
            shows_pictures or not is_text or (shows_actions and bool(named or _OBSERVATION_WORDS.search(lower)))
        )
        return _Glance(is_recording or shows_actions or suffix_of(file.name) != ".json", shows_actions, is_recording)
    return _Glance(has_numbers or acts, acts, is_recording, pictures)


def _read(source: Source, sink: Sink) -> Recording:
    members, damage = table_of(source.path, source.limits)
    settings = source.settings.arrays
    videos = {name: file for name, file in source.named.items() if suffix_of(file.name) in VIDEO_SUFFIXES}
    known = Known(damage=damage, own_folders=int(any(name.startswith("../") for name in videos)))
    videos = {"video" if len(videos) == 1 else name.removeprefix("../"): file for name, file in videos.items()}
    for name, file in videos.items():
        if not settings.observations or name in settings.observations:
            members = {key: each for key, each in members.items() if key != name}
            members, known = _with_video(members, name, file, source, known)
    return read_steps(members, source, sink, known)


def _with_video(members: Members, name: str, file: Path, source: Source, known: Known) -> tuple[Members, Known]:
    clip, settings = Clip(file, source.limits), source.settings.arrays
    frames = clip.member(name)
    earlier = {key: each for key, each in members.items() if each.origin == "file"}
    roles = find_roles(earlier | {name: frames} | members, settings.model_copy(update={"observations": (name,)}))
    rows = roles.actions[0].rows
    if rows == frames.rows:
        return earlier | {name: frames} | members, known
    cause = f"{file.name} has {frames.rows:,} frames, and the log has {rows:,} rows"
    if frames.rows < clip.promised - 1 or not frames.rows:
        raise BrokenFileError(f"{cause}. The video's header promises {clip.promised:,}, so it was cut short")
    time = roles.others.get("time")
    if not time or earlier:
        raise BrokenFileError(f"{cause}. They pair only if the counts agree, or by a column of seconds in arrays.time")
    if not settings.time:
        raise DoubtError(f"{cause}. They can pair by time, with each row holding until the next.", {"time": time.name})
    held, known = _held_rows(time, clip.times - clip.times[0], known)
    shown = np.flatnonzero(held >= 0)
    ends = [roles.others[role] for role in ("terminals", "timeouts", "dones", "lasts") if role in roles.others]
    once = {each.name: "last" for each in ends} | {
        roles.others[role].name: "first" for role in ("rewards", "episode_starts") if role in roles.others
    }
    by_frame = {key: _resampled(each, held[shown], once.get(key)) for key, each in members.items() if each.rows == rows}
    since_start = clip.times[shown] - clip.times[0]
    by_frame[time.name] = in_memory(time.name, since_start * (unit_of_time(time, since_start) or 1), source.limits)
    return {name: clip.member(name, shown)} | members | by_frame, known


def _held_rows(time: Member, frame_times: Array, known: Known) -> tuple[Array, Known]:
    """For each frame, the last row that is no later than it, or -1."""
    seconds = time.read().ravel().astype(np.float64)
    if (
        len(seconds) != time.rows
        or time.blank is not None
        or not np.isfinite(seconds).all()
        or (np.diff(seconds) < 0).any()
    ):
        raise RecordingError(f"{time.name} must give every row a time, in rising order, to pair it with the video.")
    seconds /= unit_of_time(time, seconds) or 1
    if seconds[0] > frame_times[-1]:
        doubt = (
            f"{time.name} does not count from the video's start, so its first row is taken to be at the first frame."
        )
        seconds, known = seconds - seconds[0], replace(known, doubts=(*known.doubts, doubt))
    if (overhang := seconds[-1] - frame_times[-1]) > max(_LONGEST_OVERHANG_SECONDS, frame_times[-1]):
        raise BrokenFileError(
            f"{time.name} runs to {seconds[-1]:g}, and the video ends at {frame_times[-1]:.2f} s. "
            "It is not in seconds (end its name in _ms for milliseconds), or the video was cut short"
        )
    if overhang > _LONGEST_OVERHANG_SECONDS:
        known = replace(
            known, damage=f"the log goes on for {overhang:.1f} s after the video ends, and that part is left out."
        )
    return np.searchsorted(seconds, frame_times + _SLACK_SECONDS, side="right") - 1, known


def _resampled(member: Member, held: Array, once: str | None) -> Member:
    """A reward or a flag counts once, at its row's `first` or `last` frame, even if that row is over between frames."""
    if member.is_text:
        return of_texts(member.name, np.array(member.texts(), object)[held].tolist(), member.limits)
    if not member.is_numeric:
        return member
    column = member.read()
    if once is None:
        blank = None if member.blank is None else member.blank[held]
        return replace(in_memory(member.name, column[held], member.limits, blank), is_sparse=member.is_sparse)
    rows = np.arange(held[-1] + 1)
    frames = np.searchsorted(held, rows) if once == "first" else np.maximum(np.searchsorted(held, rows, "right") - 1, 0)
    return in_memory(
        member.name, np.bincount(frames, column.reshape(len(column), -1)[rows, 0], len(held)), member.limits
    )


VIDEO = Reader(
    "video",
    REVISION,
    "videos with a table",
    read=_read,
    find=lambda folder, settings: _find(folder, settings, with_video=True),
    kept_share=20,
    settings_used=SETTINGS_USED,
)
TABLE = Reader(
    "table",
    REVISION,
    "CSV, JSON and Parquet tables",
    lambda source: suffix_of(source.path.name) in TABLE_SUFFIXES,
    read=_read,
    find=lambda folder, settings: _find(folder, settings, with_video=False),
    kept_share=3,
    settings_used=SETTINGS_USED,
)

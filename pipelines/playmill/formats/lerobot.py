"""Reads LeRobot datasets, v2.0 to v3. Each episode is a recording, identified by its own rows and video packets."""

import math
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from playmill.config.settings import ActionKind, ArraySettings, LimitSettings
from playmill.config.stages import ScanSettings
from playmill.formats.containers.logs import (
    LFS_POINTER,
    parse_json,
    parse_json_lines,
    peek,
    read_text,
    refuse_lfs_pointer,
)
from playmill.formats.containers.member import Member, Members, of_texts, unreadable
from playmill.formats.containers.video import VideoSpan
from playmill.formats.folders import Folder
from playmill.formats.layout import names
from playmill.formats.layout.reading import REVISION, FormatHints, layout_reader, read_steps
from playmill.formats.layout.steps import Notes
from playmill.formats.limits import Limits
from playmill.formats.reader import Files, Part, Recording, Sink, Source, Stamp
from playmill.model.errors import BrokenFileError, RecordingError, first_line
from playmill.model.messages import Message
from playmill.model.names import TIME, TRAIN, UNPLACED, split_in_name
from playmill.model.records import Record, content_name
from playmill.tables.columns import Array

_INFO, _DATA, _STATE = "meta/info.json", "data", "observation.state"
_EPISODE_FILE = re.compile(r"episode_([0-9]{1,9})\.parquet")
_FIELD = re.compile(r"\{(\w+)(?::0?([0-9]{1,2})d)?\}")
_RANGE = re.compile(r"\s*([0-9]{0,18})\s*:\s*([0-9]{0,18})\s*")
_NUMBERING = ("index", "episode_index", "task_index")


class _EpisodeFacts(Record):
    """What the dataset's metadata says of one episode."""

    fps: float
    length: int | None
    cameras: list[str]
    videos: dict[str, tuple[float, float] | None]
    """The start and end of this episode in each camera's shared video, in seconds, or None if it has its own video."""
    expected: dict[str, str]
    """The path, inside the dataset, of the episode's table and of each of its videos."""
    action_names: list[str]
    entry_names: dict[str, list[str]]
    """The names that each vector gives to its entries, such as a robot's joints."""
    action_kind: ActionKind | None = None
    """The kind of action, which only datasets that playmill exported declare."""
    tasks: str
    """A hash of the dataset's tasks."""


def _find(folder: Folder, settings: ScanSettings) -> Iterator[Files]:
    info = folder.file(_INFO) if "meta" in folder.folders else None
    head = peek(info, 1 << 16) if info else ""
    if not info or not ("codebase_version" in head or head.startswith(LFS_POINTER)):
        return
    covers = tuple(str(folder.location / name) for name in ("meta", "data", "videos", "images"))
    limits, found = Limits(settings.limits), []
    try:
        described, tasks = _info(Path(info), limits), content_name(_tasks(Path(info).parent, settings.limits))
        for index in _indexes(folder) or [""]:
            try:
                entries = _entries(folder, index, limits)
                found += [_found(folder, described, entry, tasks)._replace(covers=covers) for entry in entries]
            except Exception:  # This index may still be being written. The other indexes' episodes are whole.
                found.append(_faulty(folder, Path(index or info), covers))
        # In v3, only the count of episodes shows that one of the index files is lost.
        is_sound_v3 = all(each.part for each in found) and folder.folder("meta/episodes")
        if is_sound_v3 and len(found) < described.get("total_episodes", 0):
            found.append(_faulty(folder, Path(info), covers))
    except Exception:  # The full reading will meet this fault again, and report it.
        found = []
    yield from found or [_faulty(folder, Path(info), covers)]


def _faulty(folder: Folder, file: Path, covers: tuple[str, ...]) -> Files:
    """Returns a stand-in recording for the metadata `file` that cannot be parsed, so that the fault gets a verdict.

    It includes all of the dataset's tables, so it counts as still being written for as long as any of them changes.
    """
    tables = [each for name in ("meta", "data") if name in folder.folders for each in folder.folders[name].below()]
    beside = tuple((name, path) for each in tables for name, path in sorted(each.files.items()))
    return Files(file, beside, name=file.relative_to(folder.location).as_posix(), covers=covers)


def _info(file: Path, limits: Limits) -> dict[str, Any]:
    refuse_lfs_pointer(file)
    info = dict(parse_json(read_text(file, limits)).content)
    if not re.match(r"v?[23]\.", version := str(info.get("codebase_version"))):
        raise RecordingError(
            f"it is a LeRobot dataset of {version}, and v2 and v3 are read. Convert it with LeRobot.",
            code="unsupported_version",
        )
    if not (isinstance(info.get("features"), dict) and isinstance(info.get("fps"), int | float) and info["fps"] > 0):
        raise BrokenFileError(f"{_INFO} lacks its features or its fps")
    return info | {"splits": _splits(info.get("splits") or {})}


def _splits(written: dict[str, object]) -> dict[str, range]:
    """Parses the `splits` of info.json, such as "80:100", into ranges of episodes: test first, then dev, then train.

    Train is kept only beside a held-out split, since LeRobot calls everything that it records train.
    """
    holds_out = any(split_in_name(name) > TRAIN for name in written)
    splits = {}
    for name in sorted(written, key=split_in_name, reverse=True):
        if ends := _RANGE.fullmatch(str(written[name])):
            if holds_out or split_in_name(name) == UNPLACED:
                splits[name] = range(int(ends[1] or 0), int(ends[2] or sys.maxsize))
        elif split_in_name(name) > TRAIN:
            raise RecordingError(
                f"{_INFO} gives the split {name} as {written[name]!r}, so the held-out episodes are not known. "
                'Give the first episode and the one after the last, as in "80:100".',
                code="bad_split_range",
            )
    return splits


def _indexes(folder: Folder) -> list[str]:
    """Returns the files that list the dataset's episodes."""
    tables = folder.folder("meta/episodes")
    found = [each.files[name] for each in (tables.below() if tables else ()) for name in each.with_suffix([".parquet"])]
    return found or list(filter(None, [folder.file("meta/episodes.jsonl")]))


def _entries(folder: Folder, index: str, limits: Limits) -> list[dict[str, Any]]:
    """Returns the metadata of each episode that the file `index` lists, and the number of any v2 table it omits."""
    listed = _rows(Path(index), limits) if index else []
    known, data = {entry["episode_index"] for entry in listed}, folder.folder(_DATA)
    stems = [_EPISODE_FILE.fullmatch(name) for each in (data.below() if data else ()) for name in each.files]
    return listed + [{"episode_index": number} for number in sorted({int(each[1]) for each in stems if each} - known)]


def _rows(file: Path, limits: Limits) -> list[dict[str, Any]]:
    refuse_lfs_pointer(file)
    if file.suffix == ".jsonl":
        return list(parse_json_lines(read_text(file, limits)).content)
    from playmill.formats.containers.arrow import read_parquet

    return list(read_parquet(file, limits, lambda name: not name.startswith("stats/")).to_pylist())


def _found(folder: Folder, info: dict[str, Any], entry: dict[str, Any], tasks: str) -> Files:
    number, features = int(entry["episode_index"]), info["features"]
    cameras = {name: each for name, each in features.items() if each.get("dtype") in ("video", "image")}
    videos = [name for name, each in cameras.items() if each["dtype"] == "video"]

    def path(template: object, prefix: str, camera: str = "") -> str:
        """Fills in a path template. `str.format` is avoided, since it would let the file read attributes."""
        fields = {"episode_index": number, "episode_chunk": number // int(info.get("chunks_size") or 1000)}
        fields |= {
            name: entry.get(f"{prefix}/{name}", fields["episode_chunk"]) for name in ("chunk_index", "file_index")
        }
        return _FIELD.sub(lambda each: str(fields.get(each[1], camera)).zfill(int(each[2] or 0)), str(template))

    expected = {_DATA: path(info.get("data_path"), _DATA)}
    expected |= {name: path(info.get("video_path"), f"videos/{name}", name) for name in videos}
    spans = {name: [entry.get(f"videos/{name}/{end}_timestamp") for end in ("from", "to")] for name in videos}
    facts = _EpisodeFacts(
        fps=info["fps"],
        length=entry.get("length"),
        cameras=list(cameras),
        videos={name: None if None in span else span for name, span in spans.items()},  # type: ignore[misc]
        expected=expected,
        action_names=_flat_names(features.get("action", {}).get("names")),
        entry_names={name: _flat_names(each.get("names")) for name, each in features.items() if name not in cameras},
        action_kind=features.get("action", {}).get("playmill_kind"),
        tasks=tasks,
    )
    files = {name: _locate(folder, each, name, number) for name, each in expected.items()}
    pixels = sum(math.prod(each.get("shape") or [0]) for each in cameras.values())
    split = next((name for name, episodes in info["splits"].items() if number in episodes), "")
    part = Part(number, facts.model_dump_json(), int(pixels * (facts.length or 0)), split)
    beside = tuple((name, file) for name, file in files.items() if file)
    return Files(folder.location / _INFO, beside, part, f"episode-{number}")


def _locate(folder: Folder, expected: str, key: str, number: int) -> str | None:
    """Returns the location of episode `number`'s table or video, or None. `key` is "data" or the camera's name.

    It tries the `expected` path in the dataset, and then searches for the file name that v2 would give it.
    """
    if ".." not in expected.split("/") and (file := folder.file(expected)):
        return file
    top = folder.folder(_DATA if key == _DATA else "videos")
    name = f"episode_{number:06d}.{'parquet' if key == _DATA else 'mp4'}"
    found = [
        each.files[name]
        for each in (top.below() if top else ())
        if name in each.files and (key == _DATA or f"/{key}/" in each.prefix)
    ]
    return found[0] if len(found) == 1 else None


def _flat_names(given: object) -> list[str]:
    """Returns the controls' names as a flat list. They come as a list, a list in a list, or `{"motors": [...]}`."""
    if isinstance(given, dict):
        if all(isinstance(each, int) for each in given.values()):
            return list(map(str, sorted(given, key=given.__getitem__)))
        given = list(given.values())
    if isinstance(given, list):
        return [name for each in given for name in _flat_names(each)]
    return [given] if isinstance(given, str) else []


def _tasks(meta: Path, limits: LimitSettings) -> dict[int, str]:
    file = next((each for each in (meta / "tasks.parquet", meta / "tasks.jsonl") if each.is_file()), None)
    return _tasks_in(file, Stamp.of(file), limits) if file else {}


@lru_cache(8)
def _tasks_in(file: Path, _: Stamp, limits: LimitSettings) -> dict[int, str]:
    """Returns each task's text by its number. The text is found by type, since its column has had several names."""
    rows = _rows(file, Limits(limits))
    return {row["task_index"]: next((each for each in row.values() if isinstance(each, str)), "") for row in rows}


def _open_episode(source: Source) -> tuple[Members, dict[str, VideoSpan], _EpisodeFacts]:
    from playmill.formats.containers.arrow import read_parquet, table_members

    if (part := source.files.part) is None:
        raise _fault_of_the_dataset(source)
    facts, limits, number = _EpisodeFacts.model_validate_json(part.facts), source.limits, part.key
    chosen = source.settings.arrays.observations
    videos = {
        name: span
        for name, span in facts.videos.items()
        if not chosen or any(names.is_meant_by(name, each) for each in chosen)
    }
    for name in (each for each in (_DATA, *videos) if each not in source.named):
        kind = "table" if name == _DATA else "video"
        raise BrokenFileError(f"its {kind} {facts.expected[name]} is missing", code="missing_part")
    refuse_lfs_pointer(file := source.named[_DATA])
    table = read_parquet(file, limits, where=None if _EPISODE_FILE.fullmatch(file.name) else ("episode_index", number))
    if not len(table) or facts.length not in (None, len(table)):
        raise BrokenFileError(
            f"{file.name} has {len(table):,} rows of this episode, and meta/episodes says {facts.length or 0:,}"
        )
    members = {name: _with_entry_names(each, facts) for name, each in table_members(table, limits).items()}
    if "task_index" in members and (tasks := _tasks(source.path.parent, source.settings.limits)):
        numbers = members["task_index"].read().ravel().tolist()
        members["task"] = of_texts("task", [tasks.get(each, "") for each in numbers], limits)
    if facts.action_names:
        members["action_names"] = of_texts("action_names", facts.action_names, limits)
    half = 0.5 / facts.fps
    clips = {
        name: VideoSpan(source.named[name], limits, span[0] - half, span[1] - half)
        if span
        else VideoSpan(source.named[name], limits, salvage=source.settings.salvage)
        for name, span in videos.items()
    }
    return {name: each for name, each in members.items() if name not in _NUMBERING}, clips, facts


def _with_entry_names(member: Member, facts: _EpisodeFacts) -> Member:
    """Gives a vector the names that the metadata has for its entries, if there is a distinct one for each."""
    given = facts.entry_names.get(member.name, [])
    fits = len(member.shape) <= 2 and len(set(given)) == len(given) == math.prod(member.shape[1:])
    return replace(member, entry_names=tuple(given)) if fits else member


def _fault_of_the_dataset(source: Source) -> RecordingError:
    try:
        (_info if source.path.name == "info.json" else _rows)(source.path, source.limits)
        _tasks(source.path.parent, source.settings.limits)
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        return BrokenFileError(f"its metadata is not as LeRobot writes it ({first_line(error)})")
    return BrokenFileError("meta/episodes lacks some or all of its episodes", code="missing_part")


def _content(source: Source) -> object:
    """Returns what identifies an episode: its own rows and video packets, wherever in the dataset they lie."""
    members, clips, facts = _open_episode(source)
    digest = xxhash.xxh3_128()
    for member in members.values():
        for entry in member.entries() if member.is_text else ():
            digest.update(xxhash.xxh3_64_digest(entry.encode() if isinstance(entry, str) else entry or b""))
        for block in member.blocks() if member.is_numeric and 0 not in member.shape else ():
            digest.update(block.data)
    videos = {name: clip.digest for name, clip in clips.items()}
    return [list(map(str, members.values())), digest.hexdigest(), facts.cameras, videos]


def _read(source: Source, sink: Sink) -> Recording:
    members, clips, facts = _open_episode(source)
    rows = max(each.rows for name, each in members.items() if name != "action_names")
    times = members["timestamp"].read().ravel() if "timestamp" in members else np.arange(rows) / facts.fps
    notes = Notes(damage=[note for clip in clips.values() for note in clip.notes])
    for name, clip in clips.items():
        if len(clip.times) != rows:
            text = f"the video of {name} has more frames than the table has rows, so they pair by their timestamps."
            notes.doubts.append(Message("extra_video_frames", text))
        members[name] = clip.member(name, None if len(clip.times) == rows else _frames_at(times, clip, name, facts))
    # Videos that the settings leave out are not opened, but messages still offer their names.
    members |= {name: unreadable(name, (), source.limits) for name in facts.videos if name not in clips}
    observed = [each for each in members if each.startswith("observation") and each not in facts.cameras]
    vectors = [_STATE] if _STATE in members else observed
    actions = ["action"] if "action" in members else [each for each in members if names.is_under(each, names.ACTIONS)]
    cameras = [name for name in facts.cameras if name in members or name in facts.videos]
    arrays = ArraySettings(
        observations=(*cameras, *(each for each in vectors if members[each].is_numeric)),
        actions=tuple(actions),
        action_kind=facts.action_kind,
    )
    hints = FormatHints("LeRobot", arrays, whole_episodes=True, own_folders=1)
    recording = read_steps(members, source, sink, hints, notes)
    found_by_decoding = (note for clip in clips.values() for note in clip.notes if note not in notes.damage)
    doubts = (*recording.conventions.doubts, *found_by_decoding)
    added = {"doubts": doubts, "frame_rate": None if TIME in recording.rows else facts.fps}
    return replace(recording, conventions=recording.conventions.model_copy(update=added))


def _frames_at(times: Array, clip: VideoSpan, camera: str, facts: _EpisodeFacts) -> Array:
    """Returns the position of the frame that is shown at each row's timestamp, as LeRobot's own loader chooses it."""
    span = facts.videos[camera]
    wanted, half = times + (span[0] if span else 0), 0.5 / facts.fps
    chosen = np.searchsorted(clip.times, wanted - half)
    has_enough_frames = len(clip.times) >= len(times) and chosen.max() < len(clip.times)
    if not has_enough_frames or (clip.times[chosen] > wanted + half).any() or (np.diff(chosen) < 1).any():
        raise BrokenFileError(
            f"its video {facts.expected[camera]} has {len(clip.times):,} frames for its {len(times):,} rows",
            code="video_length_differs",
        )
    return chosen


LEROBOT = layout_reader(
    "lerobot", revision=REVISION + 2, accepts="LeRobot datasets", read=_read, find=_find, content=_content
)

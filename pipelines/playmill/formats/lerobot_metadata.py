"""Finds the episodes of a LeRobot dataset, and parses what its `meta/` folder says of each."""

import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from playmill.config.settings import ActionKind, LimitSettings
from playmill.config.stages import ScanSettings
from playmill.formats.containers.logs import (
    LFS_POINTER,
    parse_json,
    parse_json_lines,
    peek,
    read_text,
    refuse_lfs_pointer,
)
from playmill.formats.folders import Folder
from playmill.formats.lerobot_depth import DepthCoding, depth_coding
from playmill.formats.limits import Limits
from playmill.formats.reader import Files, Part, Source, Stamp
from playmill.model.errors import BrokenFileError, RecordingError, first_line
from playmill.model.names import TRAIN, UNPLACED, split_in_name
from playmill.model.records import Record, content_name

DATA = "data"
"""The name of an episode's table among its files. Each of its videos has the name of its camera."""
EPISODE_FILE = re.compile(r"episode_([0-9]{1,9})\.parquet")
_INFO = "meta/info.json"
_FIELD = re.compile(r"\{(\w+)(?::0?([0-9]{1,2})d)?\}")
_RANGE = re.compile(r"\s*([0-9]{0,18})\s*:\s*([0-9]{0,18})\s*")


class EpisodeFacts(Record):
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
    depths: dict[str, DepthCoding]
    """How the depth is stored, for each camera that is marked as a depth map."""
    rivals: dict[str, int] = {}
    """For each camera, the number of another episode that claims some of the same frames, if there is one."""
    is_listed_twice: bool = False
    """True if the metadata has several entries for this episode, and they differ."""


class _Episode(NamedTuple):
    number: int
    facts: EpisodeFacts
    files: dict[str, str]
    """The location of each of the expected files that was found."""


class _Claim(NamedTuple):
    """The stretch of a video, in seconds, from which an episode takes its frames."""

    start: float
    stop: float
    episode: int


def find_episodes(folder: Folder, settings: ScanSettings) -> Iterator[Files]:
    """Yields the files of each episode, if the folder is a LeRobot dataset, and a stand-in for any faulty metadata."""
    info = folder.file(_INFO) if "meta" in folder.folders else None
    head = peek(info, 1 << 16) if info else ""
    if not info or not ("codebase_version" in head or head.startswith(LFS_POINTER)):
        return
    limits, episodes, faulty = Limits(settings.limits), [], []
    try:
        described, tasks = _info(Path(info), limits), content_name(tasks_of(Path(info).parent, settings.limits))
        for index in _indexes(folder) or [""]:
            try:
                episodes += [_episode(folder, described, entry, tasks) for entry in _entries(folder, index, limits)]
            except Exception:  # This index may still be being written. The other indexes' episodes are whole.
                faulty.append(index or info)
        # In v3, only the count of episodes shows that one of the index files is lost.
        if not faulty and folder.folder("meta/episodes") and len(episodes) < described.get("total_episodes", 0):
            faulty.append(info)
        found = [_files_of(folder, described, each) for each in _with_rivals(_once_each(episodes))]
    except Exception:  # The full reading will meet this fault again, and report it.
        found, faulty = [], []
    found += [_faulty(folder, Path(each)) for each in faulty]
    covers = tuple(str(folder.location / name) for name in ("meta", "data", "videos", "images"))
    yield from (each._replace(covers=covers) for each in found or [_faulty(folder, Path(info))])


def _faulty(folder: Folder, file: Path) -> Files:
    """Returns a stand-in recording for the metadata `file` that cannot be parsed, so that the fault gets a verdict.

    It includes all of the dataset's tables, so it counts as still being written for as long as any of them changes.
    """
    tables = [each for name in ("meta", "data") if name in folder.folders for each in folder.folders[name].below()]
    beside = tuple((name, path) for each in tables for name, path in sorted(each.files.items()))
    return Files(file, beside, name=file.relative_to(folder.location).as_posix())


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
    known, data = {entry["episode_index"] for entry in listed}, folder.folder(DATA)
    stems = [EPISODE_FILE.fullmatch(name) for each in (data.below() if data else ()) for name in each.files]
    return listed + [{"episode_index": number} for number in sorted({int(each[1]) for each in stems if each} - known)]


def _rows(file: Path, limits: Limits) -> list[dict[str, Any]]:
    refuse_lfs_pointer(file)
    if file.suffix == ".jsonl":
        return list(parse_json_lines(read_text(file, limits)).content)
    from playmill.formats.containers.arrow import read_parquet

    return list(read_parquet(file, limits, lambda name: not name.startswith("stats/")).to_pylist())


def _episode(folder: Folder, info: dict[str, Any], entry: dict[str, Any], tasks: str) -> _Episode:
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

    expected = {DATA: path(info.get("data_path"), DATA)}
    expected |= {name: path(info.get("video_path"), f"videos/{name}", name) for name in videos}
    spans = {name: [entry.get(f"videos/{name}/{end}_timestamp") for end in ("from", "to")] for name in videos}
    facts = EpisodeFacts(
        fps=info["fps"],
        length=entry.get("length"),
        cameras=list(cameras),
        videos={name: None if None in span else span for name, span in spans.items()},  # type: ignore[misc]
        expected=expected,
        action_names=_flat_names(features.get("action", {}).get("names")),
        entry_names={name: _flat_names(each.get("names")) for name, each in features.items() if name not in cameras},
        action_kind=features.get("action", {}).get("playmill_kind"),
        tasks=tasks,
        depths={name: coding for name, each in cameras.items() if (coding := depth_coding(each))},
    )
    files = {name: file for name, each in expected.items() if (file := _locate(folder, each, name, number))}
    return _Episode(number, facts, files)


def _once_each(episodes: list[_Episode]) -> list[_Episode]:
    """Returns one entry for each episode's number, and marks it if the metadata has a different one as well."""
    by_number: dict[int, _Episode] = {}
    for episode in episodes:
        if by_number.setdefault(episode.number, episode) != episode:
            marked = episode.facts.model_copy(update={"is_listed_twice": True})
            by_number[episode.number] = episode._replace(facts=marked)
    return list(by_number.values())


def _with_rivals(episodes: list[_Episode]) -> Iterator[_Episode]:
    """Yields the episodes, with `rivals` filled in for those that claim any of the frames that another does."""
    claims: defaultdict[tuple[str, str], list[_Claim]] = defaultdict(list)
    for number, facts, files in episodes:
        for camera in facts.videos.keys() & files.keys():
            start, stop = facts.videos[camera] or (0, math.inf)
            # Frames beyond the episode's rows are not used, and its end may be rounded by up to half a frame.
            stop = min(stop, start + (facts.length or math.inf) / facts.fps) - 0.5 / facts.fps
            claims[camera, files[camera]].append(_Claim(start, stop, number))
    rivals: defaultdict[int, dict[str, int]] = defaultdict(dict)
    for (camera, _), of_one_video in sorted(claims.items()):
        furthest, *later = sorted(of_one_video)
        for claim in later:
            if claim.start < furthest.stop:
                rivals[claim.episode].setdefault(camera, furthest.episode)
                rivals[furthest.episode].setdefault(camera, claim.episode)
            furthest = claim if claim.stop > furthest.stop else furthest
    for episode in episodes:
        yield episode._replace(facts=episode.facts.model_copy(update={"rivals": rivals[episode.number]}))


def _files_of(folder: Folder, info: dict[str, Any], episode: _Episode) -> Files:
    number, facts, files = episode
    pixels = sum(math.prod(info["features"][camera].get("shape") or [0]) for camera in facts.cameras)
    split = next((name for name, episodes in info["splits"].items() if number in episodes), "")
    part = Part(
        number, facts.model_dump_json(), int(pixels * (facts.length or 0)), split, content_name(facts.entry_names)
    )
    return Files(folder.location / _INFO, tuple(files.items()), part, f"episode-{number}")


def _locate(folder: Folder, expected: str, key: str, number: int) -> str | None:
    """Returns the location of episode `number`'s table or video, or None. `key` is "data" or the camera's name.

    It tries the `expected` path in the dataset, and then searches for the file name that v2 would give it.
    """
    if ".." not in expected.split("/") and (file := folder.file(expected)):
        return file
    top = folder.folder(DATA if key == DATA else "videos")
    name = f"episode_{number:06d}.{'parquet' if key == DATA else 'mp4'}"
    found = [
        each.files[name]
        for each in (top.below() if top else ())
        if name in each.files and (key == DATA or f"/{key}/" in each.prefix)
    ]
    return found[0] if len(found) == 1 else None


def _flat_names(given: object) -> list[str]:
    """Returns a vector's names as a flat list. They come as a list, a list in a list, or `{"motors": [...]}`."""
    if isinstance(given, dict):
        if all(isinstance(each, int) for each in given.values()):
            return list(map(str, sorted(given, key=given.__getitem__)))
        given = list(given.values())
    if isinstance(given, list):
        return [name for each in given for name in _flat_names(each)]
    return [given] if isinstance(given, str) else []


def tasks_of(meta: Path, limits: LimitSettings) -> dict[int, str]:
    """Returns the text of each task that the folder `meta` lists, by its number."""
    file = next((each for each in (meta / "tasks.parquet", meta / "tasks.jsonl") if each.is_file()), None)
    return _tasks_in(file, Stamp.of(file), limits) if file else {}


@lru_cache(8)
def _tasks_in(file: Path, _: Stamp, limits: LimitSettings) -> dict[int, str]:
    """Parses a list of tasks. The text is found by type, since its column has had several names."""
    rows = _rows(file, Limits(limits))
    return {row["task_index"]: next((each for each in row.values() if isinstance(each, str)), "") for row in rows}


def fault_of_the_dataset(source: Source) -> RecordingError:
    """Returns the rejection for a stand-in recording, which `find_episodes` gave for faulty metadata."""
    try:
        (_info if source.path.name == "info.json" else _rows)(source.path, source.limits)
        tasks_of(source.path.parent, source.settings.limits)
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        return BrokenFileError(f"its metadata is not as LeRobot writes it ({first_line(error)})")
    return BrokenFileError("meta/episodes lacks some or all of its episodes", code="missing_part")

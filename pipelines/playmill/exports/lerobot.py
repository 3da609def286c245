"""A LeRobot dataset of v3.0. Each few episodes make a table, a file of the index, and videos for each camera."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from playmill.exports.episodes import Episode, Episodes, blocks_of
from playmill.exports.statistics import PixelStatistics, RowStatistics
from playmill.model.errors import SettingsError, listed
from playmill.model.names import ACTION, BRANCHES, LABEL, OBS, REWARD, TERMINATED, TIME, TRUNCATED, as_file_name
from playmill.model.schema import Stream
from playmill.runtime.progress import Advance
from playmill.tables.columns import Array, Columns

_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA_PATH, _VIDEO_PATH = f"data/{_FILE}.parquet", f"videos/{{video_key}}/{_FILE}.mp4"
_STATE = "observation.state"
_FILES_A_CHUNK = 1000
_SECONDS_A_FILE = 600
"""No video is longer, whatever the size of the tables, unless it is of one episode.

LeRobot adds a step's float32 time to its episode's start in the video, and wants a frame within 0.1 ms of the sum. Past
1,024 s, rounding alone breaks that. An episode that starts its video adds zero, and so may be of any length.
"""
_VALUES_A_ROW_GROUP = 1 << 19
_SPLIT_NAMES = {"dev": "val"}
_MADE_UP_FPS = 30
_KEYFRAME_EVERY, _CRF = 2, 18


def write_lerobot(
    episodes: Episodes, folder: Path, samples_a_file: int | None, fps: int | None, advance: Advance
) -> list[str]:
    fps, rate_notes = _frame_rate(episodes, fps)
    writer = _Writer(episodes, folder, fps)
    for number, some in enumerate(_in_files(episodes, samples_a_file or _SECONDS_A_FILE * fps)):
        writer.write_file(number, some, advance)
    writer.write_metadata()
    notes = [*episodes.notes(), *rate_notes, *_notes(episodes, writer.cameras.values())]
    lines = [episodes.origin, "", *(f"- {note}" for note in notes)]
    (folder / "README.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return notes


def _frame_rate(episodes: Episodes, given: int | None) -> tuple[int, list[str]]:
    """LeRobot's steps are evenly spaced, at a whole number a second."""
    if given:
        return given, []
    times = [each.columns[TIME] for each in episodes if TIME in each.columns]
    steps = np.concatenate([np.empty(0), *map(np.diff, times)])
    if not (steps := steps[steps > 0]).size:
        return _MADE_UP_FPS, [
            f"The recordings have no times, so the frame rate of {_MADE_UP_FPS} is made up: give --fps."
        ]
    rate = 1 / np.median(steps)
    fps = int(np.clip(round(rate), 1, 1000))
    if (abs(steps * fps - 1) < 0.01).all():
        return fps, []
    return fps, [
        f"The steps came at about {rate:.3g} a second, and are given even times at {fps}. --fps sets another rate."
    ]


def _notes(episodes: Episodes, cameras: Iterable[Stream]) -> Iterator[str]:
    schema, cameras = episodes.schema, list(cameras)
    if cameras:
        yield f"The videos are H.264 at CRF {_CRF}, which loses some detail."
    if grey := [episodes.name_of(each) for each in cameras if each.shape[2] == 1]:
        yield f"The one channel of {listed(grey)} is repeated as three."
    if left_out := [episodes.name_of(each) for each in schema.images if each not in cameras]:
        yield f"A video holds only 8-bit grey or RGB, so {listed(left_out)} is left out. `export minari` keeps it."
    if episodes.with_last_observation:
        yield f"LeRobot has no place for last observations, so {episodes.with_last_observation:,} are left out."
    if LABEL in episodes.columns:
        yield "LeRobot's policies take floats, so each class is a one-hot row of action."
    if BRANCHES in episodes.columns:
        yield f"LeRobot's policies take floats, so {listed(schema.controls[BRANCHES])} are such in action."


def _in_files(episodes: Iterable[Episode], most_steps: int) -> Iterator[list[Episode]]:
    some: list[Episode] = []
    steps = 0
    for episode in episodes:
        if some and steps + len(episode.positions) > most_steps:
            yield some
            some, steps = [], 0
        some.append(episode)
        steps += len(episode.positions)
    yield some


class _Writer:
    def __init__(self, episodes: Episodes, folder: Path, fps: int) -> None:
        self._episodes, self._folder, self._fps = episodes, folder, fps
        schema = episodes.schema
        self.cameras = {
            f"observation.images.{as_file_name(episodes.name_of(each).replace('/', '.'))}": each
            for each in schema.images
            if (each.dtype == "uint8" or each.to_255) and each.shape[2] in (1, 3)
        }
        if schema.images and schema.main_input not in self.cameras.values():
            raise SettingsError(f"A video holds only 8-bit grey or RGB, and not {schema.main_input}: export as minari.")
        self._tasks: dict[str, int] = {}
        self._features: dict[str, dict[str, Any]] = {}
        self._pixel_statistics = {key: PixelStatistics() for key in self.cameras}
        self._row_statistics: dict[str, RowStatistics] = defaultdict(lambda: RowStatistics(episodes.samples))
        self._written_episodes = self._written_steps = self._written_videos = 0

    def write_file(self, number: int, episodes: list[Episode], advance: Advance) -> None:
        place = _place(number)
        with (
            _Table(self._path(_DATA_PATH, **place), _joined_steps) as steps,
            _Table(self._path(f"meta/episodes/{_FILE}.parquet", **place), pa.Table.from_pylist) as index,
        ):
            for some in _in_files(episodes, _SECONDS_A_FILE * self._fps):
                with self._next_videos() as (videos, video_place):
                    for episode in some:
                        entry = self._entry(episode, place) | self._tabulated(episode, steps, advance)
                        for key, video in videos.items():
                            entry |= self._filmed(episode, key, video, video_place, advance)
                        index.add(entry)
                        self._written_episodes += 1
                        self._written_steps += len(episode.positions)

    @contextmanager
    def _next_videos(self) -> Iterator[tuple[dict[str, "_Video"], dict[str, int]]]:
        place, videos = _place(self._written_videos), {}
        self._written_videos += 1
        with ExitStack() as stack:
            for key, image in self.cameras.items():
                path = self._path(_VIDEO_PATH, video_key=key, **place)
                videos[key] = stack.enter_context(_Video(path, image, self._fps))
            yield videos, place

    def write_metadata(self) -> None:
        split = self._episodes.split
        info = {
            "codebase_version": "v3.0",
            "robot_type": None,
            "fps": self._fps,
            "total_episodes": self._written_episodes,
            "total_frames": self._written_steps,
            "total_tasks": len(self._tasks),
            "chunks_size": _FILES_A_CHUNK,
            "splits": {_SPLIT_NAMES.get(split, split): f"0:{self._written_episodes}"},
            "data_path": _DATA_PATH,
            "video_path": _VIDEO_PATH if self.cameras else None,
            "features": {key: _video_feature(image, self._fps) for key, image in self.cameras.items()} | self._features,
        }
        statistics = {name: each.as_json() for name, each in (self._pixel_statistics | self._row_statistics).items()}
        for name, content in {"info": info, "stats": statistics}.items():
            self._path(f"meta/{name}.json").write_text(json.dumps(content, indent=1), encoding="utf-8")
        tasks = pd.DataFrame({"task_index": list(self._tasks.values())}, pd.Index(list(self._tasks), name="task"))
        tasks.to_parquet(self._path("meta/tasks.parquet"))

    def _columns(self, episode: Episode, part: slice) -> Columns:
        steps, recorded = np.arange(part.start, part.stop), {name: each[part] for name, each in episode.columns.items()}
        columns = {_STATE: self._episodes.vectors(episode.positions[part])} if self._episodes.vector_width else {}
        if LABEL in recorded:
            columns["action"] = (recorded[LABEL][:, None] == np.arange(len(self._episodes.class_names))).astype("f4")
        else:
            columns["action"] = np.hstack(
                [recorded[name] for name in (ACTION, BRANCHES) if name in recorded], dtype="f4"
            )
        return (
            columns
            | ({"next.reward": recorded[REWARD]} if REWARD in recorded else {})
            | {
                "next.done": recorded[TERMINATED] | recorded[TRUNCATED],
                "next.terminated": recorded[TERMINATED],
                "next.truncated": recorded[TRUNCATED],
                "timestamp": (steps / self._fps).astype(np.float32),
                "frame_index": steps,
                "episode_index": np.full(len(steps), self._written_episodes),
                "index": self._written_steps + steps,
                "task_index": np.full(len(steps), self._tasks.setdefault(episode.task, len(self._tasks))),
            }
        )

    def _entry(self, episode: Episode, place: dict[str, int]) -> dict[str, Any]:
        return {
            "episode_index": self._written_episodes,
            "tasks": [episode.task],
            "length": len(episode.positions),
            "dataset_from_index": self._written_steps,
            "dataset_to_index": self._written_steps + len(episode.positions),
            **_under("data", place),
            **_under("meta/episodes", place),
        }

    def _tabulated(self, episode: Episode, table: "_Table", advance: Advance) -> dict[str, Any]:
        """Adds the episode's steps to the table, a block at a time, and returns their statistics."""
        steps, episodes = len(episode.positions), self._episodes
        own: dict[str, RowStatistics] = defaultdict(lambda: RowStatistics(steps))
        for part in blocks_of(steps, episodes.vector_width + len(episodes.class_names or episodes.control_names)):
            table.add(columns := self._columns(episode, part))
            self._features = self._features or {name: self._feature(name, each) for name, each in columns.items()}
            for name, column in columns.items():
                own[name].add(column)
                self._row_statistics[name].add(column)
            advance(0 if self.cameras else part.stop - part.start)
        return {key: value for name in own for key, value in _under(f"stats/{name}", own[name].as_json()).items()}

    def _filmed(
        self, episode: Episode, key: str, video: "_Video", place: dict[str, int], advance: Advance
    ) -> dict[str, Any]:
        start, own, is_first_camera = video.seconds, PixelStatistics(), key == next(iter(self.cameras))
        for block in self._episodes.pixels(self.cameras[key], episode.positions):
            frames = block.astype(np.uint8, copy=False).repeat(3 // block.shape[3], axis=3)
            video.add(frames)
            own.add(frames)
            advance(len(frames) * is_first_camera)
        self._pixel_statistics[key].join(own)
        span = {"from_timestamp": start, "to_timestamp": video.seconds}
        return _under(f"videos/{key}", place | span) | _under(f"stats/{key}", own.as_json())

    def _feature(self, name: str, column: Array) -> dict[str, Any]:
        feature, schema = (
            {"dtype": column.dtype.name, "shape": column.shape[1:] or (1,), "names": None},
            self._episodes.schema,
        )
        if name == _STATE:
            sizes = {each.name: int(np.prod(each.shape)) for each in schema.sensors if each.input == OBS}
            sizes = sizes or {OBS: column.shape[1]}
            return feature | {
                "names": [each + f"_{n}" * (size > 1) for each, size in sizes.items() for n in range(size)]
            }
        if name != "action":
            return feature
        # LeRobot passes over `playmill_kind`, which gives classes and buttons back to playmill as they were.
        if LABEL in self._episodes.columns:
            return feature | {"names": self._episodes.class_names, "playmill_kind": "label"}
        kind = "continuous" if ACTION in schema.controls else "buttons"
        return feature | {"names": self._episodes.control_names, "playmill_kind": kind}

    def _path(self, template: str, **fields: object) -> Path:
        (path := self._folder / template.format(**fields)).parent.mkdir(parents=True, exist_ok=True)
        return path


class _Table:
    """A Parquet file that is written a row group at a time. `join` makes one of the parts that were added."""

    def __init__(self, path: Path, join: Callable[[list[dict[str, Any]]], pa.Table]) -> None:
        self._path, self._join, self._values = path, join, 0
        self._parts: list[dict[str, Any]] = []
        self._writer: pq.ParquetWriter | None = None
        self._closing = ExitStack()

    def __enter__(self) -> "_Table":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._closing:
            if self._parts and not error:
                self._flush()

    def add(self, part: dict[str, Any]) -> None:
        self._parts.append(part)
        self._values += sum(map(np.size, part.values()))
        if self._values >= _VALUES_A_ROW_GROUP:
            self._flush()

    def _flush(self) -> None:
        table, self._parts, self._values = self._join(self._parts), [], 0
        if self._writer is None:
            # With a Python file, a failed write keeps its error number, and leaves nothing open.
            file = self._closing.enter_context(self._path.open("wb"))
            self._writer = self._closing.enter_context(pq.ParquetWriter(file, table.schema))
        self._writer.write_table(table)


class _Video:
    def __init__(self, path: Path, image: Stream, fps: int) -> None:
        self._container, self._fps, self._frames = av.open(path, "w"), fps, 0
        options = {"g": str(_KEYFRAME_EVERY), "crf": str(_CRF), "preset": "veryfast"}
        self._stream = self._container.add_stream("libx264", fps, options)
        self._stream.height, self._stream.width, self._stream.pix_fmt = *image.shape[:2], _pixel_format(image)

    def __enter__(self) -> "_Video":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._container:
            if not error:  # FFmpeg crashes the process if it is given another packet after a write has failed.
                self._container.mux(self._stream.encode())

    @property
    def seconds(self) -> float:
        return self._frames / self._fps

    def add(self, frames: Array) -> None:
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base, self._frames = self._frames, Fraction(1, self._fps), self._frames + 1
            self._container.mux(self._stream.encode(frame))


def _place(number: int) -> dict[str, int]:
    return dict(zip(("chunk_index", "file_index"), divmod(number, _FILES_A_CHUNK), strict=True))


def _joined_steps(blocks: list[Columns]) -> pa.Table:
    return pa.table({name: _as_arrow(np.concatenate([each[name] for each in blocks])) for name in blocks[0]})


def _pixel_format(image: Stream) -> str:
    """Browsers play only the first, which needs even sides."""
    return "yuv444p" if image.shape[0] % 2 or image.shape[1] % 2 else "yuv420p"


def _video_feature(image: Stream, fps: int) -> dict[str, Any]:
    height, width, _ = image.shape
    video = {
        "height": height,
        "width": width,
        "channels": 3,
        "fps": fps,
        "codec": "h264",
        "pix_fmt": _pixel_format(image),
    }
    info = {f"video.{name}": value for name, value in (video | {"g": _KEYFRAME_EVERY, "crf": _CRF}).items()}
    return {
        "dtype": "video",
        "shape": [height, width, 3],
        "names": ["height", "width", "channels"],
        "info": info | {"has_audio": False, "is_depth_map": False},
    }


def _as_arrow(column: Array) -> Any:
    """LeRobot keeps a vector of one number as that number."""
    values = pa.array(column.ravel())
    return values if len(values) == len(column) else pa.FixedSizeListArray.from_arrays(values, column.shape[1])


def _under(prefix: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in fields.items()}

"""Writes a split as a LeRobot v3.0 dataset.

Episodes are written in groups. A group gets a table of its steps, a table of its episodes, and videos for each camera.
"""

import json
import math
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

from playmill.exports.episodes import ExportedEpisode, SplitEpisodes, blocks_of
from playmill.exports.statistics import PixelStatistics, RowStatistics
from playmill.model.errors import SettingsError, listed
from playmill.model.names import ACTION, BRANCHES, LABEL, REWARD, TASK, TERMINATED, TIME, TRUNCATED, as_file_name
from playmill.model.own_columns import TEXT
from playmill.model.schema import Stream
from playmill.runtime.progress import Advance
from playmill.tables.columns import Array, Columns

_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA_PATH, _VIDEO_PATH = f"data/{_FILE}.parquet", f"videos/{{video_key}}/{_FILE}.mp4"
_STATE, _REWARD = "observation.state", "next.reward"
_FILES_A_CHUNK = 1000
_SECONDS_A_FILE = 600
"""The most seconds in a video file that holds several episodes, whatever `--samples-per-file` says.

LeRobot adds a step's float32 time to its episode's start in the video, and wants a frame within 0.1 ms of the sum. Past
1,024 s, rounding alone breaks that. An episode that starts its video adds zero, and so may be of any length.
"""
_VALUES_A_ROW_GROUP = 1 << 19
_SPLIT_NAMES = {"dev": "val"}
_MADE_UP_FPS = 30
_KEYFRAME_EVERY, _CRF = 2, 18
_AddPart = Callable[[dict[str, Any]], None]


def write_lerobot(
    episodes: SplitEpisodes, folder: Path, samples_a_file: int | None, fps: int | None, advance: Advance
) -> list[str]:
    """Writes the episodes into `folder` as a LeRobot dataset, and returns notes on how it differs from the recordings.

    `samples_a_file` limits the steps in a table, but no episode is divided. `fps` defaults to the recorded rate.
    """
    fps, rate_notes = _frame_rate(episodes, fps)
    writer = _Writer(episodes, folder, fps)
    for number, some in enumerate(_in_files(episodes, samples_a_file or _SECONDS_A_FILE * fps)):
        writer.write_file(number, some, advance)
    writer.write_metadata()
    notes = [*episodes.notes(), *rate_notes, *_notes(episodes, list(writer.cameras.values()))]
    lines = [episodes.origin, "", *(f"- {note}" for note in notes)]
    (folder / "README.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return notes


def _frame_rate(episodes: SplitEpisodes, given: int | None) -> tuple[int, list[str]]:
    """Returns the export's whole number of steps a second: `given`, or else the median recorded rate, or else 30.

    The list has a note for the user if the rate is made up, or if the recorded times do not keep to it.
    """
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


def _notes(episodes: SplitEpisodes, cameras: list[Stream]) -> Iterator[str]:
    schema = episodes.schema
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
        yield f"LeRobot's policies take floats, so {listed(schema.controls[BRANCHES])} are floats in action."


def _in_files(episodes: Iterable[ExportedEpisode], most_steps: int) -> Iterator[list[ExportedEpisode]]:
    """Groups consecutive episodes, up to `most_steps` steps in a group. A longer episode is a group by itself."""
    some: list[ExportedEpisode] = []
    steps = 0
    for episode in episodes:
        if some and steps + len(episode.positions) > most_steps:
            yield some
            some, steps = [], 0
        some.append(episode)
        steps += len(episode.positions)
    yield some


class _Writer:
    """Writes the files of one export, and keeps the counts and statistics that its metadata needs at the end."""

    def __init__(self, episodes: SplitEpisodes, folder: Path, fps: int) -> None:
        self._episodes, self._folder, self._fps = episodes, folder, fps
        schema = episodes.schema
        self.cameras = {
            f"observation.images.{as_file_name(episodes.name_of(each).replace('/', '.'))}": each
            for each in schema.images
            if (each.dtype == "uint8" or each.to_255) and each.shape[2] in (1, 3)
        }
        if schema.images and schema.main_input not in self.cameras.values():
            raise SettingsError(f"A video holds only 8-bit grey or RGB, and not {schema.main_input}: export as minari.")
        # Text has no statistics, and those of a column with a gap would be NaN.
        self._without_statistics = {_REWARD} if episodes.unknown_rewards else set()
        for column in episodes.manifest.columns:
            if column.dtype == TEXT or not np.isfinite(episodes.columns[column.name]).all():
                self._without_statistics.add(column.name)
        self._tasks: dict[str, int] = {}
        self._features: dict[str, dict[str, Any]] = {}
        self._pixel_statistics = {key: PixelStatistics() for key in self.cameras}
        self._row_statistics: dict[str, RowStatistics] = defaultdict(lambda: RowStatistics(episodes.samples))
        self._written_episodes = self._written_steps = self._written_videos = 0

    def write_file(self, number: int, episodes: list[ExportedEpisode], advance: Advance) -> None:
        """Writes the two tables and the videos of one group of episodes."""
        place = _place(number)
        with (
            _parquet_file(self._path(_DATA_PATH, **place), _joined_steps) as add_steps,
            _parquet_file(self._path(f"meta/episodes/{_FILE}.parquet", **place), pa.Table.from_pylist) as add_entry,
        ):
            for some in _in_files(episodes, _SECONDS_A_FILE * self._fps):
                with self._next_videos() as videos:
                    for episode in some:
                        entry = self._entry(episode, place) | self._write_steps(episode, add_steps, advance)
                        for key, video in videos.items():
                            entry |= self._write_frames(episode, key, video, advance)
                        add_entry(entry)
                        self._written_episodes += 1
                        self._written_steps += len(episode.positions)

    @contextmanager
    def _next_videos(self) -> Iterator[dict[str, "_Video"]]:
        """Opens a new video for each camera."""
        with ExitStack() as stack:
            videos = {}
            for key, image in self.cameras.items():
                path = self._path(_VIDEO_PATH, video_key=key, **_place(self._written_videos))
                videos[key] = stack.enter_context(_Video(path, image, self._fps))
            yield videos
        self._written_videos += 1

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

    def _columns(self, episode: ExportedEpisode, part: slice) -> Columns:
        """Returns a block of an episode's steps, under LeRobot's column names."""
        steps = np.arange(part.start, part.stop)
        recorded = {name: each[part] for name, each in episode.columns.items()}
        columns = {_STATE: self._episodes.vectors(episode.positions[part])} if self._episodes.vector_width else {}
        if LABEL in recorded:
            columns["action"] = (recorded[LABEL][:, None] == np.arange(len(self._episodes.class_names))).astype("f4")
        else:
            controls = [recorded[name] for name in (ACTION, BRANCHES) if name in recorded]
            columns["action"] = np.hstack(controls, dtype="f4")
        if REWARD in recorded:
            columns[_REWARD] = recorded[REWARD]
        columns |= {each.name: recorded[each.name] for each in self._episodes.manifest.columns}
        tasks, which = np.unique(recorded[TASK], return_inverse=True)
        return columns | {
            "next.done": recorded[TERMINATED] | recorded[TRUNCATED],
            "next.terminated": recorded[TERMINATED],
            "next.truncated": recorded[TRUNCATED],
            "timestamp": (steps / self._fps).astype(np.float32),
            "frame_index": steps,
            "episode_index": np.full(len(steps), self._written_episodes),
            "index": self._written_steps + steps,
            "task_index": np.array([self._tasks[self._episodes.tasks[each]] for each in tasks.tolist()])[which],
        }

    def _entry(self, episode: ExportedEpisode, place: dict[str, int]) -> dict[str, Any]:
        return {
            "episode_index": self._written_episodes,
            "tasks": self._episodes.tasks_of(episode),
            "length": len(episode.positions),
            "dataset_from_index": self._written_steps,
            "dataset_to_index": self._written_steps + len(episode.positions),
            **_under("data", place),
            **_under("meta/episodes", place),
        }

    def _write_steps(self, episode: ExportedEpisode, add: _AddPart, advance: Advance) -> dict[str, Any]:
        """Adds the episode's steps to the table, a block at a time, and returns their statistics."""
        steps, episodes = len(episode.positions), self._episodes
        own: dict[str, RowStatistics] = defaultdict(lambda: RowStatistics(steps))
        for task in episodes.tasks_of(episode):
            self._tasks.setdefault(task, len(self._tasks))
        width = episodes.vector_width + len(episodes.class_names or episodes.control_names)
        for part in blocks_of(steps, width + sum(math.prod(each.shape) for each in episodes.manifest.columns)):
            columns = self._columns(episode, part)
            add(columns)
            self._features = self._features or {name: self._feature(name, each) for name, each in columns.items()}
            for name, column in columns.items():
                if name in self._without_statistics:
                    continue
                own[name].add(column)
                self._row_statistics[name].add(column)
            advance(0 if self.cameras else part.stop - part.start)
        return {key: value for name in own for key, value in _under(f"stats/{name}", own[name].as_json()).items()}

    def _write_frames(self, episode: ExportedEpisode, key: str, video: "_Video", advance: Advance) -> dict[str, Any]:
        """Appends the episode's frames from the camera `key` to `video`.

        Returns the fields for the table of episodes: the video's number, the start and end times, and statistics.
        """
        start, own = video.seconds, PixelStatistics()
        is_first_camera = key == next(iter(self.cameras))
        for block in self._episodes.pixels(self.cameras[key], episode.positions):
            frames = block.astype(np.uint8, copy=False).repeat(3 // block.shape[3], axis=3)
            video.add(frames)
            own.add(frames)
            advance(len(frames) if is_first_camera else 0)
        self._pixel_statistics[key].join(own)
        span = _place(self._written_videos) | {"from_timestamp": start, "to_timestamp": video.seconds}
        return _under(f"videos/{key}", span) | _under(f"stats/{key}", own.as_json())

    def _feature(self, name: str, column: Array) -> dict[str, Any]:
        """Describes a column of the steps' table for `info.json`."""
        schema, dtype = self._episodes.schema, "string" if column.dtype == TEXT else column.dtype.name
        feature = {"dtype": dtype, "shape": column.shape[1:] or (1,), "names": None}
        if name == _STATE:
            return feature | {"names": schema.state_names}
        if name != "action":
            return feature
        # LeRobot ignores `playmill_kind`. playmill uses it to read classes and buttons back from the floats.
        if LABEL in self._episodes.columns:
            return feature | {"names": self._episodes.class_names, "playmill_kind": "label"}
        kind = "continuous" if ACTION in schema.controls else "buttons"
        return feature | {"names": self._episodes.control_names, "playmill_kind": kind}

    def _path(self, template: str, **fields: object) -> Path:
        path = self._folder / template.format(**fields)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


@contextmanager
def _parquet_file(path: Path, join: Callable[[list[dict[str, Any]]], pa.Table]) -> Iterator[_AddPart]:
    """Yields a function that adds a dict of data to a new Parquet file, which is complete when the block ends.

    The dicts are buffered, and `join` turns a list of them into the table for one row group.
    """
    parts: list[dict[str, Any]] = []
    writer, values = None, 0

    def flush() -> None:
        nonlocal writer, values
        table = join(parts)
        parts.clear()
        values = 0
        writer = writer or stack.enter_context(pq.ParquetWriter(file, table.schema))
        writer.write_table(table)

    def add(part: dict[str, Any]) -> None:
        nonlocal values
        parts.append(part)
        values += sum(map(np.size, part.values()))
        if values >= _VALUES_A_ROW_GROUP:
            flush()

    # PyArrow gets a Python file, so that a failed write keeps its error number and leaves nothing open.
    with path.open("wb") as file, ExitStack() as stack:
        yield add
        if parts:
            flush()


class _Video:
    """Encodes RGB frames into an H.264 file, which is complete when the `with` block ends."""

    def __init__(self, path: Path, image: Stream, fps: int) -> None:
        self._container = av.open(path, "w")
        self._fps, self._frames = fps, 0
        options = {"g": str(_KEYFRAME_EVERY), "crf": str(_CRF), "preset": "veryfast"}
        self._stream = self._container.add_stream("libx264", fps, options)
        self._stream.height, self._stream.width = image.shape[:2]
        self._stream.pix_fmt = _pixel_format(image)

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
            frame.pts, frame.time_base = self._frames, Fraction(1, self._fps)
            self._frames += 1
            self._container.mux(self._stream.encode(frame))


def _place(number: int) -> dict[str, int]:
    return dict(zip(("chunk_index", "file_index"), divmod(number, _FILES_A_CHUNK), strict=True))


def _joined_steps(blocks: list[Columns]) -> pa.Table:
    return pa.table({name: _as_arrow(np.concatenate([each[name] for each in blocks])) for name in blocks[0]})


def _pixel_format(image: Stream) -> str:
    """Returns the video's pixel format: yuv420p, which browsers can play, or yuv444p if the height or width is odd."""
    return "yuv444p" if image.shape[0] % 2 or image.shape[1] % 2 else "yuv420p"


def _video_feature(image: Stream, fps: int) -> dict[str, Any]:
    height, width, _ = image.shape
    video = {"height": height, "width": width, "channels": 3, "fps": fps}
    coding = {"codec": "h264", "pix_fmt": _pixel_format(image), "g": _KEYFRAME_EVERY, "crf": _CRF}
    info = {f"video.{name}": value for name, value in (video | coding).items()}
    return {
        "dtype": "video",
        "shape": [height, width, 3],
        "names": ["height", "width", "channels"],
        "info": info | {"has_audio": False, "is_depth_map": False},
    }


def _as_arrow(column: Array) -> Any:
    """Converts a column to Arrow. Vectors of length one become plain numbers, as LeRobot expects."""
    values = pa.array(column.ravel())
    return values if len(values) == len(column) else pa.FixedSizeListArray.from_arrays(values, column.shape[1])


def _under(prefix: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in fields.items()}

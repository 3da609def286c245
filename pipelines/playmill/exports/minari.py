"""Writes a split as a Minari dataset, in the HDF5 layout of Minari 0.6, with lossless pixels."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from playmill.exports.episodes import ExportedEpisode, SplitEpisodes, blocks_of
from playmill.formats.minari import MADE_UP
from playmill.model.names import ACTION, LABEL, OBS, REWARD, TASK, TERMINATED, TIME, TRUNCATED
from playmill.model.own_columns import TEXT
from playmill.model.schema import Sensor, Stream
from playmill.runtime.progress import Advance
from playmill.runtime.threads import run_tasks
from playmill.tables.columns import Array

Space = dict[str, Any]
_MINARI_VERSION = "0.6.0"


def write_minari(episodes: SplitEpisodes, folder: Path, name: str, advance: Advance) -> list[str]:
    """Writes the dataset into `folder`, and returns notes on how it differs from the recordings."""
    data = folder / "data"
    data.mkdir()
    schema, sensors, notes = episodes.schema, _sensors(episodes), list(_notes(episodes))

    def write(path: Path, report: Advance) -> None:
        def checked(amount: int) -> None:
            output.raise_failure()
            report(amount)

        with _UnfailingFile(path) as output, h5py.File(output, "w", track_order=True) as file:
            is_named = len(schema.targets) > 1 or any(each.names for each in schema.targets)
            if names := episodes.control_names if is_named else schema.class_names:
                file.attrs["action_names"] = list(names)
            for number, episode in enumerate(episodes):
                group = file.create_group(f"episode_{number}", track_order=True)
                _write_observations(group, episodes, sensors, episode, checked)
                _write_steps(group, episodes, episode, number)
                checked(len(episode.positions))
        output.raise_failure()

    # On the main thread, Ctrl-C could be raised inside one of HDF5's writes, which would count as a failure.
    run_tasks(write, [data / "main_data.hdf5"], 1, advance)
    observations = {_key(each): _observation_space(episodes, each) for each in sensors}
    metadata = {
        "total_episodes": len(episodes),
        "total_steps": episodes.samples,
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "dataset_id": _dataset_id(name),
        "minari_version": _MINARI_VERSION,
        "dataset_size": round((data / "main_data.hdf5").stat().st_size / 1e6, 1),
        "description": " ".join([episodes.origin, *notes]),
        "observation_space": json.dumps(_joined(observations)),
        "action_space": json.dumps(_joined({each.name: _action_space(episodes, each) for each in schema.targets})),
    }
    (data / "metadata.json").write_text(json.dumps(metadata), encoding="utf-8")
    return notes


def _notes(episodes: SplitEpisodes) -> Iterator[str]:
    yield from episodes.notes()
    if lacking := len(episodes) - episodes.with_last_observation:
        yield (
            f"{lacking:,} of the {len(episodes):,} episodes have no recorded last observation, which Minari needs. "
            f"They repeat the one before, and have {MADE_UP} in their metadata."
        )
    if REWARD not in episodes.columns:
        yield "The recordings have no rewards, so all rewards are 0."
    if not (episodes.schema.class_names and len(episodes.schema.targets) == 1):
        yield "The action space is as wide as the actions that were recorded, which may be narrower than the game's."


def _write_observations(
    group: h5py.Group, episodes: SplitEpisodes, sensors: list[Sensor], episode: ExportedEpisode, report: Advance
) -> None:
    """Writes an episode's observations into its HDF5 group: one for each step, and one after the last action.

    If that last one was not recorded, the last step's observation is repeated.
    """
    seen = np.append(episode.positions, episode.positions[-1] if episode.last is None else episode.last)
    vectors = []
    for sensor, (parent, name) in zip(sensors, _places(group, "observations", list(map(_key, sensors))), strict=True):
        if sensor.input == OBS:
            vectors.append((sensor, parent.create_dataset(name, (len(seen), *sensor.shape), np.float32)))
        else:
            image = next(each for each in episodes.schema.images if each.name == sensor.input)
            shape, start = (len(seen), *image.shape), 0
            stored = parent.create_dataset(name, shape, image.dtype, chunks=(1, *image.shape), compression=1)
            for block in episodes.pixels(image, seen):
                stored[start : start + len(block)] = block
                start += len(block)
                report(0)
    for part in blocks_of(len(seen), episodes.vector_width) if vectors else ():
        block = episodes.vectors(seen[part])
        for sensor, stored in vectors:
            stored[part] = block[:, sensor.offset : sensor.offset + sensor.shape[0]]
        report(0)


def _write_steps(group: h5py.Group, episodes: SplitEpisodes, episode: ExportedEpisode, number: int) -> None:
    """Writes an episode's actions, rewards, end flags and metadata."""
    steps = len(episode.positions)
    targets = [each.name for each in episodes.schema.targets]
    for target, (parent, name) in zip(targets, _places(group, "actions", targets), strict=True):
        parent[name] = episode.columns[target]

    group["rewards"] = rewards = episode.columns.get(REWARD, np.zeros(steps)).astype(np.float64)
    group["terminations"], group["truncations"] = episode.columns[TERMINATED], episode.columns[TRUNCATED]
    tasks = [episodes.tasks[each] for each in episode.columns[TASK][: steps if episodes.has_task_changes else 1]]
    group.attrs.update(id=number, total_steps=steps, task=tasks[0], **{MADE_UP: episode.last is None})
    group.attrs.update({f"rewards_{each}": getattr(rewards, each)() for each in ("sum", "mean", "std", "min", "max")})
    for column in episodes.manifest.columns:  # Minari has an info for each observation, so the last is repeated.
        values = episode.columns[column.name][np.minimum(np.arange(steps + 1), steps - 1)]
        group[f"infos/{column.name}"] = values.astype(h5py.string_dtype()) if column.dtype == TEXT else values
    # Minari ignores these arrays. playmill uses them when it reads the export back.
    group["task"], group[MADE_UP] = tasks, [episode.last is None]
    if episodes.are_all_timed:
        group["timestamp"] = episode.columns[TIME]


def _places(group: h5py.Group, role: str, names: list[str]) -> list[tuple[h5py.Group, str]]:
    """Returns the HDF5 group and dataset name at which to write each of `names`. `role` is observations or actions.

    A single part is itself called `role`. Several parts go into a new subgroup of that name.
    """
    if len(names) == 1:
        return [(group, role)]
    parts = group.create_group(role, track_order=True)
    return [(parts, name) for name in names]


def _joined(spaces: dict[str, Space]) -> Space:
    return {"type": "Dict", "subspaces": spaces} if len(spaces) > 1 else next(iter(spaces.values()))


def _sensors(episodes: SplitEpisodes) -> list[Sensor]:
    """Lists an observation's parts. The vector is split into its recorded sensors, and each image stays whole."""
    found = []
    for stream in episodes.schema.inputs:
        own = [each for each in episodes.schema.sensors if each.input == stream.name and 0 not in each.shape]
        whole = Sensor(name=episodes.name_of(stream), input=stream.name, offset=0, shape=stream.shape)
        flat = [each.model_copy(update={"shape": (int(np.prod(each.shape)),)}) for each in own]
        found += flat if flat and not stream.is_image else [whole]
    return found


def _key(sensor: Sensor) -> str:
    """Returns a sensor's name without slashes, which HDF5 would read as groups."""
    return sensor.name.replace("/", ".")


def _observation_space(episodes: SplitEpisodes, sensor: Sensor) -> Space:
    stream = episodes.schema.input(sensor.input)
    assert stream
    low, high = (0, np.iinfo(stream.dtype).max) if np.dtype(stream.dtype).kind == "u" else (-np.inf, np.inf)
    return _box(np.full(sensor.shape, low, stream.dtype), np.full(sensor.shape, high, stream.dtype))


def _action_space(episodes: SplitEpisodes, target: Stream) -> Space:
    if target.name == LABEL:
        return {"type": "Discrete", "dtype": "int64", "start": 0, "n": len(episodes.class_names)}
    low, high = episodes.range_of(target.name)
    if target.name == ACTION:
        return _box(low, high)
    start, stop = np.minimum(low, 0), np.maximum(episodes.schema.branch_sizes or 2, high + 1)
    return {"type": "MultiDiscrete", "dtype": "int64", "nvec": (stop - start).tolist(), "start": start.tolist()}


def _box(low: Array, high: Array) -> Space:
    return {"type": "Box", "dtype": low.dtype.name, "shape": low.shape, "low": low.tolist(), "high": high.tolist()}


def _dataset_id(name: str) -> str:
    """Turns a folder's name into a Minari dataset id, which must end in a version such as `-v0`."""
    name = re.sub(r"[^-\w]", "_", name)
    return name if re.search(r".-v[0-9]+$", name) else f"{name}-v0"


class _UnfailingFile(io.FileIO):
    """A file whose writes never raise. It keeps the first error until `raise_failure` is called.

    After a failed write, the HDF5 library crashes the process when it closes the file, so it must not see the failure.
    What is written after the error stays in memory, since HDF5 may read it back.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self._failure: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def write(self, content: Any) -> int:
        start, rest = self.tell(), memoryview(content)
        try:
            while rest and not self._failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._failure = error.with_traceback(None)
        if self._failure:
            self._unwritten.append((start, bytes(content)))
        return len(content)

    def readinto(self, buffer: Any) -> int:
        start, view = self.tell(), memoryview(buffer)
        count = super().readinto(view) or 0
        view[count:] = bytes(len(view) - count)
        for offset, content in self._unwritten:
            first, stop = max(start, offset), min(start + len(view), offset + len(content))
            if first < stop:
                view[first - start : stop - start] = content[first - offset : stop - offset]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = self._failure or error
            return 0

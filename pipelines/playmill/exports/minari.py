"""A Minari dataset in HDF5, as Minari 0.6 lays it out, with pixels that lose nothing."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from playmill.exports.episodes import Episode, Episodes, blocks_of
from playmill.exports.hdf5_output import write_hdf5
from playmill.formats.minari import MADE_UP
from playmill.model.names import ACTION, LABEL, OBS, REWARD, TERMINATED, TIME, TRUNCATED
from playmill.model.schema import Sensor, Stream
from playmill.runtime.progress import Advance
from playmill.tables.columns import Array

Space = dict[str, Any]
_MINARI_VERSION = "0.6.0"


def write_minari(episodes: Episodes, folder: Path, name: str, advance: Advance) -> list[str]:
    (data := folder / "data").mkdir()
    schema, sensors, notes = episodes.schema, _sensors(episodes), list(_notes(episodes))

    def fill(file: h5py.File, report: Advance) -> None:
        is_named = len(schema.targets) > 1 or any(each.names for each in schema.targets)
        if names := episodes.control_names if is_named else schema.class_names:
            file.attrs["action_names"] = list(names)
        for number, episode in enumerate(episodes):
            group = file.create_group(f"episode_{number}", track_order=True)
            _write_episode(group, episodes, sensors, episode, number, report)
            report(len(episode.positions))

    write_hdf5(data / "main_data.hdf5", fill, advance)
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


def _notes(episodes: Episodes) -> Iterator[str]:
    yield from episodes.notes()
    if lacking := len(episodes) - episodes.with_last_observation:
        yield (
            f"{lacking:,} of the {len(episodes):,} episodes have no recorded last observation, which Minari needs. "
            f"They repeat the one before, and have {MADE_UP} in their metadata."
        )
    if REWARD not in episodes.columns:
        yield "Not every recording has rewards, so all rewards are 0."
    if not (episodes.schema.class_names and len(episodes.schema.targets) == 1):
        yield "The action space is as wide as the actions that were recorded, which may be narrower than the game's."


def _write_episode(
    group: h5py.Group, episodes: Episodes, sensors: list[Sensor], episode: Episode, number: int, report: Advance
) -> None:
    steps, schema = len(episode.positions), episodes.schema
    seen = np.append(episode.positions, episode.positions[-1] if episode.last is None else episode.last)
    vectors = []
    for sensor, (parent, name) in zip(sensors, _places(group, "observations", list(map(_key, sensors))), strict=True):
        if sensor.input == OBS:
            vectors.append((sensor, parent.create_dataset(name, (len(seen), *sensor.shape), np.float32)))
        else:
            image = next(each for each in schema.images if each.name == sensor.input)
            _write_pixels(parent, name, image, episodes.pixels(image, seen), len(seen), report)
    for part in blocks_of(len(seen), episodes.vector_width) if vectors else ():
        block = episodes.vectors(seen[part])
        for sensor, stored in vectors:
            stored[part] = block[:, sensor.offset : sensor.offset + sensor.shape[0]]
        report(0)
    targets = [each.name for each in schema.targets]
    for target, (parent, name) in zip(targets, _places(group, "actions", targets), strict=True):
        parent[name] = episode.columns[target]

    group["rewards"] = rewards = episode.columns.get(REWARD, np.zeros(steps)).astype(np.float64)
    group["terminations"], group["truncations"] = episode.columns[TERMINATED], episode.columns[TRUNCATED]
    group.attrs.update(id=number, total_steps=steps, task=episode.task, **{MADE_UP: episode.last is None})
    group.attrs.update({f"rewards_{each}": getattr(rewards, each)() for each in ("sum", "mean", "std", "min", "max")})
    # Minari passes over these, and playmill reads them.
    group["task"], group[MADE_UP] = [episode.task], [episode.last is None]
    if episodes.are_all_timed:
        group["timestamp"] = episode.columns[TIME]


def _write_pixels(
    group: h5py.Group, name: str, image: Stream, blocks: Iterator[Array], count: int, report: Advance
) -> None:
    shape, start = (count, *image.shape), 0
    stored = group.create_dataset(name, shape, image.dtype, chunks=(1, *image.shape), compression=1)
    for block in blocks:
        stored[start : start + len(block)] = block
        start += len(block)
        report(0)


def _places(group: h5py.Group, role: str, names: list[str]) -> list[tuple[h5py.Group, str]]:
    """One part is an array, and several are a Dict."""
    if len(names) == 1:
        return [(group, role)]
    parts = group.create_group(role, track_order=True)
    return [(parts, name) for name in names]


def _joined(spaces: dict[str, Space]) -> Space:
    return {"type": "Dict", "subspaces": spaces} if len(spaces) > 1 else next(iter(spaces.values()))


def _sensors(episodes: Episodes) -> list[Sensor]:
    """Vectors are parted again as the recorder had them. Cameras that were joined into one image stay so."""
    found = []
    for stream in episodes.schema.inputs:
        own = [each for each in episodes.schema.sensors if each.input == stream.name and 0 not in each.shape]
        whole = Sensor(name=episodes.name_of(stream), input=stream.name, offset=0, shape=stream.shape)
        found += [whole] if stream.is_image or not own else [_flat(each) for each in own]
    return found


def _flat(sensor: Sensor) -> Sensor:
    return sensor.model_copy(update={"shape": (int(np.prod(sensor.shape)),)})


def _key(sensor: Sensor) -> str:
    """A slash would start a group."""
    return sensor.name.replace("/", ".")


def _observation_space(episodes: Episodes, sensor: Sensor) -> Space:
    stream = episodes.schema.input(sensor.input)
    assert stream
    low, high = (0, np.iinfo(stream.dtype).max) if np.dtype(stream.dtype).kind == "u" else (-np.inf, np.inf)
    return _box(np.full(sensor.shape, low, stream.dtype), np.full(sensor.shape, high, stream.dtype))


def _action_space(episodes: Episodes, target: Stream) -> Space:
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
    """Minari needs it to end in a version."""
    name = re.sub(r"[^-\w]", "_", name)
    return name if re.search(r".-v[0-9]+$", name) else f"{name}-v0"

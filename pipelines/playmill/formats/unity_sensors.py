"""Joins an agent's sensors: vectors end to end into `obs`, and cameras along the channel axis into `frames`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from playmill.formats import values
from playmill.formats.containers.npz import MOST_AXES
from playmill.formats.containers.pictures import decode
from playmill.formats.limits import Limits
from playmill.formats.reader import Sink
from playmill.model.errors import BrokenFileError, RecordingError
from playmill.model.names import FRAMES, OBS
from playmill.model.schema import Sensor, Stream, describe
from playmill.tables.columns import Array

_BLOCK_BYTES = 1 << 20
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"


class SensorJoiner:
    """Takes one step's observations at a time, and hands them to the sink in blocks."""

    def __init__(self, first: Sequence[Any], sink: Sink, limits: Limits) -> None:
        self._limits = limits
        readings = _readings(first, limits)
        self.sensors = _lay_out(first, readings)
        self.step_bytes = sum(reading.nbytes for reading in readings)
        self._types = [reading.dtype for reading in readings]
        self._sink = sink
        self._pending: list[list[Array]] = []
        self._stored_steps = 0
        self._slots: dict[Stream, list[Array]] = {}

    def add(self, observations: Sequence[Any]) -> None:
        readings = _readings(observations, self._limits)
        shapes = [reading.shape for reading in readings]
        if shapes != [sensor.shape for sensor in self.sensors] or [each.dtype for each in readings] != self._types:
            raise RecordingError(
                f"its sensors change from {', '.join(map(str, self.sensors))} to shapes {shapes} at step "
                f"{self._stored_steps + len(self._pending)}. Record it again without changing the agent."
            )
        self._pending.append(readings)
        if len(self._pending) * self.step_bytes >= _BLOCK_BYTES:
            self._flush()

    def finish(self) -> dict[Stream, Array]:
        """Each input, with its column of slots."""
        if self._pending:
            self._flush()
        return {tensor: np.concatenate(slots)[:, None] for tensor, slots in self._slots.items()}

    def _flush(self) -> None:
        blocks: dict[str, list[Array]] = {FRAMES: [], OBS: []}
        for sensor, readings in zip(self.sensors, zip(*self._pending, strict=True), strict=True):
            if (block := np.stack(readings)).size:
                values.require_finite(block, f"the sensor {sensor.name}", self._stored_steps)
                blocks[sensor.input].append(block)
        for name, parts in blocks.items():
            if any(part.dtype != np.uint8 for part in parts):
                parts = [_from_0_to_1(part) if part.dtype == np.uint8 else part for part in parts]
            if parts:
                joined = np.concatenate(parts, axis=-1)
                self._slots.setdefault(describe(name, joined), []).append(
                    self._sink.add(name, joined, is_image=name == FRAMES)
                )
        self._stored_steps += len(self._pending)
        self._pending = []


def _lay_out(observations: Sequence[Any], readings: list[Array]) -> tuple[Sensor, ...]:
    sensors, offsets = [], {FRAMES: 0, OBS: 0}
    for number, (observation, reading) in enumerate(zip(observations, readings, strict=True)):
        name = observation.name.decode(errors="replace") or f"sensor_{number}"
        joined_into = FRAMES if reading.ndim == 3 else OBS
        sensors.append(Sensor(name=name, input=joined_into, offset=offsets[joined_into], shape=reading.shape))
        offsets[joined_into] += reading.shape[-1]
    cameras = [sensor for sensor in sensors if sensor.input == FRAMES]
    if len({camera.shape[:2] for camera in cameras}) > 1:
        raise RecordingError(f"its cameras differ in size ({', '.join(map(str, cameras))}). Give them all one size.")
    if not any(offsets.values()):
        raise RecordingError("its agent observes nothing. Give it a sensor, and record again.")
    return tuple(sensors)


def _readings(observations: Sequence[Any], limits: Limits) -> list[Array]:
    """The shapes are checked before any picture is decoded."""
    if any(len(observation.shape) > MOST_AXES for observation in observations):
        raise BrokenFileError("the shape of a sensor is damaged")
    claimed = sum(abs(math.prod(each.shape)) * (1 if each.compression else 4) for each in observations)
    limits.require("frame_mb", claimed, "its sensors take {} a step")
    return [_reading(observation, limits) for observation in observations]


def _reading(observation: Any, limits: Limits) -> Array:
    """A vector, or an (H, W, C) image."""
    shape = tuple(observation.shape)
    if observation.compression:
        return _camera(observation, shape, limits)
    floats = np.array(observation.floats.values, np.float32)
    if floats.size != math.prod(shape) or min(shape, default=0) < 0:
        raise BrokenFileError(f"a sensor of shape {shape} holds {floats.size} numbers")
    return values.channels_last(floats.reshape(1, *shape))[0] if len(shape) == 3 and floats.size else floats


def _camera(observation: Any, shape: tuple[int, ...], limits: Limits) -> Array:
    """More than three channels come as several PNGs end to end."""
    pictures, size = [], 0
    for png in filter(None, observation.png.split(_PNG_END)):
        pictures.append(decode(png + _PNG_END, "PNG", limits))
        size += pictures[-1].nbytes
        limits.require("frame_mb", size, "a camera's pictures take {}")
    sizes = {picture.shape[:2] for picture in pictures}
    if len(shape) != 3 or sizes not in ({shape[:2]}, {shape[1:]}):
        raise BrokenFileError(f"a camera of shape {shape} holds pictures of another size")
    pixels = np.concatenate(pictures, axis=2)
    depth = shape[2] if sizes == {shape[:2]} else shape[0]
    mapping = np.array(observation.channel_mapping or ([0, 0, 0] if depth == 1 else range(pixels.shape[2])))
    if len(mapping) != pixels.shape[2] or not 0 < depth <= len(mapping) or not np.isin(range(depth), mapping).all():
        raise BrokenFileError(f"a camera of shape {shape} holds pictures with other channels")
    sources = [np.flatnonzero(mapping == channel) for channel in range(depth)]
    if all(len(each) == 1 for each in sources):
        return pixels[..., np.concatenate(sources)]
    # Unity sends a grey camera in colour, and its trainer takes the mean.
    return np.stack([_from_0_to_1(pixels[..., each]).mean(axis=2) for each in sources], axis=2)


def _from_0_to_1(pixels: Array) -> Array:
    return pixels / np.float32(255)

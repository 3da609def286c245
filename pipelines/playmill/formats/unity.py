"""Reads Unity ML-Agents `.demo` files, in which each record holds an observation and the action that led to it.

An agent's vector sensors are joined end to end into `obs`, and its cameras along the channel axis into `frames`.
"""

import array
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, BinaryIO

import numpy as np

from playmill.formats import values
from playmill.formats.containers.member import BLOCK_BYTES, shape_changes
from playmill.formats.containers.npz import MOST_AXES
from playmill.formats.containers.pictures import decode
from playmill.formats.limits import Limits
from playmill.formats.reader import Conventions, Reader, Recording, Sink, Source
from playmill.model.errors import BrokenFileError, CutShortError, RecordingError, listed
from playmill.model.messages import Message
from playmill.model.names import ACTION, BRANCHES, FRAMES, HAS_TARGET, LABEL, OBS, REWARD, TERMINATED
from playmill.model.schema import Schema, Sensor, Stream, describe
from playmill.tables.columns import Array, Columns

_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_BRAIN_AT = 33
_VERSION_FIELD = 0x08
_MESSAGES = {
    "Metadata": {1: "int32 version", 3: "int32 steps"},
    "ActionSpec": {1: "int32 continuous", 3: "repeated int32 branch_sizes"},
    "Brain": {2: "int32 old_stack", 3: "repeated int32 old_sizes", 6: "int32 old_is_continuous", 9: "ActionSpec spec"},
    "Floats": {1: "repeated float values"},
    "Observation": {
        1: "repeated int32 shape",
        2: "int32 compression",
        3: "bytes png",
        4: "Floats floats",
        5: "repeated int32 channel_mapping",
        8: "bytes name",
    },
    "Info": {7: "float reward", 8: "bool done", 9: "bool step_limit_reached", 13: "repeated Observation observations"},
    "Action": {1: "repeated float old", 6: "repeated float continuous", 7: "repeated int32 discrete"},
    "Record": {1: "Info info", 2: "Action action"},
}
_LONGEST_VARINT = 5


class ProtobufFile:
    """A file of protobuf messages, each of which is preceded by its length."""

    def __init__(self, file: BinaryIO, limits: Limits) -> None:
        self.file, self._limits = file, limits
        self.size = os.fstat(file.fileno()).st_size

    def read(self, kind: str) -> Any:
        """Parses the next message as one of `_MESSAGES`, or returns None if the file ends first."""
        length = 0
        for position in range(_LONGEST_VARINT):
            if not (byte := self.file.read(1)):
                return None
            length |= (byte[0] & 0x7F) << 7 * position
            if byte[0] < 0x80:
                break
        if length > self.size - self.file.tell():
            return None
        self._limits.require("frame_mb", length, "one of its steps takes {}")

        from google.protobuf.message import DecodeError

        try:
            return _classes()[kind].FromString(self.file.read(length))
        except DecodeError:
            raise BrokenFileError(f"the {kind.lower()} before byte {self.file.tell():,} is damaged") from None


def _recognises(source: Source) -> bool:
    head = source.head
    return len(head) > _BRAIN_AT and 2 <= head[0] < _BRAIN_AT and head[1] == _VERSION_FIELD


def _read(source: Source, sink: Sink) -> Recording:
    limits = source.limits
    with source.path.open("rb") as file:
        messages = ProtobufFile(file, limits)
        promised = messages.read("Metadata").steps
        if promised < 0:
            raise BrokenFileError(f"its count of steps, {promised:,}, is damaged")
        limits.require("rows", promised, "it has {} steps")
        file.seek(_BRAIN_AT)
        if (brain := messages.read("Brain")) is None:
            raise BrokenFileError("it ends before its first step")
        # Closing a demo leaves a copy of its metadata after the last record.
        if not promised and file.peek(_BRAIN_AT + 1)[: _BRAIN_AT + 1] in source.head[:_BRAIN_AT]:
            raise RecordingError(
                "it is whole, and holds no steps, as when an agent makes no decision. Add it to exclude.",
                code="no_rows",
            )
        first = _first_record(messages, brain)
        first_readings = _readings(first.info.observations, limits)
        sensors, steps = _lay_out(first.info.observations, first_readings), _StepTable(brain, limits)
        expected = [(reading.shape, reading.dtype) for reading in first_readings]
        step_bytes = sum(reading.nbytes for reading in first_readings)
        sink.expected_bytes = step_bytes * (promised or messages.size // first.ByteSize())
        # Stray bytes follow the last record, so the count decides where to stop.
        rest = itertools.islice(_records(messages), promised - 1) if promised else _whole_records(messages)

        def readings() -> Iterator[list[Array]]:
            for record in itertools.chain([first], rest):
                found = _readings(record.info.observations, limits)
                if [(each.shape, each.dtype) for each in found] != expected:
                    shapes = f"shapes {[each.shape for each in found]}"
                    raise shape_changes("its list of sensors", listed(sensors), shapes, f"at step {len(steps)}")
                steps.add(record)
                yield found

        inputs = _store(sensors, readings(), -(-BLOCK_BYTES // step_bytes), sink)
    if len(steps) < promised and not source.settings.salvage:
        raise CutShortError(f"it is cut short after {len(steps):,} of its {promised:,} steps")

    targets = steps.targets()
    schema = Schema(
        inputs=tuple(inputs),
        targets=values.streams_of(targets),
        timeline=True,
        branch_sizes=steps.branch_sizes,
        sensors=sensors,
    )
    rows = steps.timeline() | targets | {tensor.name: slots for tensor, slots in inputs.items()}
    damage = values.cut_warning(len(steps), promised) if len(steps) < promised else None
    if not promised:
        text = f"Unity did not close it, as after a crash. Its {len(steps):,} whole steps are kept."
        damage = Message("unclosed_demo", text)
    return Recording(schema, rows, Conventions(timing="same" if steps.are_shifted else "previous"), damage)


def _first_record(messages: ProtobufFile, brain: Any) -> Any:
    if (first := next((_whole_records if brain.old_stack else _records)(messages), None)) is not None:
        return first
    if brain.old_stack:
        raise RecordingError(
            "it has the layout that ML-Agents wrote before November 2019. Record it again with a later ML-Agents.",
            code="unsupported_version",
        )
    raise BrokenFileError("it ends before its first step")


def _records(messages: ProtobufFile) -> Iterator[Any]:
    while (record := messages.read("Record")) is not None and record.info.observations:
        yield record


def _whole_records(messages: ProtobufFile) -> Iterator[Any]:
    """Yields records up to the first damaged one, since a crash can leave any bytes after the last whole record."""
    with suppress(BrokenFileError):
        yield from _records(messages)


class _StepTable:
    """Collects each record's action, reward and end flags."""

    def __init__(self, brain: Any, limits: Limits) -> None:
        self._limits = limits
        spec, old_sizes = brain.spec, tuple(brain.old_sizes)
        self._continuous: int = spec.continuous
        self.branch_sizes: tuple[int, ...] = tuple(spec.branch_sizes)
        if not (self._continuous or self.branch_sizes):
            self._continuous, self.branch_sizes = (sum(old_sizes), ()) if brain.old_is_continuous else (0, old_sizes)
        self._width = self._continuous + len(self.branch_sizes)
        if self._continuous < 0 or not 0 < self._width < 1 << 16:
            raise RecordingError(
                "its agent declares no usable actions. Give it some, and record again.", code="no_actions"
            )
        self._numbers = array.array("d")  # For each step: reward, done, at the step limit, has an action, the action.

    def __len__(self) -> int:
        return len(self._numbers) // (4 + self._width)

    def add(self, record: Any) -> None:
        info, action = record.info, [*record.action.continuous, *record.action.discrete] or record.action.old
        if action and len(action) != self._width:
            raise RecordingError(
                f"step {len(self)} has {len(action)} actions, but the agent declares {self._width}. Record it again.",
                code="bad_action",
            )
        self._numbers.extend((info.reward, info.done, info.step_limit_reached, bool(action)))
        self._numbers.extend(action or array.array("d", [0]) * self._width)
        self._limits.require("column_mb", 8 * len(self._numbers), "its actions take {} or more")

    @property
    def are_shifted(self) -> bool:
        """Whether each action is beside the observation that it was taken on, as in files that Unity converted in 2019.

        The sign of this is that the last record has no action.
        """
        return not self._numbers[-self._width - 1]

    def timeline(self) -> Columns:
        rewards, *flags = self._table[:, :4].T
        done, at_limit, has_action = np.array(flags, bool)
        outcomes = {REWARD: values.as_float32(rewards, "the reward"), TERMINATED: done & ~at_limit}
        if self.are_shifted:  # Only the actions were moved: each reward and end is still in the next record.
            outcomes = {name: np.append(column[1:], column.dtype.type(0)) for name, column in outcomes.items()}
            done = values.ends_before(done)
        return values.timeline_rows(outcomes[TERMINATED], done) | outcomes | {HAS_TARGET: has_action}

    def targets(self) -> Columns:
        actions = values.require_finite(self._table[:, 4:], "the action")
        amounts, choices = actions[:, : self._continuous], actions[:, self._continuous :]
        if (outside := np.flatnonzero(((choices < 0) | (choices >= self.branch_sizes)).any(axis=1))).size:
            raise RecordingError(
                f"the action at step {outside[0]} is outside its branches of {list(self.branch_sizes)} choices. "
                "Mend the agent's Heuristic, and record again.",
                code="bad_action",
            )
        if self._width == len(self.branch_sizes) == 1:
            return {LABEL: choices[:, 0].astype(np.int64)}
        parts: Columns = {ACTION: amounts.astype(np.float32), BRANCHES: choices.astype(np.int64)}
        return {name: part for name, part in parts.items() if part.size}

    @property
    def _table(self) -> Any:
        return np.frombuffer(self._numbers).reshape(len(self), -1)


@cache
def _classes() -> dict[str, Any]:
    """Builds the protobuf classes from `_MESSAGES`, so that ML-Agents need not be installed."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    declared = descriptor_pb2.FileDescriptorProto(name="demo.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = declared.message_type.add(name=message_name)
        for number, declaration in fields.items():
            *repeated, kind, name = declaration.split()
            message.field.add(
                name=name,
                number=number,
                label=field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL,
                type=field.TYPE_MESSAGE if kind in _MESSAGES else getattr(field, f"TYPE_{kind.upper()}"),
                type_name=kind if kind in _MESSAGES else None,
            )
    return message_factory.GetMessages([declared], descriptor_pool.DescriptorPool())


def _store(sensors: Sequence[Sensor], steps: Iterator[list[Array]], block_size: int, sink: Sink) -> dict[Stream, Array]:
    """Joins the sensors' readings into inputs, and sends them to the sink in blocks. Returns each input's slots."""
    slots: dict[Stream, list[Array]] = {}
    stored_steps = 0
    while pending := list(itertools.islice(steps, block_size)):
        blocks: dict[str, list[Array]] = {FRAMES: [], OBS: []}
        for sensor, readings in zip(sensors, zip(*pending, strict=True), strict=True):
            if (block := np.stack(readings)).size:
                blocks[sensor.input].append(values.require_finite(block, f"the sensor {sensor.name}", stored_steps))
        for name, parts in blocks.items():
            if any(part.dtype != np.uint8 for part in parts):  # Cameras become floats if any of them is.
                parts = [_from_0_to_1(part) if part.dtype == np.uint8 else part for part in parts]
            if parts:
                block = np.concatenate(parts, axis=-1)
                slots.setdefault(describe(name, block), []).append(sink.add(name, block, is_image=name == FRAMES))
        stored_steps += len(pending)
    return {stream: np.concatenate(parts)[:, None] for stream, parts in slots.items()}


def _lay_out(observations: Sequence[Any], readings: list[Array]) -> tuple[Sensor, ...]:
    """Returns a `Sensor` for each of one step's observations, with its offset in the channels of `frames` or in `obs`.

    It raises `RecordingError` if the cameras differ in size, or if the agent observes nothing.
    """
    sensors, offsets = [], {FRAMES: 0, OBS: 0}
    for number, (observation, reading) in enumerate(zip(observations, readings, strict=True)):
        name = observation.name.decode(errors="replace") or f"sensor_{number}"
        joined_into = FRAMES if reading.ndim == 3 else OBS
        sensors.append(Sensor(name=name, input=joined_into, offset=offsets[joined_into], shape=reading.shape))
        offsets[joined_into] += reading.shape[-1]
    cameras = [sensor for sensor in sensors if sensor.input == FRAMES]
    if len({camera.shape[:2] for camera in cameras}) > 1:
        raise RecordingError(
            f"its cameras differ in size ({', '.join(map(str, cameras))}). Give them all one size.",
            code="cameras_differ",
        )
    if not any(offsets.values()):
        raise RecordingError("its agent observes nothing. Give it a sensor, and record again.", code="no_sensors")
    return tuple(sensors)


def _readings(observations: Sequence[Any], limits: Limits) -> list[Array]:
    """Decodes one step's observations, after checking that their shapes are within the limits."""
    if any(len(observation.shape) > MOST_AXES for observation in observations):
        raise BrokenFileError("the shape of a sensor is damaged")
    claimed = sum(abs(math.prod(each.shape)) * (1 if each.compression else 4) for each in observations)
    limits.require("frame_mb", claimed, "its sensors take {} a step")
    return [_reading(observation, limits) for observation in observations]


def _reading(observation: Any, limits: Limits) -> Array:
    """Decodes one sensor's observation into a vector or an (H, W, C) image."""
    shape = tuple(observation.shape)
    if observation.compression:
        return _camera(observation, shape, limits)
    floats = np.array(observation.floats.values, np.float32)
    if floats.size != math.prod(shape) or min(shape, default=0) < 0:
        raise BrokenFileError(f"a sensor of shape {shape} holds {floats.size} numbers")
    return values.channels_last(floats.reshape(1, *shape))[0] if len(shape) == 3 and floats.size else floats


def _camera(observation: Any, shape: tuple[int, ...], limits: Limits) -> Array:
    """Decodes a camera's PNG bytes. Unity sends more than three channels as several PNGs end to end."""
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


UNITY = Reader(
    "ml-agents",
    revision=2,
    accepts="Unity ML-Agents .demo files",
    recognises=_recognises,
    read=_read,
    suffixes=(".demo",),
)

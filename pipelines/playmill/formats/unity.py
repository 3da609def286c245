"""Unity ML-Agents demonstrations. A record holds an observation, and the action that led to it."""

import array
import itertools
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, BinaryIO

import numpy as np

from playmill.formats import values
from playmill.formats.limits import Limits
from playmill.formats.reader import Conventions, Reader, Recording, Sink, Source
from playmill.formats.unity_sensors import SensorJoiner
from playmill.model.errors import BrokenFileError, CutShortError, RecordingError
from playmill.model.names import ACTION, BRANCHES, HAS_TARGET, LABEL, REWARD, TERMINATED
from playmill.model.schema import Schema, describe
from playmill.tables.columns import Columns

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


class Messages:
    """A file of messages, each of which follows its length."""

    def __init__(self, file: BinaryIO, limits: Limits) -> None:
        self.file, self._limits = file, limits
        self.size = os.fstat(file.fileno()).st_size

    def read(self, kind: str) -> Any:
        """None if the file ends first."""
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
        messages = Messages(file, limits)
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
                "it is whole, and holds no steps, as when an agent makes no decision. Add it to exclude."
            )
        first = _first_record(messages, brain)
        joiner, steps = SensorJoiner(first.info.observations, sink, limits), _Steps(brain, limits)
        sink.expected_bytes = joiner.step_bytes * (promised or messages.size // first.ByteSize())
        # Stray bytes follow the last record, so the count decides where to stop.
        rest = itertools.islice(_records(messages), promised - 1) if promised else _whole_records(messages)
        for record in itertools.chain([first], rest):
            joiner.add(record.info.observations)
            steps.add(record)
    if len(steps) < promised and not source.settings.salvage:
        raise CutShortError(f"it is cut short after {len(steps):,} of its {promised:,} steps")

    inputs, targets = joiner.finish(), steps.targets()
    schema = Schema(
        inputs=tuple(inputs),
        targets=tuple(describe(name, column) for name, column in targets.items()),
        timeline=True,
        branch_sizes=steps.branch_sizes,
        sensors=joiner.sensors,
    )
    rows = steps.timeline() | targets | {tensor.name: slots for tensor, slots in inputs.items()}
    damage = None if promised else f"Unity did not close it, as after a crash. Its {len(steps):,} whole steps are kept."
    if len(steps) < promised:
        damage = values.cut_note(len(steps), promised)
    return Recording(
        schema, rows, Conventions(timing="same" if steps.are_shifted else "previous"), damage, len(steps) < promised
    )


def _first_record(messages: Messages, brain: Any) -> Any:
    try:
        first = next(_records(messages), None)
    except BrokenFileError:
        if not brain.old_stack:
            raise
        first = None
    if first is None and brain.old_stack:
        raise RecordingError(
            "it has the layout that ML-Agents wrote before November 2019. Record it again with a later ML-Agents."
        )
    if first is None:
        raise BrokenFileError("it ends before its first step")
    return first


def _records(messages: Messages) -> Iterator[Any]:
    while (record := messages.read("Record")) is not None and record.info.observations:
        yield record


def _whole_records(messages: Messages) -> Iterator[Any]:
    """A crash can leave anything after the last whole record."""
    with suppress(BrokenFileError):
        yield from _records(messages)


class _Steps:
    """Everything in the records but the observations."""

    def __init__(self, brain: Any, limits: Limits) -> None:
        self._limits = limits
        spec, old_sizes = brain.spec, tuple(brain.old_sizes)
        self._continuous: int = spec.continuous
        self.branch_sizes: tuple[int, ...] = tuple(spec.branch_sizes)
        if not (self._continuous or self.branch_sizes):
            self._continuous, self.branch_sizes = (sum(old_sizes), ()) if brain.old_is_continuous else (0, old_sizes)
        self._width = self._continuous + len(self.branch_sizes)
        if self._continuous < 0 or not 0 < self._width < 1 << 16:
            raise RecordingError("its agent declares no usable actions. Give it some, and record again.")
        self._numbers = array.array("d")  # For each step: reward, done, at the step limit, has an action, the action.

    def __len__(self) -> int:
        return len(self._numbers) // (4 + self._width)

    def add(self, record: Any) -> None:
        info, action = record.info, [*record.action.continuous, *record.action.discrete] or record.action.old
        if action and len(action) != self._width:
            raise RecordingError(
                f"step {len(self)} has {len(action)} actions, but the agent declares {self._width}. Record it again."
            )
        self._numbers.extend((info.reward, info.done, info.step_limit_reached, bool(action)))
        self._numbers.extend(action or array.array("d", [0]) * self._width)
        self._limits.require("column_mb", 8 * len(self._numbers), "its actions take {} or more")

    @property
    def are_shifted(self) -> bool:
        """In the files that Unity converted in 2019, each action is already beside what was seen."""
        return not self._numbers[-self._width - 1]

    def timeline(self) -> Columns:
        rewards, *flags = self._table[:, :4].T
        done, at_limit, has_action = np.array(flags, bool)
        outcomes = {REWARD: values.as_float32(rewards, "the reward"), TERMINATED: done & ~at_limit}
        if self.are_shifted:  # Only the actions were moved: what came of one is still in the next record.
            outcomes = {name: np.append(column[1:], column.dtype.type(0)) for name, column in outcomes.items()}
            done = values.ends_before(done)
        return values.timeline_rows(outcomes[TERMINATED], done) | outcomes | {HAS_TARGET: has_action}

    def targets(self) -> Columns:
        actions = values.require_finite(self._table[:, 4:], "the action")
        amounts, choices = actions[:, : self._continuous], actions[:, self._continuous :]
        if (outside := np.flatnonzero(((choices < 0) | (choices >= self.branch_sizes)).any(axis=1))).size:
            raise RecordingError(
                f"the action at step {outside[0]} is outside its branches of {list(self.branch_sizes)} choices. "
                "Mend the agent's Heuristic, and record again."
            )
        if self._width == len(self.branch_sizes) == 1:
            return {LABEL: choices[:, 0].astype(np.int64)}
        parts: Columns = {ACTION: amounts.astype(np.float32), BRANCHES: choices.astype(np.int64)}
        return {name: part for name, part in parts.items() if part.size}

    @property
    def _table(self) -> Any:
        return np.frombuffer(self._numbers).reshape(len(self), -1)


UNITY = Reader("ml-agents", 2, "Unity ML-Agents .demo files", _recognises, read=_read, suffixes=(".demo",))


@cache
def _classes() -> dict[str, Any]:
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

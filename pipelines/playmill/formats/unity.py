"""Unity ML-Agents demonstrations. A record holds an observation, and the action that led to it."""

import array
import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from playmill.columns import Columns
from playmill.errors import BrokenFileError, CutShortError, RecordingError
from playmill.formats import values
from playmill.formats.reader import HAS_TARGET, Conventions, Reader, Recording, Sink, Source
from playmill.formats.rows import cut_note, ends_before, timeline_rows
from playmill.formats.unity_messages import Messages
from playmill.formats.unity_sensors import SensorJoiner
from playmill.schema import ACTION, BRANCHES, LABEL, REWARD, TERMINATED, Schema
from playmill.settings import LimitSettings

_BRAIN_AT = 33
_VERSION_FIELD = 0x08


def _recognises(source: Source) -> bool:
    head = source.head
    return len(head) > _BRAIN_AT and 2 <= head[0] < _BRAIN_AT and head[1] == _VERSION_FIELD


def _read(source: Source, sink: Sink) -> Recording:
    limits = source.settings.limits
    with source.path.open("rb") as file:
        messages = Messages(file, limits)
        promised = messages.read("Metadata").steps
        if promised < 0:
            raise BrokenFileError(f"its count of steps, {promised:,}, is damaged")
        limits.require("rows", promised, "it has {} steps")
        file.seek(_BRAIN_AT)
        if (brain := messages.read("Brain")) is None:
            raise BrokenFileError("it ends before its first step")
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
        targets=tuple(values.describe(name, column) for name, column in targets.items()),
        timeline=True,
        branch_sizes=steps.branch_sizes,
        sensors=joiner.sensors,
    )
    rows = steps.timeline() | targets | {tensor.name: slots for tensor, slots in inputs.items()}
    damage = None if promised else f"Unity did not close it, as after a crash. Its {len(steps):,} whole steps are kept."
    if len(steps) < promised:
        damage = cut_note(len(steps), promised)
    return Recording(schema, rows, Conventions(timing="same" if steps.are_shifted else "previous"), damage)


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

    def __init__(self, brain: Any, limits: LimitSettings) -> None:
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
            done = ends_before(done)
        return timeline_rows(outcomes[TERMINATED], done) | outcomes | {HAS_TARGET: has_action}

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


UNITY = Reader("ml-agents", 2, "Unity ML-Agents .demo files", _recognises, _read, suffixes=(".demo",))

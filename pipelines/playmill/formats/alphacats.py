"""Reads alphacats batches: NPZ files of flat float32 arrays, whose samples are independent of each other."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from playmill.formats import values
from playmill.formats.reader import Conventions, Reader, Recording, Sink, Source
from playmill.model.errors import RecordingError
from playmill.model.schema import Schema, Stream
from playmill.tables.columns import Array

_MASK, _POLICY, _VALUE = "X_output_mask", "Y_policy", "Y_value"
_INPUTS = {"X_history": (58, 16), "X_hands": (69,), "X_drawpile": (13, 11), _MASK: (31,)}
_TARGETS = {_POLICY: (31,), _VALUE: (1,)}
_POLICY_TOLERANCE = 0.001

SCHEMA = Schema(
    inputs=tuple(Stream(name=name, kind="vector", shape=shape, dtype="float32") for name, shape in _INPUTS.items()),
    targets=tuple(
        Stream(name=name, kind="continuous", shape=shape, dtype="float32") for name, shape in _TARGETS.items()
    ),
    timeline=False,
    stack_axis=False,
)


def _read(source: Source, sink: Sink) -> Recording:
    if missing := sorted((_INPUTS | _TARGETS).keys() - source.members.keys()):
        raise RecordingError(
            f"it is an alphacats batch without {', '.join(missing)}. Generate it again.", code="bad_batch"
        )
    policy_bytes = math.prod(source.members[_POLICY].shape) * 4
    source.limits.require("column_mb", policy_bytes, "its policies take {}")
    targets = {name: np.concatenate(list(_blocks(source, name))) for name in _TARGETS}
    _require_legal(targets[_POLICY], np.concatenate(list(_blocks(source, _MASK))))
    slots = {name: np.concatenate([sink.add(name, block) for block in _blocks(source, name)]) for name in _INPUTS}
    rows = values.unordered_rows(targets | {name: column[:, None] for name, column in slots.items()})
    return Recording(SCHEMA, rows, Conventions())


def _blocks(source: Source, name: str) -> Iterator[Array]:
    member, count = source.members[name], math.prod(source.members[_VALUE].shape)
    shape = (count, *(_INPUTS | _TARGETS)[name])
    if member.shape not in (shape, (math.prod(shape),)):
        raise RecordingError(
            f"{member} does not hold {count} samples of shape {shape[1:]}, as {_VALUE} promises. Generate it again.",
            code="bad_batch",
        )
    row = 0
    shaped = member if member.shape == shape else replace(member, shape=shape, fortran_order=False)
    for block in shaped.member().blocks():
        yield values.as_float32(block, name, row)
        row += len(block)


def _require_legal(policy: Array, mask: Array) -> None:
    remedy = "Mend the generator, and make the batch again."
    if (masked := np.argwhere((policy != 0) & (mask == 0))).size:
        row, move = masked[0]
        raise RecordingError(
            f"row {row} of {_POLICY} gives weight to move {move}, which {_MASK} forbids. {remedy}",
            code="illegal_policy",
        )
    totals = policy.sum(axis=1, dtype=np.float64)
    if (wrong := np.flatnonzero(abs(totals - 1) > _POLICY_TOLERANCE)).size:
        raise RecordingError(
            f"row {wrong[0]} of {_POLICY} sums to {totals[wrong[0]]:.4g}, not 1. {remedy}", code="illegal_policy"
        )


ALPHACATS = Reader(
    "alphacats",
    revision=1,
    accepts="alphacats batches",
    recognises=lambda source: {"X_history", _POLICY} <= source.members.keys(),
    read=_read,
    suffixes=(".npz",),
)

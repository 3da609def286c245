"""Works out a recording's profile, once, when it is read."""

import numpy as np

from playmill.formats.reader import HAS_TARGET
from playmill.model.schema import LABEL, NO_CLASS, Schema
from playmill.quality import controls, stretches
from playmill.quality.glimpse import Glimpses
from playmill.quality.profile import FAULT, ROW_HASH, Longest, Profile, Stretch
from playmill.quality.responses import responses
from playmill.quality.runs import runs_of
from playmill.quality.view import View
from playmill.tables.columns import Array, Columns
from playmill.tables.hashing import row_hashes, scramble

_TIMELINE_BINS = 100


def profile_of(rows: Columns, schema: Schema, glimpses: Glimpses) -> tuple[Profile, Columns]:
    """The profile, and the columns for the index."""
    view = View(rows, schema, glimpses)
    has_action = rows[HAS_TARGET] & (rows[LABEL] != NO_CLASS) if LABEL in rows else rows[HAS_TARGET]
    count, acted = len(has_action), np.flatnonzero(has_action)
    # Without an order, rows that are alike say nothing, but a black one is still black.
    ordered = schema.timeline or schema.window > 1
    change, contrast = view.change_and_contrast()
    actions = [rows[tensor.name] for tensor in schema.targets]
    fault = stretches.faults(view, change if ordered else None, contrast, controls.no_key(rows, count), actions)
    targets = {tensor.name: rows[tensor.name][acted] for tensor in schema.targets}
    keys = controls.keys_of(targets, schema) if ordered and len(acted) else {}
    explained, effects, echoes = responses(rows, schema, view, has_action & (fault == 0)) if keys else ([], [], {})
    profile = Profile(
        rows=count,
        stretches=[
            Stretch(kind, start, stop)
            for number, kind in enumerate(stretches.KINDS, 1)
            for start, stop in np.transpose(runs_of(fault == number)).tolist()
        ],
        held={name: _longest(key != 0, acted, np.append(True, key[1:] != key[:-1])) for name, key in keys.items()},
        released={name: _longest(key == 0, acted) for name, key in keys.items()},
        explained_by_shift=explained,
        look=view.look(fault == 0),
        effects=effects,
        echoes=echoes,
        ranges=_ranges(targets, schema) if len(acted) else {},
        motion_timeline=_timeline(change),
        action_timeline=_timeline(rows[schema.targets[0].name].reshape(count, -1)[:, 0]),
    )
    return profile, {FAULT: fault, ROW_HASH: _row_hashes(rows, schema, glimpses)}


def _row_hashes(rows: Columns, schema: Schema, glimpses: Glimpses) -> Array:
    """Of everything that a row shows, and its action."""
    combined = np.zeros(len(rows[HAS_TARGET]), np.uint64)
    for tensor in schema.inputs:
        for slots in rows[tensor.name].T:
            combined = scramble(combined ^ glimpses.hashes[tensor.name][slots])
    for tensor in schema.targets:
        combined = scramble(combined ^ row_hashes(rows[tensor.name]))
    return combined


def _longest(mask: Array, rows: Array, breaks: Array | None = None) -> Longest:
    starts, stops = runs_of(mask, breaks)
    if not len(starts):
        return Longest(0, 0, 0, 0)
    lengths = stops - starts
    best = int(lengths.argmax())
    runner_up = int(np.delete(lengths, best).max(initial=0))
    return Longest(int(rows[starts[best]]), int(rows[stops[best] - 1]) + 1, runner_up, len(starts))


def _ranges(targets: Columns, schema: Schema) -> dict[str, tuple[float, float]]:
    """Named classes are the same in every file."""
    columns = {controls.THE_LABEL: targets[LABEL]} if LABEL in targets and not schema.class_names else {}
    columns |= controls.amounts_of(targets)
    return {name: (column.min().item(), column.max().item()) for name, column in columns.items()}


def _timeline(values: Array) -> list[float]:
    rows = np.linspace(0, len(values) - 1, min(len(values), _TIMELINE_BINS)).astype(np.int64)
    return [float(f"{value:.3g}") for value in np.nan_to_num(values[rows]).tolist()]

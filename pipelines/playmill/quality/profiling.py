"""Works out a session's profile, from its rows and thumbnails."""

from pathlib import Path

import numpy as np

from playmill.model.names import HAS_TARGET, LABEL, NO_CLASS
from playmill.model.schema import Schema
from playmill.quality import controls, stretches
from playmill.quality.profile import Longest, Profile, packed
from playmill.quality.responses import responses
from playmill.quality.runs import runs_of
from playmill.quality.view import View
from playmill.sessions.session import Session, read_rows
from playmill.tables.columns import Array, Columns

_TIMELINE_BINS = 100
_LEVELS = "0123456789abcdefghijklmnopqrstuvwxyz"


@np.errstate(all="ignore")  # Recordings may hold any finite number.
def profile_of(session: Session, folder: Path) -> Profile:
    rows, schema = read_rows([session], [folder]), session.sample_schema
    view = View(rows, schema.main_input, folder)
    has_action = rows[HAS_TARGET] & (rows[LABEL] != NO_CLASS) if LABEL in rows else rows[HAS_TARGET]
    count, acted = len(has_action), np.flatnonzero(has_action)
    # Without an order, rows that are alike say nothing, but a black one is still black.
    ordered = schema.timeline or schema.window > 1
    change, contrast = view.change_and_contrast()
    actions = [rows[tensor.name] for tensor in schema.targets]
    fault = stretches.faults(view, change if ordered else None, contrast, controls.no_key(rows, count), actions)
    targets = {tensor.name: rows[tensor.name][acted] for tensor in schema.targets}
    keys = controls.keys_of(targets, schema) if ordered and len(acted) else {}
    explained, effects, correlations = (
        responses(rows, schema, view, has_action & (fault == 0)) if keys else ([], [], {})
    )
    look, shown = view.look(fault == 0), _spaced(actions[0].reshape(count, -1)[:, 0])
    return Profile(
        rows=count,
        stretches=[
            (kind, start, stop)
            for number, kind in enumerate(stretches.KINDS, 1)
            for start, stop in np.transpose(runs_of(fault == number)).tolist()
        ],
        held={name: _longest(key != 0, acted, np.append(True, key[1:] != key[:-1])) for name, key in keys.items()},
        released={name: _longest(key == 0, acted) for name, key in keys.items()},
        explained_by_shift=explained,
        look=None if look is None else packed(look.astype(np.float32)),
        look_shape=() if look is None else look.shape,
        effects=effects,
        correlations=correlations,
        ranges=_ranges(targets, schema) if len(acted) else {},
        motion_timeline=_as_levels(_spaced(change), 0),
        action_timeline="".join(_LEVELS[int(label) % len(_LEVELS)] for label in shown)
        if schema.targets[0].kind == "label"
        else _as_levels(shown, shown.min()),
    )


def _longest(mask: Array, rows: Array, breaks: Array | None = None) -> Longest:
    starts, stops = runs_of(mask, breaks)
    if not len(starts):
        return 0, 0, 0, 0
    lengths = stops - starts
    best = int(lengths.argmax())
    runner_up = int(np.delete(lengths, best).max(initial=0))
    return int(rows[starts[best]]), int(rows[stops[best] - 1]) + 1, runner_up, len(starts)


def _ranges(targets: Columns, schema: Schema) -> dict[str, tuple[float, float]]:
    """Named classes are the same in every file."""
    columns = {controls.THE_LABEL: targets[LABEL]} if LABEL in targets and not schema.class_names else {}
    columns |= controls.amounts_of(targets)
    return {name: (column.min().item(), column.max().item()) for name, column in columns.items()}


def _spaced(values: Array) -> Array:
    rows = np.linspace(0, len(values) - 1, min(len(values), _TIMELINE_BINS)).astype(np.int64)
    return np.asarray(np.nan_to_num(values[rows]), np.float64)


def _as_levels(values: Array, least: float) -> str:
    """A character for each value, which is a tenth of the size of a JSON number."""
    levels = np.nan_to_num((values - least) / (values.max() - least or 1)) * (len(_LEVELS) - 1)
    return "".join(_LEVELS[level] for level in np.rint(levels).astype(int))

"""Works out a session's profile, from its rows and thumbnails."""

from pathlib import Path

import numpy as np

from playmill.model.names import EPISODE, HAS_TARGET, LABEL, NO_CLASS, TIME
from playmill.model.schema import Schema
from playmill.quality import controls, stretches
from playmill.quality.pace import pace_of
from playmill.quality.profile import Longest, Profile, packed
from playmill.quality.responses import Responses, responses
from playmill.quality.runs import runs_of
from playmill.quality.view import View
from playmill.sessions.session import Session, read_rows
from playmill.tables.columns import Array, Columns

_WAITING = 0.3  # Under this share of the mean change, the player is taken to be waiting.


@np.errstate(all="ignore")  # Recordings may hold any finite number.
def profile_of(session: Session, folder: Path) -> Profile:
    rows, schema = read_rows([session], [folder]), session.sample_schema
    view = View(rows, session, folder)
    has_action = rows[HAS_TARGET] & (rows[LABEL] != NO_CLASS) if LABEL in rows else rows[HAS_TARGET]
    count, acted = len(has_action), np.flatnonzero(has_action)
    # Without an order, rows that are alike say nothing, but a black one is still black.
    ordered = schema.timeline or schema.window > 1
    change, contrast = view.change_and_contrast()
    actions = [rows[tensor.name] for tensor in schema.targets]
    fault = stretches.faults(view, change if ordered else None, contrast, controls.no_key(rows, count), actions)
    targets = {tensor.name: rows[tensor.name][acted] for tensor in schema.targets}
    keys = controls.keys_of(targets, schema) if ordered and len(acted) else {}
    answers = responses(rows, schema, view, has_action & (fault == 0)) if keys else Responses([], {}, 0)
    look = view.look(fault == 0)
    step_seconds, losses = pace_of(rows[TIME], rows[EPISODE]) if ordered and TIME in rows else (None, [])
    return Profile(
        rows=count,
        is_image=view.is_image,
        stretches=[
            (kind, start, stop)
            for number, kind in enumerate(stretches.KINDS, 1)
            for start, stop in np.transpose(runs_of(fault == number)).tolist()
        ],
        held={name: _longest(key != 0, acted, np.append(True, key[1:] != key[:-1])) for name, key in keys.items()},
        released={name: _longest(key == 0, acted, change=change[acted]) for name, key in keys.items()},
        # Rounded down, so that only a key that is never up has 1.
        shares={name: int((key != 0).sum()) * 1000 // len(key) / 1000 for name, key in keys.items()},
        explained_by_shift=answers.explained_by_shift,
        look=None if look is None else packed(look.astype(np.float32)),
        look_shape=() if look is None else look.shape,
        correlations=answers.correlations,
        sideways_features=answers.sideways_features,
        ranges=_ranges(targets, schema) if len(acted) else {},
        label_step=int(np.gcd.reduce(targets[LABEL])) if LABEL in targets else 0,
        step_seconds=step_seconds,
        losses=losses,
    )


def _longest(mask: Array, rows: Array, breaks: Array | None = None, change: Array | None = None) -> Longest:
    """Sums up the runs of a mask, whose positions stand for `rows`.

    If `change` shows that little moves in the longest run, the player was only waiting. That run then counts as its
    own runner-up, so it is never reported.
    """
    starts, stops = runs_of(mask, breaks)
    if not len(starts):
        return 0, 0, 0, 0
    lengths = stops - starts
    best = int(lengths.argmax())
    runner_up = int(np.delete(lengths, best).max(initial=0))
    if change is not None and change[starts[best] : stops[best]].mean() < _WAITING * change.mean():
        runner_up = int(lengths[best])
    return int(rows[starts[best]]), int(rows[stops[best] - 1]) + 1, runner_up, len(starts)


def _ranges(targets: Columns, schema: Schema) -> dict[str, tuple[float, float]]:
    """Returns `Profile.ranges`. Classes that have names are left out, since they are the same in every file."""
    columns = {controls.THE_LABEL: targets[LABEL]} if LABEL in targets and not schema.class_names else {}
    columns |= controls.amounts_of(targets, schema)
    return {name: (column.min().item(), column.max().item()) for name, column in columns.items()}

"""Finds the rows in which the player gives no input for `idle_seconds` or longer, whatever the picture does."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from playmill.model.errors import SettingsError, listed
from playmill.model.messages import Message
from playmill.model.names import ACTION, BRANCHES, EPISODE, HAS_TARGET, LABEL, TIME
from playmill.model.schema import Schema
from playmill.sessions.selection import Selected
from playmill.sessions.session import Session
from playmill.tables.columns import Array, Columns, runs_of
from playmill.timed.controls import MOUSE_AMOUNTS, PAD

_SECONDS_FOR_EVENTS = 5.0
_REST_CLASSES = ("none", "noop", "nop", "nothing", "donothing", "noaction", "nokey", "nokeys", "idle", "neutral")
_PAD_DEAD_ZONE, _DEAD_ZONE = 0.1, 0.05
_FULL_QUANTILE = 0.99
_LONGEST_STEP = 5  # In usual steps. A longer one is a jump of the clock.


def idle_seconds_of(session: Session, setting: float | None) -> float | None:
    """Returns how long this recording must go without input to be idle, or None if only its pictures can tell."""
    if not _is_timed(session):
        return None
    return setting or (_SECONDS_FOR_EVENTS if session.conventions.is_from_events else None)


def _is_timed(session: Session) -> bool:
    return session.has_time and (session.sample_schema.timeline or session.sample_schema.window > 1)


def require_idle_seconds_fit(selected: Sequence[Selected]) -> None:
    """Raises unless the setting `idle_seconds` can be applied to some of these recordings."""
    if not any(_is_timed(each.session) for each in selected):
        raise SettingsError(
            "idle_seconds needs steps in order, each with its time, and no recording has those. "
            "Name the member with the times in arrays.time, or remove idle_seconds."
        )
    if not rest_classes(schema := selected[0].session.sample_schema):
        raise SettingsError(
            f"idle_seconds needs a class that means no input, and these recordings have {listed(schema.class_names)}. "
            "If one of them does, call it none in arrays.action_names. Otherwise remove idle_seconds."
        )


def idle_seconds_hints(selected: Sequence[Selected]) -> Iterator[Message]:
    """Yields a warning for each way in which the setting `idle_seconds` may not do what the user expects."""
    if untimed := [each.path for each in selected if not _is_timed(each.session)]:
        yield Message(
            "idle_without_times",
            f"idle_seconds does not apply to {listed(untimed, 3)}, which have no times. Only a still picture is idle "
            "there.",
        )
    schema = selected[0].session.sample_schema
    guessed = ["class 0"] if any(each.name == LABEL for each in schema.targets) and not schema.class_names else []
    if BRANCHES in schema.controls and set(schema.branch_sizes) != {2}:
        guessed.append("choice 0 of each branch")
    if guessed:
        yield Message(
            "idle_action_assumed",
            f"idle_seconds takes {' and '.join(guessed)} to mean no input, since the recordings do not say. "
            "If that is a move, remove idle_seconds.",
        )


def rest_classes(schema: Schema) -> list[int]:
    """Returns the labels that mean no input: those with a name such as `NOOP`, or 0 if the classes have no names."""
    words = (re.sub(r"[\W_]", "", name.lower()) for name in schema.class_names)
    return [label for label, word in enumerate(words) if word in _REST_CLASSES] if schema.class_names else [0]


def without_input(rows: Columns, schema: Schema) -> Array:
    """Returns a mask of the rows that have an action, in which every control is at rest."""
    at_rest = rows[HAS_TARGET].copy()
    if LABEL in rows:
        at_rest &= np.isin(rows[LABEL], rest_classes(schema))
    if BRANCHES in rows:
        at_rest &= ~rows[BRANCHES].any(axis=1)
    for place, name in enumerate(schema.controls.get(ACTION, [])):
        at_rest &= is_at_rest(name, rows[ACTION][:, place])
    return at_rest


def is_at_rest(name: str, control: Array) -> Array:
    """Returns where a control is at rest. Keys and counts are then exactly 0, but a stick or a wheel trembles."""
    sizes = abs(control)
    if name.startswith(PAD):
        dead_zone = _PAD_DEAD_ZONE * max(1, sizes.max())
        # Some libraries give a trigger from -1, when it is released, to 1.
        return np.asarray((sizes <= dead_zone) | (("trigger" in name) & (control < 0)))
    if name in MOUSE_AMOUNTS or (sizes == np.floor(sizes)).all():
        return np.asarray(sizes == 0)
    return np.asarray(sizes <= _DEAD_ZONE * np.quantile(sizes, _FULL_QUANTILE))


def lasting(mask: Array, rows: Columns, seconds: float) -> Array:
    """Returns `mask` with only the runs that last for at least `seconds`, within one episode, by the rows' times."""
    is_start = np.diff(rows[EPISODE], prepend=-1) != 0
    steps = np.where(np.roll(is_start, -1), np.nan, np.diff(rows[TIME], append=np.nan))
    if not (steps > 0).any():
        return np.zeros(len(mask), bool)
    usual = np.median(steps[steps > 0])
    elapsed = np.append(0, np.where((steps >= 0) & (steps <= _LONGEST_STEP * usual), steps, usual).cumsum())
    starts, stops = runs_of(mask, is_start)
    is_long = elapsed[stops] - elapsed[starts] >= seconds - usual / 100  # Recorded times are rounded.
    kept = mask.copy()
    kept[mask] = is_long.repeat(stops - starts)
    return kept

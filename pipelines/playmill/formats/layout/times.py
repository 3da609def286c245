"""Reads the time of each of a recording's rows in seconds, whatever its unit, and though some cells are blank."""

import numpy as np

from playmill.config.settings import ArraySettings
from playmill.formats import values
from playmill.formats.layout.steps import Notes, Steps
from playmill.model.errors import RecordingError, counted
from playmill.model.messages import Message
from playmill.tables.columns import Array

_SLOWEST_LOOP_SECONDS = 4
"""No game's loop takes this long, so steady steps of this many units or more are not seconds."""
_SLOWEST_PLAYER_SECONDS = 15
"""The same for uneven steps, which may be the turns of a player who thinks."""
_UNITS = {1e3: "milliseconds", 1e6: "microseconds", 1e9: "nanoseconds"}


def read_times(steps: Steps, settings: ArraySettings, notes: Notes) -> Array | None:
    """Reads each row's time in seconds, or returns None if no member gives usable times.

    A column of whole numbers counts only if `arrays.time` names it, or its unit is evident.
    """
    member, is_named = steps.others.get("time"), bool(settings.time)
    if member is None:
        return None
    fits = member.rows in (steps.count, steps.observations[0].rows) and member.shape[1:] in ((), (1,))
    if not (fits and member.dtype != bool and member.is_meant_as_numbers()):
        if is_named:
            raise RecordingError(
                f"{member} is not a number for each step, which arrays.time needs. Name another member.",
                code="bad_times",
            )
        return None
    times = steps.in_order(member.with_gaps())
    is_known = np.isfinite(times)
    if 2 * is_known.sum() <= len(times):
        if is_named:
            values.require_finite(times, member.name)
        return None
    known = times[is_known]
    has_fractions = member.dtype.kind == "f" or (member.is_text and bool((known % 1).any()))
    if not (unit := values.ticks_a_second(member.name, known)) and not (is_named or has_fractions):
        return None
    if not is_known.all():
        cells = counted(len(times) - len(known), "row")
        text = f"{member.name} has no time in {cells}, such as row {is_known.argmin()}, so the rows around give it."
        notes.doubts.append(Message("blank_times", text))
        times = _filled(times, is_known)
    return np.asarray(times / (unit or _unit_by_pace(member.name, times, notes)))


def _filled(times: Array, is_known: Array) -> Array:
    """Fills in the unknown times evenly between their neighbours, and at the usual pace before and after them all."""
    rows, known = np.arange(len(times)), np.flatnonzero(is_known)
    beyond = rows - rows.clip(known[0], known[-1])
    return np.asarray(np.interp(rows, known, times[known]) + beyond * values.usual_step(times[known]))


def _unit_by_pace(name: str, times: Array, notes: Notes) -> float:
    """Returns how many of a clock's units make a second, going by how far apart its rows are."""
    if (usual := values.usual_step(times)) < _SLOWEST_LOOP_SECONDS:
        return 1
    is_steady = np.mean(abs(np.diff(times) - usual) <= usual / 2) >= 0.8
    are_seconds = not is_steady and usual < _SLOWEST_PLAYER_SECONDS
    unit = 1 if are_seconds else next((each for each in _UNITS if usual / each < _SLOWEST_LOOP_SECONDS), 1)
    words = _UNITS.get(unit, "seconds")
    notes.evidence["unit of time"] = f"{words}, going by how far apart the rows are"
    if not is_steady or usual < _SLOWEST_PLAYER_SECONDS or usual % 5 == 0:  # A round step may be chosen in any unit.
        text = f"the rows of {name} are {usual:.3g} apart, which is taken as {words}. End its name in _s or _ms to say."
        notes.doubts.append(Message("guessed_time_unit", text))
    return unit

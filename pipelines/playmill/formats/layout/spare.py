"""Reads the members that got no role, so that they can become columns without the recording being read again."""

import math
from contextlib import suppress

import numpy as np

from playmill.formats.containers.member import NUMBER, Member
from playmill.formats.layout.episodes import NO_VALUE
from playmill.formats.layout.steps import Steps
from playmill.model.errors import RecordingError, printable
from playmill.model.own_columns import INFO
from playmill.tables.columns import Array, Columns

_MOST_VALUES = 1 << 23
"""How many values are kept of one recording's spare members. A recorder's `info` is kept besides."""


def values_of(member: Member) -> Array:
    """Reads a member as numbers, vectors or Python strings. A blank cell, or `n/a` among numbers, gives NaN."""
    if member.is_text:
        texts = member.texts()
        if not member.name.startswith(INFO) and member.is_meant_as_numbers():
            # With no gap, numbers were saved as text on purpose, as an id such as "007" is.
            gaps = {text.strip().lower() for text in texts if not NUMBER.fullmatch(text)}
            if gaps and gaps <= set(NO_VALUE):
                return member.with_gaps()
        # Half of an emoji, as JSON can hold, has no UTF-8.
        return np.array([text if text.isascii() else text.encode(errors="replace").decode() for text in texts], object)
    values = member.read()
    values = values.ravel() if values.shape[1:] == (1,) else values
    values = values.astype(np.float64) if values.dtype.char == "g" else values  # Arrow has no long double.
    if member.blank is None or not member.blank.any():
        return values
    return np.where(member.blank, np.nan, values.T).T


def read_spare(steps: Steps, is_acted: Array) -> Columns:
    """Returns the spare members that have a number, a vector or a text for each row, in the order of the rows.

    `is_acted` is false for the rows that were added to hold an episode's last observation. Nothing needs these members
    yet, so a damaged one is passed over, and so are the largest if they are too many.
    """
    found: Columns = {}
    room = _MOST_VALUES

    def keep(member: Member) -> None:
        values = steps.in_order(values_of(member))
        if member.blank is None or not member.blank.all():  # A blank column may be meant for text or for numbers.
            found[printable(member.name)] = values if len(values) > steps.count else values[is_acted.cumsum() - 1]

    for member in sorted(steps.spare, key=lambda each: math.prod(each.shape)):
        if not _has_every_row(member, steps, len(is_acted)):
            continue
        if member.name.startswith(INFO):
            keep(member)
        elif (room := room - math.prod(member.shape)) >= 0:
            with suppress(RecordingError):
                keep(member)
    return found


def _has_every_row(member: Member, steps: Steps, rows: int) -> bool:
    """Tells whether a member has one value or vector for each action, or for each observation, of every episode."""
    is_flat = len(member.shape) == 1 or (len(member.shape) == 2 and member.is_numeric)
    like = steps.actions[0] if member.rows == steps.count else steps.observations[0]
    are_episodes_alike = member.lengths is None or like.lengths is None or np.array_equal(member.lengths, like.lengths)
    return is_flat and member.rows in (steps.count, rows) and are_episodes_alike

"""Reads the members that got no role, so that they can become columns without the recording being read again."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from playmill.formats.containers.member import NUMBER, Member
from playmill.formats.layout.episodes import NO_VALUE
from playmill.formats.layout.steps import Steps
from playmill.model.errors import RecordingError, printable
from playmill.model.own_columns import INFO
from playmill.tables.columns import Array, Columns

_WIDEST = 1024
_MOST_BYTES = 64 << 20


def values_of(member: Member) -> Array:
    """Reads a member as numbers, vectors or Python strings. A blank cell, or `n/a` among numbers, gives NaN."""
    if member.is_text:
        texts = member.texts()
        # A column of ids such as "007" that were saved as text stays text.
        has_gaps = member.is_meant_as_numbers() and not all(map(NUMBER.fullmatch, texts))
        gaps = {text.strip().lower() for text in texts if not NUMBER.fullmatch(text)} if has_gaps else None
        return member.with_gaps() if gaps and gaps <= set(NO_VALUE) else np.array(texts, object)
    values = member.read()
    values = values.ravel() if values.shape[1:] == (1,) else values
    values = values.astype(np.float64) if values.dtype.char == "g" else values  # Arrow has no long double.
    if member.blank is None or not member.blank.any():
        return values
    return np.where(member.blank, np.nan, values.T).T


def read_spare(members: Iterable[Member], steps: Steps, is_acted: Array) -> Columns:
    """Returns each member that has a number, a short vector or a text for each row, in the order of the rows.

    `is_acted` is false for the rows that were added to hold an episode's last observation. A member that is damaged or
    very large is passed over, since nothing needs it yet.
    """
    found: Columns = {}
    for member in members:
        is_flat = len(member.shape) == 1 or (len(member.shape) == 2 and member.is_numeric)
        width = member.shape[1] if len(member.shape) == 2 else 1
        is_small = width <= _WIDEST and (width == 1 or member.rows * width * member.dtype.itemsize <= _MOST_BYTES)
        if is_flat and member.rows in (steps.count, len(is_acted)) and (is_small or member.name.startswith(INFO)):
            with suppress(*(() if member.name.startswith(INFO) else (RecordingError,))):
                values = steps.in_order(values_of(member))
                values = values if len(values) > steps.count else values[is_acted.cumsum() - 1]
                if member.blank is None or not member.blank.all():  # A blank column may be meant for text or numbers.
                    found[printable(member.name)] = values
    return found

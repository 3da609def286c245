"""Checks the columns that a `[[label]]` table sets: `task`, or columns of the user's own."""

import json
import math
from collections.abc import Mapping

from playmill.model.names import TASK
from playmill.model.own_columns import LARGEST_EXACT, require_column_name

Value = bool | int | float | str
"""What a label may set a column to: a flag, a number or text."""

# Taken for a column, a misspelt `episode` would silently label the whole recording.
_KEYS = ("recording", "rows", "episode", "note", "content", TASK)


def kind_of(value: Value) -> str:
    """Returns "a flag", "a number" or "text". All the values of one column must be of one kind."""
    return "a flag" if isinstance(value, bool) else "text" if isinstance(value, str) else "a number"


def check_columns(columns: Mapping[str, object]) -> None:
    """Raises ValueError, with the remedy, unless a label may set each of these columns to its value."""
    if not columns:
        raise ValueError('it sets nothing: give task = "...", or a column of your own')
    for name, value in columns.items():
        if name != TASK:
            _check_name(name)
        if remedy := _remedy_for(name, value):
            raise ValueError(f"{name} cannot be {json.dumps(value, default=str, ensure_ascii=False)}: {remedy}")


def _check_name(name: str) -> None:
    if meant := next((key for key in _KEYS if key.removesuffix("s") == name.lower().removesuffix("s")), None):
        remedy = "Choose another" if meant == name else f"Write {meant} if you meant that, or else choose another"
        raise ValueError(f"{name!r} cannot be a column's name, since a label has the key {meant}. {remedy}")
    require_column_name(name)


def _remedy_for(name: str, value: object) -> str | None:
    """Returns what to give a column in place of `value`, or None if the value will do."""
    if name == TASK:
        return None if isinstance(value, str) and value.strip() else "give some text in quotes"
    if isinstance(value, int) and abs(value) > LARGEST_EXACT:
        return "put so large a number in quotes, as text"
    if not isinstance(value, Value) or (isinstance(value, float) and not math.isfinite(value)):
        return "give a finite number, true or false, or text in quotes"
    return None

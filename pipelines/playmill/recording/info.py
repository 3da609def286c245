"""Checks the `info` of a recorder's steps, and gathers it into an array for each key."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from playmill.model.own_columns import INFO, LARGEST_EXACT, require_column_name
from playmill.tables.columns import Array, Columns


def copy_info(info: Mapping[str, Any], earlier: Columns) -> Columns:
    """Returns a step's values by their names in the file. `earlier` keeps each key's first value, to check the rest by.

    Raises a ValueError for a key that cannot name a column, or a value that is not of its key's kind.
    """
    if not isinstance(info, Mapping):
        raise ValueError(f'info takes a dict, as in {{"player": "a"}}, not {info!r:.60}.')
    copied: Columns = {}
    for key, value in ((key, value) for key, value in info.items() if value is not None):
        if (name := f"{INFO}{key}") not in earlier:
            try:
                require_column_name(str(key))
            except ValueError as error:
                raise ValueError(f"In info, {error}.") from None
        values = np.array(value)
        if not (isinstance(value, str) or (values.dtype.kind in "biuf" and values.ndim < 2 and values.size)):
            raise ValueError(f"info[{key!r}] must be a number, a vector or text, and is {value!r:.60}.")
        if values.dtype.kind in "iu" and (abs(values.astype(float)) >= LARGEST_EXACT).any():
            raise ValueError(f"info[{key!r}] is a whole number that a float would round: give it as text.")
        first = earlier.get(name, values)
        if (first.shape, first.dtype.kind == "U") != (values.shape, values.dtype.kind == "U"):
            raise ValueError(f"info[{key!r}] is {value!r:.60}, and was {first.tolist()!r:.60}: keep to one kind.")
        copied[name] = values
    earlier |= {name: values for name, values in copied.items() if name not in earlier}
    return copied


def as_array(by_step: Mapping[int, Array], steps: int) -> Array:
    """Returns one key's values as an array with a row for each step. A step without the key has NaN, or empty text."""
    given = np.stack(list(by_step.values()))
    if len(given) == steps:
        return given
    is_text, shape = given.dtype.kind == "U", (steps, *given.shape[1:])
    whole = np.zeros(shape, given.dtype) if is_text else np.full(shape, np.nan, np.result_type(given, np.float32))
    whole[list(by_step)] = given
    return whole

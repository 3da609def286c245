"""A recording's actions, seen as keys that are up or down, and as numbers."""

import numpy as np

from playmill.columns import Array, Columns
from playmill.formats.tedd_classes import CLASS_KEYS, CLASS_NAMES, KEYS
from playmill.schema import ACTION, BRANCHES, LABEL, Schema

_MOST_CHOICES = 32


def keys_of(rows: Columns, schema: Schema) -> dict[str, Array]:
    """For each key, the rows in which it is down. A continuous control is down when it is not zero."""
    if schema.class_names == CLASS_NAMES:
        down = CLASS_KEYS[rows[LABEL]]
        return {f"the key {key}": down[:, number] for number, key in enumerate(KEYS)}
    keys = {f"the {name}": column > 0 for name, column in numbers_of(rows, schema, continuous=False).items()}
    if ACTION in rows:
        keys |= {f"control {number}": column != 0 for number, column in enumerate(rows[ACTION].T[:_MOST_CHOICES])}
    return keys


def numbers_of(rows: Columns, schema: Schema, *, continuous: bool = True) -> dict[str, Array]:
    """A column for each class or choice, and for each continuous control."""
    columns = {}
    if LABEL in rows:
        for label in range(min(int(rows[LABEL].max()) + 1, _MOST_CHOICES)):
            columns[f"class {schema.class_name(label)}"] = rows[LABEL] == label
    for branch, choices in enumerate(rows[BRANCHES].T[:4] if BRANCHES in rows else []):
        for choice in range(min(int(choices.max()) + 1, _MOST_CHOICES // 4)):
            columns[f"choice {choice} of branch {branch}"] = choices == choice
    if continuous and ACTION in rows:
        columns |= {f"control {number}": column for number, column in enumerate(rows[ACTION].T[:_MOST_CHOICES])}
    return columns


def no_key(rows: Columns, count: int) -> Array:
    """Formats that do not say have 0 for doing nothing."""
    at_rest = np.ones(count, bool)
    for name in rows.keys() & {LABEL, ACTION, BRANCHES}:
        at_rest &= (rows[name].reshape(count, -1) == 0).all(axis=1)
    return at_rest

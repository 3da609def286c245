"""A recording's actions, as a column for each thing that a player can press or move."""

import numpy as np

from playmill.formats.tedd_classes import CLASS_KEYS, CLASS_NAMES, KEYS
from playmill.model.names import ACTION, BRANCHES, LABEL
from playmill.model.schema import Schema
from playmill.tables.columns import Array, Columns

THE_LABEL = "the label"
_MOST_CHOICES = 32


def keys_of(rows: Columns, schema: Schema) -> Columns:
    """A column for each key, choice or continuous control, which is zero where it is not used."""
    if schema.class_names == CLASS_NAMES:
        down = CLASS_KEYS[rows[LABEL]]
        return {f"the key {key}": down[:, number] for number, key in enumerate(KEYS)}
    columns = {}
    if LABEL in rows:
        for label in range(min(int(rows[LABEL].max()) + 1, _MOST_CHOICES)):
            columns[f"class {schema.class_name(label)}"] = rows[LABEL] == label
    for branch, choices in enumerate(rows[BRANCHES].T[:4] if BRANCHES in rows else []):
        for choice in range(min(int(choices.max()) + 1, _MOST_CHOICES // 4)):
            columns[f"choice {choice} of branch {branch}"] = choices == choice
    return columns | amounts_of(rows)


def amounts_of(rows: Columns) -> Columns:
    return {f"control {n}": column for n, column in enumerate(rows[ACTION].T[:_MOST_CHOICES] if ACTION in rows else [])}


def no_key(rows: Columns, count: int) -> Array:
    """Formats that do not say have 0 for doing nothing."""
    at_rest = np.ones(count, bool)
    for name in rows.keys() & {LABEL, ACTION, BRANCHES}:
        at_rest &= (rows[name].reshape(count, -1) == 0).all(axis=1)
    return at_rest

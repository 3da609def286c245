"""Turns a recording's actions into a column for each thing that a player can press or move."""

from itertools import islice

import numpy as np

from playmill.formats.tedd_classes import CLASS_KEYS, CLASS_NAMES, KEYS
from playmill.model.names import ACTION, BRANCHES, LABEL
from playmill.model.schema import Schema
from playmill.tables.columns import Array, Columns

THE_LABEL = "the label"
_MOST_CHOICES, _MOST_OF_A_BRANCH = 32, 8


def keys_of(rows: Columns, schema: Schema) -> Columns:
    """Returns a column for each key, choice or continuous control, which is zero where that is not used."""
    if schema.class_names == CLASS_NAMES:
        down = CLASS_KEYS[rows[LABEL]]
        return {f"the key {key}": down[:, number] for number, key in enumerate(KEYS)}
    columns = {}
    if LABEL in rows:
        for label in range(min(int(rows[LABEL].max()) + 1, _MOST_CHOICES)):
            columns[f"class {schema.class_name(label)}"] = rows[LABEL] == label
    return columns | _choices_of(rows, schema) | amounts_of(rows, schema)


def amounts_of(rows: Columns, schema: Schema) -> Columns:
    """Returns a column for each continuous control."""
    return dict(zip(schema.controls[ACTION][:_MOST_CHOICES], rows[ACTION].T, strict=False)) if ACTION in rows else {}


def _choices_of(rows: Columns, schema: Schema) -> Columns:
    """Returns a column for each choice of each branch but choice 0, which is rest. A button has its branch's name."""
    columns = {}
    for branch, name in enumerate(schema.controls.get(BRANCHES, [])[:_MOST_CHOICES]):
        choices = rows[BRANCHES][:, branch]
        is_button = not schema.branch_sizes or schema.branch_sizes[branch] == 2
        for choice in range(1, min(int(choices.max()) + 1, _MOST_OF_A_BRANCH)):
            columns[name if is_button and choice == 1 else f"choice {choice} of {name}"] = choices == choice
    return dict(islice(columns.items(), _MOST_CHOICES))


def no_key(rows: Columns, count: int) -> Array:
    """Returns a mask of the rows whose actions are all 0, which is taken to mean doing nothing."""
    at_rest = np.ones(count, bool)
    for name in rows.keys() & {LABEL, ACTION, BRANCHES}:
        at_rest &= (rows[name].reshape(count, -1) == 0).all(axis=1)
    return at_rest

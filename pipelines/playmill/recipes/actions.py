"""The kind of each control, and how `action_scale` scales the continuous ones."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from playmill.config.settings import ActionScale
from playmill.formats.layout import names
from playmill.model.names import ACTION
from playmill.recipes.record import RecipeRecord, Statistics
from playmill.recipes.transforms import cast
from playmill.tables.columns import Array

_QUANTILES = (0.01, 0.99)


class ControlRange(NamedTuple):
    kind: Literal["button", "continuous", "choice"]
    lowest: float
    highest: float


def range_of(name: str, control: Array) -> ControlRange:
    """Recorders save buttons as floats, in one array with their sticks, so but for a few names only values can tell."""
    is_float, ends = control.dtype.kind == "f", (float(control.min()), float(control.max()))
    if ((control == 0) | (control == 1)).all() and not (is_float and names.is_called(name, names.AMOUNTS)):
        return ControlRange("button", *ends)
    return ControlRange("continuous" if is_float else "choice", *ends)


def measure_actions(controls: Sequence[str], train: Array, how: ActionScale) -> Statistics:
    each = (_centre_and_spread(name, control, how) for name, control in zip(controls, train.T, strict=True))
    centres, spreads = zip(*each, strict=True)
    return Statistics(mean=centres, std=spreads)


def _centre_and_spread(name: str, control: Array, how: ActionScale) -> tuple[float, float]:
    if range_of(name, control).kind == "button":
        return 0, 1
    values = np.sort(control).astype(np.float64)  # So that no sum depends on the shuffle.
    if values[0] == values[-1]:
        return values[0], 1
    if how == "standard":
        return values.mean(), values.std()
    low, high = np.quantile(values, _QUANTILES)
    if how == "range" or low == high:  # A control that is seldom used has both quantiles at its rest.
        low, high = values[0], values[-1]
    return (low + high) / 2, (high - low) / 2


def scaled(actions: Array, record: RecipeRecord) -> Array:
    """From the controls' own units, which are on the last axis."""
    if measured := record.statistics.get(ACTION):
        actions = (actions - np.array(measured.mean)) / measured.std
    return cast(actions, np.dtype(np.float32))


def unscaled(actions: Array, record: RecipeRecord) -> Array:
    """Back in the controls' own units, as float64."""
    measured, wide = record.statistics.get(ACTION), actions.astype(np.float64)
    return np.asarray(wide * measured.std + measured.mean) if measured else wide

"""Which of the controls in `action` are buttons, and how `action_scale` scales the others."""

import numpy as np

from playmill.config.settings import ActionScale
from playmill.model.names import ACTION
from playmill.recipes.record import RecipeRecord, Statistics
from playmill.recipes.transforms import cast
from playmill.tables.columns import Array

_QUANTILES = (0.01, 0.99)


def is_button(control: Array) -> bool:
    """Recorders save buttons as floats, in one array with their sticks, so only the values can tell."""
    return bool(((control == 0) | (control == 1)).all())


def measure_actions(train: Array, how: ActionScale) -> Statistics:
    centres, spreads = zip(*(_centre_and_spread(control, how) for control in train.T), strict=True)
    return Statistics(mean=centres, std=spreads)


def _centre_and_spread(control: Array, how: ActionScale) -> tuple[float, float]:
    if is_button(control):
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

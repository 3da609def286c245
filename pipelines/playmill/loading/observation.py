"""Turns what a game gives into one observation of each input, as the recordings held it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from playmill.model.errors import PlaymillError
from playmill.model.names import OBS
from playmill.model.schema import Schema, Sensor
from playmill.tables.columns import Array, Columns


class ObservationError(PlaymillError, ValueError):
    pass


def as_inputs(observation: Any, schema: Schema, *, from_unity: bool) -> Columns:
    whole = [Sensor(name=each.name, input=each.name, offset=0, shape=each.shape) for each in schema.inputs]
    sensors = [sensor for sensor in schema.sensors if 0 not in sensor.shape] or whole
    if isinstance(observation, Mapping):
        given = observation
    elif _is_one_for_each_sensor(observation, schema):
        given = {sensor.name: values for sensor, values in zip(schema.sensors, observation, strict=True)}
    elif len(whole) == 1:
        given = {(sensors if len(sensors) == 1 else whole)[0].name: observation}
    else:
        raise ObservationError(f"This dataset has several inputs: push a dict of {', '.join(map(str, sensors))}.")
    if given.keys() == {each.name for each in whole} != {each.name for each in sensors}:
        sensors = whole
    if unknown := given.keys() - {each.name for each in (*sensors, *schema.sensors)}:
        raise ObservationError(
            f"There is no sensor {unknown.pop()!r}: the dataset has {[each.name for each in sensors]}."
        )

    inputs = {tensor.name: np.empty(tensor.shape, tensor.dtype) for tensor in schema.inputs}
    for sensor in sensors:
        if sensor.name not in given:
            raise ObservationError(f"The sensor {sensor.name} is missing: push {', '.join(map(str, sensors))}.")
        target = inputs[sensor.input][..., sensor.offset : sensor.offset + sensor.shape[-1]]
        values = _shaped(given[sensor.name], sensor)
        target[...] = _typed(values, sensor, target.dtype, from_unity=from_unity)
    return inputs


def _is_one_for_each_sensor(observation: Any, schema: Schema) -> bool:
    """A list of plain numbers is one vector, already joined."""
    is_list = isinstance(observation, list | tuple)
    return is_list and len(observation) == len(schema.sensors) and not all(map(np.isscalar, observation))


def _is_camera(sensor: Sensor) -> bool:
    return len(sensor.shape) == 3 and sensor.input != OBS


def _shaped(reading: Any, sensor: Sensor) -> Array:
    try:
        values = np.asarray(reading)
    except ValueError:
        raise ObservationError(f"The sensor {sensor.name} is not one array of shape {sensor.shape}.") from None
    shape = sensor.shape
    if values.shape == shape:
        return values
    if _is_camera(sensor):
        if (*values.shape, 1) == shape:
            return values[..., None]
        if values.shape == (shape[2], *shape[:2]):
            return values.transpose(1, 2, 0)
    elif values.size == np.prod(shape) and min(values.ndim, len(shape)) <= 1:
        return values.reshape(shape)
    raise ObservationError(f"The sensor {sensor.name} has shape {values.shape}, but the recordings had {shape}.")


def _typed(values: Array, sensor: Sensor, dtype: np.dtype[Any], *, from_unity: bool) -> Array:
    if values.dtype.kind not in "biuf":
        raise ObservationError(f"The sensor {sensor.name} holds {values.dtype}, and not numbers.")
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            values = values.astype(dtype if dtype.kind == "f" else values.dtype, copy=False)
        if not np.isfinite(values).all():
            raise ObservationError(
                f"The sensor {sensor.name} holds {'a NaN' if np.isnan(values).any() else 'an infinity'}."
            )
    if not _is_camera(sensor) or values.dtype == dtype:
        return values
    # Unity's Python API gives a camera from 0 to 1, whether or not its recordings hold PNGs.
    if from_unity and dtype.kind == "f" and values.dtype == np.uint8:
        return values / np.float32(255)
    if from_unity and values.dtype.kind == "f" and 0 <= values.min() <= values.max() <= 1:
        return np.asarray(np.rint(values * 255))
    if dtype.kind == "u" and values.dtype.kind in "iu" and 0 <= values.min() <= values.max() <= np.iinfo(dtype).max:
        return values
    if values.dtype.kind == "b" and dtype.kind == "f":
        return values
    raise ObservationError(
        f"The sensor {sensor.name} holds {values.dtype} from {values.min()} to {values.max()}, "
        f"but the recordings had {dtype} pixels."
    )

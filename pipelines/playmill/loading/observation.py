"""Turns what a game gives into one observation of each input, as the recordings held it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from playmill.formats.layout.names import stream_name
from playmill.model.errors import PlaymillError
from playmill.model.names import OBS
from playmill.model.schema import Schema, Sensor
from playmill.tables.columns import Array, Columns


class ObservationError(PlaymillError, ValueError):
    pass


def as_inputs(observation: Any, schema: Schema, members: Mapping[str, str | None], *, from_unity: bool) -> Columns:
    """Returns an array for each input of the schema. `members` is the manifest's map from the recorder's names."""
    whole = [Sensor(name=each.name, input=each.name, offset=0, shape=each.shape) for each in schema.inputs]
    sensors = [sensor for sensor in schema.sensors if 0 not in sensor.shape] or whole
    if isinstance(observation, Mapping):
        given = _by_sensor(observation, members, {each.name for each in (*whole, *schema.sensors)})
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


def _by_sensor(observation: Mapping[str, Any], members: Mapping[str, str | None], known: set[str]) -> dict[str, Any]:
    """Renames a dict's entries to the sensors that they became, and drops those that the build did not read.

    `image`, `obs/image` and `{"obs": {"image": …}}` all name the same sensor.
    """
    unread_first = sorted(members.items(), key=lambda each: each[1] is not None)
    sensors = {stream_name(member): sensor for member, sensor in unread_first}
    sensors |= {name: name for name in known} | dict(members)
    given = {sensors.get(name, sensors.get(stream_name(name), name)): value for name, value in _leaves(observation)}
    return {sensor: value for sensor, value in given.items() if sensor is not None}


def _leaves(nested: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in nested.items():
        yield from _leaves(value, f"{path}{name}/") if isinstance(value, Mapping) else [(f"{path}{name}", value)]


def _is_one_for_each_sensor(observation: Any, schema: Schema) -> bool:
    """Tells whether this is a list with an entry for each sensor. A list of plain numbers is one joined vector."""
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
        if shape == (*values.shape, 1) or values.shape == (np.prod(shape),):
            return values.reshape(shape)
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

"""Applies a version's recipe, statistics and windows to a playing agent's observations, one step at a time."""

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, get_args

import numpy as np

from playmill.formats.layout.names import stream_name
from playmill.formats.unity import UNITY
from playmill.loading.arguments import made_by, require_functions, require_place
from playmill.loading.windows import Offsets, Pad, Windows
from playmill.model.errors import PlaymillError, listed
from playmill.model.names import ACTION, BRANCHES, OBS, is_pad_of
from playmill.model.schema import ChannelOrder, Schema, Sensor, Tensor
from playmill.recipes.actions import unscaled
from playmill.recipes.bins import unbinned
from playmill.recipes.function import Functions
from playmill.recipes.record import RecipeRecord
from playmill.recipes.resolve import restore_recipe
from playmill.recipes.transforms import Transform
from playmill.storage.forms import as_stored, forms_for
from playmill.tables.columns import Array, Columns
from playmill.versions.cache import find_or_fetch
from playmill.versions.manifest import Manifest, read_manifest


class ObservationError(PlaymillError, ValueError):
    pass


class Preprocessor:
    """Turns a live agent's observations into model inputs, as the dataset's were made. Get one from `from_dataset`.

    Example:
        ```python
        live = playmill.Preprocessor.from_dataset("store")
        live.reset()
        frames = live.push(screenshot)
        controls = live.action(model(frames[None]))[0]
        ```
    """

    @made_by('playmill.Preprocessor.from_dataset("store")')
    def __init__(
        self, manifest: Manifest, schema: Schema, record: RecipeRecord, functions: Functions | None, windows: Windows
    ) -> None:
        # `schema` and `record` are the manifest's, but with the channel order and vertical flip of the live frames.
        self._schema, self._record, self._members = schema, record, manifest.members
        self._recorded_controls = tuple(manifest.recorded_schema.controls.get(ACTION, []))
        self._from_unity = any(source.format == UNITY.name for source in manifest.sources)
        self._shapes = {each.name: each.shape for each in windows.tensors if schema.input(each.name)}
        self._histories = {}
        self._forms = {each: forms_for(each, manifest.shard_settings)[0] for each in schema.images}
        self._turn = 1 if record.flip_vertical == manifest.recipe.flip_vertical else -1
        stored = as_stored(schema, manifest.shard_settings)
        for name, transform in restore_recipe(record, stored, manifest.tensors, functions, stored.inputs).items():
            offsets = windows.offsets.get(name)
            stack = range(1 - self._shapes[name][0] if schema.stack_axis else 0, 1)
            self._histories[name] = _History(transform, offsets or stack, windows.pad if offsets else "zeros")
        self._windowed = [name for name in windows.offsets if name in self._histories]

    def __repr__(self) -> str:
        takes = ", ".join(str(each.tensor) for each in self._schema.inputs)
        made = (
            Tensor(name=name, shape=self._shapes[name], dtype=each.transform.dtype.name)
            for name, each in self._histories.items()
        )
        order = f" ({self._schema.channel_order.upper()})" * any(each.shape[2] == 3 for each in self._schema.images)
        return f"<playmill.Preprocessor: from {takes}{order} to {', '.join(map(str, made))}>"

    @classmethod
    def from_dataset(
        cls,
        path: str | os.PathLike[str],
        *,
        version: str | None = None,
        recipe: Functions | None = None,
        windows: Offsets | None = None,
        pad: Pad = "repeat",
        channel_order: ChannelOrder | None = None,
        flip_vertical: bool | None = None,
    ) -> Self:
        """Makes a preprocessor for the version that a model was trained on. It reads only the manifest.

        Args:
            path: A store, the result of `build`, a version's folder or a URL, as in `open_dataset`.
            version: A tag or a version's name in a store.
            recipe: The function, if the version was built with a Python recipe, or a dict of them by input.
            windows: The windows that training gave `open_dataset`. Only those of inputs have any effect.
            pad: What a window has before an episode's first step, as in `open_dataset`.
            channel_order: "rgb" or "bgr", of the frames that you push. Default: the recorder's.
            flip_vertical: Whether those frames are upside down. Default: as the recorder's were.

        Example:
            ```python
            live = playmill.Preprocessor.from_dataset("store", windows={"frames": [-2, -1, 0]}, channel_order="bgr")
            ```
        """
        require_place("Preprocessor.from_dataset", path, version)
        require_functions(recipe)
        manifest = read_manifest(find_or_fetch(path, version, None))
        schema = manifest.sample_schema.model_copy(update={"channel_order": _order(manifest, channel_order)})
        record = manifest.recipe
        if flip_vertical is not None:
            flipped = {"flip_vertical": flip_vertical}
            others = {name: each.model_copy(update=flipped) for name, each in record.others.items()}
            record = record.model_copy(update=flipped | {"others": others})
        return cls(manifest, schema, record, recipe, Windows(windows, pad, manifest))

    def reset(self) -> None:
        """Forgets the observations pushed so far. Call `live.reset()` at the start of each episode."""
        for history in self._histories.values():
            history.steps.clear()

    def push(self, observation: Any, *, out: Array | Mapping[str, Array] | None = None) -> Any:
        """Takes the newest observation, and returns the model's input: one sample, with no batch axis.

        A stack is filled with raw zeros, through the recipe, before an episode's start. After an error, nothing has
        been pushed.

        Args:
            observation: An array, a dict by the recorder's names, or a list in their order. A dict may leave out a
                sensor of size 0, or hold `frames` and `obs` already joined.
            out: An array or a dict like the result, which is written in place of new memory.

        Returns:
            An array, or a dict of arrays where the dataset has several inputs.

        Example:
            ```python
            frames = torch.from_numpy(live.push(screenshot))[None]
            ```
        """
        inputs = _as_inputs(observation, self._schema, self._members, from_unity=self._from_unity)
        for image, form in self._forms.items():
            # Frames are shrunk the same way up as the recordings were, since the nearest pixel depends on that.
            inputs[image.name] = form.like_stored(inputs[image.name][None, :: self._turn], image)[0, :: self._turn]
        targets = self._targets(out)
        newest = {name: self._histories[name].transform.one(values) for name, values in inputs.items()}
        for name, target in targets.items():
            self._histories[name].steps.append(newest[name])
            np.stack(self._histories[name].window(), out=target if self._schema.stack_axis else target[None])
        return targets | self.masks if len(targets) > 1 else target

    @property
    def masks(self) -> dict[str, Array]:
        """Which steps of each input's window were padding at the last `push`, under the keys `<name>_is_pad`.

        When `push` returns a dict, that holds these too.
        """
        return {is_pad_of(name): self._histories[name].is_pad() for name in self._windowed}

    @property
    def controls(self) -> tuple[str, ...]:
        """The names of the continuous controls, in the order in which `action` returns them."""
        return self._recorded_controls

    def action(self, prediction: Any) -> Array:
        """Turns a model's output into the continuous controls, in their recorded units and order, on the last axis.

        It undoes `action_scale` and `action_bins`.

        Args:
            prediction: The model's `action`. With bins it is a dict such as `{"action": keys, "branches": choices}`,
                or the choices alone if every control is binned.

        Example:
            ```python
            values = live.action({"action": keys, "branches": choices})
            by_name = dict(zip(live.controls, values))
            ```
        """
        if not self._recorded_controls:
            raise PlaymillError("This dataset has no continuous action, and its labels and branches are never scaled.")
        bins, names = self._record.bins, self._schema.controls
        targets = _by_target(prediction, {name: each for name, each in names.items() if bins or name == ACTION})
        controls = {}
        if ACTION in targets:
            controls = dict(
                zip(names[ACTION], np.moveaxis(unscaled(targets[ACTION], self._record), -1, 0), strict=True)
            )
        for place, (name, each) in enumerate(bins.items(), -len(bins)):
            controls[name] = unbinned(name, each, targets[BRANCHES][..., place])
        return np.stack([controls[name] for name in self._recorded_controls], axis=-1).astype(np.float32)

    def _targets(self, out: Array | Mapping[str, Array] | None) -> dict[str, Array]:
        types = {name: each.transform.dtype for name, each in self._histories.items()}
        if out is None:
            return {name: np.empty(self._shapes[name], dtype) for name, dtype in types.items()}
        given = out if isinstance(out, Mapping) else dict.fromkeys(list(types)[:1], out)
        for name, dtype in types.items():
            target, form = given.get(name), (self._shapes[name], dtype)
            if not (isinstance(target, np.ndarray) and target.flags.writeable and (target.shape, target.dtype) == form):
                raise ValueError(f"out needs a writable NumPy array of shape {form[0]} and type {dtype} for {name}.")
        return {name: given[name] for name in types}


class _History:
    """Keeps one input's most recent normalised observations, as many as its window or stack of frames needs."""

    def __init__(self, transform: Transform, offsets: Sequence[int], pad: Pad) -> None:
        if max(offsets) > 0:
            raise ValueError(
                f"The window of {transform.stored.name} has the offset {max(offsets)}, "
                "and a playing agent has not seen that step yet: give offsets up to 0."
            )
        self.transform, self._offsets = transform, offsets
        self.steps: deque[Array] = deque(maxlen=1 - min(offsets))
        # A single step is never padded, so do not run the recipe on zeros: a Python recipe may fail on them.
        self._blank = transform.blank() if pad == "zeros" and min(offsets) else None

    def window(self) -> list[Array]:
        before = self.steps[0] if self._blank is None else self._blank
        return [self.steps[offset - 1] if -offset < len(self.steps) else before for offset in self._offsets]

    def is_pad(self) -> Array:
        return np.less_equal(self._offsets, -len(self.steps))


def as_array(prediction: Any) -> Array:
    """Converts a model's output to NumPy, even from a tensor that is on a GPU or has a gradient."""
    is_tensor = hasattr(prediction, "tolist") and not isinstance(prediction, np.ndarray)
    try:
        return np.asarray(prediction.tolist() if is_tensor else prediction)
    except ValueError:
        raise ValueError(
            "The prediction is not one array. If the model returns its state too, leave that out."
        ) from None


def _by_target(prediction: Any, controls: Mapping[str, Sequence[str]]) -> Columns:
    """Returns a model's output as an array for each target in `controls`. Raises unless it has all their controls."""
    named = prediction if isinstance(prediction, Mapping) else {next(iter(controls)): prediction}
    if not named.keys() >= controls.keys():
        raise ValueError(f"For this dataset, action takes a dict with the keys {' and '.join(controls)}.")
    targets = {target: as_array(named[target]) for target in controls}
    for target, values in targets.items():
        if values.dtype.kind not in "biuf" or values.shape[-1:] != (len(controls[target]),):
            raise ValueError(
                f"{target} takes a number for each of {listed(controls[target])} on the last axis, "
                f"not {values.shape} {values.dtype}."
            )
    if len({values.shape[:-1] for values in targets.values()}) > 1:
        shapes = " and ".join(str(values.shape) for values in targets.values())
        raise ValueError(f"action and branches may differ only on the last axis, and have the shapes {shapes}.")
    return targets


def _order(manifest: Manifest, given: ChannelOrder | None) -> ChannelOrder:
    if given not in (None, *get_args(ChannelOrder)):
        raise ValueError(f'channel_order must be "rgb" or "bgr", not {given!r}.')
    images = manifest.sample_schema.images
    if given == "bgr" and not any(image.shape[2] in (1, 3) for image in images):
        held = ", ".join(map(str, images)) or "none"
        raise ValueError(f'channel_order="bgr" needs frames of three channels, and the dataset has {held}.')
    orders = {given} if given else {source.channel_order for source in manifest.sources}
    if len(orders) > 1:
        raise PlaymillError('Some of these recordings were RGB and some BGR: pass channel_order="rgb" or "bgr".')
    return orders.pop()


def _as_inputs(observation: Any, schema: Schema, members: Mapping[str, str | None], *, from_unity: bool) -> Columns:
    """Converts a live observation (an array, a dict or a list) to an array for each input of the schema.

    `members` maps the recorder's names to the schema's sensors. Raises `ObservationError` if the observation does not
    fit.
    """
    whole = [Sensor(name=each.name, input=each.name, offset=0, shape=each.shape) for each in schema.inputs]
    sensors = [sensor for sensor in schema.sensors if 0 not in sensor.shape] or whole
    if len(sensors) > 1 and hasattr(observation, "to_dict") and all(isinstance(key, str) for key in observation.index):
        observation = observation.to_dict()  # A row of a pandas table has its columns' names.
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
    """Flattens a nested dict of observations, and renames its keys to the schema's sensors, going by `members`.

    Keys that the build left unread are dropped, and unknown keys are kept. `image`, `obs/image` and `{"obs": {"image":
    …}}` all name the same sensor.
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

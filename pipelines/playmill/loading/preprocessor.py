"""Applies a version's recipe, statistics and windows to a playing agent's observations, one step at a time."""

import os
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, Self, get_args

import numpy as np

from playmill.formats.unity import UNITY
from playmill.loading.observation import as_inputs
from playmill.loading.windows import Offsets, Pad, Windows
from playmill.model.errors import PlaymillError, listed
from playmill.model.names import ACTION, is_pad_of
from playmill.model.schema import ChannelOrder, Schema
from playmill.recipes.actions import unscaled
from playmill.recipes.function import Functions
from playmill.recipes.resolve import Recipe, restore_recipe
from playmill.recipes.transforms import Normalizer
from playmill.storage.forms import as_stored, forms_for
from playmill.tables.columns import Array
from playmill.versions.cache import find_or_fetch
from playmill.versions.manifest import Manifest, read_manifest


class Preprocessor:
    """Turns one agent's observations into its model's input. Get one from `from_dataset`."""

    def __init__(self, manifest: Manifest, schema: Schema, recipe: Recipe, windows: Windows) -> None:
        """Internal."""
        self._schema, self._record, self._members = schema, recipe.record, manifest.members
        self._from_unity = any(source.format == UNITY.name for source in manifest.sources)
        self._shapes = {each.name: each.shape for each in windows.tensors(manifest) if schema.input(each.name)}
        self._histories = {}
        self._forms = {each: forms_for(each, manifest.shard_settings)[0] for each in schema.images}
        self._turn = 1 if recipe.record.flip_vertical == manifest.recipe.flip_vertical else -1
        for stream in as_stored(schema, manifest.shard_settings).inputs:
            normalizer, offsets = Normalizer(stream, recipe.transforms[stream.name]), windows.offsets.get(stream.name)
            stack = range(1 - self._shapes[stream.name][0] if schema.stack_axis else 0, 1)
            self._histories[stream.name] = _History(normalizer, offsets or stack, windows.pad if offsets else "zeros")
        self._windowed = [name for name in windows.offsets if name in self._histories]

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
        """Makes a preprocessor for a store's current version, a URL or a version folder. It reads only the manifest.

        Args:
            version: A tag or a version's name in a store.
            recipe: The function, if the version was built with a Python recipe, or a dict of them by input.
            windows: With `pad`, as in `open_dataset`. Only those of inputs have any effect.
            channel_order: "rgb" or "bgr", of the frames that you push. Default: the recorder's.
            flip_vertical: Whether those frames are upside down. Default: as the recorder's were.
        """
        manifest = read_manifest(find_or_fetch(path, version, None))
        schema = manifest.sample_schema.model_copy(update={"channel_order": _order(manifest, channel_order)})
        record = manifest.recipe
        if flip_vertical is not None:
            flipped = {"flip_vertical": flip_vertical}
            others = {name: each.model_copy(update=flipped) for name, each in record.others.items()}
            record = record.model_copy(update=flipped | {"others": others})
        stored = as_stored(schema, manifest.shard_settings)
        restored = restore_recipe(record, stored, manifest.tensors, recipe, stored.inputs)
        return cls(manifest, schema, restored, Windows.checked(windows, pad, manifest))

    def reset(self) -> None:
        """Starts an episode."""
        for history in self._histories.values():
            history.steps.clear()

    def push(self, observation: Any, *, out: Array | Mapping[str, Array] | None = None) -> Any:
        """Takes the newest observation, and returns the model's input: one sample, with no batch axis.

        The observation is an array, a dict by the recorder's names, or a list in their order. The result is an
        array, or a dict where the dataset has several inputs. `out` takes the same form, and is written in place of
        new memory. After an error, nothing has been pushed.

        A dict may leave out a sensor of size 0, or hold `frames` and `obs` already joined. A stack is filled with raw
        zeros, through the recipe, before an episode's start.
        """
        inputs = as_inputs(observation, self._schema, self._members, from_unity=self._from_unity)
        for image, form in self._forms.items():
            # Frames are shrunk the same way up as the recordings were, since the nearest pixel depends on that.
            inputs[image.name] = form.shrunk(inputs[image.name][None, :: self._turn], image)[0, :: self._turn]
        targets = self._targets(out)
        newest = {name: self._histories[name].normalizer.one(values) for name, values in inputs.items()}
        for name, target in targets.items():
            self._histories[name].steps.append(newest[name])
            np.stack(self._histories[name].window(), out=target if self._schema.stack_axis else target[None])
        return targets | self.masks if len(targets) > 1 else target

    @property
    def masks(self) -> dict[str, Array]:
        """`<name>_is_pad` for each input with a window, as of the last push. A result that is a dict has them too."""
        return {is_pad_of(name): self._histories[name].is_pad() for name in self._windowed}

    def action(self, prediction: Any) -> Array:
        """Returns a model's `action` in the controls' own units, by undoing `action_scale` along the last axis."""
        if ACTION not in self._schema.controls:
            raise PlaymillError("This dataset has no continuous action, and its labels and branches are never scaled.")
        values, controls = as_array(prediction), self._schema.controls[ACTION]
        if values.dtype.kind not in "biuf" or values.shape[-1:] != (len(controls),):
            raise ValueError(
                f"action takes a number for each of {listed(controls)} on the last axis, "
                f"not {values.shape} {values.dtype}."
            )
        return unscaled(values, self._record).astype(np.float32)

    def _targets(self, out: Array | Mapping[str, Array] | None) -> dict[str, Array]:
        types = {name: each.normalizer.transform.dtype for name, each in self._histories.items()}
        if out is None:
            return {name: np.empty(self._shapes[name], dtype) for name, dtype in types.items()}
        given = out if isinstance(out, Mapping) else dict.fromkeys(list(types)[:1], out)
        for name, dtype in types.items():
            target, form = given.get(name), (self._shapes[name], dtype)
            if not (isinstance(target, np.ndarray) and target.flags.writeable and (target.shape, target.dtype) == form):
                raise ValueError(f"out needs a writable NumPy array of shape {form[0]} and type {dtype} for {name}.")
        return {name: given[name] for name in types}


class _History:
    """One input's newest steps, normalised, as far back as its window reaches."""

    def __init__(self, normalizer: Normalizer, offsets: Sequence[int], pad: Pad) -> None:
        if max(offsets) > 0:
            raise ValueError(
                f"The window of {normalizer.tensor.name} has the offset {max(offsets)}, "
                "and a playing agent has not seen that step yet: give offsets up to 0."
            )
        self.normalizer, self._offsets = normalizer, offsets
        self.steps: deque[Array] = deque(maxlen=1 - min(offsets))
        # A single step never shows a blank, which a Python recipe need then not be able to take.
        self._blank = normalizer.blank() if pad == "zeros" and min(offsets) else None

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

"""A version's recipe, statistics and stacking, applied one step at a time."""

import os
from collections.abc import Mapping
from typing import Any, Self, get_args

import numpy as np

from playmill.formats.unity import UNITY
from playmill.loading.observation import as_inputs
from playmill.model.errors import PlaymillError
from playmill.model.schema import ChannelOrder, Schema
from playmill.recipes.function import Functions
from playmill.recipes.resolve import Recipe, restore_recipe
from playmill.recipes.transforms import Normalizer
from playmill.tables.columns import Array
from playmill.versions.manifest import Manifest, read_manifest
from playmill.versions.tags import find_version


class Preprocessor:
    """Turns one agent's observations into its model's input. Get one from `from_dataset`."""

    def __init__(self, schema: Schema, recipe: Recipe, shapes: Mapping[str, tuple[int, ...]], from_unity: bool) -> None:
        """Internal."""
        self._schema, self._shapes, self._from_unity = schema, shapes, from_unity
        self._normalizers = {each.name: Normalizer(each, recipe.transforms[each.name]) for each in schema.inputs}
        self._steps = next(iter(shapes.values()))[0] if schema.stack_axis else 1
        # A single step never shows a blank, which a Python recipe need then not be able to take.
        self._blanks = {name: [each.blank()] if self._steps > 1 else [] for name, each in self._normalizers.items()}
        self.reset()

    @classmethod
    def from_dataset(
        cls,
        path: str | os.PathLike[str],
        *,
        version: str | None = None,
        recipe: Functions | None = None,
        channel_order: ChannelOrder | None = None,
        flip_vertical: bool | None = None,
    ) -> Self:
        """For a store's current version, or a version folder, of which only `manifest.json` is needed.

        Args:
            version: A tag or a version's name in a store.
            recipe: The function, if the version was built with a Python recipe, or a dict of them by input.
            channel_order: "rgb" or "bgr", of the frames that you push. Default: the recorder's.
            flip_vertical: Whether those frames are upside down. Default: as the recorder's were.
        """
        manifest = read_manifest(find_version(path, version))
        schema = manifest.sample_schema.model_copy(update={"channel_order": _order(manifest, channel_order)})
        record = manifest.recipe
        if flip_vertical is not None:
            flipped = {"flip_vertical": flip_vertical}
            others = {name: each.model_copy(update=flipped) for name, each in record.others.items()}
            record = record.model_copy(update=flipped | {"others": others})
        shapes = {tensor.name: tensor.shape for tensor in manifest.tensors if schema.input(tensor.name)}
        from_unity = any(source.format == UNITY.name for source in manifest.sources)
        return cls(schema, restore_recipe(record, schema, manifest.tensors, recipe, schema.inputs), shapes, from_unity)

    def reset(self) -> None:
        """Start an episode."""
        self._earlier = {name: blank * (self._steps - 1) for name, blank in self._blanks.items()}

    def push(self, observation: Any, *, out: Array | Mapping[str, Array] | None = None) -> Any:
        """Take the newest observation, and return the model's input: one sample, with no batch axis.

        The observation is an array, a dict by sensor name, or a list in the sensors' order. The result is an array,
        or a dict where the dataset has several inputs. `out` takes the same form, and is written in place of new
        memory. After an error, nothing has been pushed.
        """
        inputs, targets = as_inputs(observation, self._schema, from_unity=self._from_unity), self._targets(out)
        newest = {name: self._normalizers[name].one(values) for name, values in inputs.items()}
        for name, target in targets.items():
            steps = [*self._earlier[name], newest[name]]
            np.stack(steps, out=target if self._schema.stack_axis else target[None])
            self._earlier[name] = steps[1:]
        return targets if len(targets) > 1 else target

    def _targets(self, out: Array | Mapping[str, Array] | None) -> dict[str, Array]:
        types = {name: each.transform.dtype for name, each in self._normalizers.items()}
        if out is None:
            return {name: np.empty(self._shapes[name], dtype) for name, dtype in types.items()}
        given = out if isinstance(out, Mapping) else dict.fromkeys(list(types)[:1], out)
        for name, dtype in types.items():
            target, form = given.get(name), (self._shapes[name], dtype)
            if not (isinstance(target, np.ndarray) and target.flags.writeable and (target.shape, target.dtype) == form):
                raise ValueError(f"out needs a writable NumPy array of shape {form[0]} and type {dtype} for {name}.")
        return {name: given[name] for name in types}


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

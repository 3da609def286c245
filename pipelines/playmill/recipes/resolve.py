"""Fits a recipe to a schema, or says why it does not fit."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from playmill.model.errors import PlaymillError, SettingsError
from playmill.model.names import OBS
from playmill.model.schema import Schema, Stream, Tensor
from playmill.normalize.program import Box
from playmill.recipes import own
from playmill.recipes.builtin import RECIPES, ImageRecipe, recipe_named
from playmill.recipes.function import Function, Functions, function_transform, probe_of, same_probe
from playmill.recipes.record import RecipeRecord, Statistics
from playmill.recipes.transforms import StoredFrames, Transform, cast, image_transform
from playmill.storage.files import file_hash

_FLOAT32 = np.dtype(np.float32)
# `pendulum` is the one built-in recipe that is not for images, so any name outside RECIPES is that.
_PENDULUM_SHAPE, _PENDULUM_NEEDS = (1, 3, 1, 1), "a vector of 3 floats"


@dataclass(frozen=True)
class Recipe:
    record: RecipeRecord
    transforms: dict[str, Transform]
    """What to do to each input, by its name."""


def resolve_recipe(
    record: RecipeRecord, schema: Schema, functions: Mapping[str, Function], inputs: Iterable[Stream] | None = None
) -> Recipe:
    """Fits a recorded recipe to the given inputs, or else to all. Raises a `SettingsError` if it does not fit one."""
    transforms = {}
    for stream in schema.inputs if inputs is None else inputs:
        chosen, function = record.of(stream, schema), functions.get(stream.name)
        measured = record.statistics.get(stream.name)
        try:
            if stream.is_image:
                transforms[stream.name] = _for_frames(chosen, stored_frames(chosen, stream, schema), function, measured)
            elif stream.name == OBS or not chosen.name:
                transforms[stream.name] = _for_vectors(chosen, stream, function, measured)
            else:
                raise _misfit(chosen, "images or vectors", stream)
        except SettingsError as error:
            if len(schema.images) < 2:
                raise
            raise SettingsError(f"{error} recipes.{stream.name} sets the recipe of that input alone.") from None
    return Recipe(record, transforms)


def stored_frames(record: RecipeRecord, image: Stream, schema: Schema) -> StoredFrames:
    """Returns how an image's stored frames lie. `record` is that image's own recipe."""
    is_bgr = schema.channel_order == "bgr" and image.shape[2] == 3
    return StoredFrames(image, is_bgr, record.flip_vertical, Box(*record.hide_map_box or ()))


def _for_frames(
    record: RecipeRecord, frames: StoredFrames, function: Function | None, measured: Statistics | None
) -> Transform:
    dtype = np.dtype(record.dtype)
    if function:
        return function_transform(function, frames.tensor, frames, dtype)
    if record.own:
        recipe = own.for_images(record.own, frames.tensor, measured)
    elif record.name in RECIPES:
        _require_fit(record, recipe := recipe_named(record.name, frames.tensor), frames.tensor)
    else:
        raise _misfit(record, _PENDULUM_NEEDS, frames.tensor)
    if dtype == np.uint8 and not (frames.tensor.dtype == "uint8" or frames.tensor.to_255):
        raise SettingsError(
            f"dtype=uint8 needs pixels from 0 to 255, and the recordings hold {frames.tensor}: set a float."
        )
    transform = image_transform(recipe.as_pixels() if dtype == np.uint8 else recipe, frames, dtype)
    return replace(transform, shape=(1, *transform.shape)) if record.name == "identity" else transform


def _require_fit(record: RecipeRecord, recipe: ImageRecipe, frames: Tensor) -> None:
    height, width, depth = frames.shape
    if (
        recipe.size not in (None, (height, width))
        or depth not in (recipe.depths or [depth])
        or not (recipe.takes_floats or frames.dtype == "uint8")
    ):
        raise _misfit(record, _needs(recipe), frames)


def _needs(recipe: ImageRecipe) -> str:
    shape = (*(recipe.size or "HW"), " or ".join(map(str, recipe.depths or "C")))
    return f"{'×'.join(map(str, shape))} {'' if recipe.takes_floats else 'uint8 '}images"


def _for_vectors(
    record: RecipeRecord, vectors: Tensor, function: Function | None, measured: Statistics | None
) -> Transform:
    if function:
        return function_transform(function, vectors, None, _FLOAT32)
    if record.own:
        if record.own.mask or record.own.crop or record.own.stride != 1 or record.own.resize or record.own.channels:
            raise _misfit(record, "images for its mask, crop, stride, resize and channels", vectors)
        numbers = own.arithmetic(record.own, vectors, vectors.shape[0], measured)
        return Transform(vectors.shape, _FLOAT32, lambda block: cast(numbers(block), _FLOAT32))
    if record.name is None:
        return _reshaped(vectors.shape)
    if record.name == "identity":
        return _reshaped((1, *vectors.shape))
    if record.name in RECIPES:
        raise _misfit(record, _needs(RECIPES[record.name]), vectors)
    if vectors.shape != (3,):
        raise _misfit(record, _PENDULUM_NEEDS, vectors)
    return _reshaped(_PENDULUM_SHAPE)


def _reshaped(shape: tuple[int, ...]) -> Transform:
    return Transform(shape, _FLOAT32, lambda block: block.reshape(len(block), *shape))


def _misfit(record: RecipeRecord, needs: str, found: Tensor) -> SettingsError:
    name = "Your recipe" if record.own else f"The recipe {record.name}"
    return SettingsError(
        f"{name} needs {needs}, but the recordings hold {found}: choose another recipe, or remove the setting."
    )


def restore_recipe(
    record: RecipeRecord, schema: Schema, built: list[Tensor], given: Functions | None, inputs: Sequence[Stream]
) -> Recipe:
    """Fits a version's recipe to these inputs. The caller gives any function, since a manifest may be a stranger's."""
    records = {stream.name: own for stream in inputs if (own := record.of(stream, schema)).source_hash}
    if given and not any(each.source_hash for each in (record, *record.others.values())):
        raise PlaymillError(f"This version's recipe is {record.name}, which is no Python function: leave out recipe=.")
    are_one = len({own.name for own in records.values()}) == 1
    functions = (
        dict(given) if isinstance(given, Mapping) else dict.fromkeys(records, given) if given and are_one else {}
    )
    if records.keys() - functions.keys():
        names = {name: own.name for name, own in records.items()}
        what = f"the Python function {next(iter(names.values()))}" if are_one else f"several Python functions, {names}"
        raise PlaymillError(f"This version's recipe is {what}: pass {'it' if are_one else 'such a dict'} as recipe=.")
    recipe = resolve_recipe(record, schema, {name: functions[name] for name in records}, inputs)
    shapes = {tensor.name: tensor.shape[1:] for tensor in built}
    for stream in (each for each in inputs if each.name in records):
        own, shape = records[stream.name], recipe.transforms[stream.name].shape
        if shape != shapes[stream.name]:
            raise PlaymillError(
                f"recipe= gives shape {shape}, but this version has {shapes[stream.name]}: pass {own.name}."
            )
        if doubt := _doubt(functions[stream.name], own, stream):
            warnings.warn(f"recipe= {doubt} {own.name}, which built this version's {stream.name}.", stacklevel=2)
    return recipe


def _doubt(function: Function, record: RecipeRecord, stream: Stream) -> str | None:
    """Says how a function seems to differ from the recorded one, or returns None if it seems the same."""
    if record.probe:
        return None if same_probe(record.probe, probe_of(function, stream)) else "gives other values than"
    # With no probe, only the file can tell.
    file = Path(getattr(getattr(function, "__code__", None), "co_filename", ""))
    return None if file.is_file() and file_hash(file) == record.source_hash else "is not from the same file as"

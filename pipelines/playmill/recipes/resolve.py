"""Fits a recipe to a schema, or says why it does not fit."""

from dataclasses import dataclass, replace

import numpy as np

from playmill.model.errors import PlaymillError, SettingsError
from playmill.model.schema import FRAMES, OBS, Schema, Tensor
from playmill.normalize.program import Box, Program
from playmill.recipes import own
from playmill.recipes.builtin import RECIPES, ImageRecipe
from playmill.recipes.function import Function, function_transform
from playmill.recipes.record import RecipeRecord
from playmill.recipes.transforms import StoredFrames, Transform, cast, image_transform

_FLOAT32 = np.dtype(np.float32)
# `pendulum` is the one built-in recipe that is not for images, so any name outside RECIPES is that.
_PENDULUM_SHAPE, _PENDULUM_NEEDS = (1, 3, 1, 1), "a vector of 3 floats"


@dataclass(frozen=True)
class Recipe:
    record: RecipeRecord
    transforms: dict[str, Transform]
    """For each input."""

    @property
    def program(self) -> Program | None:
        return next((each.how for each in self.transforms.values() if isinstance(each.how, Program)), None)


def resolve_recipe(record: RecipeRecord, schema: Schema, function: Function | None = None) -> Recipe:
    """A recipe is for the images if there are any, and else for the vectors."""
    transforms = {tensor.name: _reshaped(tensor.shape) for tensor in schema.inputs}
    frames, vectors = schema.input(FRAMES), schema.input(OBS)
    if frames:
        transforms[FRAMES] = _for_frames(record, stored_frames(record, schema), function)
        if vectors and record.measures_train:
            transforms[OBS] = _standardised(record, vectors, beside_images=True)
    elif vectors:
        transforms[OBS] = _for_vectors(record, vectors, function)
    elif record.name:
        raise _misfit(record, "images or vectors", schema.inputs[0])
    return Recipe(record, transforms)


def stored_frames(record: RecipeRecord, schema: Schema) -> StoredFrames:
    frames = schema.input(FRAMES)
    assert frames
    return StoredFrames(frames, schema.channel_order == "bgr", record.flip_vertical, Box(*record.hide_map_box or ()))


def _for_frames(record: RecipeRecord, frames: StoredFrames, function: Function | None) -> Transform:
    dtype = np.dtype(record.dtype)
    if function:
        return function_transform(function, frames.tensor, frames, dtype)
    if record.own:
        return image_transform(own.for_images(record.own, frames.tensor, record.statistics.get(FRAMES)), frames, dtype)
    if record.name not in RECIPES:
        raise _misfit(record, _PENDULUM_NEEDS, frames.tensor)
    _require_fit(record, RECIPES[record.name], frames.tensor)
    transform = image_transform(RECIPES[record.name], frames, dtype)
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


def _for_vectors(record: RecipeRecord, vectors: Tensor, function: Function | None) -> Transform:
    if function:
        return function_transform(function, vectors, None, _FLOAT32)
    if record.own:
        if record.own.mask or record.own.crop or record.own.stride != 1 or record.own.channels:
            raise _misfit(record, "images for its mask, crop, stride and channels", vectors)
        return _standardised(record, vectors, beside_images=False)
    if record.name is None:
        return _reshaped(vectors.shape)
    if record.name == "identity":
        return _reshaped((1, *vectors.shape))
    if record.name in RECIPES:
        raise _misfit(record, _needs(RECIPES[record.name]), vectors)
    if vectors.shape != (3,):
        raise _misfit(record, _PENDULUM_NEEDS, vectors)
    return _reshaped(_PENDULUM_SHAPE)


def _standardised(record: RecipeRecord, vectors: Tensor, *, beside_images: bool) -> Transform:
    assert record.own
    chosen = own.beside_images(record.own) if beside_images else record.own
    numbers = own.arithmetic(chosen, vectors, vectors.shape[0], record.statistics.get(OBS))
    return Transform(vectors.shape, _FLOAT32, lambda block, _: cast(numbers(block), _FLOAT32))


def _reshaped(shape: tuple[int, ...]) -> Transform:
    return Transform(shape, _FLOAT32, lambda block, _: block.reshape(len(block), *shape))


def _misfit(record: RecipeRecord, needs: str, found: Tensor) -> SettingsError:
    name = "Your recipe" if record.own else f"The recipe {record.name}"
    return SettingsError(
        f"{name} needs {needs}, but the recordings hold {found}: choose another recipe, or remove the setting."
    )


def restore_recipe(record: RecipeRecord, schema: Schema, built: list[Tensor], function: Function | None) -> Recipe:
    """A version's recipe. Its manifest may be a stranger's, so a function has to come from the caller."""
    if record.source_hash and function is None:
        raise PlaymillError(f"This version's recipe is the Python function {record.name}: pass it as recipe=.")
    if function and not record.source_hash:
        raise PlaymillError(f"This version's recipe is {record.name}, which is no Python function: leave out recipe=.")
    recipe = resolve_recipe(record, schema, function)
    for tensor in built if function else []:
        if (found := recipe.transforms.get(tensor.name)) and found.shape != tensor.shape[1:]:
            raise PlaymillError(
                f"recipe= gives shape {found.shape}, but this version has {tensor.shape[1:]}: pass {record.name}."
            )
    return recipe

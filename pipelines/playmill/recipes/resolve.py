"""Fits a built-in recipe, a `[recipe]` table or a function to each input, or says why it does not fit."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

import numpy as np

from playmill.config.settings import OwnRecipe
from playmill.model.errors import PlaymillError, SettingsError
from playmill.model.names import OBS
from playmill.model.schema import Schema, Stream, Tensor
from playmill.normalize.program import Box
from playmill.recipes.builtin import LUMA, RECIPES, RGB, SUM, ImageRecipe, WeightedSum, recipe_named
from playmill.recipes.function import Function, Functions, function_transform, probe_of, same_probe
from playmill.recipes.record import RecipeRecord, Statistics
from playmill.recipes.transforms import StoredFrames, Transform, cast, image_transform
from playmill.storage.files import file_hash
from playmill.tables.columns import Array

_FLOAT32 = np.dtype(np.float32)
# `pendulum` is the one built-in recipe that is not for images, so any name outside RECIPES is that.
_PENDULUM_SHAPE, _PENDULUM_NEEDS = (1, 3, 1, 1), "a vector of 3 floats"
_GREYS: dict[object, WeightedSum] = {"grey": SUM, "luma": LUMA}


def resolve_recipe(
    record: RecipeRecord, schema: Schema, functions: Mapping[str, Function], inputs: Iterable[Stream] | None = None
) -> dict[str, Transform]:
    """Builds the `Transform` that applies a recorded recipe to each of `inputs`, by default all of the schema's.

    `functions` has any Python recipes, by input. Raises a `SettingsError` if a recipe does not suit its input.
    """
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
    return transforms


def stored_frames(record: RecipeRecord, image: Stream, schema: Schema) -> StoredFrames:
    """Returns whether an image is stored as BGR or upside down, and its minimap's box. `record` is its own recipe."""
    is_bgr = schema.channel_order == "bgr" and image.shape[2] == 3
    return StoredFrames(image, is_bgr, record.flip_vertical, Box(*record.hide_map_box or ()))


def _for_frames(
    record: RecipeRecord, frames: StoredFrames, function: Function | None, measured: Statistics | None
) -> Transform:
    dtype = np.dtype(record.dtype)
    if function:
        return function_transform(function, frames.tensor, frames, dtype)
    if record.own:
        recipe = for_images(record.own, frames.tensor, measured)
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
        numbers = arithmetic(record.own, vectors, vectors.shape[0], measured)
        return Transform(vectors, vectors.shape, _FLOAT32, lambda block: cast(numbers(block), _FLOAT32))
    if record.name is None:
        return _reshaped(vectors, vectors.shape)
    if record.name == "identity":
        return _reshaped(vectors, (1, *vectors.shape))
    if record.name in RECIPES:
        raise _misfit(record, _needs(RECIPES[record.name]), vectors)
    if vectors.shape != (3,):
        raise _misfit(record, _PENDULUM_NEEDS, vectors)
    return _reshaped(vectors, _PENDULUM_SHAPE)


def _reshaped(vectors: Tensor, shape: tuple[int, ...]) -> Transform:
    return Transform(vectors, shape, _FLOAT32, lambda block: block.reshape(len(block), *shape))


def _misfit(record: RecipeRecord, needs: str, found: Tensor) -> SettingsError:
    name = "Your recipe" if record.own else f"The recipe {record.name}"
    return SettingsError(
        f"{name} needs {needs}, but the recordings hold {found}: choose another recipe, or remove the setting."
    )


def restore_recipe(
    record: RecipeRecord, schema: Schema, built: list[Tensor], given: Functions | None, inputs: Sequence[Stream]
) -> dict[str, Transform]:
    """Rebuilds the transforms that a published version's recipe applies to `inputs`. `built` is the version's tensors.

    `given` is the user's `recipe=` argument: a manifest may be a stranger's, so no code that it names is loaded. Raises
    if a needed function is missing or gives another shape, or if one is given in vain. Warns if it seems to have
    changed.
    """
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
    transforms = resolve_recipe(record, schema, {name: functions[name] for name in records}, inputs)
    shapes = {tensor.name: tensor.shape[1:] for tensor in built}
    for stream in (each for each in inputs if each.name in records):
        own, shape = records[stream.name], transforms[stream.name].shape
        if shape != shapes[stream.name]:
            raise PlaymillError(
                f"recipe= gives shape {shape}, but this version has {shapes[stream.name]}: pass {own.name}."
            )
        if doubt := _doubt(functions[stream.name], own, stream):
            warnings.warn(f"recipe= {doubt} {own.name}, which built this version's {stream.name}.", stacklevel=2)
    for transform in transforms.values():
        _ = transform.on_cpu  # Numba loads now, and not at an agent's first step or in each forked worker.
    return transforms


def _doubt(function: Function, record: RecipeRecord, stream: Stream) -> str | None:
    """Returns a phrase for a warning if the function seems not to be the one that built the version, and else None."""
    if record.probe:
        return None if same_probe(record.probe, probe_of(function, stream)) else "gives other values than"
    # With no fingerprint of its results, compare the hash of the function's file.
    file = Path(getattr(getattr(function, "__code__", None), "co_filename", ""))
    return None if file.is_file() and file_hash(file) == record.source_hash else "is not from the same file as"


@dataclass(frozen=True)
class Arithmetic:
    """Computes `(x * times / over - mean) / std` in float64. The scale is two numbers, so 1/255 is a true division."""

    times: float
    over: float
    mean: Array
    std: Array

    def __call__(self, x: Array, _: object = None) -> Array:
        return np.asarray((x.astype(np.float64) * self.times / self.over - self.mean) / self.std)

    def undo(self, y: Array) -> Array:
        return np.asarray((y * self.std + self.mean) * self.over / self.times, y.dtype)


def scale_of(own: OwnRecipe, tensor: Tensor) -> tuple[float, float]:
    """Returns the recipe's scale as a multiplier and a divisor. The default for uint8 is 1/255."""
    scale = own.scale if own.scale is not None else "1/255" if tensor.dtype == "uint8" else 1.0
    return Fraction(scale).as_integer_ratio() if isinstance(scale, str) else (scale, 1)


def arithmetic(own: OwnRecipe, tensor: Tensor, width: int, measured: Statistics | None) -> Arithmetic:
    """Returns the `(x * scale - mean) / std` of a `[recipe]` table, for an input of `width` channels or entries.

    A mean or std of "train" comes from `measured`, or is a placeholder if that is None. Raises if a list of them has
    the wrong length.
    """
    mean = own.mean if own.mean != "train" else measured.mean if measured else 0
    std = own.std if own.std != "train" else measured.std if measured else np.inf
    for name, given in {"mean": mean, "std": std}.items():
        if isinstance(given, tuple) and len(given) not in (1, width):
            part = "channel" if len(tensor.shape) == 3 else "entry"
            raise SettingsError(
                f"recipe.{name} has {len(given)} numbers, but the recipe makes {width} from {tensor}: "
                f"give one, or one for each {part}."
            )
    # A constant channel becomes zero, and not NaN.
    return Arithmetic(*scale_of(own, tensor), np.array(mean, float), np.where(np.array(std) == 0, 1.0, std))


def for_images(own: OwnRecipe, frames: Tensor, measured: Statistics | None) -> ImageRecipe:
    """Turns the `[recipe]` table that a user wrote into the form that the built-in recipes have."""
    channels = _channels(own, frames)
    grey = _GREYS.get(own.channels)
    numbers = arithmetic(own, frames, 1 if grey else len(channels), measured)
    masks = own.mask if not own.mask or isinstance(own.mask[0], tuple) else (own.mask,)
    return ImageRecipe(
        (lambda total, _: numbers(total / grey.total)) if grey else numbers,
        channels,
        mix=grey,
        takes_floats=True,
        masks=tuple(box_within(frames, "recipe.mask", mask) for mask in masks),
        crop=box_within(frames, "recipe.crop", own.crop) if own.crop else None,
        stride=own.stride if isinstance(own.stride, tuple) else (own.stride, own.stride),
        resize=own.resize,
    )


def box_within(frames: Tensor, setting: str, sides: object) -> Box:
    assert isinstance(sides, tuple)
    box, (height, width, _) = Box(*sides), frames.shape
    if box.bottom > height or box.right > width:
        raise SettingsError(
            f"{setting}={list(box)} reaches outside frames of {height}×{width}: "
            "give [top, bottom, left, right] within them."
        )
    return box


def _channels(own: OwnRecipe, frames: Tensor) -> tuple[int, ...]:
    depth = frames.shape[2]
    if own.channels is None:
        return tuple(range(depth))
    if isinstance(own.channels, tuple):
        channels, needed = own.channels, max(own.channels) + 1
    else:
        channels, needed = tuple(RGB if own.channels in _GREYS else map("rgb".index, own.channels)), len(RGB)
    if depth < needed:
        raise SettingsError(
            f"recipe.channels needs H×W×{needed} images, but the recordings hold {frames}: "
            "choose other channels, or remove the setting."
        )
    return channels

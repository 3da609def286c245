"""Turns normalised frames back into pixels that a person can look at."""

import numpy as np

from playmill.formats.values import channels_last
from playmill.model.schema import Schema, Stream
from playmill.recipes.builtin import RGB, ImageRecipe, recipe_named
from playmill.recipes.record import RecipeRecord
from playmill.recipes.resolve import for_images
from playmill.tables.columns import Array


def as_rgb(steps: Array, record: RecipeRecord, schema: Schema, image: Stream) -> Array:
    """Converts a recipe's results for some steps of `image` to uint8 RGB, of shape (steps, height, width, 3).

    It undoes the recipe's scaling and its order of channels, and keeps its masks, crop and size. Values that are not
    colours, such as depth or what a Python recipe gives, are stretched from black to white.
    """
    own, values = record.of(image, schema), steps.astype(np.float64)
    if own.source_hash:
        values = _laid_out(values)
        return _coloured(_as_bytes(values, is_unit=False), range(values.shape[-1]), has_colours=values.shape[-1] == 3)
    measured = record.statistics.get(image.name)
    recipe = for_images(own.own, image, measured) if own.own else recipe_named(str(own.name), image)
    recipe = recipe.as_pixels() if steps.dtype == np.uint8 else recipe
    values = values.reshape(len(values), *values.shape[-3:])
    values = values if recipe.channels_last else values.transpose(0, 2, 3, 1)
    channels = (0,) if recipe.mix else recipe.channels or range(image.shape[2])
    is_unit = image.kind == "image" and image.dtype != "uint16" and not recipe.matches_colours
    if is_unit:
        black, white = _black_and_white(recipe, image)
        values = (values - black) / np.where(white == black, 1, white - black)
    return _coloured(_as_bytes(values, is_unit=is_unit), channels, has_colours=image.shape[2] in (3, 4))


def _black_and_white(recipe: ImageRecipe, image: Stream) -> Array:
    """Returns two rows, with what the recipe makes of black and of white in each of its channels."""
    white = 255 if image.dtype == "uint8" or image.to_255 else 1
    pixels = np.array([[0], [white]], image.dtype).repeat(len(recipe.channels or range(image.shape[2])), axis=1)
    return np.asarray(recipe.formula(recipe.mix(pixels) if recipe.mix else pixels, np.dtype(float)), float)


def _laid_out(values: Array) -> Array:
    """Guesses the (steps, height, width, channels) of what a Python recipe gave. A vector fills a square."""
    shape = [size for size in values.shape[1:] if size > 1]
    if len(shape) >= 2:
        return channels_last(values.reshape(len(values), *shape if len(shape) < 4 else (-1, *shape[-2:])))
    flat = values.reshape(len(values), -1)
    side = int(np.ceil(np.sqrt(flat.shape[1])))
    return np.pad(flat, ((0, 0), (0, side * side - flat.shape[1])), "minimum").reshape(len(values), side, side, 1)


def _as_bytes(values: Array, *, is_unit: bool) -> Array:
    """Scales values to uint8: from 0 to 1 if `is_unit` and they lie about there, and else from least to greatest."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    low, high = values.min(), values.max()
    if not is_unit or low < -0.05 or high > 1.05:
        values = (values - low) / (high - low or 1)
    return np.asarray(np.rint(values.clip(0, 1) * 255), np.uint8)


def _coloured(planes: Array, channels: range | tuple[int, ...], *, has_colours: bool) -> Array:
    """Puts each plane in its place among red, green and blue. Other kinds of plane stand side by side, in grey."""
    colours = {channel: place for place, channel in enumerate(channels) if channel in RGB}
    if not has_colours or len(colours) < 2:
        return np.concatenate(list(np.moveaxis(planes, -1, 0)), axis=2)[..., None].repeat(len(RGB), axis=-1)
    pixels = np.zeros((*planes.shape[:-1], len(RGB)), np.uint8)
    pixels[..., list(colours)] = planes[..., list(colours.values())]
    return pixels

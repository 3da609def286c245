"""Defines a recipe for images, and the built-in ones. For uint8 frames a recipe's formula becomes a look-up table."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from playmill.model.schema import Stream
from playmill.normalize.program import Box, ChannelIndex
from playmill.tables.columns import Array

RED, GREEN, BLUE = RGB = range(3)
Formula = Callable[[Array, np.dtype[Any]], Array]
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
IMAGENET_STD = np.array([0.229, 0.224, 0.225])
ATARI_SIZE = (210, 160)
EVERY_BYTE = np.arange(256, dtype=np.uint8)
_PONG_BACKGROUND = (0, 109, 144)


@dataclass(frozen=True)
class ImageRecipe:
    """A recipe for images: masks, a crop, a stride, resizing and a choice of channels, and then a formula on values."""

    formula: Formula
    """The function that normalises pixel values. It takes them with the channels last, and the output type."""
    channels: tuple[int, ...] | None = None
    """The channels to take from an RGB frame. None takes every channel of any frame."""
    mix: "Mix | WeightedSum | None" = None
    takes_floats: bool = False
    size: tuple[int, int] | None = None
    """The height and width that frames must have for this recipe. None allows any."""
    depths: tuple[int, ...] | None = None
    """The numbers of channels that frames may have for this recipe. None allows any."""
    masks: tuple[Box, ...] = ()
    crop: Box | None = None
    stride: tuple[int, int] = (1, 1)
    resize: tuple[int, int] | None = None
    channels_last: bool = False
    matches_colours: bool = False
    """Whether the formula looks for exact values, which JPEG or a change of brightness would hide from it."""

    def as_pixels(self) -> "ImageRecipe":
        """Returns this recipe's variant for `dtype=uint8`, which does not normalise: pixels stay from 0 to 255.

        Masks, geometry and channels are kept. Channels that the recipe mixes into one become their rounded mean.
        """
        if not self.mix:
            return replace(self, formula=lambda x, _: np.floor(x + 0.5), matches_colours=False)
        grey = self.mix if isinstance(self.mix, WeightedSum) else SUM
        whole = grey.total
        return replace(
            self, formula=lambda total, _: (2 * total + whole) // (2 * whole), mix=grey, matches_colours=False
        )


@dataclass(frozen=True)
class Mix:
    """Combines three channels into one, before a recipe's formula, as `with_third(first_two(a, b), c)`.

    It takes two steps so that, for uint8, each can be a look-up table.
    """

    first_two: Callable[[Array, Array], Array]
    with_third: Callable[[Array, Array], Array]

    def __call__(self, pixels: Array) -> Array:
        return self.with_third(self.first_two(pixels[..., 0], pixels[..., 1]), pixels[..., 2])[..., None]

    def as_tables(self) -> tuple[ChannelIndex, Array]:
        """Returns the tables for uint8: one that turns three channels into an index, and the result at each index."""
        partial, which = np.unique(self.first_two(EVERY_BYTE[:, None], EVERY_BYTE), return_inverse=True)
        return ChannelIndex((which * 256).astype(np.int32)), self.with_third(partial[:, None], EVERY_BYTE).reshape(
            -1, 1
        )


@dataclass(frozen=True)
class WeightedSum:
    """Combines red, green and blue into one channel, as a sum with whole weights that is not yet divided by `total`.

    For uint8 the sum is a whole number, and so serves as the index into the look-up table.
    """

    weights: tuple[int, int, int]

    @property
    def total(self) -> int:
        return sum(self.weights)

    def __call__(self, pixels: Array) -> Array:
        red, green, blue = (pixels[..., [at]].astype(np.float64) * weight for at, weight in enumerate(self.weights))
        return np.asarray(red + green + blue)

    def as_tables(self) -> tuple[ChannelIndex, Array]:
        (red, green, blue), values = self.weights, EVERY_BYTE.astype(np.int32)
        return ChannelIndex(np.add.outer(red * values, green * values), blue), np.arange(255.0 * self.total + 1)[
            :, None
        ]


SUM = WeightedSum((1, 1, 1))
LUMA = WeightedSum((299, 587, 114))


def _tedd_legacy(x: Array, dtype: np.dtype[Any]) -> Array:
    """Computes `x / 255 - mean / std`, with ImageNet's mean and std.

    The brackets are missing on purpose: T.E.D.D.'s published checkpoints were trained with that mistake.
    """
    return np.asarray(x.astype(dtype) / dtype.type(255) - IMAGENET_MEAN.astype(dtype) / IMAGENET_STD.astype(dtype))


def _unchanged(x: Array, _: object) -> Array:
    return x


def _centered(x: Array, _: object = None) -> Array:
    v = x.astype(np.float32) / 255 if x.dtype == np.uint8 else x.astype(np.float32)
    return np.asarray(3 * (v - 0.5) / 0.5)


def _snake_red_and_green(red: Array, green: Array) -> Array:
    return np.select([green == 255, red == 255, red == 1], [0, 1.5, 1], 0)


RECIPES = {
    "tedd": ImageRecipe(lambda x, _: (x / 255 - IMAGENET_MEAN) / IMAGENET_STD, tuple(RGB), depths=(3,)),
    "tedd-legacy": ImageRecipe(_tedd_legacy, (BLUE, GREEN, RED), depths=(3,)),
    "unit": ImageRecipe(lambda x, _: x / 255 if x.dtype == np.uint8 else x, takes_floats=True),
    "atari": ImageRecipe(lambda total, _: total / 255_000, tuple(RGB), LUMA, depths=(1, 3), resize=(84, 84)),
    "pong": ImageRecipe(
        lambda x, _: ~np.isin(x, _PONG_BACKGROUND),
        (RED,),
        size=ATARI_SIZE,
        depths=(3,),
        crop=Box(35, 195, 0, 160),
        stride=(2, 2),
        matches_colours=True,
    ),
    "breakout": ImageRecipe(_unchanged, (RED,), size=ATARI_SIZE, depths=(3,), crop=Box(35, 195, 8, 152), stride=(2, 2)),
    "snake": ImageRecipe(
        _unchanged,
        tuple(RGB),
        Mix(_snake_red_and_green, lambda so_far, blue: np.where(blue == 255, 0.33, so_far)),
        depths=(3,),
        matches_colours=True,
    ),
    "centered": ImageRecipe(_centered, takes_floats=True),
    "grey-centered": ImageRecipe(
        lambda total, _: total / 3,
        tuple(RGB),
        Mix(lambda red, green: _centered(red) + _centered(green), lambda so_far, blue: so_far + _centered(blue)),
        takes_floats=True,
        depths=(3,),
    ),
    "identity": ImageRecipe(_unchanged, takes_floats=True, channels_last=True),
    "unity-rgb": ImageRecipe(lambda x, _: x.astype(np.float32) / 255, tuple(RGB), depths=(3, 4), channels_last=True),
    "unity-grey": ImageRecipe(
        lambda total, _: total / 3 / 255,
        tuple(RGB),
        Mix(lambda red, green: red.astype(np.float32) + green, np.add),
        depths=(3, 4),
        channels_last=True,
    ),
}


def recipe_named(name: str, frames: Stream) -> ImageRecipe:
    """Returns a built-in recipe, adapted for `unit` to floats from 0 to 255, and for `atari` to grey frames."""
    if name == "unit" and frames.to_255:
        return ImageRecipe(lambda x, _: x.astype(np.float64) / 255, takes_floats=True)
    if name == "atari" and frames.shape[2] == 1:
        return replace(RECIPES["unit"], takes_floats=False, resize=RECIPES[name].resize)
    return RECIPES[name]

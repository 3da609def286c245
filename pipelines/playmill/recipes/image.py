"""A recipe for images, as data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from playmill.columns import Array
from playmill.normalize.program import Box

RED, GREEN, BLUE = RGB = range(3)
Formula = Callable[[Array, np.dtype[Any]], Array]


@dataclass(frozen=True)
class ImageRecipe:
    """Masks, a crop, a stride and a choice of channels, in that order, and then a formula."""

    formula: Formula
    """From values with the chosen channels on the last axis, to results for the output type."""
    channels: tuple[int, ...] | None = None
    """Of an RGB frame. None takes every channel of any frame."""
    mix: "Mix | None" = None
    line: Callable[[np.dtype[Any]], tuple[Array | float, Array | float]] | None = None
    """The formula on uint8 as a slope and an intercept, which lets the CPU use vector instructions."""
    takes_floats: bool = False
    size: tuple[int, int] | None = None
    """The only height and width that it suits."""
    depths: tuple[int, ...] | None = None
    """The only numbers of channels that it suits."""
    masks: tuple[Box, ...] = ()
    crop: Box | None = None
    stride: tuple[int, int] = (1, 1)
    channels_last: bool = False


@dataclass(frozen=True)
class Mix:
    """Three channels made into one before the formula, in two steps so that each can be a table."""

    first_two: Callable[[Array, Array], Array]
    with_third: Callable[[Array, Array], Array]

    def __call__(self, pixels: Array) -> Array:
        return self.with_third(self.first_two(pixels[..., 0], pixels[..., 1]), pixels[..., 2])[..., None]

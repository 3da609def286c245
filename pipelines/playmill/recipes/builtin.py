"""The recipes that come with playmill. Each is its plain formula, which `resolve` turns into a table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from playmill.columns import Array

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
IMAGENET_STD = np.array([0.229, 0.224, 0.225])
RED, GREEN, BLUE = range(3)


@dataclass(frozen=True)
class PixelRecipe:
    formula: Callable[[Array, np.dtype[Any]], Array]
    """From uint8 values, with the chosen channels on the last axis, to results for the output type."""
    channels: tuple[int, ...] | None = None
    """Of an RGB frame. None takes every channel of any frame."""
    line: Callable[[np.dtype[Any]], tuple[Array | float, Array | float]] | None = None
    """The formula as a slope and an intercept, which lets the CPU use vector instructions."""
    on_floats: Callable[[Array], Array] | None = None
    """What becomes of float images, (n, H, W, C). None refuses them."""


def _legacy_shift(dtype: np.dtype[Any]) -> Array:
    return np.asarray(IMAGENET_MEAN.astype(dtype) / IMAGENET_STD.astype(dtype))


RECIPES = {
    "tedd": PixelRecipe(
        lambda x, _: (x / 255 - IMAGENET_MEAN) / IMAGENET_STD,
        channels=(RED, GREEN, BLUE),
        line=lambda _: (1 / 255 / IMAGENET_STD, -IMAGENET_MEAN / IMAGENET_STD),
    ),
    # The misplaced bracket that published checkpoints were trained on.
    "tedd-legacy": PixelRecipe(
        lambda x, dtype: x.astype(dtype) / dtype.type(255) - _legacy_shift(dtype),
        channels=(BLUE, GREEN, RED),
        line=lambda dtype: (1 / 255, -_legacy_shift(dtype)),
    ),
    "unit": PixelRecipe(lambda x, _: x / 255, line=lambda _: (1 / 255, 0), on_floats=lambda x: x),
}

"""Turns the `[recipe]` table that a user writes in the settings into an image recipe, or arithmetic for vectors."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from playmill.config.settings import OwnRecipe
from playmill.model.errors import SettingsError
from playmill.model.schema import Tensor
from playmill.normalize.program import Box
from playmill.recipes.builtin import LUMA, RGB, SUM, ImageRecipe, WeightedSum
from playmill.recipes.record import Statistics
from playmill.tables.columns import Array

_GREYS: dict[object, WeightedSum] = {"grey": SUM, "luma": LUMA}


@dataclass(frozen=True)
class Arithmetic:
    """`(x * scale - mean) / std` in float64. A scale such as 1/255 is applied as the division that it is."""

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
    """Returns the arithmetic for `width` channels or entries. With no statistics yet, "train" gets harmless values."""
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

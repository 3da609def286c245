"""Fits the chosen recipe to a schema, or says why it does not fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xxhash

from playmill.columns import Array
from playmill.errors import SettingsError
from playmill.normalize.program import NO_BOX, Box, Line, Program
from playmill.recipes.builtin import RECIPES, PixelRecipe
from playmill.records import Record, content_name
from playmill.schema import FRAMES, Schema, Tensor
from playmill.settings import Settings

_MINIMAPS = {(270, 480): Box(215, 270, 0, 80)}


class RecipeRecord(Record):
    """A recipe as the manifest gives it."""

    name: str | None
    dtype: str
    hide_map_box: tuple[int, ...] | None


@dataclass(frozen=True)
class BlockMap:
    """For the inputs that the kernels do not take: vectors and float images, a block at a time in NumPy."""

    apply: Callable[[Array, Array], Array]
    """From a block, which it may change, and the mask of those to hide."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


Transform = Program | BlockMap


@dataclass(frozen=True)
class Recipe:
    record: RecipeRecord
    transforms: dict[str, Transform]
    """For each input."""

    @property
    def program(self) -> Program | None:
        return next((each for each in self.transforms.values() if isinstance(each, Program)), None)

    @property
    def name_by_content(self) -> str:
        """The box is left out: it changes only the samples whose map is hidden."""
        program = self.program
        arrays = [replace(program, hide_box=NO_BOX).geometry(), program.table] if program else []
        hashes = [xxhash.xxh3_64_hexdigest(array.tobytes()) for array in arrays]
        return content_name(self.record.name, self.record.dtype, hashes)


def resolve_recipe(schema: Schema, settings: Settings) -> Recipe:
    frames = schema.input(FRAMES)
    box = _hide_box(frames, settings)
    transforms: dict[str, Transform] = {tensor.name: _unchanged(tensor) for tensor in schema.inputs}
    if frames is None:
        if settings.recipe:
            raise _misfit(settings.recipe, "images", schema.inputs[0])
        return Recipe(RecipeRecord(name=None, dtype="float32", hide_map_box=None), transforms)

    name = settings.recipe or schema.default_recipe or "unit"
    recipe, dtype = RECIPES[name], np.dtype(settings.dtype)
    if recipe.channels and frames.shape[2] != 3:
        raise _misfit(name, "H×W×3 images", frames)
    if frames.dtype == "uint8":
        transforms[FRAMES] = _program(recipe, frames, schema, dtype, box)
    elif recipe.on_floats:
        transforms[FRAMES] = _float_images(recipe.on_floats, frames, dtype, box)
    else:
        raise _misfit(name, "H×W×3 uint8 images", frames)
    record = RecipeRecord(name=name, dtype=dtype.name, hide_map_box=None if box == NO_BOX else box)
    return Recipe(record, transforms)


def _program(recipe: PixelRecipe, frames: Tensor, schema: Schema, dtype: np.dtype[Any], box: Box) -> Program:
    height, width, depth = frames.shape
    channels = recipe.channels or tuple(range(depth))
    every_value = np.arange(256, dtype=np.uint8)[:, None].repeat(len(channels), axis=1)
    return Program(
        frame_shape=(height, width, depth),
        rows=range(height),
        columns=range(width),
        channels=tuple(2 - channel for channel in channels) if schema.channel_order == "bgr" else channels,
        table=recipe.formula(every_value, dtype).astype(dtype).T,
        line=Line(*(np.full(len(channels), part, float) for part in recipe.line(dtype))) if recipe.line else None,
        hide_box=box,
    )


def _float_images(formula: Callable[[Array], Array], frames: Tensor, dtype: np.dtype[Any], box: Box) -> BlockMap:
    def apply(block: Array, hidden: Array) -> Array:
        block[hidden, box.top : box.bottom, box.left : box.right] = 0
        try:
            with np.errstate(over="raise"):
                return np.ascontiguousarray(formula(block).transpose(0, 3, 1, 2), dtype)
        except FloatingPointError:
            raise SettingsError(
                f"The recordings' images hold values too large for {dtype}: set dtype={frames.dtype}."
            ) from None

    height, width, depth = frames.shape
    return BlockMap(apply, (depth, height, width), dtype)


def _unchanged(tensor: Tensor) -> BlockMap:
    return BlockMap(lambda block, _: block, tensor.shape, np.dtype(tensor.dtype))


def _hide_box(frames: Tensor | None, settings: Settings) -> Box:
    if not settings.hide_map_prob:
        return NO_BOX
    if frames is None:
        raise SettingsError("hide_map_prob needs images, and these recordings hold none: remove the setting.")
    height, width, _ = frames.shape
    box = Box(*settings.hide_map_box) if settings.hide_map_box else _MINIMAPS.get((height, width))
    if box is None:
        raise SettingsError(
            f"hide_map_prob knows the minimap of 270×480 frames only, and these are {height}×{width}: "
            "set hide_map_box=[top,bottom,left,right]."
        )
    if box.bottom > height or box.right > width:
        raise SettingsError(
            f"hide_map_box={list(box)} reaches outside frames of {height}×{width}: "
            "give [top, bottom, left, right] within them."
        )
    return box


def _misfit(name: str, needs: str, found: Tensor) -> SettingsError:
    return SettingsError(
        f"The recipe {name} needs {needs}, but the recordings hold {found}: "
        "choose another recipe, or remove the setting."
    )

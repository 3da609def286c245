"""What is done to one input: a program for the kernels, or NumPy on a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from playmill.model.errors import SettingsError
from playmill.model.schema import Tensor
from playmill.normalize.picks import ArrayFrames, Picks
from playmill.normalize.program import NO_BOX, Box, Line, Program, span
from playmill.recipes.builtin import ImageRecipe
from playmill.tables.columns import Array


@dataclass(frozen=True)
class Transform:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    how: Program | Callable[[Array, Array], Array]
    """A function takes a block, which it may change, and the mask of those to hide."""
    hidden_part: tuple[Any, ...] | None = None
    """An index of the results that hiding the map changes, where that is known."""


@dataclass(frozen=True)
class StoredFrames:
    """How the stored frames differ from the upright RGB ones that recipes are written for."""

    tensor: Tensor
    bgr: bool
    upside_down: bool
    hide_box: Box = NO_BOX

    def upright(self, block: Array, hidden: Array) -> Array:
        view = block[:, ::-1] if self.upside_down else block
        top, bottom, left, right = self.hide_box
        view[hidden, top:bottom, left:right] = 0
        return view[..., ::-1] if self.bgr else view

    def stored_box(self, box: Box) -> Box:
        height = self.tensor.shape[0]
        return box._replace(top=height - box.bottom, bottom=height - box.top) if self.upside_down else box


def image_transform(recipe: ImageRecipe, frames: StoredFrames, dtype: np.dtype[Any]) -> Transform:
    height, width, depth = frames.tensor.shape
    top, bottom, left, right = recipe.crop or (0, height, 0, width)
    rows, columns = slice(top, bottom, recipe.stride[0]), slice(left, right, recipe.stride[1])
    channels = recipe.channels or tuple(range(depth))
    box = frames.hide_box
    in_box = slice(*span(range(height)[rows], *box[:2])), slice(*span(range(width)[columns], *box[2:]))
    hidden_part = (..., *in_box, slice(None)) if recipe.channels_last else (..., *in_box)
    if frames.tensor.dtype == "uint8":
        program = _program(recipe, frames, dtype, rows, columns, channels)
        return Transform(program.shape, dtype, program, hidden_part)

    def apply(block: Array, hidden: Array) -> Array:
        upright = frames.upright(block, hidden)
        for mask in recipe.masks:
            upright[:, mask.top : mask.bottom, mask.left : mask.right] = 0
        chosen = upright[:, rows, columns][..., channels]
        result = recipe.formula(recipe.mix(chosen) if recipe.mix else chosen, dtype)
        return cast(result if recipe.channels_last else result.transpose(0, 3, 1, 2), dtype)

    area, planes = (len(range(height)[rows]), len(range(width)[columns])), 1 if recipe.mix else len(channels)
    return Transform((*area, planes) if recipe.channels_last else (planes, *area), dtype, apply, hidden_part)


def cast(values: Array, dtype: np.dtype[Any]) -> Array:
    try:
        with np.errstate(over="raise"):
            return np.ascontiguousarray(values, dtype)
    except FloatingPointError:
        remedy = "set dtype=float32" if dtype == np.float16 else "scale them down"
        raise SettingsError(f"The recipe gives values too large for {dtype}: {remedy}.") from None


def _program(
    recipe: ImageRecipe,
    frames: StoredFrames,
    dtype: np.dtype[Any],
    rows: slice,
    columns: slice,
    channels: tuple[int, ...],
) -> Program:
    height, width, depth = frames.tensor.shape
    every_value, pairs = np.arange(256, dtype=np.uint8), None
    if recipe.mix:
        partial, which = np.unique(recipe.mix.first_two(every_value[:, None], every_value), return_inverse=True)
        inputs = recipe.mix.with_third(partial[:, None], every_value).reshape(-1, 1)
        pairs = (which * 256).astype(np.int32)
    else:
        inputs = every_value[:, None].repeat(len(channels), axis=1)
    return Program(
        frame_shape=(height, width, depth),
        rows=range(height)[:: -1 if frames.upside_down else 1][rows],
        columns=range(width)[columns],
        channels=tuple(depth - 1 - channel for channel in channels) if frames.bgr else channels,
        table=cast(recipe.formula(inputs, dtype).T, dtype),
        line=Line(*(np.full(len(channels), part, float) for part in recipe.line(dtype))) if recipe.line else None,
        hide_box=frames.stored_box(frames.hide_box),
        masks=tuple(map(frames.stored_box, recipe.masks)),
        pairs=pairs,
        channels_last=recipe.channels_last,
    )


class Normalizer:
    def __init__(self, tensor: Tensor, transform: Transform) -> None:
        self.tensor, self.transform = tensor, transform
        if isinstance(transform.how, Program):
            from playmill.normalize.cpu import CpuBackend  # Numba takes half a second to import.

            self._backend = CpuBackend(transform.how)

    def fill(self, picks: Picks, out: Array) -> None:
        """`out` is C-contiguous, with room for one result for each pick."""
        how, rows = self.transform.how, out.reshape(len(picks), *self.transform.shape)
        if isinstance(how, Program):
            self._backend.fill(picks, rows)
            return
        start = 0
        for block, hidden in picks.blocks(self.tensor.shape, self.tensor.dtype):
            rows[start : start + len(block)] = how(block, hidden)
            start += len(block)

    def one(self, observation: Array) -> Array:
        stored = np.ascontiguousarray(observation, self.tensor.dtype)[None]
        out = np.empty(self.transform.shape, self.transform.dtype)
        self.fill(
            Picks(lambda _: ArrayFrames(stored), np.zeros(1, np.int32), np.zeros(1, np.int32), np.zeros(1, bool)), out
        )
        return out

    def blank(self) -> Array:
        """What comes before an episode's start: raw zeros, through the recipe."""
        return self.one(np.zeros(self.tensor.shape))

"""Fits a recipe to one input, as a program for the kernels or as a NumPy function, and applies the result."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from playmill.model.errors import SettingsError
from playmill.model.schema import Stream, Tensor
from playmill.normalize.backend import Backend
from playmill.normalize.picks import Picks, move
from playmill.normalize.program import NO_BOX, Box, LinearMap, Program, span
from playmill.normalize.resizing import by_area, by_nearest
from playmill.recipes.builtin import EVERY_BYTE, RGB, Formula, ImageRecipe
from playmill.tables.columns import Array


@dataclass(frozen=True)
class Transform:
    """A recipe that is fitted to one input: it turns stored observations into tensors of `shape` and `dtype`."""

    stored: Tensor
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    how: Program | Callable[[Array], Array]
    """What does the work: a `Program` for the kernels, or a function of a block of observations, which it may alter."""
    hide_box: Box = NO_BOX
    """The minimap's box in the stored frame, zeroed before a function `how` when hidden. A `Program` has its own."""
    hidden_part: tuple[Any, ...] | None = None
    """The NumPy index of the minimap in a normalised frame. None after resizing or a Python recipe."""
    area_axes: tuple[int, int] | None = None
    """The axes of a result's rows and columns, if the result is known to be an image."""

    @property
    def has_colours(self) -> bool:
        """Whether augmentation can change this input's brightness, contrast and saturation."""
        return isinstance(self.how, Program) and self.how.red is not None

    @cached_property
    def on_cpu(self) -> Backend | None:
        """The CPU back end that runs this transform's `Program`, made on first use. None if `how` is a function."""
        if not isinstance(self.how, Program):
            return None
        from playmill.normalize.cpu import CpuBackend  # Numba takes half a second to import.

        return CpuBackend(self.how)

    def by_function(self, picks: Picks) -> Iterator[Array]:
        """Yields the normalised observations a block at a time. `how` must be a function, and not a `Program`."""
        assert callable(self.how)
        return map(self.how, picks.copies(self.stored.shape, self.stored.dtype, self.hide_box))

    def fill(self, picks: Picks, out: Array) -> None:
        """Normalises the observations that `picks` refers to, on the CPU, into `out`, which must be C-contiguous."""
        rows, start = out.reshape(len(picks), *self.shape), 0
        if self.on_cpu:
            self.on_cpu.fill(picks, rows)
            return
        for block in self.by_function(picks):
            rows[start : start + len(block)] = block
            start += len(block)
        if picks.changes is not None and self.area_axes:
            move(np.moveaxis(rows, self.area_axes, (-2, -1)), picks.changes)

    def one(self, observation: Array) -> Array:
        out = np.empty(self.shape, self.dtype)
        self.fill(Picks.of(np.ascontiguousarray(observation, self.stored.dtype)[None]), out)
        return out

    def blank(self) -> Array:
        """Returns the recipe's result for an observation of zeros, which pads the steps outside an episode."""
        return self.one(np.zeros(self.stored.shape))


@dataclass(frozen=True)
class StoredFrames:
    """How the stored frames differ from the upright RGB ones that recipes are written for."""

    tensor: Stream
    bgr: bool
    upside_down: bool
    hide_box: Box = NO_BOX
    """The minimap's box in the upright frame, which is set to zero in the samples that hide it."""

    def upright(self, block: Array) -> Array:
        view = block[:, ::-1] if self.upside_down else block
        return view[..., ::-1] if self.bgr else view

    def stored_box(self, box: Box) -> Box:
        """Returns where a box of the upright frame lies in the stored one."""
        height = self.tensor.shape[0]
        return box._replace(top=height - box.bottom, bottom=height - box.top) if self.upside_down else box


def image_transform(recipe: ImageRecipe, frames: StoredFrames, dtype: np.dtype[Any]) -> Transform:
    height, width, depth = frames.tensor.shape
    top, bottom, left, right = recipe.crop or (0, height, 0, width)
    rows = slice(top, bottom, min(recipe.stride[0], height))
    columns = slice(left, right, min(recipe.stride[1], width))
    channels = recipe.channels or tuple(range(depth))
    box = frames.hide_box
    in_box = slice(*span(range(height)[rows], *box[:2])), slice(*span(range(width)[columns], *box[2:]))
    hidden_part = None if recipe.resize else (..., *in_box, slice(None)) if recipe.channels_last else (..., *in_box)
    area_axes = (-3, -2) if recipe.channels_last else (-2, -1)
    if frames.tensor.dtype == "uint8":
        pairs, inputs = recipe.mix.as_tables() if recipe.mix else (None, EVERY_BYTE[:, None].repeat(len(channels), 1))
        # Four channels are colours and alpha only if the recipe leaves the last out. They may be stacked grey frames.
        has_colours = depth in (3, 4) and max(channels) < len(RGB) and not recipe.matches_colours
        program = Program(
            frame_shape=(height, width, depth),
            rows=range(height)[:: -1 if frames.upside_down else 1][rows],
            columns=range(width)[columns],
            channels=tuple(depth - 1 - channel for channel in channels) if frames.bgr else channels,
            table=cast(recipe.formula(inputs, dtype).T, dtype),
            line=None if pairs else _line_through(recipe.formula, inputs[[0, -1]], dtype),
            hide_box=frames.stored_box(box),
            masks=tuple(map(frames.stored_box, recipe.masks)),
            pairs=pairs,
            channels_last=recipe.channels_last,
            resize=recipe.resize,
            red=(2 if frames.bgr else 0) if has_colours else None,
        )
        return Transform(frames.tensor, program.shape, dtype, program, NO_BOX, hidden_part, area_axes)

    def apply(block: Array) -> Array:
        upright = frames.upright(block)
        for mask in recipe.masks:
            upright[:, mask.top : mask.bottom, mask.left : mask.right] = 0
        chosen = upright[:, rows, columns][..., channels]
        if recipe.resize:
            chosen = (by_nearest if frames.tensor.kind == "depth" else by_area)(chosen, recipe.resize)
        result = recipe.formula(recipe.mix(chosen) if recipe.mix else chosen, dtype)
        return cast(result if recipe.channels_last else result.transpose(0, 3, 1, 2), dtype)

    area = recipe.resize or (len(range(height)[rows]), len(range(width)[columns]))
    planes = 1 if recipe.mix else len(channels)
    shape = (*area, planes) if recipe.channels_last else (planes, *area)
    return Transform(frames.tensor, shape, dtype, apply, frames.stored_box(box), hidden_part, area_axes)


def _line_through(formula: Formula, ends: Array, dtype: np.dtype[Any]) -> LinearMap:
    """Returns the line through a formula's results for 0 and 255. The CPU uses it only if it fits all 256 values."""
    low, high = formula(ends, np.dtype(float)).astype(float)
    return LinearMap((high - low) / 255, formula(ends, dtype)[0].astype(float))


def cast(values: Array, dtype: np.dtype[Any]) -> Array:
    """Converts a recipe's results to the output type, and raises if they do not fit in it."""
    if dtype == np.uint8 and not ((values >= 0) & (values <= 255) & (values % 1 == 0)).all():
        raise SettingsError("dtype=uint8 needs the recipe to give whole numbers from 0 to 255: set a float.")
    try:
        with np.errstate(over="raise"):
            return np.ascontiguousarray(values, dtype)
    except FloatingPointError:
        remedy = "set dtype=float32" if dtype == np.float16 else "scale them down"
        raise SettingsError(f"The recipe gives values too large for {dtype}: {remedy}.") from None

"""Gives the arrays that recorders write the shapes and types that every format shares."""

import numpy as np

from playmill.model.errors import RecordingError
from playmill.model.schema import ACTION, BRANCHES, FRAMES, LABEL, OBS, Tensor
from playmill.tables.columns import Array

_MOST_COLOUR_CHANNELS = 4


def as_observations(block: Array, member: str, first_step: int) -> tuple[str, Array]:
    """Name the input that a block of observations belongs to: (n, H, W, C) frames or (n, D) vectors."""
    if block.ndim <= 2:
        return OBS, as_float32(block.reshape(len(block), -1), member, first_step)
    if block.ndim > 4:
        raise RecordingError(
            f"an observation in {member} has shape {block.shape[1:]}, which is neither a vector nor an "
            "image. Save single frames, and let the stack setting join them."
        )
    return FRAMES, _as_pixels(channels_last(block), member, first_step)


def channels_last(images: Array) -> Array:
    """From (n, H, W), (n, H, W, C) or (n, C, H, W)."""
    if images.ndim == 3:
        return images[..., None]
    _, first, middle, last = images.shape
    if min(first, last) <= _MOST_COLOUR_CHANNELS:
        channels_first = last > _MOST_COLOUR_CHANNELS
    elif (first == middle) != (middle == last):  # A square board, which may have more planes than squares a side.
        channels_first = middle == last
    else:
        channels_first = first < last
    return images.transpose(0, 2, 3, 1) if channels_first else images


def as_target(actions: Array, member: str) -> tuple[str, Array]:
    """One integer is a label, several are branches, and floats are a continuous action."""
    actions = actions.reshape(len(actions), -1)
    if actions.dtype.kind == "f":
        return ACTION, as_float32(actions, member)
    choices = actions.astype(np.int64)
    if choices.shape[1] > 1:
        return BRANCHES, choices
    if choices.min() < 0:
        raise RecordingError(
            f"{member} is {choices.min()} at step {choices.argmin()}, but labels count from 0. "
            "Renumber them, or save them as floats if they are amounts."
        )
    return LABEL, choices[:, 0]


def as_float32(values: Array, what: str, first_step: int = 0) -> Array:
    with np.errstate(over="ignore"):
        return require_finite(values.astype(np.float32, copy=False), what, first_step)


def require_finite(values: Array, what: str, first_step: int = 0) -> Array:
    finite = np.isfinite(values)
    if not finite.all():
        place = np.unravel_index(finite.argmin(), values.shape)
        raise RecordingError(
            f"{what} holds {'a NaN' if np.isnan(values[place]) else 'an infinity'} at step "
            f"{first_step + place[0]}. Mend what produced it, and record again."
        )
    return values


def describe(name: str, column: Array) -> Tensor:
    return Tensor(name=name, shape=column.shape[1:], dtype=column.dtype.name)


def _as_pixels(images: Array, member: str, first_step: int) -> Array:
    if images.dtype.kind in "fb":
        floats = images.astype(np.float32) if images.dtype.kind == "b" else images
        return require_finite(np.ascontiguousarray(floats), member, first_step)
    if images.dtype != np.uint8 and not 0 <= images.min() <= images.max() <= 255:
        raise RecordingError(f"{member} holds whole numbers outside 0 to 255. Save them as floats.")
    return np.ascontiguousarray(images, np.uint8)

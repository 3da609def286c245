"""Turns the arrays that recorders write into the columns that every format shares."""

from collections.abc import Mapping, Sequence

import numpy as np

from playmill.model.errors import RecordingError, printable
from playmill.model.names import ACTION, BRANCHES, EPISODE, HAS_TARGET, LABEL, TERMINATED
from playmill.tables.columns import Array, Columns

LARGEST_PIXEL = 255
MOST_COLOUR_CHANNELS = 4


def channels_last(images: Array) -> Array:
    """From (n, H, W), (n, H, W, C) or (n, C, H, W)."""
    if images.ndim == 3:
        return images[..., None]
    _, first, middle, last = images.shape
    if min(first, last) <= MOST_COLOUR_CHANNELS:
        channels_first = last > MOST_COLOUR_CHANNELS
    elif (first == middle) != (middle == last):  # A square board, which may have more planes than squares a side.
        channels_first = middle == last
    else:
        channels_first = first < last
    return images.transpose(0, 2, 3, 1) if channels_first else images


def as_targets(actions: Mapping[str, Array], *, as_label: bool = True) -> Columns:
    """Joins members in order: floats into `action`, and the others into `branches`. A lone integer is a `label`."""
    columns = {member: column.reshape(len(column), -1) for member, column in actions.items()}
    amounts = [as_float32(column, member) for member, column in columns.items() if column.dtype.kind == "f"]
    choices = [column.astype(np.int64) for column in columns.values() if column.dtype.kind != "f"]
    targets = {name: np.hstack(parts) for name, parts in {ACTION: amounts, BRANCHES: choices}.items() if parts}
    if amounts or not as_label or targets[BRANCHES].shape[1] > 1:
        return targets
    if (labels := targets[BRANCHES][:, 0]).min() < 0:
        raise RecordingError(
            f"{next(iter(actions))} is {labels.min()} at step {labels.argmin()}, but labels count from 0. "
            "Renumber them, or save them as floats if they are amounts."
        )
    return {LABEL: labels}


def as_seconds(times: Array, what: str) -> Array:
    return require_finite(times.astype(np.float64), what)


def as_tasks(texts: Sequence[str], steps: int) -> tuple[tuple[str, ...], Array]:
    """The distinct texts, and each step's position among them. One text stands for every step."""
    positions = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    return tuple(map(printable, positions)), np.resize(np.array([positions[text] for text in texts], np.int32), steps)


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


def unordered_rows(columns: Columns) -> Columns:
    """A file with no timeline is one episode."""
    count = len(next(iter(columns.values())))
    return {EPISODE: np.zeros(count, np.int32), HAS_TARGET: np.ones(count, bool)} | columns


def timeline_rows(terminated: Array, ends: Array) -> Columns:
    """An episode ends after each step where either is true."""
    return {EPISODE: episode_numbers(ends | terminated), HAS_TARGET: np.ones(len(ends), bool), TERMINATED: terminated}


def episode_numbers(ends: Array) -> Array:
    return np.asarray(np.cumsum(ends) - ends, np.int32)


def ends_before(starts: Array) -> Array:
    return np.append(starts[1:], False)


def cut_note(kept: int, promised: int) -> str:
    return f"it was cut short, and {kept:,} of its {promised:,} rows are kept, with no checksum to vouch for them."

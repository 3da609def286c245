"""Converts the arrays that recorders write into the columns that every format shares: actions, times and episodes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from playmill.model.errors import RecordingError, printable
from playmill.model.messages import Message
from playmill.model.names import ACTION, BRANCHES, EPISODE, HAS_TARGET, LABEL, TERMINATED
from playmill.model.schema import Stream, describe
from playmill.tables.columns import Array, Columns

GAP_SECONDS, _GAP_STEPS = 1, 5
# The ticks in a second, by the power of ten of a time that counts from 1970.
_TICKS_A_SECOND = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e3),
    **dict.fromkeys(("us", "usec", "micros", "microseconds"), 1e6),
    **dict.fromkeys(("ns", "nsec", "nanos", "nanoseconds"), 1e9),
}
_EPOCH_UNITS = {9: 1.0, 12: 1e3, 15: 1e6, 18: 1e9}
_LARGEST_WHOLE_FLOAT32 = 2**24
EARLIEST_UNIX_TIME = 1e9
LARGEST_PIXEL = 255
MOST_COLOUR_CHANNELS = 4


def channels_last(images: Array) -> Array:
    """Returns images as (n, H, W, C), given (n, H, W), (n, H, W, C) or (n, C, H, W)."""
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
    """Joins arrays of actions side by side into target columns: floats into `action`, and the rest into `branches`.

    A single column of integers becomes `label` instead, and must not be negative, unless `as_label` is false.
    """
    columns = {member: column.reshape(len(column), -1) for member, column in actions.items()}
    amounts = [as_float32(column, member) for member, column in columns.items() if column.dtype.kind == "f"]
    choices = [column.astype(np.int64) for column in columns.values() if column.dtype.kind != "f"]
    targets = {name: np.hstack(parts) for name, parts in {ACTION: amounts, BRANCHES: choices}.items() if parts}
    if amounts or not as_label or targets[BRANCHES].shape[1] > 1:
        return targets
    if (labels := targets[BRANCHES][:, 0]).min() < 0:
        raise RecordingError(
            f"{next(iter(actions))} is {labels.min()} at step {labels.argmin()}, but labels count from 0. "
            'If they are amounts, set arrays.action_kind="continuous". Otherwise renumber them.',
            code="negative_label",
        )
    return {LABEL: labels}


def streams_of(targets: Columns, names: Mapping[str, tuple[str, ...]] = {}) -> tuple[Stream, ...]:
    """Returns a `Stream` that describes each column of `targets`. `names` gives the controls' names, by target."""
    return tuple(describe(each, targets[each]).model_copy(update={"names": names.get(each, ())}) for each in targets)


def as_tasks(texts: Sequence[str]) -> tuple[tuple[str, ...], Array]:
    """Returns the distinct texts, and the position of each given text among them."""
    positions = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    return tuple(map(printable, positions)), np.array([positions[text] for text in texts], np.int32)


def as_float32(values: Array, what: str, first_step: int = 0) -> Array:
    with np.errstate(over="ignore"):
        return require_finite(values.astype(np.float32, copy=False), what, first_step)


def exactly_as_float32(values: Array, what: str, first_step: int = 0) -> Array:
    """Converts rows to float32, or raises if that would round a whole number, which may be an id or a set of flags."""
    floats = as_float32(values, what, first_step)
    if place := first_rounded(values):
        raise RecordingError(
            f"{what} holds {int(values[place]):,} at step {first_step + place[0]}, which float32 would round to "
            f"{int(floats[place]):,}. Leave it out of arrays.observations, or save it in smaller parts or as float32.",
            code="number_too_large",
        )
    return floats


def first_rounded(values: Array) -> tuple[int, ...] | None:
    """Returns the index of the first whole number that float32 cannot hold, or None. `values` has at least one axis."""
    if (
        values.dtype.itemsize < 4
        or values.dtype == np.float32
        or not abs(values).max(initial=0) > _LARGEST_WHOLE_FLOAT32
    ):
        return None
    # Above 2**44, a measurement that was saved as a float is often whole by chance.
    is_whole = values.dtype.kind != "f" or (values == np.rint(values)) & (abs(values) < 2**44)
    with np.errstate(invalid="ignore", over="ignore"):
        is_rounded = is_whole & (values.astype(np.float32).astype(values.dtype) != values)
    return tuple(map(int, np.unravel_index(is_rounded.argmax(), values.shape))) if is_rounded.any() else None


def require_finite(values: Array, what: str, first_step: int = 0) -> Array:
    finite = np.isfinite(values)
    if not finite.all():
        place = np.unravel_index(finite.argmin(), values.shape)
        raise RecordingError(
            f"{what} holds {'a NaN' if np.isnan(values[place]) else 'an infinity'} at step "
            f"{first_step + place[0]}. Mend what produced it, and record again.",
            code="not_finite",
        )
    return values


def unordered_rows(columns: Columns) -> Columns:
    """Adds `episode` and `has_target` to the columns of a file with no timeline: one episode, all with targets."""
    count = len(next(iter(columns.values())))
    return {EPISODE: np.zeros(count, np.int32), HAS_TARGET: np.ones(count, bool)} | columns


def timeline_rows(terminated: Array, ends: Array) -> Columns:
    """Returns the columns `episode`, `has_target` (all true) and `terminated`, given two masks of the steps.

    An episode ends after each step where either mask is true. `terminated` marks the ends that were the game's own.
    """
    return {EPISODE: episode_numbers(ends | terminated), HAS_TARGET: np.ones(len(ends), bool), TERMINATED: terminated}


def episode_numbers(ends: Array) -> Array:
    return np.asarray(np.cumsum(ends) - ends, np.int32)


def ends_before(starts: Array) -> Array:
    return np.append(starts[1:], False)


def cut_warning(kept: int, promised: int) -> Message:
    text = f"it was cut short, and {kept:,} of its {promised:,} rows are kept, with no checksum to vouch for them."
    return Message("salvaged", text)


def split_unit(name: str) -> tuple[str, float | None]:
    """Parts a column's plain name from any unit of time at its end, and returns how many of that unit make a second."""
    rest, _, last = name.rpartition("_")
    return (rest or "time", _TICKS_A_SECOND[last]) if last in _TICKS_A_SECOND else (name, None)


def ticks_a_second(name: str, times: Array) -> float | None:
    """Returns how many units of a time column make a second, or None if that is not evident.

    It is evident from a name that ends in a unit such as `_ms`, or from the size of a first time that counts from 1970.
    """
    return split_unit(name.lower())[1] or _EPOCH_UNITS.get(int(math.log10(max(times[0], 1))))


def usual_step(seconds: Array) -> float:
    """Returns the median time between rows, not counting rows where the clock stood still or went back."""
    steps = np.diff(seconds)
    return float(np.quantile(steps[steps > 0], 0.5, method="lower")) if (steps > 0).any() else 0


def longest_step(usual: float) -> float:
    """Returns the longest time between two rows that does not count as a pause, given the usual time."""
    return max(GAP_SECONDS, _GAP_STEPS * usual)


def time_gaps(seconds: Array) -> Array:
    """Returns a mask of the steps after which the recorder paused, or its clock started again."""
    steps = np.diff(seconds)
    if (steps < 0).sum() * 1.5 >= (steps > 0).sum():  # These are durations or a countdown, not a clock.
        return np.zeros(len(seconds), bool)
    usual = usual_step(seconds)
    return np.append((steps > longest_step(usual)) | (steps <= -0.99 * usual), False)

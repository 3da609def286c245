"""The parts of a recording's rows that many formats fill in the same way."""

from collections.abc import Iterable

import numpy as np

from playmill.formats import values
from playmill.formats.reader import EPISODE, HAS_TARGET, Sink
from playmill.model.errors import RecordingError
from playmill.model.schema import TERMINATED, Tensor
from playmill.tables.columns import Array, Columns


def unordered_rows(columns: Columns) -> Columns:
    """A file with no timeline is one episode."""
    count = len(next(iter(columns.values())))
    return {EPISODE: np.zeros(count, np.int32), HAS_TARGET: np.ones(count, bool)} | columns


def timeline_rows(terminated: Array, ends: Array) -> Columns:
    """An episode ends after each step where either is true."""
    ends = ends | terminated
    episodes: Array = (np.cumsum(ends) - ends).astype(np.int32)
    return {EPISODE: episodes, HAS_TARGET: np.ones(len(ends), bool), TERMINATED: terminated}


def ends_before(starts: Array) -> Array:
    return np.append(starts[1:], False)


def store_observations(blocks: Iterable[Array], what: str, sink: Sink) -> tuple[Tensor, Array]:
    """The input that the blocks make, and its column of slots."""
    slots, step, first = [], 0, None
    for block in blocks:
        name, observations = values.as_observations(block, what, step)
        tensor = values.describe(name, observations)
        first = first or tensor
        if tensor != first:
            raise RecordingError(f"{what} changes from {first} to {tensor} at step {step}. Record it again.")
        slots.append(sink.add(name, observations))
        step += len(block)
    if first is None:
        raise RecordingError("it holds no steps. Delete it, or add it to exclude.")
    return first, np.concatenate(slots)[:, None]


def cut_note(kept: int, promised: int) -> str:
    return f"it was cut short, and {kept:,} of its {promised:,} rows are kept, with no checksum to vouch for them."

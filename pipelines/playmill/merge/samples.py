"""Turns a session's rows into samples: pairs, drops and stacks."""

import numpy as np

from playmill.config.settings import Settings
from playmill.formats.reader import EPISODE
from playmill.model.schema import LABEL, MOTION, NO_CLASS, REWARD, TERMINATED
from playmill.normalize.picks import BLANK
from playmill.sessions.pairing import Pairs, pair
from playmill.sessions.session import Session
from playmill.tables.columns import Array, Columns
from playmill.tables.hashing import sample_ids

SAMPLE_ID = "sample_id"
INDEX = "index"
SOURCE = "source"
SPLIT = "split"
TRUNCATED = "truncated"
NEXT_SAMPLE_ID = "next_sample_id"
NO_SAMPLE = -1
"""Not a null, which would make pandas turn the ids into floats and round them."""


def samples_of(
    session: Session, rows: Columns, pairs: Pairs, dropped: Array, stack: int, *, with_reward: bool
) -> Columns:
    (observed, acted), unbroken = pairs, rows[EPISODE]
    if dropped.any():
        observed, acted = observed[~dropped[observed]], acted[~dropped[observed]]
        # A stack starts afresh after a gap, as it does at an episode's start.
        unbroken = unbroken + np.cumsum(np.append(False, dropped[:-1]))
    schema = session.sample_schema
    samples = {
        SAMPLE_ID: sample_ids(session.content, observed),
        EPISODE: rows[EPISODE][observed],
        INDEX: observed.astype(np.int32),
    }
    for tensor in schema.inputs:
        samples[tensor.name] = _stacked(rows[tensor.name], unbroken, observed, stack)
    for tensor in schema.targets:
        samples[tensor.name] = rows[tensor.name][acted]
    if LABEL in samples:
        samples[LABEL][samples[LABEL] == NO_CLASS] = 0
    if with_reward:
        samples[REWARD] = rows[REWARD][acted]
    if MOTION in rows:
        samples[MOTION] = rows[MOTION][observed]
    if schema.timeline:
        samples |= _transitions(samples, rows[TERMINATED][acted])
    return samples


def _transitions(samples: Columns, terminated: Array) -> Columns:
    """A sample has a next one, or else its episode either ended there or was cut off."""
    goes_on = np.zeros(len(terminated), bool)
    goes_on[:-1] = (np.diff(samples[INDEX]) == 1) & (np.diff(samples[EPISODE]) == 0)
    return {
        TERMINATED: terminated,
        TRUNCATED: ~goes_on & ~terminated,
        NEXT_SAMPLE_ID: np.where(goes_on, np.roll(samples[SAMPLE_ID], -1), NO_SAMPLE),
    }


def usable_pairs(rows: Columns, session: Session, settings: Settings) -> Pairs:
    pairs = pair(rows, session.timing(settings))
    if LABEL not in rows or settings.keeps_rows_without_class:
        return pairs
    has_class = rows[LABEL][pairs.acted] != NO_CLASS
    return Pairs(pairs.observed[has_class], pairs.acted[has_class])


def _stacked(slots: Array, episodes: Array, newest: Array, stack: int) -> Array:
    if stack == 1:
        return slots.take(newest, axis=0)
    steps = newest[:, None] + np.arange(1 - stack, 1)
    episode_starts = np.searchsorted(episodes, episodes[newest])
    return np.where(steps >= episode_starts[:, None], slots[np.maximum(steps, 0), 0], BLANK).astype(np.int32)

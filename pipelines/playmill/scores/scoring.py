"""Scores every step and episode of a merged set."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from playmill.merge.merged_set import MergedSet
from playmill.model.names import EPISODE_ROW, FIRST_ROW, INDEX, SOURCE, STEPS
from playmill.scores.names import EPISODE_COLUMNS, SCORE
from playmill.sessions.session import Session
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns
from playmill.tables.hashing import row_hashes

SCORES_REVISION = 1
"""The version of the method. Raise it when a score would change, so that stored ones are made again."""


class Scores(NamedTuple):
    steps: Array
    """A float32 score for each row of all the recordings, numbered end to end. It is NaN where there is no sample."""
    episodes: Columns
    """The `EPISODE_COLUMNS`, as float32, with a row for each of the merged set's episodes."""


def scores_of(store: Store, merged: MergedSet, threads: int, sessions: Sequence[Session] | None = None) -> Scores:
    """Returns a merged set's scores. For now a step's score is only how common its action is."""
    samples, first_rows, counts = merged.samples, merged.sources[FIRST_ROW], merged.episodes[STEPS]
    actions = row_hashes(samples[merged.summary.sample_schema.targets[0].name])
    _, which, uses = np.unique(actions, return_inverse=True, return_counts=True)
    shares = (uses[which] / len(which)).round(3)
    steps = np.full(first_rows[-1], np.nan, np.float32)
    steps[first_rows[samples[SOURCE]] + samples[INDEX]] = shares
    episodes = {name: np.full(len(counts), np.nan, np.float32) for name in EPISODE_COLUMNS}
    totals = np.bincount(samples[EPISODE_ROW], shares, len(counts))
    episodes[SCORE][counts > 0] = (totals[counts > 0] / counts[counts > 0]).round(3)
    return Scores(steps, episodes)

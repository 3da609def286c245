"""Scores every step and episode of a merged set, by how well the other episodes predict its actions.

It grows a forest on a bounded sample of the train split, and then goes through the recordings a batch at a time. Dev
and test are scored but never learnt from, so choosing train episodes by their scores leaks nothing.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from playmill.merge.merged_set import MergedSet
from playmill.merge.parts import published_copies
from playmill.model.names import FIRST_ROW, SOURCE, SPLIT, STEPS, TRAIN
from playmill.runtime.progress import SILENT, Progress
from playmill.scores.agreement import Agreement
from playmill.scores.forest import Forest
from playmill.scores.names import EPISODE_COLUMNS, SCORE
from playmill.scores.play import Play, Samples
from playmill.scores.statistics import ActionStatistics
from playmill.scores.targets import Targets
from playmill.sessions.session import Session, require_session
from playmill.storage.caches import read_array_cache, write_array_cache
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns, map_blocks
from playmill.tables.hashing import draw, uniform

SCORES_REVISION = 1
"""The version of the method. Raise it when a score would change, so that stored ones are made again."""
FEWEST_TO_LEARN_FROM = 100
"""An episode has no score unless the forest has this many samples from other families."""

_MOST_LEARNT_SAMPLES = 1 << 16
_MOST_LEARNT_RECORDINGS = 1 << 11
_DECIMALS = 3


class Scores(NamedTuple):
    steps: Array
    """A float32 score for each row of all the recordings, numbered end to end. It is NaN where there is no sample."""
    episodes: Columns
    """The `EPISODE_COLUMNS`, as float32, with a row for each of the merged set's episodes."""


def scores_of(
    store: Store,
    merged: MergedSet,
    threads: int,
    sessions: Sequence[Session] | None = None,
    progress: Progress = SILENT,
) -> Scores:
    """Returns a merged set's scores, after computing them unless its folder has them. It needs no lock.

    `sessions` may have the session of each of the set's sources, which saves reading their summaries.
    """
    file, schema = merged.folder / f"scores-{SCORES_REVISION}.cache", merged.summary.sample_schema
    rows, episodes = merged.sources[FIRST_ROW][-1], len(merged.episodes[STEPS])
    if (values := read_array_cache(file, np.float32)) is None:
        if sessions is None:
            sessions = [require_session(store, source.session).joined_to(schema) for source in merged.summary.sources]
        values = np.full(rows + len(EPISODE_COLUMNS) * episodes, np.nan, np.float32)
        _fill(_divided(values, rows), Play(store, merged, sessions), merged, threads, progress)
        with suppress(PermissionError):  # The store may be read-only.
            write_array_cache(file, values)
    return _divided(values, rows)


def _divided(values: Array, rows: int) -> Scores:
    columns = values[rows:].reshape(len(EPISODE_COLUMNS), -1)
    return Scores(values[:rows], dict(zip(EPISODE_COLUMNS, columns, strict=True)))


def _fill(scores: Scores, play: Play, merged: MergedSet, threads: int, progress: Progress) -> None:
    play.make_sketches(threads, progress)
    judge = _Judge(play.samples(_rows_to_learn_from(play, merged)), merged, threads)

    def score(batch: slice) -> tuple[slice, _Means | None]:
        rows = play.rows_in(batch)
        return batch, judge.score(play.samples(rows), scores.steps) if len(rows) else None

    # A very long episode is in several batches, and gets their mean.
    totals, weights = np.zeros((2, len(EPISODE_COLUMNS), len(scores.episodes[SCORE])))
    with progress.task("Scoring", len(scores.steps)) as advance:
        for batch, means in map_blocks(score, play.batches(), len(scores.steps), threads):
            if means:
                values = np.stack([means.columns[name] for name in EPISODE_COLUMNS])
                totals[:, means.episodes] += np.nan_to_num(values) * means.counts
                weights[:, means.episodes] += ~np.isnan(values) * means.counts
            advance(batch.stop - batch.start)
    for name, total, weight in zip(EPISODE_COLUMNS, totals, weights, strict=True):
        scores.episodes[name][weight > 0] = _rounded(total[weight > 0] / weight[weight > 0])


class _Means(NamedTuple):
    """The values of the episodes in one batch, with each one's row in the table of episodes and number of samples."""

    episodes: Array
    counts: Array
    columns: Columns


class _Judge:
    """Holds all that is learnt from a sample of the dataset."""

    def __init__(self, sample: Samples, merged: MergedSet, threads: int) -> None:
        schema, self._families = merged.summary.sample_schema, np.arange(len(merged.episodes[STEPS]))
        later, first = published_copies(merged.summary.sources).T
        self._families[later] = first
        families, self._targets = self._families[sample.episodes], Targets(sample.actions)
        controls = self._targets.controls(sample.actions)
        targets, self._statistics = self._targets.of(controls), ActionStatistics(schema, controls)
        self._agreement = Agreement(targets, has_timeline=schema.timeline)
        others = len(families) - np.bincount(families, minlength=len(self._families))
        self._can_be_scored = (others[self._families] >= FEWEST_TO_LEARN_FROM) & self._agreement.has_variety
        self._forest = Forest(sample.seen, targets, families, threads) if self._can_be_scored.any() else None

    def score(self, samples: Samples, step_scores: Array) -> _Means:
        """Writes the scores of a batch's samples into `step_scores`, and returns the values of its episodes."""
        starts = np.flatnonzero(np.diff(samples.episodes, prepend=-1))
        episodes, counts = samples.episodes[starts], np.diff(starts, append=len(samples.rows))
        controls, steps = self._targets.controls(samples.actions), np.full(len(samples.rows), np.nan)
        if self._forest:
            predicted = self._forest.predict(samples.seen, self._families[episodes], counts)
            steps = self._agreement.step_scores(self._targets.of(controls), predicted, starts)
            steps[~self._can_be_scored[samples.episodes]] = np.nan
            step_scores[samples.rows] = _rounded(steps)
        statistics = self._statistics.of(controls, samples.rows, starts)
        return _Means(episodes, counts, statistics | {SCORE: np.add.reduceat(steps, starts) / counts})


def _rows_to_learn_from(play: Play, merged: MergedSet) -> Array:
    """Returns the rows of a random sample of train, or of all the splits if train is empty.

    The sample comes from a limited number of recordings, since each one's files have to be opened.
    """
    episodes = merged.episodes
    is_learnt = episodes[SPLIT] == TRAIN if (episodes[SPLIT] == TRAIN).any() else episodes[STEPS] > 0
    sources = np.unique(episodes[SOURCE][is_learnt])
    # Draws go by position within train, so that nothing in dev or test can change them.
    order = draw(np.arange(len(sources)), "learnt", 0).argsort()
    is_learnt &= np.isin(episodes[SOURCE], sources[order[:_MOST_LEARNT_RECORDINGS]])
    share, first_rows = _MOST_LEARNT_SAMPLES / episodes[STEPS][is_learnt].sum(), episodes[FIRST_ROW]
    chosen, passed = [], 0
    for batch in play.batches():
        rows = play.rows_in(batch)
        rows = rows[is_learnt[np.searchsorted(first_rows, rows, side="right") - 1]]
        chosen.append(rows[uniform(passed + np.arange(len(rows)), "learnt", 0) < share])
        passed += len(rows)
    return np.concatenate(chosen)


def _rounded(values: Array) -> Array:
    """Rounds, and gives zero and NaN one pattern of bits each, so that a table is the same bytes on every machine."""
    return np.where(np.isnan(values), np.nan, values.round(_DECIMALS) + 0.0)

"""Turns the recordings' rows into samples, in recorded order.

A sample pairs an observation with its action. Rows that are left out break an episode into *segments*, and no stack
of observations, transition or last observation reaches from one segment into another.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.captures.paths import task_in
from playmill.config.clocks import ACTION_LAG
from playmill.config.stages import MergeSettings
from playmill.edits.placed import CUT, Edits
from playmill.merge.ledger import EpisodeSteps
from playmill.merge.rows import BITS, GAP, REPEATS_BEFORE_CUTS, AllRows, Batch, RowRanges, has_any
from playmill.model.errors import NoSamplesError, counted
from playmill.model.names import (
    DROPPED,
    EPISODE,
    EPISODE_ROW,
    FIRST_ROW,
    FOLLOWS,
    INDEX,
    LABEL,
    LOST_ACTION,
    MISSING,
    MOTION,
    NEXT_SAMPLE_ID,
    NO_CLASS,
    NO_SAMPLE,
    RECORDED_RETURN,
    RETURN,
    REWARD,
    SAMPLE_ID,
    SOURCE,
    STEPS,
    TASK,
    TERMINATED,
    TIME,
    TRUNCATED,
    UNCUT_STEPS,
    result_of,
)
from playmill.normalize.picks import BLANK
from playmill.quality import stretches
from playmill.quality.audit import Audit
from playmill.quality.repeats import REPEATS, Repeats
from playmill.sessions.selection import Selected
from playmill.sessions.session import Pairs, pair, played_rows
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns, mask_at, starts_of, take
from playmill.tables.hashing import draw_each
from playmill.tables.npy import ColumnFiles

LOST_ENDING = "lost_ending"
"""The column that says whether an episode's last sample was left out."""
BETWEEN_SPLITS = "between_splits"
"""The cause for leaving out the samples in a gap between two splits of one episode."""
_SEGMENT = "segment"  # The column that has the first row of each row's segment.


class Gathered(NamedTuple):
    """The samples and the episodes of a merge, before they are split and shuffled."""

    selected: Sequence[Selected]
    settings: MergeSettings
    edits: Edits
    samples: ColumnFiles
    """The samples in recorded order. The column `FOLLOWS` says whether each is the very next step after the last."""
    last_observations: Columns
    """The observation that ends each episode, with the columns of a sample but no targets."""
    episodes: Columns
    """Every episode of every recording, with or without samples. A divided one has a row for each block or part."""
    gaps: Array
    steps: EpisodeSteps
    tasks: list[str]
    repeats: Repeats
    dropped: dict[str, int]
    """How many samples were left out, by cause."""

    @property
    def first_episodes(self) -> Array:
        """The row of `episodes` at which each recording starts, and then the number of those rows."""
        return np.searchsorted(self.episodes[SOURCE], np.arange(len(self.selected) + 1))

    def describe(self, mask: Array) -> tuple[str, str]:
        """Returns two phrases about the episodes in a mask: "3 episodes", and the first as "episode 0 of a.npz"."""
        row = mask.argmax()
        example = f"episode {self.episodes[EPISODE][row]} of {self.selected[self.episodes[SOURCE][row]].path}"
        return counted(int(mask.sum()), "episode"), example


class _BatchResult(NamedTuple):
    """The results from one batch of rows, other than its samples. `gather` joins the parts of all the batches."""

    last_observations: Columns
    episodes: Columns
    dropped: dict[str, int]


def gather(
    store: Store,
    selected: Sequence[Selected],
    audit: Audit,
    settings: MergeSettings,
    edits: Edits,
    precedence: Sequence[int],
    scratch: Path,
    threads: int,
    gaps: Array,
) -> Gathered:
    """Makes the samples of all the recordings, without cut or dropped rows, and writes them to `scratch` in order.

    `precedence` has a number for each recording: of rows that repeat, `drop` keeps those in the one with the highest.
    `gaps` has (start, stop) rows, counted through all the recordings. Each divides an episode at its start, and its
    rows, if it has any, give no samples. Raises NoSamplesError if no sample is left.
    """
    rows = AllRows(store, [each.session for each in selected], gaps[:, 0], threads)
    ranges = RowRanges(audit.recordings, edits, rows.starts)

    @cache
    def repeats() -> Repeats:
        index, has_action, _, episode_starts = rows.steps()
        is_sound = has_action & ~ranges.mask(*stretches.KINDS)
        return Repeats(audit, index, episode_starts, is_sound, ranges.mask(CUT), precedence)

    # Unless `drop` needs the repeats first, they are sought last, which saves a pass over the recordings.
    row_causes = ranges.causes(settings.drop, repeats() if REPEATS in settings.drop else None)
    maker = _SampleMaker(selected, settings, row_causes, gaps)
    samples, parts = ColumnFiles(scratch), []

    def sample_pieces() -> Iterator[Columns]:
        for columns, part in rows.map(maker.make):
            parts.append(part)
            yield columns

    samples.write(sample_pieces())
    episodes = _joined([part.episodes for part in parts])
    if not episodes[STEPS].any():
        cause = "The cuts take" if episodes[UNCUT_STEPS].any() else f"drop={list(settings.drop)} takes"
        cause = "With action_lag, the edits take" if any(part.dropped[ACTION_LAG] for part in parts) else cause
        raise NoSamplesError(f"{cause} out every sample, so nothing was published.")

    index, _, is_step, episode_starts = rows.steps()
    causes = [*settings.drop, *([CUT] if edits.has_cuts else []), *([BETWEEN_SPLITS] if len(gaps) else [])]
    causes += [ACTION_LAG] if any(each.session.action_lag for each in selected) else []
    return Gathered(
        selected=selected,
        settings=settings,
        edits=edits,
        samples=samples,
        last_observations=_joined([part.last_observations for part in parts]),
        episodes=episodes,
        gaps=gaps,
        tasks=list(maker.tasks),
        repeats=repeats(),
        steps=EpisodeSteps.of(index.keys, is_step, episode_starts),
        dropped={cause: sum(part.dropped[cause] for part in parts) for cause in causes},
    )


def sample_ids(contents: Sequence[str], recordings: Array, rows: Array) -> Array:
    """Returns each sample's id: a 63-bit hash of its recording's content hash and of its row in that recording.

    Sample i is at row `rows[i]` of the recording whose hash is `contents[recordings[i]]`.
    """
    return (draw_each(rows, "sample", contents, recordings) >> np.uint64(1)).astype(np.int64)


class _SampleMaker:
    def __init__(self, selected: Sequence[Selected], settings: MergeSettings, causes: Array, gaps: Array) -> None:
        self._settings, self._causes, self._gaps = settings, causes, gaps
        self._sessions = [each.session for each in selected]
        self._schema = self._sessions[0].sample_schema
        self._with_reward = any(session.has_reward for session in self._sessions)
        self._with_time = any(session.has_time for session in self._sessions)
        self._with_task = any(len(session.tasks) > 1 for session in self._sessions)
        self.tasks: dict[str, int] = {}
        """The number of each task, by its name."""
        self._tasks_of = [
            [
                self.tasks.setdefault(text or task_in(path, session.conventions.own_folders), len(self.tasks))
                for text in session.tasks or ("",)
            ]
            for path, _, session in selected
        ]

    def make(self, batch: Batch) -> tuple[Columns, _BatchResult]:
        rows, causes, drop = batch.rows, self._causes[batch.span], self._settings.drop
        if self._with_reward and REWARD not in rows:
            rows[REWARD] = np.full(len(causes), np.nan, np.float32)
        if MISSING in rows:
            causes = causes | rows[MISSING] * BITS[GAP]
        is_dropped = has_any(causes, *drop, GAP)
        is_left_out = is_dropped | has_any(causes, CUT)
        pairs, between_splits = self._pairs(batch, rows[EPISODE_ROW]), 0
        # Rows that `action_lag` leaves without an action go as cut ones do, so that the episode's split is the same.
        lost = pairs.observed[rows[LOST_ACTION][pairs.acted]] if LOST_ACTION in rows else pairs.observed[:0]
        lost = lost[~is_left_out[lost]]
        is_left_out[lost] = is_dropped[lost] = True
        if len(self._gaps):
            # The edges of the gaps alternate between starts and stops.
            in_gap = np.searchsorted(self._gaps.ravel(), np.arange(batch.span.start, batch.span.stop), "right") % 2 > 0
            pairs = _where(pairs, ~in_gap[pairs.observed])
            undivided = self._pairs(batch, np.cumsum((np.diff(rows[EPISODE], prepend=0) != 0) | (rows[INDEX] == 0)))
            between_splits, is_left_out = len(undivided.observed) - len(pairs.observed), is_left_out | in_gap
        rows[_SEGMENT] = _segments(batch.episode_starts, is_left_out)

        kept = _where(pairs, ~is_left_out[pairs.observed]) if is_left_out.any() else pairs
        samples = self._observations(batch, kept.observed) | self._outcomes(rows, kept)
        if self._with_task:
            samples[TASK] = self._tasks_at(batch, kept.observed).astype(np.int32)
        samples[FOLLOWS] = _follows(rows[_SEGMENT], kept.observed)
        if self._schema.timeline:
            goes_on = np.roll(samples[FOLLOWS], -1)
            samples[TRUNCATED] = ~goes_on & ~samples[TERMINATED]
            samples[NEXT_SAMPLE_ID] = np.where(goes_on, np.roll(samples[SAMPLE_ID], -1), NO_SAMPLE)

        finals = pairs.observed[np.diff(rows[EPISODE_ROW][pairs.observed], append=-1) != 0]
        lasts = self._last_observations(batch, finals[~is_left_out[finals]], is_left_out)
        episodes = self._episodes(batch, pairs, kept, finals[is_left_out[finals]], causes)
        masks = {kind: has_any(causes, kind) for kind in drop} | {CUT: is_left_out & ~is_dropped}
        counts = {cause: int(np.count_nonzero(mask[pairs.observed])) for cause, mask in masks.items()}
        return samples, _BatchResult(lasts, episodes, counts | {BETWEEN_SPLITS: between_splits, ACTION_LAG: len(lost)})

    def _pairs(self, batch: Batch, episodes: Array) -> Pairs:
        """Returns the observation's row and the action's row of each sample, before cuts and `drop` are applied.

        `episodes` has a number for each row, and no pair reaches from one number to another.
        """
        rows, timing = batch.rows, self._settings.action_timing
        is_next = np.array([self._sessions[source].timing(timing) == "previous" for source in batch.sources])
        pairs = pair(rows, episodes, is_next[rows[SOURCE] - batch.sources.start], with_lost=True)
        if LABEL not in rows or self._settings.keeps_rows_without_class:
            return pairs
        has_class = rows[LABEL][pairs.acted] != NO_CLASS
        return pairs if has_class.all() else _where(pairs, has_class)

    def _observations(self, batch: Batch, newest: Array) -> Columns:
        """Returns the ids, origins and input slots of the samples whose newest observations are the rows `newest`."""
        rows, stack = batch.rows, self._settings.stack
        sources, index = rows[SOURCE][newest], rows[INDEX][newest]
        contents = [self._sessions[source].content for source in batch.sources]
        return {
            SAMPLE_ID: sample_ids(contents, sources - batch.sources.start, index),
            SOURCE: sources,
            EPISODE_ROW: rows[EPISODE_ROW][newest],
            INDEX: index.astype(np.int32),
        } | {each.name: _stacked(rows[each.name], rows[_SEGMENT], newest, stack) for each in self._schema.inputs}

    def _last_observations(self, batch: Batch, finals: Array, is_left_out: Array) -> Columns:
        """Returns the observation that follows each episode's final sample, whose rows are `finals`, if there is one.

        It is in the next row, or in a column of results in the same row.
        """
        rows, segments = batch.rows, batch.rows[_SEGMENT]
        after = finals[finals + 1 < len(segments)] + 1
        after = after[(segments[after] < after) & ~is_left_out[after] & self._schema.timeline]
        in_next_rows = self._observations(batch, after)
        results = rows.get(result_of(self._schema.main_input.name))
        if results is None:
            return in_next_rows
        finals = finals[results[finals] != BLANK]
        beside = self._observations(batch, finals)
        for name in (each.name for each in self._schema.inputs):
            beside[name] = np.column_stack([beside[name][:, 1:], rows[result_of(name)][finals]])
        both = _joined([in_next_rows, beside])
        return take(both, np.argsort(both[EPISODE_ROW]))

    def _outcomes(self, rows: Columns, kept: Pairs) -> Columns:
        """Returns the samples' targets, with their reward, time, motion and `terminated` if the dataset has them."""
        observed, acted = kept
        columns = {stream.name: rows[stream.name].take(acted, axis=0) for stream in self._schema.targets}
        if LABEL in columns:
            columns[LABEL][columns[LABEL] == NO_CLASS] = 0
        if self._with_reward:
            columns[REWARD] = rows[REWARD][acted]
        if self._with_time:
            columns[TIME] = rows[TIME][observed] if TIME in rows else np.full(len(observed), np.nan)
        if MOTION in rows:
            columns[MOTION] = rows[MOTION][observed]
        if self._schema.timeline:
            columns[TERMINATED] = rows[TERMINATED][acted]
        return columns

    def _tasks_at(self, batch: Batch, at: Array) -> Array:
        """Returns the number in `tasks` of the task at each of these rows."""
        rows, tasks = batch.rows, [self._tasks_of[source] for source in batch.sources]
        first_tasks = starts_of([len(each) for each in tasks])[rows[SOURCE][at] - batch.sources.start]
        return np.asarray(np.array(list(chain(*tasks)))[first_tasks + (rows[TASK][at] if TASK in rows else 0)])

    def _episodes(self, batch: Batch, pairs: Pairs, kept: Pairs, lost_endings: Array, causes: Array) -> Columns:
        """Returns a table with a row for each episode of the batch: its origin, first task, sample counts and return.

        `pairs` has all the samples, and `kept` those that stay. `lost_endings` has the row of each episode's final
        sample, where that is left out.
        """
        rows, firsts = batch.rows, batch.episode_starts
        numbers = rows[EPISODE_ROW] - rows[EPISODE_ROW][0]

        def total(at: Array, column: str | None = None) -> Array:
            return np.bincount(numbers[at], rows[column][at] if column else None, len(firsts))

        steps = uncut_steps = total(kept.observed)
        if causes.any():
            stays = ~has_any(causes, *stretches.KINDS, REPEATS_BEFORE_CUTS, GAP)
            uncut_steps = total(pairs.observed[stays[pairs.observed]])

        def terminates(some: Pairs) -> Array:
            return total(some.acted[rows[TERMINATED][some.acted]] if TERMINATED in rows else firsts[:0]) > 0

        columns = {
            SOURCE: rows[SOURCE][firsts],
            EPISODE: rows[EPISODE][firsts],
            FIRST_ROW: firsts + batch.span.start,
            TASK: self._tasks_at(batch, firsts),
            STEPS: steps,
            UNCUT_STEPS: uncut_steps,
            DROPPED: (steps if kept is pairs else total(pairs.observed)) - steps,
            TERMINATED: terminates(kept),
            LOST_ENDING: (total(lost_endings) > 0) & terminates(pairs),
        }
        if self._with_reward:
            returns = columns[RETURN] = total(kept.acted, REWARD).astype(np.float64)
            columns[RECORDED_RETURN] = returns if kept is pairs else total(played_rows(rows, pairs.acted), REWARD)
        return columns


def _segments(episode_starts: Array, is_left_out: Array) -> Array:
    """Returns, for each row, the first row of its unbroken run. Runs start at each episode, and after rows left out."""
    is_start = mask_at(len(is_left_out), episode_starts)
    is_start[1:] |= is_left_out[:-1]
    starts = np.flatnonzero(is_start).astype(np.int32)
    return starts.repeat(np.diff(starts, append=len(is_start)))


def _follows(segments: Array, observed: Array) -> Array:
    """Says, for each sample, whether the row just before it is also a sample, with no break between the two.

    `observed` has the samples' rows, and `segments` the first row of each row's unbroken run. A row without a class is
    no sample, though it breaks no run.
    """
    return np.asarray((segments[observed] < observed) & (np.diff(observed, prepend=-2) == 1))


def _stacked(slots: Array, segments: Array, newest: Array, stack: int) -> Array:
    """Returns, for each row in `newest`, the slots of the `stack` observations that end there, oldest first.

    `segments` has the first row of each row's unbroken run. Observations from before that row are `BLANK`.
    """
    if stack == 1:
        return slots.take(newest, axis=0)
    steps = newest[:, None] + np.arange(1 - stack, 1)
    return np.where(steps >= segments[newest, None], slots[np.maximum(steps, 0), 0], BLANK).astype(np.int32)


def _where(pairs: Pairs, mask: Array) -> Pairs:
    return Pairs(pairs.observed[mask], pairs.acted[mask])


def _joined(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

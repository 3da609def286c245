"""Turns the sessions' rows into samples in recorded order: pairs them, drops some, and stacks them.

Many sessions' rows are handled at once, so that the time goes by the rows and not by the files.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.captures.paths import task_in
from playmill.config.stages import MergeSettings
from playmill.edits.file import Decision
from playmill.edits.placed import Edits
from playmill.merge.episodes import EpisodeSteps
from playmill.model.names import (
    DROPPED,
    EPISODE,
    EPISODE_ROW,
    FIRST_ROW,
    HAS_TARGET,
    INDEX,
    LABEL,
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
    STEP_HASH,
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
from playmill.quality.repeats import Repeats, SeenRows
from playmill.runtime.threads import made_ahead
from playmill.sessions.selection import Selected
from playmill.sessions.session import Pairs, pair, played_rows, read_rows
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns, numbered, starts_of, take
from playmill.tables.hashing import draw_each, scramble
from playmill.tables.npy import ColumnFiles, ColumnWriter

LOST_ENDING = "lost_ending"
_BATCH_ROWS = 1 << 17
_WORTH_THREADS_ROWS = 1000


class Gathered(NamedTuple):
    samples: ColumnFiles
    last_observations: Columns
    """Shaped as samples, without targets."""
    episodes: Columns
    """Every episode of every recording, with or without samples."""
    steps: EpisodeSteps
    tasks: list[str]
    repeats: Repeats
    dropped: dict[str, int]
    """Samples, by kind."""


class _Repeated(NamedTuple):
    """Masks of all the rows. Cutting an original makes its copy no repeat, and the splits must not notice."""

    now: Array
    before_cuts: Array


class _Part(NamedTuple):
    last_observations: Columns
    episodes: Columns
    steps: EpisodeSteps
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
) -> Gathered:
    """The samples go to `scratch`. Of rows that repeat, `drop` keeps those in the recording of highest `precedence`."""
    maker, samples = _SampleMaker(store, selected, audit, settings, edits), ColumnFiles(scratch)

    # With few rows to a session the work is opening files, and threads would only contend for the GIL.
    makers = threads if maker.seen.starts[-1] >= _WORTH_THREADS_ROWS * len(selected) else 1

    def write_samples(repeated: _Repeated | None) -> list[_Part]:
        parts = []
        with ColumnWriter(samples) as writer:
            for columns, part in made_ahead(partial(maker.make, repeated), maker.batches(), makers):
                writer.append(columns)
                parts.append(part)
        return parts

    parts = write_samples(repeated=None)
    repeats = before_cuts = Repeats(maker.seen, precedence, threads, timeline=audit.timeline)
    if edits.has_cuts and before_cuts.mask.any():
        maker.make_cut_rows_unique()
        repeats = Repeats(maker.seen, precedence, threads, timeline=audit.timeline)
    if "repeats" in settings.drop and before_cuts.mask.any():  # Only now are they known.
        parts = write_samples(_Repeated(repeats.mask, before_cuts.mask))
    causes = [*settings.drop, *["cut"] * edits.has_cuts]
    return Gathered(
        samples,
        _joined([part.last_observations for part in parts]),
        _joined([part.episodes for part in parts]),
        EpisodeSteps.joined([part.steps for part in parts]),
        list(maker.tasks),
        repeats,
        {kind: sum(part.dropped.get(kind, 0) for part in parts) for kind in causes},
    )


def sample_ids(contents: Sequence[str], recordings: Array, rows: Array) -> Array:
    """`recordings` picks the content of each row's file."""
    return (draw_each(rows, "sample", contents, recordings) >> np.uint64(1)).astype(np.int64)


class _SampleMaker:
    def __init__(
        self, store: Store, selected: Sequence[Selected], audit: Audit, settings: MergeSettings, edits: Edits
    ) -> None:
        self._store, self._audited, self._settings, self._edits = store, audit.recordings, settings, edits
        self._sessions = [each.session for each in selected]
        self._schema = self._sessions[0].sample_schema
        self._with_reward = all(session.has_reward for session in self._sessions)
        self._with_time = any(session.has_time for session in self._sessions)
        self._first_episodes = starts_of([session.episodes for session in self._sessions]).astype(np.int32)
        self.seen = SeenRows([session.rows for session in self._sessions])
        self.tasks: dict[str, int] = {}
        self._tasks_of = [
            [
                self.tasks.setdefault(text or task_in(path, session.conventions.own_folders), len(self.tasks))
                for text in session.tasks or ("",)
            ]
            for path, _, session in selected
        ]

    def batches(self) -> Iterator[range]:
        """Consecutive recordings whose rows are of one type."""
        sizes = (self.seen.starts[:-1] // _BATCH_ROWS).tolist()
        keys = [(size, each.optional_columns) for size, each in zip(sizes, self._sessions, strict=True)]
        bounds = starts_of([len(list(batch)) for _, batch in groupby(keys)]).tolist()
        return (range(start, stop) for start, stop in pairwise(bounds))

    def make(self, repeated: _Repeated | None, batch: range) -> tuple[Columns, _Part]:
        sessions = self._sessions[batch.start : batch.stop]
        rows = read_rows(sessions, [f"{self._store.sessions}/{each.name}" for each in sessions])
        recordings, rows[INDEX] = numbered([session.rows for session in sessions])
        rows[SOURCE] = recordings + np.int32(batch.start)
        rows[EPISODE_ROW] = rows[EPISODE] + self._first_episodes[rows[SOURCE]]
        faults, cut = self._faults(batch, len(recordings)), self._edited(batch, "cut")
        self.seen.add(batch.start, rows[STEP_HASH], rows[EPISODE_ROW], rows[HAS_TARGET] & (faults == 0))

        to_drop, dropped = self._to_drop(rows, batch, faults, repeated.now if repeated else None)
        uncut_dropped = self._to_drop(rows, batch, faults, repeated.before_cuts)[1] if repeated else dropped
        to_drop["cut"], dropped = cut & ~dropped, cut | dropped
        pairs = self._pairs(rows, batch)
        kept, runs = pairs, rows[EPISODE_ROW]
        if dropped.any():
            kept = Pairs(*(each[~dropped[pairs.observed]] for each in pairs))
            runs = runs + np.cumsum(np.append(False, dropped[:-1]))  # A stack starts afresh after a gap.

        finals = pairs.observed[np.diff(rows[EPISODE_ROW][pairs.observed], append=-1) != 0]
        lasts = self._last_observations(rows, batch, runs, finals[~dropped[finals]], dropped)
        episodes = self._episodes(rows, batch, pairs, kept, finals[dropped[finals]], uncut_dropped)
        counts = {kind: int(mask[pairs.observed].sum()) for kind, mask in to_drop.items()}
        part = _Part(lasts, episodes, EpisodeSteps.of(rows), counts)
        samples = self._observations(rows, batch, runs, kept.observed) | self._outcomes(rows, kept)
        return samples | (_transitions(samples) if self._schema.timeline else {}), part

    def make_cut_rows_unique(self) -> None:
        """As the original of a repeat, a cut row would have `drop` take the only copy."""
        places = np.flatnonzero(self._edited(range(len(self._sessions)), "cut"))
        self.seen.hashes[places] = scramble(places.astype(np.uint64))

    def _to_drop(self, rows: Columns, batch: range, faults: Array, repeated: Array | None) -> tuple[Columns, Array]:
        """The rows that `drop` takes, by kind, and all that are lost before any cut."""
        found = {kind: faults == n for n, kind in enumerate(stretches.KINDS, 1) if kind in self._settings.drop}
        if repeated is not None:
            found["repeats"] = repeated[self.seen.starts[batch.start] : self.seen.starts[batch.stop]]
        to_drop = {kind: mask & ~self._edited(batch, "dismiss", kind) for kind, mask in found.items()}
        return to_drop, reduce(np.logical_or, to_drop.values(), rows.get(MISSING, np.zeros(len(faults), bool)))

    def _faults(self, batch: range, count: int) -> Array:
        faults = np.zeros(count, np.uint8)
        for source in batch:
            for kind, start, stop in self._audited[source].profile.stretches:
                offset = self.seen.starts[source] - self.seen.starts[batch.start]
                faults[offset + start : offset + stop] = stretches.KINDS.index(kind) + 1
        return faults

    def _edited(self, batch: range, decision: Decision, kind: str | None = None) -> Array:
        starts = self.seen.starts[batch.start : batch.stop + 1] - self.seen.starts[batch.start]
        mask = np.zeros(starts[-1], bool)
        for source, offset in zip(batch, starts.tolist(), strict=False):
            for start, stop in self._edits.ranges(decision, self._audited[source].path, kind):
                mask[offset + start : offset + stop] = True
        return mask

    def _pairs(self, rows: Columns, batch: range) -> Pairs:
        is_next = np.array([self._audited[source].timing == "previous" for source in batch])
        pairs = pair(rows, rows[EPISODE_ROW], is_next[rows[SOURCE] - batch.start])
        if LABEL not in rows or self._settings.keeps_rows_without_class:
            return pairs
        has_class = rows[LABEL][pairs.acted] != NO_CLASS
        return pairs if has_class.all() else Pairs(pairs.observed[has_class], pairs.acted[has_class])

    def _observations(self, rows: Columns, batch: range, runs: Array, newest: Array) -> Columns:
        sources, index = rows[SOURCE][newest], rows[INDEX][newest]
        contents = [self._sessions[source].content for source in batch]
        return {
            SAMPLE_ID: sample_ids(contents, sources - batch.start, index),
            SOURCE: sources,
            EPISODE_ROW: rows[EPISODE_ROW][newest],
            INDEX: index.astype(np.int32),
        } | {each.name: _stacked(rows[each.name], runs, newest, self._settings.stack) for each in self._schema.inputs}

    def _last_observations(self, rows: Columns, batch: range, runs: Array, finals: Array, dropped: Array) -> Columns:
        """Each is the row after its episode's final sample, or else what that sample's row has as its result."""
        after = finals[finals + 1 < len(runs)] + 1
        after = after[(runs[after] == runs[after - 1]) & ~dropped[after] & self._schema.timeline]
        in_rows, results = (
            self._observations(rows, batch, runs, after),
            rows.get(result_of(self._schema.main_input.name)),
        )
        if results is None:
            return in_rows
        finals = finals[results[finals] != BLANK]
        beside = self._observations(rows, batch, runs, finals)
        for name in (each.name for each in self._schema.inputs):
            beside[name] = np.column_stack([beside[name][:, 1:], rows[result_of(name)][finals]])
        both = _joined([in_rows, beside])
        return take(both, np.argsort(both[EPISODE_ROW]))

    def _outcomes(self, rows: Columns, kept: Pairs) -> Columns:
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

    def _episodes(
        self, rows: Columns, batch: range, pairs: Pairs, kept: Pairs, lost_endings: Array, uncut_dropped: Array
    ) -> Columns:
        numbers = rows[EPISODE_ROW] - rows[EPISODE_ROW][0]
        firsts = np.flatnonzero(np.diff(numbers, prepend=-1))

        def total(at: Array, column: str | None = None) -> Array:
            return np.bincount(numbers[at], rows[column][at] if column else None, len(firsts))

        sources = rows[SOURCE][firsts]
        tasks = [self._tasks_of[source] for source in batch]
        own_task = rows[TASK][firsts] if TASK in rows else 0
        columns = {
            SOURCE: sources,
            EPISODE: rows[EPISODE][firsts],
            FIRST_ROW: firsts + self.seen.starts[batch.start],
            TASK: np.array(list(chain(*tasks)))[starts_of(list(map(len, tasks)))[sources - batch.start] + own_task],
            STEPS: total(kept.observed),
            TERMINATED: total(kept.acted[rows[TERMINATED][kept.acted]] if TERMINATED in rows else firsts[:0]) > 0,
            LOST_ENDING: total(lost_endings) > 0,
        }
        columns[DROPPED] = (columns[STEPS] if kept is pairs else total(pairs.observed)) - columns[STEPS]
        columns[UNCUT_STEPS] = (
            total(pairs.observed[~uncut_dropped[pairs.observed]]) if self._edits.has_cuts else columns[STEPS]
        )
        if self._with_reward:
            columns[RETURN] = total(kept.acted, REWARD).astype(np.float64)
            columns[RECORDED_RETURN] = (
                columns[RETURN] if kept is pairs else total(played_rows(rows, pairs.acted), REWARD)
            )
        return columns


def _transitions(samples: Columns) -> Columns:
    """A sample has a next one, or else its episode either ended there or was cut off."""
    goes_on = np.zeros(len(samples[INDEX]), bool)
    goes_on[:-1] = (np.diff(samples[INDEX]) == 1) & (np.diff(samples[EPISODE_ROW]) == 0)
    return {
        TRUNCATED: ~goes_on & ~samples[TERMINATED],
        NEXT_SAMPLE_ID: np.where(goes_on, np.roll(samples[SAMPLE_ID], -1), NO_SAMPLE),
    }


def _stacked(slots: Array, episodes: Array, newest: Array, stack: int) -> Array:
    if stack == 1:
        return slots.take(newest, axis=0)
    steps = newest[:, None] + np.arange(1 - stack, 1)
    episode_starts = np.searchsorted(episodes, episodes[newest])
    return np.where(steps >= episode_starts[:, None], slots[np.maximum(steps, 0), 0], BLANK).astype(np.int32)


def _joined(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

"""Writes a version's Parquet tables.

The label tables have a row for each sample, in the order in which the shards hold them. The episodes and the timeline
keep the order in which the steps were recorded, which the shuffled shards have lost.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from playmill.columns.values import ColumnValues
from playmill.merge.findings import Findings
from playmill.merge.merged_set import MergedSet
from playmill.merge.weights import ClassWeights
from playmill.model.names import (
    ACTION,
    BRANCHES,
    CLIP,
    DAY,
    DROPPED,
    EPISODE,
    EPISODE_ID,
    EPISODE_ROW,
    FIRST_ROW,
    FOLLOWS,
    INDEX,
    LABEL,
    LABEL_NAME,
    LAST_OBSERVATION,
    MAP_HIDDEN,
    MOTION,
    NEXT_SAMPLE_ID,
    POSITION,
    RECORDED_ACTION,
    RECORDED_RETURN,
    RECORDING,
    RETURN,
    REWARD,
    ROW,
    SAMPLE_ID,
    SHARD,
    SOURCE,
    SPLIT,
    SPLITS,
    STEPS,
    TASK,
    TERMINATED,
    TIME,
    TRUNCATED,
    WEIGHT,
)
from playmill.publishing.plan import Plan, samples_at
from playmill.quality.finding import Finding
from playmill.recipes.bins import with_bins
from playmill.runtime.progress import Advance, Progress
from playmill.runtime.threads import made_ahead, run_tasks
from playmill.scores.names import EPISODE_COLUMNS, SCORE
from playmill.scores.scoring import Scores, scores_of
from playmill.storage.clips import CLIP_FRAMES
from playmill.storage.files import file_hash
from playmill.storage.forms import Clipped, forms_for
from playmill.tables.columns import (
    Array,
    Columns,
    Rows,
    Text,
    numbered,
    pieces,
    take,
    to_arrow,
    with_nulls,
    write_in_pieces,
)
from playmill.versions.manifest import (
    StoredFile,
)

FINDINGS, EPISODES = "findings.parquet", "episodes.parquet"
LABELS, TIMELINE = "labels/{}.parquet", "timeline/{}.parquet"


class Column(NamedTuple):
    meaning: str
    stage: str
    """The Dagster asset that decides its values."""
    made_from: tuple[str, ...]


_FILES, _SESSIONS, _MERGED, _SHARDS = "raw_recordings", "validated_sessions", "merged_set", "tensor_shards"
COLUMNS = {
    SAMPLE_ID: Column("A hash of the file's content and the row; the same in every version.", _MERGED, (SAMPLE_ID,)),
    SPLIT: Column("train, dev or test.", _MERGED, (SPLIT,)),
    SHARD: Column("The shard's file, relative to the version.", _SHARDS, ("file",)),
    ROW: Column("The sample's position in its shard.", _SHARDS, (ROW,)),
    DAY: Column("The recording day, as an ISO date.", _FILES, (DAY,)),
    RECORDING: Column("The recording's path under the captures.", _FILES, ("path",)),
    EPISODE: Column("The episode, from 0 in the recording.", _SESSIONS, (EPISODE,)),
    INDEX: Column("The recording's row that holds the sample's newest observation.", _MERGED, (INDEX,)),
    LABEL: Column("The class of the action.", _SESSIONS, (LABEL,)),
    LABEL_NAME: Column("The name of that class.", _SESSIONS, (LABEL,)),
    ACTION: Column("The continuous part of the action, in its own units.", _SESSIONS, (ACTION,)),
    BRANCHES: Column("The discrete part of the action, a choice for each branch.", _SESSIONS, (BRANCHES,)),
    REWARD: Column("The reward that followed the action, or null if it is unknown.", _SESSIONS, (REWARD,)),
    TERMINATED: Column("The game ended the episode after this action.", _SESSIONS, (TERMINATED,)),
    TRUNCATED: Column("No sample follows, and the game is not known to have ended.", _MERGED, (EPISODE, TERMINATED)),
    NEXT_SAMPLE_ID: Column("The sample one step later, or -1.", _MERGED, (SAMPLE_ID, EPISODE)),
    MAP_HIDDEN: Column("Whether the minimap was set to zero.", _MERGED, (SAMPLE_ID, SPLIT)),
    MOTION: Column("The squared difference between the first and last frame, for each pixel.", _SESSIONS, (MOTION,)),
    WEIGHT: Column("Evens out the classes of the split. The mean is 1.", _MERGED, (LABEL, SPLIT)),
    EPISODE_ID: Column("A hash of the episode's steps, which its copies share.", _MERGED, (EPISODE_ID,)),
    TASK: Column("The recording's text for this step, or else its folder.", _FILES, ("path",)),
    TIME: Column("When the newest observation was seen, in seconds.", _SESSIONS, (TIME,)),
    RECORDED_ACTION: Column("Every continuous control as recorded, before action_bins.", _SESSIONS, (ACTION,)),
    SCORE: Column("How well other episodes predict the action. Low is surprising.", _MERGED, (SPLIT,)),
}
OwnColumns = Mapping[str, ColumnValues]
"""The user's columns by name. `task` is among them if a label changes it."""
_MOST_VALUES_A_PIECE = 1 << 24
_ACTIONS = (LABEL, ACTION, BRANCHES, RECORDED_ACTION)
_COPIED = (SAMPLE_ID, *_ACTIONS, TERMINATED, TRUNCATED, NEXT_SAMPLE_ID, MOTION, TIME)


def write_tables(
    folder: Path,
    plan: Plan,
    findings: Findings,
    own: OwnColumns,
    threads: int,
    progress: Progress,
    without: Collection[str] = (),
    only: Collection[str] | None = None,
) -> dict[str, StoredFile]:
    """Writes the label tables, timelines, episodes and findings into `folder`, and returns each file by its path.

    `only` limits it to those paths, and `without` names columns to leave out. A repair uses both.
    """
    scores = None if SCORE in without else scores_of(plan.store, plan.merged, threads, plan.sessions, progress)
    writers: dict[str, Callable[[Path, Advance], None]] = {}
    for split in SPLITS:
        writers[LABELS.format(split)] = partial(_write_labels, plan, split, own, scores, without)
        writers[TIMELINE.format(split)] = partial(_write_timeline, plan, split)
    writers[EPISODES] = lambda path, _: write_in_pieces([_episode_table(plan, own, scores)], path)
    writers[FINDINGS] = lambda path, _: write_in_pieces([_findings_table(findings.open, without)], path)

    def write(file: str, advance: Advance) -> StoredFile:
        (folder / file).parent.mkdir(exist_ok=True)
        writers[file](folder / file, advance)
        return StoredFile(file=file, bytes=(folder / file).stat().st_size, xxh3_128=file_hash(folder / file))

    files = [file for file in writers if only is None or file in only]
    _ = plan.shards  # Worked out once, before the threads ask.
    with progress.task("Writing labels", sum(plan.merged.summary.samples.values())) as advance:
        return dict(zip(files, run_tasks(write, files, threads, advance), strict=True))


def _write_labels(
    plan: Plan,
    split: str,
    own: OwnColumns,
    scores: Scores | None,
    without: Collection[str],
    path: Path,
    advance: Advance,
) -> None:
    """Writes one split's label table, `without` some of its usual columns."""
    merged, layout, schema = plan.merged, plan.layouts[split], plan.schema
    files = [shard.file for shard in plan.shards if shard.split == split and not shard.of_last_observations]
    days = Text([source.day for source in merged.summary.sources])
    paths = Text([source.path for source in merged.summary.sources])
    episodes, first_rows = dict(merged.episodes), merged.sources[FIRST_ROW]
    tasks, numbers = Text(merged.summary.tasks), episodes[EPISODE].astype(np.int64)
    names = [name for name in dict.fromkeys([*COLUMNS, *own]) if name not in without]
    shard_starts, rows = np.cumsum([0, *layout.sizes]), merged.rows_of(split)
    labels = (merged.samples[LABEL][rows.start :][piece] for piece in pieces(len(rows)))
    weights = ClassWeights(labels) if LABEL in merged.samples else None

    def table_of(piece: slice) -> pa.Table:
        samples = samples_at(merged.samples, layout.rows[piece], plan.settings)
        samples = with_bins(samples, schema, plan.chosen.record.bins)
        positions = np.arange(piece.start, piece.stop)
        shards = np.searchsorted(shard_starts, positions, side="right") - 1
        first, last = shards.min(initial=len(files)), shards.max(initial=0)  # Each row group stores its choices.
        columns = {
            SPLIT: Text(SPLITS).of(samples[SPLIT]),
            SHARD: Text(files[first : last + 1]).of(shards - first),
            ROW: pa.array(positions - shard_starts[shards]),
            DAY: days.of(samples[SOURCE]),
            RECORDING: paths.of(samples[SOURCE]),
            EPISODE: pa.array(numbers[samples[EPISODE_ROW]]),
            EPISODE_ID: pa.array(episodes[EPISODE_ID][samples[EPISODE_ROW]]),
            TASK: tasks.of(samples[TASK] if TASK in samples else episodes[TASK][samples[EPISODE_ROW]]),
            INDEX: pa.array(samples[INDEX].astype(np.int64)),
        }
        columns |= {name: to_arrow(samples[name]) for name in _COPIED if name in samples}
        if REWARD in samples:
            columns[REWARD] = with_nulls(samples[REWARD])
        if weights:
            columns[WEIGHT] = pa.array(weights.of(samples[LABEL]))
        if schema.class_names:
            columns[LABEL_NAME] = Text(schema.class_names).of(samples[LABEL])
        if plan.settings.hide_map_prob or schema.window > 1:
            columns[MAP_HIDDEN] = pa.array(samples[MAP_HIDDEN])
        if scores:
            columns[SCORE] = with_nulls(scores.steps[first_rows[samples[SOURCE]] + samples[INDEX]])
        columns |= {name: each.at(layout.rows[piece]) for name, each in own.items()}
        advance(len(positions))
        return pa.table({name: columns[name] for name in names if name in columns})

    width = sum(math.prod(each.described.shape) for each in own.values())
    parts = pieces(len(rows), at_most=max(1, _MOST_VALUES_A_PIECE // max(width, 1)))
    write_in_pieces(made_ahead(table_of, parts, threads=1), path)


def _episode_table(plan: Plan, own: OwnColumns, scores: Scores | None) -> pa.Table:
    """Returns a row for each episode that has a sample, in recorded order."""
    merged, sources = plan.merged, plan.merged.summary.sources
    everything, lasts = dict(merged.episodes) | (scores.episodes if scores else {}), merged.last_observations
    everything[LAST_OBSERVATION] = np.full(len(everything[STEPS]), -1)
    everything[LAST_OBSERVATION][lasts[EPISODE_ROW]] = numbered(np.bincount(lasts[SPLIT]))[1]
    episodes = take(everything, np.flatnonzero(everything[STEPS]))
    columns = {
        EPISODE_ID: episodes[EPISODE_ID],
        SPLIT: Text(SPLITS).of(episodes[SPLIT]),
        RECORDING: Text([source.path for source in sources]).of(episodes[SOURCE]),
        EPISODE: episodes[EPISODE].astype(np.int64),
        DAY: Text([source.day for source in sources]).of(episodes[SOURCE]),
        TASK: Text(merged.summary.tasks).of(episodes[TASK]),
    }
    if TASK in own:
        columns[TASK] = own[TASK].at(_first_samples(merged))
    copied = (STEPS, RETURN, TERMINATED, DROPPED, RECORDED_RETURN, LAST_OBSERVATION, *EPISODE_COLUMNS)
    return pa.table(columns | {name: with_nulls(episodes[name]) for name in copied if name in episodes})


def _first_samples(merged: MergedSet) -> Array:
    """Returns the position of the earliest sample of each episode that has any."""
    episodes, rows = merged.samples[EPISODE_ROW], merged.samples[INDEX]
    earliest = np.full(len(merged.episodes[STEPS]), np.iinfo(rows.dtype).max, rows.dtype)
    np.minimum.at(earliest, episodes, rows)
    positions = np.flatnonzero(rows == earliest[episodes])
    return positions[np.argsort(episodes[positions])]


def _write_timeline(plan: Plan, split: str, path: Path, advance: Advance) -> None:
    """Writes a row for each sample of the split, episode after episode and step after step."""
    # The position is a shuffle, which no compressor shrinks, and the others count up.
    encodings = dict.fromkeys((EPISODE_ROW, INDEX, POSITION, CLIP), "DELTA_BINARY_PACKED")
    write_in_pieces(_steps_in_order(plan, split, advance), path, compression="none", column_encoding=encodings)


def _steps_in_order(plan: Plan, split: str, advance: Advance) -> Iterator[pa.Table]:
    merged, order = plan.merged, plan.layouts[split].rows
    first_rows, episodes = merged.sources[FIRST_ROW], merged.episodes
    listed = np.flatnonzero(episodes[STEPS])
    episode_starts, recording_starts = episodes[FIRST_ROW][listed], first_rows[episodes[SOURCE][listed]]

    # Each sample writes its position, from 1, at its place among all the recorded rows. That takes no sorting.
    positions = np.zeros(first_rows[-1], np.min_scalar_type(len(order)))
    for piece in pieces(len(order)):
        advance(0)  # This is how a task hears that it should stop.
        samples = take({name: merged.samples[name] for name in (SOURCE, INDEX)}, order[piece])
        positions[first_rows[samples[SOURCE]] + samples[INDEX]] = np.arange(piece.start, piece.stop) + 1

    clips = _ClipCounter(plan, order)
    for piece in pieces(len(positions)):
        rows = piece.start + np.flatnonzero(positions[piece])
        first, last = np.searchsorted(episode_starts, (piece.start, piece.stop), side="right")
        counts = np.diff(np.searchsorted(rows, episode_starts[first:last]), prepend=0, append=len(rows))
        which = np.arange(first - 1, last).repeat(counts)
        follows = (positions[rows - 1] > 0) & (rows > episode_starts[which]) & plan.schema.timeline
        index = rows - recording_starts[which]
        own = positions[rows].astype(np.int64) - 1
        yield pa.table({EPISODE_ROW: which, INDEX: index, POSITION: own, FOLLOWS: follows} | clips.column(own))


class _ClipCounter:
    """Numbers the clips of a split's first video in the order of play, so that the loader can keep each together."""

    def __init__(self, plan: Plan, order: Rows) -> None:
        images = plan.merged.summary.sample_schema.images
        self._image = next((each for each in images if isinstance(forms_for(each, plan.settings)[0], Clipped)), None)
        self._samples, self._order = plan.merged.samples, order
        self._last_key = self._last_number = -1

    def column(self, positions: Array) -> Columns:
        """Returns the column `clip` for the next samples in the order of play, or nothing if there are no clips."""
        if not self._image:
            return {}
        rows = positions + self._order.start if isinstance(self._order, range) else self._order[positions]
        slots = self._samples[self._image.name][rows, -1]
        keys = self._samples[SOURCE][rows].astype(np.int64) << 32 | slots // CLIP_FRAMES
        # A sample that repeats a frame of an earlier clip stays with the samples around it.
        keys = np.maximum.accumulate(np.append(self._last_key, keys))
        numbers = self._last_number + np.append(0, np.cumsum(np.diff(keys) > 0))
        self._last_key, self._last_number = keys[-1], numbers[-1]
        return {CLIP: numbers[1:]}


def _findings_table(findings: Sequence[Finding], without: Collection[str]) -> pa.Table:
    types = {
        name: pa.int64() if field.annotation in (int, int | None) else pa.string()
        for name, field in Finding.model_fields.items()
        if name not in without
    }
    return pa.Table.from_pylist([finding.model_dump() for finding in findings], pa.schema(types))

"""Writes the tables that keep the order of play beside a version's shuffled shards: its episodes and its timeline."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from playmill.model.names import (
    DAY,
    DROPPED,
    EPISODE,
    EPISODE_ID,
    EPISODE_ROW,
    FIRST_ROW,
    FOLLOWS,
    INDEX,
    LAST_OBSERVATION,
    POSITION,
    RECORDED_RETURN,
    RECORDING,
    RETURN,
    SOURCE,
    SPLIT,
    SPLITS,
    STEPS,
    TASK,
    TERMINATED,
)
from playmill.publishing.plan import Plan
from playmill.runtime.progress import Advance
from playmill.tables.columns import Text, numbered, pieces, take, write_in_pieces


def episode_table(plan: Plan) -> pa.Table:
    """Returns a row for each episode that has a sample, in recorded order."""
    merged, sources = plan.merged, plan.merged.summary.sources
    everything, lasts = dict(merged.episodes), merged.last_observations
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
    copied = (STEPS, RETURN, TERMINATED, DROPPED, RECORDED_RETURN, LAST_OBSERVATION)
    return pa.table(columns | {name: episodes[name] for name in copied if name in episodes})


def write_timeline(plan: Plan, split: str, path: Path, advance: Advance) -> None:
    """Writes a row for each sample of the split, episode after episode and step after step."""
    # Two of these count up, and the third is a shuffle, which no compressor shrinks.
    encodings = dict.fromkeys((EPISODE_ROW, INDEX, POSITION), "DELTA_BINARY_PACKED")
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

    for piece in pieces(len(positions)):
        rows = piece.start + np.flatnonzero(positions[piece])
        first, last = np.searchsorted(episode_starts, (piece.start, piece.stop), side="right")
        counts = np.diff(np.searchsorted(rows, episode_starts[first:last]), prepend=0, append=len(rows))
        which = np.arange(first - 1, last).repeat(counts)
        follows = (positions[rows - 1] > 0) & (rows > episode_starts[which]) & plan.schema.timeline
        index = rows - recording_starts[which]
        yield pa.table(
            {EPISODE_ROW: which, INDEX: index, POSITION: positions[rows].astype(np.int64) - 1, FOLLOWS: follows}
        )

"""Says what the versions of earlier formats lack, and works out the episodes and the timeline for format 1."""

import numpy as np
import pyarrow as pa

from playmill.model.names import (
    DAY,
    EPISODE,
    EPISODE_ID,
    EPISODE_ROW,
    INDEX,
    POSITION,
    RECORDING,
    RETURN,
    REWARD,
    SPLIT,
    STEPS,
    TASK,
    TERMINATED,
    TIME,
)
from playmill.tables.columns import Columns


def columns_lacking(format_number: int) -> tuple[str, ...]:
    """Returns the columns that a repair must leave out of the tables of a version of this format."""
    added_in = {EPISODE_ID: 2, TASK: 2, TIME: 2, "score": 5, "lag": 5}
    return tuple(name for name, number in added_in.items() if format_number < number)


def may_hold_unserved_frames(format_number: int) -> bool:
    """Says whether a version of this format may hold frames that no sample shows, such as cut or dropped ones."""
    return format_number < 3


def episodes_from_labels(labels: pa.Table) -> pa.Table:
    keys = [SPLIT, RECORDING, EPISODE, DAY]
    totals = {STEPS: (INDEX, "size"), RETURN: (REWARD, "sum"), TERMINATED: (TERMINATED, "any")}
    episodes = labels.to_pandas().groupby(keys, as_index=False, observed=True)
    table = episodes.agg(**{name: total for name, total in totals.items() if total[0] in labels.column_names})
    return pa.Table.from_pandas(table, preserve_index=False)


def timeline_from_labels(labels: Columns) -> Columns:
    recordings = np.unique(labels[RECORDING], return_inverse=True)[1]
    order = np.lexsort((labels[INDEX], recordings))
    is_first = (np.diff(recordings[order], prepend=-1) != 0) | (np.diff(labels[EPISODE][order], prepend=-1) != 0)
    return {EPISODE_ROW: np.cumsum(is_first) - 1, INDEX: labels[INDEX][order], POSITION: order}

"""Moves a recording's actions by whole steps, as `action_lag` in a `[[sync]]` table asks.

It happens as the rows are read. The session's files and its steps' hashes stay as recorded, so the recording keeps its
split and its cuts, and is not decoded again.
"""

from collections.abc import Iterable

import numpy as np

from playmill.model.names import EPISODE, HAS_TARGET, LOST_ACTION
from playmill.tables.columns import Columns


def move_actions(rows: Columns, targets: Iterable[str], lag: int) -> None:
    """Gives each of one recording's rows the actions that lie `lag` rows later in its episode, in place.

    A row for which the episode has none is marked in the column `LOST_ACTION`. Rewards and endings stay in their rows.
    """
    has_action, episodes = rows[HAS_TARGET], rows[EPISODE]
    wanted = np.arange(len(episodes)) + lag
    source = wanted.clip(0, len(episodes) - 1)
    is_found = has_action & has_action[source] & (source == wanted) & (episodes[source] == episodes)
    for name in targets:
        rows[name][is_found] = rows[name][source[is_found]]
    rows[LOST_ACTION][:] = has_action & ~is_found

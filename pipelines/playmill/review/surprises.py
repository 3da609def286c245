"""Picks the moments whose actions the rest of the data predicts worst, for the review page to list."""

import numpy as np

from playmill.tables.columns import Array

MOST_MOMENTS = 60
_MOST_IN_AN_EPISODE = 3  # Otherwise one random player would fill the list.
_ROWS_APART = 30


def most_surprising(scores: Array, episode_starts: Array) -> list[int]:
    """Returns the rows with the lowest scores, lowest first. Those of one episode are few, and lie apart.

    `scores` has every recording's rows end to end, with NaN where there is no score, and `episode_starts` has the first
    row of each episode among them.
    """
    lowest, stops = np.fmin.reduceat(scores, episode_starts), np.append(episode_starts[1:], len(scores))
    rows = []
    for episode in np.argsort(lowest, kind="stable")[:MOST_MOMENTS]:  # NaN sorts last.
        start = int(episode_starts[episode])
        left = scores[start : stops[episode]].copy()
        for _ in range(_MOST_IN_AN_EPISODE):
            if not np.isnan(left).all():
                rows.append(start + (row := int(np.nanargmin(left))))
                left[max(row - _ROWS_APART, 0) : row + _ROWS_APART + 1] = np.nan
    return sorted(rows, key=lambda row: (scores[row], row))[:MOST_MOMENTS]

"""Measures a game's fixed opening: the first steps that different episodes share before they part ways."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from playmill.tables.columns import Array

LONGEST_OPENING = 1000
"""Two episodes that agree for this many steps, actions included, are taken for one play."""
TELLING_START = 32
"""Fewer first steps than this may be a fixed opening, even if no other episode shows it."""


class Openings:
    """The starts of many episodes in sorted order, so that those which open alike are neighbours."""

    def __init__(self, episodes: Iterable[Array]) -> None:
        starts = sorted({steps[:LONGEST_OPENING].tobytes() for steps in episodes})
        # An episode that is only the start of another never parts ways with it.
        self._starts = [start for start, following in pairwise([*starts, b""]) if not following.startswith(start)]

    def length_in(self, steps: Array) -> int:
        """Counts how many of these steps, from the first, two different episodes start with."""
        return sorted([0, 0, *(_shared_start(steps, each) for each in self._near(steps, 2))])[-2]

    def length_apart_from(self, steps: Array, other: Array) -> int:
        """Counts how many of `steps` a third episode starts with, which parts ways with both them and `other`."""
        thirds = [each for each in self._near(steps, 3) if _part_ways(each, steps) and _part_ways(each, other)]
        return max((_shared_start(steps, each) for each in thirds), default=0)

    def is_only_a_start(self, steps: Array) -> bool:
        """Says whether a longer episode starts with these steps, as happens when an episode was aborted."""
        start = steps.tobytes()
        place = bisect_right(self._starts, start)
        return any(each.startswith(start) for each in self._starts[place : place + 1])

    def _near(self, steps: Array, count: int) -> list[Array]:
        place = bisect_left(self._starts, steps[:LONGEST_OPENING].tobytes())
        return [np.frombuffer(each, np.uint64) for each in self._starts[max(place - count, 0) : place + count]]


def _part_ways(one: Array, other: Array) -> bool:
    return _shared_start(one, other) < min(len(one), len(other))


def _shared_start(one: Array, other: Array) -> int:
    length = min(len(one), len(other))
    return int(np.argmin(np.append(one[:length] == other[:length], False)))

"""Measures a game's fixed opening: the first steps that different episodes share before they part ways."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from playmill.tables.columns import Array

LONGEST_OPENING = 1000
"""The most steps that a game's fixed opening is assumed to have. Episodes that agree for this long are the same one."""
TELLING_START = 32
"""The fewest first steps that identify an episode. Fewer may be the game's fixed opening, even if no other shows it."""


class Openings:
    """Measures how many first steps an episode shares with different episodes, by keeping all their starts sorted."""

    def __init__(self, episodes: Iterable[Array]) -> None:
        starts = sorted({steps[:LONGEST_OPENING].tobytes() for steps in episodes})
        # An episode that is only the start of another never parts ways with it.
        self._starts = [start for start, following in pairwise([*starts, b""]) if not following.startswith(start)]

    def length_in(self, steps: Array) -> int:
        """Returns the length of the game's fixed opening in `steps`: their longest prefix that two episodes share.

        The two must differ later on, so a copy or a trimmed copy does not count.
        """
        return sorted([0, 0, *(_shared_start(steps, each) for each in self._near(steps, 2))])[-2]

    def length_apart_from(self, steps: Array, other: Array) -> int:
        """Returns the longest prefix of `steps`, as a length, that is shared by a third episode.

        That episode must differ in some step from both `steps` and `other`, so that copies of either do not count.
        """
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

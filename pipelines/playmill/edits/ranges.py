"""Ranges of rows, each a start and a stop."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from operator import itemgetter

Range = tuple[int, int]


def joined(ranges: Iterable[Range]) -> list[Range]:
    """Returns the same positions as the fewest ranges, in order."""
    result: list[Range] = []
    for start, stop in sorted(ranges):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(stop, result[-1][1])
        else:
            result.append((start, stop))
    return result


def count_within(ranges: Sequence[Range], within: Range) -> int:
    """Counts the rows of `within` that the ranges cover. The ranges are as `joined` returns them."""
    first, end = within
    touching = ranges[bisect_right(ranges, first, key=itemgetter(1)) : bisect_left(ranges, end, key=itemgetter(0))]
    return sum(min(stop, end) - max(start, first) for start, stop in touching)

"""Ranges of rows, each a start and a stop, and a table that holds them by label and by recording."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import itemgetter

import numpy as np

from playmill.tables.columns import Array

Range = tuple[int, int]
Entry = tuple[str, str | None, Range]
"""A label, a recording's path and some of its rows. The path is None for something about the whole dataset."""


class Ranges:
    """A table of labelled ranges. Ranges of one label and recording that touch are joined."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        grouped = defaultdict(list)
        for label, recording, rows in entries:
            grouped[label, recording].append(rows)
        self._ranges = {key: joined(ranges) for key, ranges in grouped.items()}

    def __iter__(self) -> Iterator[Entry]:
        return ((label, recording, rows) for (label, recording), ranges in self._ranges.items() for rows in ranges)

    def count(self, label: str, recording: str | None, rows: Range) -> int:
        """Counts how many of a recording's `rows` have the label."""
        first, end = rows
        ranges = self._ranges.get((label, recording), [])
        touching = ranges[bisect_right(ranges, first, key=itemgetter(1)) : bisect_left(ranges, end, key=itemgetter(0))]
        return sum(min(stop, end) - max(start, first) for start, stop in touching)

    def touches(self, label: str, recording: str | None, rows: Range) -> bool:
        """Says whether any of a recording's `rows` has the label. If `recording` is None, asks that of the dataset."""
        return self.count(label, recording, rows) > 0 if recording else (label, None) in self._ranges


def joined(ranges: Iterable[Range]) -> list[Range]:
    """Merges the ranges that overlap or touch, and returns the result in order."""
    result: list[Range] = []
    for start, stop in sorted(ranges):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(stop, result[-1][1])
        else:
            result.append((start, stop))
    return result


def as_ranges(positions: Array) -> list[Range]:
    """Turns sorted integers, at least one, into a (start, stop) range for each run of consecutive ones."""
    runs = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs]

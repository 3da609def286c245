"""Which rows of a recording make samples: arithmetic on the index, with no pixel read."""

from typing import NamedTuple

import numpy as np

from playmill.config.settings import Timing
from playmill.formats.reader import EPISODE, HAS_TARGET
from playmill.model.records import Record
from playmill.model.schema import LABEL, NO_CLASS
from playmill.tables.columns import Array, Columns


class Pairs(NamedTuple):
    """For each sample, the row of its newest observation and the row of its target."""

    observed: Array
    acted: Array


class Tally(Record):
    """Enough to judge a recording without opening its index."""

    samples: int
    """Not counting those with no class."""
    without_class: int
    episodes: int
    """Those with a sample."""
    classes: dict[int, int]


def pair(rows: Columns, timing: Timing) -> Pairs:
    if timing == "same":
        observed = np.flatnonzero(rows[HAS_TARGET])
        return Pairs(observed, observed)
    observed = np.flatnonzero(rows[HAS_TARGET][1:] & (rows[EPISODE][1:] == rows[EPISODE][:-1]))
    return Pairs(observed, observed + 1)


def tally(rows: Columns, timing: Timing) -> Tally:
    acted = pair(rows, timing).acted
    labels, counts = np.unique(rows[LABEL][acted] if LABEL in rows else [], return_counts=True)
    classes = dict(zip(labels.tolist(), counts.tolist(), strict=True))
    without_class = classes.pop(NO_CLASS, 0)
    episodes = len(np.unique(rows[EPISODE][acted]))
    return Tally(samples=len(acted) - without_class, without_class=without_class, episodes=episodes, classes=classes)

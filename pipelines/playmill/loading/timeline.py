"""A split's episodes, and its samples in the order of play."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.model.names import (
    EPISODE_ROW,
    INDEX,
    POSITION,
)
from playmill.tables.columns import Array
from playmill.versions.manifest import Manifest, Version
from playmill.versions.tables import read_timeline

_NONE = -1


class Reached(NamedTuple):
    """Each has a row for a sample and a column for an offset."""

    positions: Array
    """Of samples in the split. Its last observations are numbered on from its last sample."""
    is_pad: Array


class Timeline:
    """A stretch is a run of consecutive steps: an episode, or a part of one between gaps."""

    def __init__(self, version: Path, manifest: Manifest, split: str) -> None:
        stored = manifest.splits[split]
        steps, lasts = read_timeline(Version(version, manifest), split)
        self._positions = steps[POSITION].astype(np.min_scalar_type(-stored.samples))
        self._places = np.empty_like(self._positions)
        self._places[self._positions] = np.arange(stored.samples)

        # Not by the column `follows`: that is never true for T.E.D.D.'s rows, which have a copycat all the same.
        ends_episode = np.diff(steps[EPISODE_ROW], append=_NONE) != 0
        self._stops = 1 + np.flatnonzero(ends_episode | (np.diff(steps[INDEX], append=0) != 1))
        self._starts = np.append(0, self._stops[:-1])
        own_lasts = lasts[steps[EPISODE_ROW][self._stops - 1]]
        self._lasts = np.where(ends_episode[self._stops - 1] & (own_lasts != _NONE), stored.samples + own_lasts, _NONE)

    def stretches(self) -> list[tuple[Array, int | None]]:
        """The positions of each one's samples, and of its last observation if it has one."""
        lasts = (None if last == _NONE else last for last in self._lasts.tolist())
        return list(zip(np.split(self._positions.astype(np.int64), self._starts[1:]), lasts, strict=True))

    def reach(self, positions: Array, offsets: Sequence[int], *, is_input: bool = False) -> Reached:
        """The steps at those offsets, or else the nearest in the stretch. Inputs go on to its last observation."""
        places = self._places[positions, None].astype(np.int64)
        stretches = np.searchsorted(self._stops, places, side="right")
        stops, lasts = self._stops[stretches], self._lasts[stretches]
        wanted = places + offsets
        nearest = np.clip(wanted, self._starts[stretches], stops - 1 + ((lasts != _NONE) & is_input))
        found = np.where(nearest == stops, lasts, self._positions[np.minimum(nearest, stops - 1)])
        return Reached(found, nearest != wanted)

"""Finds the samples that come before and after a sample in the order of play."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.model.names import EPISODE_ROW, INDEX, POSITION
from playmill.tables.columns import Array
from playmill.versions.manifest import Manifest, Version
from playmill.versions.tables import read_timeline

_NONE = -1


class Reached(NamedTuple):
    """The steps of some samples' windows, with a row for each sample and a column for each offset."""

    positions: Array
    """Where each step is in the split, whose last observations are numbered on from its last sample."""
    is_pad: Array


class Timeline:
    """A split's samples as stretches of consecutive steps. A stretch is an episode, or a part of one between gaps."""

    def __init__(self, version: Path, manifest: Manifest, split: str) -> None:
        stored = manifest.splits[split]
        steps, lasts = read_timeline(Version(version, manifest), split)
        self._positions = steps[POSITION].astype(np.min_scalar_type(-stored.samples))
        self._places = np.empty_like(self._positions)
        self._places[self._positions] = np.arange(stored.samples)

        # The column `follows` would not do: it is false for T.E.D.D.'s rows, whose order `evaluate` still needs.
        ends_episode = np.diff(steps[EPISODE_ROW], append=_NONE) != 0
        self._stops = 1 + np.flatnonzero(ends_episode | (np.diff(steps[INDEX], append=0) != 1))
        self._starts = np.append(0, self._stops[:-1])
        own_lasts = lasts[steps[EPISODE_ROW][self._stops - 1]]
        self._lasts = np.where(ends_episode[self._stops - 1] & (own_lasts != _NONE), stored.samples + own_lasts, _NONE)

    def stretches(self) -> list[tuple[Array, int | None]]:
        """Returns each stretch as the positions of its samples, and that of its last observation if it has one."""
        lasts = (None if last == _NONE else last for last in self._lasts.tolist())
        return list(zip(np.split(self._positions.astype(np.int64), self._starts[1:]), lasts, strict=True))

    def reach(self, positions: Array, offsets: Sequence[int], *, is_input: bool = False) -> Reached:
        """Finds the steps at those offsets, or the nearest in the stretch. An input also reaches a last observation."""
        places = self._places[positions, None].astype(np.int64)
        stretches = np.searchsorted(self._stops, places, side="right")
        stops, lasts = self._stops[stretches], self._lasts[stretches]
        wanted = places + offsets
        nearest = np.clip(wanted, self._starts[stretches], stops - 1 + ((lasts != _NONE) & is_input))
        found = np.where(nearest == stops, lasts, self._positions[np.minimum(nearest, stops - 1)])
        return Reached(found, nearest != wanted)

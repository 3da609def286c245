"""Lays episodes beside earlier ones that may since have been trimmed, extended or altered.

The two are lined up by their *landmarks*: short runs of steps that both hold, and that are rare everywhere else.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from playmill.steps.index import StepIndex
from playmill.tables.columns import Array, mask_at

_MOST_OCCURRENCES = 16
_LANDMARK_WIDTHS = (2, 32)  # In a game with few states, only a long run of steps is rare.


class Alignment(NamedTuple):
    """How the rows of a new episode line up with the steps of an old one."""

    first: int
    """The first row of the new episode that lines up with a step of the old one."""
    sources: Array
    """The position in the old episode that each new row lines up with, from the row `first` on."""
    agreed: Array
    """The positions of the old steps that the new episode still has."""
    differing: Array
    """The positions of the old steps that line up only with a different step in the new episode."""
    reach: int
    """One past the last row of the new episode that equals its old step."""


def align(
    olds: Sequence[Array], news: Sequence[Array], guesses: Mapping[tuple[int, int], int]
) -> Iterator[tuple[int, int, Alignment]]:
    """Yields (index in `olds`, index in `news`, alignment) for each pair of episodes that share a rare run of steps.

    Episodes are arrays of step hashes. `guesses` has more pairs of indices to yield, each with the old position at
    which the new episode may start. The work is nearly linear in the number of steps.
    """
    landmarks = dict(_find_landmarks(olds, StepIndex.of(news)))
    for pair, position in guesses.items():
        landmarks.setdefault(pair, np.array([[position], [0]]))
    for (old, new), (old_positions, new_positions) in landmarks.items():
        yield old, new, _lay_beside(olds[old], news[new], old_positions, new_positions)


def _find_landmarks(olds: Sequence[Array], news: StepIndex) -> Iterator[tuple[tuple[int, int], Array]]:
    """Yields each (old, new) pair of episode numbers that share rare runs of steps, with where those runs start.

    The array has two rows: the positions in the old episode, and those in the new.
    """
    found, sought = [np.zeros((4, 0), np.int64)], np.arange(len(olds))
    for width in _LANDMARK_WIDTHS:
        if not len(sought):
            break
        old_runs = StepIndex.of([olds[number] for number in sought.tolist()]).runs(width)
        _, rare_places = _rare_hits(old_runs, np.unique(old_runs.keys), width)
        which, new_places = _rare_hits(news.runs(width), old_runs.keys[rare_places], width)
        old, new = old_runs.sequence_at(rare_places[which]), news.sequence_at(new_places)
        found.append(
            np.stack([sought[old], new, rare_places[which] - old_runs.starts[old], new_places - news.starts[new]])
        )
        # Longer landmarks are tried for each old episode that has found a place for under half of its steps.
        placed = np.bincount(old[np.diff(which, prepend=-1) != 0], minlength=len(sought))
        sought = sought[2 * placed < old_runs.lengths]
    table = np.concatenate(found, axis=1)
    table = table[:, np.lexsort(table[[3, 1, 0]])]
    for part in np.split(table, np.flatnonzero(np.diff(table[:2], prepend=-1).any(axis=0)), axis=1)[1:]:
        yield (int(part[0, 0]), int(part[1, 0])), part[2:]


def _rare_hits(runs: StepIndex, wanted: Array, width: int) -> tuple[Array, Array]:
    """Looks up the `wanted` hashes of runs of `width` steps, and returns each hit's index in `wanted` and in `runs`.

    It keeps only the hits of rare runs that lie within one episode, and occur only once in that episode.
    """
    hits = runs.locate(wanted)
    which, places = hits.pairs(np.flatnonzero(hits.counts <= _MOST_OCCURRENCES))
    episodes = runs.sequence_at(places)
    twice = np.flatnonzero((np.diff(which) == 0) & (np.diff(episodes) == 0))
    is_landmark = ~mask_at(len(which), np.append(twice, twice + 1)) & (places + width <= runs.starts[episodes + 1])
    return which[is_landmark], places[is_landmark]


def _lay_beside(old: Array, new: Array, old_positions: Array, new_positions: Array) -> Alignment:
    """Aligns two episodes' step hashes, given the positions in each at which they are known to match.

    It tries the commonest offset for the whole episode. If a step then differs, each row takes a nearby match's offset.
    """
    shifts = new_positions - old_positions
    values, counts = np.unique(shifts, return_counts=True)
    shift = int(values[counts.argmax()])
    rows = np.arange(max(shift, 0), min(shift + len(old), len(new)))
    sources = rows - shift
    if (old[sources] != new[rows]).any():
        rows = np.arange(max(shifts[0], 0), min(shifts[-1] + len(old), len(new)))
        after = np.searchsorted(new_positions, rows, "right")
        by_last = (rows - shifts.take(after - 1, mode="clip")).clip(0, len(old) - 1)
        by_next = (rows - shifts.take(after, mode="clip")).clip(0, len(old) - 1)
        sources = np.where((old[by_last] != new[rows]) & (old[by_next] == new[rows]), by_next, by_last)
    agrees = old[sources] == new[rows]
    agreed = np.unique(sources[agrees])
    reach = int(rows[agrees].max(initial=-1)) + 1
    return Alignment(int(rows[0]), sources, agreed, np.setdiff1d(sources[~agrees], agreed), reach)

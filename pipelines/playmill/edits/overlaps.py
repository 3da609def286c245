"""Lays an episode beside the steps that an earlier one had, and judges whether the two are the same play."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from playmill.edits.ranges import Range
from playmill.edits.recordings import LONGEST_OPENING
from playmill.tables.columns import Array, mask_at, numbered, starts_of
from playmill.tables.hashing import scramble
from playmill.tables.sorting import perhaps_among

TELLING_START = 32
"""Fewer first steps than this may be a fixed opening, even if no other episode shows it."""

_FEWEST_STEPS = 8  # Fewer can end one episode and start another by chance.
_MOST_OCCURRENCES = 16
_WIDTHS = (2, 32)  # In a game with few states, only a long run of steps is rare.


class Landmarks(NamedTuple):
    """Where the same rare steps lie in the old steps and in the new."""

    old: Array
    new: Array


SAME_START = Landmarks(np.zeros(1, np.int64), np.zeros(1, np.int64))


class Overlap(NamedTuple):
    first: int
    """The first row of the new episode that lies beside the old steps."""
    sources: Array
    """For that row and those after it, the position in the old steps."""
    agreed: Array
    """The positions in the old steps that the new episode still has."""
    differing: Array
    """The positions in the old steps where it has other steps."""
    reach: int
    """The row of the new episode after the last that agrees."""


def find_landmarks(olds: Sequence[Array], news: Sequence[Array]) -> Iterator[tuple[int, int, Landmarks]]:
    """Yields the numbers of each old and new episode that share rare steps. The work is near linear in the steps."""
    found, sought = [np.zeros((4, 0), np.int64)], np.arange(len(olds))
    for width in _WIDTHS:
        if not (len(sought) and news):
            break
        keys, owners, positions = _rare_runs([olds[number] for number in sought.tolist()], width)
        new_keys, new_owners, new_positions = _rare_runs(news, width, among=keys)
        first, end = (np.searchsorted(new_keys, keys, side) for side in ("left", "right"))
        old, nth = numbered(end - first)
        new = first[old] + nth
        found.append(np.stack([sought[owners[old]], new_owners[new], positions[old], new_positions[new]]))
        placed = np.bincount(owners[end > first], minlength=len(sought))
        sought = sought[2 * placed < [len(olds[number]) for number in sought.tolist()]]
    table = np.concatenate(found, axis=1)
    table = table[:, np.lexsort(table[[3, 1, 0]])]
    for pair in np.split(table, np.flatnonzero(np.diff(table[:2], prepend=-1).any(axis=0)), axis=1)[1:]:
        yield int(pair[0, 0]), int(pair[1, 0]), Landmarks(pair[2], pair[3])


def lay_beside(old: Array, new: Array, landmarks: Landmarks) -> Overlap:
    """Tries one shift for the whole episode. If rows were taken out or put in, each goes by a landmark beside it."""
    shifts = landmarks.new - landmarks.old
    values, counts = np.unique(shifts, return_counts=True)
    shift = int(values[counts.argmax()])
    rows = np.arange(max(shift, 0), min(shift + len(old), len(new)))
    sources = rows - shift
    if (old[sources] != new[rows]).any():
        rows = np.arange(max(shifts[0], 0), min(shifts[-1] + len(old), len(new)))
        after = np.searchsorted(landmarks.new, rows, "right")
        by_last, by_next = (
            (rows - shifts.take(each, mode="clip")).clip(0, len(old) - 1) for each in (after - 1, after)
        )
        sources = np.where((old[by_last] != new[rows]) & (old[by_next] == new[rows]), by_next, by_last)
    agrees = old[sources] == new[rows]
    agreed = np.unique(sources[agrees])
    reach = int(rows[agrees].max(initial=-1)) + 1
    return Overlap(int(rows[0]), sources, agreed, np.setdiff1d(sources[~agrees], agreed), reach)


def is_same_play(overlap: Overlap, lengths: tuple[int, int], openings: tuple[int, int], *, in_own_file: bool) -> bool:
    """Judges an overlap by the lengths and the fixed openings of the old steps and the new.

    `in_own_file` says that the new episode is in the old one's recording, where less evidence will do.
    """
    agreed, differing = overlap.agreed, overlap.differing
    if len(agreed) >= LONGEST_OPENING:
        return True
    if len(differing):  # Episodes that open alike part ways for good, while an altered one agrees again.
        return in_own_file and bool((agreed > differing[0]).sum() >= max(len(differing), _FEWEST_STEPS))
    if len(agreed) == max(lengths):
        return True
    if agreed[-1] < openings[0] or overlap.reach <= openings[1]:
        return False
    is_only_a_start = overlap.first == agreed[0] == 0 and not in_own_file
    return len(agreed) >= (TELLING_START if is_only_a_start else min(_FEWEST_STEPS, *lengths))


def keeps_edited_steps(
    overlap: Overlap, lengths: tuple[int, int], openings: tuple[int, int], edited: Sequence[Range]
) -> bool:
    """Whether an episode that differs from the old steps still has a telling run of them, where they were edited.

    A run is telling if it goes on past the game's opening for longer than chance would have it. Such an episode may
    have been rewritten in part, or be another play. Steps cannot decide, and to serve a cut row is the worse error.
    """
    starts_alike = overlap.first == overlap.sources[0] == 0
    needed = min(_FEWEST_STEPS, (max(lengths) + 1) // 2) if starts_alike else TELLING_START
    if len(overlap.agreed) < needed or overlap.reach < openings[1] + needed:
        return False
    runs = [(first, end) for first, end in runs_of(overlap.agreed) if end - max(first, openings[0]) >= needed]
    if not edited or len(overlap.differing) < _FEWEST_STEPS:
        return bool(runs)
    return any(start < end and first < stop for first, end in runs for start, stop in edited)


def runs_of(positions: Array) -> list[Range]:
    """Returns sorted positions, of which there is at least one, as ranges."""
    runs = np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs]


def _rare_runs(episodes: Sequence[Array], width: int, among: Array | None = None) -> tuple[Array, Array, Array]:
    """Returns the sorted hashes of rare runs of `width` steps, with each one's episode and its position there."""
    keys, starts = np.concatenate(episodes), starts_of([len(each) for each in episodes])
    for doubling in range(width.bit_length() - 1):
        keys = scramble(keys[: -(1 << doubling)]) ^ keys[1 << doubling :]
    places = np.arange(len(keys)) if among is None else perhaps_among(keys, among, threads=1)
    places = places[np.argsort(keys[places], kind="stable")]
    keys, owners = keys[places], np.searchsorted(starts, places, "right") - 1
    occurrences = np.searchsorted(keys, keys, "right") - np.searchsorted(keys, keys, "left")
    twice = np.flatnonzero((keys[1:] == keys[:-1]) & (owners[1:] == owners[:-1]))
    is_rare = (occurrences <= _MOST_OCCURRENCES) & ~mask_at(len(keys), np.append(twice, twice + 1))
    is_rare &= places + width <= starts[owners + 1]
    return keys[is_rare], owners[is_rare], (places - starts[owners])[is_rare]

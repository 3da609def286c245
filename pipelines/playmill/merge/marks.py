"""Recognises a grown or trimmed episode by its marks, which are short hashes of a few evenly spaced steps.

The ledger has a hash of every step, which is too much for a file in Git. Marks stand in for it there.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from playmill.merge.episodes import FEW, MOST_OCCURRENCES, EpisodeSteps
from playmill.tables.columns import Array, mask_at, numbered, starts_of
from playmill.tables.sorting import perhaps_among

_MOST_MARKS = 16
_MARK = np.dtype("<u4")
_DROPPED_BITS = np.uint64(32)
_ENOUGH_COMMON_MARKS = 4
_EPISODES_AT_ONCE = 64


class _Marked(NamedTuple):
    """Each array has a row for each marked episode, and a column for each mark. A short episode repeats some."""

    positions: Array
    values: Array
    is_rare: Array
    """Whether so few different episodes hold that step that it identifies them."""


def marks_of(steps: EpisodeSteps, chosen: Array) -> list[bytes]:
    """Returns the marks of the episodes at those positions. A short episode has one for each step."""
    lengths, starts = steps.lengths[chosen], starts_of(steps.lengths)[chosen]
    positions = np.where(lengths[:, None] < _MOST_MARKS, np.arange(_MOST_MARKS), _positions(lengths))
    values = _shortened(steps.hashes[starts[:, None] + np.minimum(positions, lengths[:, None] - 1)])
    return [row[:length].tobytes() for row, length in zip(values, lengths.tolist(), strict=True)]


def find_marked(marks: Sequence[bytes], lengths: Array, steps: EpisodeSteps, family: Array, threads: int) -> Array:
    """Returns pairs of a marked episode and an episode of `steps` that are the same play, as far as the marks show.

    The two are laid side by side at each step that equals a mark, and every mark that both then cover must agree.
    `family` has the family of each episode of `steps`.
    """
    positions, starts = _positions(lengths), starts_of(steps.lengths)
    columns = np.where(lengths[:, None] < _MOST_MARKS, positions, np.arange(_MOST_MARKS))
    values = np.frombuffer(b"".join(marks), _MARK)[starts_of(np.minimum(lengths, _MOST_MARKS))[:-1, None] + columns]

    places = perhaps_among(steps.hashes, values.ravel().astype(np.uint64) << _DROPPED_BITS, threads)
    places = places[np.argsort(steps.hashes[places])]
    found, holders = _shortened(steps.hashes[places]), np.searchsorted(starts, places, side="right") - 1
    is_rare = (_holder_counts(values, found, family[holders]) <= FEW) & (
        _holder_counts(values, values.ravel(), np.arange(len(values)).repeat(_MOST_MARKS)) <= FEW
    )
    marked = _Marked(positions, values, is_rare)
    found_at, found_to = (np.searchsorted(found, values, side) for side in ("left", "right"))
    occurrences = np.where(found_to - found_at <= MOST_OCCURRENCES, found_to - found_at, 0)

    matches = []
    for first in range(0, len(values), _EPISODES_AT_ONCE):
        hits, nth = numbered(occurrences[first : first + _EPISODES_AT_ONCE].ravel())
        rows, columns = first + hits // _MOST_MARKS, hits % _MOST_MARKS
        equal = found_at[rows, columns] + nth
        offsets = places[equal] - positions[rows, columns]
        matches.append(_agreeing(marked, steps.hashes, starts, rows, holders[equal], offsets))
    rows, episodes, lies_within = np.unique(np.concatenate(matches), axis=0).T

    # A marked episode that many different ones hold or overlap is the game's own, such as an aborted opening.
    reaches_beyond = lies_within == 0
    is_the_games = _holder_counts(rows, rows[reaches_beyond], family[episodes[reaches_beyond]]) > FEW
    # The store that had the whole episode has already judged whatever lies within a part of it.
    is_a_part = mask_at(len(family), episodes[~reaches_beyond])[episodes]
    return np.column_stack([rows, episodes]).compress(~(reaches_beyond & (is_the_games | is_a_part)), axis=0)


def _agreeing(marked: _Marked, hashes: Array, starts: Array, rows: Array, episodes: Array, offsets: Array) -> Array:
    """Tries each marked episode against an episode of `hashes`, with its first step laid at that offset in them.

    Returns a row for each match: the marked episode, the other one, and whether the other lies within the marked one.
    """
    first, last = starts[episodes, None], starts[episodes + 1, None] - 1
    places, values = offsets[:, None] + marked.positions[rows], marked.values[rows]
    is_covered = (places >= first) & (places <= last)
    agrees = (~is_covered | (_shortened(hashes[places.clip(first, last)]) == values)).all(axis=1)
    lies_within = (places[:, 0] <= first[:, 0]) & (places[:, -1] >= last[:, 0])

    # One step, or a few of a game with few states, can be shared by chance.
    covered = np.sort(np.where(is_covered, values.astype(np.int64), -1), axis=1)
    different = np.count_nonzero(np.diff(covered, axis=1, prepend=-1), axis=1)
    is_telling = (is_covered & marked.is_rare[rows]).any(axis=1) | (different >= _ENOUGH_COMMON_MARKS)
    is_nested = lies_within | is_covered.all(axis=1)
    is_match = agrees & is_telling & (is_nested | (different > 1))
    return np.column_stack([rows, episodes, lies_within]).compress(is_match, axis=0)


def _holder_counts(wanted: Array, values: Array, holders: Array) -> Array:
    """Counts the different holders of each wanted value. `holders` has the holder of each of `values`."""
    held = np.unique(values.astype(np.uint64) << _DROPPED_BITS | holders.astype(np.uint64)) >> _DROPPED_BITS
    wanted = wanted.astype(np.uint64)
    return np.asarray(np.searchsorted(held, wanted, "right") - np.searchsorted(held, wanted, "left"))


def _positions(lengths: Array) -> Array:
    return np.asarray((lengths[:, None] - 1) * np.arange(_MOST_MARKS) // (_MOST_MARKS - 1))


def _shortened(hashes: Array) -> Array:
    return (hashes >> _DROPPED_BITS).astype(_MARK)

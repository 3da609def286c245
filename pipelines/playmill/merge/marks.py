"""Recognises a grown or trimmed episode by its marks, which are short hashes of a few evenly spaced steps.

The ledger has a hash of every step, which is too much for a file in Git. Marks stand in for it there.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from playmill.merge.kinship import FEW, MOST_OCCURRENCES
from playmill.steps.index import StepIndex
from playmill.tables.columns import Array, mask_at, starts_of

_MOST_MARKS = 16
_MARK = np.dtype("<u4")
_MARK_BITS = 32
_DROPPED_BITS = np.uint64(64 - _MARK_BITS)
_ENOUGH_COMMON_MARKS = 4
_MARKS_AT_ONCE = 1024


class _Marked(NamedTuple):
    """The marks of some episodes, with a row for each episode and a column for each mark. A short one repeats some."""

    positions: Array
    values: Array
    is_rare: Array
    """Whether so few different episodes hold that step that it identifies them."""


def marks_of(index: StepIndex, chosen: Array) -> list[bytes]:
    """Returns the marks of the chosen episodes of an index. A short episode has one for each step."""
    lengths, starts = index.lengths[chosen], index.starts[chosen]
    positions = np.where(lengths[:, None] < _MOST_MARKS, np.arange(_MOST_MARKS), _positions(lengths))
    values = _shortened(index.keys[starts[:, None] + np.minimum(positions, lengths[:, None] - 1)])
    return [row[:length].tobytes() for row, length in zip(values, lengths.tolist(), strict=True)]


def find_marked(marks: Sequence[bytes], lengths: Array, index: StepIndex, family: Array) -> Array:
    """Returns pairs of a marked episode and an episode of the index that are the same play, as far as the marks show.

    The two are laid side by side at each step that equals a mark, and every mark that both then cover must agree.
    `family` has the family of each episode of the index.
    """
    positions = _positions(lengths)
    columns = np.where(lengths[:, None] < _MOST_MARKS, positions, np.arange(_MOST_MARKS))
    values = np.frombuffer(b"".join(marks), _MARK)[starts_of(np.minimum(lengths, _MOST_MARKS))[:-1, None] + columns]

    wanted = values.ravel()
    hits = index.locate(wanted, _MARK_BITS)
    here = _holder_counts(values, _shortened(index.keys[hits.places]), family[index.sequence_at(hits.places)])
    elsewhere = _holder_counts(values, wanted, np.arange(len(values)).repeat(_MOST_MARKS))
    marked = _Marked(positions, values, (here <= FEW) & (elsewhere <= FEW))

    matches, telling = [], np.flatnonzero(hits.counts <= MOST_OCCURRENCES)
    for some in np.split(telling, range(_MARKS_AT_ONCE, len(telling), _MARKS_AT_ONCE)):
        which, places = hits.pairs(some)
        offsets = places - positions.ravel()[which]
        matches.append(_agreeing(marked, index, which // _MOST_MARKS, index.sequence_at(places), offsets))
    rows, episodes, lies_within = np.unique(np.concatenate(matches), axis=0).T

    # A marked episode that many different ones hold or overlap is the game's own, such as an aborted opening.
    reaches_beyond = lies_within == 0
    is_the_games = _holder_counts(rows, rows[reaches_beyond], family[episodes[reaches_beyond]]) > FEW
    # The store that had the whole episode has already judged whatever lies within a part of it.
    is_a_part = mask_at(len(family), episodes[~reaches_beyond])[episodes]
    return np.column_stack([rows, episodes]).compress(~(reaches_beyond & (is_the_games | is_a_part)), axis=0)


def _agreeing(marked: _Marked, index: StepIndex, rows: Array, episodes: Array, offsets: Array) -> Array:
    """Tries each marked episode against an episode of the index, with its first step laid at the place in `offsets`.

    Returns a row for each match: the marked episode, the other one, and whether the other lies within the marked one.
    """
    first, last = index.starts[episodes, None], index.starts[episodes + 1, None] - 1
    places, values = offsets[:, None] + marked.positions[rows], marked.values[rows]
    is_covered = (places >= first) & (places <= last)
    agrees = (~is_covered | (_shortened(index.keys[places.clip(first, last)]) == values)).all(axis=1)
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
    """Returns the steps at which episodes of these lengths are marked, from their first to their last."""
    return np.asarray((lengths[:, None] - 1) * np.arange(_MOST_MARKS) // (_MOST_MARKS - 1))


def _shortened(hashes: Array) -> Array:
    return (hashes >> _DROPPED_BITS).astype(_MARK)

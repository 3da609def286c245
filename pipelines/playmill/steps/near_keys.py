"""Gives the step index its second key, which similar steps share, and finds the episodes that may be near copies.

A step's *near keys* are made by rounding its signature. Noise changes some of them, and different steps share some by
chance, so a hit is only an *anchor*: a place from which `near_alignment` compares two episodes step by step.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from playmill.steps.index import StepIndex
from playmill.steps.signatures import PICTURES, Signatures, mixture
from playmill.tables.columns import Array, map_blocks, numbered, pieces
from playmill.tables.hashing import scramble

_PICTURE_CELLS = (8.0, 0.125)  # The fine one is for games whose runs all look alike.
_STATE_CELL_IN_SLACKS = 8
_FEWEST_MOTION_BITS, _MOST_MOTION_BITS = 24, 32
_STEPS_FOR_FEWEST_BITS = 1 << 21
_PROBE_SPAN = 6
_SPANS = (2, 3, 4, 5, 6, 7, 9, 10, 12, 18)  # What six steps become at other rates.
_LEAST_MOTION = 0.4
_ACTION_ROWS = np.arange(0, 32, 2)
_FARTHEST_PICTURES = 12.0
_CLOSE_SHARE = 0.7  # Of the farthest. Keys that are equal by chance lie near that limit, and those of a copy do not.
_PROBES, _ROWS_A_FURTHER_PROBE = 64, 8
_MOST_OCCURRENCES = 24
_FEWEST_ANCHORS = 3
_MOST_PARTNERS = 6
_CACHED_ROWS = 1 << 14
_NO_KEY = np.uint64(0)

_KeysAt = Callable[[Signatures, Array], Array]
"""Takes some signatures and positions among their rows, and returns a key for each position."""


class Candidate(NamedTuple):
    """Two episodes that may be near copies, with the rows in each at which their keys are equal."""

    known: int
    new: int
    known_rows: Array
    new_rows: Array


def candidates(
    known: Signatures, new: Signatures, may_pair: Callable[[Array, Array], Array], threads: int
) -> Iterator[Candidate]:
    """Yields, for each episode of `known` and of `new`, the few of the other with which it shares the most rare keys.

    `may_pair` is given numbers of episodes in the two, and says which of those pairs to consider. Only some steps of
    `known`, its *probes*, are looked up, and each in a bounded number of places. So the work is linear.
    """
    probes, found = _probes(known), [np.zeros((4, 0), np.int64)]
    for probe_keys, lookups in _keys_to_compare(known, new):
        wanted = _keys(probe_keys, known, probes, threads)
        order = np.argsort(wanted)  # Looking keys up in order is several times quicker.
        order = order[wanted[order] != _NO_KEY]
        _, counts = np.unique(wanted[order], return_counts=True)
        order = order[(counts <= _MOST_OCCURRENCES).repeat(counts)]
        for keys_at in lookups:
            index = StepIndex(_keys(keys_at, new, np.arange(len(new.rows)), threads), new.starts, threads)
            found += _anchors(known, new, index, probes[order], wanted[order], may_pair)
    here, there, counts, is_close = np.concatenate(found, axis=1)
    episodes, others = _episode_at(known, here), _episode_at(new, there)
    order = np.lexsort((-there, here, others, episodes))
    here, there, episodes, others = (each[order] for each in (here, there, episodes, others))

    firsts = np.flatnonzero(np.diff(episodes * len(new) + others, prepend=-1))
    is_another_probe = np.diff(here, prepend=-1) != 0
    is_another_probe[firsts] = True
    if not len(firsts):
        return
    has_enough = np.add.reduceat(is_another_probe, firsts, dtype=np.int64) >= _FEWEST_ANCHORS
    enough = np.flatnonzero(has_enough & (np.add.reduceat(is_close[order], firsts) > 0))
    votes = np.add.reduceat(1 / counts[order], firsts)[enough]
    is_chosen = _is_among_best(episodes[firsts[enough]], votes) | _is_among_best(others[firsts[enough]], votes)
    stops = np.append(firsts[1:], len(here))
    for start, stop in zip(firsts[enough[is_chosen]].tolist(), stops[enough[is_chosen]].tolist(), strict=True):
        one, other = int(episodes[start]), int(others[start])
        yield Candidate(one, other, here[start:stop] - known.starts[one], there[start:stop] - new.starts[other])


def cell_keys(signatures: Array, cell: float) -> Array:
    """Returns a key for each signature, which is the same for all that lie in one cell of a grid of this width."""
    # Each number has its own offset, so that zero and other round values lie on no edge.
    offsets = 0.25 + 0.5 * (np.arange(1, signatures.shape[1] + 1, dtype=np.float32) * np.float32(0.618) % 1)
    cells = np.floor(signatures.astype(np.float32) / np.float32(cell) + offsets).astype(np.int64).view(np.uint64)
    return scramble(cells @ scramble(np.arange(signatures.shape[1], dtype=np.uint64)))


def _keys_to_compare(known: Signatures, new: Signatures) -> Iterator[tuple[_KeysAt, list[_KeysAt]]]:
    """Yields each way to make the probes' keys, with the ways to make the keys among which those are looked up."""
    if known.kind == PICTURES:
        cells = list(_PICTURE_CELLS)
        yield _action_keys, [_action_keys]
        # A further bit for each doubling of the steps keeps the chance hits for each probe from growing with them.
        bits = min(_FEWEST_MOTION_BITS + (len(new.rows) // _STEPS_FOR_FEWEST_BITS).bit_length(), _MOST_MOTION_BITS)
        motion_keys = partial(_motion_keys, bits=bits)
        yield partial(motion_keys, span=_PROBE_SPAN), [partial(motion_keys, span=span) for span in _SPANS]
    else:
        cells = (_STATE_CELL_IN_SLACKS * np.unique(np.append(known.slack, new.slack))).tolist()
    for cell in cells:
        keys_at = partial(_place_keys, cell=cell)
        yield keys_at, [keys_at]


def _place_keys(signatures: Signatures, at: Array, cell: float) -> Array:
    return cell_keys(signatures.seen_at(at), cell)


def _motion_keys(signatures: Signatures, at: Array, span: int, bits: int) -> Array:
    """Returns keys for the direction in which the picture moves over the next `span` steps, and for how far.

    A codec's tint or a blurred background cancels out in these, which matters where only a few sprites move.
    """
    moves = signatures.seen_at(at + span) - signatures.seen_at(at)
    signs = np.zeros((len(at), _MOST_MOTION_BITS), bool)
    np.greater(moves @ mixture(moves.shape[1], bits), 0, out=signs[:, :bits])
    squares = np.einsum("ij,ij->i", moves, moves) / moves.shape[1]
    sizes = (np.frexp(squares)[1] >> 1).astype(np.uint64) << np.uint64(32)
    return np.where(squares < _LEAST_MOTION**2, _NO_KEY, scramble(sizes | np.packbits(signs).view(np.uint32)))


def _action_keys(signatures: Signatures, at: Array) -> Array:
    """Returns keys for what the player does next, which find a copy with the same log however noisy its pictures."""
    actions = signatures.rows[:, -1].view(np.uint16)[(at[:, None] + _ACTION_ROWS).clip(max=len(signatures.rows) - 1)]
    keys = scramble(actions.astype(np.uint64) @ scramble(_ACTION_ROWS.astype(np.uint64)))
    return np.where(np.count_nonzero(np.diff(actions, axis=1), axis=1) > 1, keys, _NO_KEY)


def _keys(keys_at: _KeysAt, signatures: Signatures, at: Array, threads: int) -> Array:
    blocks = map_blocks(lambda piece: keys_at(signatures, at[piece]), pieces(len(at), _CACHED_ROWS), len(at), threads)
    return np.concatenate([np.zeros(0, np.uint64), *blocks])


def _probes(signatures: Signatures) -> Array:
    """Returns the rows to look up: all those of a short episode, and about an eighth of a long one's.

    They are unevenly spaced, since a copy at another rate might lack every one of an even row of them.
    """
    lengths = np.diff(signatures.starts)
    counts = np.minimum(lengths, _PROBES + lengths // _ROWS_A_FURTHER_PROBE)
    episodes, numbers = numbered(counts)
    jitter = (scramble(numbers.astype(np.uint64)) % lengths[episodes].astype(np.uint64)).astype(np.int64)
    jitter *= counts[episodes] < lengths[episodes]
    return np.asarray(signatures.starts[episodes] + (numbers * lengths[episodes] + jitter) // counts[episodes])


def _anchors(
    known: Signatures,
    new: Signatures,
    index: StepIndex,
    probes: Array,
    wanted: Array,
    may_pair: Callable[[Array, Array], Array],
) -> Iterator[Array]:
    """Yields tables of the hits of rare keys, in four rows.

    The rows have the probe, the place in `new`, the key's count, and whether the two steps look much alike.
    """
    hits = index.locate(wanted)
    rare = np.flatnonzero((hits.counts > 0) & (hits.counts <= _MOST_OCCURRENCES))
    for start, stop in pairwise([*range(0, len(rare), 1 << 14), len(rare)]):
        which, places = hits.pairs(rare[start:stop])
        episodes, others = _episode_at(known, probes[which]), index.sequence_at(places)
        allowed = np.flatnonzero(may_pair(episodes, others))
        which, places, episodes, others = (each[allowed] for each in (which, places, episodes, others))
        gaps = known.seen_at(probes[which]) - new.seen_at(places)
        farthest = (
            _FARTHEST_PICTURES if known.kind == PICTURES else np.maximum(known.slack[episodes], new.slack[others])
        )
        shares = np.sqrt(np.einsum("ij,ij->i", gaps, gaps) / gaps.shape[1]) / farthest
        yield np.stack([probes[which], places, hits.counts[which], shares <= _CLOSE_SHARE])[:, shares <= 1]


def _episode_at(signatures: Signatures, rows: Array) -> Array:
    return np.asarray(np.searchsorted(signatures.starts, rows, side="right") - 1)


def _is_among_best(groups: Array, votes: Array) -> Array:
    """Says which items are among the `_MOST_PARTNERS` of their group that have the most votes."""
    order = np.lexsort((-votes, groups))
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks < _MOST_PARTNERS

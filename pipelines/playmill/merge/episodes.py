"""Knows an episode by its steps, and finds those that are the same play: grown, trimmed, or both.

Two episodes are the same play if, laid side by side, they agree wherever both have steps. Those of a deterministic
game that only open alike part ways while both go on, so they are not.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xxhash

from playmill.model.names import EPISODE_ROW, HAS_TARGET, STEP_HASH
from playmill.tables.columns import Array, Columns, mask_at, numbered, starts_of
from playmill.tables.sorting import perhaps_among

FEW = 3
"""A stretch that more different episodes than this share belongs to the game, and identifies none of them."""

MOST_OCCURRENCES = 256  # A commoner step would pair every episode with every other.
_RARE_OCCURRENCES = 16
_LONG_OVERLAP = 20
_SPOT_CHECKS = 8
_PROBES_AT_ONCE = 4096


class EpisodeSteps(NamedTuple):
    hashes: Array
    """Of each step that has an action, episode after episode."""
    lengths: Array
    ids: Array

    @classmethod
    def of(cls, rows: Columns) -> "EpisodeSteps":
        """From consecutive rows whose `EPISODE_ROW` counts up."""
        acted, numbers = rows[HAS_TARGET], rows[EPISODE_ROW] - rows[EPISODE_ROW][0]
        hashes = rows[STEP_HASH] if acted.all() else rows[STEP_HASH][acted]
        lengths = np.diff(np.searchsorted(numbers[acted], np.arange(numbers[-1] + 2)))
        ids = [
            xxhash.xxh3_64_intdigest(hashes[start:stop].data) >> 1
            for start, stop in pairwise(starts_of(lengths).tolist())
        ]
        return cls(hashes, lengths, np.array(ids, np.int64))

    @classmethod
    def joined(cls, parts: Sequence["EpisodeSteps"]) -> "EpisodeSteps":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    def chosen(self, mask: Array) -> "EpisodeSteps":
        return (
            self
            if mask.all()
            else EpisodeSteps(self.hashes[mask.repeat(self.lengths)], self.lengths[mask], self.ids[mask])
        )


class Relatives(NamedTuple):
    """Pairs of episodes, each an (n, 2) array."""

    nested: Array
    """The first lies wholly within the second."""
    chained: Array
    """The second starts within the first, and goes on past its end."""
    alike: Array
    """The second holds the first's last step and its first or middle one, all rare. It may be an edited copy."""


def find_relatives(steps: EpisodeSteps, threads: int) -> Relatives:
    """The episodes all differ. An overlap holds the first or last step of one of the two, so few steps are sought."""
    hashes, starts = steps.hashes, starts_of(steps.lengths)
    first, length = starts[:-1][steps.lengths > 0], steps.lengths[steps.lengths > 0]
    probes = np.concatenate([first, first + length // 2, first + length - 1])
    places = perhaps_among(hashes, hashes[probes], threads)
    places = places[np.argsort(hashes[places])]
    found_at, found_to = (np.searchsorted(hashes[places], hashes[probes], side) for side in ("left", "right"))
    occurrences = found_to - found_at
    telling = np.flatnonzero((occurrences > 1) & (occurrences <= MOST_OCCURRENCES))

    overlaps, hits = [np.zeros((0, 4), np.int64)], [np.zeros((0, 2), np.int64)]
    for some in np.split(telling, range(_PROBES_AT_ONCE, len(telling), _PROBES_AT_ONCE)):
        which, nth = numbered(occurrences[some])
        is_rare = occurrences[some][which] <= _RARE_OCCURRENCES
        equal_steps = places[found_at[some][which] + nth]
        overlaps.append(_agreeing(hashes, starts, probes[some][which], equal_steps, is_rare))
        hits.append(np.stack([probes[some][which], equal_steps], axis=1)[is_rare])
    here, there, count, is_rare = np.unique(np.concatenate(overlaps), axis=0).T
    stretches = [(hashes[a : a + n], hashes[b : b + n]) for a, b, n in np.stack([here, there, count], 1).tolist()]
    agrees = np.array([(one == other).all() for one, other in stretches], bool)
    moves = np.array([(one != one[0]).any() for one, _ in stretches], bool)

    pairs = np.searchsorted(starts, np.stack([here, there], axis=1), side="right") - 1
    is_whole = steps.lengths[pairs] == count[:, None]
    nested = np.concatenate([pairs[agrees & is_whole[:, 0]], pairs[agrees & is_whole[:, 1], ::-1]])
    # One step over and over, or a few of a game with few states, can end one episode and start another by chance.
    is_chain = agrees & moves & ~is_whole.any(axis=1) & ((is_rare > 0) | (count >= _LONG_OVERLAP))
    chained = np.where((here == starts[pairs[:, 0]])[:, None], pairs[:, ::-1], pairs)[is_chain]
    return Relatives(np.unique(nested, axis=0), np.unique(chained, axis=0), _alike(starts, np.concatenate(hits)))


def families(count: int, links: Array) -> Array:
    """For each episode, the lowest one that the links join it to."""
    labels = np.arange(count)
    while (labels[links[:, 0]] != labels[links[:, 1]]).any():
        np.minimum.at(labels, labels[links].max(axis=1), labels[links].min(axis=1))
        while (labels[labels] != labels).any():
            labels = labels[labels]
    return labels


def _alike(starts: Array, hits: Array) -> Array:
    """`hits` pairs the place of each rare probe with that of each step that equals it."""
    pairs = np.searchsorted(starts, hits, side="right") - 1
    is_last = hits[:, 0] == starts[pairs[:, 0] + 1] - 1
    keys = pairs[:, 0] * len(starts) + pairs[:, 1]
    found = np.stack(np.divmod(np.intersect1d(keys[is_last], keys[~is_last]), len(starts)), axis=1)
    return np.asarray(found[found[:, 0] != found[:, 1]])


def _agreeing(hashes: Array, starts: Array, here: Array, there: Array, is_rare: Array) -> Array:
    """Lays two episodes side by side at each pair of equal steps, and keeps the overlaps that pass a few spot checks.

    A row for each: where it starts in one episode and in the other, its length, and `is_rare`.
    """
    own, other = (np.searchsorted(starts, each, side="right") - 1 for each in (here, there))
    before = np.minimum(here - starts[own], there - starts[other])
    count = before + np.minimum(starts[own + 1] - here, starts[other + 1] - there)
    found = np.stack([np.minimum(here, there) - before, np.maximum(here, there) - before, count, is_rare], axis=1)
    found = found[own != other]
    for check in reversed(range(_SPOT_CHECKS)):
        offsets = (found[:, 2] - 1) * check // (_SPOT_CHECKS - 1)
        found = found[hashes[found[:, 0] + offsets] == hashes[found[:, 1] + offsets]]
    return np.asarray(found)


def same_play(relatives: Relatives, splits: Array, present: Array, in_latest: Array) -> Array:
    """The pairs that are one play. What several different episodes share, such as an opening, does not join those.

    The other arguments have a value for each episode: its split so far, and whether this version and the last have it.
    """
    count, (inner, outer) = len(splits), relatives.nested.T
    is_outermost = ~mask_at(count, inner)
    ends, starts = (_branches(pairs, is_outermost) for pairs in (relatives.chained, relatives.chained[:, ::-1]))
    chained = relatives.chained[(ends[relatives.chained[:, 0]] <= FEW) & (starts[relatives.chained[:, 1]] <= FEW)]

    # How many different plays hold each episode. Where both of a pair lie in the same ones, nothing is in doubt.
    holders = np.stack([inner, families(count, chained)[outer]], axis=1)[is_outermost[outer]]
    plays = np.bincount(np.unique(holders, axis=0)[:, 0], minlength=count) + is_outermost
    is_certain = plays[inner] == plays[outer]
    # An episode that has a split may have grown in a few ways, and keeps those together.
    has_grown = (splits[inner] >= 0) & (plays[inner] <= FEW) & ((splits[outer] < 0) | (splits[outer] == splits[inner]))
    # A new one that fits several was most likely trimmed from one that has just gone, or else from the most held out.
    by_likelihood = np.lexsort((present[outer], splits[outer], (in_latest & ~present)[outer], splits[outer] >= 0))[::-1]
    likeliest = mask_at(len(inner), by_likelihood[np.unique(inner[by_likelihood], return_index=True)[1]])
    was_trimmed = likeliest & (splits[inner] < 0) & ~mask_at(count, inner[is_certain])[inner]
    return np.concatenate([relatives.nested[is_certain | has_grown | was_trimmed], chained])


def _branches(chained: Array, is_outermost: Array) -> Array:
    """In how many different ways each episode goes on. Successors that follow one another, as clips do, are one way."""
    successors = defaultdict(set)
    for earlier, later in chained[is_outermost[chained[:, 1]]].tolist():
        successors[earlier].add(later)
    branches = np.zeros(len(is_outermost), np.int64)
    for earlier, own in successors.items():
        branches[earlier] = sum(own.isdisjoint(successors.get(later, ())) for later in own)
    return branches

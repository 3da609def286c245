"""Identifies an episode by its steps, and finds the episodes that are the same play: grown, trimmed, or both.

Two episodes are the same play if, laid side by side, they agree wherever both have steps. Episodes of a deterministic
game that only open alike part ways while both go on, so they are not the same play.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xxhash

from playmill.steps.index import StepIndex
from playmill.tables.columns import Array, mask_at

FEW = 3
"""A stretch that more different episodes than this share belongs to the game, and identifies none of them."""

MOST_OCCURRENCES = 256  # A commoner step would pair every episode with every other.
_RARE_OCCURRENCES = 16
_LONG_OVERLAP = 20
_PROBES_AT_ONCE = 4096


class EpisodeSteps(NamedTuple):
    """Some episodes, as the splits know them."""

    hashes: Array
    """The hash of each step that has an action, episode after episode."""
    lengths: Array
    ids: Array
    """A hash of all of each episode's steps. It is published as `episode_id`."""

    @classmethod
    def of(cls, hashes: Array, has_action: Array, episode_starts: Array) -> "EpisodeSteps":
        """Takes a value for each row, and the first row of each episode followed by the number of rows."""
        without_action = np.flatnonzero(~has_action)
        starts = episode_starts - np.searchsorted(without_action, episode_starts)
        hashes = hashes[has_action] if len(without_action) else hashes
        ids = [xxhash.xxh3_64_intdigest(hashes[start:stop].data) >> 1 for start, stop in pairwise(starts.tolist())]
        return cls(hashes, np.diff(starts), np.array(ids, np.int64))

    @classmethod
    def joined(cls, parts: Sequence["EpisodeSteps"]) -> "EpisodeSteps":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def chosen(self, mask: Array) -> "EpisodeSteps":
        if mask.all():
            return self
        return EpisodeSteps(self.hashes[mask.repeat(self.lengths)], self.lengths[mask], self.ids[mask])


class Relatives(NamedTuple):
    """Pairs of episodes, each an (n, 2) array."""

    nested: Array
    """The first lies wholly within the second."""
    chained: Array
    """The second starts within the first, and goes on past its end."""
    alike: Array
    """The second holds the first's last step and its first or middle one, all rare. It may be an edited copy."""


def find_relatives(index: StepIndex) -> Relatives:
    """Finds the pairs that overlap among the episodes of an index, which must all differ.

    An overlap holds the first or the last step of one of the two episodes, so only a few *probe* steps are sought.
    """
    lengths = index.lengths
    first, length = index.starts[:-1][lengths > 0], lengths[lengths > 0]
    probes = np.concatenate([first, first + length // 2, first + length - 1])
    hits = index.locate(index.keys[probes])
    telling = np.flatnonzero((hits.counts > 1) & (hits.counts <= MOST_OCCURRENCES))

    candidates, rare_hits = [], []
    for some in np.split(telling, range(_PROBES_AT_ONCE, len(telling), _PROBES_AT_ONCE)):
        which, places = hits.pairs(some)
        is_rare = hits.counts[which] <= _RARE_OCCURRENCES
        passed, overlaps = index.overlaps(probes[which], places)
        candidates.append(np.column_stack([overlaps, is_rare[passed]]))
        rare_hits.append(np.column_stack([probes[which], places])[is_rare])
    found = np.unique(np.concatenate(candidates), axis=0)
    found = found[index.agree(found[:, :3])]
    here, _, count, is_rare = found.T

    pairs = index.sequence_at(found[:, :2])
    is_whole = lengths[pairs] == count[:, None]
    nested = np.concatenate([pairs[is_whole[:, 0]], pairs[is_whole[:, 1], ::-1]])
    # One step over and over, or a few of a game with few states, can end one episode and start another by chance.
    moves = np.array([(index.keys[a : a + n] != index.keys[a]).any() for a, _, n, _ in found.tolist()], bool)
    is_chain = moves & ~is_whole.any(axis=1) & ((is_rare > 0) | (count >= _LONG_OVERLAP))
    chained = np.where((here == index.starts[pairs[:, 0]])[:, None], pairs[:, ::-1], pairs)[is_chain]
    return Relatives(np.unique(nested, axis=0), np.unique(chained, axis=0), _alike(index, np.concatenate(rare_hits)))


def families(count: int, links: Array) -> Array:
    """Returns, for each of `count` episodes, the lowest episode that a chain of `links` joins it to."""
    labels = np.arange(count)
    while (labels[links[:, 0]] != labels[links[:, 1]]).any():
        np.minimum.at(labels, labels[links].max(axis=1), labels[links].min(axis=1))
        while (labels[labels] != labels).any():
            labels = labels[labels]
    return labels


def _alike(index: StepIndex, hits: Array) -> Array:
    """Returns `Relatives.alike`. Each row of `hits` has the place of a rare probe, and of a step that equals it."""
    pairs, count = index.sequence_at(hits), len(index.starts)
    is_last = hits[:, 0] == index.starts[pairs[:, 0] + 1] - 1
    keys = pairs[:, 0] * count + pairs[:, 1]
    found = np.stack(np.divmod(np.intersect1d(keys[is_last], keys[~is_last]), count), axis=1)
    return np.asarray(found[found[:, 0] != found[:, 1]])


def same_play(relatives: Relatives, splits: Array, present: Array, in_latest: Array) -> Array:
    """Returns the pairs that are one play. A stretch that several plays share, such as an opening, does not join them.

    The other arguments have a value for each episode: its split so far, and whether this version and the last have it.
    """
    count = len(splits)
    inner, outer = relatives.nested.T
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
    """Counts the different ways in which each episode goes on. Successors that overlap in turn count as one way."""
    successors = defaultdict(set)
    for earlier, later in chained[is_outermost[chained[:, 1]]].tolist():
        successors[earlier].add(later)
    branches = np.zeros(len(is_outermost), np.int64)
    for earlier, own in successors.items():
        branches[earlier] = sum(own.isdisjoint(successors.get(later, ())) for later in own)
    return branches

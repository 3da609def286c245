"""Groups episodes into *families*, which are all the copies and parts of one play. A family always shares one split.

Two episodes are the same play if, laid side by side, they agree wherever both have steps. Episodes of a deterministic
game that only open alike part ways while both go on, so they are not the same play. Episodes are also related through
their files: one may continue another, or take its place.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from playmill.merge.ledger import Deal, Ledger
from playmill.sessions.selection import Selected
from playmill.steps.index import StepIndex
from playmill.tables.columns import Array, highest_in, mask_at, starts_of

_CHUNK = re.compile(r"-(?P<id>\w{8,})-(?P<next>\w{8,})-[0-9]+\.npz$")

FEW = 3
"""A stretch that more different episodes than this share belongs to the game, and identifies none of them."""

MOST_OCCURRENCES = 256  # A commoner step would pair every episode with every other.
_RARE_OCCURRENCES = 16
_LONG_OVERLAP = 20
_PROBES_AT_ONCE = 4096


class Kinship(NamedTuple):
    """How the entries of the ledger are related."""

    links: Array
    """The pairs of entries that are one play."""
    family: Array
    """The lowest entry of each entry's family, which stands for that family."""
    present: Array
    """Whether this build has each entry."""
    alike: Array
    """The pairs of entries that share several rare steps, whether or not they are one play."""

    def highest(self, values: Array, entries: Array | slice = slice(None)) -> Array:
        """Returns the highest value in each entry's family, or -1. For splits, the highest is the most held out.

        There is a value for each of `entries`, which by default are all the entries.
        """
        return np.asarray(highest_in(len(self.family), self.family[entries], values)[self.family])

    def any(self, mask: Array) -> Array:
        """Says, for each entry, whether the mask has any entry of its family."""
        return np.asarray(mask_at(len(self.family), self.family[mask])[self.family])


class FileChanges(NamedTuple):
    replaced: Array
    """The entry whose place each episode took in its file, or -1."""
    renamed: Array
    """Pairs of an old and a new entry for one episode of an unchanged file, which is now read in another way."""


def kinship_of(ledger: Ledger, deal: Deal, present: Array, continued: Array, threads: int) -> Kinship:
    """Groups the entries into families. `continued` has pairs that are one play though they share no step."""
    in_latest = mask_at(len(present), ledger.in_latest)
    relatives = find_relatives(ledger.index(threads))
    links = np.concatenate([same_play(relatives, deal.splits, present, in_latest), continued])
    # An entry that has gone passes its split on to a new relative, but pulls no placed one out of another split.
    is_placed, is_here = deal.splits[links] >= 0, present[links]
    are_together = is_placed.all(axis=1) & (deal.splits[links[:, 0]] == deal.splits[links[:, 1]])
    passes_on = (is_here & ~is_placed).any(axis=1) & is_placed.any(axis=1)
    family = families(len(present), links[is_here.all(axis=1) | are_together | passes_on])
    return Kinship(links, family, present, relatives.alike)


def continuations(selected: Sequence[Selected]) -> Array:
    """Returns the pairs of episodes whose second continues the first in another file, as in DreamerV3's chunks.

    A chunk's name is `time-id-next id-length`. A chunk with another name continues in the next file of its folder.
    """
    starts = starts_of([each.session.episodes for each in selected]).tolist()
    open_ended = [number for number, each in enumerate(selected) if any(each.session.conventions.open_ends)]
    names = {number: _CHUNK.search(selected[number].path) for number in open_ended}
    by_id = {name["id"]: number for number, name in names.items() if name}
    pairs = []
    for number, after in pairwise([*open_ended, -1]):
        name = names[number]
        later = by_id.get(name["next"], -1) if name else after
        folders = {selected[each].path.rpartition("/")[0] for each in (number, later)}
        goes_on = selected[number].session.conventions.open_ends[1] and selected[later].session.conventions.open_ends[0]
        if later >= 0 and goes_on and (name or len(folders) == 1):
            pairs.append((starts[number + 1] - 1, starts[later]))
    return np.array(pairs, np.int64).reshape(-1, 2)


def follow_files(selected: Sequence[Selected], entries: Array, ledger: Ledger) -> FileChanges:
    """Compares each file's episodes with those that it had before, and notes them in the ledger."""
    replaced, renamed = np.full(len(entries), -1), [np.zeros((0, 2), np.int64)]
    starts, listed = starts_of([each.session.episodes for each in selected]).tolist(), entries.tolist()
    for (path, _, session), (start, stop) in zip(selected, pairwise(starts), strict=True):
        own, as_read_before = listed[start:stop], ledger.by_content.get(session.content)
        before = as_read_before or ledger.by_path.get(path, [])
        if before and before != own:
            # An episode that has only shifted within the file, as in a rolling buffer, has left no place to take.
            old = np.array(before[: len(own)])
            replaced[start : start + len(old)] = np.where(np.isin(old, own), -1, old)
            if as_read_before and len(before) == len(own):
                renamed.append(np.stack([old, own], axis=1))
        # A file that has shrunk keeps the places of the episodes that it lost, in case they come back.
        ledger.by_path[path] = own + ledger.by_path.get(path, [])[len(own) :]
        ledger.by_content[session.content] = own
    return FileChanges(replaced, np.concatenate(renamed))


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

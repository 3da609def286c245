"""Groups episodes into *families*: all the copies and parts of one episode. A family always shares one split.

Two episodes are the *same play*, meaning recordings of one run of the game, if they overlap and agree in every step of
the overlap. Episodes of a deterministic game that only open alike differ later on, so they are not. Episodes are also
related through their files: one may continue another, or take its place. `near_copies` finds the episodes that agree
only nearly, and the same rules then hold for those.

An *entry* is a distinct episode's number in the ledger.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from playmill.merge.ledger import Deal, Ledger, NearPair
from playmill.sessions.selection import Selected
from playmill.steps.index import StepIndex
from playmill.tables.columns import Array, highest_in, mask_at, starts_of

_CHUNK = re.compile(r"-(?P<id>\w{8,})-(?P<next>\w{8,})-[0-9]+\.npz$")

FEW = 3
"""The most different episodes that may share some steps, if those steps are still to identify an episode."""

MOST_OCCURRENCES = 256  # A commoner step would pair every episode with every other.
_RARE_OCCURRENCES = 16
_LONG_OVERLAP = 20
_PROBES_AT_ONCE = 4096


class Kinship(NamedTuple):
    """The families of all the episodes in the ledger. Arrays are indexed by *entry*, an episode's number there."""

    links: Array
    """The pairs of ledger entries that are copies, parts or continuations of each other."""
    family: Array
    """The id of each ledger entry's family, which is the lowest entry number in that family."""
    present: Array
    """Whether each ledger entry is an episode of this build's recordings."""
    alike: Array
    """The pairs of ledger entries that share rare steps or a stretch, whether or not they are in one family."""
    near: Array
    """The pairs of ledger entries that are in one family as near copies."""

    def highest(self, values: Array, entries: Array | slice = slice(None)) -> Array:
        """Returns, for each ledger entry, the highest of the `values` that belong to its family, or -1 if none does.

        `values[i]` belongs to the entry `entries[i]`, or by default to entry i. Among splits, test is the highest.
        """
        return np.asarray(highest_in(len(self.family), self.family[entries], values)[self.family])

    def any(self, mask: Array) -> Array:
        """Says, for each ledger entry, whether `mask` is true for any member of its family."""
        return np.asarray(mask_at(len(self.family), self.family[mask])[self.family])


class FileChanges(NamedTuple):
    replaced: Array
    """The ledger entry of the old episode whose position in the file each episode has taken, or -1."""
    renamed: Array
    """Pairs of the old and the new ledger entry of an episode whose unchanged file now reads as other steps."""
    cut_anew: Array
    """The old ledger entries of unchanged files that now read as episodes with other bounds."""


def kinship_of(
    ledger: Ledger, deal: Deal, present: Array, continued: Array, is_continuous: Array, threads: int
) -> Kinship:
    """Groups the ledger's episodes into families, by the steps that they share.

    `deal` has their splits so far, and `present` is true for those in this build. `continued` has more pairs to join,
    which may share no step, such as an episode and its continuation in another file. `is_continuous` is true for
    blocks and screen recordings.
    """
    in_latest = mask_at(len(present), ledger.in_latest)
    relatives = find_relatives(ledger.index(threads), is_continuous)
    links = np.concatenate([same_play(relatives, deal.splits, present, in_latest), continued])
    near, suspects = _near_play(ledger.near_pairs, relatives, deal.splits, present, in_latest)
    links = np.concatenate([links, near])
    # An episode that has gone passes its split on to a new relative, but moves no relative that has a split already.
    is_placed, is_here = deal.splits[links] >= 0, present[links]
    are_together = is_placed.all(axis=1) & (deal.splits[links[:, 0]] == deal.splits[links[:, 1]])
    passes_on = (is_here & ~is_placed).any(axis=1) & is_placed.any(axis=1)
    family = families(len(present), links[is_here.all(axis=1) | are_together | passes_on])
    alike = np.concatenate([relatives.alike, suspects])
    return Kinship(links, family, present, alike, near[family[near[:, 0]] == family[near[:, 1]]])


def continuations(selected: Sequence[Selected], starts: list[int]) -> Array:
    """Returns the pairs of episodes whose second continues the first in another file, as in DreamerV3's chunks.

    Episodes are numbered across all of `selected`, and `starts` has each recording's first. A chunk named `time-id-next
    id-length` continues in the chunk with that next id. A chunk with another name continues in the next open-ended file
    of its folder.
    """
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


def follow_groups(selected: Sequence[Selected], starts: list[int], entries: Array, ledger: Ledger) -> Array:
    """Returns pairs of ledger entries that join the recordings of each group, and notes the groups in `ledger`.

    A group is the files of one session, and includes those that have gone. `entries` has the ledger entry of each
    episode of `selected`, and `starts` the position there of each recording's first.
    """
    pairs = []
    for each, (start, stop) in zip(selected, pairwise(starts), strict=True):
        if group := each.session.conventions.group:
            for entry in (entry for entry in entries[start:stop].tolist() if ledger.lengths[entry]):
                pairs.append((ledger.by_group.get(group, entry), entry))
                ledger.by_group[group] = entry
    return np.array(pairs, np.int64).reshape(-1, 2)


def follow_files(
    selected: Sequence[Selected], starts: list[int], entries: Array, first_rows: Array, ledger: Ledger
) -> FileChanges:
    """Finds the episodes that have replaced others in their files, and updates the ledger's lists of files in memory.

    `entries` has the ledger entry of each episode of `selected`, and `first_rows` its first row. `starts` has the
    position in those of each recording's first.
    """
    replaced, renamed = np.full(len(entries), -1), [np.zeros((0, 2), np.int64)]
    listed, cut_anew = entries.tolist(), list[int]()
    for (path, _, session), (start, stop) in zip(selected, pairwise(starts), strict=True):
        own, as_read_before = listed[start:stop], ledger.by_content.get(session.content)
        before = as_read_before or ledger.by_path.get(path, [])
        if before and before != own:
            # An episode that has only shifted within the file, as in a rolling buffer, has left no place to take.
            old, is_divided = np.array(before[: len(own)]), len(own) > session.episodes
            if as_read_before:
                rows = np.append(first_rows[start:stop] - first_rows[start], session.rows)
                old = _in_their_places(ledger, before, own, rows)
                if old.tolist() != before:
                    cut_anew += before
                elif not is_divided or _line_up(ledger, before, own):
                    renamed.append(np.stack([old, own], axis=1))
            replaced[start : start + len(old)] = np.where(np.isin(old, own), -1, old)
        # A file that has shrunk keeps the places of the episodes that it lost, in case they come back.
        ledger.by_path[path] = own + ledger.by_path.get(path, [])[len(own) :]
        ledger.by_content[session.content] = own
    return FileChanges(replaced, np.concatenate(renamed), np.array(cut_anew, np.int64))


def _in_their_places(ledger: Ledger, before: list[int], own: list[int], own_rows: Array) -> Array:
    """Returns, for each of a file's `own` episodes, the one that covered the same part of the file `before`.

    `own_rows` has the first row of each, and then the number of rows. Of several it takes the most held out, but a
    slight overlap does not count.
    """
    old, steps = starts_of(ledger.lengths[before]), starts_of(ledger.lengths[own])

    def shared_ends(new: Array) -> int:
        return int((np.searchsorted(old, new[1:] + 1, side="right") > np.searchsorted(old, new[1:] - 1)).sum())

    if len(before) == len(own) and (abs(np.diff(old) - np.diff(steps)) <= 1).all():
        return np.array(before)
    # The ledger has only the old steps. They may have been all the rows, or the same steps, or steps at another rate.
    scale, found = old[-1] / max(1, steps[-1]), []
    new, unit = max(((own_rows, 1), (steps, 1), (steps * scale, scale)), key=lambda each: shared_ends(each[0]))
    for start, stop in zip(new.tolist(), (new[:-1] + np.diff(steps) * unit).tolist(), strict=False):
        first, last = (np.searchsorted(old, [start, stop], side="right") - 1).clip(0, len(before) - 1)
        starts, stops, near = old[first : last + 1], old[first + 1 : last + 2], before[first : last + 1]
        counts = 2 * (stops.clip(max=stop) - starts.clip(min=start)) >= (stops - starts).clip(max=stop - start)
        found.append(near[np.lexsort((ledger.published[near], counts))[-1]])
    return np.array(found)


def _line_up(ledger: Ledger, one: list[int], other: list[int]) -> bool:
    """Says whether two readings of a file, perhaps at different rates, divide it at the same places, within a step."""
    first, second = np.cumsum(ledger.lengths[one]), np.cumsum(ledger.lengths[other])
    return bool((abs(first * second[-1] - second * first[-1]) <= max(first[-1], second[-1])).all())


class Relatives(NamedTuple):
    """Pairs of episodes that share steps. Each field is an (n, 2) array of episode numbers."""

    nested: Array
    """The pairs whose first episode lies wholly within the second."""
    chained: Array
    """The pairs whose second episode starts within the first, and goes on past its end."""
    alike: Array
    """The pairs whose second episode has two rare steps of the first: its last, and its first or middle one."""


def find_relatives(index: StepIndex, is_continuous: Array | None = None) -> Relatives:
    """Finds the pairs of episodes that overlap. Each sequence of `index` is an episode, and no two may be equal.

    An overlap holds the first or the last step of one of the two episodes. So only each episode's first, middle and
    last step, its *probes*, are looked up. `is_continuous` marks the blocks and the screen recordings.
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
    if is_continuous is not None:
        found = found[~_are_stills(index, found, is_continuous)]
    here, _, count, is_rare = found.T

    pairs = index.sequence_at(found[:, :2])
    is_whole = lengths[pairs] == count[:, None]
    nested = np.concatenate([pairs[is_whole[:, 0]], pairs[is_whole[:, 1], ::-1]])
    # One step over and over, or a few of a game with few states, can end one episode and start another by chance.
    moves = np.array([(index.keys[a : a + n] != index.keys[a]).any() for a, _, n, _ in found.tolist()], bool)
    is_chain = moves & ~is_whole.any(axis=1) & ((is_rare > 0) | (count >= _LONG_OVERLAP))
    chained = np.where((here == index.starts[pairs[:, 0]])[:, None], pairs[:, ::-1], pairs)[is_chain]
    return Relatives(np.unique(nested, axis=0), np.unique(chained, axis=0), _alike(index, np.concatenate(rare_hits)))


def _are_stills(index: StepIndex, overlaps: Array, is_continuous: Array) -> Array:
    """Says which overlaps of continuous capture are only still screens, such as a menu, which many sessions show.

    Each row of `overlaps` has two starts in `index`, a length, and whether a rare step showed the overlap.
    """
    pairs, are_stills = index.sequence_at(overlaps[:, :2]), np.zeros(len(overlaps), bool)
    lengths = index.lengths[pairs]
    for row in np.flatnonzero(is_continuous[pairs].any(axis=1)).tolist():
        start, _, count, is_rare = overlaps[row].tolist()
        is_telling = is_rare or count in lengths[row]
        are_stills[row] = not is_telling or len(np.unique(index.keys[start : start + count])) <= FEW
    return are_stills


def families(count: int, links: Array) -> Array:
    """Returns the connected components of `count` episodes joined by the pairs `links`, as each one's lowest member."""
    labels = np.arange(count)
    while (labels[links[:, 0]] != labels[links[:, 1]]).any():
        np.minimum.at(labels, labels[links].max(axis=1), labels[links].min(axis=1))
        while (labels[labels] != labels).any():
            labels = labels[labels]
    return labels


def _alike(index: StepIndex, hits: Array) -> Array:
    """Returns the pairs of episodes whose second has the first's last step, and also its first or middle step.

    Each row of `hits` has two positions in `index`: of such a step, if it is rare, and of a step that equals it.
    """
    pairs, count = index.sequence_at(hits), len(index.starts)
    is_last = hits[:, 0] == index.starts[pairs[:, 0] + 1] - 1
    keys = pairs[:, 0] * count + pairs[:, 1]
    found = np.stack(np.divmod(np.intersect1d(keys[is_last], keys[~is_last]), count), axis=1)
    return np.asarray(found[found[:, 0] != found[:, 1]])


def same_play(relatives: Relatives, splits: Array, present: Array, in_latest: Array) -> Array:
    """Picks, from pairs of overlapping episodes, those that record the same run of the game and so must share a split.

    Steps that many runs share, such as the game's opening, do not count. The arrays have a value for each episode: its
    split so far or -1, whether this build has it, and whether the last version had it.
    """
    count = len(splits)
    inner, outer = relatives.nested.T
    is_outermost = ~mask_at(count, inner)
    ends, starts = (_branches(pairs, is_outermost) for pairs in (relatives.chained, relatives.chained[:, ::-1]))
    chained = relatives.chained[(ends[relatives.chained[:, 0]] <= FEW) & (starts[relatives.chained[:, 1]] <= FEW)]

    # Count the different plays that hold each episode. A nested pair is certain if both lie in the same plays.
    holders = np.stack([inner, families(count, chained)[outer]], axis=1)[is_outermost[outer]]
    plays = np.bincount(np.unique(holders, axis=0)[:, 0], minlength=count) + is_outermost
    is_certain = plays[inner] == plays[outer]
    # An episode that has a split may have a few longer versions, which all stay with it.
    has_grown = (splits[inner] >= 0) & (plays[inner] <= FEW) & ((splits[outer] < 0) | (splits[outer] == splits[inner]))
    # A new episode within several was likely trimmed from one that has just gone, or else from the most held out.
    by_likelihood = np.lexsort((present[outer], splits[outer], (in_latest & ~present)[outer], splits[outer] >= 0))[::-1]
    likeliest = mask_at(len(inner), by_likelihood[np.unique(inner[by_likelihood], return_index=True)[1]])
    was_trimmed = likeliest & (splits[inner] < 0) & ~mask_at(count, inner[is_certain])[inner]
    return np.concatenate([relatives.nested[is_certain | has_grown | was_trimmed], chained])


def _near_play(
    found: Sequence[NearPair], exact: Relatives, splits: Array, present: Array, in_latest: Array
) -> tuple[Array, Array]:
    """Returns the near copies that must share a split, and then the pairs that deserve only a warning.

    It goes by the rules of `same_play`, whose arguments these are. Pairs that `exact` has are left to that, and so is
    an episode that lies wholly within another.
    """
    if not found:
        return _pairs(()), _pairs(())
    known = {frozenset(pair) for pair in np.concatenate([exact.nested, exact.chained]).tolist()}
    is_inside = mask_at(len(splits), exact.nested[present[exact.nested[:, 1]], 0])
    found = [each for each in found if frozenset(each[:2]) not in known]
    found = [each for each in found if each.relation != "nested" or not is_inside[each.first]]
    # A sure copy needs no doubtful original as well. Nor is it one, since its own original has been compared too.
    are_sure = {each.first for each in found if each.relation == "nested" and not each.is_doubtful}
    found = [each for each in found if not each.is_doubtful or are_sure.isdisjoint(each[:2])]
    pairs, is_doubtful = _pairs(found), np.array([each.is_doubtful for each in found], bool)
    nested, chained, stretch, alike = (
        np.array([each.relation == name for each in found], bool) for name in ("nested", "chained", "stretch", "alike")
    )

    # A stretch that many plays have is a scene of the game. If noise makes many seem the same, its runs look alike.
    play = families(len(splits), np.concatenate([exact.nested, pairs[(nested | chained) & ~is_doubtful]]))
    crowd = families(len(splits), play[pairs[~alike]])
    is_crowded = np.bincount(crowd[np.unique(play)], minlength=len(splits))[crowd[play[pairs[:, 0]]]] > FEW
    # A doubt is no reason to move an episode.
    are_apart = (splits[pairs] >= 0).all(axis=1) & (splits[pairs[:, 0]] != splits[pairs[:, 1]])
    is_believed = ~((is_doubtful | stretch) & is_crowded) & ~(is_doubtful & are_apart) & ~alike

    both = exact._replace(
        nested=np.vstack([exact.nested, pairs[nested & is_believed]]),
        chained=np.vstack([exact.chained, pairs[chained & is_believed]]),
    )
    is_same_play = np.isin(pairs @ [len(splits), 1], same_play(both, splits, present, in_latest) @ [len(splits), 1])
    is_suspect = ~is_believed & ~(is_doubtful & is_crowded) & present[pairs].all(axis=1)
    return pairs[is_believed & (is_same_play | stretch)], pairs[is_suspect]


def _pairs(found: Iterable[NearPair]) -> Array:
    return np.array([each[:2] for each in found], np.int64).reshape(-1, 2)


def _branches(chained: Array, is_outermost: Array) -> Array:
    """Counts each episode's different continuations. Two that overlap each other in turn count as one.

    `chained` has pairs of an episode and a continuation. Only continuations in the mask `is_outermost` count.
    """
    successors = defaultdict(set)
    for earlier, later in chained[is_outermost[chained[:, 1]]].tolist():
        successors[earlier].add(later)
    branches = np.zeros(len(is_outermost), np.int64)
    for earlier, own in successors.items():
        branches[earlier] = sum(own.isdisjoint(successors.get(later, ())) for later in own)
    return branches

"""Relates a build's episodes to those that the ledger has: through their steps, and through their files.

A *family* is all the copies and parts of one play. It always shares one split.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from playmill.merge.episodes import families, find_relatives, same_play
from playmill.merge.ledger import Deal, Ledger
from playmill.sessions.selection import Selected
from playmill.tables.columns import Array, highest_in, mask_at, starts_of

_CHUNK = re.compile(r"-(?P<id>\w{8,})-(?P<next>\w{8,})-[0-9]+\.npz$")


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

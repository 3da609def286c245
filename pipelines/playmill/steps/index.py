"""The step index: lays the hashes of many steps end to end, and finds the places that hold a given step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from playmill.tables.columns import Array, mask_at, numbered, over_windows, pieces, spread, starts_of
from playmill.tables.hashing import scramble
from playmill.tables.sorting import perhaps_among, sort_hashes

_SPOT_CHECKS = 8


class Hits(NamedTuple):
    """The result of `StepIndex.locate`: the *places*, or positions in the index, that hold each wanted step."""

    counts: Array
    """How many places hold each wanted step."""
    firsts: Array
    """Where each wanted step's places begin in `places`."""
    places: Array
    """Positions in the index, sorted by their hashes. Some hold steps that were not asked for."""

    def pairs(self, chosen: Array) -> tuple[Array, Array]:
        """Returns two arrays with an item for each hit: the wanted step's number, and the hit's position in the index.

        It lists only the wanted steps whose numbers are in `chosen`. A common step has many hits, so check `counts`
        first, and ask for a large number of steps in batches.
        """
        which, nth = numbered(self.counts[chosen])
        return chosen[which], self.places[self.firsts[chosen][which] + nth]


class Copies(NamedTuple):
    """The positions in an index whose step, or run of steps, already occurs at an earlier position."""

    places: Array
    """The position of each copy in the index, in ascending order."""
    originals: Array
    """The position of the first occurrence of each copy in `places`."""

    def without(self, is_gone: Array) -> "Copies":
        """Returns the copies that remain if the positions in the mask `is_gone` are ignored.

        Where an original is gone, its first remaining copy becomes the original.
        """
        if not is_gone.any():
            return self
        remains = ~is_gone[self.places]
        places, originals = self.places[remains], self.originals[remains]
        orphans = np.flatnonzero(is_gone[originals])
        _, firsts, which = np.unique(originals[orphans], return_index=True, return_inverse=True)
        originals[orphans] = places[orphans[firsts]][which]
        is_copy = places != originals
        return Copies(places[is_copy], originals[is_copy])


@dataclass(frozen=True)
class StepIndex:
    """Searches the step hashes of many episodes or recordings, laid end to end. A *place* is a position in `keys`.

    An index costs nothing to make. Each look-up is one pass over the keys, so ask for many steps at once.
    """

    keys: Array
    """A 64-bit key for each step. Any key will do whose high bits are evenly spread, as those of a hash are."""
    starts: Array
    """The place where each sequence starts, and then the place where the last one stops."""
    threads: int = 1

    @classmethod
    def of(cls, sequences: Sequence[Array]) -> Self:
        return cls(np.concatenate([np.zeros(0, np.uint64), *sequences]), starts_of([len(each) for each in sequences]))

    @property
    def lengths(self) -> Array:
        return np.diff(self.starts)

    def sequence_at(self, places: Array) -> Array:
        """Returns the number of the sequence (episode or recording) that each position in `keys` lies in."""
        return np.asarray(np.searchsorted(self.starts, places, side="right") - 1)

    def locate(self, steps: Array, bits: int = 64) -> Hits:
        """Finds every position in `keys` that holds each of the hashes `steps`.

        If `bits` is under 64, `steps` are shortened hashes: only the top `bits` of a key, shifted down.
        """
        wanted, dropped_bits = steps.astype(np.uint64, copy=False), np.uint64(64 - bits)
        places = perhaps_among(self.keys, wanted << dropped_bits, self.threads)
        places = places[sort_hashes(self.keys[places] >> dropped_bits << dropped_bits, self.threads).order]
        found = self.keys[places] >> dropped_bits
        firsts = np.searchsorted(found, wanted, side="left")
        return Hits(np.searchsorted(found, wanted, side="right") - firsts, firsts, places)

    def overlaps(self, here: Array, there: Array) -> tuple[Array, Array]:
        """Lines up two sequences at each pair of positions `here[i]` and `there[i]`, and spot-checks their overlap.

        Returns each i that passes, and a row for each: the overlap's start in the earlier sequence and in the later
        one, as positions in `keys`, and its length. A pair within one sequence fails. `agree` does the full check.
        """
        own, other = self.sequence_at(here), self.sequence_at(there)
        before = np.minimum(here - self.starts[own], there - self.starts[other])
        lengths = before + np.minimum(self.starts[own + 1] - here, self.starts[other + 1] - there)
        lower, higher = np.minimum(here, there) - before, np.maximum(here, there) - before
        passed = np.flatnonzero(own != other)
        for check in reversed(range(_SPOT_CHECKS)):
            offsets = (lengths[passed] - 1) * check // (_SPOT_CHECKS - 1)
            passed = passed[self.keys[lower[passed] + offsets] == self.keys[higher[passed] + offsets]]
        return passed, np.column_stack([lower[passed], higher[passed], lengths[passed]])

    def agree(self, overlaps: Array) -> Array:
        """Says, for each row (start, other start, length), whether those two stretches of `keys` are wholly equal."""
        keys = self.keys
        return np.array([(keys[a : a + n] == keys[b : b + n]).all() for a, b, n in overlaps.tolist()], bool)

    def runs(self, width: int) -> Self:
        """Returns an index whose key at each position is a hash of the `width` steps that start there.

        It has `width - 1` fewer keys, and a run may reach from one sequence into the next.
        """
        keys = np.empty(max(len(self.keys) - width + 1, 0), np.uint64)
        for piece in pieces(len(keys)):
            steps = self.keys[piece.start : piece.stop + width - 1]
            keys[piece] = over_windows(steps, width, lambda left, right: scramble(left) ^ right)
        return replace(self, keys=keys)

    def copies(self) -> Copies:
        """Finds every step whose hash already occurs earlier in the index, and the first occurrence of each."""
        _, places, originals = sort_hashes(self.keys, self.threads)
        return Copies(places, originals)

    def copied_runs(self, copies: Copies, width: int) -> Copies:
        """Finds the start of every run of `width` steps that already occurs earlier. `copies` is `self.copies()`."""
        # Only a run whose steps all occur twice can do so itself, and those are usually few.
        is_shared = mask_at(len(self.keys), copies.places)
        is_shared[copies.originals] = True
        is_start = over_windows(is_shared, width, np.logical_and)
        starts = np.flatnonzero(is_start)
        is_needed = spread(starts, width, len(self.keys))
        keys = replace(self, keys=self.keys[is_needed]).runs(width).keys
        keys = keys[is_start[is_needed[: len(is_start)]][: len(keys)]]
        places, originals = replace(self, keys=keys).copies()
        return Copies(starts[places], starts[originals])

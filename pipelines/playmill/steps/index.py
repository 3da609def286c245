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
    """The places of the steps that `StepIndex.locate` was asked for."""

    counts: Array
    """How many places hold each wanted step."""
    firsts: Array
    """Where each wanted step's places begin in `places`."""
    places: Array
    """Places in the order of their keys. Some hold steps that nobody asked for."""

    def pairs(self, chosen: Array) -> tuple[Array, Array]:
        """Lists every hit of the wanted steps at the positions `chosen`, as that position and the hit's place.

        A common step has many hits, so check `counts` first, and ask for a large number of steps in batches.
        """
        which, nth = numbered(self.counts[chosen])
        return chosen[which], self.places[self.firsts[chosen][which] + nth]


class Copies(NamedTuple):
    """The places that repeat an earlier place."""

    places: Array
    """The place of each copy, in ascending order."""
    originals: Array
    """The first place that holds the same as each of `places`."""

    def without(self, is_gone: Array) -> "Copies":
        """Returns the copies that remain if the places in a mask are removed. A copy can then become an original."""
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
    """Sequences of steps, which are episodes or whole recordings, laid end to end. A *place* is a position in `keys`.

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
        """Returns the number of the sequence that each place lies in."""
        return np.asarray(np.searchsorted(self.starts, places, side="right") - 1)

    def locate(self, steps: Array, bits: int = 64) -> Hits:
        """Finds the places that hold each of `steps`, which may be only the top `bits` of their keys."""
        wanted, dropped_bits = steps.astype(np.uint64, copy=False), np.uint64(64 - bits)
        places = perhaps_among(self.keys, wanted << dropped_bits, self.threads)
        places = places[sort_hashes(self.keys[places] >> dropped_bits << dropped_bits, self.threads).order]
        found = self.keys[places] >> dropped_bits
        firsts = np.searchsorted(found, wanted, side="left")
        return Hits(np.searchsorted(found, wanted, side="right") - firsts, firsts, places)

    def overlaps(self, here: Array, there: Array) -> tuple[Array, Array]:
        """Lays two sequences side by side at each pair of places, and spot-checks the stretch where both have steps.

        Returns the positions of the pairs that pass, and a row for each: the lower and the higher of the two places
        where that stretch starts, and its length. Many pairs give the same row, so `agree` is a separate step.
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
        """Says, for each row that `overlaps` returned, whether the two sequences agree in every step of it."""
        keys = self.keys
        return np.array([(keys[a : a + n] == keys[b : b + n]).all() for a, b, n in overlaps.tolist()], bool)

    def runs(self, width: int) -> Self:
        """Returns an index whose key at each place stands for the run of `width` steps that starts there."""
        keys = np.empty(max(len(self.keys) - width + 1, 0), np.uint64)
        for piece in pieces(len(keys)):
            steps = self.keys[piece.start : piece.stop + width - 1]
            keys[piece] = over_windows(steps, width, lambda left, right: scramble(left) ^ right)
        return replace(self, keys=keys)

    def copies(self) -> Copies:
        """Finds every step that an earlier place holds too."""
        _, places, originals = sort_hashes(self.keys, self.threads)
        return Copies(places, originals)

    def copied_runs(self, copies: Copies, width: int) -> Copies:
        """Finds every run of `width` steps that an earlier place holds too, given this index's `copies`."""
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

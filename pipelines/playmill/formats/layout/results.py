"""Each episode's last observation, where a recorder saves what every action led to beside what it answered."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from playmill.formats.containers.member import Member
from playmill.formats.layout.axes import Flattened
from playmill.formats.layout.episodes import Episodes, Steps
from playmill.tables.columns import Array, mask_at


class Results(NamedTuple):
    members: list[Member]
    """One for each observation."""
    rows: Array
    """A mask, in the order stored, of the episodes' last steps whose result can be kept."""

    def blocks(self, number: int, like: Member) -> Iterator[Array]:
        start = 0
        for block in self.members[number].blocks():
            if len(chosen := block[self.rows[start : start + len(block)]]):
                yield chosen.reshape(-1, *like.shape[1:]).astype(like.dtype.name)
            start += len(block)


def find_results(steps: Steps, episodes: Episodes) -> Results | None:
    """Only where each observation has a member that, within episodes, holds what the next step saw."""
    flat = steps.flat
    members = [_result_of(each, flat) for each in flat.roles.observations]
    if not all(members) or episodes.padding.any():
        return None
    found, ends = list(filter(None, members)), episodes.ends
    are_next = np.ones(len(ends) - 1, bool)
    for seen, after in zip(flat.roles.observations, found, strict=True):
        are_next &= steps.hashes(after, seen)[:-1] == steps.hashes(seen, seen)[1:]
    # A vectorised environment that resets itself saves the next episode's first observation in their place.
    are_resets = are_next[ends[:-1]]
    if not are_next[~ends[:-1]].all() or (len(are_resets) and are_resets.all()):
        return None
    are_whole = flat.in_order(np.logical_and.reduce([_are_whole(each) for each in found]))
    kept = ends & are_whole & ~np.append(are_next, False)
    return Results(found, mask_at(len(ends), flat.in_order(np.arange(len(ends)))[kept])) if kept.any() else None


def _result_of(seen: Member, flat: Flattened) -> Member | None:
    """`next_obs/image` for `obs/image`."""
    alike = [each for each in flat.roles.results if each.is_numeric and each.rows == seen.rows]
    alike = [each for each in alike if np.prod(each.shape) == np.prod(seen.shape)]
    if len(alike) > 1:
        alike = [each for each in alike if each.name.partition("/")[2] == seen.name.partition("/")[2]]
    return alike[0] if alike and seen.origin == "array" and len(seen.shape) <= 4 else None


def _are_whole(member: Member) -> Array:
    """Recorders put None or NaN after the end of a game."""
    are_whole = np.ones(member.rows, bool) if member.blank is None else ~member.blank
    if member.dtype.kind == "f":
        are_whole &= np.concatenate([np.isfinite(each).reshape(len(each), -1).all(axis=1) for each in member.blocks()])
    return are_whole

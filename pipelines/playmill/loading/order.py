"""Decides the order of an epoch's samples. Each order is a pure function of the dataset and the arguments.

Frames that are coded as video can only be decoded a clip at a time, so a full shuffle would decode each clip again for
every sample in it. Instead the clips are shuffled, and so are the samples of each. That list is cut into equal *lanes*,
and the epoch takes a sample from each lane in turn. So only a clip or two for each lane need be in memory, and a batch
has as many different clips as it has samples.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from playmill.storage.clips import CLIP_FRAMES
from playmill.tables.columns import Array, mask_at
from playmill.tables.hashing import draw, uniform

_RUN_FOR_EACH_NEIGHBOUR = 8
"""A window also needs the clips beside its own. A lane stays in one place for this many times as many clips."""
_SPARE_CLIPS = 0.5
"""Room in each lane for a clip that is no longer needed, but is not yet the one that was used longest ago."""
_MOST_DRAWS_A_VISIT = 2
"""Weights may draw a clip's samples many times. It is visited again if that comes to more than twice its own size."""


def epoch_key(seed: int, epoch: int) -> str:
    """Returns the seed of every random draw in an epoch."""
    return f"{seed}:{epoch}"


def shuffled(ids: Array, key: str, weights: Array | None = None) -> Array:
    """Returns an epoch's order of the samples, as positions in `ids`, seeded by `key`.

    With `weights`, one for each sample, it draws `len(ids)` positions with replacement, in proportion to them.
    """
    if weights is None:
        return np.argsort(draw(ids, "epoch", key))
    possible = np.flatnonzero(weights)
    ends, chances = np.cumsum(weights[possible]), uniform(np.arange(len(ids)), "balance", key)
    return np.asarray(possible[np.searchsorted(ends[:-1], chances * ends[-1], side="right")])


class ClipNeeds(NamedTuple):
    """What the samples of one clip need in memory."""

    own_bytes: int
    """The bytes of one decoded clip of each image."""
    lane_bytes: float
    """The same with the neighbouring clips that windows and stacks reach, and with some room to spare."""
    run: int
    """How many consecutive clips a lane should take, so that few are decoded only as neighbours."""

    @classmethod
    def of(cls, images: Sequence[tuple[int, Sequence[int]]]) -> "ClipNeeds":
        """`images` has the bytes of each image's decoded frame, with the offsets of the frames that a sample shows."""
        # The order follows the first image's clips. Those of another may begin at other steps.
        counts = [
            len({(offset + place) // CLIP_FRAMES for offset in offsets for place in (0, CLIP_FRAMES - 1)})
            + bool(number)
            for number, (_, offsets) in enumerate(images)
        ]
        sizes = [CLIP_FRAMES * size for size, _ in images]
        lane_bytes = sum(size * (count + _SPARE_CLIPS) for size, count in zip(sizes, counts, strict=True))
        return cls(sum(sizes), lane_bytes, max(1, _RUN_FOR_EACH_NEIGHBOUR * (max(counts) - 1)))

    def all_fit(self, clips: Array, buffer_bytes: float) -> bool:
        return bool(np.count_nonzero(np.bincount(clips)) * self.own_bytes <= buffer_bytes)

    def lanes(self, buffer_bytes: float) -> int:
        """Returns the most lanes that fit, as a power of two or three times one, which ranks can share out evenly."""
        most = max(1, int(buffer_bytes / self.lane_bytes))
        power = 1 << most.bit_length() - 1
        return power * 3 // 2 if power * 3 // 2 <= most else power


def shuffled_by_clip(
    ids: Array, clips: Array, key: str, weights: Array | None, needs: ClipNeeds, buffer_bytes: float
) -> Array:
    """Returns an order of the samples that `shuffled` would draw, in which each clip is needed at about one time.

    `clips` has the number of each sample's clip, counted in the order of play. If all fit, it is a full shuffle.
    """
    if needs.all_fit(clips, buffer_bytes):
        return shuffled(ids, key, weights)
    drawn = None if weights is None else shuffled(ids, key, weights)
    clips = (clips if drawn is None else clips[drawn]) + np.int64(draw(np.zeros(1), "run", key)[0] % needs.run)
    runs, within = np.divmod(clips, needs.run)
    visits = np.bincount(runs) // (_MOST_DRAWS_A_VISIT * CLIP_FRAMES * needs.run + 1) + 1
    chances = draw(ids if drawn is None else np.arange(len(ids)), "epoch", key)
    visit = np.cumsum(visits)[runs] - 1
    if visits.max() > 1:
        visit -= (chances % visits.astype(np.uint64)[runs]).astype(np.int64)
    ranks = np.argsort(draw(np.arange(visits.sum()), "visit", key))
    order = _by_group(ranks[visit] * needs.run + within, chances)
    order = order[_across_lanes(len(order), needs.lanes(buffer_bytes), key)]
    return order if drawn is None else drawn[order]


class Walk(NamedTuple):
    """An order in which the sample `lanes` places on is the next step of the same episode, unless a new one starts."""

    order: Array
    is_first: Array | None
    """Whether each sample of `order` starts anew, and does not follow the one `lanes` places before."""
    leaders: Array
    """For each sample of `order`, the one at which its lane last started anew. Both get the same augmentation."""


def walk(places: Array, stretches: Array, stride: int, lanes: int, key: str) -> Walk:
    """Returns an order in which each of `lanes` follows the play, `stride` steps at a time.

    `places` has each sample's place in the order of play, and `stretches` the number of its unbroken run of steps.
    """
    places = places.astype(np.int64)
    passes = stretches.astype(np.int64) * stride + places % stride
    in_lanes = np.lexsort((places, draw(passes, "walk", key)))
    is_first = np.append(True, (np.diff(places[in_lanes]) != stride) | (np.diff(passes[in_lanes]) != 0))
    across = _across_lanes(len(places), lanes, key)
    is_first |= mask_at(len(places), across[:lanes])
    leaders = in_lanes[np.maximum.accumulate(np.arange(len(places)) * is_first)]
    return Walk(in_lanes[across], is_first[across], leaders[across])


def _by_group(groups: Array, chances: Array) -> Array:
    """Returns the positions that sort by `groups`, and within a group by the 64-bit `chances`.

    All three go into one number, since sorting numbers is several times as quick as sorting positions by them.
    """
    low, high = len(groups).bit_length(), int(groups.max()).bit_length() + 1
    keys = groups.astype(np.uint64) << np.uint64(64 - high)
    keys |= chances >> np.uint64(high + low) << np.uint64(low)
    keys |= np.arange(len(groups), dtype=np.uint64)
    keys.sort()
    return np.asarray(keys & np.uint64((1 << low) - 1)).astype(np.int64)


def _across_lanes(count: int, lanes: int, key: str) -> Array:
    """Cuts `count` positions into equal lanes, and returns the first of each lane, then the second, and so on."""
    length, longer = divmod(count, lanes)
    # Neighbouring lanes may share a clip, so they are put far apart. The longer ones still have the first turns.
    turns = np.argsort(draw(np.arange(lanes), "lane", key))
    sizes = length + (turns < longer)
    starts = np.empty(lanes, np.int64)
    starts[turns] = np.cumsum(sizes) - sizes
    return (np.arange(length + 1)[:, None] + starts).ravel()[:count]

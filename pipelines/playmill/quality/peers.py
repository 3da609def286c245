"""Decides which recordings can be compared with which, and what counts as far from the rest.

A *scene* is the recordings that show the same place, whatever their tasks. What a recorder does, such as the order
of its channels, should be the same throughout one. What a player does should be the same only among *peers*, the
recordings of one task in a scene.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from playmill.quality.finding import Finding
from playmill.quality.profile import Profile, unpacked
from playmill.tables.columns import Array
from playmill.tables.hashing import scramble

FEWEST_TO_COMPARE = 3
_MOST_EXEMPLARS = 64
_SAME_PATTERN, _NEAR_PATTERN = 0.35, 0.65
_SAME_BRIGHTNESS = np.log(1.15)
_SAME_ENTRIES = 0.5  # In standard deviations.
_SAME_PLAY = 0.35
_ALONE = -1


def scenes(recordings: Sequence[Profile]) -> list[list[Profile]]:
    """Groups the recordings that look like the same place in the game. Those like no other are grouped by task."""
    seen = [each for each in recordings if each.look]
    numbers = dict(zip((each.path for each in seen), _scene_numbers(seen).tolist(), strict=True)) if seen else {}
    groups: defaultdict[int | str, list[Profile]] = defaultdict(list)
    for each in recordings:
        number = numbers.get(each.path, _ALONE)
        groups[each.task if number == _ALONE else number].append(each)
    return list(groups.values())


def among_peers(scene: Sequence[Profile], audit: Callable[[Sequence[Profile]], Iterable[Finding]]) -> Iterator[Finding]:
    """Runs `audit` on each task's recordings in `scene`, a group that shows one place, and yields the findings.

    The recordings of a task that has fewer than three are compared with the whole group instead.
    """
    tasks = defaultdict(list)
    for each in scene:
        tasks[each.task].append(each)
    few = {each.path for peers in tasks.values() if len(peers) < FEWEST_TO_COMPARE for each in peers}
    for peers in tasks.values():
        yield from audit(peers) if len(peers) >= FEWEST_TO_COMPARE else ()
    yield from (finding for finding in (audit(scene) if few else ()) if finding.recording in few)


def far_from_the_rest(values: Array, least: float) -> Array:
    """Returns a mask of the outliers. With fewer than three values there are none.

    An outlier's distance from the median is over `least`, and over four times that within which two thirds lie.
    """
    distances = abs(values - np.median(values))
    spread = np.sort(distances)[(2 * len(values) - 1) // 3]
    return np.asarray((distances > max(least, 4 * spread)) & (len(values) >= FEWEST_TO_COMPARE))


def looks_of(recordings: Sequence[Profile]) -> Array:
    looks = unpacked([each.look or "" for each in recordings], np.float32)
    return looks.reshape(len(recordings), *recordings[0].look_shape)


def log_brightness(looks: Array) -> Array:
    return np.asarray(np.log(np.maximum(looks.mean(axis=(1, 2, 3), dtype=np.float64), 1e-4)))


def _scene_numbers(recordings: Sequence[Profile]) -> Array:
    """Returns a cluster number for each recording, shared by those that look alike, or -1 for one that is alone.

    A few recordings serve as exemplars, so that the work is linear. Each takes in the recordings like it, and two
    exemplars that share a recording are joined.
    """
    traits = _Traits(recordings)
    numbers = np.full(len(recordings), _ALONE)
    nearness: dict[int, Array] = {}
    # In a scattered order, so that the large scenes have an exemplar before those run out.
    waiting = np.argsort(scramble(np.arange(len(recordings), dtype=np.uint64)))
    while len(waiting) and len(nearness) < _MOST_EXEMPLARS:
        exemplar = int(waiting[0])
        pattern, habits = traits.distances(exemplar)
        alike = (pattern < _SAME_PATTERN) & (habits < 1)
        alike[exemplar] = True
        numbers[alike | np.isin(numbers, numbers[alike & (numbers != _ALONE)])] = exemplar
        nearness[exemplar] = np.where(pattern < _NEAR_PATTERN, pattern + _SAME_PATTERN * habits, np.inf)
        waiting = waiting[~alike[waiting]]

    # A fault can make a recording or two unlike their scene, so those join the nearest that has the same pattern.
    sizes = np.where(numbers == _ALONE, 1, np.bincount(numbers + 1)[numbers + 1])
    enough = min(FEWEST_TO_COMPARE, sizes.max())
    anchors = np.array([exemplar for exemplar in nearness if sizes[exemplar] >= enough])
    distances = np.array([nearness[exemplar] for exemplar in anchors.tolist()])
    joins = (sizes < enough) & np.isfinite(distances.min(axis=0))
    return np.where(joins, numbers[anchors[distances.argmin(axis=0)]], np.where(sizes > 1, numbers, _ALONE))


class _Traits:
    def __init__(self, recordings: Sequence[Profile]) -> None:
        looks = looks_of(recordings)
        if recordings[0].is_image:
            self._levels = log_brightness(looks)[:, None] / _SAME_BRIGHTNESS
            centred = looks - looks.mean(axis=(1, 2, 3), keepdims=True)
            self._patterns = centred / (centred.std(axis=(1, 2, 3), keepdims=True) + 1e-6)
        else:
            means, deviations = looks.astype(np.float64).swapaxes(0, 1)
            self._levels = means / (_SAME_ENTRIES * np.median(deviations, axis=0) + 1e-6)
            self._patterns = np.zeros((len(looks), 1, 1, 1), np.float32)
        self._flat = self._patterns.reshape(len(looks), -1)
        self._squares = np.einsum("np,np->n", self._flat, self._flat)
        shares = [each.shares for each in recordings]
        keys = dict.fromkeys(chain.from_iterable(shares))
        # The square root puts never using a key far from using it now and then.
        self._play = np.sqrt([[each.get(key, 0) for each in shares] for key in keys]).reshape(-1, len(looks))

    def distances(self, number: int) -> tuple[Array, Array]:
        """Returns two distances from recording `number` to each recording: in the picture's pattern, and in habits.

        The pattern is the mean picture without what a fault can change: brightness, which way is up, and the order of
        the channels. The distance in habits is the smaller of those in brightness and in key use, since a fault changes
        just one. Under 1 is alike.
        """
        own = self._patterns[number]
        forms = np.stack([own, own[::-1], own[..., ::-1], own[::-1, :, ::-1]]).reshape(4, -1)
        squares = self._squares + self._squares[number] - 2 * (self._flat @ forms.T).max(axis=1)
        level = np.sqrt(((self._levels - self._levels[number]) ** 2).mean(axis=1))
        play = abs(self._play - self._play[:, [number]]).max(axis=0, initial=0) / _SAME_PLAY
        return np.sqrt(squares.clip(min=0) / own.size), np.minimum(level, play)

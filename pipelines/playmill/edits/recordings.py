"""The recordings of one moment, as episodes of step hashes. Each session is read once, and only when it is needed."""

import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xxhash

from playmill.model.names import EPISODE, HAS_TARGET, STEP_HASH
from playmill.model.records import content_name
from playmill.sessions.selection import Selected, Verdict
from playmill.sessions.session import read_rows
from playmill.storage.store import Store
from playmill.tables.columns import Array

DIGITS = 12
LONGEST_OPENING = 1000
"""Two episodes that agree for this many steps, actions included, are taken for one play."""


class Stretch(NamedTuple):
    recording: Selected
    start: int
    stop: int


class Episode(NamedTuple):
    recording: Selected
    number: int
    start: int
    stop: int
    steps: Array
    """The hash of each row up to the last action. A last observation gets another hash when its episode grows."""
    ids: tuple[int, int, int]
    """Hashes of the steps of the episode before it in its file, of its own, and of the next one's. 0 means none."""


class Recordings:
    def __init__(self, store: Store, selected: Sequence[Selected], verdicts: Sequence[Verdict] = ()) -> None:
        self._store, self.selected = store, selected
        self.duplicates = {
            plain(each.path): each.session.content[:DIGITS]
            for each in verdicts
            if each.status == "duplicate" and each.session
        }
        """By path, the content of each file that is not used because an equal file is."""
        self._rows: dict[str, tuple[Array, list[Episode]]] = {}

    @cached_property
    def name(self) -> str:
        return content_name([(each.path, each.session.name) for each in self.selected])

    @cached_property
    def by_path(self) -> dict[str, Selected]:
        return {plain(each.path): each for each in self.selected}

    @cached_property
    def by_file(self) -> dict[str, Selected]:
        return {file_of(each): each for each in self.selected}

    @cached_property
    def episodes(self) -> list[Episode]:
        return [episode for each in self.selected for episode in self.episodes_of(each)]

    def used_for(self, path: str) -> Selected | None:
        """Returns the recording at a path, or the equal one that is used instead of it."""
        return self.by_path.get(path) or self.by_file.get(self.duplicates.get(path, ""))

    def occurrences_of(self, hashes: Array) -> Array:
        """Counts the rows of all the recordings that have each of these hashes."""
        return np.searchsorted(self._sorted_hashes, hashes, "right") - np.searchsorted(self._sorted_hashes, hashes)

    def hashes_of(self, recording: Selected) -> Array:
        return self._read(recording)[0]

    def episodes_of(self, recording: Selected) -> list[Episode]:
        return self._read(recording)[1]

    def episodes_under(self, stretch: Stretch) -> list[Episode]:
        episodes = self.episodes_of(stretch.recording)
        first = bisect_right(episodes, stretch.start, key=lambda each: each.stop)
        return episodes[first : bisect_left(episodes, stretch.stop, key=lambda each: each.start)]

    def opening_of(self, steps: Array) -> int:
        """Counts the first of these steps that belong to the game: two episodes share them, and then part ways."""
        place = bisect_left(self._plays, steps[:LONGEST_OPENING].tobytes())
        nearest = [np.frombuffer(each, np.uint64) for each in self._plays[max(place - 2, 0) : place + 2]]
        return sorted([0, 0, *(_shared_start(steps, each) for each in nearest)])[-2]

    def opening_apart_from(self, steps: Array, other: Array) -> int:
        """Counts the first of `steps` that a third play shares: one that parts ways with them, and with `other`."""
        place = bisect_left(self._plays, steps[:LONGEST_OPENING].tobytes())
        nearest = [np.frombuffer(each, np.uint64) for each in self._plays[max(place - 3, 0) : place + 3]]
        thirds = [each for each in nearest if _part_ways(each, steps) and _part_ways(each, other)]
        return max((_shared_start(steps, each) for each in thirds), default=0)

    def is_only_a_start(self, steps: Array) -> bool:
        """Whether a longer episode starts with these steps, as it does with those of an aborted one."""
        place = bisect_right(self._plays, start := steps.tobytes())
        return any(each.startswith(start) for each in self._plays[place : place + 1])

    @cached_property
    def _sorted_hashes(self) -> Array:
        return np.sort(np.concatenate([self.hashes_of(each) for each in self.selected]))

    @cached_property
    def _plays(self) -> list[bytes]:
        """How each episode starts, in sorted order. One that is only the start of another is left out."""
        starts = sorted({each.steps[:LONGEST_OPENING].tobytes() for each in self.episodes})
        return [start for start, following in pairwise([*starts, b""]) if not following.startswith(start)]

    def _read(self, recording: Selected) -> tuple[Array, list[Episode]]:
        if recording.path not in self._rows:
            rows = read_rows([recording.session], [self._store.sessions / recording.session.name])
            hashes, starts = rows[STEP_HASH], np.flatnonzero(np.diff(rows[EPISODE], prepend=-1))
            last_actions = np.maximum.reduceat(np.arange(len(hashes)) * rows[HAS_TARGET], starts).clip(starts)
            steps = [hashes[start : last + 1] for start, last in zip(starts, last_actions, strict=True)]
            ids = [0, *(xxhash.xxh3_64_intdigest(each.data) for each in steps), 0]
            episodes = [
                Episode(recording, int(rows[EPISODE][start]), start, stop, steps[n], (ids[n], ids[n + 1], ids[n + 2]))
                for n, (start, stop) in enumerate(pairwise([*starts.tolist(), len(hashes)]))
            ]
            self._rows[recording.path] = hashes, episodes
        return self._rows[recording.path]


def file_of(recording: Selected) -> str:
    """Names the content of a recording's file."""
    return recording.session.content[:DIGITS]


def plain(path: str) -> str:
    """Windows writes backslashes, and macOS spells an accent in two characters where an editor has one."""
    return unicodedata.normalize("NFC", path).replace("\\", "/")


def file_name(path: str) -> str:
    return plain(path).rpartition("/")[2]


def _part_ways(one: Array, other: Array) -> bool:
    return _shared_start(one, other) < min(len(one), len(other))


def _shared_start(one: Array, other: Array) -> int:
    length = min(len(one), len(other))
    return int(np.argmin(np.append(one[:length] == other[:length], False)))

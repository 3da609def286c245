"""Shows recordings as episodes of step hashes. Each session is read once, and only when it is needed."""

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
from playmill.steps.index import StepIndex
from playmill.steps.openings import Openings
from playmill.storage.store import Store
from playmill.tables.columns import Array

DIGITS = 12
"""How many hexadecimal digits of a hash the edits keep."""


class Stretch(NamedTuple):
    """Some consecutive rows of a recording."""

    recording: Selected
    start: int
    stop: int


class HashedEpisode(NamedTuple):
    """An episode's place in its recording, and the hashes by which it is recognised."""

    recording: Selected
    number: int
    start: int
    stop: int
    steps: Array
    """The hash of each row up to the last action. A last observation gets another hash when its episode grows."""
    ids: tuple[int, int, int]
    """A hash of all the steps of the previous episode in the file, of this one, and of the next. 0 means none."""

    @property
    def place(self) -> tuple[str, int]:
        return plain(self.recording.path), self.start


class Recordings:
    """The recordings of one dataset, in which edits are placed."""

    def __init__(self, store: Store, selected: Sequence[Selected], verdicts: Sequence[Verdict] = ()) -> None:
        self.store, self.selected, self.verdicts = store, selected, verdicts
        self._rows: dict[str, tuple[Array, list[HashedEpisode]]] = {}

    @cached_property
    def name(self) -> str:
        """A hash that changes when any recording is added, removed, renamed or read again."""
        return content_name([(each.path, each.session.name) for each in self.selected])

    @cached_property
    def by_path(self) -> dict[str, Selected]:
        return {plain(each.path): each for each in self.selected}

    @cached_property
    def by_file(self) -> dict[str, Selected]:
        return {file_of(each): each for each in self.selected}

    @cached_property
    def duplicates(self) -> dict[str, str]:
        """The hash of each file that is not used because an equal file is, by its path."""
        unused = (each for each in self.verdicts if each.status == "duplicate")
        return {plain(each.path): each.session.content[:DIGITS] for each in unused if each.session}

    @cached_property
    def episodes(self) -> list[HashedEpisode]:
        return [episode for each in self.selected for episode in self.episodes_of(each)]

    @cached_property
    def openings(self) -> Openings:
        return Openings(each.steps for each in self.episodes)

    def index(self) -> StepIndex:
        """Returns an index of every row, with a sequence for each recording. It is a copy, so it is not kept."""
        return StepIndex.of([self.hashes_of(each) for each in self.selected])

    def used_for(self, path: str) -> Selected | None:
        """Returns the recording at a path, or the equal one that is used instead of it."""
        return self.by_path.get(path) or self.by_file.get(self.duplicates.get(path, ""))

    def hashes_of(self, recording: Selected) -> Array:
        return self._read(recording)[0]

    def episodes_of(self, recording: Selected) -> list[HashedEpisode]:
        return self._read(recording)[1]

    def episodes_under(self, stretch: Stretch) -> list[HashedEpisode]:
        """Returns the episodes that have any row in the stretch."""
        episodes = self.episodes_of(stretch.recording)
        first = bisect_right(episodes, stretch.start, key=lambda each: each.stop)
        return episodes[first : bisect_left(episodes, stretch.stop, key=lambda each: each.start)]

    def _read(self, recording: Selected) -> tuple[Array, list[HashedEpisode]]:
        if recording.path not in self._rows:
            rows = read_rows([recording.session], [self.store.sessions / recording.session.name])
            hashes, starts = rows[STEP_HASH], np.flatnonzero(np.diff(rows[EPISODE], prepend=-1))
            last_actions = np.maximum.reduceat(np.arange(len(hashes)) * rows[HAS_TARGET], starts).clip(starts)
            steps = [hashes[start : last + 1] for start, last in zip(starts, last_actions, strict=True)]
            ids = [0, *(xxhash.xxh3_64_intdigest(each.data) for each in steps), 0]
            numbers = rows[EPISODE][starts].tolist()
            episodes = [
                HashedEpisode(recording, numbers[n], start, stop, steps[n], (ids[n], ids[n + 1], ids[n + 2]))
                for n, (start, stop) in enumerate(pairwise([*starts.tolist(), len(hashes)]))
            ]
            self._rows[recording.path] = hashes, episodes
        return self._rows[recording.path]


def file_of(recording: Selected) -> str:
    """Returns a short hash of the bytes of a recording's file. The edits call that hash a *file*."""
    return recording.session.content[:DIGITS]


def plain(path: str) -> str:
    """Spells a path in one way. Windows writes backslashes, and macOS spells an accent in two characters."""
    return unicodedata.normalize("NFC", path).replace("\\", "/")


def file_name(path: str) -> str:
    return plain(path).rpartition("/")[2]

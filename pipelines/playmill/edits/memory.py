"""What a store remembers of the edits from one build to the next. It holds hashes of steps, and no text of a note."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pydantic

from playmill.edits.ranges import Range, as_ranges, joined
from playmill.edits.recordings import HashedEpisode, file_of, plain
from playmill.model.records import Record
from playmill.storage.files import read_json
from playmill.storage.store import Store
from playmill.tables.columns import Array


@dataclass
class FirstPlace:
    """Where an edit was first found, and what later builds have to know about its recording."""

    file: str
    """The hash of its recording's file at that time."""
    start: int
    stop: int
    """The rows that it had there, which may be fewer than it names."""
    earlier_file: str | None = None
    """A different file that the previous version had at the same path. A hand-written edit may be about that one."""
    file_rows: int | None = None
    """The length of a file that no version had when the edit was written by hand. It may have lacked its start."""
    whole: tuple[str, str] | None = None
    """The last known path and file of the recording, if the edit is about the whole of it."""
    duplicate: str | None = None
    """The file that the edit names, if the last build used an equal file at another path instead."""
    is_partly_lost: bool = False
    """Whether other steps have taken the place of one of its episodes."""


@dataclass(eq=False)
class Track:
    """One episode: every step that it has ever had, and the ranges of those steps that each edit covers.

    An edit therefore survives a trim, and covers its rows again when they return. The first six fields describe the
    episode as it was last seen.
    """

    path: str
    file: str
    session: str
    start: int
    stop: int
    ids: tuple[int, int, int]
    hashes: bytes
    """The episode's steps, including those that it has lost at either end."""
    lead: int = 0
    """How many steps it has lost at its start."""
    ranges: dict[str, list[Range]] = field(default_factory=dict)
    """The positions in `steps` that each edit covers, by the edit's name."""
    opening: int = 0
    """How many of its first steps are known to be the game's fixed opening."""
    has_copy: bool = False
    """Whether another episode has ever held all its steps."""
    is_present: bool = True
    """Whether some episode of the recordings is taken to be this one."""

    @classmethod
    def of(cls, episode: HashedEpisode) -> Self:
        recording = episode.recording
        place = plain(recording.path), file_of(recording), recording.session.name, episode.start, episode.stop
        return cls(*place, episode.ids, episode.steps.tobytes())

    @property
    def place(self) -> tuple[str, int]:
        return self.path, self.start

    @property
    def steps(self) -> Array:
        return np.frombuffer(self.hashes, np.uint64)

    def cover(self, edit: str, ranges: Iterable[Range]) -> None:
        """Adds positions in `steps` to those that an edit covers."""
        if covered := joined([*self.ranges.get(edit, ()), *ranges]):
            self.ranges[edit] = covered

    def rows(self) -> Iterator[tuple[str, int, int]]:
        """Yields each edit's name with the rows that it covers in the episode's file."""
        offset = self.start - self.lead
        for edit, ranges in self.ranges.items():
            clipped = ((max(first + offset, self.start), min(end + offset, self.stop)) for first, end in ranges)
            yield from ((edit, start, stop) for start, stop in clipped if start < stop)

    def edits_among(self, positions: Array) -> dict[str, list[Range]]:
        """Takes an array of positions in `steps`, and returns the ranges of that array that each edit covers."""
        order = np.argsort(positions, kind="stable")
        ascending, covered = positions[order], {}
        for edit, ranges in self.ranges.items():
            places = np.sort(np.concatenate([order[first:end] for first, end in np.searchsorted(ascending, ranges)]))
            if len(places):
                covered[edit] = as_ranges(places)
        return covered


class EditedSteps(Record):
    """The content of `edited-steps.json`."""

    model_config = pydantic.ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    recordings: str = ""
    """The `Recordings.name` of the recordings in which the tracks were last looked for."""
    first_places: dict[str, FirstPlace] = {}
    """The first place of each edit that has ever matched, by the edit's name."""
    tracks: list[Track] = []

    @classmethod
    def load(cls, store: Store) -> Self:
        return read_json(store.edited_steps, cls)

    def save(self, store: Store) -> None:
        if self.first_places:
            store.write_json(store.edited_steps, self.model_dump_json())
        else:
            store.edited_steps.unlink(missing_ok=True)

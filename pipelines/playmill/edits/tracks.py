"""Defines *tracks*, the store's memory of each edited episode, and judges whether an episode is a remembered one.

A *lookalike* is an episode without the edit that could be taken for an edited one, such as a copy. It gets a track too.
Each episode goes to the one track that fits it best, so a lookalike keeps its own track when the edited episode is
deleted, and the edit does not pass to it. docs/review.md gives users the rules, under "When recordings change".
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from playmill.edits.ranges import Range, Ranges, as_ranges, joined
from playmill.edits.recordings import HashedEpisode, Recordings, Stretch, file_of, plain
from playmill.steps.alignment import Alignment, align
from playmill.steps.openings import LONGEST_OPENING, TELLING_START, Openings
from playmill.tables.columns import Array

_FEWEST_STEPS = 8  # Fewer can end one episode and start another by chance.


@dataclass(eq=False)
class Track:
    """The store's memory of one episode: its step hashes, even those trimmed off, and which steps each edit covers.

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
    """The episode's 64-bit step hashes as bytes, including those of steps that were trimmed off either end."""
    lead: int = 0
    """How many of the remembered steps have been trimmed off the episode's start."""
    ranges: dict[str, list[Range]] = field(default_factory=dict)
    """The positions in `steps` that each edit covers, by the edit's name."""
    opening: int = 0
    """How many of the episode's first steps are known to be the game's fixed opening, which other episodes share."""
    has_copy: bool = False
    """Whether another episode has ever held all of this episode's steps."""
    is_present: bool = True
    """Whether the episode was found when the recordings were last searched."""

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
        """Adds `ranges`, which are positions in `steps`, to those covered by the edit with the name `edit`."""
        if covered := joined([*self.ranges.get(edit, ()), *ranges]):
            self.ranges[edit] = covered

    def rows(self) -> Iterator[tuple[str, int, int]]:
        """Yields (edit name, start, stop) for each edited range, as rows of the recording, without trimmed steps."""
        offset = self.start - self.lead
        for edit, ranges in self.ranges.items():
            clipped = ((max(first + offset, self.start), min(end + offset, self.stop)) for first, end in ranges)
            yield from ((edit, start, stop) for start, stop in clipped if start < stop)

    def edits_among(self, positions: Array) -> dict[str, list[Range]]:
        """Returns, by edit name, the ranges of indices i for which that edit covers the step `steps[positions[i]]`."""
        order = np.argsort(positions, kind="stable")
        ascending, covered = positions[order], {}
        for edit, ranges in self.ranges.items():
            places = np.sort(np.concatenate([order[first:end] for first, end in np.searchsorted(ascending, ranges)]))
            if len(places):
                covered[edit] = as_ranges(places)
        return covered


class Candidate(NamedTuple):
    """A possible match between a remembered episode (`track`) and one of today's, with how their steps line up."""

    track: Track
    episode: HashedEpisode
    alignment: Alignment


def find_candidates(tracks: Sequence[Track], recordings: Recordings) -> Iterator[Candidate]:
    """Yields possible matches for each remembered episode: those that share rare steps, and the one at its old rows."""
    episodes = recordings.episodes
    numbers = {episode.place: number for number, episode in enumerate(episodes)}
    in_place = {(old, numbers[track.place]): track.lead for old, track in enumerate(tracks) if track.place in numbers}
    for old, new, alignment in align([each.steps for each in tracks], [each.steps for each in episodes], in_place):
        yield Candidate(tracks[old], episodes[new], alignment)


def is_same_play(candidate: Candidate, openings: Openings, *, in_own_file: bool) -> bool:
    """Says whether a candidate's episode is the remembered one, though it may be trimmed, extended or altered.

    Less evidence will do with `in_own_file`, which says that it is in the file where the remembered one was last seen.
    """
    track, episode, alignment = candidate
    agreed, differing = alignment.agreed, alignment.differing
    is_in_place = track.is_present and episode.place == track.place
    if is_in_place and episode.stop == episode.recording.session.rows and len(agreed) == len(episode.steps):
        return True  # Its file was cut short, perhaps to within the game's opening.
    if len(agreed) >= LONGEST_OPENING:
        return True
    if len(differing):
        # Episodes that only open alike part ways for good, while an altered episode agrees again.
        agrees_again = bool((agreed > differing[0]).sum() >= max(len(differing), _FEWEST_STEPS))
        return in_own_file and (agrees_again or _keeps_edited_steps(candidate, openings))
    lengths = len(track.steps), len(episode.steps)
    if len(agreed) == max(lengths):
        return True
    old_opening = max(track.opening, openings.length_in(track.steps))
    if agreed[-1] < old_opening or alignment.reach <= openings.length_in(episode.steps):
        return False
    is_only_a_start = alignment.first == agreed[0] == 0 and not in_own_file
    return len(agreed) >= (TELLING_START if is_only_a_start else min(_FEWEST_STEPS, *lengths))


def _keeps_edited_steps(candidate: Candidate, openings: Openings) -> bool:
    """Says whether an episode that differs from the remembered one still shares a long run of steps with it.

    The run must go on past the game's opening for longer than chance would have it. If many steps differ, it must also
    touch an edit, if there is one. Such an episode may have been rewritten in part, or be a different one. Steps cannot
    decide, and to serve a cut row is the worse error.
    """
    track, episode, alignment = candidate
    old, new = track.steps, episode.steps
    # A backup of the old steps parts ways with the new ones too, and is no sign of a fixed opening.
    old_opening = max(track.opening, openings.length_apart_from(old, new))
    starts_alike = alignment.first == alignment.sources[0] == 0
    needed = min(_FEWEST_STEPS, (max(len(old), len(new)) + 1) // 2) if starts_alike else TELLING_START
    if len(alignment.agreed) < needed or alignment.reach < openings.length_apart_from(new, old) + needed:
        return False
    runs = [(first, end) for first, end in as_ranges(alignment.agreed) if end - max(first, old_opening) >= needed]
    edited = [each for ranges in track.ranges.values() for each in ranges]
    if not edited or len(alignment.differing) < _FEWEST_STEPS:
        return bool(runs)
    return any(start < end and first < stop for first, end in runs for start, stop in edited)


class Tracks:
    """All the remembered episodes with their edits: those `present` in these recordings, and the `absent` ones."""

    def __init__(self, recordings: Recordings, tracks: Collection[Track] = ()) -> None:
        self.recordings = recordings
        self.present = {each.place: each for each in tracks if each.is_present}
        self.absent = [each for each in tracks if not each.is_present]

    @property
    def all(self) -> list[Track]:
        return [*self.present.values(), *self.absent]

    def cover(self, edit: str, stretch: Stretch) -> None:
        """Makes the edit with the name `edit` cover these rows too. Their episodes are remembered from now on."""
        for episode in self.recordings.episodes_under(stretch):
            track = self._track_of(episode)
            offset = track.lead - episode.start
            track.cover(edit, [(max(stretch.start, episode.start) + offset, min(stretch.stop, episode.stop) + offset)])

    def stretches(self) -> defaultdict[str, list[Stretch]]:
        """Returns the rows that each edit covers, by the edit's name, in order of path and row."""
        table = Ranges(
            (edit, track.path, (start, stop)) for track in self.present.values() for edit, start, stop in track.rows()
        )
        found = defaultdict(list)
        for edit, path, rows in sorted(table):
            found[edit].append(Stretch(self.recordings.by_path[str(path)], *rows))
        return found

    def track_lookalikes(self) -> list[tuple[str, HashedEpisode]]:
        """Starts remembering each episode that could be mistaken for an edited one, so that no edit later moves to it.

        Returns (edit name, episode) for each newly remembered episode that holds a copy of that edit's steps.
        """
        if not (edited := [each for each in self.all if each.ranges]):
            return []
        openings, already_tracked = self.recordings.openings, set(self.present)
        for track in edited:
            track.opening = max(track.opening, openings.length_in(track.steps))
        by_id = {each.ids[1]: each for each in edited}
        copies: list[tuple[str, HashedEpisode]] = []
        for episode in self.recordings.episodes:
            if episode.place not in already_tracked and (equal := by_id.get(episode.ids[1])):
                self._track_of(episode)
                copies += [(edit, episode) for edit, _, _ in equal.rows()]
            elif openings.is_only_a_start(episode.steps):
                self._track_of(episode)
        for candidate in find_candidates(edited, self.recordings):
            track, episode, alignment = candidate
            if self.present.get(episode.place) is not track and is_same_play(candidate, openings, in_own_file=True):
                track.has_copy |= len(alignment.agreed) == len(track.steps)
                if episode.place not in already_tracked:
                    self._track_of(episode).opening = openings.length_in(episode.steps)
                    copies += [(edit, episode) for edit in track.edits_among(alignment.agreed)]
        return copies

    def _track_of(self, episode: HashedEpisode) -> Track:
        if episode.place not in self.present:
            self.present[episode.place] = Track.of(episode)
        return self.present[episode.place]

"""Follows the episodes that have edits from one state of the recordings to the next.

A *track* is what the store remembers of one episode: every step that it has ever had, and the ranges of them that each
edit covers. So an edit survives a trim, and covers its rows again when they return. A track is *present* while some
episode is taken to be it, and *absent* otherwise. Its *own file* is the recording that it was last seen in, even if
that has been renamed or changed. Less evidence is needed to find it there than elsewhere.

A *lookalike* is an episode without the edit that could be taken for an edited one, such as a copy. It gets a track too.
Each episode goes to the one track that fits it best, so a lookalike keeps its own track when the edited episode is
deleted, and the edit does not pass to it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from playmill.edits.overlaps import (
    SAME_START,
    Overlap,
    find_landmarks,
    is_same_play,
    keeps_edited_steps,
    lay_beside,
    runs_of,
)
from playmill.edits.ranges import Range, joined
from playmill.edits.recordings import Episode, Recordings, Stretch, file_name, file_of, plain
from playmill.tables.columns import Array


@dataclass(eq=False)
class Track:
    path: str
    file: str
    session: str
    start: int
    stop: int
    ids: tuple[int, int, int]
    """These six fields describe the episode as it was last seen."""
    hashes: bytes
    """Its steps, with those that it has lost at either end."""
    lead: int = 0
    """How many steps it has lost at its start."""
    ranges: dict[str, list[Range]] = field(default_factory=dict)
    """By the name of each edit, the positions in `hashes` that the edit covers."""
    opening: int = 0
    """How many of its first steps are known to be the game's fixed opening."""
    has_copy: bool = False
    """Whether a lookalike has held all its steps."""
    is_present: bool = True

    @classmethod
    def of(cls, episode: Episode) -> Self:
        recording = episode.recording
        place = plain(recording.path), file_of(recording), recording.session.name, episode.start, episode.stop
        return cls(*place, episode.ids, episode.steps.tobytes())

    @property
    def steps(self) -> Array:
        return np.frombuffer(self.hashes, np.uint64)

    def cover(self, edit: str, ranges: Iterable[Range]) -> None:
        if covered := joined([*self.ranges.get(edit, ()), *ranges]):
            self.ranges[edit] = covered

    def rows(self) -> Iterator[tuple[str, int, int]]:
        """Yields each edit's name with the rows that it covers in the episode's file."""
        offset = self.start - self.lead
        for edit, ranges in self.ranges.items():
            clipped = ((max(first + offset, self.start), min(end + offset, self.stop)) for first, end in ranges)
            yield from ((edit, start, stop) for start, stop in clipped if start < stop)


class _Pair(NamedTuple):
    track: Track
    episode: Episode
    overlap: Overlap


class Tracks:
    """The tracks in one state of the recordings."""

    def __init__(self, recordings: Recordings, tracks: Collection[Track] = ()) -> None:
        self.recordings = recordings
        self.present = {(each.path, each.start): each for each in tracks if each.is_present}
        self.absent = [each for each in tracks if not each.is_present]
        self.overwritten: set[str] = set()
        """The names of the edits that have just lost an episode, in whose place their file now has unknown steps."""

    @property
    def all(self) -> list[Track]:
        return [*self.present.values(), *self.absent]

    def cover(self, edit: str, stretch: Stretch) -> None:
        """Adds these rows to those that the edit has."""
        for episode in self.recordings.episodes_under(stretch):
            track = self._track_of(episode)
            offset = track.lead - episode.start
            track.cover(edit, [(max(stretch.start, episode.start) + offset, min(stretch.stop, episode.stop) + offset)])

    def stretches(self) -> defaultdict[str, list[Stretch]]:
        """Returns the rows that each edit covers."""
        rows: defaultdict[tuple[str, str], list[Range]] = defaultdict(list)
        for track in self.present.values():
            for edit, start, stop in track.rows():
                rows[edit, track.path].append((start, stop))
        found: defaultdict[str, list[Stretch]] = defaultdict(list)
        for (edit, path), ranges in sorted(rows.items()):
            found[edit] += [Stretch(self.recordings.by_path[path], *each) for each in joined(ranges)]
        return found

    def track_lookalikes(self) -> list[tuple[str, Episode]]:
        """Starts a track for each episode that could be taken for an edited one.

        Returns the name of each edit whose steps one of these episodes holds too, with that episode.
        """
        if not (edited := [each for each in self.all if each.ranges]):
            return []
        for track in edited:
            track.opening = max(track.opening, self.recordings.opening_of(track.steps))
        recordings, tracked = self.recordings, set(self.present)
        by_id, copies = {each.ids[1]: each for each in edited}, []
        for episode in recordings.episodes:
            if _place(episode) not in tracked and (equal := by_id.get(episode.ids[1])):
                self._track_of(episode)
                copies += [(edit, episode) for edit, _, _ in equal.rows()]
            elif recordings.is_only_a_start(episode.steps):
                self._track_of(episode)
        for track, episode, overlap in _overlapping(edited, recordings):
            is_itself = self.present.get(_place(episode)) is track
            if not is_itself and _fits(track, episode, overlap, recordings, in_own_file=True):
                track.has_copy |= len(overlap.agreed) == len(track.steps)
                if _place(episode) not in tracked:
                    self._track_of(episode).opening = recordings.opening_of(episode.steps)
                    copies += [(edit, episode) for edit in _carried(track, overlap.agreed)]
        return copies

    def _track_of(self, episode: Episode) -> Track:
        if _place(episode) not in self.present:
            self.present[_place(episode)] = Track.of(episode)
        return self.present[_place(episode)]


def follow(tracks: Collection[Track], recordings: Recordings, growing: Collection[str]) -> Tracks:
    """Finds each track's episode in these recordings. The edits named in `growing` grow with their episodes."""
    return _Following(tracks, recordings, growing).result()


class _Following:
    def __init__(self, tracks: Collection[Track], recordings: Recordings, growing: Collection[str]) -> None:
        self._recordings, self._growing = recordings, growing
        self._files = {each.file for each in tracks if each.is_present}
        self._ids = {each.ids[1] for each in tracks if each.is_present}
        self._before = [each for each in tracks if each.is_present]
        self._found: dict[tuple[str, int], Track] = {}
        self._waiting: dict[Track, None] = {}
        for track in sorted(tracks, key=lambda each: (not each.is_present, each.path, each.start)):
            recording = recordings.by_path.get(track.path)
            if recording and recording.session.name == track.session and (track.path, track.start) not in self._found:
                self._found[track.path, track.start] = replace(track, is_present=True)
            else:
                self._waiting[track] = None
        self._taken: list[_Pair] = []

    def result(self) -> Tracks:
        """Gives each episode to the track with the best claim.

        A track that was there last time comes before one that had gone, its own file before any other, and equal
        steps before an overlap.
        """
        if self._waiting:
            pairs = self._fitting_pairs()
            for was_present, in_own_file in product((True, False), repeat=2):
                self._take_equal_episodes(was_present=was_present, in_own_file=in_own_file)
                for pair in pairs:
                    is_turn = (pair.track.is_present, self._is_in_own_file(pair.track, pair.episode)) == (
                        was_present,
                        in_own_file,
                    )
                    if is_turn and pair.track in self._waiting and _place(pair.episode) not in self._found:
                        self._take(pair)
            self._take_pieces(pairs)
        absent = [replace(each, is_present=False) for each in self._waiting]
        tracks = Tracks(self._recordings, [*self._found.values(), *absent])
        tracks.overwritten = {edit for track in self._overwritten() for edit in track.ranges}
        return tracks

    def _overwritten(self) -> Iterator[Track]:
        """Yields each track that has just gone and left an unknown episode in its place, which a trim does not.

        That place is beside a neighbour that was found. Where no track of the file was found, it is the old rows.
        """
        known = {each for track in self._before for each in track.ids}
        ending = {(pair.track.path, pair.track.stop): pair.episode for pair in self._taken if pair.track.is_present}
        starting = {(pair.track.path, pair.track.start): pair.episode for pair in self._taken if pair.track.is_present}
        followed_paths = {path for path, _ in starting}
        for track in (each for each in self._waiting if each.is_present):
            rows = []
            if before := ending.get((track.path, track.start)):
                rows.append((before.recording, before.stop))
            if after := starting.get((track.path, track.stop)):
                rows.append((after.recording, after.start - 1))
            if track.path not in followed_paths and (own := self._own_file_of(track)):
                rows.append((self._recordings.by_path[plain(own)], track.start))
            there = [each for one, row in rows for each in self._recordings.episodes_under(Stretch(one, row, row + 1))]
            if any(_place(each) not in self._found and each.ids[1] not in known for each in there):
                yield track

    def _own_file_of(self, track: Track) -> str | None:
        """Returns the path of the track's own file: its old path, unless another known file has taken that name."""
        at_path, renamed = self._recordings.by_path.get(track.path), self._recordings.by_file.get(track.file)
        own = at_path if at_path and (not renamed or file_of(at_path) not in self._files) else renamed
        return own.path if own else None

    def _is_in_own_file(self, track: Track, episode: Episode) -> bool:
        return self._own_file_of(track) == episode.recording.path

    def _may_be_a_copy(self, track: Track, episode: Episode) -> bool:
        """Whether an episode that fits the track may as well be a new copy of one of the track's lookalikes."""
        if track.is_present:
            return episode.ids[1] in self._ids and episode.ids[1] != track.ids[1]
        return episode.ids[1] in self._ids or track.has_copy

    def _take_equal_episodes(self, *, was_present: bool, in_own_file: bool) -> None:
        """Tells equal episodes apart by their neighbours in the file, and then by their order."""
        for neighbours in (slice(0, 3), slice(0, 2), slice(1, 3), slice(1, 2)):
            free: defaultdict[tuple[object, str | None], list[Episode]] = defaultdict(list)
            for episode in reversed(self._recordings.episodes):
                if _place(episode) not in self._found:
                    free[episode.ids[neighbours], episode.recording.path if in_own_file else ""].append(episode)
            for track in [each for each in self._waiting if each.is_present == was_present]:
                equal = free.get((track.ids[neighbours], self._own_file_of(track) if in_own_file else ""))
                if equal and (in_own_file or not self._may_be_a_copy(track, equal[-1])):
                    episode = equal.pop()
                    sources = track.lead + np.arange(len(episode.steps))
                    self._take(_Pair(track, episode, Overlap(0, sources, sources, sources[:0], len(sources))))

    def _fitting_pairs(self) -> list[_Pair]:
        """Returns the overlaps that are the same play, the likeliest first."""
        tracks, pairs = list(self._waiting), []
        for track, episode, overlap in _overlapping(tracks, self._recordings):
            in_own_file = self._is_in_own_file(track, episode)
            if (in_own_file or not self._may_be_a_copy(track, episode)) and _fits(
                track, episode, overlap, self._recordings, in_own_file=in_own_file
            ):
                pairs.append(_Pair(track, episode, overlap))

        def unlikeliness(pair: _Pair) -> tuple[int, bool, int, int]:
            track, episode, overlap = pair
            neighbours = (track.ids[0] == episode.ids[0]) + (track.ids[2] == episode.ids[2])
            is_renamed = file_name(track.path) != file_name(episode.recording.path)
            change = track.stop - track.start + len(episode.steps) - 2 * len(overlap.agreed)
            return -neighbours, is_renamed, abs(change), abs(track.start - episode.start)

        return sorted(pairs, key=unlikeliness)

    def _take_pieces(self, pairs: list[_Pair]) -> None:
        """Follows an episode that was split in two, or joined to another. No step and no row is taken twice."""
        steps_taken: defaultdict[Track, list[Range]] = defaultdict(list)
        rows_taken: defaultdict[tuple[str, int], list[Range]] = defaultdict(list)

        def take_if_free(pair: _Pair) -> bool:
            track, episode, overlap = pair
            steps, rows = (overlap.agreed[0], overlap.agreed[-1] + 1), (overlap.first, overlap.reach)
            claims = (steps, steps_taken[track]), (rows, rows_taken[_place(episode)])
            if any(start < own[1] and own[0] < stop for own, taken in claims for start, stop in taken):
                return False
            for own, taken in claims:
                taken.append(own)
            return True

        changed = {_place(pair.episode) for pair in self._taken if take_if_free(pair)}
        for pair in pairs:
            is_unchanged = _place(pair.episode) in self._found and _place(pair.episode) not in changed
            if pair.track.is_present and not is_unchanged and take_if_free(pair):
                changed.add(_place(pair.episode))
                self._take(pair)

    def _take(self, pair: _Pair) -> None:
        """Moves the track's edits to the episode. The first that is found also keeps the steps that it has lost."""
        track, episode, overlap = pair
        old, first, sources = track.steps, overlap.first, overlap.sources
        is_first_found = track in self._waiting and _place(episode) not in self._found
        before = old[: sources.min() if is_first_found and first == 0 else 0]
        after = old[sources.max() + 1 if is_first_found and first + len(sources) == len(episode.steps) else len(old) :]
        if _place(episode) not in self._found:
            self._found[_place(episode)] = replace(
                Track.of(episode),
                hashes=np.concatenate([before, episode.steps, after]).tobytes(),
                lead=len(before),
                opening=track.opening,
                has_copy=track.has_copy,
            )
        new, rows = self._found[_place(episode)], episode.stop - episode.start
        # One more position follows the steps, for the last observation.
        sources = np.concatenate([np.arange(len(before)), sources, sources.max() + 1 + np.arange(len(after) + 1)])
        offset = new.lead + first - len(before)
        for edit, ranges in _carried(track, sources).items():
            new.cover(edit, [(start + offset, stop + offset) for start, stop in ranges])
        if is_first_found and (first == 0 or self._is_in_own_file(track, episode)):
            covered = (edit for edit, start, stop in track.rows() if (start, stop) == (track.start, track.stop))
            for edit in (each for each in covered if each in self._growing):
                new.cover(edit, [(new.lead, new.lead + rows)])
        self._waiting.pop(track, None)
        self._taken.append(pair)


def _place(episode: Episode) -> tuple[str, int]:
    return plain(episode.recording.path), episode.start


def _overlapping(tracks: list[Track], recordings: Recordings) -> Iterator[_Pair]:
    """Lays each track beside the episodes that share rare steps with it, and beside the one that is in its place."""
    episodes = recordings.episodes
    found = find_landmarks([each.steps for each in tracks], [each.steps for each in episodes])
    landmarks = {(old, new): marks for old, new, marks in found}
    numbers = {_place(episode): number for number, episode in enumerate(episodes)}
    for old, track in enumerate(tracks):
        if (new := numbers.get((track.path, track.start))) is not None:
            landmarks.setdefault((old, new), SAME_START._replace(old=SAME_START.old + track.lead))
    for (old, new), marks in landmarks.items():
        yield _Pair(tracks[old], episodes[new], lay_beside(tracks[old].steps, episodes[new].steps, marks))


def _fits(track: Track, episode: Episode, overlap: Overlap, recordings: Recordings, *, in_own_file: bool) -> bool:
    """Whether the episode may be the track's. `in_own_file` says that it lies in the track's own file."""
    is_in_place = track.is_present and _place(episode) == (track.path, track.start)
    if is_in_place and episode.stop == episode.recording.session.rows and len(overlap.agreed) == len(episode.steps):
        return True  # Its file was cut short, perhaps to within the game's opening.
    old, new = track.steps, episode.steps
    lengths, openings = (
        (len(old), len(new)),
        (max(track.opening, recordings.opening_of(old)), recordings.opening_of(new)),
    )
    if is_same_play(overlap, lengths, openings, in_own_file=in_own_file):
        return True
    if not (in_own_file and len(overlap.differing)):
        return False
    # A backup of the old steps parts ways with the new ones too, and is no sign of a fixed opening.
    openings = max(track.opening, recordings.opening_apart_from(old, new)), recordings.opening_apart_from(new, old)
    return keeps_edited_steps(overlap, lengths, openings, [each for some in track.ranges.values() for each in some])


def _carried(track: Track, sources: Array) -> dict[str, list[Range]]:
    """Returns, for each edit, the ranges of `sources` that hold its positions in the track."""
    order = np.argsort(sources, kind="stable")
    ascending, carried = sources[order], {}
    for edit, ranges in track.ranges.items():
        places = np.sort(np.concatenate([order[first:end] for first, end in np.searchsorted(ascending, ranges)]))
        if len(places):
            carried[edit] = runs_of(places)
    return carried

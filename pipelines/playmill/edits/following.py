"""Finds edited episodes again in recordings that have changed, and moves their edits to the new rows.

A *track* is the store's memory of one episode and of its edits. A track's *own file* is the recording that it was last
seen in, even if that has been renamed or changed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from playmill.edits.ranges import Range
from playmill.edits.recordings import HashedEpisode, Recordings, Stretch, file_name, file_of, plain
from playmill.edits.tracks import Candidate, Track, Tracks, find_candidates, is_same_play
from playmill.steps.alignment import Alignment


class Following:
    """Matches remembered episodes (*tracks*) to today's episodes, and moves their edits there. The result is `tracks`.

    A track whose recording is unchanged keeps its episode. Among the others, a track that was present last time comes
    before an absent one, its own file before any other file, and equal steps before an overlap.
    """

    def __init__(self, tracks: Collection[Track], recordings: Recordings, growing: Collection[str]) -> None:
        """Does all the matching. `growing` names the edits of whole episodes, which also cover rows that those gain."""
        self._recordings, self._growing = recordings, growing
        self._were_present = [each for each in tracks if each.is_present]
        self._known_files = {each.file for each in self._were_present}
        self._known_ids = {each.ids[1] for each in self._were_present}
        self._found: dict[tuple[str, int], Track] = {}
        self._waiting: dict[Track, None] = {}
        self._taken: list[Candidate] = []
        for track in sorted(tracks, key=lambda each: (not each.is_present, each.place)):
            recording = recordings.by_path.get(track.path)
            if recording and recording.session.name == track.session and track.place not in self._found:
                self._found[track.place] = replace(track, is_present=True)
            else:
                self._waiting[track] = None
        if self._waiting:
            self._find_waiting_tracks()
        absent = [replace(each, is_present=False) for each in self._waiting]
        self.tracks = Tracks(recordings, [*self._found.values(), *absent])
        """The tracks, updated to their places in the new recordings. Those that were not found are kept as absent."""

    def overwritten_edits(self) -> Iterator[str]:
        """Yields the name of each edit whose episode has just vanished, and been replaced by an unknown episode.

        The replacement is sought beside the old episode's neighbours in its file, or else at its old rows.
        """
        known = {each for track in self._were_present for each in track.ids}
        moved = [each for each in self._taken if each.track.is_present]
        ending = {(track.path, track.stop): episode for track, episode, _ in moved}
        starting = {track.place: episode for track, episode, _ in moved}
        followed_paths = {path for path, _ in starting}
        for track in (each for each in self._waiting if each.is_present):
            rows = []
            if before := ending.get(track.place):
                rows.append((before.recording, before.stop))
            if after := starting.get((track.path, track.stop)):
                rows.append((after.recording, after.start - 1))
            if track.path not in followed_paths and (own := self._own_path_of(track)):
                rows.append((self._recordings.by_path[plain(own)], track.start))
            there = [each for one, row in rows for each in self._recordings.episodes_under(Stretch(one, row, row + 1))]
            if any(each.place not in self._found and each.ids[1] not in known for each in there):
                yield from track.ranges

    def _find_waiting_tracks(self) -> None:
        candidates = sorted(
            filter(self._fits, find_candidates(list(self._waiting), self._recordings)), key=_unlikeliness
        )
        for was_present, in_own_file in product((True, False), repeat=2):
            self._take_equal_episodes(was_present=was_present, in_own_file=in_own_file)
            for candidate in candidates:
                track, episode, _ = candidate
                is_its_turn = track.is_present == was_present and self._is_in_own_file(track, episode) == in_own_file
                if is_its_turn and track in self._waiting and episode.place not in self._found:
                    self._take(candidate)
        self._take_pieces(candidates)

    def _fits(self, candidate: Candidate) -> bool:
        in_own_file = self._is_in_own_file(candidate.track, candidate.episode)
        if not in_own_file and self._may_be_a_copy(candidate.track, candidate.episode):
            return False
        return is_same_play(candidate, self._recordings.openings, in_own_file=in_own_file)

    def _own_path_of(self, track: Track) -> str | None:
        """Returns today's path of the file that the remembered episode was last seen in, or None if that has gone.

        That is its old path, unless the file was renamed and the old path is now free or holds another known file.
        """
        at_path, renamed = self._recordings.by_path.get(track.path), self._recordings.by_file.get(track.file)
        own = at_path if at_path and (not renamed or file_of(at_path) not in self._known_files) else renamed
        return own.path if own else None

    def _is_in_own_file(self, track: Track, episode: HashedEpisode) -> bool:
        return self._own_path_of(track) == episode.recording.path

    def _may_be_a_copy(self, track: Track, episode: HashedEpisode) -> bool:
        """Says whether `episode`, which matches the remembered one, may instead be a copy of another known episode."""
        if track.is_present:
            return episode.ids[1] in self._known_ids and episode.ids[1] != track.ids[1]
        return episode.ids[1] in self._known_ids or track.has_copy

    def _take_equal_episodes(self, *, was_present: bool, in_own_file: bool) -> None:
        """Matches remembered episodes that are still unmatched to free episodes with exactly the same steps.

        It handles those whose `is_present` equals `was_present`, and with `in_own_file` looks only in the file that
        each was last seen in. Equal episodes are told apart by their neighbours in the file, or by order.
        """
        for neighbours in (slice(0, 3), slice(0, 2), slice(1, 3), slice(1, 2)):
            free: defaultdict[tuple[object, str | None], list[HashedEpisode]] = defaultdict(list)
            for episode in reversed(self._recordings.episodes):
                if episode.place not in self._found:
                    free[episode.ids[neighbours], episode.recording.path if in_own_file else ""].append(episode)
            for track in [each for each in self._waiting if each.is_present == was_present]:
                equal = free.get((track.ids[neighbours], self._own_path_of(track) if in_own_file else ""))
                if equal and (in_own_file or not self._may_be_a_copy(track, equal[-1])):
                    episode = equal.pop()
                    sources = track.lead + np.arange(len(episode.steps))
                    self._take(Candidate(track, episode, Alignment(0, sources, sources, sources[:0], len(sources))))

    def _take_pieces(self, candidates: list[Candidate]) -> None:
        """Accepts more of `candidates`, so that edits follow an episode that was split in two, or joined to another.

        No remembered step and no new row is matched twice.
        """
        steps_taken: defaultdict[Track, list[Range]] = defaultdict(list)
        rows_taken: defaultdict[tuple[str, int], list[Range]] = defaultdict(list)

        def claim(candidate: Candidate) -> bool:
            track, episode, alignment = candidate
            steps, rows = (alignment.agreed[0], alignment.agreed[-1] + 1), (alignment.first, alignment.reach)
            if _meets(steps, steps_taken[track]) or _meets(rows, rows_taken[episode.place]):
                return False
            steps_taken[track].append(steps)
            rows_taken[episode.place].append(rows)
            return True

        changed = {each.episode.place for each in self._taken if claim(each)}
        for candidate in candidates:
            place = candidate.episode.place
            is_unchanged = place in self._found and place not in changed
            if candidate.track.is_present and not is_unchanged and claim(candidate):
                changed.add(place)
                self._take(candidate)

    def _take(self, candidate: Candidate) -> None:
        """Accepts a match: copies the remembered episode's edits to the matching rows of the new episode.

        The first match also keeps the hashes and edits of steps that were trimmed off either end, in case they return.
        """
        track, episode, (first, sources, *_) = candidate
        is_first_found = track in self._waiting and episode.place not in self._found
        before = after = track.steps[:0]
        if is_first_found and first == 0:
            before = track.steps[: sources.min()]
        if is_first_found and first + len(sources) == len(episode.steps):
            after = track.steps[sources.max() + 1 :]
        if episode.place not in self._found:
            self._found[episode.place] = replace(
                Track.of(episode),
                hashes=np.concatenate([before, episode.steps, after]).tobytes(),
                lead=len(before),
                opening=track.opening,
                has_copy=track.has_copy,
            )
        new = self._found[episode.place]
        # One more position follows the steps, for the last observation.
        sources = np.concatenate([np.arange(len(before)), sources, sources.max() + 1 + np.arange(len(after) + 1)])
        offset = new.lead + first - len(before)
        for edit, ranges in track.edits_among(sources).items():
            new.cover(edit, [(start + offset, stop + offset) for start, stop in ranges])
        if is_first_found and (first == 0 or self._is_in_own_file(track, episode)):
            for edit, start, stop in track.rows():
                if edit in self._growing and (start, stop) == (track.start, track.stop):
                    new.cover(edit, [(new.lead, new.lead + episode.stop - episode.start)])
        self._waiting.pop(track, None)
        self._taken.append(candidate)


def _unlikeliness(candidate: Candidate) -> tuple[int, bool, int, int]:
    """Returns a sort key that puts the likeliest match of a remembered episode first.

    It prefers the same neighbours in the file, then the same file name, the fewest changed steps, and the nearest row.
    """
    track, episode, alignment = candidate
    neighbours = (track.ids[0] == episode.ids[0]) + (track.ids[2] == episode.ids[2])
    is_renamed = file_name(track.path) != file_name(episode.recording.path)
    change = track.stop - track.start + len(episode.steps) - 2 * len(alignment.agreed)
    return -neighbours, is_renamed, abs(change), abs(track.start - episode.start)


def _meets(own: Range, others: list[Range]) -> bool:
    return any(start < own[1] and own[0] < stop for start, stop in others)

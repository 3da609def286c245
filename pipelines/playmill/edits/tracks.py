"""Ties edits to episodes, through the tracks that the store keeps of those episodes.

A *lookalike* is an episode without the edit that could be taken for an edited one, such as a copy. It gets a track too.
Each episode goes to the one track that fits it best, so a lookalike keeps its own track when the edited episode is
deleted, and the edit does not pass to it.
"""

from collections import defaultdict
from collections.abc import Collection

from playmill.edits.memory import Track
from playmill.edits.ranges import Ranges
from playmill.edits.recordings import HashedEpisode, Recordings, Stretch
from playmill.edits.same_play import find_candidates, is_same_play


class Tracks:
    """The tracks, as they lie in one set of recordings."""

    def __init__(self, recordings: Recordings, tracks: Collection[Track] = ()) -> None:
        self.recordings = recordings
        self.present = {each.place: each for each in tracks if each.is_present}
        self.absent = [each for each in tracks if not each.is_present]

    @property
    def all(self) -> list[Track]:
        return [*self.present.values(), *self.absent]

    def cover(self, edit: str, stretch: Stretch) -> None:
        """Adds rows to those that an edit covers. Episodes that have no track get one."""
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
        """Starts a track for each episode that could be taken for an edited one.

        Returns the name of each edit whose steps one of these episodes holds too, with that episode.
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

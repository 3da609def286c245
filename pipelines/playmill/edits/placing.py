"""Finds the rows that each edit is about, in recordings that may have moved, grown or been trimmed since.

An edit is placed in three ways, and covers the rows of all three:

1. A new edit gets its *first place*, which the store keeps. The review page gives its edits an *anchor*, a digest of
   their steps (see `anchors`), and that is looked for. A hand-written edit is taken *as written*: by its path and rows.
2. From then on the store has a *track* of each episode in that place, which `following` finds again in each build.
3. The edit also covers the row numbers that it gives, whenever its path holds a file that its author may have been
   looking at: the file of its anchor, the one where it was first found, the one that was there before that, or one
   that has got back a missing start. So a half-copied file that one build saw cannot make a cut miss those rows.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import pydantic

from playmill.edits.anchors import Anchor, find_anchors
from playmill.edits.file import Edit
from playmill.edits.following import Following
from playmill.edits.placed import Edits, Place, PlacedEdit
from playmill.edits.recordings import DIGITS, HashedEpisode, Recordings, Stretch, file_name, file_of, plain
from playmill.edits.tracks import Track, Tracks
from playmill.model.records import Record, content_name
from playmill.sessions.selection import Selected
from playmill.sessions.session import Session, find_session
from playmill.storage.files import read_json
from playmill.storage.store import Store


@dataclass
class FirstPlace:
    """Where an edit was first found, and what later builds have to know about its recording."""

    file: str
    """The content hash of the recording in which the edit was first found."""
    start: int
    stop: int
    """The end of the rows that the edit covered in that recording, from `start`. They may be fewer than it names."""
    earlier_file: str | None = None
    """The hash of another file that the previous version had at this path. A hand-written edit may mean that file."""
    file_rows: int | None = None
    """The recording's row count when a hand-written edit was first found, if the file was new or changed then.

    It shows later whether the file has since got back a missing start.
    """
    whole: tuple[str, str] | None = None
    """The recording's last known path and content hash, if the edit covers the whole recording."""
    duplicate: str | None = None
    """The content hash of the file that the edit names, if the last build skipped that file as a duplicate."""
    is_partly_lost: bool = False
    """Whether one of the episodes that the edit covered has been replaced by other steps."""


class EditedSteps(Record):
    """The store's memory of where each edit lies, in `edited-steps.json`. It has step hashes, and no note's text."""

    model_config = pydantic.ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    recordings: str = ""
    """A hash of the list of recordings in which the edits were last looked for: see `Recordings.name`."""
    first_places: dict[str, FirstPlace] = {}
    """Where each edit that has ever matched was first found, by the edit's hash from `name_of`."""
    tracks: list[Track] = []

    @classmethod
    def load(cls, store: Store) -> Self:
        return read_json(store.edited_steps, cls)

    def save(self, store: Store) -> None:
        if self.first_places:
            store.write_json(store.edited_steps, self.model_dump_json())
        else:
            store.edited_steps.unlink(missing_ok=True)


@dataclass
class EditState:
    """One edit of the edits file, with where it was found before and the rows that it covers now."""

    edit: Edit
    name: str
    published: list[PlacedEdit]
    """The records that the current version's manifest has for this edit: one for each range of rows."""
    first: FirstPlace | None
    """Where the edit was first found. None if it has never matched anything."""
    found: list[Stretch] = field(default_factory=list)
    """The ranges of rows that the edit covers in today's recordings."""
    is_read_otherwise: bool = False
    """Whether the edit's file is unchanged but now reads as other steps, as after a change of settings."""

    @cached_property
    def path(self) -> str:
        return path_of(self.edit)

    @cached_property
    def own_anchor(self) -> Anchor | None:
        """The anchor in the edit's `content`. None for an edit that was written, or given other rows, by hand."""
        return Anchor.in_edit(self.edit)

    @property
    def anchor(self) -> Anchor | None:
        """The anchor by which to find the edit: its own, or else the one in the current version's manifest, or None."""
        return self.own_anchor or Anchor.parse(self.published[0].anchor if self.published else None)

    @property
    def is_partly_lost(self) -> bool:
        """Whether this is a cut that still covers some rows, while other steps have taken the place of the rest."""
        first = self.first
        return bool(self.edit.decision == "cut" and self.found and first and first.is_partly_lost and not first.whole)


class Placement:
    """Finds where edits lie in the recordings. Only `remember` writes to the store."""

    def __init__(
        self,
        recordings: Recordings,
        written: Sequence[Edit],
        published: Sequence[PlacedEdit],
        sources: Mapping[str, tuple[str, str]],
    ) -> None:
        """Finds the rows of each edit in `written`, the content of the edits file.

        `published` has the current version's edits, and `sources` its recordings, as (content hash, session) by path.
        """
        self.recordings, self.published, self._sources = recordings, published, sources
        self.written = _without_repeats(written)
        named = {name_of(edit): edit for edit in self.written if edit.recording}
        memory = EditedSteps.load(recordings.store) if named else EditedSteps()
        listed = defaultdict(list)
        for each in published:
            listed[name_of(each)].append(each)
        self.states = {
            name: EditState(edit, name, listed[name], memory.first_places.get(name)) for name, edit in named.items()
        }
        """The state of each edit that names a recording, by the edit's hash from `name_of`."""
        self._growing = {name for name, edit in named.items() if not edit.rows}
        self._last_seen = memory.recordings
        self._copies: list[tuple[str, HashedEpisode]] | None = None

        known = named.keys() & memory.first_places.keys()
        for track in memory.tracks:
            track.ranges = {name: ranges for name, ranges in track.ranges.items() if name in known}
        self._tracks = self._follow_remembered(memory.tracks if known else [])
        self._follow_former_duplicates(memory.tracks)
        self._place_new_edits()
        found = self._tracks.stretches()
        for state in self.states.values():
            self._cover_as_written(state, found[state.name])
        self._note_results()

    @cached_property
    def placed(self) -> list[PlacedEdit]:
        """Every edit, once for each range of rows that it covers, and once with no rows if any part is lost."""
        placed = []
        for edit in self.written:
            places: list[Place | None] = [None]
            anchor = None
            if state := self.states.get(name_of(edit)):
                places = [Place(recording=each.path, rows=(start, stop)) for each, start, stop in state.found]
                if state.is_partly_lost or not places:
                    places.append(None)
                anchor = str(state.anchor) if not state.first and state.anchor else None
            placed += [PlacedEdit(**dict(edit), found=each, anchor=anchor) for each in places]
        return placed

    @cached_property
    def edits(self) -> Edits:
        """The cuts, labels and dismissals, for the merge to apply."""
        return Edits(self.placed)

    def new_copies(self) -> dict[str, str]:
        """Returns, by edit name, the path of a new or changed recording that holds a copy of that edit's steps.

        It is empty if the recordings are the same as when the edits were last remembered.
        """
        if self._last_seen == self.recordings.name:
            return {}
        copies = ((name, episode.recording) for name, episode in self._track_lookalikes())
        return {name: path for name, (path, _, session) in copies if session.content not in self._sources.get(path, ())}

    def remember(self) -> None:
        """Saves where each edit lies to the store's `edited-steps.json`. The caller must hold the store's lock."""
        self._track_lookalikes()
        first_places = {name: state.first for name, state in self.states.items() if state.first}
        memory = EditedSteps(recordings=self.recordings.name, first_places=first_places, tracks=self._tracks.all)
        memory.save(self.recordings.store)

    def _track_lookalikes(self) -> list[tuple[str, HashedEpisode]]:
        """Starts remembering the episodes that resemble edited ones, and returns (edit name, episode) for each copy.

        That reads every recording, so it is done only once, and only when it is needed.
        """
        if self._copies is None:
            self._copies = self._tracks.track_lookalikes()
        return self._copies

    @cached_property
    def _past(self) -> Recordings:
        """The recordings of the current version, as far as the store still has their steps."""
        store, now = self.recordings.store, {each.session.name: each.session for each in self.recordings.selected}
        sessions = {path: now.get(name) or find_session(store, name) for path, (_, name) in self._sources.items()}
        selected = [Selected(path, "", each) for path, each in sessions.items() if isinstance(each, Session)]
        past = Recordings(store, selected)
        return self.recordings if past.name == self.recordings.name else past

    @cached_property
    def _past_files(self) -> dict[str, str]:
        """The short content hash of each recording of the current version, by its path. It opens no session."""
        return {plain(path): content[:DIGITS] for path, (content, _) in self._sources.items()}

    def _follow_remembered(self, remembered: list[Track]) -> Tracks:
        """Finds the episodes that the last build remembered in today's recordings, and returns them with their edits.

        A new edit may have been made on a file of the current version that has changed since. Such an edit is first
        placed in that version's recordings, and then followed to today's along with the rest.
        """
        new = [state for state in self.states.values() if not state.first]
        past_files = set(self._past_files.values()) if new else set()
        in_past = [(state, stretch) for state in new for stretch in self._rows_in_past(state, past_files)]
        then = self._past if in_past else self.recordings
        tracks = Tracks(then, remembered) if then.name == self._last_seen else self._follow(remembered, then)
        for state, stretch in in_past:
            _give_first_place(state, stretch, tracks)
        if then is self.recordings:
            return tracks
        tracks.track_lookalikes()
        return self._follow(tracks.all, self.recordings)

    def _rows_in_past(self, state: EditState, past_files: set[str]) -> list[Stretch]:
        """Returns an edit's rows in the current version's recordings, from the manifest or else from its anchor.

        `past_files` has the content hashes of those recordings.
        """
        if places := [each.found for each in state.published if each.found]:
            recordings = [self._past.by_path.get(plain(each.recording)) for each in places]
            return [Stretch(one, *each.rows) for one, each in zip(recordings, places, strict=True) if one]
        anchor = state.own_anchor
        if anchor and anchor.file in past_files and (recording := self._past.by_file.get(anchor.file)):
            return [Stretch(recording, anchor.start, anchor.stop)]
        return []

    def _follow(self, tracks: list[Track], recordings: Recordings) -> Tracks:
        """Finds remembered episodes in `recordings`, and notes which edits are partly lost or now cover other steps.

        In an unchanged file that was read in another way, edits keep their row numbers.
        """
        to_follow, kept_rows = [], []
        for track in tracks:
            same_file = recordings.by_file.get(track.file) if track.is_present else None
            if same_file and same_file.session.name != track.session:
                kept_rows += [(name, Stretch(same_file, start, stop)) for name, start, stop in track.rows()]
                now = recordings.episodes_under(Stretch(same_file, track.start, track.stop))
                if [each.ids[1] for each in now] != [track.ids[1]]:
                    for name in track.ranges:
                        self.states[name].is_read_otherwise = True
                    continue
            to_follow.append(track)
        following = Following(to_follow, recordings, self._growing)
        for name in following.overwritten_edits():
            if first := self.states[name].first:
                first.is_partly_lost = True
        for name, stretch in kept_rows:
            following.tracks.cover(name, stretch)
        return following.tracks

    def _follow_former_duplicates(self, remembered: list[Track]) -> None:
        """Extends each edit to the file that it names, if that was a skipped duplicate last time and is now in use."""
        names_by_file = defaultdict(set)
        for state in self.states.values():
            if state.first and state.first.duplicate and state.path in self.recordings.by_path:
                names_by_file[state.path, state.first.duplicate].add(state.name)
        for (path, file), names in names_by_file.items():
            tracks = [
                replace(each, path=path, ranges={name: rows for name, rows in each.ranges.items() if name in names})
                for each in remembered
                if each.is_present and each.file == file
            ]
            for name, stretches in Following(tracks, self.recordings, self._growing).tracks.stretches().items():
                for stretch in (each for each in stretches if plain(each.recording.path) == path):
                    self._tracks.cover(name, stretch)

    def _place_new_edits(self) -> None:
        """Looks for each edit that has never matched: by its anchor, or by its path and rows if it has no anchor."""
        recordings, sought = self.recordings, []
        for state in (each for each in self.states.values() if not each.first):
            own, anchor = recordings.used_for(state.path), state.anchor
            if not anchor:
                self._place_as_written(state)
            elif own and file_of(own) == anchor.file:
                self._place_at_anchor(state, anchor, Stretch(own, anchor.start, anchor.stop))
            else:
                sought.append((state, anchor))
        # If the current version found nothing for an edit, any steps in it that fit the anchor were only lookalikes.
        lost = {anchor for state, anchor in sought if any(not each.found for each in state.published)}
        with_lookalikes = set(find_anchors(lost, self._past)) if lost else set()
        places = find_anchors({anchor for _, anchor in sought}, recordings)
        for state, anchor in sought:
            if anchor not in with_lookalikes and (stretch := anchor.choose(places[anchor], state.path, recordings)):
                self._place_at_anchor(state, anchor, stretch)

    def _place_as_written(self, state: EditState) -> None:
        if stretch := rows_as_written(state.edit, self.recordings):
            first = _give_first_place(state, stretch, self._tracks)
            # A hand-written edit does not say which file it is about, which is in doubt if that is new or has changed.
            earlier_file = self._past_files.get(state.path)
            if first.file != earlier_file:
                first.earlier_file, first.file_rows = earlier_file, stretch.recording.session.rows

    def _place_at_anchor(self, state: EditState, anchor: Anchor, stretch: Stretch) -> None:
        first = _give_first_place(state, stretch, self._tracks)
        if first.file == anchor.file and not anchor.is_unmoved_in(self.recordings.hashes_of(stretch.recording)):
            state.is_read_otherwise = True

    def _cover_as_written(self, state: EditState, found: list[Stretch]) -> None:
        """Adds to an edit the rows that its text names, where following its steps to `found` may have missed some.

        That is so in a file that the edit may have been written for, in a file that was too short at first, and when an
        edit of a whole recording must cover new rows.
        """
        if not (first := state.first):
            return
        rows, own = state.edit.rows, self.recordings.used_for(state.path)
        for stretch in self._rows_written_for(state, first, own, found) if own else ():
            self._tracks.cover(state.name, stretch)
            first.is_partly_lost = False
        if rows and first.stop - first.start < rows[1] - rows[0]:
            # Its file was short at first. It takes its other rows once those that it has are in their place.
            for recording, start, stop in found:
                if rows[0] <= start and stop <= rows[1] and (start == rows[0] or stop == rows[1]):
                    _give_first_place(state, Stretch(recording, *rows), self._tracks)
        if first.whole:
            named = own if any(each.recording is own for each in found) else None
            for recording in filter(None, [named, _whole_recording(*first.whole, found)]):
                self._tracks.cover(state.name, Stretch(recording, 0, recording.session.rows))
                first.whole = plain(recording.path), file_of(recording)

    def _rows_written_for(
        self, state: EditState, first: FirstPlace, recording: Selected, found: list[Stretch]
    ) -> Iterator[Stretch]:
        """Yields the rows that an edit names in `recording`, if that is a file that the edit may have been written for.

        Those are the file of its anchor, the file where it was first found, the file that was at its path before, and a
        file that has got back a missing start. `found` has the rows that its steps were followed to.
        """
        for place in (state.own_anchor, first):
            if place and place.file == file_of(recording):
                yield Stretch(recording, place.start, place.stop)
        gained = recording.session.rows - (first.file_rows or recording.session.rows)
        has_start_back = gained > 0 and any(each[:2] == (recording, first.start + gained) for each in found)
        is_written_for = has_start_back or first.earlier_file == file_of(recording)
        if is_written_for and (stretch := rows_as_written(state.edit, self.recordings)):
            yield stretch

    def _note_results(self) -> None:
        found = self._tracks.stretches()
        with_absent_tracks = {name for track in self._tracks.absent for name in track.ranges}
        for name, state in self.states.items():
            state.found = found[name]
            if state.first:
                state.first.duplicate = self.recordings.duplicates.get(state.path)
                state.first.is_partly_lost &= name in with_absent_tracks


def name_of(edit: Edit) -> str:
    """Returns a hash of all of an edit but its note, so that it stays the same edit when the note is changed."""
    columns = [sorted(edit.columns.items())] if edit.columns else []
    return content_name(edit.decision, edit.recording, edit.rows, edit.episode, edit.kind, edit.content, *columns)


def _without_repeats(edits: Sequence[Edit]) -> list[Edit]:
    """Keeps one of any equal edits. Of equal labels that is the last, since it overrides those between them."""
    kept: dict[Edit, None] = {}
    for edit in edits:
        if edit.columns:
            kept.pop(edit, None)
        kept[edit] = None
    return list(kept)


def path_of(edit: Edit) -> str:
    return plain(edit.recording or "").removeprefix("./").rstrip("/")


def with_anchors(edits: Sequence[Edit], recordings: Recordings) -> list[Edit] | None:
    """Gives each edit the `content` that lets any store find its steps. Returns None if any one's rows do not exist."""
    stretches = [stretch for edit in edits if (stretch := rows_as_written(edit, recordings))]
    if len(stretches) < len(edits):
        return None
    return list(map(Anchor.put_in, Anchor.of_each(stretches, recordings), edits)) if edits else []


def rows_as_written(edit: Edit, recordings: Recordings) -> Stretch | None:
    """Returns the rows that an edit names, clipped to the recording now at its path. None if there are no such rows."""
    if not (recording := recordings.used_for(path_of(edit))):
        return None
    count = recording.session.rows
    start, stop = edit.rows or (0, count)
    if edit.episode is not None:
        episodes = recordings.episodes_of(recording)
        position = bisect_left(episodes, edit.episode, key=lambda each: each.number)
        if position == len(episodes) or episodes[position].number != edit.episode:
            return None
        start, stop = episodes[position].start, episodes[position].stop
    return Stretch(recording, start, min(stop, count)) if start < count else None


def _give_first_place(state: EditState, stretch: Stretch, tracks: Tracks) -> FirstPlace:
    """Makes the edit cover these rows in `tracks`, and records them in `state.first`, which it returns.

    An edit of a whole episode or recording is extended to the end of its last episode, which may have grown.
    """
    edit, (recording, start, stop) = state.edit, stretch
    episodes = tracks.recordings.episodes_under(stretch)
    if not edit.rows and episodes and episodes[0].start == start:  # The episode may have grown since it was edited.
        stop = episodes[-1].stop
    tracks.cover(state.name, Stretch(recording, start, stop))
    first = state.first = state.first or FirstPlace("", 0, 0)
    first.file, first.start, first.stop = file_of(recording), start, min(stop, recording.session.rows)
    if not edit.rows and edit.episode is None:
        first.whole = state.path, first.file
    return first


def _whole_recording(path: str, file: str, found: list[Stretch]) -> Selected | None:
    """Returns the recording that an edit of a whole recording should now cover, among those with its rows `found`.

    That is the one at `path`, or else one that starts with those rows and has the hash `file` or the same file name. It
    returns None if the rows have only become a part of another recording.
    """
    at_path = [recording for recording, _, _ in found if plain(recording.path) == path]
    renamed = [
        recording
        for recording, start, _ in found
        if start == 0 and (file_of(recording) == file or file_name(recording.path) == file_name(path))
    ]
    return next(iter(at_path + renamed), None)

"""Finds the rows that each edit is about, in recordings that may have moved, grown or been trimmed since.

An edit is placed in three stages:

1. A new edit gets its *first place*, which the store keeps. The review page gives its edits an *anchor*, a digest of
   their steps (see `anchors`), and that is looked for. A hand-written edit is taken *as written*: by its path and rows.
2. From then on, `tracks` follows the episodes of that place from each build to the next.
3. Whatever that finds, the edit also covers its rows as written whenever its recording is a file that it may have been
   written for. So no state that a build happened to see can make a cut miss those rows.

An edit's *name* is a digest of its fields, and a *file* is named by a digest of its bytes.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from playmill.edits.anchors import Anchor, find_anchors
from playmill.edits.file import Edit
from playmill.edits.memory import EditedSteps, FirstPlace
from playmill.edits.placed import Place, PlacedEdit
from playmill.edits.recordings import DIGITS, Recordings, Stretch, file_name, file_of, plain
from playmill.edits.tracks import Track, Tracks, follow
from playmill.model.records import content_name
from playmill.sessions.selection import Selected, Verdict
from playmill.sessions.session import Session, find_session
from playmill.storage.store import Store


class Earlier(NamedTuple):
    """The edits and the recordings of the current version."""

    edits: Sequence[PlacedEdit] = ()
    sources: Mapping[str, tuple[str, str]] = {}
    """By path, the content of each recording and the name of its session."""


class Placer:
    """Marks and places edits in one selection of recordings, which it reads only once."""

    def __init__(self, store: Store, selected: Sequence[Selected], verdicts: Sequence[Verdict] = ()) -> None:
        """`verdicts` tell which files are duplicates, since an edit of one applies to the equal file that is used."""
        self._store, self._recordings = store, Recordings(store, selected, verdicts)

    def marked(self, edit: Edit) -> Edit | None:
        """Returns the edit with the `content` that lets any store find its steps, or None if it names no rows."""
        stretch = rows_as_written(edit, self._recordings)
        return Anchor.of(stretch, self._recordings).put_in(edit) if stretch else None

    def place(self, edits: Sequence[Edit], earlier: Earlier) -> "Placement":
        return Placement(self._store, self._recordings, edits, earlier)


class Placement:
    """Where some edits lie in the recordings. Working that out writes nothing."""

    def __init__(self, store: Store, recordings: Recordings, edits: Sequence[Edit], earlier: Earlier) -> None:
        self.recordings, self.edits, self._store, self._earlier = recordings, list(dict.fromkeys(edits)), store, earlier
        self._named = {name_of(edit): edit for edit in self.edits if edit.recording}
        self._growing = {name for name, edit in self._named.items() if not edit.rows}
        self.published: defaultdict[str, list[PlacedEdit]] = defaultdict(list)
        """By name, the edits as the current version has them."""
        for each in earlier.edits:
            self.published[name_of(each)].append(each)
        self.read_otherwise: set[str] = set()
        """The names of the edits whose file is unchanged, but now gives other steps."""

        self._copies: list[tuple[str, Selected]] | None = None

        memory = EditedSteps.load(store) if self._named else EditedSteps()
        self.first_places = {name: place for name, place in memory.first_places.items() if name in self._named}
        self._last_seen = memory.recordings
        for track in memory.tracks:
            track.ranges = {name: ranges for name, ranges in track.ranges.items() if name in self.first_places}
        self._tracks = self._followed(memory.tracks if self.first_places else [])
        self._follow_former_duplicates(memory.tracks)
        self._place_new_edits()
        found = self._tracks.stretches()
        for name in self.first_places:
            self._cover_as_written(name, found[name])
        self.found = self._tracks.stretches()
        """By name, the rows that each edit covers."""
        with_absent_tracks = {name for track in self._tracks.absent for name in track.ranges}
        for name, first in self.first_places.items():
            duplicate = recordings.duplicates.get(path_of(self._named[name]))
            self._update(name, duplicate=duplicate, is_partly_lost=first.is_partly_lost and name in with_absent_tracks)

    @cached_property
    def placed(self) -> list[PlacedEdit]:
        """Each edit once for every stretch that it covers, and once more without a place if it has lost any."""
        placed = []
        for edit in self.edits:
            name = name_of(edit)
            places: list[Place | None] = [
                Place(recording=path, rows=(start, stop)) for (path, *_), start, stop in self.found[name]
            ]
            places += [None] * self.is_partly_lost(edit)
            anchor = None if name in self.first_places or not edit.recording else self.anchor_of(name)
            placed += [PlacedEdit(**dict(edit), found=each, anchor=anchor and str(anchor)) for each in places or [None]]
        return placed

    def is_partly_lost(self, edit: Edit) -> bool:
        """Whether a cut still covers some rows, while other steps have taken the place of the rest."""
        first = self.first_places.get(name := name_of(edit))
        return bool(edit.decision == "cut" and first and first.is_partly_lost and not first.whole and self.found[name])

    def new_copies(self) -> Iterator[tuple[str, str]]:
        """Yields the name of each edit whose steps a new or changed file holds too, with that file's path."""
        if self._last_seen != self.recordings.name:
            known = {(path, content) for path, (content, _) in self._earlier.sources.items()}
            yield from (
                (name, each.path)
                for name, each in self._track_lookalikes()
                if (each.path, each.session.content) not in known
            )

    def remember(self) -> None:
        """Saves what the next placement goes on from. The caller must be the store's writer."""
        self._track_lookalikes()
        EditedSteps(recordings=self.recordings.name, first_places=self.first_places, tracks=self._tracks.all).save(
            self._store
        )

    def anchor_of(self, name: str) -> Anchor | None:
        """Returns the page's mark, or else the one that release 2 made for an edit that was written by hand."""
        remembered = next((each.anchor for each in self.published[name]), None)
        return Anchor.in_edit(self._named[name]) or Anchor.parse(remembered)

    def _track_lookalikes(self) -> list[tuple[str, Selected]]:
        """Gives each new lookalike a track, once. Returns the names of the edits that have new copies, with where."""
        if self._copies is None:
            self._copies = [(name, episode.recording) for name, episode in self._tracks.track_lookalikes()]
        return self._copies

    @cached_property
    def _past(self) -> Recordings:
        """The recordings of the current version, as far as the store still has their steps."""
        now = {each.session.name: each.session for each in self.recordings.selected}
        sessions = {
            path: now.get(name) or find_session(self._store, name) for path, (_, name) in self._earlier.sources.items()
        }
        selected = [Selected(path, "", each) for path, each in sessions.items() if isinstance(each, Session)]
        past = Recordings(self._store, selected)
        return self.recordings if past.name == self.recordings.name else past

    def _followed(self, remembered: list[Track]) -> Tracks:
        """Follows the remembered tracks, and the edits that were made on a file that has since changed."""
        in_past = {name: self._rows_in_past(name) for name in self._named if name not in self.first_places}
        then = self._past if any(in_past.values()) else self.recordings
        tracks = Tracks(then, remembered) if then.name == self._last_seen else self._follow(remembered, then)
        for name, stretches in in_past.items():
            for stretch in stretches:
                self._place_first(tracks, name, stretch)
        if then is self.recordings:
            return tracks
        tracks.track_lookalikes()
        return self._follow(tracks.all, self.recordings)

    def _follow(self, tracks: list[Track], recordings: Recordings) -> Tracks:
        """In an unchanged file that is read in another way, the steps are all new, and edits keep their rows."""
        kept, rows = [], []
        for track in tracks:
            same_file = recordings.by_file.get(track.file) if track.is_present else None
            if same_file and same_file.session.name != track.session:
                rows += [(name, Stretch(same_file, start, stop)) for name, start, stop in track.rows()]
                now = recordings.episodes_under(Stretch(same_file, track.start, track.stop))
                if [each.ids[1] for each in now] != [track.ids[1]]:
                    self.read_otherwise |= track.ranges.keys()
                    continue
            kept.append(track)
        followed = follow(kept, recordings, self._growing)
        for name, stretch in rows:
            followed.cover(name, stretch)
        for name in followed.overwritten:
            self._update(name, is_partly_lost=True)
        return followed

    def _follow_former_duplicates(self, remembered: list[Track]) -> None:
        """Finds an edit's steps in the file that it names, if that was a duplicate and has changed since."""
        changed = {
            name: (path, first.duplicate)
            for name, first in self.first_places.items()
            if first.duplicate and (path := path_of(self._named[name])) in self.recordings.by_path
        }
        for path, file in set(changed.values()):
            tracks = [
                replace(
                    each, path=path, ranges={n: r for n, r in each.ranges.items() if changed.get(n) == (path, file)}
                )
                for each in remembered
                if each.is_present and each.file == file
            ]
            for name, stretches in follow(tracks, self.recordings, self._growing).stretches().items():
                for stretch in (each for each in stretches if plain(each.recording.path) == path):
                    self._tracks.cover(name, stretch)

    def _rows_in_past(self, name: str) -> list[Stretch]:
        """Returns the rows that the current version gave an edit, or those that it marks in that version's files."""
        if places := [each.found for each in self.published[name] if each.found]:
            recordings = [self._past.by_path.get(plain(each.recording)) for each in places]
            return [Stretch(one, *each.rows) for one, each in zip(recordings, places, strict=True) if one]
        anchor = Anchor.in_edit(self._named[name])
        if anchor and anchor.file in self._past_files and (recording := self._past.by_file.get(anchor.file)):
            return [Stretch(recording, anchor.start, anchor.stop)]
        return []

    @cached_property
    def _past_files(self) -> set[str]:
        return {content[:DIGITS] for content, _ in self._earlier.sources.values()}

    @cached_property
    def _past_files_by_path(self) -> dict[str, str]:
        return {plain(path): content[:DIGITS] for path, (content, _) in self._earlier.sources.items()}

    def _place_new_edits(self) -> None:
        """Gives each edit that lacks one its first place: by its anchor, or as written if it has none."""
        recordings = self.recordings
        anchors = {name: self.anchor_of(name) for name in self._named if name not in self.first_places}
        sought = {
            name: anchor for name, anchor in anchors.items() if anchor and not self._is_at_its_path(name, anchor.file)
        }
        # Where the current version found nothing for an edit, any steps like the edit's were only lookalikes.
        lost = {anchor for name, anchor in sought.items() if any(not each.found for each in self.published[name])}
        with_lookalikes = {*find_anchors(lost, self._past)} if lost else set()
        places = find_anchors({*sought.values()}, recordings)
        for name, anchor in anchors.items():
            edit = self._named[name]
            if not anchor:
                stretch = rows_as_written(edit, recordings)
            elif name in sought and anchor in with_lookalikes:
                continue
            else:
                stretch = anchor.choose(places[anchor], path_of(edit), recordings)
            if stretch:
                self._place_first(self._tracks, name, stretch)
                if not anchor:
                    self._note_unbuilt_file(name, stretch.recording)
                elif file_of(stretch.recording) == anchor.file:
                    is_alike = anchor.is_unmoved_in(recordings.hashes_of(stretch.recording))
                    self.read_otherwise |= set() if is_alike else {name}

    def _note_unbuilt_file(self, name: str, recording: Selected) -> None:
        """A hand-written edit does not say what it was written for, which is in doubt if its file is new or changed."""
        earlier = self._past_files_by_path.get(path_of(self._named[name]))
        if file_of(recording) != earlier:
            self._update(name, earlier_file=earlier, file_rows=recording.session.rows)

    def _update(self, name: str, **fields: object) -> None:
        self.first_places[name] = self.first_places[name].model_copy(update=fields)

    def _place_first(self, tracks: Tracks, name: str, stretch: Stretch) -> None:
        edit, (recording, start, stop) = self._named[name], stretch
        episodes = tracks.recordings.episodes_under(stretch)
        if not edit.rows and episodes and episodes[0].start == start:  # It may have grown since it was marked.
            stop = episodes[-1].stop
        tracks.cover(name, Stretch(recording, start, stop))
        whole = (path_of(edit), file_of(recording)) if not edit.rows and edit.episode is None else None
        place = FirstPlace(file=file_of(recording), start=start, stop=min(stop, recording.session.rows), whole=whole)
        self.first_places.setdefault(name, place)
        self._update(name, **place.model_dump(exclude_unset=True))

    def _cover_as_written(self, name: str, found: list[Stretch]) -> None:
        """Adds the rows that an edit names and its tracks may lack, since the edit beats what builds remember."""
        edit, first = self._named[name], self.first_places[name]
        own = self.recordings.used_for(path_of(edit))
        for stretch in self._rows_written_for(name, own, found) if own else ():
            self._tracks.cover(name, stretch)
            self._update(name, is_partly_lost=False)
        if edit.rows and first.stop - first.start < edit.rows[1] - edit.rows[0]:
            # Its file was short at first. It takes its other rows once those that it has are in their place.
            for recording, start, stop in found:
                if edit.rows[0] <= start and stop <= edit.rows[1] and (start == edit.rows[0] or stop == edit.rows[1]):
                    self._place_first(self._tracks, name, Stretch(recording, *edit.rows))
        if first.whole:
            named = [each.recording for each in found if each.recording is own]
            for recording in filter(None, [*named[:1], _whole_recording(*first.whole, found)]):
                self._tracks.cover(name, Stretch(recording, 0, recording.session.rows))
                self._update(name, whole=(plain(recording.path), file_of(recording)))

    def _rows_written_for(self, name: str, recording: Selected, found: list[Stretch]) -> Iterator[Stretch]:
        """Yields an edit's rows in the recording that it names, if that is a file that it may have been written for."""
        edit, first = self._named[name], self.first_places[name]
        for place in (Anchor.in_edit(edit), first):
            if place and place.file == file_of(recording):
                yield Stretch(recording, place.start, place.stop)
        gained = recording.session.rows - (first.file_rows or recording.session.rows)
        has_start_back = gained > 0 and any(each[:2] == (recording, first.start + gained) for each in found)
        is_written_for = has_start_back or first.earlier_file == file_of(recording)
        if is_written_for and (stretch := rows_as_written(edit, self.recordings)):
            yield stretch

    def _is_at_its_path(self, name: str, file: str) -> bool:
        recording = self.recordings.used_for(path_of(self._named[name]))
        return recording is not None and file_of(recording) == file


def name_of(edit: Edit) -> str:
    """Names an edit by all but its note, so that it stays the same edit when that is changed."""
    return content_name(edit.decision, edit.recording, edit.rows, edit.episode, edit.kind, edit.content)


def path_of(edit: Edit) -> str:
    return plain(edit.recording or "").removeprefix("./").rstrip("/")


def rows_as_written(edit: Edit, recordings: Recordings) -> Stretch | None:
    if not (recording := recordings.used_for(path_of(edit))):
        return None
    count = recording.session.rows
    start, stop = edit.rows or (0, count)
    if edit.episode is not None:
        episodes = recordings.episodes_of(recording)
        number = bisect_left(episodes, edit.episode, key=lambda each: each.number)
        named = [each for each in episodes[number : number + 1] if each.number == edit.episode]
        start, stop = (named[0].start, named[0].stop) if named else (count, count)
    return Stretch(recording, start, min(stop, count)) if start < count else None


def _whole_recording(path: str, file: str, found: list[Stretch]) -> Selected | None:
    """Returns the recording that was at `path`, but not another one of which it has only become a part."""
    at_path = [recording for recording, _, _ in found if plain(recording.path) == path]
    renamed = [
        recording
        for recording, start, _ in found
        if start == 0 and (file_of(recording) == file or file_name(recording.path) == file_name(path))
    ]
    return next(iter(at_path + renamed), None)

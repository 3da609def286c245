"""Finds the rows that each edit is about, in recordings that may have moved, grown or been trimmed since."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from playmill.edits.anchors import DIGITS, Anchor, episodes_around, shortened, what_is_left
from playmill.edits.file import Edit
from playmill.edits.placed import Place, PlacedEdit
from playmill.model.names import EPISODE, STEP_HASH
from playmill.model.records import content_name
from playmill.sessions.selection import Selected, Verdict
from playmill.sessions.session import LAYOUT, Session, find_session, read_rows
from playmill.storage.store import Store
from playmill.tables.columns import Columns


class Earlier(NamedTuple):
    """What the current version knows."""

    edits: Sequence[PlacedEdit] = ()
    sessions: Mapping[str, str] = {}
    """By the content of each recording."""


_NO_VERSION = Earlier()


class _Match(NamedTuple):
    recording: Selected
    start: int
    stop: int


class Placer:
    def __init__(self, store: Store, selected: Sequence[Selected], earlier: Earlier = _NO_VERSION) -> None:
        self._store, self._selected = store, selected
        self._by_path = {_plain(each.path): each for each in selected}
        self._by_file = {_file_of(each): each for each in selected}
        self._known_files = {content[:DIGITS]: session for content, session in earlier.sessions.items()}
        self._known = {_identity(each): each for each in earlier.edits}
        self._copies: dict[tuple[object, ...], str] = {}
        """By edit, a new recording that holds its steps too."""
        self._rows_of = lru_cache(1)(self._read_rows)

    def place(self, edits: Sequence[Edit]) -> list[PlacedEdit]:
        """Each edit lands in one place at most, so that cutting a copy spares its original."""
        anchors = {edit: anchor for edit in edits if (anchor := self._anchor(edit))}
        matches, placed = self._search(anchors), []
        for edit in edits:
            if anchor := anchors.get(edit):
                match = min(matches[edit], key=partial(self._unlikeliness, edit, anchor), default=None)
                if match and (others := {each.recording.path for each in matches[edit]} - {match.recording.path}):
                    self._copies[_identity(edit)] = min(others)
                match = match or self._remains(edit, anchor)
            else:
                match = self._as_written(edit)
            placed.append(self._placed(edit, match, anchor))
        return placed

    def marked(self, edit: Edit) -> Edit | None:
        """With the `content` that lets it follow its steps in any store. None if it names no rows."""
        anchor = self._placed_as_written(edit).anchor
        return edit.model_copy(update={"content": f"{anchor}.{_seal(edit)}"}) if anchor else None

    def news(self, placed: Sequence[PlacedEdit], verdicts: Sequence[Verdict], file: Path) -> Iterator[str]:
        """A warning for each edit that matches nothing, and for each whose steps have just moved or been copied."""
        for edit in (each for each in placed if each.recording):
            before, now = self._anchor(edit), Anchor.parse(edit.anchor)
            if not edit.found:
                yield f"The {edit} in {file.name} matches nothing, since {self._why_lost(edit, verdicts)}"
            elif before and now:
                path, (start, stop) = edit.found.recording, edit.found.rows
                moved = f"The {edit} now applies to {path}, rows [{start}, {stop}]"
                if not _mark_of(edit) and self._placed_as_written(edit.as_written).found != edit.found:
                    yield f"{moved}. Write that in {file.name}, since a new store would not know it."
                elif before.file != now.file and not self._stayed(edit, before, edit.found):
                    yield f"{moved}, where its steps have gone."
                elif before.file == now.file and before.steps != now.steps:
                    yield f"The {edit} was made when that file was read in another way: check that its rows are right."
            if edit.decision == "cut" and (copy := self._copies.get(_identity(edit))):
                yield f"{copy} holds the same steps as the {edit}, and keeps them unless you cut them there too."

    def _anchor(self, edit: Edit) -> Anchor | None:
        """The last version's is the freshest, and is all that an edit written by hand has."""
        if (known := self._known.get(_identity(edit))) and known.anchor:
            return Anchor.parse(known.anchor)
        return _mark_of(edit)

    def _stayed(self, edit: Edit, before: Anchor, found: Place) -> bool:
        """It may have grown."""
        start, stop = found.rows
        return (_plain(found.recording), start) == (self._last_path(edit), before.start) and stop >= before.stop

    def _last_path(self, edit: Edit) -> str:
        known = self._known.get(_identity(edit))
        return _plain(known.found.recording) if known and known.found else _path_of(edit)

    def _unlikeliness(self, edit: Edit, anchor: Anchor, match: _Match) -> tuple[bool, bool, bool, int]:
        """The path comes before the file's content, or an edit would leave a file that grew for its backup."""
        now, then = _plain(match.recording.path), self._last_path(edit)
        is_other_file = _file_of(match.recording) != anchor.file
        return now != then, is_other_file, _name(now) != _name(then), abs(match.start - anchor.start)

    def _as_written(self, edit: Edit) -> _Match | None:
        if not (recording := self._by_path.get(_path_of(edit))):
            return None
        if edit.episode is None:
            return _Match(recording, *(edit.rows or (0, recording.session.rows)))
        episodes = self._rows_of(recording.path)[EPISODE]
        return _Match(recording, *np.searchsorted(episodes, [edit.episode, edit.episode + 1]).tolist())

    def _placed_as_written(self, edit: Edit) -> PlacedEdit:
        return self._placed(edit, self._as_written(edit), None)

    def _placed(self, edit: Edit, match: _Match | None, last_anchor: Anchor | None) -> PlacedEdit:
        if not match or match.start >= match.recording.session.rows:
            return PlacedEdit(**dict(edit), found=None, anchor=str(last_anchor) if last_anchor else None)
        recording, start, stop = match
        rows, count = self._rows_of(recording.path), recording.session.rows
        stop = min(stop, count)
        if not edit.rows and edit.episode is None and self._is_its_recording(edit, match):
            start, stop = 0, count
        elif not edit.rows and (episodes := episodes_around(rows, start, stop))[0] == start:  # It may have grown.
            start, stop = episodes
        found = Place(recording=recording.path, rows=(start, stop))
        return PlacedEdit(**dict(edit), found=found, anchor=str(Anchor.of(_file_of(recording), rows, start, stop)))

    @staticmethod
    def _is_its_recording(edit: Edit, match: _Match) -> bool:
        """And not another, of which it has become a part."""
        now, written = _plain(match.recording.path), _path_of(edit)
        return now == written or (match.start == 0 and _name(now) == _name(written))

    def _search(self, anchors: Mapping[Edit, Anchor]) -> defaultdict[Edit, list[_Match]]:
        """A recording that the last version had beside an edit's own is not where that edit's steps have gone."""
        by_first_step, matches, moved = defaultdict(list), defaultdict(list), set()
        for edit, anchor in anchors.items():
            by_first_step[int(anchor.first_step, 16)].append(edit)
            if same_file := self._by_file.get(anchor.file):
                matches[edit].append(_Match(same_file, anchor.start, anchor.stop))
            if not same_file or _plain(same_file.path) != self._last_path(edit):
                moved.add(edit)
        unknown = {e for e in moved if anchors[e].file not in self._known_files and _identity(e) not in self._known}
        first_steps = np.array(list(by_first_step), np.uint64)
        # With no version, every recording is new, and the page would read them all for each decision.
        for recording in self._selected if moved or (anchors and self._known_files) else ():
            if (is_old := _file_of(recording) in self._known_files) and not unknown:
                continue
            hashes = self._rows_of(recording.path)[STEP_HASH]
            short = shortened(hashes)
            for first in np.flatnonzero(np.isin(short, first_steps)).tolist():
                for edit in (each for each in by_first_step[int(short[first])] if each in unknown or not is_old):
                    if found := anchors[edit].range_from(first, hashes):
                        matches[edit].append(_Match(recording, *found))
        return matches

    def _remains(self, edit: Edit, anchor: Anchor) -> _Match | None:
        """In the file that took its own file's place, which needs the session that the last version had of that."""
        recording, name = self._by_path.get(self._last_path(edit)), self._known_files.get(anchor.file)
        session = find_session(self._store, name) if name else None
        if not (recording and isinstance(session, Session) and session.layout == LAYOUT):
            return None
        old, new = read_rows([session], [self._store.sessions / session.name]), self._rows_of(recording.path)
        found = what_is_left(old[STEP_HASH], new[STEP_HASH], anchor.start, anchor.stop)
        return _Match(recording, *found) if found else None

    def _why_lost(self, edit: PlacedEdit, verdicts: Sequence[Verdict]) -> str:
        path = _path_of(edit)
        if recording := self._by_path.get(path):
            if edit.anchor:
                return (
                    "that recording has changed, and the steps cannot be found in it. Look at it in `playmill review`."
                )
            return f"that recording has {_size(recording, edit)}."
        if verdict := next((each for each in verdicts if _plain(each.path) == path), None):
            return f"that recording is {verdict.status.replace('dup', 'a dup')}: {verdict.reason}"
        alike = (each.path for each in verdicts if _ends_alike(_plain(each.path), path))
        if not edit.anchor and (meant := next(alike, None)):
            return f"there is no such recording. Did you mean {meant}?"
        return "there is no such recording. Remove it if that has gone for good."

    def _read_rows(self, path: str) -> Columns:
        session = self._by_path[_plain(path)].session
        return read_rows([session], [self._store.sessions / session.name])


def _file_of(recording: Selected) -> str:
    return recording.session.content[:DIGITS]


def _identity(edit: Edit) -> tuple[object, ...]:
    """It stays the same edit when its note is changed."""
    return edit.decision, edit.recording, edit.rows, edit.episode, edit.kind, edit.content


def _mark_of(edit: Edit) -> Anchor | None:
    text, _, seal = (edit.content or "").rpartition(".")
    return Anchor.parse(text) if seal == _seal(edit) else None


def _seal(edit: Edit) -> str:
    """Someone who changes an edit's recording or rows means those, and no longer the steps in its `content`."""
    return content_name(edit.recording, edit.rows, edit.episode)[:4]


def _path_of(edit: Edit) -> str:
    return _plain(edit.recording or "").removeprefix("./").rstrip("/")


def _plain(path: str) -> str:
    """Windows writes backslashes, and macOS spells an accent in two characters where an editor has one."""
    return unicodedata.normalize("NFC", path).replace("\\", "/")


def _name(path: str) -> str:
    return _plain(path).rpartition("/")[2]


def _ends_alike(one: str, other: str) -> bool:
    shorter, longer = sorted((f"/{one.lower()}", f"/{other.lower()}"), key=len)
    return longer.endswith(shorter)


def _size(recording: Selected, edit: Edit) -> str:
    session = recording.session
    return f"only {session.rows:,} rows" if edit.rows else f"only the episodes 0 to {session.episodes - 1}"

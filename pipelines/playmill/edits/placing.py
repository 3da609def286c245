"""Finds the rows that each edit is about, in recordings that may have moved, grown or been trimmed since."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import xxhash

from playmill.edits.file import Edit
from playmill.edits.placed import Place, PlacedEdit
from playmill.model.names import EPISODE, HAS_TARGET, STEP_HASH
from playmill.model.records import content_name
from playmill.sessions.selection import Selected, Verdict
from playmill.sessions.session import read_rows
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns

_DIGITS = 12
_ANCHOR = re.compile(r"([0-9a-f]{12})\.([0-9]{1,12})\.([0-9]{1,12})\.([0-9a-f]{12})\.([0-9a-f]{12})")
_ROWS_AFTER = 32
"""An anchor takes in some steps after a range, since a deterministic game opens alike in every episode."""


class Anchor(NamedTuple):
    """Knows a run of steps again: by its file while that is unchanged, and otherwise by the steps themselves."""

    file: str
    start: int
    length: int
    first_step: str
    steps: str

    @classmethod
    def of(cls, recording: Selected, rows: Columns, start: int, stop: int) -> Self:
        end = min(stop + _ROWS_AFTER, _episodes_around(rows, start, stop)[1])
        # A last observation gains an action, and so another hash, when its file grows.
        end = start + 1 + int(np.flatnonzero(rows[HAS_TARGET][start:end]).max(initial=0))
        hashes = rows[STEP_HASH][start:end]
        first = f"{_shortened(hashes[:1])[0]:012x}"
        return cls(recording.session.content[:_DIGITS], start, len(hashes), first, _digest(hashes))

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        found = _ANCHOR.fullmatch(text or "")
        return cls(found[1], int(found[2]), int(found[3]), found[4], found[5]) if found else None

    def __str__(self) -> str:
        return ".".join(map(str, self))


class Earlier(NamedTuple):
    """What the current version knows."""

    edits: Sequence[PlacedEdit] = ()
    contents: Collection[str] = ()


_NO_VERSION = Earlier()


class _Match(NamedTuple):
    recording: Selected
    start: int
    stop: int


class Placer:
    def __init__(self, store: Store, selected: Sequence[Selected], earlier: Earlier = _NO_VERSION) -> None:
        self._store, self._selected = store, selected
        self._by_path = {_plain(each.path): each for each in selected}
        self._by_file = {each.session.content[:_DIGITS]: each for each in selected}
        self._known_files = {content[:_DIGITS] for content in earlier.contents}
        self._known = {_identity(each): each for each in earlier.edits}
        self._rows_of = lru_cache(1)(self._read_rows)

    def place(self, edits: Sequence[Edit]) -> list[PlacedEdit]:
        """Each edit lands in one place at most, so that cutting a copy spares its original."""
        anchors = {edit: anchor for edit in edits if (anchor := self._anchor(edit))}
        by_steps = self._search({edit: each for edit, each in anchors.items() if each.file not in self._by_file})
        placed = []
        for edit in edits:
            if anchor := anchors.get(edit):
                same_file = self._by_file.get(anchor.file)
                match = _Match(same_file, anchor.start, anchor.start + anchor.length) if same_file else by_steps[edit]
            else:
                match = self._as_written(edit)
            placed.append(self._placed(edit, match, anchor))
        return placed

    def marked(self, edit: Edit) -> Edit | None:
        """With the `content` that lets it follow its steps in any store. None if it names no rows."""
        anchor = self._placed(edit, self._as_written(edit), None).anchor
        return edit.model_copy(update={"content": f"{anchor}.{_seal(edit)}"}) if anchor else None

    def news(self, placed: Sequence[PlacedEdit], verdicts: Sequence[Verdict], file: Path) -> Iterator[str]:
        """A warning for each edit that matches nothing, or has just followed its steps into another recording."""
        for edit in (each for each in placed if each.recording):
            before = self._anchor(edit)
            if not edit.found:
                yield f"The {edit} in {file.name} matches nothing, since {self._why_lost(edit, verdicts)}"
            elif before and before.file not in self._by_file and _plain(edit.found.recording) != _path_of(edit):
                yield f"The {edit} now applies to {edit.found.recording}, which holds the same steps."

    def _anchor(self, edit: Edit) -> Anchor | None:
        """The last version's is the freshest, and is all that an edit written by hand has."""
        if (known := self._known.get(_identity(edit))) and known.anchor:
            return Anchor.parse(known.anchor)
        text, _, seal = (edit.content or "").rpartition(".")
        return Anchor.parse(text) if seal == _seal(edit) else None

    def _as_written(self, edit: Edit) -> _Match | None:
        if not (recording := self._by_path.get(_path_of(edit))):
            return None
        if edit.episode is None:
            return _Match(recording, *(edit.rows or (0, recording.session.rows)))
        episodes = self._rows_of(recording.path)[EPISODE]
        return _Match(recording, *np.searchsorted(episodes, [edit.episode, edit.episode + 1]).tolist())

    def _placed(self, edit: Edit, match: _Match | None, last_anchor: Anchor | None) -> PlacedEdit:
        if not match or match.start >= match.recording.session.rows:
            return PlacedEdit(**dict(edit), found=None, anchor=str(last_anchor) if last_anchor else None)
        recording, start, stop = match
        rows, count = self._rows_of(recording.path), recording.session.rows
        if edit.rows:
            stop = min(start + edit.rows[1] - edit.rows[0], count)
        elif edit.episode is None and start == 0 and _name(recording.path) == _name(_path_of(edit)):
            stop = count
        else:  # Also for a whole recording that has become a part of another.
            start, stop = _episodes_around(rows, start, min(stop, count))
        found = Place(recording=recording.path, rows=(start, stop))
        return PlacedEdit(**dict(edit), found=found, anchor=str(Anchor.of(recording, rows, start, stop)))

    def _search(self, anchors: Mapping[Edit, Anchor]) -> dict[Edit, _Match | None]:
        """A recording that the last version had beside an edit's own is not where that edit's steps have gone."""
        by_first_step = defaultdict(list)
        for edit, anchor in anchors.items():
            by_first_step[int(anchor.first_step, 16)].append(edit)
        unknown = {e for e, a in anchors.items() if a.file not in self._known_files and _identity(e) not in self._known}
        first_steps, matches = np.array(list(by_first_step), np.uint64), defaultdict(list)
        for recording in self._selected if anchors else ():
            if (is_old := recording.session.content[:_DIGITS] in self._known_files) and not unknown:
                continue
            hashes = self._rows_of(recording.path)[STEP_HASH]
            short = _shortened(hashes)
            for start in np.flatnonzero(np.isin(short, first_steps)).tolist():
                for edit in (each for each in by_first_step[int(short[start])] if each in unknown or not is_old):
                    if _digest(hashes[start : (stop := start + anchors[edit].length)]) == anchors[edit].steps:
                        matches[edit].append(_Match(recording, start, stop))

        def unlikeliness(edit: Edit, match: _Match) -> tuple[bool, bool, int]:
            now, then = _plain(match.recording.path), _path_of(edit)
            return now != then, _name(now) != _name(then), abs(match.start - anchors[edit].start)

        return {edit: min(matches[edit], key=partial(unlikeliness, edit), default=None) for edit in anchors}

    def _why_lost(self, edit: PlacedEdit, verdicts: Sequence[Verdict]) -> str:
        path = _path_of(edit)
        if recording := self._by_path.get(path):
            if edit.anchor:
                return "that recording no longer has those steps. Remove it, or make it again in `playmill review`."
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


def _episodes_around(rows: Columns, start: int, stop: int) -> tuple[int, int]:
    first, end = np.searchsorted(rows[EPISODE], [rows[EPISODE][start], rows[EPISODE][stop - 1] + 1]).tolist()
    return first, end


def _identity(edit: Edit) -> tuple[object, ...]:
    """It stays the same edit when its note is changed."""
    return edit.decision, edit.recording, edit.rows, edit.episode, edit.kind, edit.content


def _seal(edit: Edit) -> str:
    """Someone who changes an edit's recording or rows means those, and no longer the steps in its `content`."""
    return content_name(edit.recording, edit.rows, edit.episode)[:4]


def _shortened(hashes: Array) -> Array:
    return hashes >> np.uint64(64 - 4 * _DIGITS)


def _digest(hashes: Array) -> str:
    return xxhash.xxh3_64_hexdigest(hashes.data)[:_DIGITS]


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

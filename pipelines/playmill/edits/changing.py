"""Changes the edits file. People write it too, so a change touches only the lines of its own tables."""

import re
import shutil
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import filelock
import pydantic

from playmill.config.clocks import SYNC
from playmill.config.settings import Settings
from playmill.config.source import as_toml
from playmill.edits.file import Content, Edit, Sync, content_of, read_content, require_one_kind_a_column
from playmill.model.errors import SettingsError
from playmill.model.records import content_name
from playmill.storage.files import put_in_place
from playmill.storage.store import Store

Position = Annotated[int, pydantic.Field(ge=0)]
"""How many edits of the same decision come before an edit in the file."""

_BEFORE_A_TABLE = re.compile(r"^(?=[ \t]*\[\[)", re.MULTILINE)
_ENDING_COMMENTS = re.compile(r"^(?:[ \t]*(?:#.*)?\r?(?:\n|\Z))*\Z", re.MULTILINE)


class Change(NamedTuple):
    """Edits to take out of the file, and edits to put into it afterwards, all in one write."""

    remove: Sequence[Edit] = ()
    add: Sequence[Edit] = ()
    """The edits to append. One that the file has stays, but for a label, which moves to the end so that it wins."""
    restore: Sequence[tuple[Position, Edit]] = ()
    """The edits to put back where they once were, by rising position. Order decides between labels."""


def change_edits(change: Change, settings: Settings) -> Change | None:
    """Makes a change to the edits file, and returns the change that undoes it, or None if the file is as it was."""
    with _locked(settings) as (text, before):
        gone = {*change.remove, *(each for each in change.add if each.columns)}
        edits = {decision: [each for each in some if each not in gone] for decision, some in before.edits.items()}
        kept = {each for some in edits.values() for each in some}
        added = [each for each in dict.fromkeys(change.add) if each not in kept]
        restored = [(position, each) for position, each in change.restore if each not in kept]
        for position, edit in restored:
            edits.setdefault(edit.decision, []).insert(position, edit)
        for edit in added:
            edits.setdefault(edit.decision, []).append(edit)
        unwanted = set(change.remove)
        staying = (each for each in _edits_of(before) if each not in unwanted)
        require_one_kind_a_column([*staying, *change.add, *(each for _, each in restored)], settings.edits)
        after = Content({decision: some for decision, some in edits.items() if some}, before.syncs)
        if after == before:
            return None
        removed = [(at, each) for some in before.edits.values() for at, each in enumerate(some) if each in gone]
        if removed:
            text = _without(lambda table: not gone.isdisjoint(_edits_of(table)), text, settings.edits)
        text = _with_tables(_with_restored(text, restored, settings.edits), map(_lines_of, added))
        _save_first_right([text], after, settings)
        return Change(remove=[*(each for _, each in restored), *added], restore=removed)


def replace_sync(names: Sequence[str], old: Sync | None, new: Sync | None, settings: Settings) -> bool:
    """Changes a recording's clock, or its lag, from `old` to `new`, where None means that it has no such table.

    `names` are the paths by which a table may name the recording, and a new table gets the first. Returns whether the
    file changed. It does not if it no longer says `old`, since somebody else has then changed that table.
    """
    if old == new or not (either := old or new):
        return False
    file, kind = settings.edits, type(either)
    with _locked(settings) as (text, (edits, syncs)):
        name = next((path for path, its_kind in syncs if path in names and its_kind is kind), names[0])
        if syncs.pop((name, kind), None) != old:
            return False
        old_table = Content({}, {(name, kind): either})
        texts: Iterable[str] = []
        if old and new:
            texts = _with_other_values(old_table, old, new, text, file)
        elif old:
            texts = [_without(old_table.__eq__, text, file)]
        elif new:
            texts = [_with_tables(text, [_lines(SYNC, {"recording": name} | new.model_dump(exclude_defaults=True))])]
        _save_first_right(texts, Content(edits, syncs | ({(name, kind): new} if new else {})), settings)
        return True


def _edits_of(content: Content) -> list[Edit]:
    return [edit for some in content.edits.values() for edit in some]


def _lines_of(edit: Edit) -> list[str]:
    """Spells an edit as a table, in which a label's columns stand beside its rows."""
    keys = edit.model_dump(include={"recording", "rows", "episode", "kind"}, exclude_none=True) | (edit.columns or {})
    return _lines(edit.decision, keys | edit.model_dump(include={"note", "content"}, exclude_none=True))


def _lines(name: str, keys: dict[str, Any]) -> list[str]:
    pairs = (f"{key if key.isascii() else as_toml(key)} = {as_toml(value)}" for key, value in keys.items())
    return [f"[[{name}]]", *pairs, ""]


def _with_tables(text: str, tables: Iterable[list[str]], newline: str = "") -> str:
    """Returns the text with some tables appended, each given as its lines."""
    newline = newline or _newline_of(text)
    if not (new := newline.join(map(newline.join, tables))):
        return text
    return (text.rstrip("\r\n") + 2 * newline if text.strip() else "") + new


def _with_restored(text: str, restored: Sequence[tuple[int, Edit]], file: Path) -> str:
    """Returns the edits file's text with each edit inserted after `position` others of its decision, or else last."""
    newline = _newline_of(text)
    for decision in dict.fromkeys(edit.decision for _, edit in restored):
        waiting = [(position, _lines_of(edit)) for position, edit in reversed(restored) if edit.decision == decision]
        pieces, count = [""], 0
        for piece in _BEFORE_A_TABLE.split(text):
            if (table := _parsed(piece, file)) and decision in table.edits:
                due: list[list[str]] = []
                while waiting and waiting[-1][0] <= count + len(due):
                    due.append(waiting.pop()[1])
                if due:  # The comments that end the piece before are about this table, so they stay with it.
                    body, comments = _split_at_comments(pieces.pop())
                    pieces += [_with_tables(body, due, newline), newline, comments]
                count += len(due) + 1
            pieces.append(piece)
        text = _with_tables("".join(pieces), (lines for _, lines in reversed(waiting)))
    return text


def _without(is_unwanted: Callable[[Content], bool], text: str, file: Path) -> str:
    """Returns the edits file's text without the tables whose content is unwanted. The comments around them stay."""
    pieces = [
        _split_at_comments(piece)[1] if (table := _parsed(piece, file)) and is_unwanted(table) else piece
        for piece in _BEFORE_A_TABLE.split(text)
    ]
    return "".join(pieces) if pieces[-1] else re.sub(r"(\r?\n)+\Z", r"\1", "".join(pieces))


def _split_at_comments(piece: str) -> tuple[str, str]:
    """Divides a table's text into the table and the comments that follow it, without the blank lines between them."""
    start = found.start() if (found := _ENDING_COMMENTS.search(piece)) else len(piece)
    return piece[:start], piece[start:].lstrip("\r\n")


def _with_other_values(old_table: Content, old: Sync, new: Sync, text: str, file: Path) -> Iterator[str]:
    """Yields the edits file's text with the values changed in a `[[sync]]` table, so that its comments stay."""
    pieces = _BEFORE_A_TABLE.split(text)
    for number in (at for at, piece in enumerate(pieces) if _parsed(piece, file) == old_table):
        changed = pieces[number]
        for key, value in new:
            if value != getattr(old, key, None):
                changed = _with_value(changed, key, value, _newline_of(text))
        yield "".join([*pieces[:number], changed, *pieces[number + 1 :]])


def _with_value(table: str, key: str, value: float | None, newline: str) -> str:
    """Returns a table's text with `key` set to `value`, or without that key if `value` is None."""
    written = "" if value is None else f"{key} = {as_toml(value)}"
    changed, count = re.subn(rf"""^([ \t]*)["']?{key}["']?[ \t]*=[^#\r\n]*[^#\s]""", rf"\1{written}", table, flags=re.M)
    return changed if count else table.replace("\n", f"\n{written}{newline}", 1)


def _newline_of(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


@contextmanager
def _locked(settings: Settings) -> Iterator[tuple[str, Content]]:
    """Locks the edits file against other review pages, and yields its text and what it says."""
    file = settings.edits
    if file.is_relative_to(settings.captures):
        raise SettingsError(f"{file} is inside the captures, where playmill never writes: set edits to another file.")
    settings.store.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(Store(settings.store).edits_lock):
        content = read_content(file)
        yield file.read_bytes().decode("utf-8-sig") if file.exists() else "", content


def _save_first_right(texts: Iterable[str], wanted: Content, settings: Settings) -> None:
    """Overwrites the edits file with the first of `texts` that parses as exactly the `wanted` content.

    Raises SettingsError if none does. That check makes it safe to change TOML by lines.
    """
    file = settings.edits
    text = next((each for each in texts if _parsed(each, file) == wanted), None)
    if text is None:
        raise SettingsError(f"{file} has to be changed by hand, unless each edit is a table of its own, as [[cut]] is.")
    file.parent.mkdir(parents=True, exist_ok=True)
    save_project_file(file, text, settings.store)


def save_project_file(file: Path, text: str, store: Path) -> None:
    """Replaces `file` with `text` atomically, and keeps its permissions. `store` only names the temporary file."""
    # Several stores may share the file, so each stages it under a name of its own.
    staged = file.with_name(f".{file.name}.{content_name(bytes(store).hex())[:8]}")
    try:
        staged.write_bytes(text.encode())
        with suppress(FileNotFoundError):
            shutil.copymode(file, staged)
        put_in_place(staged, file)
    finally:
        with suppress(OSError):
            staged.unlink()


def _parsed(text: str, file: Path) -> Content | None:
    with suppress(tomllib.TOMLDecodeError, SettingsError):
        return content_of(tomllib.loads(text), file)
    return None

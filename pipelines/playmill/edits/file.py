"""Reads and changes the edits file. People write it too, so a change touches only the lines of one table."""

import json
import re
import shutil
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar, get_args

import filelock
import pydantic

from playmill.config.clocks import SYNC, clocks_in
from playmill.config.settings import Settings
from playmill.config.source import read_toml
from playmill.edits.labels import Value, check_columns, kind_of
from playmill.model.clock import Clock
from playmill.model.errors import SettingsError, suggestion
from playmill.model.records import Record, content_name, is_unset
from playmill.storage.files import put_in_place
from playmill.storage.store import Store

Decision = Literal["cut", "label", "dismiss", "note"]
_LABEL_KEYS = ("recording", "rows", "episode", "note", "content")
"""The keys of a `[[label]]` table that are not columns."""
_Number = Annotated[int, pydantic.Field(strict=True, ge=0)]
_BEFORE_A_TABLE = re.compile(r"^(?=[ \t]*\[\[)", re.MULTILINE)
_ENDING_COMMENTS = re.compile(r"^(?:[ \t]*(?:#.*)?\r?(?:\n|\Z))*\Z", re.MULTILINE)
_REMEDIES = {
    "rows": "give [start, stop], two whole numbers with start below stop",
    "episode": "give a whole number from 0",
}


class Edit(Record):
    """A cut, label, dismissed finding or note in the edits file. With no `rows` or `episode` it covers a recording."""

    decision: Decision
    recording: str | None = None
    rows: tuple[_Number, _Number] | None = None
    episode: _Number | None = None
    kind: str | None = None
    """The kind of the findings to dismiss."""
    columns: dict[str, Value] | None = pydantic.Field(default=None, exclude_if=is_unset)
    """What a label sets. In the file, each column is a key of the label's table."""
    note: str | None = None
    content: str | None = None
    """The anchor by which the edit's steps can be found again. The review page writes it."""

    @pydantic.field_validator("rows")
    @classmethod
    def _not_empty(cls, rows: tuple[int, int] | None) -> tuple[int, int] | None:
        if rows and rows[0] >= rows[1]:
            raise ValueError(rows)
        return rows

    @pydantic.field_validator("columns", mode="before")
    @classmethod
    def _sound_columns(cls, columns: object) -> object:
        if isinstance(columns, dict):
            check_columns(columns)
        return columns

    @pydantic.model_validator(mode="after")
    def _complete(self) -> Self:
        if self.rows and self.episode is not None:
            raise ValueError("it has both rows and episode: keep one, since rows count from the recording's start")
        if (self.decision == "dismiss") != bool(self.kind):
            raise ValueError("only a dismiss has a kind" if self.kind else "it needs the kind of its finding")
        if (self.decision == "label") != bool(self.columns):
            raise ValueError("only a label has columns" if self.columns else "it needs the columns to set")
        if not self.recording and self.kind != "missing_class":
            raise ValueError("it needs a recording, as its path under the captures")
        return self

    def __hash__(self) -> int:
        return hash((self.decision, self.recording, self.rows, self.episode, self.kind, self.content))

    def __str__(self) -> str:
        episode = "" if self.episode is None else f"episode {self.episode} of "
        part = f"rows {list(self.rows)} of " if self.rows else episode
        columns = ", ".join(f"{name} = {_as_toml(value)}" for name, value in (self.columns or {}).items())
        what = {"cut": "cut of", "label": f"label {columns} on", "dismiss": f"dismissal of {self.kind} in"}
        return f"{what.get(self.decision, 'note on')} {part}{self.recording or 'the splits'}"


class _Content(NamedTuple):
    """All that the edits file says, apart from its comments and its order."""

    edits: Counter[Edit]
    clocks: dict[str, Clock]


_AnyEdit = TypeVar("_AnyEdit", bound=Edit)


def without_notes(edits: Iterable[_AnyEdit]) -> list[_AnyEdit]:
    """Drops the edits that are notes, and clears `note` in the others. Notes are private, so no version has any."""
    return [edit.model_copy(update={"note": None}) for edit in edits if edit.decision != "note"]


def read_edits(file: Path) -> list[Edit]:
    return _edits_in(read_toml(file), file) if file.exists() else []


def fault_in(file: Path) -> SettingsError | None:
    """Returns the error that reading the edits file would raise, or None if it is sound or absent."""
    try:
        _read_content(file)
    except SettingsError as error:
        return error
    return None


def add_edit(edit: Edit, settings: Settings) -> bool:
    """Appends an edit to the file, unless the file has it already. Returns whether it was added."""
    with _locked(settings) as (text, (edits, clocks)):
        if edit in edits:
            return False
        added = _with_table(text, edit.decision, _keys_of(edit))
        _save_first_right([added], _Content(edits + Counter([edit]), clocks), settings)
        return True


def remove_edit(edit: Edit, settings: Settings) -> bool:
    """Removes an edit from the file, and leaves the comments around it. Returns whether the file had it."""
    with _locked(settings) as (text, (edits, clocks)):
        if edit not in edits:
            return False
        removed = _without(_Content(Counter([edit]), {}), text, settings.edits)
        _save_first_right(removed, _Content(edits - Counter([edit]), clocks), settings)
        return True


def replace_clock(names: Sequence[str], old: Clock | None, new: Clock | None, settings: Settings) -> bool:
    """Changes a recording's `[[sync]]` table from `old` to `new`, where None means that it has no table.

    `names` are the paths by which a table may name the recording, and a new table gets the first. Returns whether the
    file changed. It does not if it no longer says `old`, since somebody else has then set that clock.
    """
    file = settings.edits
    with _locked(settings) as (text, (edits, clocks)):
        name = next((each for each in clocks if each in names), names[0])
        if clocks.pop(name, None) != old or old == new:
            return False
        texts: Iterable[str] = []
        if old and new:
            texts = _with_other_clock(name, old, new, text, file)
        elif old:
            texts = _without(_Content(Counter(), {name: old}), text, file)
        elif new:
            texts = [_with_table(text, SYNC, {"recording": name} | new.model_dump(exclude_defaults=True))]
        _save_first_right(texts, _Content(edits, clocks | ({name: new} if new else {})), settings)
        return True


def _keys_of(edit: Edit) -> dict[str, Any]:
    """Returns the keys of an edit's table in the file, where a label's columns stand beside its rows."""
    keys = edit.model_dump(exclude={"decision", "columns", "note", "content"}) | (edit.columns or {})
    return {
        key: value for key, value in (keys | {"note": edit.note, "content": edit.content}).items() if value is not None
    }


def _with_table(text: str, name: str, fields: dict[str, Any]) -> str:
    """Returns the edits file's text with a table appended."""
    lines = [f"[[{name}]]", *(f"{_as_key(key)} = {_as_toml(value)}" for key, value in fields.items()), ""]
    newline = _newline_of(text)
    before = text.rstrip("\r\n") + 2 * newline if text.strip() else ""
    return before + newline.join(lines)


def _without(content: _Content, text: str, file: Path) -> Iterator[str]:
    """Yields the edits file's text with one table removed, once for each table that says just `content`."""
    for before, table, rest in _tables_saying(content, text, file):
        if comments := _ENDING_COMMENTS.search(table + "\n"):
            after = (comments[0][:-1] + rest).lstrip("\r\n")
            yield before + after if after else re.sub(r"(\r?\n)+\Z", r"\1", before)


def _with_other_clock(name: str, old: Clock, new: Clock, text: str, file: Path) -> Iterator[str]:
    """Yields the edits file's text with the values changed in a `[[sync]]` table, so that its comments stay."""
    for before, table, after in _tables_saying(_Content(Counter(), {name: old}), text, file):
        changed = table
        for key, value in new:
            if value != getattr(old, key):
                changed = _with_value(changed, key, value, _newline_of(text))
        yield before + changed + after


def _with_value(table: str, key: str, value: float | None, newline: str) -> str:
    """Returns a table's text with `key` set to `value`, or without that key if `value` is None."""
    written = "" if value is None else f"{key} = {_as_toml(value)}"
    changed, count = re.subn(rf"""^([ \t]*)["']?{key}["']?[ \t]*=[^#\r\n]*[^#\s]""", rf"\1{written}", table, flags=re.M)
    return changed if count else table.replace("\n", f"\n{written}{newline}", 1)


def _tables_saying(content: _Content, text: str, file: Path) -> Iterator[tuple[str, str, str]]:
    """Yields (the text before, the table, the text after) for each table of the edits file that says just `content`."""
    tables = _BEFORE_A_TABLE.split(text)
    for number, table in enumerate(tables):
        if _parsed(table, file) == content:
            yield "".join(tables[:number]), table, "".join(tables[number + 1 :])


def _newline_of(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


@contextmanager
def _locked(settings: Settings) -> Iterator[tuple[str, _Content]]:
    """Locks the edits file against other review pages, and yields its text and what it says."""
    file = settings.edits
    if file.is_relative_to(settings.captures):
        raise SettingsError(f"{file} is inside the captures, where playmill never writes: set edits to another file.")
    settings.store.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(Store(settings.store).edits_lock):
        content = _read_content(file)
        yield file.read_bytes().decode("utf-8-sig") if file.exists() else "", content


def _save_first_right(texts: Iterable[str], wanted: _Content, settings: Settings) -> None:
    """Overwrites the edits file with the first of `texts` that parses as exactly the `wanted` edits and clocks.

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


def _parsed(text: str, file: Path) -> _Content | None:
    with suppress(tomllib.TOMLDecodeError, SettingsError):
        return _content_of(tomllib.loads(text), file)
    return None


def _read_content(file: Path) -> _Content:
    return _content_of(read_toml(file) if file.exists() else {}, file)


def _content_of(document: dict[str, Any], file: Path) -> _Content:
    return _Content(Counter(_edits_in(document, file)), clocks_in(document, file))


def _edits_in(document: dict[str, Any], file: Path) -> list[Edit]:
    edits, keys = [], [key for key in Edit.model_fields if key not in ("decision", "columns")]
    for name, tables in ((name, tables) for name, tables in document.items() if name != SYNC):
        if name not in get_args(Decision) or not isinstance(tables, list) or not all(type(t) is dict for t in tables):
            starts = ", ".join(f"[[{each}]]" for each in get_args(Decision))
            raise SettingsError(f"{file} has {name!r}, but each edit must start with {starts} or [[{SYNC}]].")
        for number, table in enumerate(tables, 1):
            place = f"{file}, [[{name}]] number {number}"
            fields = table
            if name == "label":
                columns = {key: value for key, value in table.items() if key not in _LABEL_KEYS}
                fields = {key: table[key] for key in _LABEL_KEYS if key in table} | {"columns": columns}
            elif unknown := next((key for key in table if key not in keys), None):
                remedy = suggestion(unknown, keys) or f"Choose from {', '.join(keys[:-1])}."
                raise SettingsError(f"{place}: there is no key {unknown!r}. {remedy.strip()}")
            edits.append(edit_of({"decision": name, **fields}, place))
    _require_one_kind_a_column(edits, file)
    return edits


def _require_one_kind_a_column(edits: Iterable[Edit], file: Path) -> None:
    """Raises SettingsError if labels give one column values of two kinds, such as a number and text."""
    first: dict[str, tuple[str, Edit]] = {}
    for edit in edits:
        for name, value in (edit.columns or {}).items():
            kind, other = first.setdefault(name, (kind_of(value), edit))
            if kind != kind_of(value):
                raise SettingsError(
                    f"{file.name} cannot have both the {other} and the {edit}, since {name} is {kind} in the one and "
                    f"{kind_of(value)} in the other. Give a column values of one kind."
                )


def edit_of(fields: Any, place: str) -> Edit:
    """Makes an edit from a dict of fields, or raises SettingsError with a message that starts with `place`."""
    try:
        return Edit.model_validate(fields)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        if not first["loc"] or first["loc"][0] == "columns":
            raise SettingsError(f"{place}: {first['msg'].removeprefix('Value error, ')}.") from None
        key = str(first["loc"][0])
        given = json.dumps(fields.get(key), default=str, ensure_ascii=False)
        raise SettingsError(f"{place}: {key} cannot be {given}: {_REMEDIES.get(key, 'give text in quotes')}.") from None


def _as_key(name: str) -> str:
    return name if name.isascii() else _as_toml(name)


def _as_toml(value: object) -> str:
    """Spells a value as TOML. That is JSON's spelling, except that TOML needs the DEL character escaped."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")

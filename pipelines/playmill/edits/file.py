"""Reads and checks the edits file."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar, get_args

import pydantic

from playmill.config.clocks import SYNC, clocks_in, lags_in
from playmill.config.source import as_toml, read_toml
from playmill.edits.labels import Value, check_columns, kind_of
from playmill.model.clock import Clock
from playmill.model.errors import SettingsError, suggestion
from playmill.model.records import Record, is_unset

Decision = Literal["cut", "label", "dismiss", "note"]
_LABEL_KEYS = ("recording", "rows", "episode", "note", "content")
"""The keys of a `[[label]]` table that are not columns."""
_Number = Annotated[int, pydantic.Field(strict=True, ge=0)]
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
        columns = ", ".join(f"{name} = {as_toml(value)}" for name, value in (self.columns or {}).items())
        what = {"cut": "cut of", "label": f"label {columns} on", "dismiss": f"dismissal of {self.kind} in"}
        return f"{what.get(self.decision, 'note on')} {part}{self.recording or 'the splits'}"


class Lag(Record):
    """The fields of a `[[sync]]` table that moves a recording's actions by whole steps."""

    model_config = pydantic.ConfigDict(extra="forbid")

    action_lag: int


Sync = Clock | Lag
"""What a `[[sync]]` table says. A recording may have one table of each kind."""


class Content(NamedTuple):
    """All that the edits file says, apart from its comments."""

    edits: dict[str, list[Edit]]
    """The edits of each decision that has any, in the file's order."""
    syncs: dict[tuple[str, type[Sync]], Sync]
    """The `[[sync]]` tables, by the path that each names and by its kind."""


_AnyEdit = TypeVar("_AnyEdit", bound=Edit)


def without_notes(edits: Iterable[_AnyEdit]) -> list[_AnyEdit]:
    """Drops the edits that are notes, and clears `note` in the others. Notes are private, so no version has any."""
    return [edit.model_copy(update={"note": None}) for edit in edits if edit.decision != "note"]


def read_edits(file: Path) -> list[Edit]:
    return _edits_in(read_toml(file), file) if file.exists() else []


def fault_in(file: Path) -> SettingsError | None:
    """Returns the error that reading the edits file would raise, or None if it is sound or absent."""
    try:
        read_content(file)
    except SettingsError as error:
        return error
    return None


def read_content(file: Path) -> Content:
    return content_of(read_toml(file) if file.exists() else {}, file)


def content_of(document: dict[str, Any], file: Path) -> Content:
    """Returns what a parsed edits file says. Raises SettingsError for a mistake in it."""
    edits: dict[str, list[Edit]] = {}
    for edit in _edits_in(document, file):
        edits.setdefault(edit.decision, []).append(edit)
    lags = ((path, Lag(action_lag=lag)) for path, lag in lags_in(document, file).items())
    syncs: list[tuple[str, Sync]] = [*clocks_in(document, file).items(), *lags]
    return Content(edits, {(path, type(sync)): sync for path, sync in syncs})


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
    require_one_kind_a_column(edits, file)
    return edits


def require_one_kind_a_column(edits: Iterable[Edit], file: Path) -> None:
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

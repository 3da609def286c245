"""Refuses a label whose value does not fit the column that it sets, since every later build would stop at it."""

from collections.abc import Sequence

from playmill.columns.joins import table_values
from playmill.config.source import as_toml
from playmill.edits.file import Edit
from playmill.model.errors import SettingsError
from playmill.model.own_columns import INFO, TEXT
from playmill.pipeline.snapshot import Snapshot
from playmill.sessions.session import read_spare_member
from playmill.tables.columns import Array
from playmill.versions.manifest import latest_version

_REMEDIES = {
    "text": "Put the value in double quotes, or label another column",
    "numbers": "Give a number, or label another column",
    "vectors": "A label cannot set a vector, so label another column",
}


def require_fitting_labels(edits: Sequence[Edit], snapshot: Snapshot) -> None:
    """Raises SettingsError if a label has another kind of value than its column gets from a setting or a recording."""
    for name, value in dict.fromkeys(pair for edit in edits for pair in (edit.columns or {}).items()):
        kind = _kind_of_column(name, snapshot)
        if kind and kind != _kind(isinstance(value, str), shape=()):
            raise SettingsError(
                f"The column {name} holds {kind}, so it cannot be labelled {as_toml(value)}. {_REMEDIES[kind]}."
            )


def _kind_of_column(name: str, snapshot: Snapshot) -> str | None:
    """Returns "text", "numbers" or "vectors", or None for a column that only labels fill. It runs no user's code."""
    definition = next((each for each in snapshot.columns if each.name == name), None)
    if definition is None:
        return _kind_of_recorded([INFO + name], snapshot)
    match definition.kind:
        case "recorded":
            return _kind_of_recorded([definition.reference, INFO + definition.reference], snapshot)
        case "table":
            return _kind_of_values(table_values(definition, snapshot.settings.limits))
        case "built-in":
            return "numbers"
        case "function":
            latest = latest_version(snapshot.store)
            for column in latest.manifest.columns if latest else ():
                if (column.name, column.source) == (name, definition.source):
                    return _kind(column.dtype == TEXT, column.shape)
            raise SettingsError(
                f"The column {name} comes from a function that no build has run yet, so the label cannot be checked "
                "against its values. Run `playmill run` first."
            )
    return None


def _kind_of_recorded(members: Sequence[str], snapshot: Snapshot) -> str | None:
    for session in (each.session for each in snapshot.selection.recordings):
        if member := next((each for each in members if each in session.spare), None):
            return _kind_of_values(read_spare_member(snapshot.store.sessions / session.name, session, member))
    return None


def _kind_of_values(values: Array) -> str:
    return _kind(values.dtype == TEXT, values.shape[1:])


def _kind(is_text: bool, shape: tuple[int, ...]) -> str:
    return "text" if is_text else "vectors" if shape else "numbers"

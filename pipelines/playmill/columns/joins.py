"""Joins a user's table to the samples, by the columns that it shares with the label tables."""

import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from playmill.columns.definitions import Definition
from playmill.config.settings import LimitSettings
from playmill.formats.containers.member import Members
from playmill.formats.layout.spare import values_of
from playmill.formats.limits import Limits
from playmill.formats.tables import table_of
from playmill.merge.merged_set import MergedSet
from playmill.model.errors import RecordingError, SettingsError, listed
from playmill.model.names import DAY, EPISODE, EPISODE_ID, EPISODE_ROW, INDEX, RECORDING, SAMPLE_ID, SOURCE
from playmill.tables.columns import Array

_KEYS = (
    (SAMPLE_ID,),
    (RECORDING, INDEX),
    (EPISODE_ID, INDEX),
    (RECORDING, EPISODE),
    (EPISODE_ID,),
    (RECORDING,),
    (DAY,),
)
"""The columns by which a table may be joined. The first set that it has counts."""
_OF_STEPS = (INDEX, "row", "rows", "step", "frame", "time")
_PANDAS_INDEX = ("column_0", "Unnamed: 0", "__index_level_0__")
_KEY_NAMES = {name for keys in _KEYS for name in keys}


def join_table(
    definition: Definition, merged: MergedSet, limits: LimitSettings, note: Callable[[str], None]
) -> tuple[Array, Array]:
    """Returns the positions of the samples that have a row in the definition's table, and the value for each."""
    import pandas as pd

    file = Path(definition.reference)
    try:
        members, damage = table_of(file, Limits(limits))
        if damage:
            raise SettingsError(f"{file} has a last line that is cut short: mend it.")
        members = _named(members)
        keys = _keys_of(file, members)
        values = _values_of(file, members, definition.name)
        theirs, ours = zip(*(_as_numbers(file, members, key, merged, note) for key in keys), strict=True)
    except RecordingError as error:
        raise SettingsError(f"The table {file} cannot be read: {error}") from None
    index = pd.MultiIndex.from_arrays(theirs)
    if index.has_duplicates:
        row = int(index.duplicated().argmax())
        repeated = ", ".join(f"{key} {values_of(members[key])[row]}" for key in keys)
        raise SettingsError(f"{file} has several rows for {repeated}: keep one, or add a column episode or index.")
    rows = index.get_indexer(pd.MultiIndex.from_arrays(ours))
    if not (positions := np.flatnonzero(rows >= 0)).size:
        raise SettingsError(f"No row of {file} matches a sample by {listed(keys)}: copy those from the label tables.")
    note(
        f"{file.name}, joined by {listed(keys)}, has {definition.name} for {len(positions):,} of {len(rows):,} samples."
    )
    return positions, values[rows[positions]]


def table_values(definition: Definition, limits: LimitSettings) -> Array:
    """Returns the values in the definition's table, one for each of its rows, without joining them to any samples."""
    file = Path(definition.reference)
    return _values_of(file, _named(table_of(file, Limits(limits))[0]), definition.name)


def _named(members: Members) -> Members:
    """Spells a table's keys as the label tables do, and leaves out an index that pandas wrote."""
    return {_spelt_as_a_key(name): each for name, each in members.items() if name not in _PANDAS_INDEX}


def _spelt_as_a_key(name: str) -> str:
    """Returns a name such as `Episode` or `Sample ID` as the label tables have it. Any other name stays."""
    key = name.strip().lower().replace(" ", "_")
    return key if key in (*_KEY_NAMES, *_OF_STEPS) else name


def _keys_of(file: Path, members: Members) -> Sequence[str]:
    found = next((keys for keys in _KEYS if members.keys() >= set(keys)), ())
    # A table that names steps or episodes in some other way must not be spread over whole recordings.
    loses_steps = not members.keys().isdisjoint(_OF_STEPS) and {SAMPLE_ID, INDEX}.isdisjoint(found)
    if not found or loses_steps or (found == (DAY,) and EPISODE in members):
        choices = "; ".join(" and ".join(keys) for keys in _KEYS)
        raise SettingsError(f"{file} does not say which samples its rows are for. Give it one of these: {choices}.")
    recordings = len(set(values_of(members[RECORDING]))) if found == (RECORDING, INDEX) else 0
    if recordings > 1 and np.array_equal(values_of(members[INDEX]), np.arange(recordings)):
        raise SettingsError(f"In {file}, index only counts the rows, and would be taken for a step: remove it.")
    return found


def _values_of(file: Path, members: Members, name: str) -> Array:
    alike = [name] if name in members else [each for each in members if each.casefold() == name.casefold()]
    others = alike or [each for each in members if each not in _KEY_NAMES]
    if len(others) != 1:
        raise SettingsError(f"{file} has no column {name}, but {listed(members)}: name the setting after one.")
    if len((member := members[others[0]]).shape) > (2 if member.is_numeric else 1):
        raise SettingsError(f"In {file}, {member} is not a number, a vector or a text for each row: flatten it.")
    values = values_of(member)
    if values.dtype == object and file.suffix.lower() in (".csv", ".tsv") and member.is_meant_as_numbers():
        member.require_numbers()  # One cell such as #DIV/0! must not turn a column of numbers into text.
    if values.dtype == object and any("\N{REPLACEMENT CHARACTER}" in each for each in values):
        raise SettingsError(f"{file} is not UTF-8 text. Save it again as UTF-8, which Excel calls CSV UTF-8.")
    return values


def _as_numbers(
    file: Path, members: Members, key: str, merged: MergedSet, note: Callable[[str], None]
) -> tuple[Array, Array]:
    """Returns a key for each row of the table, and for each sample, as whole numbers that can be compared."""
    samples, theirs = merged.samples, values_of(members[key])
    if key == DAY and theirs.dtype.kind == "f":  # Dates in a table are read as seconds.
        theirs = theirs.astype("datetime64[s]").astype("datetime64[D]")
    if key in (RECORDING, DAY):
        numbers: dict[str, int] = {}
        known = [each.path if key == RECORDING else each.day for each in merged.summary.sources]
        ours = np.array([numbers.setdefault(_comparable(each), len(numbers)) for each in known])
        count = len(numbers)
        theirs = np.array([numbers.setdefault(_comparable(str(each)), len(numbers)) for each in theirs.tolist()])
        if 0 < len(unknown := list(numbers)[count:]) < len(set(theirs.tolist())):
            note(f"{file.name} has rows for {listed(unknown, 3)}, which the dataset lacks.")
        return theirs, ours[samples[SOURCE]]
    if theirs.dtype == object and all(each.isdecimal() and len(each) < 20 for each in theirs):
        theirs = theirs.astype(np.uint64)
    is_whole = key in (EPISODE, INDEX) and theirs.dtype.kind == "f" and (theirs % 1 == 0).all()
    if theirs.dtype.kind not in "iu" and not is_whole:
        cause = " A spreadsheet rounds such long numbers." if key in (SAMPLE_ID, EPISODE_ID) else ""
        raise SettingsError(f"In {file}, {key} must be a whole number in every row.{cause}")
    ours = samples[key] if key in samples else merged.episodes[key][samples[EPISODE_ROW]]
    return theirs.astype(np.int64), np.asarray(ours, np.int64)


def _comparable(path: str) -> str:
    """Spells a path as it would be on any system: with forward slashes, and with composed accents."""
    return unicodedata.normalize("NFC", path.strip().replace("\\", "/")).removeprefix("./")

"""Reads the `[[sync]]` tables of the edits file, which put a recording's actions in step with its pictures.

A table gives either a clock, which says when a video began by its log's time, or an `action_lag` in whole steps.
"""

import datetime
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pydantic

from playmill.config.source import read_toml
from playmill.model.clock import Clock
from playmill.model.errors import SettingsError, suggestion

SYNC = "sync"
ACTION_LAG = "action_lag"
_LONGEST_LAG = 1000
_REMEDIES = {
    "video_start": "give the log's time at the video's first frame, in seconds or as a date and time",
    "drift": "give the seconds that the log's clock gains in each second, such as 0.0002",
    "fps": "give the frames that were really taken in each second",
}


def read_clocks(file: Path) -> dict[str, Clock]:
    return clocks_in(read_toml(file), file) if file.exists() else {}


def clocks_in(document: dict[str, Any], file: Path) -> dict[str, Clock]:
    """Returns the clocks in a parsed edits file by their recordings' paths. Raises `SettingsError` for a bad table."""
    return {path: _clock_of(fields, place) for path, fields, place in _tables(document, file, of_lags=False)}


def read_lags(file: Path) -> dict[str, int]:
    return lags_in(read_toml(file), file) if file.exists() else {}


def lags_in(document: dict[str, Any], file: Path) -> dict[str, int]:
    """Returns each `action_lag` in a parsed edits file by its recording's path. Raises for a bad table."""
    return {path: _lag_of(fields, place) for path, fields, place in _tables(document, file, of_lags=True)}


def lag_as_lines(recording: str, lag: int) -> tuple[str, ...]:
    """Spells the `[[sync]]` table which says that the actions of the recording at this path are `lag` steps late."""
    return f"[[{SYNC}]]", f"recording = {json.dumps(recording, ensure_ascii=False)}", f"{ACTION_LAG} = {lag}"


def _tables(document: dict[str, Any], file: Path, *, of_lags: bool) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yields the recording's path, the other fields and the place of each table that has a lag, or else a clock."""
    tables, paths = document.get(SYNC, []), set()
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise SettingsError(f"{file} has {SYNC!r}, but each clock must start with [[{SYNC}]].")
    for number, table in enumerate(tables, 1):
        place, fields = f"{file}, [[{SYNC}]] number {number}", dict(table)
        if (ACTION_LAG in fields) != of_lags:
            continue
        if not isinstance(recording := fields.pop("recording", None), str):
            raise SettingsError(f"{place}: it needs a recording, as its path under the captures.")
        if (path := recording.replace("\\", "/").removeprefix("./")) in paths:
            given = f"an {ACTION_LAG}" if of_lags else "a clock"
            raise SettingsError(f"{place}: {recording} has {given} already. Keep one of the two.")
        paths.add(path)
        yield path, fields, place


def _lag_of(fields: dict[str, Any], place: str) -> int:
    if other := next((key for key in fields if key != ACTION_LAG), None):
        raise SettingsError(f"{place}: {ACTION_LAG} takes a table of its own, with no {other}.")
    if type(lag := fields[ACTION_LAG]) is not int or abs(lag) > _LONGEST_LAG:
        raise SettingsError(
            f"{place}: {ACTION_LAG} cannot be {json.dumps(lag, default=str)}: give the whole number of steps by which "
            f"the actions are late, up to {_LONGEST_LAG}, or a negative one if they are early."
        )
    return lag


def _clock_of(fields: dict[str, Any], place: str) -> Clock:
    if unknown := next((key for key in fields if key not in Clock.model_fields), None):
        keys = [*Clock.model_fields, ACTION_LAG]
        remedy = suggestion(unknown, keys) or f"Choose from {', '.join(keys)}."
        raise SettingsError(f"{place}: there is no key {unknown!r}. {remedy.strip()}")
    if isinstance(start := fields.get("video_start"), datetime.datetime):
        # A date with no zone counts as UTC, as a log's does, so the two compare as they are written.
        fields["video_start"] = start.replace(tzinfo=start.tzinfo or datetime.UTC).timestamp()
    try:
        return Clock.model_validate(fields, strict=True)
    except pydantic.ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        fault = f"{key} cannot be {json.dumps(fields[key], default=str)}" if key in fields else f"it needs {key}"
        raise SettingsError(f"{place}: {fault}: {_REMEDIES[key]}.") from None

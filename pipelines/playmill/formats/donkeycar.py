"""Reads Donkeycar's tubs: version 1, with a JSON file for each record, and version 2, with catalogs of records."""

import datetime
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from playmill.config.settings import ArraySettings
from playmill.formats.containers.logs import parse_json, parse_json_lines, peek, read_text
from playmill.formats.drives import HEAD_CHARACTERS, Drive, Logs, Row, drive_reader, split_into_drives
from playmill.formats.folders import Folder
from playmill.formats.layout.reading import FormatHints
from playmill.formats.layout.steps import Notes
from playmill.formats.limits import Limits
from playmill.formats.reader import Files
from playmill.model.errors import BrokenFileError, RecordingError
from playmill.model.messages import Message
from playmill.tables.columns import Array

STEERING_NAMES = ("user/angle", "user/steering")
"""The names of the driver's steering, before Donkeycar 4.4 and from then on. Datasets use the first by default."""
_TUB_RECORD = re.compile(r"record_([0-9]{1,12})\.json")
_TUB_INPUT = re.compile(r'"(cam/image_array|user/angle|user/steering)"')
_TUB_CAMERA, _TUB_CONTROLS = "cam/image_array", (STEERING_NAMES[0], "user/throttle")
_MODE, _EXCLUSIONS = "user/mode", "exclude.json"
_AUTOPILOT_MARK = "the autopilot drove some of it, and user/angle and user/throttle are not what the car did there."
"""The published sample ids of every drive that has rows of the autopilot depend on this text."""


def _find_tubs(folder: Folder) -> Iterator[Files]:
    for name in ("manifest.json", "meta.json"):
        if name in folder.files and _TUB_INPUT.search(peek(folder.files[name], HEAD_CHARACTERS)):
            others = [folder.files[each] for each in folder.with_suffix([".catalog_manifest"])]
            yield Files(folder.location / name, name="", covers=(*others, str(folder.location / "images")))
            return


def _tub_files(index: Path) -> list[str]:
    pattern = f"{_TUB_RECORD.pattern}|{re.escape(_EXCLUSIONS)}" if index.name == "meta.json" else r".*\.catalog"
    is_wanted = re.compile(pattern).fullmatch
    return sorted(entry.path for entry in os.scandir(index.parent) if is_wanted(entry.name))


def _parse_tub(index: Path, limits: Limits) -> list[Drive]:
    numbered, deleted, damage = (_first_tub if index.name == "meta.json" else _second_tub)(index, limits)
    numbers = sorted(numbered.keys() - deleted)
    limits.require("rows", len(numbers), "it has {} rows")
    rows = [numbered[number] for number in numbers]
    keys = list(zip(numbers, (row.get("_session_id") for row in rows), strict=True))
    breaks = [(number + 1, session) != after for (number, session), after in pairwise([*keys, None])]  # type: ignore[misc]
    times = list(map(_tub_seconds, rows))
    rows = [
        {name: value for name, value in row.items() if name not in ("timestamp", "milliseconds") and name[:1] != "_"}
        for row in rows
    ]
    arrays = ArraySettings(observations=(_TUB_CAMERA,), actions=_TUB_CONTROLS, action_kind="continuous")
    log = Drive(rows, FormatHints("Donkeycar", arrays, whole_episodes=True, own_folders=1), damage)
    drives = split_into_drives(log, None if None in times else [each for each in times if each is not None], breaks)
    # Excluded records stay in their drive as gaps, so that excluding one renames no later drive.
    is_excluded = np.isin(numbers, _excluded_records(index, limits))
    ends = list(accumulate(len(each.rows) for each in drives))
    return list(map(_marked, drives, np.split(is_excluded, ends[:-1]))) if drives else []


def _excluded_records(index: Path, limits: Limits) -> list[int]:
    """Returns the numbers of the records that a version 1 tub's `exclude.json` keeps out of training."""
    if index.name != "meta.json" or not (file := index.with_name(_EXCLUSIONS)).is_file():
        return []
    with suppress(ValueError, RecursionError):
        numbers = json.loads(read_text(file, limits))
        if isinstance(numbers, list) and all(isinstance(each, int) for each in numbers):
            return numbers
    raise RecordingError(
        f"its {_EXCLUSIONS} is not a list of record numbers, so the records to leave out are not known. Mend it.",
        code="bad_exclusions",
    )


def _marked(drive: Drive, is_excluded: Array) -> Drive:
    """Makes gaps of a drive's excluded rows, and has its hash cover them, so that a change has it read again."""
    marks = [_AUTOPILOT_MARK] if any(map(_is_autopilot, drive.rows)) else []
    marks += [f"excluded {np.flatnonzero(is_excluded).tolist()}"] if is_excluded.any() else []
    return drive._replace(hints=replace(drive.hints, gaps=is_excluded), marks=tuple(marks))


def _as_played(drive: Drive, settings: ArraySettings, notes: Notes) -> Drive:
    """Gives the steering one name, and makes gaps of the rows in which the driver's controls did not move the car."""
    actions, gaps = settings.actions or _TUB_CONTROLS, drive.hints.gaps
    assert gaps is not None
    if gaps.any():
        notes.evidence["excluded records"] = f"left out, as {_EXCLUSIONS} says"
    # Someone who names only other actions, such as `pilot/angle`, means to learn from the autopilot.
    is_autopilot = np.array(list(map(_is_autopilot, drive.rows))) & any(each.startswith("user") for each in actions)
    if (gaps | is_autopilot).all():
        raise RecordingError(
            f"all of its records were driven by the autopilot, or are in {_EXCLUSIONS}. Add it to exclude.",
            code="no_play",
        )
    if count := int((is_autopilot & ~gaps).sum()):
        text = f"left out {count:,} of {len(gaps):,} rows, which the autopilot drove, and not the user's controls."
        notes.doubts.append(Message("autopilot", text))
    steering = next((each for each in actions if each in STEERING_NAMES), STEERING_NAMES[0])
    rows = [_with_steering_called(steering, row) for row in drive.rows]
    for row in rows if _MODE not in (*settings.observations, *actions, settings.task) else ():
        row.pop(_MODE, None)  # It has been used, and must not be reported as unread.
    arrays = drive.hints.arrays.model_copy(update={"actions": (steering, *_TUB_CONTROLS[1:])})
    return drive._replace(rows=rows, hints=replace(drive.hints, arrays=arrays, gaps=gaps | is_autopilot))


def _with_steering_called(name: str, row: Row) -> Row:
    """Returns the row with its steering under `name`, whichever version of Donkeycar wrote it."""
    values = (row[each] for each in (name, *STEERING_NAMES) if row.get(each) is not None)
    return {key: value for key, value in row.items() if key not in STEERING_NAMES} | {name: next(values, None)}


def _is_autopilot(row: Row) -> bool:
    return row.get(_MODE) not in (None, "user")


def _first_tub(meta: Path, limits: Limits) -> tuple[dict[int, Row], set[int], Message | None]:
    """Reads a Donkeycar version 1 tub: a folder with a JSON file for each row.

    Returns the rows by number, the numbers of the rows that the user deleted, and a warning if any file is damaged.
    """
    rows, lost = {}, []
    for file in (each for each in map(Path, _tub_files(meta)) if each.name != _EXCLUSIONS):
        try:
            rows[int(file.stem.partition("_")[2])] = dict(json.loads(read_text(file, limits)))
        except (ValueError, TypeError, RecursionError):  # The car lost power as it was writing.
            lost.append(file.name)
    excluded = _objects(read_text(meta, limits), meta)[0].get("exclude") or ()
    damage = None
    if lost:
        text = f"the tub has {len(lost):,} empty or damaged records, such as {lost[0]}, which are left out."
        damage = Message("lost_records", text)
    return rows, {number for number in excluded if isinstance(number, int)}, damage


def _second_tub(manifest: Path, limits: Limits) -> tuple[dict[int, Row], set[int], Message | None]:
    """Reads a Donkeycar version 2 tub, whose rows are lines of the catalog files that its manifest lists.

    Returns the rows by their `_index` (since `start_index` can be wrong), the numbers of the rows that the user
    deleted, and a warning if a catalog was cut short.
    """
    catalogs = next((each for each in _objects(read_text(manifest, limits), manifest) if "paths" in each), {})
    paths, deleted = catalogs.get("paths"), catalogs.get("deleted_indexes", [])
    if not (isinstance(paths, list) and isinstance(deleted, list)):
        raise BrokenFileError("its last line, which lists the catalogs, is missing")
    present, rows, damage = {Path(each).name: Path(each) for each in _tub_files(manifest)}, {}, None
    for name in (str(each).replace("\\", "/").rpartition("/")[2] for each in paths):
        if name not in present:
            raise BrokenFileError(f"its catalog {name} is missing", code="missing_part")
        lines, cut = parse_json_lines(read_text(present[name], limits))
        damage = damage or (cut and Message(cut.code, f"{name}: {cut}"))
        for row in lines:
            if not (isinstance(row, dict) and isinstance(row.get("_index"), int)):
                raise BrokenFileError(f"{name} has a line that is no record")
            rows[row["_index"]] = row
    return rows, {number for number in deleted if isinstance(number, int)}, damage


def _objects(text: str, file: Path) -> list[Row]:
    content = (parse_json_lines if file.name == "manifest.json" else parse_json)(text).content
    return [each for each in (content if isinstance(content, list) else [content]) if isinstance(each, dict)] or [{}]


def _tub_seconds(row: Row) -> float | None:
    with suppress(ValueError, TypeError, OverflowError):
        if (ticks := row.get("_timestamp_ms", row.get("milliseconds"))) is not None:
            return float(ticks) / 1000
        with suppress(ValueError):
            seconds = float(row.get("timestamp"))  # type: ignore[arg-type]
            return seconds / 1000 if seconds > 1e11 else seconds
        moment = datetime.datetime.fromisoformat(row["timestamp"])
        return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    return None


DONKEYCAR = drive_reader("donkeycar", "Donkeycar tubs", Logs(_find_tubs, _parse_tub, _tub_files, _as_played), 10)

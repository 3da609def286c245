"""Reads the logs of three driving recorders: the Udacity simulator, Donkeycar and TensorKart.

The first two append every drive to one log. Each drive is a recording of its own, so that only new drives are read.
"""

import calendar
import datetime
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from playmill.config.settings import ArraySettings, LimitSettings
from playmill.config.stages import ScanSettings
from playmill.formats.containers.logs import parse_csv, parse_json, parse_json_lines, peek, read_text
from playmill.formats.containers.nested import members_of
from playmill.formats.containers.pictures import is_picture_name
from playmill.formats.folders import Folder, find_named
from playmill.formats.layout.reading import FormatHints, layout_reader, read_steps
from playmill.formats.layout.steps import Notes
from playmill.formats.limits import Limits
from playmill.formats.reader import Files, Part, Reader, Recording, Sink, Source, Stamp
from playmill.formats.values import time_gaps
from playmill.model.errors import BrokenFileError, RecordingError
from playmill.model.messages import Message
from playmill.model.records import content_name

Row = dict[str, Any]

_HEAD_CHARACTERS = 2000
_UDACITY_COLUMNS = ("center", "left", "right", "steering", "throttle", "brake", "speed")
_UDACITY_PICTURE = re.compile(r"center_(20[0-9]{2}(?:_[0-9]{2}){5})_([0-9]{3})\.")
_TUB_RECORD = re.compile(r"record_([0-9]{1,12})\.json")
_TUB_INPUT = re.compile(r'"(cam/image_array|user/angle)"')
_TUB_CAMERA, _TUB_CONTROLS = "cam/image_array", ("user/angle", "user/throttle")
_AUTOPILOT = Message(
    "autopilot", "the autopilot drove some of it, and user/angle and user/throttle are not what the car did there."
)
_KART_CONTROLS = ("x", "y", "a", "b", "rb")
_KART_ROW = re.compile(r'\s*"?([^\n]*img_[0-9]+\.png|[0-9]+)"?\s*[,;\t]')


class _Drive(NamedTuple):
    rows: list[Row]
    hints: FormatHints
    damage: Message | None = None
    doubts: tuple[Message, ...] = ()


@dataclass(frozen=True)
class _Logs:
    """How one recorder's logs are found and parsed."""

    find: Callable[[Folder], Iterator[Files]]
    """Finds the logs in a folder."""
    parse: Callable[[Path, Limits], list[_Drive]]
    files: Callable[[Path], list[str]] = lambda _: []
    """Returns the other files that `parse` opens for a log."""


def _find_drives(logs: _Logs, folder: Folder, settings: ScanSettings) -> Iterator[Files]:
    for log in logs.find(folder):
        try:
            drives = _drives(logs, log.location, settings.limits)
        except Exception:  # The full reading will meet this fault again, and report it.
            yield log._replace(name=None, beside=tuple((Path(each).name, each) for each in logs.files(log.location)))
            continue
        for number, (digest, drive) in enumerate(drives):
            texts = (each for row in drive.rows for each in row.values() if isinstance(each, str))
            pictures = find_named(folder, log.location.name, filter(is_picture_name, texts))
            name = f"{log.name}/drive-{number}".lstrip("/") if drive.hints.whole_episodes else log.name
            found = log._replace(name=name, beside=pictures, part=Part(number, digest))
            yield found._replace(covers=(*log.covers, *logs.files(log.location))) if not number else found


def _drives(logs: _Logs, log: Path, limits: LimitSettings) -> list[tuple[str, _Drive]]:
    """Returns each of a log's drives with its hash. The result is cached until one of the log's files changes."""
    return _parsed(logs, log, Files(log, tuple(("", each) for each in logs.files(log))).stamp(), limits)


@lru_cache(8)
def _parsed(logs: _Logs, log: Path, _: Stamp, limits: LimitSettings) -> list[tuple[str, _Drive]]:
    if not (drives := logs.parse(log, Limits(limits))):
        raise BrokenFileError("it holds no rows")
    return [(_content_of(drive), drive) for drive in drives]


def _content_of(drive: _Drive) -> str:
    """Hashes a drive's rows, format hints and warnings. Sample ids depend on it, so the hashed text must not change."""
    rows, hints, damage, doubts = drive
    return content_name(
        f"Drive(rows={rows!r}, known=Known(format={hints.format!r}, arrays=ArraySettings("
        f"observations={hints.arrays.observations!r}, actions={hints.arrays.actions!r}, action_kind='continuous', "
        "action_names=(), rewards=None, terminals=None, timeouts=None, episode_starts=None, episode_ends=None, "
        "episode_ids=None, next_observations=None, time=None, task=None, axes=None, image_shape=None), "
        f"whole_episodes={hints.whole_episodes}, images_by_type=False, is_npz=False, own_folders={hints.own_folders}, "
        f"damage={damage and damage.text!r}, doubts={tuple(each.text for each in doubts)!r}))"
    )


def _drive_of(logs: _Logs, source: Source) -> tuple[str, _Drive]:
    drives = _drives(logs, source.path, source.settings.limits)
    if source.files.part is None or source.files.part.key >= len(drives):
        raise BrokenFileError("it changed while it was being read")
    return drives[source.files.part.key]


def _read(logs: _Logs, source: Source, sink: Sink) -> Recording:
    rows, hints, damage, doubts = _drive_of(logs, source)[1]
    notes = Notes(doubts=list(doubts), damage=[damage] if damage else [])
    return read_steps(members_of(rows, source.limits), source, sink, hints, notes)


def _split(log: _Drive, times: list[float] | None, breaks: list[bool]) -> list[_Drive]:
    """Splits a log into drives, at each pause in `times` and after each row for which `breaks` is true.

    Each row gains its `time`, if there are times. Only the last drive keeps the log's warning of damage.
    """
    rows, ends = log.rows, np.array(breaks, bool)
    if times:
        ends |= time_gaps(np.array(times))
        rows = [row | {"time": time} for row, time in zip(rows, times, strict=True)]
    bounds = sorted({0, len(rows), *(np.flatnonzero(ends) + 1).tolist()})
    return [
        _Drive(rows[start:stop], log.hints, log.damage if stop == len(rows) else None)
        for start, stop in pairwise(bounds)
    ]


def _csv_rows(log: Path, limits: Limits, columns: tuple[str, ...], recorder: str) -> tuple[list[Row], Message | None]:
    """Returns a CSV log's rows as dicts of `columns`, and a warning if its last line was cut short.

    Columns are matched by the header, or else by position, leaving out an index that pandas put first. `recorder` is
    the name to use in an error.
    """
    table, damage = parse_csv(read_text(log, limits), limits)
    header = [name.lower() for name in table.column_names]
    has_index = table.num_columns == len(columns) + 1 and table.column(0).type == "int64"
    if set(columns) <= set(header):
        order: Sequence[int] = [header.index(name) for name in columns]
    elif len(order := range(has_index, table.num_columns)) != len(columns):
        raise RecordingError(
            f"its rows have {table.num_columns} fields, and {recorder} writes {len(columns)}: {', '.join(columns)}. "
            "If some are decimal commas, save it with semicolons. Otherwise give it a header with those names.",
            code="unknown_columns",
        )
    return table.select(list(order)).rename_columns(columns).to_pylist(), damage


def _find_udacity(folder: Folder) -> Iterator[Files]:
    for name in folder.with_suffix([".csv"]):
        is_usual = name.lower().startswith("driving_log")
        cameras = r"(?s)center.*left.*right.*\.jpg" if is_usual else r"center_20[0-9_]+\.jpg.*left_20.*right_20"
        if re.search(cameras, peek(folder.files[name], _HEAD_CHARACTERS)):
            yield Files(folder.location / name, name=name)


def _parse_udacity(log: Path, limits: Limits) -> list[_Drive]:
    rows, damage = _csv_rows(log, limits, _UDACITY_COLUMNS, "the Udacity simulator")
    cameras = [name for name in _UDACITY_COLUMNS[:3] if any(row[name] for row in rows)]
    stamps = [_UDACITY_PICTURE.search(str(row["center"])) for row in rows]
    known_times = [
        each and calendar.timegm(tuple(map(int, each[1].split("_")))) + int(each[2]) / 1000 for each in stamps
    ]
    # A picture whose name has lost its time gets the time of the picture before.
    first = next(filter(None, known_times), 0)
    times = list(accumulate(known_times, lambda before, time: time or before, initial=first))[1:]
    arrays = ArraySettings(observations=(*cameras, "speed"), actions=_UDACITY_COLUMNS[3:6], action_kind="continuous")
    for row in rows:  # Otherwise a value's type, and so a drive's hash, would depend on the other drives.
        row.update({name: float(row[name]) for name in _UDACITY_COLUMNS[3:] if isinstance(row[name], int)})
    hints = FormatHints("the Udacity simulator", arrays, whole_episodes=True, own_folders=2)
    return _split(_Drive(rows, hints, damage), times if first else None, [False] * len(rows))


def _find_tubs(folder: Folder) -> Iterator[Files]:
    for name in ("manifest.json", "meta.json"):
        if name in folder.files and _TUB_INPUT.search(peek(folder.files[name], _HEAD_CHARACTERS)):
            others = [folder.files[each] for each in folder.with_suffix([".catalog_manifest"])]
            yield Files(folder.location / name, name="", covers=(*others, str(folder.location / "images")))
            return


def _tub_files(index: Path) -> list[str]:
    is_record = _TUB_RECORD.fullmatch if index.name == "meta.json" else re.compile(r".*\.catalog").fullmatch
    return sorted(entry.path for entry in os.scandir(index.parent) if is_record(entry.name))


def _parse_tub(index: Path, limits: Limits) -> list[_Drive]:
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
    log = _Drive(rows, FormatHints("Donkeycar", arrays, whole_episodes=True, own_folders=1), damage)
    drives = _split(log, None if None in times else [each for each in times if each is not None], breaks)
    return [each._replace(doubts=(_AUTOPILOT,)) if any(map(_is_autopilot, each.rows)) else each for each in drives]


def _is_autopilot(row: Row) -> bool:
    return row.get("user/mode") not in (None, "user")


def _first_tub(meta: Path, limits: Limits) -> tuple[dict[int, Row], set[int], Message | None]:
    """Reads a Donkeycar version 1 tub: a folder with a JSON file for each row.

    Returns the rows by number, the numbers of the rows that the user deleted, and a warning if any file is damaged.
    """
    rows, lost = {}, []
    for file in map(Path, _tub_files(meta)):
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


def _find_karts(folder: Folder) -> Iterator[Files]:
    for name in (each for each in ("data.csv", "joystick.csv") if each in folder.files):
        head = peek(folder.files[name], _HEAD_CHARACTERS)
        line = next((each for each in head.split("\n")[:3] if _KART_ROW.match(each)), "")
        has_pictures = "img_" in line or (name == "joystick.csv" and ".png" in folder.by_suffix)
        has_no_header = line == head.lstrip().partition("\n")[0]
        if has_pictures and has_no_header and (line.count(";") or line.count(",")) == len(_KART_CONTROLS):
            yield Files(folder.location / name, name=name)


def _parse_kart(log: Path, limits: Limits) -> list[_Drive]:
    rows, damage = _csv_rows(log, limits, ("picture", *_KART_CONTROLS), "TensorKart")
    for row in (each for each in rows if isinstance(each["picture"], int)):
        row["picture"] = f"img_{row['picture']}.png"
    arrays = ArraySettings(observations=("picture",), actions=_KART_CONTROLS, action_kind="continuous")
    return [_Drive(rows, FormatHints("TensorKart", arrays, own_folders=1), damage)]


def _reader(name: str, accepts: str, logs: _Logs, kept_share: float) -> Reader:
    return layout_reader(
        name,
        accepts=accepts,
        read=partial(_read, logs),
        find=partial(_find_drives, logs),
        content=lambda source: [_drive_of(logs, source)[0], source.hashes()],
        kept_share=kept_share,
    )


UDACITY = _reader("udacity", "Udacity simulator logs", _Logs(_find_udacity, _parse_udacity), 10)
DONKEYCAR = _reader("donkeycar", "Donkeycar tubs", _Logs(_find_tubs, _parse_tub, _tub_files), 10)
TENSORKART = _reader("tensorkart", "TensorKart samples", _Logs(_find_karts, _parse_kart), 3)
STEERING = {UDACITY.name: _UDACITY_COLUMNS[3], DONKEYCAR.name: _TUB_CONTROLS[0], TENSORKART.name: _KART_CONTROLS[0]}
"""Each format's steering control, whose sign changes when a frame is mirrored."""
SIDE_CAMERAS = _UDACITY_COLUMNS[1:3]

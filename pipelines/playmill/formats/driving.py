"""Reads the CSV logs of two driving recorders: the Udacity simulator and TensorKart."""

import calendar
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from playmill.config.settings import ArraySettings
from playmill.formats.containers.logs import parse_csv, peek, read_text
from playmill.formats.drives import HEAD_CHARACTERS, Drive, Logs, Row, drive_reader, split_into_drives
from playmill.formats.folders import Folder
from playmill.formats.layout.reading import FormatHints
from playmill.formats.limits import Limits
from playmill.formats.reader import Files
from playmill.model.errors import RecordingError
from playmill.model.messages import Message

_UDACITY_COLUMNS = ("center", "left", "right", "steering", "throttle", "brake", "speed")
_UDACITY_PICTURE = re.compile(r"center_(20[0-9]{2}(?:_[0-9]{2}){5})_([0-9]{3})\.")
_KART_CONTROLS = ("x", "y", "a", "b", "rb")
_KART_ROW = re.compile(r'\s*"?([^\n]*img_[0-9]+\.png|[0-9]+)"?\s*[,;\t]')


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
        if re.search(cameras, peek(folder.files[name], HEAD_CHARACTERS)):
            yield Files(folder.location / name, name=name)


def _parse_udacity(log: Path, limits: Limits) -> list[Drive]:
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
    return split_into_drives(Drive(rows, hints, damage), times if first else None, [False] * len(rows))


def _find_karts(folder: Folder) -> Iterator[Files]:
    for name in (each for each in ("data.csv", "joystick.csv") if each in folder.files):
        head = peek(folder.files[name], HEAD_CHARACTERS)
        line = next((each for each in head.split("\n")[:3] if _KART_ROW.match(each)), "")
        has_pictures = "img_" in line or (name == "joystick.csv" and ".png" in folder.by_suffix)
        has_no_header = line == head.lstrip().partition("\n")[0]
        if has_pictures and has_no_header and (line.count(";") or line.count(",")) == len(_KART_CONTROLS):
            yield Files(folder.location / name, name=name)


def _parse_kart(log: Path, limits: Limits) -> list[Drive]:
    rows, damage = _csv_rows(log, limits, ("picture", *_KART_CONTROLS), "TensorKart")
    for row in (each for each in rows if isinstance(each["picture"], int)):
        row["picture"] = f"img_{row['picture']}.png"
    arrays = ArraySettings(observations=("picture",), actions=_KART_CONTROLS, action_kind="continuous")
    return [Drive(rows, FormatHints("TensorKart", arrays, own_folders=1), damage)]


UDACITY = drive_reader("udacity", "Udacity simulator logs", Logs(_find_udacity, _parse_udacity), 10)
TENSORKART = drive_reader("tensorkart", "TensorKart samples", Logs(_find_karts, _parse_kart), 3)
STEERING = {UDACITY.name: _UDACITY_COLUMNS[3], TENSORKART.name: _KART_CONTROLS[0]}
"""Each format's steering control, whose sign changes when a frame is mirrored."""
SIDE_CAMERAS = _UDACITY_COLUMNS[1:3]

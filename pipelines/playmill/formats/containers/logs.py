"""Logs in text, as people save them: CSV in any dialect, JSON Lines and JSON."""

import io
import json
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from playmill.formats.containers.pictures import is_picture_name
from playmill.formats.limits import Limits
from playmill.model.errors import BrokenFileError, RecordingError, first_line

_LINES_TO_JUDGE_BY = 200
_NUMBER = re.compile(r'\s*"?\s*[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?\s*"?\s*', re.IGNORECASE)
_QUOTED = re.compile(r'"[^"]*"')
_DECIMAL_COMMA = re.compile(r"(?<=[0-9]),(?=[0-9])")
_BLANK_LINE = re.compile(r'[\s,;"]*|#.*|sep=.')
_COMMAS_AND_SPACES = ", "
_CUT_LINE = "its last line is cut short, and is left out."


class Log(NamedTuple):
    content: Any
    """An Arrow table from CSV, and plain data from JSON."""
    damage: str | None = None


def read_text(path: Path, limits: Limits, most: int = -1) -> str:
    """Only file names are ever outside ASCII, and those are looked for by their last part."""
    if most < 0:
        limits.require("column_mb", path.stat().st_size, "its log takes {}")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(most)


def parse_json(text: str, *, is_lines: bool = False) -> Log:
    """One value, or one a line. A recorder that was stopped may have left half of the last line."""
    with suppress(ValueError, RecursionError):
        if not isinstance(whole := json.loads("" if is_lines else text), dict) or "\n" in text.strip():
            return Log(whole)
        return Log(whole if any(isinstance(each, list) and len(each) > 1 for each in whole.values()) else [whole])
    rows, lines = [], text.split("\n")
    for number, line in enumerate(lines, 1):
        try:
            if line.strip(" \t\0"):
                rows.append(json.loads(line))
        except (ValueError, RecursionError) as error:
            if rows and number == len(lines):
                return Log(rows, _CUT_LINE)
            cause = f"line {number}" if rows else "it"
            raise BrokenFileError(f"{cause} is not whole JSON ({first_line(error)})") from None
    return Log(rows)


def parse_csv(text: str, limits: Limits) -> Log:
    """Columns without a header are `column_0` and so on."""
    import pyarrow as pa
    from pyarrow import csv

    numbered = [(number, line) for number, line in enumerate(text.split("\n"), 1) if not _BLANK_LINE.fullmatch(line)]
    if not numbered:
        raise BrokenFileError("it holds no rows")
    delimiter = _delimiter([line for _, line in numbered[:_LINES_TO_JUDGE_BY]], [line for _, line in numbered])
    if delimiter == _COMMAS_AND_SPACES:
        numbered, delimiter = [(number, _DECIMAL_COMMA.sub(".", line)) for number, line in numbered], ","
    header = numbered[0][1] if _is_header(numbered[0][1], delimiter) else None
    numbered = [each for each in numbered if each[1] != header]  # Logs that were joined repeat it.
    widths = [_width(line, delimiter) for _, line in numbered]
    width, damage = _width(header, delimiter) if header else Counter(widths).most_common(1)[0][0], None
    if len(widths) > 1 and widths[-1] < width and not text.endswith("\n"):
        numbered, widths, damage = numbered[:-1], widths[:-1], _CUT_LINE
    if (odd := next((position for position, each in enumerate(widths) if each != width), None)) is not None:
        remedy = "If those are decimal commas, save it with semicolons" if delimiter == "," else "Mend that line"
        raise RecordingError(f"line {numbered[odd][0]} has {widths[odd]} fields, where others have {width}. {remedy}.")
    limits.require("members", width, "it has {} columns")
    limits.require("rows", len(numbered), "it has {} rows")
    if not numbered:
        raise BrokenFileError("it holds no rows")

    places = [f"column_{number}" for number in range(width)]
    try:
        table = csv.read_csv(
            io.BytesIO("\n".join([*filter(None, [header]), *(line for _, line in numbered), ""]).encode()),
            csv.ReadOptions(column_names=places, use_threads=False),
            csv.ParseOptions(delimiter=delimiter),
            csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise RecordingError(f"it is no table ({first_line(error)}). Mend its quotation marks.") from None
    names = (
        [column[0].as_py().strip() or place for column, place in zip(table.columns, places, strict=True)]
        if header
        else places
    )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise RecordingError(f"it has two columns named {repeated[0]}. Rename one.")
    return Log(pa.table([_typed(column[bool(header) :]) for column in table.columns], names), damage)


def _delimiter(first_lines: list[str], lines: list[str]) -> str:
    for delimiter in "\t;":
        if sum(_width(line, delimiter) > 1 for line in first_lines) * 2 > len(first_lines):
            return delimiter
    # A comma between digits is a decimal one only where a comma and a space part all the fields.
    has_header = _is_header(lines[0], ",")
    body = [_QUOTED.sub("", line) for line in lines[has_header:]]
    if not body or any("," in _DECIMAL_COMMA.sub("", line).replace(", ", "") for line in body[:-1] or body):
        return ","
    fits_the_header = has_header and all(_width(line, ",") == _width(lines[0], ",") for line in body[:-1] or body)
    return _COMMAS_AND_SPACES if ", " in body[0] and not fits_the_header else ","


def _width(line: str, delimiter: str) -> int:
    return (_QUOTED.sub("", line) if '"' in line else line).count(delimiter) + 1


def _is_header(line: str, delimiter: str) -> bool:
    fields = [field.strip(' "') for field in line.split(delimiter)]
    is_from_pandas = fields == ["", *map(str, range(len(fields) - 1))]  # Of a frame whose columns had no names.
    return is_from_pandas or not any(_NUMBER.fullmatch(field) or is_picture_name(field) for field in fields)


def _typed(texts: Any) -> Any:
    """The narrowest type that every cell has. An empty cell is a null."""
    import pyarrow as pa
    import pyarrow.compute as pc

    texts = pc.utf8_trim(texts, ' \t"')
    cells = pc.if_else(pc.equal(texts, ""), None, texts)
    if cells.null_count == len(cells):
        return cells.cast(pa.float64())
    numbers = pc.replace_substring(pc.utf8_ltrim(cells, "+"), ",", ".")
    times = [(cells, pa.timestamp("us")), (cells, pa.timestamp("us", "UTC"))]
    for column, kind in [(numbers, pa.int64()), (numbers, pa.float64()), (pc.utf8_lower(cells), pa.bool_()), *times]:
        with suppress(pa.ArrowInvalid):
            return column.cast(kind)
    if pc.all(pc.match_substring_regex(cells, r"^[\[(].*[\])]$")).as_py():  # A list, as pandas and `print` write it.
        items = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r"[\[\](),]", " ")))
        for kind in (pa.int64(), pa.float64()):
            with suppress(pa.ArrowInvalid):
                return items.cast(pa.list_(kind))
    return texts

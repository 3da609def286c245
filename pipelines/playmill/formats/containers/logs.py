"""Parses text logs: CSV in any dialect, JSON Lines and JSON. Also recognises the text of a Git LFS pointer."""

import io
import json
import re
from collections import Counter
from contextlib import suppress
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from playmill.formats.containers.member import NUMBER
from playmill.formats.containers.pictures import PICTURE_SUFFIXES, is_picture_name
from playmill.formats.limits import Limits
from playmill.model.errors import BrokenFileError, RecordingError, first_line
from playmill.model.messages import Message

LFS_POINTER = "version https://git-lfs"
_LINES_TO_JUDGE_BY = 200
_QUOTED = re.compile(r'"[^"]*"')
_DECIMAL_COMMA = re.compile(r"(?<=[0-9]),(?=[0-9])")
_BLANK_LINE = re.compile(r'[\s,;"]*|sep=.')
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?,;\t])")  # Not a spreadsheet's #N/A or #REF!.
_TIME_OF_DAY = re.compile(r"[0-9][0-9/.T -]*:[0-9][0-9:.,Z+ -]*")
_COMMAS_AND_SPACES = ", "
_BREAK = "\x1e"
"""Stands for a line break inside a quoted cell, while the text is handled line by line."""
_QUOTED_CELL = re.compile(r'(?<![^,;\t\n])"(?![,;\t\n])(?:[^"]|"")*+"(?![^,;\t\n])')
_BROKEN_ROW = re.compile(f"^.*{_BREAK}.*$", re.MULTILINE)
_BARE_LIST = re.compile(r"(?<![^,;\t\n ])\[[^\[\]\n]*\](?![^,;\t\n])")
_SPACES = re.compile(r"(^#.*|(?<![^\n]) +| +$)| +", re.MULTILINE)  # Not those of a comment, or at a line's ends.
_SPACE_AFTER_A_PICTURE = re.compile(
    rf"^([^,;\t\n]*(?:{'|'.join(map(re.escape, PICTURE_SUFFIXES))})) +(?=[^,;\s])", re.MULTILINE | re.IGNORECASE
)
_USUAL_HEADER = re.compile(r"action|label|class|command|direction|\b(keys?|moves?|buttons?)\b|[,;\t]", re.IGNORECASE)
_FEWEST_LINES_TO_COMPARE = 5
_DIGITS_OF_A_FLOAT32 = 7
CUT_LINE = Message("cut_last_line", "its last line is cut short, and is left out.")


class Log(NamedTuple):
    content: Any
    """The parsed log: an Arrow table if it was CSV, or lists and dicts if it was JSON."""
    damage: Message | None = None


def read_text(path: Path, limits: Limits) -> str:
    limits.require("column_mb", path.stat().st_size, "its log takes {}")
    return start_of(path, -1)


def start_of(path: Path | str, characters: int) -> str:
    """Reads the first `characters` characters of a UTF-8 text file, or the whole file for −1.

    Bytes that are not UTF-8 are replaced. They mostly occur in the folders of a picture's path, and the picture is
    found anyway.
    """
    with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(characters)


def peek(path: Path | str, characters: int) -> str:
    """Returns the first `characters` characters of a text file, or "" if the file cannot be read."""
    with suppress(OSError):
        return start_of(path, characters)
    return ""


def parse_json(text: str) -> Log:
    """Parses text that holds one JSON value, or else one value on each line."""
    try:
        return Log(json.loads(text))
    except (ValueError, RecursionError):
        return parse_json_lines(text)


def parse_json_lines(text: str) -> Log:
    """Parses one JSON value from each line, and raises `BrokenFileError` for a bad line.

    Half a last line, as a stopped recorder leaves, is dropped with a warning instead.
    """
    rows, lines = [], text.split("\n")
    for number, line in enumerate(lines, 1):
        try:
            if line.strip(" \t\0"):
                rows.append(json.loads(line))
        except (ValueError, RecursionError) as error:
            if rows and number == len(lines):
                return Log(rows, CUT_LINE)
            cause = f"line {number}" if rows else "it"
            raise BrokenFileError(f"{cause} is not whole JSON ({first_line(error)})") from None
    return Log(rows)


def parse_csv(text: str, limits: Limits) -> Log:
    """Parses CSV text into typed columns. If there is no header, the columns are named `column_0` and so on."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv

    refuse_utf16(text)
    header, numbered, delimiter = lines_of(_as_plain_csv(text))
    widths = [_width(line, delimiter) for _, line in numbered]
    width, damage = _width(header, delimiter) if header else Counter(widths).most_common(1)[0][0], None
    may_be_cut = len(widths) > 1 and not text.endswith("\n")
    if may_be_cut and (
        widths[-1] < width or _ends_in_a_cut_cell([line for _, line in numbered[-_LINES_TO_JUDGE_BY:]], delimiter)
    ):
        numbered, widths, damage = numbered[:-1], widths[:-1], CUT_LINE
    if (odd := next((position for position, each in enumerate(widths) if each != width), None)) is not None:
        may_be_decimals = delimiter == "," and widths[odd] > 1
        remedy = "If those are decimal commas, save it with semicolons" if may_be_decimals else "Mend that line"
        cause = f"line {numbered[odd][0]} has {widths[odd]} fields, where others have {width}"
        raise RecordingError(f"{cause}. {remedy}.", code="uneven_fields")
    limits.require("members", width, "it has {} columns")
    limits.require("rows", len(numbered), "it has {} rows")

    places = [f"column_{number}" for number in range(width)]
    try:
        table = csv.read_csv(
            io.BytesIO("\n".join([*filter(None, [header]), *(line for _, line in numbered), ""]).encode()),
            csv.ReadOptions(column_names=places, use_threads=False),
            csv.ParseOptions(delimiter=delimiter),
            csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise RecordingError(
            f"it is no table ({first_line(error)}). Mend its quotation marks.", code="bad_quotes"
        ) from None
    names = places
    if header:
        names = [column[0].as_py().strip() or place for column, place in zip(table.columns, places, strict=True)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise RecordingError(f"it has two columns named {repeated[0]}. Rename one.", code="repeated_column")
    cells = {name: column[bool(header) :] for name, column in zip(names, table.columns, strict=True)}
    _refuse_thousands(cells, delimiter)
    columns = {name: _typed(pc.replace_substring(column, _BREAK, "\n")) for name, column in cells.items()}
    if width > 1 and names[-1] == places[-1] and columns[names[-1]].null_count == len(numbered):
        columns.popitem()  # Each line ends in a separator.
    return Log(pa.table(columns), damage)


def _as_plain_csv(text: str) -> str:
    """Rewrites a table so that each row is one line, with a separator between its cells and quotes round its lists."""
    if '"' in text:
        # The line breaks move to the end of their row, as blank lines, so that later rows keep their line numbers.
        text = _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", _BREAK), text)
        return _BROKEN_ROW.sub(lambda row: row[0] + "\n" * row[0].count(_BREAK), text) if _BREAK in text else text
    first = [line.strip() for line in text[: 1 << 14].split("\n")[:-1] or [text] if line.strip()[:1] not in ("", "#")]
    if any("[" in line for line in first):
        return _BARE_LIST.sub(r'"\g<0>"', _SPACE_AFTER_A_PICTURE.sub(r"\1,", text))
    widths = {len(line.split()) for line in first}
    has_marks = any(mark in line for line in first for mark in ",;\t")
    has_values = bool(first) and any(NUMBER.fullmatch(each) or is_picture_name(each) for each in first[-1].split())
    if has_values and not has_marks and len(widths) == 1:
        return _SPACES.sub(lambda spaces: spaces[0] if spaces[1] else ",", text)
    return _SPACE_AFTER_A_PICTURE.sub(r"\1,", text) if has_values else text


def _ends_in_a_cut_cell(lines: list[str], delimiter: str) -> bool:
    """Tells whether the last line's last cell seems to be only the start of one, going by the cells above it."""
    *others, last = (line.rpartition(delimiter)[2].strip() for line in lines)
    if last in others or len(others) < _FEWEST_LINES_TO_COMPARE:
        return False
    if not NUMBER.fullmatch(last):
        are_values = all(map(NUMBER.fullmatch, others)) or 2 * len(set(others)) < len(others)  # And not notes.
        return last.count('"') == 1 or (are_values and any(each.startswith(last) for each in others))
    *digits, own = (len(each.partition(".")[2]) for each in (*others, last))
    if not any(digits):
        return len(last) < min(map(len, others))
    is_round = last.endswith(".0") and len(set(digits)) > 1  # Python writes a whole float so.
    return not is_round and own < _DIGITS_OF_A_FLOAT32 and sum(each <= own for each in digits) * 10 < len(digits)


def lines_of(text: str) -> tuple[str | None, list[tuple[int, str]], str]:
    """Splits CSV text into its header (or None), its data lines with their line numbers, and its separator.

    Blank lines, comments, titles and repeats of the header are dropped.
    """
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if not _BLANK_LINE.fullmatch(line)]
    comments = [line.lstrip("# ") for _, line in takewhile(lambda each: _COMMENT.match(each[1]), lines)]
    if not (lines := [each for each in lines if not _COMMENT.match(each[1])]):
        raise BrokenFileError("it holds no rows")
    delimiter = _delimiter([line for _, line in lines[:_LINES_TO_JUDGE_BY]], [line for _, line in lines])
    if delimiter == _COMMAS_AND_SPACES:
        lines, delimiter = [(number, _DECIMAL_COMMA.sub(".", line)) for number, line in lines], ","
    if _width(lines[len(lines) // 2][1], delimiter) > 1:  # A title has one field, or else only separators after it.
        lines = list(dropwhile(lambda each: _is_title(each[1], delimiter), lines)) or lines
    first = lines[0][1]
    # NumPy's savetxt writes its header as a comment.
    candidates = [first, *(each for each in comments[-1:] if _width(each, delimiter) == _width(first, delimiter))]
    header = next((each for each in candidates if _is_header(each, delimiter)), None)
    if header == first and _is_a_row_of_words(first, [line for _, line in lines[1:]], delimiter):
        header = None
    if not (lines := [each for each in lines if each[1] != header]):  # Joined logs repeat the header.
        raise BrokenFileError("it holds no rows")
    return header, lines, delimiter


def is_data(line: str, header: str | None) -> bool:
    """Tells whether a line of CSV is neither blank, nor a comment, nor the header again."""
    return line[0].isdigit() or not (
        _BLANK_LINE.fullmatch(line := line.rstrip("\n")) or _COMMENT.match(line) or line == header
    )


def _is_a_row_of_words(first: str, others: list[str], delimiter: str) -> bool:
    """Tells whether a first line of words is a row like the others, as in a list of labels, and not their header."""
    are_words = all(_is_header(line, delimiter) for line in others[:_LINES_TO_JUDGE_BY])
    return bool(others) and are_words and not _USUAL_HEADER.search(first)


def _is_title(line: str, delimiter: str) -> bool:
    return _width(line.rstrip(delimiter), delimiter) == 1 and _is_header(line, delimiter)


def _refuse_thousands(cells: dict[str, Any], delimiter: str) -> None:
    """Raises if a column has numbers such as 1.005 beside 995, where the dot or comma may separate thousands."""
    import pyarrow.compute as pc

    def has(column: Any, pattern: str) -> int:
        return int(pc.sum(pc.match_substring_regex(column, rf"^\s*[-+]?{pattern}\s*$")).as_py() or 0)

    for mark, other in (".,", ",."):
        is_foreign = delimiter == ";" if mark == "." else delimiter == ","
        if not (is_foreign or any(has(column, rf"[0-9]+[{other}][0-9]+") for column in cells.values())):
            continue
        for name, column in cells.items():
            grouped = has(column, rf"[1-9][0-9]{{0,2}}([{mark}][0-9]{{3}})+")
            if grouped and grouped == has(column, rf"[0-9]*([{mark}][0-9]+)+") and has(column, "[0-9]{3}"):
                raise RecordingError(
                    f"{name} has numbers such as 1{mark}005 beside 995. Save it with no thousands mark.",
                    code="thousands_mark",
                )


def _delimiter(first_lines: list[str], lines: list[str]) -> str:
    for delimiter in "\t;":
        if sum(_width(line, delimiter) > 1 for line in first_lines) * 2 > len(first_lines):
            return delimiter
    # A comma between digits is a decimal mark only if all the fields are separated by a comma and a space.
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
    is_from_pandas = fields == ["", *map(str, range(len(fields) - 1))]  # pandas numbers unnamed columns.
    is_a_value = (
        NUMBER.fullmatch(each.strip("[]")) or _TIME_OF_DAY.fullmatch(each) or is_picture_name(each) for each in fields
    )
    return is_from_pandas or not any(is_a_value)


def _typed(texts: Any) -> Any:
    """Casts a column of text to the narrowest type that fits every cell. An empty cell becomes a null."""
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


def refuse_utf16(text: str) -> None:
    if "\0" in text[:8] and text.strip("\0"):
        raise RecordingError("it is not UTF-8 text. Save it as CSV UTF-8.", code="not_utf8")


def refuse_lfs_pointer(file: Path) -> None:
    """Raises `RecordingError` if the file is a Git LFS pointer: the stub that a clone has in place of a large file."""
    with file.open("rb") as stream:
        if stream.read(len(LFS_POINTER)) == LFS_POINTER.encode():
            raise RecordingError(
                f"{file.name} is a Git LFS pointer, not the file. Run `git lfs pull`.", code="lfs_pointer"
            )

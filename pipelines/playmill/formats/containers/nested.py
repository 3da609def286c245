"""Turns plain data from a pickle or JSON into members: dicts of lists, lists of dicts, and lists of tuples."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

import numpy as np

from playmill.formats.containers.member import (
    BLOCK_BYTES,
    BYTES,
    TEXT,
    Member,
    Members,
    in_memory,
    joined,
    ragged,
    shape_changes,
    sliced,
    unreadable,
)
from playmill.formats.containers.pickles import Fields, Spilled, SpilledArray
from playmill.formats.limits import Limits
from playmill.model.errors import RecordingError, printable

_ARRAYS = (np.ndarray, SpilledArray)
_TEXTS = (str, bytes, Spilled)
_LEFT_OUT = object()
_LONGEST_RECORD = 7
_RECORDS_TO_JUDGE_BY = 50
_DEEPEST = 12
_SHORTEST_SIDE = 16


def members_of(data: object, limits: Limits, name: str = "", *, is_whole: bool = True) -> Members:
    """Flattens nested dicts and lists into members, whose names are their paths of keys under `name`.

    `is_whole` says that `data` is the entire recording. Its tuples' fields then get guessed names, such as `action`.
    """
    return {member.name: member for member in _Flattener(limits).of_value(data, name, is_whole, 0)}


class _Flattener:
    def __init__(self, limits: Limits) -> None:
        self._limits, self._visited = limits, 0

    def of_value(self, value: Any, name: str, is_whole: bool, depth: int) -> Iterator[Member]:
        self._visit(32, depth)
        if _is_column_by_row(value):
            yield from self._of_rows(list(value.values()), name, name, False, depth)
        elif isinstance(value, dict):
            for key, each in value.items():
                yield from self.of_value(each, _below(name, key), is_whole and len(value) == 1, depth + 1)
        elif is_whole and _is_record(value, is_whole):
            for field, each in zip(_field_names([value]), value, strict=True):
                yield from self.of_value(each, _below(name, field), False, depth + 1)
        elif isinstance(value, list):
            yield from self._of_rows(value, name or "data", name, is_whole, depth)
        elif isinstance(value, _ARRAYS):
            yield sliced(name, value.shape, value.dtype, self._limits, value.__getitem__)
        else:
            yield replace(self._column([value], name), shape=(), blank=None)

    def _of_rows(self, rows: list[Any], name: str, parent: str, is_whole: bool, depth: int) -> Iterator[Member]:
        """Yields the members in a list of rows: one called `name`, or one under `parent` for each key or field."""
        self._visit(len(rows), depth)
        present = [row for row in rows if row is not None and row is not _LEFT_OUT]
        first: Any = next((row for row in present if not isinstance(row, list) or row), None)
        if isinstance(first, dict) and all(isinstance(row, dict) for row in present):
            keys = list(dict.fromkeys(chain.from_iterable(present)))
            self._limits.require("members", len(keys), "its rows have {} different keys")
            # Keys that only some rows have are sorted, since the order in which they appear differs between files.
            keys = keys if all(len(row) == len(keys) for row in present) else _sparse_last(keys, present)
            for key in keys:
                column = [row.get(key, _LEFT_OUT) if isinstance(row, dict) else row for row in rows]
                below = _below(parent, key)
                yield from self._of_rows(column, below, below, is_whole and len(keys) == 1, depth + 1)
        elif is_whole and _is_a_row_of_cells(first) and all(_shape(row) == _shape(first) for row in rows):
            for position, cells in enumerate(zip(*rows, strict=True)):
                yield self._column(list(cells), _below(parent, f"column_{position}"))
        elif _is_record(first, is_whole) and all(isinstance(row, list) and len(row) == len(first) for row in present):
            fields = tuple(_field_names(present)) if is_whole else ()
            for position, field in enumerate(fields or range(len(first))):
                column = [row[position] if isinstance(row, list) else row for row in rows]
                parts = self._of_rows(column, _below(parent, field), _below(parent, field), False, depth + 1)
                yield from (replace(each, tuple_fields=fields) for each in parts)
        elif _are_episodes(rows, first, is_whole):
            lengths = np.array([_length(row) for row in rows])
            if all(isinstance(row, list) for row in rows):
                self._visit(int(lengths.sum()), depth)
                for each in self._of_rows(list(chain.from_iterable(rows)), name, parent, is_whole, depth + 1):
                    if each.lengths is None:
                        yield replace(each, lengths=lengths)
                    else:
                        yield unreadable(each.name, each.shape, self._limits, ragged(each.name))
            else:
                yield joined(name, [next(self.of_value(row, name, False, depth + 1)) for row in rows])
        else:
            yield self._column(rows, name)

    def _column(self, rows: list[Any], name: str) -> Member:
        """Makes one member of rows that should all have one shape. A row that is None or was left out becomes blank."""
        limits, blank = self._limits, np.array([row is None or row is _LEFT_OUT for row in rows], bool)
        present = [row for row, is_blank in zip(rows, blank.tolist(), strict=True) if not is_blank]
        facts: dict[str, Any] = {"blank": blank if blank.any() else None}
        facts["is_sparse"] = blank.any() and all(row is not None for row in rows)
        if present and all(map(_is_list_of_text, present)) and any(present):  # Each row lists the keys held.
            present, rows = [""], ["+".join(row) if isinstance(row, list) else "" for row in rows]
        if present and all(isinstance(row, _TEXTS) for row in present):
            is_text = isinstance(present[0], str) or getattr(present[0], "is_text", False)
            return Member(name, (len(rows),), TEXT if is_text else BYTES, limits, lambda: _entries(rows), **facts)
        shape = _shape(present[0]) if present else ()
        if shape is None or any(_shape(row) != shape for row in present):
            return _of_no_shape(rows, name, limits)
        filler = np.zeros((), bool)  # A bool can be joined with any numeric type without changing it.
        if present and all(isinstance(row, _ARRAYS) for row in present):
            dtypes = {row.dtype for row in present}
            if len({dtype.kind in "US" for dtype in dtypes}) > 1:
                return unreadable(name, (len(rows),), limits)
            dtype, blanks = np.result_type(*dtypes), blank.tolist()

            def take(index: tuple[Any, ...]) -> Any:
                if len(index) > 1:
                    row, part = index
                    return np.broadcast_to(filler, shape)[part] if blanks[row] else rows[row][(part,)]
                chosen = zip(rows[index[0]], blanks[index[0]], strict=True)
                return np.array([np.zeros(shape, dtype) if is_blank else row for row, is_blank in chosen], dtype)

            return replace(sliced(name, (len(rows), *shape), dtype, limits, take), **facts)
        self._visit(len(rows) * math.prod(shape) // 4, 0)
        try:
            found = np.array(present, None if present else bool)
        except (ValueError, TypeError, OverflowError):
            return unreadable(name, (len(rows),), limits)
        if found.dtype.kind not in "biufU":
            return unreadable(name, (len(rows),), limits)
        column = np.zeros((len(rows), *found.shape[1:]), found.dtype)
        column[~blank] = found
        return replace(in_memory(name, column, limits), **facts)

    def _visit(self, values: int, depth: int) -> None:
        """Adds `values` to the count of values visited, and raises if that count or `depth` is too large.

        A small pickle could otherwise take for ever, by referring to one list over and over.
        """
        self._visited += values
        self._limits.require("column_mb", self._visited * 16, "its lists take {}")
        _require_shallow(depth)


def _require_shallow(depth: int) -> None:
    if depth > _DEEPEST:
        raise RecordingError(f"its data is nested over {_DEEPEST} deep. Save a dict of arrays.", code="nested_too_deep")


def _below(parent: str, key: object) -> str:
    name = printable(key.decode(errors="replace") if isinstance(key, bytes) else str(key))
    return f"{parent}/{name}" if parent else name


def _is_column_by_row(value: object) -> bool:
    """Returns whether a dict is really a column, which pandas writes into JSON as {"0": …, "1": …}."""
    if not isinstance(value, dict) or len(value) < 2:
        return False
    return all(isinstance(key, str) and key.isdecimal() and not isinstance(each, dict) for key, each in value.items())


def _sparse_last(keys: list[Any], rows: list[dict[Any, Any]]) -> list[Any]:
    everywhere = set(keys).intersection(*rows)
    return [key for key in keys if key in everywhere] + sorted(set(keys) - everywhere, key=str)


def _length(value: Any) -> int:
    return len(value) if isinstance(value, list) else value.shape[0]


def _shape(value: Any) -> tuple[int, ...] | None:
    """Returns the shape that a value would have as an array, judging by first entries, or None if it cannot be one."""
    shape: tuple[int, ...] = ()
    while isinstance(value, list) and len(shape) < _DEEPEST:
        shape, value = (*shape, len(value)), value[0] if value else 0
    if isinstance(value, _ARRAYS):
        return (*shape, *value.shape)
    return shape if isinstance(value, int | float | str) else None


def _is_list_of_text(value: object) -> bool:
    return (
        isinstance(value, list) and len(value) <= _LONGEST_RECORD * 2 and all(isinstance(each, str) for each in value)
    )


def _is_a_row_of_cells(value: object) -> bool:
    """Returns whether a list holds both text and numbers and nothing else, as the row of a table does."""
    if not isinstance(value, list) or isinstance(value, Fields) or any(_shape(each) != () for each in value):
        return False
    return len({isinstance(each, str) for each in value}) == 2


def _is_record(value: Any, is_whole: bool, depth: int = 0) -> bool:
    """Returns whether a short list holds different fields, such as (observation, action), and not a run of steps."""
    if not (isinstance(value, list) and 2 <= len(value) <= _LONGEST_RECORD):
        return False
    _require_shallow(depth)
    shapes = [_shape(each) for each in value if each is not None]
    if None in shapes:  # Some entries are dicts, or contain dicts.
        return len({type(each) for each in value if each is not None}) > 1 or isinstance(value, Fields)
    if any(isinstance(each, list) and each and _is_record(each[0], is_whole, depth + 1) for each in value):
        return False
    if is_whole:
        return not all(_is_record(each, is_whole, depth + 1) for each in value) and (
            isinstance(value, Fields) or len(set(shapes)) > 1
        )
    return len({(len(shape), shape[1:]) for shape in shapes if shape is not None}) > 1


def _are_episodes(rows: list[Any], first: Any, is_whole: bool) -> bool:
    """Returns whether each row is an episode: a list of dicts or tuples, or a sequence whose length varies."""
    if not all(isinstance(row, list) or (isinstance(row, _ARRAYS) and row.shape) for row in rows) or first is None:
        return False
    if isinstance(first, list) and (isinstance(first[0], dict) or _is_record(first[0], is_whole)):
        return all(isinstance(row, list) for row in rows)
    return len(set(map(_length, rows))) > 1 and not all(map(_is_list_of_text, rows))


def _field_names(records: Sequence[list[Any]]) -> list[str]:
    """Guesses a name for each field of these tuples, from the usual order and from their values.

    That order is observation, any further pictures, action, reward, next observation and end flags.
    """
    first, names = records[0], ["observation"]
    after = _next_observation_at(records[:_RECORDS_TO_JUDGE_BY])
    flags = sum(isinstance(each, bool) for each in first[2:])
    ends = iter(["terminated", "truncated"] if flags > 1 else ["done"])
    for position, value in enumerate(first[1:], 1):
        is_number = _shape(value) == () and not isinstance(value, str)
        is_flag = (
            "reward" in names
            and is_number
            and all(each[position] in (0, 1) for each in records if _shape(each[position]) == ())
        )
        if position == after:
            names.append("next_observation")
        elif "action" not in names and _is_a_picture(value) and position < len(first) - 1:
            names.append(f"image/{position}")
        elif "action" not in names:
            names.append("action")
        elif isinstance(value, bool) or is_flag:
            names.append(next(ends, str(position)))
        elif "reward" not in names and (is_number or (len(records) == 1 and len(_shape(value) or ()) == 1)):
            names.append("reward")
        else:
            names.append(str(position))
    return names


def _is_a_picture(value: object) -> bool:
    return sum(size >= _SHORTEST_SIDE for size in _shape(value) or ()) >= 2


def _next_observation_at(records: Sequence[list[Any]]) -> int | None:
    """Returns the position of the field that holds the next observation, or None.

    That is the field which most often equals the next record's first field, or else a field of the same shape.
    """
    first = records[0]
    alike = [at for at in range(1, len(first)) if len(first) > 2 and _shape(first[at]) == _shape(first[0])]
    matches = {at: sum(_equal(each[at], after[0]) for each, after in pairwise(records)) for at in reversed(alike)}
    best = max(matches, key=matches.__getitem__, default=None)
    if best is not None and 2 * matches[best] >= len(records):
        return best
    return next((at for at in alike if at > 1 and (_shape(first[0]) != () or (at == 3 and len(first) > 4))), None)


def _equal(one: Any, other: Any) -> bool:
    shape = _shape(one)
    is_comparable = shape is not None and shape == _shape(other) and math.prod(shape) < BLOCK_BYTES
    with suppress(ValueError, TypeError):  # Lists that are ragged further in.
        return one is other or (is_comparable and np.array_equal(one, other))
    return False


def _of_no_shape(rows: list[Any], name: str, limits: Limits) -> Member:
    shapes = [(row, _shape(each)) for row, each in enumerate(rows) if each is not None and each is not _LEFT_OUT]
    row, shape = next(((row, shape) for row, shape in shapes if shape != shapes[0][1]), (0, None))
    fault = shape_changes(name, f"shape {shapes[0][1]}", shape, f"at row {row}")
    return unreadable(name, (len(rows),), limits, fault if shape is not None and shapes[0][1] is not None else None)


def _entries(rows: list[Any]) -> Iterator[Any]:
    for start in range(0, len(rows), 64):
        found = [row.value() if isinstance(row, Spilled) else row for row in rows[start : start + 64]]
        yield np.array([each if isinstance(each, str | bytes) else "" for each in found], object)

"""Reads the NumPy object arrays of T.E.D.D. and pygta5, in which each row is some frames and then a vector of keys."""

import sys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from playmill.formats.containers.member import shape_changes
from playmill.formats.containers.npz import NpyArray
from playmill.formats.containers.pickles import read_cells
from playmill.formats.limits import Limits
from playmill.formats.reader import Sink, Source
from playmill.formats.values import cut_warning
from playmill.model.errors import BrokenFileError, RecordingError
from playmill.model.messages import Message
from playmill.model.names import FRAMES
from playmill.model.schema import Stream
from playmill.tables.columns import Array

_BYTES_A_LISTED_NUMBER = 32
_MOST_KEYS = 4096


@dataclass(frozen=True)
class FrameTable:
    frame: Stream
    slots: Array
    keys: Array
    """Which keys are held, as booleans of shape (rows, keys)."""
    damage: Message | None


class _Frame(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    slot: int

    def __str__(self) -> str:
        return f"{'×'.join(map(str, self.shape))} {self.dtype}"


class _FirstArray(Exception):  # noqa: N818  It only stops the parser early.
    pass


def frame_table_in(source: Source, frames_a_row: int) -> NpyArray | None:
    """Returns the file's only array if it holds objects, in `frames_a_row` columns and one for the keys. Else None."""
    arrays = list(source.members.values())
    is_table = len(arrays) == 1 and arrays[0].dtype.kind == "O" and arrays[0].shape[1:] == (frames_a_row + 1,)
    return arrays[0] if is_table else None


def starts_with_a_frame(member: NpyArray) -> bool:
    """Returns whether the first array inside a pickled array has two axes or more, and reads no further.

    A pickle that fails before then also gives True, so that reading it reports the fault.
    """

    def stop(array: Array) -> object:
        raise _FirstArray(array.ndim > 1)

    try:
        read_cells(member, stop)
    except _FirstArray as first:
        return bool(first.args[0])
    except RecordingError:  # The full reading will meet this fault again, and report it.
        return True
    return False


def read_frame_table(member: NpyArray, sink: Sink) -> FrameTable:
    """Sends each frame to the sink as the pickle is parsed, and returns the frames' slots and the keys."""
    listed, frames = 0, dict[_Frame, _Frame]()

    def keep(array: Array) -> object:
        nonlocal listed
        if array.ndim < 2 or array.dtype.kind in "US":
            listed += array.size
            member.limits.require("column_mb", listed * _BYTES_A_LISTED_NUMBER, "its keys take {}")
            return array.tolist()
        usable = array.dtype == np.uint8 and array.ndim <= 3 and array.size
        slot = sink.add_frame(np.atleast_3d(array)) if usable else -1
        frame = _Frame(array.shape, sys.intern(array.dtype.name), slot)
        return frames.setdefault(frame, frame)  # Neighbouring rows share most frames, so share the objects too.

    (cells, cut), width = read_cells(member, keep), member.shape[1]
    if not cut and len(cells) != member.rows * width:
        raise BrokenFileError("its pickle does not hold the array that its header promises")
    rows = [cells[start : start + width] for start in range(0, len(cells) - width + 1, width)][: member.rows]
    while cut and rows and not _is_whole(rows[-1], rows[0]):
        rows.pop()
    if not rows:
        raise BrokenFileError("it is cut short before its first whole row")
    first = _frame(rows[0][0], None, 0)
    slots = [[_frame(cell, first, number).slot for cell in row[:-1]] for number, row in enumerate(rows)]
    keys = _key_table([row[-1] for row in rows], member.limits)
    frame = Stream(name=FRAMES, kind="image", shape=(*first.shape, 1)[:3], dtype="uint8")
    return FrameTable(frame, np.array(slots, np.int32), keys, cut_warning(len(rows), member.rows) if cut else None)


def _is_whole(row: list[object], first_row: list[object]) -> bool:
    keys, first_keys = row[-1], first_row[-1]
    if not (isinstance(keys, list) and isinstance(first_keys, list)):
        return False
    return all(isinstance(cell, _Frame) for cell in row[:-1]) and len(keys) == len(first_keys) > 0


def _frame(cell: object, first: _Frame | None, row: int) -> _Frame:
    if not isinstance(cell, _Frame) or cell.slot < 0:
        found = cell if isinstance(cell, _Frame) else "something else"
        raise RecordingError(
            f"row {row} holds {found} where a uint8 frame belongs. Check that the recorder saves raw frames.",
            code="bad_frame",
        )
    if first and cell.shape != first.shape:
        raise shape_changes("its frame", first, cell, f"at row {row}")
    return cell


def _key_table(cells: list[object], limits: Limits) -> Array:
    width = len(_keys(cells[0], 0))
    limits.require("column_mb", len(cells) * width * 8, "its keys take {}")
    table = np.zeros((len(cells), width), bool)
    first_rows: dict[int, int] = {}  # Many rows may share one list.
    for row, cell in enumerate(cells):
        first = first_rows.setdefault(id(cell), row)
        pressed = _keys(cell, row) if first == row else table[first]
        if len(pressed) != width:
            raise RecordingError(
                f"row {row} has {len(pressed)} keys, but row 0 has {width}. Mend the recorder.", code="bad_keys"
            )
        table[row] = pressed
    return table


def _keys(cell: object, row: int) -> list[bool]:
    values = cell if isinstance(cell, list) and len(cell) <= _MOST_KEYS else []
    if not values or not all(isinstance(value, int | float) and value in (0, 1) for value in values):
        raise RecordingError(
            f"row {row} does not end in a list of keys that are 0 or 1. Check what the recorder saves.", code="bad_keys"
        )
    return [bool(value) for value in values]

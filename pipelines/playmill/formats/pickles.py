"""Reads the pickle of an object array without running any of it, and without holding its frames.

A pickle is a program for a stack machine. This one knows only the instructions and the names that NumPy
writes, and gives those names its own meaning: nothing is imported, and nothing from the file is called.
"""

import io
import math
import pickletools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from playmill.formats.limits import Limits
from playmill.formats.npz import MOST_AXES, Member
from playmill.model.errors import BrokenFileError, CutShortError, RecordingError
from playmill.tables.columns import Array

Keep = Callable[[Array], object]

_NUMPY_CORE = re.compile(r"^numpy\._?core\.")
_TYPE_CODE = re.compile(r"[biufO][0-9]{1,2}")
_LONG_PAYLOAD = 64
_INSTRUCTIONS_AN_ARRAY = 200
_ARRAY_BYTES_AN_INSTRUCTION = 16
_MOST_ARGUMENTS = 5
_NUMBERS = {"BININT", "BININT1", "BININT2", "BINFLOAT", "LONG1", "INT", "LONG"}
_PAYLOADS = {
    *("SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8", "SHORT_BINSTRING", "BINSTRING"),
    *("SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_SHORT_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


class Cells(NamedTuple):
    cells: list[object]
    cut: bool
    """The pickle ended early, and the last few cells are whatever had been read of the next."""


def read_cells(member: Member, keep: Keep) -> Cells:
    """The cells of a pickled object array, in C order.

    Each array of numbers goes to `keep` as soon as it is whole, and what that returns takes its place.
    """
    member.limits.require("rows", member.rows, "it has {} rows")
    machine = _Machine(keep, member.limits, member.file_bytes)
    with member.data() as stream:
        try:
            cells = plain(machine.run(_Bounded(stream, member)))
        except (ValueError, TypeError, IndexError, KeyError, AttributeError, OverflowError):
            if stream.peek(1):
                raise BrokenFileError("its pickle is damaged") from None
            if not member.may_be_cut:
                raise CutShortError("its pickle is cut short") from None
            return Cells([plain(cell) for cell in machine.cells_so_far()], cut=True)
    if not isinstance(cells, list):
        raise BrokenFileError("its pickle does not hold the array that its header promises")
    return Cells([plain(cell) for cell in cells], cut=False)


def plain(cell: object) -> object:
    """The value of something found inside a cell's list or tuple."""
    return cell.value if isinstance(cell, _Unfinished) else cell


@dataclass(slots=True)
class _Unfinished:
    """An array or a type. The memo refers to it before the BUILD instruction gives it its value."""

    value: Any = None


@dataclass(slots=True)
class _Payload:
    """Long bytes or text. The memo keeps this for ever, but the data only until an array takes it."""

    data: Any


@dataclass(slots=True)
class _Name:
    meaning: Callable[..., object] | None


class _Nest(list[Any]):
    """A list or a tuple, which knows how many of them deep it goes."""

    __slots__ = ("depth",)
    depth: int


class _Bounded:
    """Refuses a length past the limit, before any memory is set aside for it."""

    def __init__(self, stream: io.BufferedReader, member: Member) -> None:
        self._stream, self._limits = stream, member.limits

    def read(self, count: int) -> bytes:
        if count > _LONG_PAYLOAD:
            self._limits.require("frame_mb", count, "a value in its pickle takes {}")
        return self._stream.read(count)

    def readline(self) -> bytes:
        return self._stream.readline(256)


class _Machine:
    def __init__(self, keep: Keep, limits: Limits, file_bytes: int) -> None:
        self._keep, self._limits, self._file_bytes = keep, limits, file_bytes
        self._earned = 0
        """Instructions that its arrays account for. A small file cannot earn many, however far it inflates."""
        self._cells: _Nest | None = None
        self._held_bytes = self._deepest = 0
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, object] = {}

    def run(self, stream: _Bounded) -> object:
        stack, memo = self._stack, self._memo
        most = 0
        for count, (opcode, argument, _) in enumerate(pickletools.genops(cast(io.BytesIO, stream)), 1):
            self._step(opcode.name, argument, stack, memo)
            if (spare := count - self._earned) > most:
                most = spare
                self._limits.require("pickle_length", spare, "its pickle has {} instructions that build no array")
        return stack.pop()

    def cells_so_far(self) -> list[object]:
        """The first list is the array's. Cells wait above it until they are added, in batches."""
        for position, item in enumerate(self._stack):
            if item is self._cells and item is not None:
                return [*item, *self._stack[position + 1 :]]
        return self._cells or []

    def _step(self, instruction: str, argument: Any, stack: list[Any], memo: dict[int, object]) -> None:
        match instruction:
            case "MEMOIZE":
                memo[len(memo)] = stack[-1]
            case "BINPUT" | "LONG_BINPUT":
                memo[argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case _ if instruction in _NUMBERS:
                stack.append(argument)
            case _ if instruction in _CONSTANTS:
                stack.append(_CONSTANTS[instruction])
            case _ if instruction in _PAYLOADS:
                stack.append(self._payload(argument) if len(argument) >= _LONG_PAYLOAD else argument)
            case _ if instruction in _SHORT_TUPLES:
                stack.append(self._fill(_Nest(), self._pop_from(len(stack) - _SHORT_TUPLES[instruction])))
            case "MARK":
                self._marks.append(len(stack))
                self._limits.require("pickle_depth", len(self._marks), "its pickle is nested {} deep")
            case "TUPLE":
                stack.append(self._fill(_Nest(), self._pop_from(self._marks.pop())))
            case "EMPTY_LIST":
                stack.append(self._fill(_Nest(), []))
                if self._cells is None:
                    self._cells = stack[-1]
            case "APPEND" | "APPENDS":
                items = self._pop_from(self._marks.pop() if instruction == "APPENDS" else len(stack) - 1)
                self._fill(stack[-1], items)
            case "GLOBAL":
                stack.append(self._look_up(argument.replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(self._look_up(".".join(map(_take, self._pop_from(len(stack) - 2)))))
            case "REDUCE":
                name, arguments = self._pop_from(len(stack) - 2)
                if len(arguments) > _MOST_ARGUMENTS:
                    raise ValueError(len(arguments))
                stack.append(name.meaning(*arguments))
            case "BUILD":
                state = stack.pop()
                self._build(stack[-1], state)
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "INST":
                raise _refusal(f"names {argument.replace(' ', '.')}")
            case _:
                raise _refusal(f"uses the instruction {instruction}")

    def _fill(self, nest: _Nest, items: list[Any]) -> _Nest:
        """Nesting needs no MARK, so its depth is counted here too."""
        nest.depth = nest.depth if nest else 1
        nest.extend(items)
        for item in items:
            if type(inner := plain(item)) is _Nest and inner.depth >= nest.depth:
                nest.depth = inner.depth + 1
        if nest.depth > self._deepest:
            self._deepest = nest.depth
            self._limits.require("pickle_depth", nest.depth, "its pickle is nested {} deep")
        return nest

    def _payload(self, data: Any) -> _Payload:
        """Data that no array takes would pile up."""
        self._held_bytes += len(data)
        self._limits.require("frame_mb", self._held_bytes, "its pickle holds {} outside its arrays")
        return _Payload(data)

    def _pop_from(self, start: int) -> list[Any]:
        items = self._stack[start:]
        del self._stack[start:]
        return items

    def _look_up(self, name: str) -> _Name:
        meanings: dict[str, Callable[..., object] | None] = {
            "numpy.ndarray": None,  # Only ever an argument.
            "numpy.dtype": _begin_dtype,
            "numpy.core.multiarray._reconstruct": lambda *_: _Unfinished(),
            "numpy.core._internal._reconstruct": lambda *_: _Unfinished(),
            "numpy.core.multiarray.scalar": _scalar,
            "numpy.core.numeric._frombuffer": self._from_buffer,
            "_codecs.encode": _encode,
            "__builtin__.bytes": lambda: b"",
        }
        known_as = _NUMPY_CORE.sub("numpy.core.", name)
        if known_as not in meanings:
            raise _refusal(f"names {name[:100]}")
        return _Name(meanings[known_as])

    def _build(self, target: _Unfinished, state: list[Any]) -> None:
        if isinstance(target.value, np.dtype):
            target.value = target.value.newbyteorder(state[1])
            return
        shape, dtype, fortran_order, data = state[-4:]
        if dtype.value.kind != "O":
            target.value = self._from_buffer(data, dtype, shape, "F" if fortran_order else "C")
        elif isinstance(data, list) and len(shape) <= MOST_AXES and len(data) == math.prod(map(int, shape)):
            target.value = data
        else:
            raise ValueError(shape)

    def _from_buffer(self, data: object, dtype: _Unfinished, shape: Any, order: Any, axes: Any = None) -> object:
        values = _numbers(data, dtype)
        earned = _INSTRUCTIONS_AN_ARRAY + values.nbytes // _ARRAY_BYTES_AN_INSTRUCTION
        self._earned = min(self._earned + earned, self._file_bytes)
        self._held_bytes -= values.nbytes if isinstance(data, _Payload) else 0
        return self._keep(values.reshape(shape).transpose(axes) if axes else values.reshape(shape, order=order))


def _begin_dtype(code: str, *_: object) -> _Unfinished:
    if not _TYPE_CODE.fullmatch(code):
        raise _refusal(f"holds values of type {code[:20]}")
    return _Unfinished(np.dtype("O" if code[0] == "O" else code))


def _numbers(data: object, dtype: _Unfinished) -> Array:
    if not isinstance(dtype.value, np.dtype):
        raise TypeError(type(dtype.value))
    return np.frombuffer(_take_bytes(data), dtype.value)


def _scalar(dtype: _Unfinished, data: object) -> object:
    return _numbers(data, dtype).item()


def _encode(text: object, encoding: str) -> object:
    """Protocol 2 has no bytes, and writes them as text. `_take_bytes` turns that back."""
    if encoding != "latin1":
        raise ValueError(encoding)
    return text


def _take(value: Any) -> Any:
    if not isinstance(value, _Payload):
        return value
    data, value.data = value.data, None
    return data


def _take_bytes(value: object) -> Any:
    data = _take(value)
    return data.encode("latin1") if isinstance(data, str) else data


def _refusal(what: str) -> RecordingError:
    return RecordingError(
        f"its pickle {what}, which is refused because a pickle can run code. "
        "Save the recording with NumPy arrays, lists and numbers only."
    )

"""Reads a pickle without running any of it, and without holding its frames in memory.

A pickle is a program for a stack machine. The interpreter here knows only plain data and the names that NumPy writes,
and gives those names its own meaning: nothing is imported, and nothing from the file is called.
"""

import io
import math
import pickletools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from playmill.formats.containers.member import BLOCK_BYTES
from playmill.formats.containers.npz import MOST_AXES, NpyArray
from playmill.formats.limits import Limits
from playmill.model.errors import BrokenFileError, CutShortError, RecordingError
from playmill.tables.columns import Array

Keep = Callable[[Array], object]

_DAMAGE = (ValueError, TypeError, IndexError, KeyError, AttributeError, OverflowError, SystemError)
# NumPy has moved the functions that its pickles name: out of `_internal` in 1.0, into `_multiarray_umath` for 1.16.0
# alone, and from `core` to `_core` in 2.0.
_NUMPY_CORE = re.compile(r"^numpy\._?core\.(multiarray|_multiarray_umath|_internal|numeric)\.")
_TYPE_CODE = re.compile(r"[biufO][0-9]{1,2}|[US][0-9]{1,7}")
_LONG_PAYLOAD = 64
_SPILLED_PAYLOAD = 256
# Each array or value allows a pickle some instructions. Only those beyond that count towards limits.pickle_length.
_INSTRUCTIONS_AN_ARRAY = 200
_ARRAY_BYTES_AN_INSTRUCTION = 16
_INSTRUCTIONS_A_VALUE = 4
_BYTES_A_VALUE = 48  # What each small value counts towards limits.column_mb.
_MOST_ARGUMENTS = 5
_OPCODES = {opcode.code.encode("latin1"): opcode for opcode in pickletools.opcodes}
_NUMBERS = {"BININT", "BININT1", "BININT2", "BINFLOAT", "FLOAT", "LONG1", "INT", "LONG"}
_LENGTH_BYTES = {"SHORT_BINBYTES": 1, "BINBYTES": 4, "BINBYTES8": 8, "BYTEARRAY8": 8, "SHORT_BINSTRING": 1}
_LENGTH_BYTES |= {"BINSTRING": 4, "SHORT_BINUNICODE": 1, "BINUNICODE": 4, "BINUNICODE8": 8}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_SHORT_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


class Items(list[Any]):
    """A list from a pickle. `depth` counts the levels of containers inside it, for limits.pickle_depth."""

    __slots__ = ("depth",)
    depth: int


class Fields(Items):
    """A tuple from a pickle."""

    __slots__ = ("memo_key",)
    memo_key: int


class _Dict(dict[Any, Any]):
    __slots__ = ("depth",)
    depth: int


@dataclass(frozen=True, slots=True)
class Spilled:
    """Long bytes or text from a pickle, which were written to a temporary file to keep them out of memory."""

    file: IO[bytes]
    offset: int
    size: int
    is_text: bool = False

    def read(self, start: int = 0, count: int | None = None) -> bytes:
        self.file.seek(self.offset + start)
        return self.file.read(self.size - start if count is None else count)

    def value(self) -> bytes | str:
        return self.read().decode(errors="surrogatepass") if self.is_text else self.read()


@dataclass(frozen=True, slots=True)
class SpilledArray:
    """A C-order array whose bytes are in a temporary file."""

    data: Spilled
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        """Reads `[start:stop,]` or `[row, start:stop]`, which are the two kinds of index that `sliced` uses."""
        *outer, rows = index
        count, *step = self.shape[len(outer) :]
        first, row_bytes = rows.start + (outer[0] * count if outer else 0), math.prod(step) * self.dtype.itemsize
        data = self.data.read(first * row_bytes, (min(rows.stop, count) - rows.start) * row_bytes)
        return np.frombuffer(data, self.dtype).reshape(-1, *step)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.frombuffer(self.data.read(), self.dtype).reshape(self.shape).astype(dtype or self.dtype, copy=False)


def read_cells(array: NpyArray, keep: Keep) -> tuple[list[object], bool]:
    """Unpickles an NPY array of objects. Returns its elements in C order, and whether the pickle was cut short.

    Each array of numbers inside goes to `keep` as soon as it is whole, and what `keep` returns takes its place. A
    pickle that is cut short raises unless `array.may_be_cut`, and then its last few elements may be fragments.
    """
    array.limits.require("rows", array.rows, "it has {} rows")
    machine = _Machine(array.limits, array.file_bytes, keep, spill=None)
    with array.data() as stream:
        try:
            found = machine.run(stream)
        except _DAMAGE:
            if stream.peek(1):
                raise BrokenFileError("its pickle is damaged") from None
            if not array.may_be_cut:
                raise CutShortError("its pickle is cut short") from None
            return machine.cells_so_far(), True
    if not machine.last_cells or found is not machine.last_cells[0]:
        raise BrokenFileError("its pickle does not hold the array that its header promises")
    return machine.last_cells[1], False


def read_data(stream: io.BufferedReader, limits: Limits, file_bytes: int, spill: IO[bytes]) -> list[object]:
    """Returns the value of each pickle in the stream, since a recorder may dump one for each step.

    Long texts and arrays are written to the temporary file `spill`, which must stay open while they are used.
    `file_bytes`, the file's size on disk, bounds how many instructions its arrays may take.
    """
    machine = _Machine(limits, file_bytes, lambda array: array, spill)
    found: list[object] = []
    try:
        while not found or stream.peek(1):
            found.append(machine.run(stream))
    except _DAMAGE:
        raise BrokenFileError(f"its pickle is {'damaged' if stream.peek(1) else 'cut short'}") from None
    return found


@dataclass(slots=True)
class _Unfinished:
    """Stands for an array or a dtype until the BUILD instruction replaces it, on the stack and in the memo."""

    dtype: np.dtype[Any] | None = None
    memo_key: int | None = None


@dataclass(slots=True)
class _Payload:
    """Long bytes or text held in memory. It gives up its data when an array takes it, so the memo keeps no frame."""

    data: Any
    memo_key: int | None = None


@dataclass(slots=True)
class _Name:
    meaning: Callable[..., object] | None


class _Machine:
    """Interprets a pickle's instructions, within the recording's limits."""

    def __init__(self, limits: Limits, file_bytes: int, keep: Keep, spill: IO[bytes] | None) -> None:
        self._keep, self._limits, self._file_bytes, self._spill = keep, limits, file_bytes, spill
        self._earned = 0
        """How many instructions the arrays so far exempt from limits.pickle_length. The file's size caps it."""
        self._first_list: Items | None = None
        self.last_cells: tuple[object, Items] | None = None
        """The last array of objects to be built, and its cells in C order."""
        self._held_bytes = self._deepest = self._values = self._instructions = self._most_spare = self._memoized = 0
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, object] = {}

    def run(self, stream: io.BufferedReader) -> object:
        stack, memo, bounded = self._stack, self._memo, _Bounded(stream, self._limits)
        memo.clear()
        self._memoized = 0
        while (opcode := _OPCODES[stream.read(1)]).name != "STOP":
            if opcode.name in _LENGTH_BYTES:
                stack.append(self._read_payload(opcode.name, stream))
            else:
                self._step(opcode.name, opcode.arg and opcode.arg.reader(bounded), stack, memo)  # type: ignore[arg-type]
            self._instructions += 1
            if (spare := self._instructions - self._earned - self._values * _INSTRUCTIONS_A_VALUE) > self._most_spare:
                self._most_spare = spare
                self._limits.require("pickle_length", spare, "its pickle has {} instructions that build no data")
        self._count_values(1)
        return stack.pop()

    def cells_so_far(self) -> list[object]:
        """Returns the elements read before the pickle was cut short: those in its first list or later on the stack."""
        for position, item in enumerate(self._stack):
            if item is self._first_list and item is not None:
                return [*item, *self._stack[position + 1 :]]
        return self._first_list or []

    def _step(self, instruction: str, argument: Any, stack: list[Any], memo: dict[int, object]) -> None:
        match instruction:
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT" | "PUT":
                memo[key := self._memoized if argument is None else argument] = stack[-1]
                self._memoized += 1
                if type(stack[-1]) in (_Unfinished, Fields, _Payload):
                    stack[-1].memo_key = key
            case "BINGET" | "LONG_BINGET" | "GET":
                stack.append(memo[argument])
            case _ if instruction in _NUMBERS:
                stack.append(argument)
            case _ if instruction in _CONSTANTS:
                stack.append(_CONSTANTS[instruction])
            case _ if instruction in _SHORT_TUPLES:
                stack.append(self._fill(Fields(), self._pop_from(len(stack) - _SHORT_TUPLES[instruction])))
            case "MARK":
                self._marks.append(len(stack))
                self._limits.require("pickle_depth", len(self._marks), "its pickle is nested {} deep")
            case "TUPLE":
                stack.append(self._fill(Fields(), self._pop_from(self._marks.pop())))
            case "EMPTY_LIST" | "LIST":
                stack.append(self._fill(Items(), self._pop_from(self._marks.pop()) if instruction == "LIST" else []))
                if self._first_list is None:
                    self._first_list = stack[-1]
            case "EMPTY_DICT" | "DICT":
                stack.append(self._fill(_Dict(), self._pop_from(self._marks.pop()) if instruction == "DICT" else []))
            case "APPEND" | "APPENDS" | "SETITEM" | "SETITEMS":
                count = {"APPEND": 1, "SETITEM": 2}.get(instruction)
                items = self._pop_from(len(stack) - count if count else self._marks.pop())
                self._fill(stack[-1], items)
            case "UNICODE" | "STRING":
                stack.append(self._hold(argument))
            case "GLOBAL":
                stack.append(self._look_up(argument.replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(self._look_up(".".join(map(self._take, self._pop_from(len(stack) - 2)))))
            case "REDUCE":
                name, arguments = self._pop_from(len(stack) - 2)
                if len(arguments) > _MOST_ARGUMENTS:
                    raise ValueError(len(arguments))
                stack.append(name.meaning(*arguments))
                self._forget(arguments)
            case "BUILD":
                target, state = self._pop_from(len(stack) - 2)
                stack.append(self._build(target.dtype, state))
                self._forget(state)
                if target.memo_key is not None:
                    memo[target.memo_key] = stack[-1]
            case "PROTO" | "FRAME":
                pass
            case "INST":
                raise _refusal(f"names {argument.replace(' ', '.')}")
            case _:
                raise _refusal(f"uses the instruction {instruction}")

    def _forget(self, arguments: list[Any]) -> None:
        """Drops a call's arguments from the memo. Picklers never refer to them again, and they are most of its size."""
        for each in (arguments, *arguments):
            if type(each) in (Fields, _Payload):
                self._memo.pop(getattr(each, "memo_key", -1), None)

    def _fill(self, container: Any, items: list[Any]) -> Any:
        """Adds items to a list, tuple or dict, and checks its depth, since a pickle can nest without using MARK."""
        container.depth = container.depth if container else 1
        if type(container) is _Dict:
            container.update(zip(items[::2], items[1::2], strict=True))
        else:
            container.extend(items)
        for item in items:
            if isinstance(item, Items | _Dict) and item.depth >= container.depth:
                container.depth = item.depth + 1
        if container.depth > self._deepest:
            self._deepest = container.depth
            self._limits.require("pickle_depth", container.depth, "its pickle is nested {} deep")
        self._count_values(len(items))
        return container

    def _count_values(self, count: int) -> None:
        self._values += count
        self._limits.require("column_mb", self._values * _BYTES_A_VALUE, "the values in its pickle take {}")

    def _read_payload(self, instruction: str, stream: io.BufferedReader) -> object:
        size, is_text = int.from_bytes(_exactly(stream, _LENGTH_BYTES[instruction]), "little"), "UNICODE" in instruction
        if self._spill and size >= _SPILLED_PAYLOAD:
            start = self._spill.seek(0, io.SEEK_END)
            self._limits.require("file_gb", start + size, "its pickle holds {} or more")
            for done in range(0, size, BLOCK_BYTES):
                self._spill.write(_exactly(stream, min(BLOCK_BYTES, size - done)))
            return Spilled(self._spill, start, size, is_text)
        if size > _LONG_PAYLOAD:
            self._limits.require("frame_mb", size, "a value in its pickle takes {}")
        data = _exactly(stream, size)
        if "STRING" in instruction:  # Python 2 had one type for text and bytes.
            return self._hold(data.decode("latin1"))
        return self._hold(data.decode(errors="surrogatepass") if is_text else data)

    def _hold(self, data: bytes | str) -> object:
        if len(data) < (_SPILLED_PAYLOAD if self._spill else _LONG_PAYLOAD):
            return data
        if self._spill:
            content = data.encode(errors="surrogatepass") if isinstance(data, str) else data
            start = self._spill.seek(0, io.SEEK_END)
            self._limits.require("file_gb", start + len(content), "its pickle holds {} or more")
            return Spilled(self._spill, start, self._spill.write(content), isinstance(data, str))
        self._held_bytes += len(data)  # Data that no array takes would pile up.
        self._limits.require("frame_mb", self._held_bytes, "its pickle holds {} outside its arrays")
        return _Payload(data)

    def _take(self, value: Any) -> Any:
        if isinstance(value, Spilled):
            self._limits.require("column_mb", value.size, "a value in its pickle takes {}")
            return value.value()
        if isinstance(value, _Payload):
            data, value.data = value.data, None
            self._held_bytes -= len(data)
            return data
        return value

    def _take_bytes(self, value: object) -> Any:
        data = self._take(value)
        return data.encode("latin1") if isinstance(data, str) else data

    def _pop_from(self, start: int) -> list[Any]:
        items = self._stack[start:]
        del self._stack[start:]
        return items

    def _look_up(self, name: str) -> _Name:
        """Returns playmill's own stand-in for a name that the pickle refers to, and refuses any other name."""
        meanings: dict[str, Callable[..., object] | None] = {
            "numpy.ndarray": None,  # Only ever an argument, as are a defaultdict's list and dict.
            "builtins.list": None,
            "builtins.dict": None,
            "numpy.dtype": _begin_dtype,
            "numpy.core._reconstruct": lambda *_: _Unfinished(),
            "numpy.core.scalar": self._scalar,
            "numpy.core._frombuffer": self._from_buffer,
            "_codecs.encode": self._encode,
            "builtins.bytes": lambda: b"",
            "collections.OrderedDict": lambda: self._fill(_Dict(), []),
            "collections.defaultdict": lambda _: self._fill(_Dict(), []),
            "collections.deque": lambda items=(), _=None: self._fill(Items(), list(items)),
        }
        known_as = _NUMPY_CORE.sub("numpy.core.", name).replace("__builtin__.", "builtins.")
        if known_as not in meanings:
            raise _refusal(f"names {name[:100]}")
        return _Name(meanings[known_as])

    def _build(self, unordered: np.dtype[Any] | None, state: list[Any]) -> object:
        if unordered is not None:
            return unordered.newbyteorder(state[1])
        shape, dtype, fortran_order, data = state[-4:]
        if dtype.kind != "O":
            return self._from_buffer(data, dtype, shape, "F" if fortran_order else "C")
        if not (isinstance(data, Items) and len(shape) <= MOST_AXES and len(data) == math.prod(map(int, shape))):
            raise ValueError(shape)
        nested = data
        for size in reversed(shape[1:] if data else ()):
            nested = self._fill(
                Items(), [self._fill(Items(), nested[at : at + size]) for at in range(0, len(nested), size)]
            )
        self.last_cells = nested if shape else data[0], data
        return self.last_cells[0]

    def _from_buffer(self, data: object, dtype: np.dtype[Any], shape: Any, order: Any, axes: Any = None) -> object:
        if isinstance(data, Spilled) and data.is_text:
            data = self._encode(data, "latin1")
        if isinstance(data, Spilled) and order == "C" and not axes and dtype.kind != "O":
            is_possible = 0 < len(shape) <= MOST_AXES and min(shape) >= 0
            if not is_possible or math.prod(map(int, shape)) * dtype.itemsize != data.size:
                raise ValueError(shape)
            self._earn(data.size)
            return SpilledArray(data, tuple(map(int, shape)), dtype)
        values = self._numbers(data, dtype)
        self._earn(values.nbytes)
        if self._spill and values.nbytes >= _SPILLED_PAYLOAD:  # This large array could not be spilled.
            self._count_values(values.nbytes // _BYTES_A_VALUE)
        return self._keep(values.reshape(shape).transpose(axes) if axes else values.reshape(shape, order=order))

    def _earn(self, array_bytes: int) -> None:
        earned = _INSTRUCTIONS_AN_ARRAY + array_bytes // _ARRAY_BYTES_AN_INSTRUCTION
        self._earned = min(self._earned + earned, self._file_bytes)

    def _numbers(self, data: object, dtype: object) -> Array:
        if not isinstance(dtype, np.dtype):
            raise TypeError(type(dtype))
        return np.frombuffer(self._take_bytes(data), dtype)

    def _scalar(self, dtype: np.dtype[Any], data: object) -> object:
        return self._numbers(data, dtype).item() if dtype.itemsize else ""

    def _encode(self, text: object, encoding: str) -> object:
        """Stands in for `_codecs.encode`, by which protocol 2 saves bytes as text."""
        if encoding != "latin1":
            raise ValueError(encoding)
        return self._hold(self._take_bytes(text))


class _Bounded:
    """Wraps the stream for pickletools' argument readers, so that no line or claimed length passes the limits."""

    def __init__(self, stream: io.BufferedReader, limits: Limits) -> None:
        self._stream, self._limits = stream, limits

    def read(self, count: int) -> bytes:
        if count > _LONG_PAYLOAD:
            self._limits.require("frame_mb", count, "a value in its pickle takes {}")
        return self._stream.read(count)

    def readline(self) -> bytes:
        parts = [self._stream.readline(BLOCK_BYTES)]
        while len(parts[-1]) == BLOCK_BYTES and not parts[-1].endswith(b"\n"):
            self._limits.require("frame_mb", len(parts) * BLOCK_BYTES, "a value in its pickle takes {} or more")
            parts.append(self._stream.readline(BLOCK_BYTES))
        return b"".join(parts)


def _exactly(stream: io.BufferedReader, count: int) -> bytes:
    if len(data := stream.read(count)) < count:
        raise ValueError(count)
    return data


def _begin_dtype(code: str, *_: object) -> _Unfinished:
    if not _TYPE_CODE.fullmatch(code):
        raise _refusal(f"holds values of type {code[:20]}")
    return _Unfinished(np.dtype("O" if code[0] == "O" else code))


def _refusal(what: str) -> RecordingError:
    return RecordingError(
        f"its pickle {what}, which is refused because a pickle can run code. "
        "Save the recording with NumPy arrays, dicts, lists, text and numbers only.",
        code="unsafe_pickle",
    )

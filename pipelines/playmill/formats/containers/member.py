"""Defines `Member`, a named array from any kind of file, which is read a block of rows at a time."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, repeat
from typing import Any, Literal

import numpy as np

from playmill.formats.limits import Limits
from playmill.model.errors import BrokenFileError, RecordingError
from playmill.model.messages import Message
from playmill.tables.columns import Array, Columns

BLOCK_BYTES = 1 << 20
TEXT, BYTES, OTHER = np.dtype("U"), np.dtype("S"), np.dtype("O")
NUMBER = re.compile(r'\s*"?\s*[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?\s*"?\s*', re.IGNORECASE)
_DIGITS_AND_MARKS = re.compile(r"\W*\d[\W\d]*")  # As in 1,250.5 or (0.25).
_ENTRIES_TO_JUDGE_BY = 50
_LARGEST_BAND_BYTES = 16 << 20

Load = Callable[[], Iterable[Array]]


@dataclass(frozen=True, eq=False)
class Member:
    name: str
    """The array's name, with `/` between the levels of a nested container."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    limits: Limits
    load: Load
    """A function that yields the array in blocks of whole rows. A scalar is one row, and text may come as objects."""
    load_flat: Load | None = None
    """Like `load`, but with the first two axes made one, so that a huge row need not be held whole."""
    lengths: Array | None = None
    """The number of rows in each episode, if the container keeps episodes apart."""
    blank: Array | None = None
    """A mask of the rows that hold no value. For pictures, it is complete only after they have been read."""
    is_sparse: bool = False
    """True if the blank rows are ones that lacked this member's key, as when a log lists only the buttons held."""
    origin: Literal["array", "encoded", "file"] = "array"
    """Where an image's pixels come from: a plain array, compressed bytes, or a picture or video file."""
    jpegs: Callable[[], Iterator[bytes]] | None = None
    """A function that yields each row's original bytes, if the member's pictures came as JPEG. Otherwise None."""
    to_255: bool = False
    """True if the member's floats are pixels from 0 to 255."""
    tuple_fields: tuple[str, ...] = ()
    """The names that playmill guessed for all of a tuple's fields, if this member is one of those fields."""
    entry_names: tuple[str, ...] = ()
    """The name of each entry of a vector, such as a robot's joints, if the file gives them."""
    doubt: Message | None = None
    """A warning, which is shown only if the member is used as an observation or an action."""

    def __str__(self) -> str:
        return f"{self.name} {self.shape} {'text' if self.is_text else self.dtype.name}"

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 0

    @property
    def is_text(self) -> bool:
        return self.dtype.kind in "US"

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "biuf" and bool(self.shape)

    def is_meant_as_numbers(self) -> bool:
        """Returns whether the member is numeric, or is text that is mostly numbers, as a column with one `n/a` is."""
        if not self.is_text:
            return self.is_numeric
        first = [as_text(each[:40] if each else "") for each in islice(self.entries(), _ENTRIES_TO_JUDGE_BY)]
        return 2 * sum(bool(NUMBER.fullmatch(text) or _DIGITS_AND_MARKS.fullmatch(text)) for text in first) > len(first)

    def require_numbers(self) -> None:
        if self.dtype == OTHER:
            self.load()  # An unreadable member raises its own, more exact fault.
        if self.is_text and self.is_meant_as_numbers():
            texts = self.texts()
            if (row := next((row for row, text in enumerate(texts) if not NUMBER.fullmatch(text)), None)) is None:
                raise RecordingError(
                    f"{self.name} holds its numbers as text. Save them as numbers.", code="not_numbers"
                )
            raise RecordingError(
                f"{self.name} holds {texts[row][:30]!r} among its numbers, in entry {row}. Mend that.",
                code="bad_cell",
            )
        if not self.is_numeric:
            raise RecordingError(
                f"{self} is not an array of numbers with a row a step. Save it as one.", code="not_numbers"
            )
        self.limits.require("rows", self.rows, "an array in it has {} rows")
        if 0 in self.shape:
            raise RecordingError(f"{self} is empty. Add the file to exclude.", code="no_rows")

    def blocks(self) -> Iterator[Array]:
        """Yields the array in blocks of whole rows, C-contiguous and in this machine's byte order.

        It raises `RecordingError` if the array is empty, is not numeric, or is past the limits.
        """
        self.require_numbers()
        self.limits.require("frame_mb", _row_bytes(self.shape, self.dtype), "one row of an array in it takes {}")
        return (np.ascontiguousarray(block, self.dtype.newbyteorder("=")) for block in self.load() if len(block))

    def read(self) -> Array:
        """Reads a numeric array whole into memory. It raises past `limits.column_mb`, so it does not suit images."""
        self.require_numbers()
        widened = max(4, self.dtype.itemsize) if self.dtype.kind == "f" else 8  # As float32 or int64.
        self.limits.require("column_mb", math.prod(self.shape) * widened, "an array beside its observations takes {}")
        return np.concatenate(list(self.blocks()))

    def with_gaps(self) -> Array:
        """Reads a column of numbers as floats, with NaN for each cell that is blank or holds text like `n/a`."""
        if self.is_text:
            return np.array(
                [
                    float(each.strip(' "').replace(",", ".")) if NUMBER.fullmatch(each) else np.nan
                    for each in self.texts()
                ]
            )
        numbers = self.read().ravel().astype(np.float64)
        return numbers if self.blank is None else np.where(self.blank, np.nan, numbers)

    def entries(self) -> Iterator[Any]:
        """Yields each element of a member of text or bytes, in C order."""
        self.limits.require("rows", math.prod(self.shape), "an array in it has {} entries")
        for block in self.load():
            try:
                entries = block.ravel().tolist()
            except SystemError:  # NumPy raises this for a code point that is not valid Unicode.
                raise BrokenFileError(f"the text of {self.name} is damaged") from None
            yield from entries

    def texts(self) -> list[str]:
        return [as_text(entry) for entry in self.entries()]

    def flattened(self) -> "Member":
        """Returns the member with its first two axes made one."""
        step = self.shape[2:]

        def load() -> Iterator[Array]:
            self.limits.require("frame_mb", _row_bytes(self.shape, self.dtype), "one row of an array in it takes {}")
            return (block.reshape(-1, *step) for block in self.load())

        blank = None if self.blank is None else self.blank.repeat(self.shape[1])
        shape = (self.shape[0] * self.shape[1], *step)
        return replace(self, shape=shape, load=self.load_flat or load, load_flat=None, lengths=None, blank=blank)

    def mapped(self, change: Callable[[Array], Array], step: tuple[int, ...], dtype: np.dtype[Any]) -> "Member":
        """Returns a member whose blocks pass through `change`, which gives rows of shape `step` and type `dtype`."""
        shape = (self.rows, *step)
        return replace(self, shape=shape, dtype=dtype, load=lambda: map(change, self.blocks()), load_flat=None)

    def at_rows(self, rows: Array) -> "Member":
        """Returns a member with only the given rows, which are in rising order and may repeat."""
        blank = None if self.blank is None else self.blank[rows]
        most = max(1, BLOCK_BYTES // (_row_bytes(self.shape, self.dtype) or 1))

        def load() -> Iterator[Array]:
            start = 0
            for block in self.load():
                first, stop = np.searchsorted(rows, [start, start + len(block)])
                if blank is not None and self.blank is not None:  # Decoding may just have found a lost picture.
                    blank[first:stop] = self.blank[rows[first:stop]]
                yield from (block[rows[at : min(at + most, stop)] - start] for at in range(first, stop, most))
                start += len(block)

        def jpegs() -> Iterator[bytes]:
            counts = np.bincount(rows).tolist()
            return chain.from_iterable(map(repeat, self.jpegs() if self.jpegs else (), counts))

        shape, originals = (len(rows), *self.shape[1:]), jpegs if self.jpegs else None
        return replace(self, shape=shape, load=load, load_flat=None, lengths=None, blank=blank, jpegs=originals)

    def reshaped(self, step: tuple[int, ...]) -> "Member":
        return self.mapped(lambda block: block.reshape(-1, *step), step, self.dtype)


Members = dict[str, Member]


def as_text(entry: object) -> str:
    return entry.decode(errors="replace") if isinstance(entry, bytes) else str(entry or "")


def no_value(name: str, step: int, *, is_nan: bool = False) -> RecordingError:
    if is_nan:
        return RecordingError(f"{name} holds a NaN at step {step}. Mend what produced it.", code="not_finite")
    return RecordingError(f"{name} holds no value at step {step}. Mend what produced it.", code="missing_value")


def shape_changes(name: str, before: object, after: object, where: str) -> RecordingError:
    cause = f"{name} changes from {before} to {after} {where}"
    return RecordingError(f"{cause}. Keep one size and type while recording.", code="shape_changes")


def ragged(name: str) -> RecordingError:
    return RecordingError(f"the rows of {name} differ in length, or have gaps. Save each in one shape.", code="ragged")


def linked(name: str) -> RecordingError:
    text = f"{name} is a link to data elsewhere, and links are not followed. Save the data itself under that name."
    return RecordingError(text, code="linked_data")


def in_memory(name: str, array: Array, limits: Limits, blank: Array | None = None) -> Member:
    return replace(sliced(name, array.shape, array.dtype, limits, array.__getitem__), blank=blank)


def of_texts(name: str, texts: Sequence[str], limits: Limits) -> Member:
    return Member(name, (len(texts),), TEXT, limits, lambda: [np.array(texts, object)])


def unreadable(name: str, shape: tuple[int, ...], limits: Limits, fault: RecordingError | None = None) -> Member:
    """Returns a placeholder for an array that cannot be read, so that the recording fails only if the array is used.

    Loading it raises `fault`, or gives no rows if there is none.
    """

    def load() -> list[Array]:
        if fault:
            raise fault
        return []

    return Member(name, shape, OTHER, limits, load)


def sliced(
    name: str,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    limits: Limits,
    take: Callable[[Any], Any],
    chunks: Sequence[int] | None = None,
) -> Member:
    """Returns a member that reads an array a block at a time, by calling `take` with an index.

    `chunks` is the shape of the array's compressed chunks. Blocks follow it, so that few are decompressed twice.
    """

    def blocks(axis: int) -> Iterator[Array]:
        limits.require("file_gb", math.prod(shape) * dtype.itemsize, "an array in it claims {}")
        if not shape:
            yield np.asarray(take(()), object if dtype.kind in "US" else dtype).reshape(1)
            return
        row_bytes = _row_bytes(shape[axis:], dtype) or BLOCK_BYTES // 64  # Text has no fixed size.
        step = max(1, BLOCK_BYTES // row_bytes)
        if chunks:
            limits.require("column_mb", math.prod(chunks) * dtype.itemsize, "one chunk of an array in it takes {}")
            band = -(-step // chunks[axis]) * chunks[axis]
            step = max(step, min(band, _LARGEST_BAND_BYTES // row_bytes))
        for outer in np.ndindex(shape[:axis]):
            for start in range(0, shape[axis], step):
                yield np.asarray(take((*outer, slice(start, start + step))))

    is_large = len(shape) > 1 and _row_bytes(shape, dtype) > BLOCK_BYTES
    return Member(name, shape, dtype, limits, partial(blocks, 0), partial(blocks, 1) if is_large else None)


def joined(name: str, episodes: Sequence[Member]) -> Member:
    """Joins one array's episodes end to end into a member that has their `lengths`. A scalar counts as one row.

    If an episode is unreadable, or the rows' shapes differ between episodes, the member is unreadable.
    """
    first, limits = episodes[0], episodes[0].limits
    filled = [each for each in episodes if each.rows or not each.shape] or [first]
    for each in filled:
        if each.dtype == OTHER:
            return replace(each, name=name)
        if each.shape[1:] != filled[0].shape[1:] or each.is_text != filled[0].is_text:
            return unreadable(name, (len(episodes),), limits, shape_changes(name, filled[0], each, "between episodes"))
    rows = [each.rows if each.shape else 1 for each in episodes]
    blank = None
    if any(each.blank is not None for each in episodes):
        parts = zip(episodes, rows, strict=True)
        blank = np.concatenate([np.zeros(count, bool) if each.blank is None else each.blank for each, count in parts])
    return Member(
        name,
        (sum(rows), *filled[0].shape[1:]),
        filled[0].dtype if filled[0].is_text else np.result_type(*{each.dtype for each in filled}),
        limits,
        lambda: chain.from_iterable(each.load() for each in filled),
        lengths=np.concatenate(
            [[count] if each.lengths is None else each.lengths for each, count in zip(episodes, rows, strict=True)]
        ),
        tuple_fields=first.tuple_fields,
        doubt=next((each.doubt for each in episodes if each.doubt), None),
        blank=blank,
        is_sparse=any(each.is_sparse for each in episodes),
    )


def in_step(members: Mapping[str, Iterator[Array]]) -> Iterator[Columns]:
    """Reads several members side by side, and yields dicts in which every member's block covers the same rows."""
    waiting = {name: next(blocks, None) for name, blocks in members.items()}
    while ready := {name: block for name, block in waiting.items() if block is not None}:
        steps = min(map(len, ready.values()))
        yield {name: block[:steps] for name, block in ready.items()}
        waiting = {name: b[steps:] if len(b) > steps else next(members[name], None) for name, b in ready.items()}


def _row_bytes(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return math.prod(shape[1:]) * dtype.itemsize

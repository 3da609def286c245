"""Collects one column's values, which come in parts, into an array with a value for each sample."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from playmill.model.errors import PlaymillError
from playmill.model.own_columns import LARGEST_EXACT, TEXT, OwnColumn
from playmill.tables.columns import Array, Rows, pieces, take, to_arrow, with_nulls


class ColumnValues:
    """A column with a value for each of a merged set's samples. It is on disk, since vectors can take gigabytes.

    A sample that gets no value has empty text or NaN, so whole numbers and flags with such a gap become floats.
    """

    def __init__(self, name: str, source: str, samples: int, scratch: Path) -> None:
        self.name, self.source, self._scratch = name, source, scratch
        self._is_set = np.zeros(samples, bool)
        self._values: Array | None = None
        """The numbers, or for text each sample's number in `_texts`."""
        self._texts: dict[str, int] | None = None
        self._choices = pa.array([], pa.string())
        self._first_origin = ""

    def put(self, positions: Array, values: Array, origin: str) -> None:
        """Sets the samples at `positions` to `values`, or all of them to a lone value. `origin` is named in errors."""
        is_text = values.dtype == TEXT
        if self._values is None:
            self._texts, self._first_origin = {"": 0} if is_text else None, origin
            self._values = self._zeros(values.shape[1:], np.int32 if is_text else values.dtype)
        own, given = _in_words(self._values, self._texts is not None), _in_words(values, is_text)
        if own != given:
            raise PlaymillError(
                f"The column {self.name} has {own} from {self._first_origin}, and {given} from {origin}: "
                f'give it one kind of value, or leave it out with columns.{self.name} = "".'
            )
        if self._texts is not None:
            values = np.array([self._texts.setdefault(text, len(self._texts)) for text in values.tolist()], np.int32)
        self._widen(np.result_type(self._values, values))
        self._require_exact(values, self._values.dtype)
        self._values[positions], self._is_set[positions] = values, True

    def finish(self, *, are_flags_false: bool = False) -> "ColumnValues":
        """Fills the gaps, and returns the column. With `are_flags_false`, a flag that was never set is false."""
        assert self._values is not None
        if self._texts is not None:
            self._choices = pa.array(list(self._texts), pa.string())
        elif not self._is_set.all() and not (are_flags_false and self._values.dtype == bool):
            self._widen(self._values.dtype if self._values.dtype.kind == "f" else np.result_type(self._values, "f4"))
            self._values[~self._is_set] = np.nan
        return self

    @property
    def described(self) -> OwnColumn:
        assert self._values is not None
        dtype = self._values.dtype.name if self._texts is None else TEXT
        return OwnColumn(name=self.name, shape=self._values.shape[1:], dtype=dtype, source=self.source)

    def at(self, rows: Rows) -> pa.Array:
        """Returns the values of some samples for a table, in which a lone number that is unknown is null."""
        assert self._values is not None
        values = np.asarray(take({"": self._values}, rows)[""])
        if self._texts is not None:
            return self._choices.take(values)
        return with_nulls(values) if values.ndim == 1 else to_arrow(values)

    def _zeros(self, shape: tuple[int, ...], dtype: Any) -> Array:
        with tempfile.TemporaryFile(dir=self._scratch, prefix=".playmill-") as file:  # The map outlives the name.
            return np.memmap(file, dtype, "w+", shape=(len(self._is_set), *shape))

    def _widen(self, dtype: np.dtype[Any]) -> None:
        assert self._values is not None
        if dtype != self._values.dtype:
            wider = self._zeros(self._values.shape[1:], dtype)
            for piece in pieces(len(wider)):
                self._require_exact(self._values[piece], dtype)
                wider[piece] = self._values[piece]
            self._values = wider

    def _require_exact(self, values: Array, dtype: np.dtype[Any]) -> None:
        if values.dtype.kind in "iu" and dtype.kind == "f" and (abs(values.astype(float)) > LARGEST_EXACT).any():
            raise PlaymillError(
                f"The column {self.name} has gaps or fractions, and whole numbers too large for a float: "
                "give them as text."
            )


def _in_words(values: Array, is_text: bool) -> str:
    return "text" if is_text else "numbers" if values.ndim == 1 else f"vectors of {values.shape[1]}"

"""Runs a user's function on every step of a session, and keeps the results in the session's folder."""

import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from playmill.columns.definitions import Definition, code_hash
from playmill.config.settings import Timing
from playmill.config.stages import Encoding
from playmill.model.errors import DamagedFileError, PlaymillError
from playmill.model.names import EPISODE, INDEX, REWARD, TIME, result_of
from playmill.model.records import content_name
from playmill.model.schema import Schema, Stream
from playmill.normalize.picks import FrameStore, read_frames
from playmill.recipes.function import load_function, source_file
from playmill.recipes.record import RecipeRecord
from playmill.recipes.resolve import stored_frames
from playmill.runtime.progress import Advance
from playmill.sessions.inputs import open_input
from playmill.sessions.session import Pairs, Session, pair, read_rows
from playmill.storage.caches import read_array_cache, write_array_cache
from playmill.storage.forms import EXACT, PLAIN, forms_for
from playmill.storage.store import Store, column_cache
from playmill.tables.columns import Array, Columns
from playmill.tables.packed import pack_columns, unpack_column
from playmill.versions.masks import masked_boxes, pixels_masked_in

_NEXT = "next_"
_VALUES = "values"
_MOST_STEPS, _MOST_BYTES = 64, 256 << 20
_MOST_STEPS_WITHOUT_IMAGES = 4096
# A model is seldom safe to call from several threads. The frames are still decoded side by side.
_CALLING = threading.Lock()
_imported_as: dict[str, str] = {}
"""The hash of the code that this process has for each `module:name`. Python imports a module only once."""


class MergedRecording(NamedTuple):
    """One recording of a merged set."""

    path: str
    session: Session
    timing: Timing

    def rows(self, store: Store) -> tuple[Columns, Pairs]:
        """Returns the session's rows, and those of them that can be samples, whatever is cut."""
        rows = read_rows([self.session], [store.sessions / self.session.name])
        return rows, pair(rows, rows[EPISODE], self.timing == "previous", with_lost=True)


@dataclass(frozen=True)
class ColumnFunction:
    """A column's function, with all that decides what it is shown. As a task, it makes one session's results."""

    store: Store
    definition: Definition
    schema: Schema
    """The schema with the images at their stored size."""
    recipe: RecipeRecord
    encoding: Encoding

    def __call__(self, recording: MergedRecording, advance: Advance) -> None:
        self._run(recording, advance)

    def has_results(self, recording: MergedRecording) -> bool:
        return any(file.exists() for file in self._files(recording))

    def results(self, recording: MergedRecording) -> Array:
        """Returns a value for each of the session's pairs of rows. It runs the function if none are kept."""
        for file in self._files(recording):
            if (content := read_array_cache(file, np.uint8)) is not None:
                return unpack_column(content, _VALUES)
        return self._run(recording, lambda _: None)

    def _files(self, recording: MergedRecording) -> tuple[Path, Path]:
        """Returns the file for the results of a function that did not look at the actions, and of one that did.

        A new day may bring a new class or control, and that must not make an encoder run on the earlier days again.
        """
        folder, name = self.store.sessions / recording.session.name, self.definition.name
        shown = content_name(self._shown, recording.timing)
        acted = content_name(shown, self.schema.targets, self.schema.class_names, recording.session.action_lag)
        return column_cache(folder, name, shown), column_cache(folder, name, acted)

    @cached_property
    def _shown(self) -> str:
        """A hash of the function and of the way in which it is shown the observations."""
        recipes = [(image, self.recipe.of(image, self.schema)) for image in self.schema.images]
        views = [(masked_boxes(recipe, image), recipe.flip_vertical) for image, recipe in recipes]
        return content_name(self.definition.content, self.schema.inputs, self.schema.sensors, views, self.encoding.loss)

    def _run(self, recording: MergedRecording, advance: Advance) -> Array:
        steps, parts = _Steps(self, recording), list[Array]()
        step_bytes = 2 * sum(each.bytes for each in self.schema.inputs)
        size = min(_MOST_STEPS if self.schema.images else _MOST_STEPS_WITHOUT_IMAGES, _MOST_BYTES // step_bytes or 1)
        for start in range(0, steps.count, size):
            batch = _Batch(steps, slice(start, min(start + size, steps.count)))
            parts.append(self._call(batch, recording.path, parts[0] if parts else None))
            advance(len(parts[-1]))
        values = np.concatenate(parts)
        files = self._files(recording)
        file = files[any(each.name in steps.used for each in self.schema.targets)]
        write_array_cache(file, np.frombuffer(pack_columns({_VALUES: values}), np.uint8))
        for outdated in set(file.parent.glob(column_cache(file.parent, self.definition.name, "*").name)) - {file}:
            outdated.unlink(missing_ok=True)
        return values

    def _call(self, batch: "_Batch", path: str, earlier: Array | None) -> Array:
        with _CALLING:
            function = _loaded(self.definition)
        batch.read_what_was_used()
        try:
            with _CALLING:
                return _as_column(function(batch), len(batch.rows), earlier)
        except DamagedFileError:
            raise
        except (Exception, SystemExit) as error:
            cause = error.args[0] if isinstance(error, _MisfitError) else _with_its_line(error, self.definition)
            raise PlaymillError(
                f"columns.{self.definition.name} failed on {path}, in rows {batch.rows[0]} to {batch.rows[-1]} "
                f"({cause}), so nothing was published. Mend the function, or exclude that recording."
            ) from error


@lru_cache(4)
def _loaded(definition: Definition) -> Callable[[Any], Any]:
    """Runs the function's file once in this process, since it may load a model."""
    setting, reference = f"columns.{definition.name}", definition.reference
    function = load_function(reference, setting).function
    # Otherwise one code's results would be kept under another's hash.
    if code_hash(definition.name, reference) != definition.content:
        raise PlaymillError(
            f"The function of {setting}, or a data file that it names, was edited during the build: run it again. "
            "The function's own code must not write to such a file."
        )
    is_module = not reference.rpartition(":")[0].endswith(".py")
    if is_module and _imported_as.setdefault(reference, definition.content) != definition.content:
        raise PlaymillError(f"{reference} was edited after it was imported: restart Python, and any cluster's workers.")
    return function


def _with_its_line(error: BaseException, definition: Definition) -> str:
    """Describes a function's error, with the last line of its own file that was running."""
    file = source_file(definition.reference)
    lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename == str(file)]
    return f"{type(error).__name__}: {error}" + (f", at line {lines[-1]} of {file.name}" if lines else "")


class _MisfitError(KeyError):
    """A function asked for what a batch lacks, or gave what its column cannot hold.

    It subclasses KeyError so that `batch.get(name)` works.
    """


def _as_column(result: Any, count: int, earlier: Array | None) -> Array:
    """Converts a function's result for `count` steps to numbers, vectors or strings, like those of `earlier` steps."""
    if result is None:
        raise _MisfitError("it returned nothing")
    is_text = isinstance(result, list | tuple) and any(isinstance(each, str) for each in result)
    values = np.array(result, object) if is_text else np.asarray(result).copy()  # The function may reuse its memory.
    if values.shape[:1] != (count,) or values.ndim > 2 or not values.size:
        raise _MisfitError(f"it gave the shape {values.shape}, and not a number, a vector or a text for {count} steps")
    if values.dtype.kind not in "biuf":
        values = values.astype(object)
        if values.ndim > 1 or not all(isinstance(each, str) for each in values):
            raise _MisfitError('it gave neither all numbers nor all text. For no value, give NaN or ""')
    if earlier is not None and (values.shape[1:], values.dtype == object) != (
        earlier.shape[1:],
        earlier.dtype == object,
    ):
        raise _MisfitError("it gave another kind or length of value than for the rows before")
    return values


class _Steps:
    """Reads what a function may ask for, of the steps of one session."""

    def __init__(self, function: ColumnFunction, recording: MergedRecording) -> None:
        self._function, self._session, schema = function, recording.session, function.schema
        rows, (self.observed, acted) = recording.rows(function.store)
        self.count, self.used = len(acted), set[str]()
        self._plain = {
            name: rows[name][acted] for name in (*(each.name for each in schema.targets), REWARD) if name in rows
        }
        self._plain |= {name: rows[name][self.observed] for name in (TIME, EPISODE) if name in rows}
        self._plain[INDEX] = self.observed
        goes_on = np.append(rows[EPISODE][1:] == rows[EPISODE][:-1], False)[self.observed]
        self._slots: dict[str, tuple[Stream, Array]] = {}
        for stream in schema.inputs:
            slots = rows[stream.name][:, -1]
            after = slots[self.observed + goes_on]
            if (results := rows.get(result_of(stream.name))) is not None:
                after = np.where(goes_on | (results[self.observed] < 0), after, results[self.observed])
            self._slots |= {stream.name: (stream, slots[self.observed]), _NEXT + stream.name: (stream, after)}
        self.names = [*self._slots, *self._plain]
        self._stores = {stream.name: self._open(stream) for stream in recording.session.sample_schema.inputs}
        self._masks = {image.name: pixels_masked_in(function.recipe, image, schema) for image in schema.images}

    def _open(self, stream: Stream) -> FrameStore:
        encoding, folder = self._function.encoding, self._function.store.sessions / self._session.name
        return open_input(
            self._session,
            folder,
            stream,
            lambda own: (PLAIN,) if not own.is_image else forms_for(own, encoding) if encoding.loss else EXACT,
        )

    def read(self, name: str, part: slice) -> Array:
        if name not in self.names:
            raise _MisfitError(f"a batch has no {name!r}, but {', '.join(self.names)}")
        self.used.add(name)
        if name in self._plain:
            return self._plain[name][part].copy()
        stream, slots = self._slots[name]
        values = read_frames(self._stores[stream.name], slots[part])
        if not stream.is_image:
            return values
        if (mask := self._masks[stream.name]) is not None:
            values[:, mask] = 0
        recipe, schema = self._function.recipe, self._function.schema
        return np.ascontiguousarray(stored_frames(recipe.of(stream, schema), stream, schema).upright(values))


class _Batch(Mapping[str, Array]):
    """Consecutive steps of one recording, as a function gets them. Only the arrays that it looks at are read."""

    def __init__(self, steps: _Steps, part: slice) -> None:
        self._steps, self._part, self.rows = steps, part, steps.observed[part]
        self._read: Columns = {}

    def read_what_was_used(self) -> None:
        self._read = {name: self._steps.read(name, self._part) for name in self._steps.used}

    def __getitem__(self, name: str) -> Array:
        if name not in self._read:
            self._read[name] = self._steps.read(name, self._part)
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._steps.names

    def __iter__(self) -> Iterator[str]:
        return iter(self._steps.names)

    def __len__(self) -> int:
        return len(self._steps.names)

"""Makes each of the user's columns for the samples of a merged set, with the labels of the edits file on top."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from playmill.columns.definitions import Definition
from playmill.columns.functions import ColumnFunction, MergedRecording
from playmill.columns.joins import join_table
from playmill.columns.values import ColumnValues
from playmill.config.settings import LimitSettings
from playmill.config.stages import Encoding
from playmill.edits.placed import Edits
from playmill.merge.merged_set import MergedSet
from playmill.model.errors import PlaymillError, SettingsError, listed, suggestion
from playmill.model.names import EPISODE, EPISODE_ROW, FIRST_ROW, INDEX, REWARD, TASK
from playmill.model.own_columns import INFO, require_column_name
from playmill.recipes.record import RecipeRecord
from playmill.runtime.progress import Progress
from playmill.runtime.workers import Workers, run_on
from playmill.sessions.session import Session, played_rows, read_spare_member
from playmill.storage.forms import as_stored
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns, pieces

Part = tuple[Array, Array, str]
"""The positions of some samples, their values, and where those came from."""


@dataclass(frozen=True)
class ColumnMaker:
    store: Store
    merged: MergedSet
    sessions: Sequence[Session]
    """The session of each of the merged set's sources."""
    defined: Sequence[Definition]
    recipe: RecipeRecord
    encoding: Encoding
    limits: LimitSettings

    @cached_property
    def names(self) -> list[str]:
        """The columns to make: the settings', the recorder's and the labels'. `task` is one only if a label sets it."""
        labelled = (name for edit in self.merged.summary.edits for name in edit.columns or ())
        return sorted({*self._definitions, *labelled})

    def make(self, name: str, workers: Workers, progress: Progress) -> ColumnValues:
        """Returns one column. A function runs only on the sessions that have no results from it yet."""
        definition = self._definitions.get(name)
        source = definition.source if definition else "labels"
        column = ColumnValues(name, source, len(self.merged.samples[INDEX]), self.store.root)
        if definition:
            for part in self._parts_of(definition, workers, progress):
                column.put(*part)
        elif name == TASK:
            self._put_recorded_tasks(column)
        for part in self._labelled(name):
            column.put(*part)
        # Labels mark the rows where a flag is true. A gap in any other source is unknown.
        return column.finish(are_flags_false=not definition)

    @cached_property
    def _definitions(self) -> dict[str, Definition]:
        """The settings' definitions, and one for each key of a recorder's `info`."""
        found = {}
        for member in sorted({each for session in self.sessions for each in session.spare if each.startswith(INFO)}):
            try:
                name = require_column_name(member.removeprefix(INFO))
            except ValueError as error:
                raise PlaymillError(f"A recording has the array {member}, but {error}.") from None
            found[name] = Definition(name=name, kind="recorded", content=name, reference=name)
        found |= {each.name: each for each in self.defined}
        return {name: each for name, each in found.items() if each.kind != "none"}

    def _parts_of(self, definition: Definition, workers: Workers, progress: Progress) -> Iterator[Part]:
        if definition.kind == "table":
            yield *join_table(definition, self.merged, self.limits, progress.note), definition.source
        elif definition.kind == "function":
            yield from self._computed(definition, workers, progress)
        elif definition.kind == "recorded":
            yield from self._recorded(definition, progress)
        else:
            yield from self._returns_to_go(definition)

    def _computed(self, definition: Definition, workers: Workers, progress: Progress) -> Iterator[Part]:
        schema = as_stored(self.merged.summary.sample_schema, self.encoding)
        function = ColumnFunction(self.store, definition, schema, self.recipe, self.encoding)
        # Copies of a recording share a session.
        if new := {each.session.name: each for _, each in self._recordings if not function.has_results(each)}:
            tallies = [each.session.tallies[each.timing] for each in new.values()]
            shown_as = progress.task(f"Making {definition.name}", sum(t.samples + t.without_class for t in tallies))
            run_on(workers, function, list(new.values()), shown_as)
        for source, recording in self._recordings:
            yield self._part(source, recording.rows(self.store)[1].observed, function.results(recording))

    def _recorded(self, definition: Definition, progress: Progress) -> Iterator[Part]:
        wanted = (definition.reference, INFO + definition.reference)
        spare = list(dict.fromkeys(each.removeprefix(INFO) for session in self.sessions for each in session.spare))
        if definition.reference not in spare:
            choices = f"{suggestion(definition.reference, spare)}They have {listed(spare, 20)}. " if spare else ""
            raise SettingsError(
                f"columns.{definition.name} names {definition.reference}, which is no unread column of the recordings, "
                f"or one too large to keep. {choices}"
                "Otherwise give a function as file.py:name, a table's file, or return_to_go."
            )
        if lacking := [each.path for _, each in self._recordings if set(wanted).isdisjoint(each.session.spare)]:
            progress.note(f"The column {definition.name} has no values in {listed(lacking, 3)}.")
        for source, session in enumerate(self.sessions):
            if member := next((each for each in wanted if each in session.spare), None):
                values = read_spare_member(self.store.sessions / session.name, session, member)
                yield self._part(source, np.arange(session.rows), values)

    def _returns_to_go(self, definition: Definition) -> Iterator[Part]:
        if REWARD not in self.merged.samples:
            raise SettingsError(
                f"columns.{definition.name} needs rewards, and the recordings have none: "
                "name them in arrays.rewards, or remove the column."
            )
        for source, recording in self._recordings:
            rows, (observed, acted) = recording.rows(self.store)
            totals = _rewards_from(rows, acted) if REWARD in rows else np.full(len(acted), np.nan, np.float32)
            yield self._part(source, observed, totals)

    def _put_recorded_tasks(self, column: ColumnValues) -> None:
        samples, tasks = self.merged.samples, np.array(self.merged.summary.tasks, object)
        for piece in pieces(len(samples[INDEX])):
            own = samples[TASK][piece] if TASK in samples else self.merged.episodes[TASK][samples[EPISODE_ROW][piece]]
            column.put(np.arange(piece.start, piece.stop), tasks[own], "the recordings")

    def _labelled(self, name: str) -> Iterator[Part]:
        edits, nobody = Edits(self.merged.summary.edits), np.zeros(0, np.int64)
        # A label that covers no row still says what kind of column this is.
        for value in (edit.columns[name] for edit in edits.placed if edit.columns and name in edit.columns):
            yield nobody, _lone(value)[:0], "a label in the edits file"
        numbers = {each.path: number for number, each in enumerate(self.merged.summary.sources)}
        for label in (each for each in edits.labels if name in each.columns and each.recording in numbers):
            positions = self._positions_in(numbers[label.recording])[slice(*label.rows)]
            yield positions[positions >= 0], _lone(label.columns[name]), "a label in the edits file"

    @cached_property
    def _recordings(self) -> list[tuple[int, MergedRecording]]:
        """The recordings that have samples, each with its number among the sources."""
        sources = enumerate(zip(self.merged.summary.sources, self.sessions, strict=True))
        return [
            (n, MergedRecording(each.path, session, each.action_timing))
            for n, (each, session) in sources
            if each.samples
        ]

    def _part(self, source: int, rows: Array, values: Array) -> Part:
        """Returns the part with the `values` of those of a recording's `rows` that are samples."""
        positions = self._positions_in(source)[rows]
        return positions[positions >= 0], values[positions >= 0], self.merged.summary.sources[source].path

    def _positions_in(self, source: int) -> Array:
        """Returns the position among the samples of each of a recording's rows, or -1 for a row that is no sample."""
        first_rows, positions = self._positions
        return positions[first_rows[source] : first_rows[source + 1]]

    @cached_property
    def _positions(self) -> tuple[Array, Array]:
        return self.merged.sources[FIRST_ROW], self.merged.positions_of_rows()


def _lone(value: bool | float | str) -> Array:
    return np.array([value], object if isinstance(value, str) else None)


def _rewards_from(rows: Columns, acted: Array) -> Array:
    """Returns the sum of the rewards from each of the rows `acted` to the end of its episode, as it was recorded."""
    played = played_rows(rows, acted)
    episodes = np.split(rows[REWARD][played].astype(np.float64), np.flatnonzero(np.diff(rows[EPISODE][played])) + 1)
    totals = np.concatenate([rewards[::-1].cumsum()[::-1] for rewards in episodes])
    return totals[np.searchsorted(played, acted)].astype(np.float32)

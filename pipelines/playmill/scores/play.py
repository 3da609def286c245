"""Reads a merged set's samples in recorded order: their actions, and what was seen as a row of features."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xxhash

from playmill.merge.merged_set import MergedSet
from playmill.model.names import EPISODE_ROW, FIRST_ROW
from playmill.model.schema import Stream
from playmill.normalize.picks import equal_stretches
from playmill.runtime.progress import Advance, Progress
from playmill.runtime.threads import run_tasks
from playmill.sessions.frame_files import damaged_session
from playmill.sessions.session import Session
from playmill.sessions.sketches import SKETCH_NUMBERS, sketch_file, sketches_of
from playmill.sessions.view import shown_input
from playmill.storage.forms import PLAIN
from playmill.storage.frames import map_file
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns, numbered

_BATCH_ROWS = 1 << 15
_SESSIONS_KEPT_OPEN = 4
_MOST_ENTRIES = 128


class Samples(NamedTuple):
    """Some samples, in recorded order."""

    rows: Array
    """Each sample's row, counted through all the recordings."""
    episodes: Array
    """Each sample's row in the table of episodes."""
    actions: Columns
    seen: Array
    """float32: the sketch of the newest picture, if there are pictures, and then the state vector, if there is one."""


class Play:
    """The samples of a merged set, found by their rows. It holds four bytes for each row of the recordings."""

    def __init__(self, store: Store, merged: MergedSet, sessions: Sequence[Session]) -> None:
        self._folder, self._sessions, self._schema = store.sessions, sessions, merged.summary.sample_schema
        self._state = next((each for each in self._schema.inputs if not each.is_image), None)
        self.first_rows = np.array(merged.sources[FIRST_ROW])
        """The first row of each recording, and then the number of rows."""
        self._episode_rows = np.array(merged.episodes[FIRST_ROW])
        # A long recording is in many batches, and its files should be checked only once.
        self._observations = lru_cache(_SESSIONS_KEPT_OPEN)(partial(_observations, store, sessions, self._state))
        samples = merged.samples
        names = [EPISODE_ROW, *(each.name for each in (*self._schema.inputs, *self._schema.targets))]
        self._columns = {name: samples[name] for name in names}
        self._places = merged.positions_of_rows()

    def make_sketches(self, threads: int, progress: Progress) -> None:
        """Makes the sketches that the sessions lack. Clips from before there were sketches have to be decoded."""

        def make(session: Session, advance: Advance) -> None:
            sketches_of(session, self._folder / session.name)
            advance(session.rows)

        folder, sessions = str(self._folder), self._sessions if self._schema.images else ()
        if new := [each for each in sessions if not os.access(sketch_file(each, f"{folder}/{each.name}"), os.F_OK)]:
            with progress.task("Sketching", sum(each.rows for each in new)) as advance:
                run_tasks(make, new, threads, advance)

    def batches(self) -> list[slice]:
        """Divides the rows into batches of whole episodes, but cuts an episode of over 65,536 rows into equal parts."""
        total = int(self.first_rows[-1])
        lengths = np.diff(self._episode_rows, append=total)
        parts = -(-lengths // (2 * _BATCH_ROWS))
        episodes, places = numbered(parts)
        starts = self._episode_rows[episodes] + lengths[episodes] * places // parts[episodes]
        bounds = [*starts[np.diff(starts // _BATCH_ROWS, prepend=-1) > 0].tolist(), total]
        return [slice(*each) for each in pairwise(bounds)]

    def rows_in(self, stretch: slice) -> Array:
        """Returns the rows in a stretch that are samples."""
        return np.asarray(stretch.start + np.flatnonzero(self._places[stretch] >= 0))

    @np.errstate(over="ignore")  # A huge float64 becomes infinite, which a tree can still compare.
    def samples(self, rows: Array) -> Samples:
        """Returns the samples at these rows, which must be in rising order. Raises if a session is damaged."""
        places = self._places[rows].astype(np.intp)
        columns = {name: column.take(places, axis=0) for name, column in self._columns.items()}
        first_entry = SKETCH_NUMBERS if self._schema.images else 0
        entries = math.prod(self._state.shape) if self._state else 0
        every = max(1, -(-entries // _MOST_ENTRIES))
        seen = np.empty((len(rows), first_entry + -(-entries // every)), np.float32)
        for source, own in equal_stretches(np.searchsorted(self.first_rows, rows, side="right") - 1):
            session, (sketches, vectors) = self._sessions[source], self._observations(source)
            if sketches is not None:
                seen[own, :first_entry] = sketches.take(columns[shown_input(session).name][own, -1], axis=0)
            if vectors is not None and self._state:
                vectors = vectors.take(columns[self._state.name][own, -1], axis=0)
                vectors = session.fit.vectors(vectors) if session.fit and session.fit.entries else vectors
                seen[own, first_entry:] = vectors.reshape(len(vectors), -1)[:, ::every]
        actions = {each.name: columns[each.name] for each in self._schema.targets}
        return Samples(rows, columns[EPISODE_ROW], actions, seen)


def _observations(
    store: Store, sessions: Sequence[Session], state: Stream | None, source: int
) -> tuple[Array | None, Array | None]:
    """Returns the sketch and the recorded state vector in each slot of a session, or None for what it does not have."""
    session = sessions[source]
    folder = f"{store.sessions}/{session.name}"  # A Path takes several times as long, for 20,000 sessions.
    sketches = sketches_of(session, folder) if session.sample_schema.images else None
    if not state:
        return sketches, None
    recorded = session.recorded_input(state) or state
    with suppress(FileNotFoundError):
        content = map_file(f"{folder}/{PLAIN.file_name(recorded.name)}")
        if xxhash.xxh3_128_hexdigest(content.data) == session.checksums.get(PLAIN.file_name(recorded.name)):
            return sketches, content.view(recorded.dtype).reshape(-1, *recorded.shape)
    raise damaged_session(folder)

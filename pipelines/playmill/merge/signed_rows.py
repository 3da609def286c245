"""Reads the signatures of stretches of a merge's rows, which are numbered through all its recordings."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from playmill.sessions.selection import Selected
from playmill.sessions.signatures import kind_of, read_signatures
from playmill.steps.signatures import Signatures
from playmill.storage.store import Store
from playmill.tables.columns import Array, map_blocks, runs_of, starts_of

_WORTH_THREADS_ROWS = 1000


class SignedRows:
    def __init__(self, store: Store, selected: Sequence[Selected], threads: int) -> None:
        self._store, self._sessions, self.threads = store, [each.session for each in selected], threads
        self._starts = starts_of([each.rows for each in self._sessions])
        self.kind = kind_of(self._sessions[0].sample_schema)

    @property
    def count(self) -> int:
        return int(self._starts[-1])

    def read(self, bounds: Array | Sequence[tuple[int, int]]) -> Signatures:
        """Returns the signatures of each (start, stop) stretch of rows. Those of one recording should be together."""
        bounds = np.array(bounds, np.int64).reshape(-1, 2)
        sources = np.searchsorted(self._starts, bounds[:, 0], side="right") - 1

        def of_recording(run: tuple[int, int]) -> list[tuple[Array, float]]:
            session, own = self._sessions[sources[run[0]]], bounds[slice(*run)] - self._starts[sources[run[0]]]
            rows, slack = read_signatures(self._store.sessions / session.name, session)
            return [(rows[start:stop], slack) for start, stop in own.tolist()]

        runs = list(zip(*runs_of(np.ones(len(sources), bool), np.diff(sources, prepend=-1) != 0), strict=True))
        rows = int(np.diff(bounds).sum())
        threads = self.threads if rows >= _WORTH_THREADS_ROWS * len(runs) else 1
        found = list(chain.from_iterable(map_blocks(of_recording, runs, rows, threads)))
        return Signatures.of(self.kind, [each for each, _ in found], [slack for _, slack in found])

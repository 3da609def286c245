"""Reaches the observations behind a merged set's samples."""

from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from playmill import page_cache
from playmill.column_files import ColumnFiles
from playmill.columns import Array, Columns
from playmill.dataset.tensor_file import sample_bytes
from playmill.merge.merged_set import SESSION
from playmill.merge.samples import SOURCE
from playmill.normalize.picks import Picks
from playmill.schema import Tensor
from playmill.sessions.session import map_observations
from playmill.sessions.sink import observations_file
from playmill.store import Store

_MOST_OPEN_SESSIONS = 64


class Observations:
    def __init__(self, store: Store, sources: ColumnFiles) -> None:
        names = sources[SESSION].tolist()

        def folder_of(source: int) -> Path:
            return store.sessions / str(names[source])

        self._folder_of = folder_of
        self._open = lru_cache(_MOST_OPEN_SESSIONS)(lambda tensor, source: map_observations(folder_of(source), tensor))

    def in_order(self, tensor: Tensor, samples: Columns, hidden: Array) -> Picks:
        """Every step of every sample. The disk starts on them at once."""
        steps = samples[tensor.name].shape[1]
        slots = samples[tensor.name].ravel()
        for source in np.unique(samples[SOURCE]).tolist() if page_cache.is_worth_asking(sample_bytes([tensor])) else []:
            file = observations_file(self._folder_of(source), tensor.name)
            page_cache.ask_ahead(file, samples[tensor.name][samples[SOURCE] == source], sample_bytes([tensor]))
        return Picks(partial(self._open, tensor), samples[SOURCE].repeat(steps), slots, hidden.repeat(steps))

    def distinct(self, tensor: Tensor, sources: Array, slots: Array) -> tuple[Picks, Array]:
        """Each observation once, in stored order, and how often `slots` has it."""
        keys, counts = np.unique(sources.astype(np.int64)[:, None] << 32 | slots, return_counts=True)
        stores, slots = (keys >> 32).astype(np.int32), keys.astype(np.int32)
        return Picks(partial(self._open, tensor), stores, slots, np.zeros(len(keys), bool)), counts

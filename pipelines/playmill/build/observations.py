"""Reaches the observations behind a merged set's samples."""

from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from playmill.merge.merged_set import SESSION, MergedSet
from playmill.merge.samples import SOURCE
from playmill.model.errors import SettingsError
from playmill.model.records import content_name
from playmill.model.schema import Tensor
from playmill.normalize.picks import Picks
from playmill.recipes.record import RecipeRecord
from playmill.recipes.statistics import measure
from playmill.runtime.progress import Progress
from playmill.sessions.session import map_observations
from playmill.sessions.sink import observations_file
from playmill.storage import page_cache
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns, take
from playmill.tables.npy import ColumnFiles
from playmill.versions.tensor_file import sample_bytes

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


def with_statistics(store: Store, record: RecipeRecord, merged: MergedSet, progress: Progress) -> RecipeRecord:
    if record.statistics or not record.measures_train:
        return record
    kept = merged.folder / f"recipe-{content_name(record)}.json"
    if not kept.exists():
        store.write_text(kept, _measured(store, record, merged, progress).model_dump_json())
    return RecipeRecord.model_validate_json(kept.read_bytes())


def _measured(store: Store, record: RecipeRecord, merged: MergedSet, progress: Progress) -> RecipeRecord:
    if not merged.summary.samples["train"]:
        raise SettingsError('The recipe\'s "train" statistics need a train split, and it is empty: give numbers.')
    schema, train, statistics = merged.summary.sample_schema, take(merged.samples, merged.rows_of("train")), {}
    for tensor in schema.inputs:
        # Only each sample's own row counts, so that `stack` and its padding change nothing.
        picks, counts = Observations(store, merged.sources).distinct(
            tensor, train[SOURCE], train[tensor.name][:, -schema.window :]
        )
        with progress.task(f"Measuring {tensor.name}", len(picks)) as advance:
            statistics[tensor.name] = measure(record, schema, tensor, picks, counts, advance)
    return record.model_copy(update={"statistics": statistics})

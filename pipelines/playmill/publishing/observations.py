"""Reaches the observations behind a merged set's samples."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np

from playmill.config.stages import Encoding
from playmill.merge.merged_set import MergedSet
from playmill.model.errors import SettingsError
from playmill.model.names import ACTION, SESSION, SOURCE
from playmill.model.records import content_name
from playmill.model.schema import Schema, Stream
from playmill.normalize.picks import Picks
from playmill.recipes.actions import measure_actions
from playmill.recipes.record import RecipeRecord
from playmill.recipes.statistics import measure
from playmill.runtime.progress import Advance, Progress
from playmill.sessions.session import require_session, require_sound
from playmill.storage import page_cache
from playmill.storage.forms import PLAIN, as_stored, forms_for, is_file_of
from playmill.storage.frames import ask_ahead, find_frames, most_maps, open_frames
from playmill.storage.seals import unseal
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns, take
from playmill.tables.npy import ColumnFiles


class Observations:
    def __init__(self, store: Store, sources: ColumnFiles, recorded: Schema, encoding: Encoding) -> None:
        sessions, streams = sources[SESSION].tolist(), {stream.name: stream for stream in recorded.inputs}
        forms = {each.name: forms_for(each, encoding) if each.is_image else (PLAIN,) for each in recorded.inputs}

        def file_of(name: str, source: int) -> str:
            return find_frames(f"{store.sessions}/{sessions[source]}", name, forms[name])

        self._file_of = file_of
        self._open = lru_cache(most_maps() // 2)(lambda name, source: open_frames(file_of(name, source), streams[name]))

    def in_order(self, stream: Stream, samples: Columns, hidden: Array) -> Picks:
        """Every step of every sample. The disk starts on them at once."""
        slots, steps = samples[stream.name], samples[stream.name].shape[1]
        for source in np.unique(samples[SOURCE]).tolist() if page_cache.is_worth_asking(stream.bytes) else []:
            ask_ahead(self._file_of(stream.name, source), stream, slots[samples[SOURCE] == source])
        return Picks(
            partial(self._open, stream.name), samples[SOURCE].repeat(steps), slots.ravel(), hidden.repeat(steps)
        )

    def distinct(self, stream: Stream, sources: Array, slots: Array) -> tuple[Picks, Array]:
        """Each observation once, in stored order, and how often `slots` has it."""
        keys, counts = np.unique(sources.astype(np.int64)[:, None] << 32 | slots, return_counts=True)
        recordings, slots = (keys >> 32).astype(np.int32), keys.astype(np.int32)
        return Picks(partial(self._open, stream.name), recordings, slots, np.zeros(len(keys), bool)), counts


def check_sessions(store: Store, streams: Collection[str], sessions: Sequence[str], advance: Advance) -> None:
    """A task, which holds those sessions' files of those inputs to their checksums."""
    for name in sessions:
        session = require_session(store, name)
        for file in (file for file in session.checksums if any(is_file_of(file, each) for each in streams)):
            require_sound(f"{store.sessions}/{name}", session, file)
        advance(1)


def with_statistics(
    store: Store, record: RecipeRecord, merged: MergedSet, encoding: Encoding, progress: Progress
) -> RecipeRecord:
    is_measured = record.action_scale or any(each.measures_train for each in (record, *record.others.values()))
    if record.statistics or not is_measured:
        return record
    kept = merged.folder / f"recipe-{content_name(record, encoding.compact)}.json"
    with suppress(FileNotFoundError, ValueError):  # Damaged statistics are measured again.
        return RecipeRecord.model_validate_json(unseal(kept.read_bytes(), required=True))
    store.write_json(kept, measured := _measured(store, record, merged, encoding, progress).model_dump_json())
    return RecipeRecord.model_validate_json(measured)


def _measured(
    store: Store, record: RecipeRecord, merged: MergedSet, encoding: Encoding, progress: Progress
) -> RecipeRecord:
    if not merged.summary.samples["train"]:
        needs = "action_scale needs" if record.action_scale else 'The recipe\'s "train" statistics need'
        remedy = "record more episodes" if record.action_scale else "give numbers"
        raise SettingsError(f"{needs} a train split, and it is empty: {remedy}.")
    recorded, train, statistics = merged.summary.sample_schema, take(merged.samples, merged.rows_of("train")), {}
    schema, observations = as_stored(recorded, encoding), Observations(store, merged.sources, recorded, encoding)
    for tensor in (each for each in schema.inputs if record.of(each, schema).measures_train):
        # Only each sample's own row counts, so that `stack` and its padding change nothing.
        picks, counts = observations.distinct(tensor, train[SOURCE], train[tensor.name][:, -schema.window :])
        sessions = merged.sources[SESSION][np.unique(picks.recordings)].tolist()
        check_sessions(store, [tensor.name], sessions, lambda _: None)
        with progress.task(f"Measuring {tensor.name}", len(picks)) as advance:
            statistics[tensor.name] = measure(record.of(tensor, schema), schema, tensor, picks, counts, advance)
    if record.action_scale:
        statistics[ACTION] = measure_actions(schema.controls[ACTION], train[ACTION], record.action_scale)
    return record.model_copy(update={"statistics": statistics})

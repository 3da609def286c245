"""Reads the observations behind a merged set's samples from their sessions, and measures their statistics."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial

import numpy as np

from playmill.config.stages import Encoding
from playmill.model.errors import SettingsError
from playmill.model.names import ACTION, MAP_HIDDEN, MOVES_INPUTS, SESSION, SOURCE
from playmill.model.records import content_name
from playmill.model.schema import Schema, Stream
from playmill.normalize.picks import FrameStore, Picks
from playmill.publishing.plan import Plan
from playmill.recipes.actions import measure_actions
from playmill.recipes.bins import measure_bins
from playmill.recipes.record import RecipeRecord
from playmill.recipes.statistics import measure
from playmill.runtime.progress import Advance, Progress
from playmill.sessions.frame_files import SessionFile, frame_files, require_checksum, require_first_of
from playmill.sessions.inputs import open_input
from playmill.sessions.session import Session, require_session
from playmill.storage import page_cache
from playmill.storage.files import read_cache
from playmill.storage.forms import PLAIN, forms_for
from playmill.storage.frames import Form, most_maps
from playmill.storage.store import Store
from playmill.tables.columns import Array, Columns, take
from playmill.tables.npy import ColumnFiles


class Observations:
    """Finds the stored observations that a merged set's samples point at. `sources` is its table of recordings."""

    def __init__(self, store: Store, sources: ColumnFiles, recorded: Schema, encoding: Encoding) -> None:
        sessions, streams = sources[SESSION].tolist(), {stream.name: stream for stream in recorded.inputs}
        moves_inputs = sources[MOVES_INPUTS].tolist()

        def forms_of(stream: Stream) -> tuple[Form, ...]:
            return forms_for(stream, encoding) if stream.is_image else (PLAIN,)

        @cache
        def file_of(stream: Stream, source: int) -> SessionFile:
            folder = f"{store.sessions}/{sessions[source]}"
            return require_first_of(frame_files(folder, stream, {}), forms_of(stream), folder)

        @cache
        def joined(source: int) -> Session:
            return require_session(store, sessions[source]).joined_to(recorded)

        @lru_cache(most_maps() // 2)
        def opened(name: str, source: int) -> FrameStore:
            if moves_inputs[source]:  # Only then is the session's summary needed, which is one more file to read.
                return open_input(joined(source), store.sessions / sessions[source], streams[name], forms_of)
            form, path, _ = file_of(streams[name], source)
            return form.open(path, streams[name])

        def prefetch(stream: Stream, source: int, slots: Array) -> None:
            if own := joined(source).recorded_input(stream) if moves_inputs[source] else stream:
                form, path, _ = file_of(own, source)
                form.prefetch(path, own, slots)

        self._prefetch, self._open = prefetch, opened

    def in_order(self, stream: Stream, samples: Columns) -> Picks:
        """Returns where each stacked observation of each sample is stored, in order, and asks the OS to read ahead."""
        slots, sources, steps = samples[stream.name], samples[SOURCE], samples[stream.name].shape[1]
        for source in np.unique(sources).tolist() if page_cache.is_worth_asking(stream.bytes) else []:
            self._prefetch(stream, source, slots[sources == source])
        hidden = samples[MAP_HIDDEN].repeat(steps)
        return Picks(partial(self._open, stream.name), sources.repeat(steps), slots.ravel(), hidden)

    def distinct(self, stream: Stream, sources: Array, slots: Array) -> tuple[Picks, Array]:
        """Returns where each distinct observation in `slots` is stored, and how many times it occurs there.

        Row i of `slots` has slots of the recording numbered `sources[i]`. The results are sorted by recording and slot.
        """
        keys, counts = np.unique(sources.astype(np.int64)[:, None] << 32 | slots, return_counts=True)
        return Picks(partial(self._open, stream.name), (keys >> 32).astype(np.int32), keys.astype(np.int32)), counts


def check_sessions(
    store: Store, schema: Schema, inputs: Sequence[Stream], sessions: Sequence[str], advance: Advance
) -> None:
    """Raises unless the named sessions' files of these `inputs` of the dataset's `schema` match their checksums.

    `advance` counts sessions.
    """
    for name in sessions:
        session = require_session(store, name).joined_to(schema)
        for stream in filter(None, map(session.recorded_input, inputs)):
            for file in frame_files(f"{store.sessions}/{name}", stream, session.checksums).values():
                require_checksum(file.path, file.checksum)
        advance(1)


def with_statistics(plan: Plan, progress: Progress) -> Plan:
    """Returns the plan with the statistics that its recipe needs, such as means, filled in.

    An append takes them from the version that it extends. Otherwise they are measured on the train split, and cached in
    the merged set's folder. Measuring needs the sessions' frames to be in the plan's form already.
    """
    record = plan.chosen.record
    if plan.base:
        record = plan.base.manifest.recipe
    elif record.lacks_statistics:
        record = _measured_once(plan, progress)
    return plan if record == plan.chosen.record else replace(plan, chosen=replace(plan.chosen, record=record))


def _measured_once(plan: Plan, progress: Progress) -> RecipeRecord:
    record = plan.chosen.record
    kept = plan.merged.folder / f"recipe-{content_name(record, str(plan.settings.loss))}.json"
    if cached := read_cache(kept, RecipeRecord.model_validate_json):
        return cached
    measured = _measure_train(plan, progress).model_dump_json()
    plan.store.write_json(kept, measured)
    return RecipeRecord.model_validate_json(measured)


def _measure_train(plan: Plan, progress: Progress) -> RecipeRecord:
    """Returns the plan's recipe with its statistics and bins measured on the train split."""
    store, merged, schema, record = plan.store, plan.merged, plan.schema, plan.chosen.record
    if not merged.summary.samples["train"]:
        setting = "action_bins" if record.action_bins else "action_scale" if record.action_scale else None
        needs = f"{setting} needs" if setting else 'The recipe\'s "train" statistics need'
        remedy = "record more episodes" if setting else "give numbers"
        raise SettingsError(f"{needs} a train split, and it is empty: {remedy}.")
    train, statistics = take(merged.samples, merged.rows_of("train")), {}
    observations = Observations(store, merged.sources, merged.summary.sample_schema, plan.settings)
    for tensor in (each for each in schema.inputs if record.of(each, schema).measures_train):
        # Only each sample's own row counts, so that `stack` and its padding change nothing.
        picks, counts = observations.distinct(tensor, train[SOURCE], train[tensor.name][:, -schema.window :])
        sessions = merged.sources[SESSION][np.unique(picks.recordings)].tolist()
        check_sessions(store, merged.summary.sample_schema, [tensor], sessions, lambda _: None)
        with progress.task(f"Measuring {tensor.name}", len(picks)) as advance:
            statistics[tensor.name] = measure(record.of(tensor, schema), schema, tensor, picks, counts, advance)
    controls = dict(zip(schema.controls[ACTION], train[ACTION].T, strict=True)) if ACTION in train else {}
    bins = {name: measure_bins(choice, controls.pop(name)) for name, choice in record.action_bins.items()}
    if record.action_scale:
        statistics[ACTION] = measure_actions(controls, record.action_scale)
    return record.model_copy(update={"statistics": statistics, "bins": bins})

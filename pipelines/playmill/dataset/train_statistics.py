"""Completes a recipe that takes its mean or its standard deviation from the train split."""

from playmill.columns import take
from playmill.dataset.observations import Observations
from playmill.errors import SettingsError
from playmill.merge.merged_set import MergedSet
from playmill.merge.samples import SOURCE
from playmill.progress import Progress
from playmill.recipes.record import RecipeRecord
from playmill.recipes.statistics import measure
from playmill.records import content_name
from playmill.store import Store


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

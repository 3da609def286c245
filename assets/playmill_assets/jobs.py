import dagster as dg

from playmill.pipeline import Pipeline, WorkLeft
from playmill_assets.assets import label_tables, merged_set, raw_recordings, tensor_shards, validated_sessions

ingest = dg.define_asset_job(
    "ingest",
    selection=[raw_recordings, validated_sessions],
    description="Reads and judges one day's new recordings.",
)

build = dg.define_asset_job(
    "build",
    selection=[merged_set, tensor_shards, label_tables],
    description="Publishes a version from every valid recording, and makes it the current one.",
)


def days_to_ingest(instance: dg.DagsterInstance, pipeline: Pipeline, work: WorkLeft) -> list[str]:
    """The days that changed, and those that this Dagster instance has never seen."""
    unseen = pipeline.inventory.by_day().keys() - instance.get_materialized_partitions(validated_sessions.key)
    return sorted(unseen.union(work.days))

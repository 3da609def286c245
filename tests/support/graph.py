"""What the lineage graph shows, read from Dagster's history as its UI reads it."""

import dagster as dg
from dagster._core.definitions.data_version import CachingStaleStatusResolver, StaleStatus
from dagster._core.loader import LoadingContextForTest

FLOW = ["raw_recordings", "validated_sessions", "merged_set", "tensor_shards", "label_tables"]
CHECKS = {
    "recordings_are_valid": "validated_sessions",
    "splits_are_disjoint": "merged_set",
    "recordings_look_right": "merged_set",
    "shards_match_labels": "label_tables",
}


def rows(table):
    return [record.data for record in table.records]


def last_record(instance, asset, day=None):
    wanted = dg.AssetRecordsFilter(dg.AssetKey(asset), asset_partitions=day and [day])
    return next(iter(instance.fetch_materializations(wanted, limit=1).records), None)


def shown(instance, asset, day=None):
    metadata = last_record(instance, asset, day).asset_materialization.metadata
    return {name: entry.value for name, entry in metadata.items()}


def last_check(instance, name):
    record = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(dg.AssetKey(CHECKS[name]), name))
    return record and record.evaluation


def unsynced(instance, defs):
    resolver = CachingStaleStatusResolver(instance, defs.resolve_asset_graph(), LoadingContextForTest(instance))
    days = instance.get_dynamic_partitions("recording_day")
    assets = [key.to_user_string() for key in defs.resolve_all_asset_keys()]
    wanted = [(asset, day) for asset in assets for day in (days if asset in FLOW[:2] else [None])]
    return {asset for asset, day in wanted if resolver.get_status(dg.AssetKey(asset), day) != StaleStatus.FRESH}

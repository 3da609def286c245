"""Reads what Dagster's lineage graph shows, and adds to it the assets that were made outside any step."""

from importlib.metadata import version

import dagster as dg

from playmill.pipeline.staleness import ArtefactNames
from playmill_assets import graph
from playmill_assets.internals import check_target, tag_by_day
from playmill_assets.runs import our_runs

CODE_VERSION = version("playmill")
_DATA_VERSION = "dagster/data_version"


def shown_names(instance: dg.DagsterInstance) -> ArtefactNames:
    """Returns the data versions that Dagster shows for the assets, for `work_left` to compare with the store.

    A day or a version that Dagster shows as failed is left out, so that it is made again.
    """
    records = instance.get_asset_records(list(map(dg.AssetKey, graph.ASSETS)))
    entries = {record.asset_entry.asset_key.to_user_string(): record.asset_entry for record in records}
    made = {asset: entry.last_materialization for asset, entry in entries.items() if entry.last_materialization}
    # A run that publishes makes every asset and check, so the UI no longer shows the failures before it.
    published_at = made[graph.LABELS].timestamp if graph.LABELS in made else None
    failed = {each.dagster_run.run_id for each in our_runs(instance, dg.DagsterRunStatus.FAILURE, since=published_at)}

    days, day_names = graph.listed_days(instance), tag_by_day(instance, graph.VALIDATED, _DATA_VERSION)
    wrong_days: set[str] = set()
    for asset in made.keys() & graph.DAY_ASSETS:
        if failed:
            statuses = instance.get_status_by_partition(dg.AssetKey(asset), days, graph.recording_days) or {}
            wrong_days |= {day for day, status in statuses.items() if status == dg.AssetPartitionStatus.FAILED}
        # An asset's page shows its last run, and Dagster cannot forget a day. Making any other day replaces the page.
        shows_a_removed_day = made[asset].get_dagster_event().partition not in days
        if shows_a_removed_day or (entries[asset].last_run_id in failed and not wrong_days):
            wrong_days.update(days[-1:])
    day_names = {day: name for day, name in day_names.items() if day not in wrong_days}

    merged, shards, labels = (_data_version(made[asset]) if asset in made else None for asset in graph.BUILD_ASSETS)
    return ArtefactNames(day_names, merged, labels if shards == labels and not failed else None)


def report_asset(
    instance: dg.DagsterInstance, asset: str, result: dg.MaterializeResult[None], day: str | None = None
) -> None:
    """Records in Dagster an asset that was made outside any step, and the results of its checks.

    The event gets the tags that a step would give it, by which Dagster tells whether the asset is stale.
    """
    assert result.data_version
    tags = {
        _DATA_VERSION: result.data_version.value,
        "dagster/data_version_is_user_provided": "true",
        "dagster/code_version": CODE_VERSION,
    }
    if position := graph.ASSETS.index(asset if asset in graph.ASSETS else graph.SHARDS):  # Columns lie beside it.
        parent = graph.ASSETS[position - 1]
        for made in _last_made(instance, parent):
            tags[f"dagster/input_data_version/{parent}"] = _data_version(made.event_log_entry) or ""
            tags[f"dagster/input_event_pointer/{parent}"] = str(made.storage_id)
    instance.report_runless_asset_event(dg.AssetMaterialization(asset, None, result.metadata, day, tags))
    for check in result.check_results:
        report_check(instance, asset, check)


def report_check(instance: dg.DagsterInstance, asset: str, check: dg.AssetCheckResult) -> None:
    """Records the result of a check on the asset's last materialisation."""
    assert check.check_name
    target = next(map(check_target, _last_made(instance, asset)), None)
    instance.report_runless_asset_event(
        dg.AssetCheckEvaluation(
            dg.AssetKey(asset),
            check.check_name,
            check.passed,
            check.metadata,
            target,
            check.severity,
            check.description,
        )
    )


def _last_made(instance: dg.DagsterInstance, asset: str) -> list[dg.EventLogRecord]:
    """Returns a list that holds the asset's last materialisation, or is empty if there is none."""
    return list(instance.fetch_materializations(dg.AssetKey(asset), limit=1).records)


def _data_version(made: dg.EventLogEntry) -> str | None:
    return (made.tags or {}).get(_DATA_VERSION)

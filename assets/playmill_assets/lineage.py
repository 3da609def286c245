"""Each asset's data version, and with it whether the graph shows what the store holds.

A version changes with anything that the asset shows. Dagster's own event log is the only record of what was shown.
"""

from collections.abc import Sequence

import dagster as dg
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecordStatus as CheckStatus

from playmill.merge.merged_set import MergedSet
from playmill.model.records import content_name
from playmill.pipeline.snapshot import Snapshot
from playmill.pipeline.staleness import WorkLeft
from playmill.sessions.selection import Verdict
from playmill_assets.partitions import recording_days

DAY_ASSETS = RAW, VALIDATED = [dg.AssetKey(name) for name in ("raw_recordings", "validated_sessions")]
BUILD_ASSETS = [dg.AssetKey(name) for name in ("merged_set", "tensor_shards", "label_tables")]
SHARDS_CHECK = dg.AssetCheckKey(BUILD_ASSETS[-1], "shards_match_labels")
_CHECKS = [
    dg.AssetCheckKey(VALIDATED, "recordings_are_valid"),
    dg.AssetCheckKey(BUILD_ASSETS[0], "splits_are_disjoint"),
    dg.AssetCheckKey(BUILD_ASSETS[0], "recordings_look_right"),
    SHARDS_CHECK,
]
_VERSION_TAG = "dagster/data_version"


def verdicts_version(verdicts: Sequence[Verdict]) -> str:
    # Only the run that tried a waiting file knows why it waits.
    return content_name(
        [
            (path, status, samples, None if status == "waiting" else reason, warnings, session and session.name)
            for path, _, status, samples, _, reason, warnings, session, _ in verdicts
        ]
    )


def merged_version(snapshot: Snapshot, merged: MergedSet | None) -> str:
    verdicts = verdicts_version(snapshot.selection.verdicts)
    return content_name(verdicts, merged and merged.summary.name, snapshot.settings.ui.review_url)


def dataset_version(snapshot: Snapshot, merged: MergedSet | None, version: str) -> str:
    """For the shards and the label tables. It starts with the name of the dataset's version, to be read in the UI."""
    return f"{version}-{merged_version(snapshot, merged)[:8]}"


def days_behind(instance: dg.DagsterInstance, snapshot: Snapshot, work: WorkLeft) -> list[str]:
    """Lists the days to ingest: those with an unread recording, and those that the graph shows wrongly."""
    shown = instance.event_log_storage.get_latest_tags_by_partition(
        VALIDATED, dg.DagsterEventType.ASSET_MATERIALIZATION, [_VERSION_TAG]
    )
    by_day = snapshot.selection.by_day
    behind = [
        day
        for day, verdicts in by_day.items()
        if day in work.days or shown.get(day, {}).get(_VERSION_TAG) != verdicts_version(verdicts)
    ]
    return behind or _days_that_mend_the_pages(instance, list(by_day))


def _days_that_mend_the_pages(instance: dg.DagsterInstance, days: list[str]) -> list[str]:
    """Lists the days to ingest again, so that the first two assets show neither a failed run nor a removed day."""
    has_failures = count_failed_runs(instance) > 0
    if has_failures and (failed := _days_shown_failed(instance, days)):
        return sorted(failed)
    # An asset's page shows its last run, and Dagster cannot forget one day. Ingesting any other day replaces it.
    for key in DAY_ASSETS:
        if _shown_day(instance, key) not in days or (has_failures and _is_shown_failed(instance, key)):
            return days[-1:]
    return []


def count_failed_runs(instance: dg.DagsterInstance) -> int:
    """Counting is far cheaper than looking for the marks that a failed run leaves, and most histories have none."""
    return instance.get_runs_count(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE]))


def is_build_behind(instance: dg.DagsterInstance, snapshot: Snapshot, work: WorkLeft) -> bool:
    """Tells whether the dataset is out of date or has wrong shards, or the graph shows another or a failed run."""
    if work.build != "nothing" or not (latest := snapshot.store.latest()):
        return True
    # The latest record may be of a check that a killed run only planned.
    finished = instance.event_log_storage.get_asset_check_execution_history(
        SHARDS_CHECK, limit=1, status={CheckStatus.SUCCEEDED, CheckStatus.FAILED}
    )
    if any(check.status == CheckStatus.FAILED for check in finished):
        return True
    if count_failed_runs(instance) and (
        any(_is_shown_failed(instance, key) for key in BUILD_ASSETS) or _has_check_of_failed_run(instance)
    ):
        return True
    published = dataset_version(snapshot, snapshot.merged, latest.name)
    return [_shown_version(instance, key) for key in BUILD_ASSETS] != [
        merged_version(snapshot, snapshot.merged),
        published,
        published,
    ]


def _days_shown_failed(instance: dg.DagsterInstance, days: Sequence[str]) -> set[str]:
    statuses = [instance.get_status_by_partition(key, days, recording_days) or {} for key in DAY_ASSETS]
    return {day for each in statuses for day, status in each.items() if status == dg.AssetPartitionStatus.FAILED}


def _is_shown_failed(instance: dg.DagsterInstance, key: dg.AssetKey) -> bool:
    """Tells whether the last run that was to make the asset failed without making it."""
    for record in instance.get_asset_records([key]):
        made, planned = record.asset_entry.last_materialization, record.asset_entry.last_run_id
        return planned != (made and made.run_id) and _has_failed(instance, planned)
    return False


def _has_check_of_failed_run(instance: dg.DagsterInstance) -> bool:
    """The UI shows a check as failed if its run failed before it, though it never looked at the data."""
    latest = instance.event_log_storage.get_latest_asset_check_execution_by_key(_CHECKS).values()
    return any(check.status == CheckStatus.PLANNED and _has_failed(instance, check.run_id) for check in latest)


def _has_failed(instance: dg.DagsterInstance, run_id: str | None) -> bool:
    return bool(run_id and (run := instance.get_run_by_id(run_id)) and run.status == dg.DagsterRunStatus.FAILURE)


def _shown_day(instance: dg.DagsterInstance, key: dg.AssetKey) -> str | None:
    event = instance.get_latest_materialization_event(key)
    return event.asset_materialization.partition if event and event.asset_materialization else None


def _shown_version(instance: dg.DagsterInstance, key: dg.AssetKey) -> str | None:
    event = instance.get_latest_materialization_event(key)
    materialization = event and event.asset_materialization
    return (materialization.tags or {}).get(_VERSION_TAG) if materialization else None

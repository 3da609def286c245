"""Each asset's data version, and with it whether the graph shows what the store holds.

A version changes with anything that the asset shows. Dagster's own event log is the only record of what was shown.
"""

from collections.abc import Sequence

import dagster as dg
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecordStatus as CheckStatus

from playmill.model.records import content_name
from playmill.pipeline import Pipeline, WorkLeft
from playmill.sessions.selection import Verdict

DAY_ASSETS = RAW, VALIDATED = [dg.AssetKey(name) for name in ("raw_recordings", "validated_sessions")]
BUILD_ASSETS = [dg.AssetKey(name) for name in ("merged_set", "tensor_shards", "label_tables")]
SHARDS_CHECK = dg.AssetCheckKey(BUILD_ASSETS[-1], "shards_match_labels")
_VERSION_TAG = "dagster/data_version"


def verdicts_version(verdicts: Sequence[Verdict]) -> str:
    # Only the run that tried a waiting file knows why it waits.
    return content_name(
        [
            (path, status, samples, None if status == "waiting" else reason, warnings, session and session.name)
            for path, _, status, samples, reason, warnings, session, _ in verdicts
        ]
    )


def merged_version(pipeline: Pipeline) -> str:
    merged = pipeline.merged_so_far()
    return content_name(verdicts_version(pipeline.selection_so_far().verdicts), merged and merged.summary.name)


def dataset_version(pipeline: Pipeline, version: str) -> str:
    """For the shards and the label tables. It starts with the name of the dataset's version, to be read in the UI."""
    return f"{version}-{merged_version(pipeline)[:8]}"


def days_behind(instance: dg.DagsterInstance, pipeline: Pipeline, work: WorkLeft) -> list[str]:
    """Those with an unread recording, and those whose verdicts are no longer the ones shown."""
    shown = instance.event_log_storage.get_latest_tags_by_partition(
        VALIDATED, dg.DagsterEventType.ASSET_MATERIALIZATION, [_VERSION_TAG]
    )
    return [
        day
        for day, verdicts in pipeline.selection_so_far().by_day.items()
        if day in work.days or shown.get(day, {}).get(_VERSION_TAG) != verdicts_version(verdicts)
    ]


def is_build_behind(instance: dg.DagsterInstance, pipeline: Pipeline, work: WorkLeft) -> bool:
    """Whether the dataset is out of date, the graph shows another, or its shards were last found to be wrong."""
    if work.build != "nothing" or not (latest := pipeline.store.latest()):
        return True
    # The latest record may be of a check that a killed run only planned.
    finished = instance.event_log_storage.get_asset_check_execution_history(
        SHARDS_CHECK, limit=1, status={CheckStatus.SUCCEEDED, CheckStatus.FAILED}
    )
    if any(check.status == CheckStatus.FAILED for check in finished):
        return True
    published = dataset_version(pipeline, latest.name)
    return [_shown_version(instance, key) for key in BUILD_ASSETS] != [merged_version(pipeline), published, published]


def _shown_version(instance: dg.DagsterInstance, key: dg.AssetKey) -> str | None:
    event = instance.get_latest_materialization_event(key)
    materialization = event and event.asset_materialization
    return (materialization.tags or {}).get(_VERSION_TAG) if materialization else None

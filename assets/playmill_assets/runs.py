"""playmill's runs, in an instance that other projects may share.

Dagster leaves a run whose process has died started for ever, where it blocks the queue. So a process holds a lock
file for as long as it lives, and tags its runs with that file's name.
"""

import time
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import dagster as dg

from playmill.storage import locks
from playmill_assets.lineage import BUILD_ASSETS, DAY_ASSETS
from playmill_assets.partitions import DAY_TAG, listed_days

JOB_TAG = "playmill/job"
UPSTREAM_TAG = "playmill/upstream_of"
"""On a run that makes what another run needs, with that one's id."""

_PROCESS_TAG = "playmill/process"
_LONGEST_START_SECONDS = 180
_CANCELED = dg.DagsterRunStatus.CANCELED
_RUNNING = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


def our_runs(
    instance: dg.DagsterInstance, *statuses: dg.DagsterRunStatus, since: float | None = None
) -> list[dg.RunRecord]:
    updated_after = None if since is None else datetime.fromtimestamp(since, UTC)
    records = instance.get_run_records(dg.RunsFilter(statuses=statuses or None, updated_after=updated_after))
    return [record for record in records if _is_ours(record.dagster_run)]


def has_unfinished_runs(instance: dg.DagsterInstance) -> bool:
    return bool(our_runs(instance, dg.DagsterRunStatus.QUEUED, *_RUNNING))


def queued_days(instance: dg.DagsterInstance) -> set[str]:
    """Those whose runs wait for their turn."""
    queued = our_runs(instance, dg.DagsterRunStatus.QUEUED)
    return {day for record in queued if (day := record.dagster_run.tags.get(DAY_TAG))}


def was_last_terminated(instance: dg.DagsterInstance, since: float) -> bool:
    """Tells whether a run was terminated after `since`, and nobody has asked for another run after that."""
    if not (terminated := our_runs(instance, _CANCELED, since=since)):
        return False
    at = max(record.update_timestamp for record in terminated)
    at_second = at.replace(microsecond=0)  # Dagster keeps a run's creation to the second.
    later = our_runs(instance, since=at.timestamp())
    return not any(record.create_timestamp >= at_second and record.dagster_run.status != _CANCELED for record in later)


def steps_of(instance: dg.DagsterInstance, run: dg.DagsterRun) -> Sequence[str]:
    assert run.execution_plan_snapshot_id
    return instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id).step_keys_to_execute


def default_to_newest_day(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """Gives a day to a run that needs one. The Launchpad starts a run with none, though Dagster cannot execute it."""
    if DAY_TAG not in run.tags and needs_a_day(steps_of(instance, run)) and (days := listed_days(instance)):
        instance.add_run_tags(run.run_id, {DAY_TAG: days[-1]})


def needs_a_day(steps: Collection[str]) -> bool:
    return any(key.to_user_string() in steps for key in DAY_ASSETS)


def process_tags(instance: dg.DagsterInstance, run_id: str) -> dict[str, str]:
    """With the run's id, since a re-execution inherits the tags of a run whose process has ended."""
    return {_PROCESS_TAG: f"{_process_lock(_lock_folder(instance)).name} {run_id}"}


def claim_run(instance: dg.DagsterInstance, run_id: str) -> None:
    instance.add_run_tags(run_id, process_tags(instance, run_id))


def fail_dead_runs(instance: dg.DagsterInstance) -> None:
    records = our_runs(instance, dg.DagsterRunStatus.NOT_STARTED, *_RUNNING)
    living = locks.held_names(_lock_folder(instance))
    for record in records:
        process, _, claimed = record.dagster_run.tags.get(_PROCESS_TAG, "").rpartition(" ")
        if claimed == record.dagster_run.run_id:
            dead = process not in living
        else:
            dead = time.time() - record.update_timestamp.timestamp() > _LONGEST_START_SECONDS
        if dead:
            instance.report_run_failed(record.dagster_run, "The process of this run ended before the run did.")


def _is_ours(run: dg.DagsterRun) -> bool:
    """A run that Materialize starts belongs to no job of ours, and has no tag of ours until it is claimed."""
    keys = {*(run.asset_selection or ()), *(check.asset_key for check in run.asset_check_selection or ())}
    return bool({JOB_TAG, _PROCESS_TAG} & run.tags.keys() or keys & {*DAY_ASSETS, *BUILD_ASSETS})


def _lock_folder(instance: dg.DagsterInstance) -> Path:
    return Path(instance.root_directory) / "processes"


@cache
def _process_lock(folder: Path) -> locks.Hold:
    return locks.Hold(folder)

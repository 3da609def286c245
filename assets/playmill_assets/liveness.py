"""Finds runs whose process has died. Dagster leaves them started for ever, where they block the queue.

A process holds a lock file for as long as it lives, and tags its runs with that file's name.
"""

import time
from functools import cache
from pathlib import Path

import dagster as dg

from playmill.storage import locks

_PROCESS_TAG = "playmill/process"
_LONGEST_START_SECONDS = 180
_RUNNING = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


def process_tags(instance: dg.DagsterInstance) -> dict[str, str]:
    return {_PROCESS_TAG: _process_lock(_lock_folder(instance)).name}


def claim_run(instance: dg.DagsterInstance, run_id: str) -> None:
    instance.add_run_tags(run_id, process_tags(instance))


def has_unfinished_runs(instance: dg.DagsterInstance) -> bool:
    return bool(instance.get_runs_count(dg.RunsFilter(statuses=[dg.DagsterRunStatus.QUEUED, *_RUNNING])))


def fail_dead_runs(instance: dg.DagsterInstance) -> None:
    records = instance.get_run_records(dg.RunsFilter(statuses=[dg.DagsterRunStatus.NOT_STARTED, *_RUNNING]))
    living = locks.held_names(_lock_folder(instance))
    for record in records:
        if process := record.dagster_run.tags.get(_PROCESS_TAG):
            dead = process not in living
        else:
            dead = time.time() - record.update_timestamp.timestamp() > _LONGEST_START_SECONDS
        if dead:
            instance.report_run_failed(record.dagster_run, "The process of this run ended before the run did.")


def _lock_folder(instance: dg.DagsterInstance) -> Path:
    return Path(instance.root_directory) / "processes"


@cache
def _process_lock(folder: Path) -> locks.Hold:
    return locks.Hold(folder)

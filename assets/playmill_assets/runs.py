"""Finds playmill's runs in an instance that other projects may share, and ends those that are dead or terminated.

If a run's process dies, Dagster shows the run as started for ever, and it blocks the queue. So each process holds a
lock file for as long as it lives, and tags its runs with that file's name.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import dagster as dg
from sqlalchemy.exc import DBAPIError

from playmill.runtime.interrupt import interrupt_main_thread
from playmill.storage import locks
from playmill_assets.graph import ASSETS, DAY_TAG
from playmill_assets.internals import fail_run, folder_of, tag_run

JOB_TAG = "playmill/job"

_PROCESS_TAG = "playmill/process"
_LONGEST_START_SECONDS = 180
_POLL_SECONDS = 0.5
_CANCELED = dg.DagsterRunStatus.CANCELED
_RUNNING = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


def is_ours(run: dg.DagsterRun) -> bool:
    """Tells whether a run is playmill's, by its tags or else by the assets that it selects.

    A run that the UI's Materialize button starts has none of playmill's tags at first.
    """
    keys = {*(run.asset_selection or ()), *(check.asset_key for check in run.asset_check_selection or ())}
    return bool({JOB_TAG, _PROCESS_TAG} & run.tags.keys() or keys & set(map(dg.AssetKey, ASSETS)))


def our_runs(
    instance: dg.DagsterInstance, *statuses: dg.DagsterRunStatus, since: float | None = None
) -> list[dg.RunRecord]:
    """Lists playmill's runs that have one of `statuses` (any, if none is given), and last changed after `since`."""
    updated_after = None if since is None else datetime.fromtimestamp(since, UTC)
    records = instance.get_run_records(dg.RunsFilter(statuses=statuses or None, updated_after=updated_after))
    return [record for record in records if is_ours(record.dagster_run)]


def has_unfinished_runs(instance: dg.DagsterInstance) -> bool:
    return bool(our_runs(instance, dg.DagsterRunStatus.QUEUED, *_RUNNING))


def queued_days(instance: dg.DagsterInstance) -> set[str]:
    """Returns the days whose runs are waiting in the queue."""
    queued = our_runs(instance, dg.DagsterRunStatus.QUEUED)
    return {day for record in queued if (day := record.dagster_run.tags.get(DAY_TAG))}


def was_last_terminated(instance: dg.DagsterInstance, since: float) -> bool:
    """Tells whether a run was terminated after `since`, and nobody has asked for another run after that."""
    if not (terminated := our_runs(instance, _CANCELED, since=since)):
        return False
    at = max(record.update_timestamp for record in terminated)
    at_second = at.replace(microsecond=0)  # Dagster keeps a run's creation time only to the second.
    later = our_runs(instance, since=at.timestamp())
    return not any(record.create_timestamp >= at_second and record.dagster_run.status != _CANCELED for record in later)


def process_tags(instance: dg.DagsterInstance, run_id: str) -> dict[str, str]:
    """Returns the tag that ties a run to this process, and takes the lock file that shows the process to be alive.

    The tag also holds the run's id, since a re-execution inherits the tags of the run that it repeats.
    """
    return {_PROCESS_TAG: f"{_process_lock(_lock_folder(instance)).name} {run_id}"}


def claim_run(instance: dg.DagsterInstance, run_id: str) -> None:
    tag_run(instance, run_id, process_tags(instance, run_id))


def fail_dead_runs(instance: dg.DagsterInstance) -> None:
    """Marks playmill's runs as failed if their process has died, or none has claimed them within 3 minutes.

    Runs that are queued or finished are left alone.
    """
    records = our_runs(instance, dg.DagsterRunStatus.NOT_STARTED, *_RUNNING)
    living = locks.held_names(_lock_folder(instance))
    for record in records:
        process, _, claimed = record.dagster_run.tags.get(_PROCESS_TAG, "").rpartition(" ")
        if claimed == record.dagster_run.run_id:
            dead = process not in living
        else:
            dead = time.time() - record.update_timestamp.timestamp() > _LONGEST_START_SECONDS
        if dead:
            fail_run(instance, record.dagster_run, "The process of this run ended before the run did.")


@contextmanager
def stopping_when_terminated(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Watches the run during the `with` block, and interrupts this process as Ctrl-C would if the UI terminates it."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_POLL_SECONDS):
            with suppress(DBAPIError):  # A busy history is asked again.
                run = instance.get_run_by_id(run_id)
                if run and run.status in (dg.DagsterRunStatus.CANCELING, _CANCELED):
                    interrupt_main_thread()
                    return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _lock_folder(instance: dg.DagsterInstance) -> Path:
    return folder_of(instance) / "processes"


@cache
def _process_lock(folder: Path) -> locks.Hold:
    return locks.Hold(folder)

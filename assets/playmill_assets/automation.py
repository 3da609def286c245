"""The sensor that watches the capture folder, and the nightly schedule.

Both ask `work_left` what is behind, and leave all reading and building to the runs that they start.
"""

import time
from contextlib import suppress
from typing import NamedTuple

import dagster as dg
import pydantic
import tzlocal

from playmill.captures.scan import Capture
from playmill.config.settings import NightlySettings
from playmill.config.source import SettingsSource
from playmill.model.errors import EmptyFolderError, SettingsError
from playmill.model.records import content_name
from playmill.pipeline.estimate import bytes_of_next_build
from playmill.pipeline.snapshot import Snapshot
from playmill.pipeline.stages import note_departures
from playmill.pipeline.staleness import WorkLeft, settings_name, standing_overrides, work_left
from playmill.pipeline.turn import require_cluster
from playmill_assets.graph import set_days
from playmill_assets.jobs import build, ingest
from playmill_assets.launchpad import run_config
from playmill_assets.lineage import shown_names
from playmill_assets.runs import fail_dead_runs, has_unfinished_runs, was_last_terminated
from playmill_assets.steps import explained

_MOST_TRIES = 3
_TRY_AGAIN_SECONDS = 3600  # A file that was locked, or a disk that was full, changes nothing that a tick sees.
_APPEND = {"mode": "append"}
_CURRENT = "The dataset has every valid recording."
_OVERRIDDEN = "LATEST was built with other settings. It stays until the folder or the settings change."


class RunsAskedFor(pydantic.BaseModel):
    """Counts the runs that the sensor has asked for, for one day or for the build."""

    state: str = ""
    """A hash of the files and the settings for which the last run was asked. Empty once that work is done."""
    tries: int = 0
    count: int = 0
    """Never starts again, so that run keys stay new when the folder returns to an earlier state."""
    at: float = 0

    def tries_for(self, state: str) -> int:
        return self.tries if state == self.state and time.time() - self.at < _TRY_AGAIN_SECONDS else 0

    def next_run_key(self, state: str) -> str:
        self.tries = self.tries_for(state) + 1
        self.count += 1
        self.state, self.at = state, time.time()
        return f"{state}:{self.count}"


class Cursor(pydantic.BaseModel):
    """What the sensor keeps between ticks: how often it has tried each run, and how long things have been quiet."""

    days: dict[str, RunsAskedFor] = {}
    build: RunsAskedFor = RunsAskedFor()
    folder: str = ""
    """A hash of the recordings' paths and stamps, and of the edits. It last changed at `changed_at`."""
    changed_at: float = 0
    wanted: str = ""
    """A hash of `folder` and the settings together. It last changed at `wanted_since`."""
    wanted_since: float = 0


class _Skip(NamedTuple):
    reason: str
    lasting: bool = False
    """Whether the reason holds until something changes, however much time passes."""


def capture_sensor(source: SettingsSource) -> dg.SensorDefinition:
    last_skip: dict[str, _Skip] = {}

    @dg.sensor(
        jobs=[ingest, build],
        minimum_interval_seconds=1,  # Dagster's daemon looks every 5 s, and would often miss an interval of 5.
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Ingests each day whose recordings changed, and builds once the folder is quiet.",
    )
    def capture_folder(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        fail_dead_runs(context.instance)
        cursor = Cursor.model_validate_json(context.cursor or "{}")
        with explained():
            try:
                outcome = _tick(context.instance, source, cursor, last_skip)
            except EmptyFolderError as error:
                outcome = _Skip(str(error))
        if isinstance(outcome, _Skip):
            return dg.SensorResult(skip_reason=outcome.reason, cursor=cursor.model_dump_json())
        return dg.SensorResult(run_requests=outcome, cursor=cursor.model_dump_json())

    return capture_folder


def _tick(
    instance: dg.DagsterInstance, source: SettingsSource, cursor: Cursor, last_skip: dict[str, _Skip]
) -> list[dg.RunRequest] | _Skip:
    """Does one tick of the sensor: returns the runs to start, or the reason why there are none.

    It updates `cursor` and Dagster's list of days. `last_skip` caches a lasting reason under a hash of all that the
    reason depends on, so an idle tick only lists the folder.
    """
    snapshot = Snapshot.take(source.load(_APPEND))
    store, latest = snapshot.store, snapshot.store.latest()
    checked_cron(snapshot.settings.nightly)
    _note_changes(snapshot, cursor)
    if has_unfinished_runs(instance) or store.has_writer():
        return _Skip("Waiting for the runs in progress.")
    if was_last_terminated(instance, since=max(cursor.wanted_since, time.time() - _TRY_AGAIN_SECONDS)):
        return _Skip("A run was terminated. The next is within an hour, or when you start one or change something.")
    # A run with wrong settings fails before it takes its turn at the store, and changes only the graph.
    failed = instance.get_run_records(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE]), 1, "update_timestamp")
    in_store = (store.turn(), latest, latest and latest.exists())
    seen = content_name(cursor.wanted, snapshot.inventory.name, in_store, [each.storage_id for each in failed])
    if seen in last_skip:
        return last_skip[seen]
    last_skip.clear()
    if overrides := standing_overrides(source, snapshot):
        snapshot = Snapshot.take(source.load(overrides | _APPEND))
    outcome = _next_runs(instance, snapshot, cursor, _OVERRIDDEN if overrides else _CURRENT)
    if isinstance(outcome, _Skip):
        if outcome.lasting:
            last_skip[seen] = outcome
        return outcome
    require_cluster(snapshot.settings)  # A failed tick keeps its old cursor, so an outage uses up no tries.
    return [request.with_replaced_attrs(run_config=run_config(overrides | _APPEND)) for request in outcome]


def _note_changes(snapshot: Snapshot, cursor: Cursor) -> None:
    captures = snapshot.inventory.captures
    folder = content_name(_files_name(captures), snapshot.edits)  # Edits come in bursts, as recordings do.
    if folder != cursor.folder:
        # On the very first tick, the quiet time counts from the newest file, so that old files are not waited for.
        newest = max((max(each.stamp.modified_ns, each.stamp.changed_ns) for each in captures), default=0) / 1e9
        cursor.changed_at = time.time() if cursor.folder else min(newest, time.time())
        cursor.folder = folder
    wanted = content_name(folder, snapshot.settings, settings_name(snapshot))
    if wanted != cursor.wanted:
        cursor.wanted, cursor.wanted_since = wanted, time.time()


def _next_runs(
    instance: dg.DagsterInstance, snapshot: Snapshot, cursor: Cursor, when_current: str
) -> list[dg.RunRequest] | _Skip:
    set_days(instance, snapshot.selection.by_day)
    work = work_left(snapshot, shown_names(instance))
    if requests := _ingest_requests(snapshot, work.days, cursor):
        return requests
    if writing := [capture.path for capture in snapshot.inventory.captures if capture.young]:
        return _Skip(f"Waiting for {writing[0]}, which may still be being written.")
    if work.chores:
        note_departures(snapshot.settings)
    if not work.needs_build:
        cursor.build.state = ""
        return _Skip(when_current, lasting=True)
    return _build_request(snapshot, work, cursor)


def _ingest_requests(snapshot: Snapshot, days: list[str], cursor: Cursor) -> list[dg.RunRequest]:
    for day in cursor.days.keys() - days:
        cursor.days[day].state = ""
    requests = []
    for day in days:
        captures = snapshot.inventory.by_day.get(day, [])
        settled = [capture for capture in captures if not capture.young]
        state, request = (
            content_name(_files_name(settled), snapshot.settings),
            cursor.days.setdefault(day, RunsAskedFor()),
        )
        # A day stays behind while one of its files is being written, so its other files then get only one try.
        most_tries = _MOST_TRIES if settled == captures else min(len(settled), 1)
        if request.tries_for(state) < most_tries:
            run_key = f"{day}:{request.next_run_key(state)}"
            requests.append(dg.RunRequest(run_key=run_key, job_name=ingest.name, partition_key=day))
    return requests


def _build_request(snapshot: Snapshot, work: WorkLeft, cursor: Cursor) -> list[dg.RunRequest] | _Skip:
    request, watch = cursor.build, snapshot.settings.watch
    if (tries := request.tries_for(cursor.wanted)) >= _MOST_TRIES:
        return _Skip(
            f"{_MOST_TRIES} builds failed or left a file waiting, and their runs say why. The next is within an hour."
        )
    if work.build != "nothing":  # Otherwise the run only brings the graph up to date, and need not wait.
        if (wait := (request.at if tries else cursor.changed_at) + watch.build_after_seconds - time.time()) > 0:
            return _Skip(f"Building in {wait:.0f} s, if nothing more arrives.")
        if (gigabytes := bytes_of_next_build(snapshot) / 1e9) > watch.max_build_gb:
            return _Skip(
                f"The build would write {gigabytes:,.1f} GB, more than watch.max_build_gb ({watch.max_build_gb:g}), "
                "so it waits for the nightly schedule. Materialize label_tables to build now.",
                lasting=True,
            )
    return [dg.RunRequest(run_key=f"build:{request.next_run_key(cursor.wanted)}", job_name=build.name)]


def _files_name(captures: list[Capture]) -> str:
    return content_name([(capture.path, capture.stamp) for capture in captures if not capture.excluded])


def nightly_schedule(source: SettingsSource) -> dg.ScheduleDefinition:
    """Returns the schedule that builds each night, unless the dataset is current.

    If nights were missed, Dagster runs the latest one when it next starts.
    """

    @explained()
    def unless_current(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        try:
            work = work_left(Snapshot.take(source.load()), shown_names(context.instance))
        except EmptyFolderError as error:
            return dg.SkipReason(str(error))
        return dg.RunRequest() if work.days or work.needs_build else dg.SkipReason("The dataset is current.")

    nightly = nightly_settings(source)
    return dg.ScheduleDefinition(
        name="nightly",
        job=build,
        cron_schedule=nightly.cron,
        execution_timezone=nightly.timezone or tzlocal.get_localzone_name() or "UTC",
        execution_fn=unless_current,
        default_status=dg.DefaultScheduleStatus.RUNNING,
        description="Brings the dataset up to date, reading whatever the sensor has not.",
    )


def nightly_settings(source: SettingsSource) -> NightlySettings:
    """Returns the `nightly` settings, or the defaults if they are invalid.

    Dagster's definitions then still load, so that the sensor can report the mistake.
    """
    with suppress(SettingsError):
        return checked_cron(source.nightly())
    return NightlySettings()


def checked_cron(nightly: NightlySettings) -> NightlySettings:
    """Returns `nightly` unchanged, or raises `SettingsError` if Dagster does not accept its cron expression."""
    try:
        dg.ScheduleDefinition(job=build, cron_schedule=nightly.cron)
    except dg.DagsterInvalidDefinitionError:
        raise SettingsError(
            f'The setting nightly.cron cannot be "{nightly.cron}": give five fields, as in "0 2 * * *".'
        ) from None
    return nightly

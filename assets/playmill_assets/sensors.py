"""Watches the capture folder. A tick only lists it, and leaves all reading to the runs that it starts."""

import time
from contextlib import suppress
from typing import Any, NamedTuple

import dagster as dg
import pydantic

from playmill.captures.scan import Capture
from playmill.config.source import SettingsSource
from playmill.model.errors import EmptyFolderError, PlaymillError
from playmill.model.records import content_name
from playmill.pipeline.cluster import require_cluster
from playmill.pipeline.estimate import bytes_of_next_build
from playmill.pipeline.snapshot import Snapshot
from playmill.pipeline.stages import note_departures
from playmill.pipeline.staleness import WorkLeft, last_build, settings_name, work_left
from playmill_assets.failures import explained
from playmill_assets.jobs import build, ingest
from playmill_assets.launchpad import run_config
from playmill_assets.lineage import count_failed_runs, days_behind, is_build_behind
from playmill_assets.partitions import set_days
from playmill_assets.runs import fail_dead_runs, has_unfinished_runs, was_last_terminated
from playmill_assets.schedules import checked_cron

_MOST_TRIES = 3
_TRY_AGAIN_SECONDS = 3600  # A file that was locked, or a disk that was full, changes nothing that a tick sees.
_APPEND = {"mode": "append"}
_CURRENT = "The dataset has every valid recording."
_OVERRIDDEN = "LATEST was built with other settings. It stays until the folder or the settings change."


class Request(pydantic.BaseModel):
    """What a run was last asked for. The count keeps run keys new when a state comes round again."""

    state: str = ""
    tries: int = 0
    count: int = 0
    at: float = 0

    def tries_for(self, state: str) -> int:
        return self.tries if state == self.state and time.time() - self.at < _TRY_AGAIN_SECONDS else 0

    def make(self, state: str) -> str:
        self.state, self.tries, self.count, self.at = state, self.tries_for(state) + 1, self.count + 1, time.time()
        return f"{state}:{self.count}"


class Cursor(pydantic.BaseModel):
    """The store says what is left to do. This only keeps a run that fails from being asked for without end."""

    days: dict[str, Request] = {}
    build: Request = Request()
    folder: str = ""
    changed_at: float = 0
    wanted: str = ""
    """Names the folder and the settings together."""
    wanted_since: float = 0
    rest: dict[str, str] = {}
    """Why there was nothing to do, by what was seen. While that stays the same, a tick reads nothing more."""


class _Skip(NamedTuple):
    reason: str
    lasting: bool = False
    """Time alone will not change it."""


def capture_sensor(source: SettingsSource) -> dg.SensorDefinition:
    @dg.sensor(
        jobs=[ingest, build],
        minimum_interval_seconds=5,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Ingests each day whose recordings changed, and builds once the folder is quiet.",
    )
    def capture_folder(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        fail_dead_runs(context.instance)
        cursor = Cursor.model_validate_json(context.cursor or "{}")
        with explained():
            try:
                outcome = _tick(context.instance, source, cursor)
            except EmptyFolderError as error:
                outcome = _Skip(str(error))
        if isinstance(outcome, _Skip):
            return dg.SensorResult(skip_reason=outcome.reason, cursor=cursor.model_dump_json())
        return dg.SensorResult(run_requests=outcome, cursor=cursor.model_dump_json())

    return capture_folder


def _tick(instance: dg.DagsterInstance, source: SettingsSource, cursor: Cursor) -> list[dg.RunRequest] | _Skip:
    """The runs to start, or why there are none."""
    snapshot = Snapshot.take(source.load(_APPEND))
    checked_cron(snapshot.settings.nightly)
    _note_changes(snapshot, cursor)
    if has_unfinished_runs(instance) or snapshot.store.has_writer():
        return _Skip("Waiting for the runs in progress.")
    if was_last_terminated(instance, since=max(cursor.wanted_since, time.time() - _TRY_AGAIN_SECONDS)):
        return _Skip("A run was terminated. The next is within an hour, or when you start one or change something.")
    # A run with wrong settings fails before it takes the store, and changes only the graph.
    failures = count_failed_runs(instance)
    latest = snapshot.store.latest()
    seen = content_name(
        cursor.wanted, snapshot.inventory.name, snapshot.store.turn(), latest, latest and latest.exists(), failures
    )
    if seen in cursor.rest:
        return _Skip(cursor.rest[seen], lasting=True)
    if overrides := _standing_overrides(source, snapshot):
        snapshot = Snapshot.take(source.load(overrides | _APPEND))
    outcome = _next_step(instance, snapshot, cursor, _OVERRIDDEN if overrides else _CURRENT)
    cursor.rest = {seen: outcome.reason} if isinstance(outcome, _Skip) and outcome.lasting else {}
    if isinstance(outcome, _Skip):
        return outcome
    require_cluster(snapshot.settings)  # A failed tick keeps its old cursor, so an outage uses up no tries.
    return [request.with_replaced_attrs(run_config=run_config(overrides | _APPEND)) for request in outcome]


def _standing_overrides(source: SettingsSource, snapshot: Snapshot) -> dict[str, Any]:
    """Those of the last build, for as long as nothing else that it went by has changed."""
    built, latest = last_build(snapshot.store), snapshot.store.latest()
    is_untouched = (built.folder, built.origin.file) == (snapshot.inventory.name, source.file_content)
    if not (is_untouched and latest and latest.exists()) or built.settings == settings_name(snapshot):
        return {}
    with suppress(PlaymillError):  # They may name a recipe that has gone.
        if settings_name(Snapshot.take(source.load(built.origin.overrides))) == built.settings:
            return built.origin.overrides
    return {}


def _next_step(
    instance: dg.DagsterInstance, snapshot: Snapshot, cursor: Cursor, when_current: str
) -> list[dg.RunRequest] | _Skip:
    work = work_left(snapshot)
    set_days(instance, snapshot.selection.by_day)
    if requests := _ingest_requests(snapshot, days_behind(instance, snapshot, work), cursor):
        return requests
    if writing := [capture.path for capture in snapshot.inventory.captures if capture.young]:
        return _Skip(f"Waiting for {writing[0]}, which may still be being written.")
    if work.chores:
        note_departures(snapshot.settings)
    if not is_build_behind(instance, snapshot, work):
        cursor.build.state = ""
        return _Skip(when_current, lasting=True)
    return _build_request(snapshot, work, cursor)


def _build_request(snapshot: Snapshot, work: WorkLeft, cursor: Cursor) -> list[dg.RunRequest] | _Skip:
    request, watch = cursor.build, snapshot.settings.watch
    if (tries := request.tries_for(cursor.wanted)) >= _MOST_TRIES:
        return _Skip(
            f"{_MOST_TRIES} builds failed or left a file waiting, and their runs say why. The next is within an hour."
        )
    if work.build != "nothing":  # Otherwise it only brings the graph up to date, which is not worth waiting for.
        if (wait := (request.at if tries else cursor.changed_at) + watch.build_after_seconds - time.time()) > 0:
            return _Skip(f"Building in {wait:.0f} s, if nothing more arrives.")
        if (gigabytes := bytes_of_next_build(snapshot) / 1e9) > watch.max_build_gb:
            return _Skip(
                f"The build would write {gigabytes:,.1f} GB, more than watch.max_build_gb ({watch.max_build_gb:g}), "
                "so it waits for the nightly schedule. Materialize label_tables to build now.",
                lasting=True,
            )
    return [dg.RunRequest(run_key=f"build:{request.make(cursor.wanted)}", job_name=build.name)]


def _note_changes(snapshot: Snapshot, cursor: Cursor) -> None:
    captures, settings = snapshot.inventory.captures, settings_name(snapshot)
    if (folder := content_name(_state(captures), snapshot.edits)) != cursor.folder:  # Edits come in bursts too.
        # At the first look, old files need not be waited for.
        newest = max((max(each.stamp.modified_ns, each.stamp.changed_ns) for each in captures), default=0) / 1e9
        cursor.changed_at = time.time() if cursor.folder else min(newest, time.time())
    cursor.folder = folder
    if (wanted := content_name(folder, snapshot.settings, settings)) != cursor.wanted:
        cursor.wanted, cursor.wanted_since = wanted, time.time()


def _ingest_requests(snapshot: Snapshot, behind: list[str], cursor: Cursor) -> list[dg.RunRequest]:
    for day in cursor.days.keys() - behind:
        cursor.days[day].state = ""
    requests = []
    for day in behind:
        captures = snapshot.inventory.by_day.get(day, [])
        settled = [capture for capture in captures if not capture.young]
        state, request = content_name(_state(settled), snapshot.settings), cursor.days.setdefault(day, Request())
        # A day stays behind while it has a young file, which is no reason to try it again.
        if request.tries_for(state) < (_MOST_TRIES if settled == captures else bool(settled)):
            run_key = f"{day}:{request.make(state)}"
            requests.append(dg.RunRequest(run_key=run_key, job_name=ingest.name, partition_key=day))
    return requests


def _state(captures: list[Capture]) -> str:
    return content_name([(capture.path, capture.stamp) for capture in captures if not capture.excluded])

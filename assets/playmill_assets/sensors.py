"""Watches the capture folder. A tick only lists it, and leaves all reading to the runs that it starts."""

import time
from datetime import UTC, datetime
from typing import NamedTuple

import dagster as dg
import pydantic

from playmill.captures.scan import Capture
from playmill.config.source import SettingsSource
from playmill.model.errors import PlaymillError, sentence
from playmill.model.records import content_name
from playmill.pipeline import Pipeline, WorkLeft
from playmill_assets.jobs import build, days_to_ingest, ingest
from playmill_assets.liveness import fail_dead_runs, has_unfinished_runs
from playmill_assets.partitions import add_days, remove_other_days

_MOST_TRIES = 3
_TRY_AGAIN_SECONDS = 3600  # A file that was locked, or a disk that was full, changes nothing that a tick sees.
_APPEND = {"mode": "append"}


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
    settings: str | None = None
    """Their name when the dataset last matched them, or when the sensor first looked."""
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
        try:
            outcome = _tick(context.instance, Pipeline(source.load(_APPEND)), cursor)
        except (PlaymillError, OSError) as error:
            outcome = _Skip(sentence(error))
        if isinstance(outcome, _Skip):
            return dg.SensorResult(skip_reason=outcome.reason, cursor=cursor.model_dump_json())
        return dg.SensorResult(run_requests=outcome, cursor=cursor.model_dump_json())

    return capture_folder


def _tick(instance: dg.DagsterInstance, pipeline: Pipeline, cursor: Cursor) -> list[dg.RunRequest] | _Skip:
    """The runs to start, or why there are none."""
    _note_changes(pipeline.inventory.captures, cursor)
    settings = pipeline.settings_name()
    cursor.settings = cursor.settings or settings
    if (wanted := content_name(cursor.folder, pipeline.settings, settings)) != cursor.wanted:
        cursor.wanted, cursor.wanted_since = wanted, time.time()
    if has_unfinished_runs(instance):
        return _Skip("Waiting for the runs in progress.")
    if _was_any_terminated(instance, since=max(cursor.wanted_since, time.time() - _TRY_AGAIN_SECONDS)):
        return _Skip("A run was terminated. The next is within an hour, or when something changes.")
    return _next_step(instance, pipeline, cursor, settings)


def _was_any_terminated(instance: dg.DagsterInstance, since: float) -> bool:
    terminated = dg.RunsFilter(
        statuses=[dg.DagsterRunStatus.CANCELED], updated_after=datetime.fromtimestamp(since, UTC)
    )
    return instance.get_runs_count(terminated) > 0


def _next_step(
    instance: dg.DagsterInstance, pipeline: Pipeline, cursor: Cursor, settings: str
) -> list[dg.RunRequest] | _Skip:
    latest = pipeline.store.latest()
    seen = content_name(cursor.wanted, latest, latest and latest.exists())
    if seen in cursor.rest:
        return _Skip(cursor.rest[seen], lasting=True)
    work = pipeline.work_left()
    if requests := _ingest_requests(instance, pipeline, work, cursor):
        return requests
    if writing := [capture.path for capture in pipeline.inventory.captures if capture.young]:
        return _Skip(f"Waiting for {writing[0]}, which may still be being written.")
    if work.chores:
        pipeline.note_departures()
    remove_other_days(instance, pipeline.inventory.by_day())
    outcome = _build_request(pipeline, work, cursor, settings)
    cursor.rest = {seen: outcome.reason} if isinstance(outcome, _Skip) and outcome.lasting else {}
    return outcome


def _build_request(pipeline: Pipeline, work: WorkLeft, cursor: Cursor, settings: str) -> list[dg.RunRequest] | _Skip:
    request = cursor.build
    # Without an edit, a build that was made with overrides is left alone.
    if work.build == "nothing" or (settings == cursor.settings and not work.recordings_changed):
        cursor.settings, request.state = settings, ""
        return _Skip("The dataset has every valid recording.", lasting=True)
    if (tries := request.tries_for(cursor.wanted)) >= _MOST_TRIES:
        return _Skip(
            f"{_MOST_TRIES} builds failed or left a file waiting, and their runs say why. The next is within an hour."
        )
    since = request.at if tries else cursor.changed_at
    if (wait := since + pipeline.settings.watch.build_after_seconds - time.time()) > 0:
        return _Skip(f"Building in {wait:.0f} s, if nothing more arrives.")
    if (gigabytes := pipeline.bytes_to_write() / 1e9) > (most := pipeline.settings.watch.max_build_gb):
        return _Skip(
            f"The build would write {gigabytes:,.1f} GB, more than watch.max_build_gb ({most:g}), so it waits for "
            "the nightly schedule. Materialize label_tables to build now.",
            lasting=True,
        )
    config = {"resources": {"pipeline": {"config": _APPEND}}}
    return [dg.RunRequest(run_key=f"build:{request.make(cursor.wanted)}", job_name=build.name, run_config=config)]


def _note_changes(captures: list[Capture], cursor: Cursor) -> None:
    folder = _state(captures)
    if folder != cursor.folder:
        # At the first look, old files need not be waited for.
        newest = max((max(each.stamp.modified_ns, each.stamp.changed_ns) for each in captures), default=0) / 1e9
        cursor.changed_at = time.time() if cursor.folder else min(newest, time.time())
        cursor.folder = folder


def _ingest_requests(
    instance: dg.DagsterInstance, pipeline: Pipeline, work: WorkLeft, cursor: Cursor
) -> list[dg.RunRequest]:
    by_day, stale = pipeline.inventory.by_day(), days_to_ingest(instance, pipeline, work)
    for day in cursor.days.keys() - stale:
        cursor.days[day].state = ""
    requests = []
    for day in stale:
        settled = [capture for capture in by_day[day] if not capture.young]
        state, request = content_name(_state(settled), pipeline.settings), cursor.days.setdefault(day, Request())
        # A day stays stale while it has a young file, which is no reason to try it again.
        if settled and request.tries_for(state) < (_MOST_TRIES if settled == by_day[day] else 1):
            run_key = f"{day}:{request.make(state)}"
            requests.append(dg.RunRequest(run_key=run_key, job_name=ingest.name, partition_key=day))
    add_days(instance, [request.partition_key for request in requests if request.partition_key])
    return requests


def _state(captures: list[Capture]) -> str:
    return content_name([(capture.path, capture.stamp) for capture in captures if not capture.excluded])

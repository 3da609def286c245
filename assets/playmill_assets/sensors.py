"""Watches the capture folder. A tick only lists it, and leaves all reading to the runs that it starts."""

import time

import dagster as dg
import pydantic

from playmill.captures.scan import Capture
from playmill.errors import PlaymillError, sentence
from playmill.pipeline import Pipeline
from playmill.records import content_name
from playmill.settings_source import SettingsSource
from playmill_assets.jobs import build, days_to_ingest, ingest
from playmill_assets.liveness import fail_dead_runs, has_unfinished_runs
from playmill_assets.partitions import add_days, remove_other_days


class Request(pydantic.BaseModel):
    """What a run was last asked for. The count keeps run keys new when a state comes round again."""

    state: str = ""
    count: int = 0

    def renew(self, state: str) -> bool:
        if state == self.state:
            return False
        self.state, self.count = state, self.count + 1
        return True

    @property
    def key(self) -> str:
        return f"{self.state}:{self.count}"


class Cursor(pydantic.BaseModel):
    days: dict[str, Request] = {}
    build: Request = Request()
    folder: str = ""
    changed_at: float = 0
    settings: str | None = None
    """Their name when a build was last considered."""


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
            outcome = _tick(context.instance, Pipeline(source.load()), cursor)
        except (PlaymillError, OSError) as error:
            outcome = sentence(error)
        if isinstance(outcome, str):
            return dg.SensorResult(skip_reason=outcome, cursor=cursor.model_dump_json())
        return dg.SensorResult(run_requests=outcome, cursor=cursor.model_dump_json())

    return capture_folder


def _tick(instance: dg.DagsterInstance, pipeline: Pipeline, cursor: Cursor) -> list[dg.RunRequest] | str:
    """The runs to start, or why there are none."""
    captures = pipeline.intake.catalog.captures
    _note_changes(captures, cursor)
    if requests := _ingest_requests(instance, pipeline, cursor):
        return requests
    if writing := [capture.path for capture in captures if capture.young]:
        return f"Waiting for {writing[0]}, which may still be being written."
    if has_unfinished_runs(instance):
        return "Waiting for the runs in progress."
    remove_other_days(instance, pipeline.intake.catalog.by_day())
    return _build_request(pipeline, cursor)


def _build_request(pipeline: Pipeline, cursor: Cursor) -> list[dg.RunRequest] | str:
    settings = content_name(pipeline.settings)
    state = content_name(cursor.folder, settings)
    if state == cursor.build.state:
        return "Nothing has changed since the last build."
    wait = cursor.changed_at + pipeline.settings.watch.build_after_seconds - time.time()
    if wait > 0:
        return f"Building in {wait:.0f} s, if nothing more arrives."
    cursor.build.renew(state)
    edited, cursor.settings = cursor.settings not in (None, settings), settings
    # Opening the UI must not undo a build that was made with overrides.
    if pipeline.is_current() or (not edited and pipeline.latest_has_these_recordings()):
        return "The dataset has every valid recording."
    return [dg.RunRequest(run_key=f"build:{cursor.build.key}", job_name=build.name)]


def _note_changes(captures: list[Capture], cursor: Cursor) -> None:
    folder = _state(captures)
    if folder != cursor.folder:
        # At the first look, old files need not be waited for.
        newest = max(max(capture.stamp.modified_ns, capture.stamp.changed_ns) for capture in captures) / 1e9
        cursor.changed_at = time.time() if cursor.folder else min(newest, time.time())
        cursor.folder = folder


def _ingest_requests(instance: dg.DagsterInstance, pipeline: Pipeline, cursor: Cursor) -> list[dg.RunRequest]:
    settled = {
        day: [capture for capture in captures if not capture.young]
        for day, captures in pipeline.intake.catalog.by_day().items()
    }
    add_days(instance, [day for day, captures in settled.items() if captures])
    requests = []
    stale = set(days_to_ingest(instance, pipeline))
    for day, captures in settled.items():
        request = cursor.days.setdefault(day, Request())
        if captures and request.renew(content_name(_state(captures), pipeline.intake.rules)) and day in stale:
            requests.append(dg.RunRequest(run_key=f"{day}:{request.key}", job_name=ingest.name, partition_key=day))
    return requests


def _state(captures: list[Capture]) -> str:
    return content_name([(capture.path, capture.stamp, capture.excluded) for capture in captures])

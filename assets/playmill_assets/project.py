"""Puts the assets, jobs, sensor and schedule together for one project."""

import dagster as dg

from playmill.config.source import SettingsSource
from playmill.pipeline import Pipeline
from playmill_assets import assets, checks
from playmill_assets.jobs import build, ingest
from playmill_assets.resources import pipeline_resource
from playmill_assets.schedules import nightly_schedule
from playmill_assets.sensors import capture_sensor


def build_defs(source: SettingsSource, shared: Pipeline | None = None) -> dg.Definitions:
    """Every run opens its own pipeline, unless the caller holds a `shared` one for them all."""
    return dg.Definitions(
        assets=[
            assets.raw_recordings,
            assets.validated_sessions,
            assets.merged_set,
            assets.tensor_shards,
            assets.label_tables,
        ],
        asset_checks=[checks.splits_are_disjoint, checks.recordings_look_right, checks.shards_match_labels],
        jobs=[ingest, build],
        sensors=[capture_sensor(source)],
        schedules=[nightly_schedule(source)],
        resources={"pipeline": pipeline_resource(source, shared)},
        # A process for each step would cost 3 s, and the engine has workers of its own.
        executor=dg.in_process_executor,
    )

"""Puts the assets, jobs, sensor and schedule together for one project."""

import dagster as dg

from playmill.config.source import SettingsSource
from playmill_assets.jobs import job_defs
from playmill_assets.resources import pipeline_resource
from playmill_assets.schedules import nightly_schedule
from playmill_assets.sensors import capture_sensor


def build_defs(source: SettingsSource) -> dg.Definitions:
    automation = dg.Definitions(sensors=[capture_sensor(source)], schedules=[nightly_schedule(source)])
    return dg.Definitions.merge(job_defs(pipeline_resource(source)), automation)

"""Puts the assets, jobs, sensor and schedule together for one project."""

from contextlib import suppress
from functools import partial

import dagster as dg

from playmill.config.source import SettingsSource
from playmill.model.errors import SettingsError
from playmill_assets.automation import capture_sensor, nightly_schedule
from playmill_assets.jobs import job_defs, take_turn_for_run


def build_defs(source: SettingsSource) -> dg.Definitions:
    automation = dg.Definitions(sensors=[capture_sensor(source)], schedules=[nightly_schedule(source)])
    return dg.Definitions.merge(job_defs(partial(take_turn_for_run, source), column_names(source)), automation)


def column_names(source: SettingsSource) -> list[str]:
    """Returns the columns that the settings name, or none if those are invalid, so that the sensor can say why."""
    with suppress(SettingsError):
        return sorted(name for name, value in source.load().columns.items() if value)
    return []

"""The nightly build. Dagster runs the latest missed night once, when it next starts."""

from contextlib import suppress

import dagster as dg
import tzlocal

from playmill.config.settings import NightlySettings
from playmill.config.source import SettingsSource
from playmill.model.errors import EmptyFolderError, SettingsError
from playmill.pipeline.snapshot import Snapshot
from playmill.pipeline.staleness import work_left
from playmill_assets.failures import explained
from playmill_assets.jobs import build
from playmill_assets.lineage import days_behind, is_build_behind


def nightly_schedule(source: SettingsSource) -> dg.ScheduleDefinition:
    @explained()
    def unless_current(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        try:
            work = work_left(snapshot := Snapshot.take(source.load()))
        except EmptyFolderError as error:
            return dg.SkipReason(str(error))
        if days_behind(context.instance, snapshot, work) or is_build_behind(context.instance, snapshot, work):
            return dg.RunRequest()
        return dg.SkipReason("The dataset is current.")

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
    """Falls back to the defaults if the settings are wrong, so that the sensor still loads and says what is wrong."""
    with suppress(SettingsError):
        return checked_cron(source.nightly())
    return NightlySettings()


def checked_cron(nightly: NightlySettings) -> NightlySettings:
    """Only Dagster knows which cron lines it takes."""
    try:
        dg.ScheduleDefinition(job=build, cron_schedule=nightly.cron)
    except dg.DagsterInvalidDefinitionError:
        raise SettingsError(
            f'The setting nightly.cron cannot be "{nightly.cron}": give five fields, as in "0 2 * * *".'
        ) from None
    return nightly

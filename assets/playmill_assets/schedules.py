"""The nightly build. Dagster runs the latest missed night once, when it next starts."""

import dagster as dg
import tzlocal

from playmill.config.source import SettingsSource
from playmill.model.errors import PlaymillError, SettingsError, sentence
from playmill.pipeline import Pipeline
from playmill_assets.jobs import build


def nightly_schedule(source: SettingsSource) -> dg.ScheduleDefinition:
    def unless_current(_: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        try:
            current = Pipeline(source.load()).work_left().build == "nothing"
        except (PlaymillError, OSError) as error:
            return dg.SkipReason(sentence(error))
        return dg.SkipReason("The dataset is current.") if current else dg.RunRequest()

    nightly = source.load().nightly
    try:
        return dg.ScheduleDefinition(
            name="nightly",
            job=build,
            cron_schedule=nightly.cron,
            execution_timezone=nightly.timezone or tzlocal.get_localzone_name() or "UTC",
            execution_fn=unless_current,
            default_status=dg.DefaultScheduleStatus.RUNNING,
            description="Brings the dataset up to date, reading whatever the sensor has not.",
        )
    except dg.DagsterInvalidDefinitionError:
        raise SettingsError(
            f'The setting nightly.cron cannot be "{nightly.cron}": give five fields, as in "0 2 * * *".'
        ) from None

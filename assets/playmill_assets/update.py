"""Runs the jobs in this process, recorded in the store's instance so that the UI shows them."""

import dagster as dg
from dagster._core.errors import DagsterAssetCheckFailedError

from playmill.errors import PlaymillError
from playmill.pipeline import Pipeline
from playmill.settings_source import SettingsSource
from playmill_assets.instance import open_instance
from playmill_assets.jobs import build, days_to_ingest, ingest
from playmill_assets.partitions import add_days, remove_other_days
from playmill_assets.project import build_defs

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def update_dataset(source: SettingsSource, pipeline: Pipeline) -> None:
    """Ingest each day that changed, then build if that changed the dataset."""
    defs = build_defs(source, shared=pipeline)
    with open_instance(pipeline.store) as instance:
        ingested: set[tuple[str, int]] = set()
        # Reading an undated file can show that it belongs to another day, which is then stale too.
        while days := sorted(_with_sizes(days_to_ingest(instance, pipeline), pipeline) - ingested):
            add_days(instance, [day for day, _ in days])
            for day, _ in days:
                _execute(defs.resolve_job_def(ingest.name), instance, day)
            ingested.update(days)
        remove_other_days(instance, pipeline.intake.catalog.by_day())
        if not pipeline.current_plan(pipeline.selection):
            _execute(defs.resolve_job_def(build.name), instance)


def _with_sizes(days: list[str], pipeline: Pipeline) -> set[tuple[str, int]]:
    captures = pipeline.intake.catalog.by_day()
    return {(day, len(captures[day])) for day in days}


def _execute(job: dg.JobDefinition, instance: dg.DagsterInstance, day: str | None = None) -> None:
    try:
        job.execute_in_process(_QUIET, instance, partition_key=day)
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    except DagsterAssetCheckFailedError as error:
        raise PlaymillError(f"{error} `playmill ui` shows why.") from None
    except dg.Failure as failure:
        raise failure.__cause__ or PlaymillError(f"{failure.description} `playmill ui` shows why.") from None

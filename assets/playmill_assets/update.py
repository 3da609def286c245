"""Runs the jobs in this process, recorded in the store's instance so that the UI shows them."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg
from dagster._core.errors import DagsterAssetCheckFailedError
from sqlalchemy.exc import DBAPIError

from playmill.config.source import SettingsSource
from playmill.model.errors import PlaymillError
from playmill.pipeline import Pipeline
from playmill_assets.instance import open_instance
from playmill_assets.jobs import build, days_to_ingest, ingest
from playmill_assets.liveness import process_tags
from playmill_assets.partitions import add_days, remove_other_days
from playmill_assets.project import build_defs

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Jobs:
    def __init__(self, defs: dg.Definitions, instance: dg.DagsterInstance, pipeline: Pipeline) -> None:
        self._defs, self._instance, self._pipeline = defs, instance, pipeline

    def ingest_changed_days(self) -> None:
        ingested: set[tuple[str, int]] = set()
        # Reading an undated file can show that it belongs to another day, which is then stale again.
        while days := sorted(self._stale_days_and_sizes() - ingested):
            add_days(self._instance, [day for day, _ in days])
            for day, _ in days:
                self._execute(ingest.name, day)
            ingested.update(days)
        remove_other_days(self._instance, self._pipeline.inventory.by_day())

    def build_if_changed(self) -> None:
        _ = self._pipeline.selection  # Notes the recordings that have left, even if no day was stale.
        if self._pipeline.work_left().build == "nothing":
            self._pipeline.tidy()
        else:
            self._execute(build.name)

    def _stale_days_and_sizes(self) -> set[tuple[str, int]]:
        captures = self._pipeline.inventory.by_day()
        return {
            (day, len(captures[day]))
            for day in days_to_ingest(self._instance, self._pipeline, self._pipeline.work_left())
        }

    def _execute(self, job: str, day: str | None = None) -> None:
        try:
            self._defs.resolve_job_def(job).execute_in_process(
                _QUIET, self._instance, partition_key=day, tags=process_tags(self._instance)
            )
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
        except DagsterAssetCheckFailedError as error:
            raise PlaymillError(f"{error} `playmill ui` shows why.") from None
        except dg.Failure as failure:
            raise failure.__cause__ or PlaymillError(f"{failure.description} `playmill ui` shows why.") from None


@contextmanager
def open_jobs(source: SettingsSource, pipeline: Pipeline) -> Iterator[Jobs]:
    try:
        with open_instance(pipeline.store) as instance:
            yield Jobs(build_defs(source, shared=pipeline), instance, pipeline)
    except DBAPIError as error:
        raise PlaymillError(
            f"Dagster's history in {pipeline.store.dagster} cannot be written ({error.orig}): "
            "free some space, allow writing, or delete that folder."
        ) from None

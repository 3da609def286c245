"""Two changes to how Dagster keeps its history. `dagster.yaml` names the class here, so each process imports this."""

import io
import logging
import sys
from pathlib import Path
from types import SimpleNamespace

import dagster as dg
from dagster._core.instance import types as event_handlers
from dagster._core.instance.ref import InstanceRef
from dagster._core.storage.event_log.sqlite import sqlite_event_log
from dagster._core.storage.runs.sqlite import sqlite_run_storage
from dagster._core.storage.schedules.sqlite import sqlite_schedule_storage
from sqlalchemy import URL


class Instance(dg.DagsterInstance):
    """Keeps its history under any path. Dagster asks every instance class for these two, and gives no default."""

    config_defaults = staticmethod(InstanceRef.config_defaults)

    @staticmethod
    def config_schema() -> dict[str, dg.Field]:
        return {}


def silence_failed_writes() -> None:
    """Dagster and SQLAlchemy print the SQL that failed before they raise the error."""
    vars(event_handlers)["sys"] = SimpleNamespace(stderr=io.StringIO(), exc_info=sys.exc_info)
    for noisy in ("sqlalchemy", "dagster"):
        logging.getLogger(noisy).addHandler(logging.NullHandler())


def _escaped_url(base_dir: str, db_name: str) -> str:
    """Dagster puts the path into the URL as it is, where `%20` and `?` mean something else."""
    return URL.create("sqlite", database=str(Path(base_dir, f"{db_name}.db").absolute())).render_as_string()


for _module in (sqlite_event_log, sqlite_run_storage, sqlite_schedule_storage):
    vars(_module)["create_db_conn_string"] = _escaped_url

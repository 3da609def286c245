"""The instance class that `dagster.yaml` names, so that each of Dagster's processes imports this module first.

Dagster puts a database's path into a URL as it is, where `%20` and `?` mean something else.
"""

from pathlib import Path

import dagster as dg
from dagster._core.storage.event_log.sqlite import sqlite_event_log
from dagster._core.storage.runs.sqlite import sqlite_run_storage
from dagster._core.storage.schedules.sqlite import sqlite_schedule_storage
from sqlalchemy import URL


class Instance(dg.DagsterInstance):
    """Keeps its history under any path. Dagster asks every instance class for these two, and gives no default."""

    config_schema = staticmethod(dict)
    config_defaults = staticmethod(dg.InstanceRef.config_defaults)


def _escaped_url(base_dir: str, db_name: str) -> str:
    return URL.create("sqlite", database=str(Path(base_dir, f"{db_name}.db").absolute())).render_as_string()


for _module in (sqlite_event_log, sqlite_run_storage, sqlite_schedule_storage):
    vars(_module)["create_db_conn_string"] = _escaped_url

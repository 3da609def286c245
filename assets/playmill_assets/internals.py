"""Every use of Dagster's private API, each with its reason. Check this file when Dagster is upgraded.

A test keeps the other modules to Dagster's public names and to the public methods of its instance.
"""

import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import dagster as dg
from alembic.script import ScriptDirectory
from dagster._core.definitions.asset_checks.asset_check_evaluation import AssetCheckEvaluationTargetMaterializationData
from dagster._core.instance.ref import InstanceRef
from dagster._core.launcher import LaunchRunContext, RunLauncher
from dagster._core.storage.event_log.sqlite import sqlite_event_log
from dagster._core.storage.runs.sqlite import sqlite_run_storage
from dagster._core.storage.schedules.sqlite import sqlite_schedule_storage
from dagster._serdes import ConfigurableClass, ConfigurableClassData
from sqlalchemy import URL, Engine, create_engine

from playmill_assets.graph import DAY_ASSETS, DAY_TAG, listed_days

# Opening the SQLite history. No setting reaches how Dagster does that, so two of the functions it calls are replaced.


def _create_engine(url: str, poolclass: Any, connect_args: Mapping[str, float] | None = None) -> Engine:
    """Replaces the `create_engine` that Dagster calls, so that a SQLite file's path may hold `%20` or `?`."""
    return _engine(url.removeprefix("sqlite:///"), poolclass, **(connect_args or {}))


@lru_cache(maxsize=16)  # Dagster asks for a new engine for each query, which would compile each query's SQL again.
def _engine(path: str, poolclass: Any, **connect_args: float) -> Engine:
    return create_engine(URL.create("sqlite", database=path), poolclass=poolclass, connect_args=connect_args)


for _module in (sqlite_event_log, sqlite_run_storage, sqlite_schedule_storage):
    vars(_module)["create_engine"] = _create_engine
# Dagster would load its 90 migration scripts again for each database, and each run has a database of its own.
ScriptDirectory.from_config = lru_cache(maxsize=3)(ScriptDirectory.from_config)  # type: ignore[method-assign]


class Instance(dg.DagsterInstance):
    """A `DagsterInstance` that behaves no differently, and exists to get this module imported.

    `dagster.yaml` names it, so each process applies the SQLite patches above before it opens a database.
    """

    config_defaults = staticmethod(InstanceRef.config_defaults)

    @staticmethod
    def config_schema() -> dict[str, dg.Field]:
        return {}


# Private methods that have no public equivalent: opening an instance outside DAGSTER_HOME, changing a run, and
# reading ticks.
instance_in = dg.DagsterInstance.from_config
tag_run = dg.DagsterInstance.add_run_tags
fail_run = dg.DagsterInstance.report_run_failed


def folder_of(instance: dg.DagsterInstance) -> Path:
    return Path(instance.root_directory)


def steps_of(instance: dg.DagsterInstance, run: dg.DagsterRun) -> Sequence[str]:
    """Returns the names of the steps that a run will execute, which a resource's context does not give."""
    assert run.execution_plan_snapshot_id
    return instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id).step_keys_to_execute


def tag_by_day(instance: dg.DagsterInstance, asset: str, tag: str) -> dict[str, str]:
    """Returns, by day, the value of `tag` on the asset's last materialisation for that day.

    The public `fetch_materializations` would load all the metadata as well, with its pictures.
    """
    made = dg.DagsterEventType.ASSET_MATERIALIZATION
    by_day = instance.event_log_storage.get_latest_tags_by_partition(dg.AssetKey(asset), made, [tag])
    return {day: tags[tag] for day, tags in by_day.items()}


def check_target(made: dg.EventLogRecord) -> AssetCheckEvaluationTargetMaterializationData:
    """Returns the reference that ties a check's result to the materialisation `made`.

    Without one, the UI hides a check that was recorded in the same second as the materialisation.
    """
    return AssetCheckEvaluationTargetMaterializationData(
        storage_id=made.storage_id, run_id=made.run_id, timestamp=made.timestamp
    )


def last_ticks(instance: dg.DagsterInstance, since: float) -> Iterator[tuple[str, Any]]:
    """Yields the name of each sensor and schedule that finished a tick after `since`, and that tick's error or None."""
    for state in instance.all_instigator_state():
        ticks = instance.get_ticks(state.instigator_origin_id, state.selector_id, after=since, limit=2)
        if finished := [tick for tick in ticks if tick.end_timestamp]:
            yield f"{state.instigator_type.value.lower()} {state.instigator_name}", finished[0].error


# Serving safely. Dagster's commands open ports that ask for no login, through which anyone can run code: the web
# server's, and on Windows the gRPC code server's. So `host.py` puts the same parts together in one process, with no
# code server. Their imports are local, since they would add a second to every run.


def open_workspace(instance: dg.DagsterInstance) -> Any:
    """Returns a Dagster workspace that loads playmill's definitions in this process, with no code server."""
    from dagster._core.remote_origin import InProcessCodeLocationOrigin
    from dagster._core.types.loadable_target_origin import LoadableTargetOrigin
    from dagster._core.workspace.context import WorkspaceProcessContext
    from dagster._core.workspace.load_target import InProcessWorkspaceLoadTarget

    class Workspace(WorkspaceProcessContext):
        def reload_workspace(self) -> None:
            """Serves the UI's "Reload definitions", which would otherwise try to restart a code server."""
            self.refresh_workspace()

    definitions = LoadableTargetOrigin(executable_path=sys.executable, module_name="playmill_assets.definitions")
    origin = InProcessCodeLocationOrigin(definitions, location_name="playmill")
    return Workspace(instance, InProcessWorkspaceLoadTarget(origin), version=dg.__version__)


def start_daemons(workspace: Any) -> Any:
    """Runs the sensor, the schedule and the run queue on threads of this process."""
    from dagster._daemon.controller import DagsterDaemonController, create_daemons_from_instance

    return DagsterDaemonController(workspace, create_daemons_from_instance(workspace.instance))


def web_app(workspace: Any, prefix: str) -> Any:
    """Returns Dagster's web server as an ASGI application, without the routes that would let a mere link run code."""
    from dagster_webserver.webserver import DagsterWebserver
    from starlette.routing import Route

    app = DagsterWebserver[Any, Any](workspace, prefix).create_asgi_app()
    routes = getattr(app.routes[0], "routes") if prefix else app.routes  # noqa: B009
    for route in [each for each in routes if isinstance(each, Route)]:
        if route.path == "/graphql":  # Dagster runs mutations that come by GET.
            route.methods = {"POST"}
        elif route.path.endswith("/notebook"):  # This route shows a file's scripts as the UI's own.
            routes.remove(route)
    return app


class ProcessLauncher(RunLauncher[dg.DagsterInstance], ConfigurableClass):
    """Dagster's run launcher for playmill, which starts each run in a subprocess. `dagster.yaml` names it.

    Dagster's default launcher needs a code server, and playmill runs none.
    """

    def __init__(self, inst_data: ConfigurableClassData | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._inst_data = inst_data

    @property
    def inst_data(self) -> ConfigurableClassData | None:
        return self._inst_data

    @classmethod
    def config_type(cls) -> dict[str, dg.Field]:
        return {}

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData, config_value: Mapping[str, Any]) -> Self:
        return cls(inst_data)

    def launch_run(self, context: LaunchRunContext) -> None:
        from dagster._grpc.types import ExecuteRunArgs

        instance, run = self._instance, context.dagster_run
        # The Launchpad can start a partitioned asset with no day, though Dagster cannot execute such a run.
        lacks_a_day = DAY_TAG not in run.tags and set(DAY_ASSETS) & set(steps_of(instance, run))
        if lacks_a_day and (days := listed_days(instance)):
            tag_run(instance, run.run_id, {DAY_TAG: days[-1]})
        assert context.job_code_origin
        arguments = dg.serialize_value(ExecuteRunArgs(context.job_code_origin, run.run_id, instance.get_ref()))
        command = [sys.executable, "-m", "playmill_assets.tuned", "dagster", "api", "execute_run", arguments]
        process = subprocess.Popen(command)
        threading.Thread(target=self._report_crash, args=(process, run.run_id), daemon=True).start()

    def terminate(self, run_id: str) -> bool:
        """Marks the run as cancelling, or returns False if it has finished or is unknown.

        The run's own process sees that status and stops itself: see `runs.stopping_when_terminated`.
        """
        if not (run := self._instance.get_run_by_id(run_id)) or run.is_finished:
            return False
        self._instance.report_run_canceling(run)
        return True

    def _report_crash(self, process: subprocess.Popen[bytes], run_id: str) -> None:
        code = process.wait()
        if (run := self._instance.get_run_by_id(run_id)) and not run.is_finished:
            fail_run(self._instance, run, f"The process of this run ended before the run did, with code {code}.")

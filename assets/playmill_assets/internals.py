"""The parts of Dagster's private API that serving it safely takes.

Dagster's public commands open ports that ask for no login, and through which anyone can run code: the web server's, and
on Windows the gRPC code server's. So playmill assembles the same parts in one process, which needs no code server:

- `web_app` gives the web server as an application, so that it can be put behind the guard.
- `open_workspace` loads the definitions in that process, and `start_daemons` runs the sensor, the schedule and the
  queue there.
- `ProcessLauncher` starts runs, which Dagster's own launcher leaves to the code server.
"""

import subprocess
import sys
import threading
from collections.abc import Mapping
from typing import Any, Self

import dagster as dg
from dagster._core.launcher import LaunchRunContext, RunLauncher
from dagster._core.remote_origin import InProcessCodeLocationOrigin
from dagster._core.types.loadable_target_origin import LoadableTargetOrigin
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._core.workspace.load_target import InProcessWorkspaceLoadTarget
from dagster._daemon.controller import DagsterDaemonController, create_daemons_from_instance
from dagster._grpc.types import ExecuteRunArgs
from dagster._serdes import ConfigurableClass, ConfigurableClassData
from dagster_webserver.webserver import DagsterWebserver
from starlette.applications import Starlette
from starlette.routing import Route

from playmill_assets.runs import default_to_newest_day


class Workspace(WorkspaceProcessContext):
    def reload_workspace(self) -> None:
        """Serves the UI's "Reload definitions", which would otherwise try to restart a code server."""
        self.refresh_workspace()


def open_workspace(instance: dg.DagsterInstance) -> Workspace:
    definitions = LoadableTargetOrigin(executable_path=sys.executable, module_name="playmill_assets.definitions")
    origin = InProcessCodeLocationOrigin(definitions, location_name="playmill")
    return Workspace(instance, InProcessWorkspaceLoadTarget(origin), version=dg.__version__)


def start_daemons(workspace: Workspace) -> DagsterDaemonController:
    return DagsterDaemonController(workspace, create_daemons_from_instance(workspace.instance))


def web_app(workspace: Workspace, prefix: str) -> Starlette:
    """Returns Dagster's web server, without the routes that would let a mere link run code."""
    app = DagsterWebserver[Workspace, Any](workspace, prefix).create_asgi_app()
    routes = getattr(app.routes[0], "routes") if prefix else app.routes  # noqa: B009
    for route in [each for each in routes if isinstance(each, Route)]:
        if route.path == "/graphql":  # It runs mutations that come by GET.
            route.methods = {"POST"}
        elif route.path.endswith("/notebook"):  # It shows a file's scripts as the UI's own.
            routes.remove(route)
    return app


class ProcessLauncher(RunLauncher[dg.DagsterInstance], ConfigurableClass):
    """Starts a process for each run. `dagster.yaml` names this class."""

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
        assert context.job_code_origin
        default_to_newest_day(self._instance, context.dagster_run)
        run_id = context.dagster_run.run_id
        arguments = dg.serialize_value(ExecuteRunArgs(context.job_code_origin, run_id, self._instance.get_ref()))
        process = subprocess.Popen([sys.executable, "-m", "dagster", "api", "execute_run", arguments])
        threading.Thread(target=self._report_crash, args=(process, run_id), daemon=True).start()

    def terminate(self, run_id: str) -> bool:
        """Only marks the run. Whichever process has it then stops it: see `termination.py`."""
        if not (run := self._instance.get_run_by_id(run_id)) or run.is_finished:
            return False
        self._instance.report_run_canceling(run)
        return True

    def _report_crash(self, process: subprocess.Popen[bytes], run_id: str) -> None:
        code = process.wait()
        if (run := self._instance.get_run_by_id(run_id)) and not run.is_finished:
            self._instance.report_run_failed(
                run, f"The process of this run ended before the run did, with code {code}."
            )

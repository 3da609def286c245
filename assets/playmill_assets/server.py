"""Starts the process that serves Dagster for a store, reports its failures, and stops it and its runs."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import dagster as dg
import filelock
import psutil
from sqlalchemy.exc import DBAPIError

from playmill.config.source import SettingsSource
from playmill.model.errors import PlaymillError
from playmill.pipeline.snapshot import Snapshot
from playmill.review.hosting import listen
from playmill.storage.store import Store
from playmill_assets.automation import checked_cron
from playmill_assets.graph import set_days
from playmill_assets.instance import open_instance
from playmill_assets.internals import last_ticks
from playmill_assets.runs import is_ours

_SHUTDOWN_SECONDS = 30
_DYING_SECONDS = 5
_FAILURES_AT_ONCE = 100


class FailureWatch:
    """Passes `tell` a message for each new failure of a run, sensor or schedule, so that the terminal can show it."""

    def __init__(self, instance: dg.DagsterInstance, tell: Callable[[str], None]) -> None:
        self._instance, self._tell, self._started = instance, tell, time.time()
        self._last_told_event: int | None = None
        self._told_ticks: dict[str, str | None] = {}

    def tell_news(self) -> None:
        with suppress(DBAPIError):  # A busy history is no reason to stop serving.
            self._tell_runs()
            self._tell_ticks()

    def _tell_runs(self) -> None:
        new = dg.RunStatusChangeRecordsFilter(
            dg.DagsterEventType.RUN_FAILURE, after_timestamp=self._started, after_storage_id=self._last_told_event
        )
        for record in self._instance.fetch_run_status_changes(new, _FAILURES_AT_ONCE, ascending=True).records:
            if (run := self._instance.get_run_by_id(record.run_id)) and is_ours(run):
                event = record.event_log_entry.get_dagster_event()
                of_step = event.job_failure_data.first_step_failure_event
                error = of_step.step_failure_data.error if of_step else event.job_failure_data.error
                self._tell(f"The run {run.run_id[:8]} failed: {_first_cause(error) if error else event.message}")
            self._last_told_event = record.storage_id

    def _tell_ticks(self) -> None:
        """Reports a failing sensor or schedule once, and again only when the cause changes."""
        for name, error in last_ticks(self._instance, self._started):
            cause = _first_cause(error) if error else None
            if cause and cause != self._told_ticks.get(name):
                self._tell(f"The {name} failed: {cause}")
            self._told_ticks[name] = cause


def _first_cause(error: Any) -> str:
    """Returns the first line of the error's root cause, or for a `dg.Failure` playmill's message without the class."""
    while error.cause and error.cls_name != dg.Failure.__name__:
        error = error.cause
    message: str = error.message.strip().splitlines()[0]
    return message.partition(": ")[2] if error.cls_name == dg.Failure.__name__ else message


def serve(
    source: SettingsSource, port: int, on_ready: Callable[[str], None], on_failure: Callable[[str], None]
) -> None:
    """Serves Dagster's UI, sensor and schedule on `port` until Ctrl-C, and then kills any runs that are left.

    `on_ready` gets the address of the asset graph, and `on_failure` a message for each run or tick that fails. It
    raises `PlaymillError` if another `playmill ui` is serving the store, or if the server stops by itself.
    """
    settings = source.load()
    store = Store(settings.store)
    checked_cron(settings.nightly)
    listen(port).close()  # Raises early if the port is taken.
    try:
        with (
            open_instance(store) as instance,
            filelock.FileLock(store.dagster / "ui.lock", timeout=0),
        ):
            with suppress(PlaymillError):  # The sensor says what is wrong, and waits for it to be mended.
                set_days(instance, Snapshot.take(settings).selection.by_day)
            _run_server(source, store, port, on_ready, FailureWatch(instance, on_failure))
    except filelock.Timeout:
        raise PlaymillError(f"Another `playmill ui` is serving {store.root}: use or stop it.") from None


def _run_server(
    source: SettingsSource, store: Store, port: int, on_ready: Callable[[str], None], failures: FailureWatch
) -> None:
    # A shell ignores SIGINT in background jobs, and the server would inherit that and never stop.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    log = store.dagster / "ui.log"
    with log.open("wb") as output:
        server = psutil.Popen(
            [sys.executable, "-m", "playmill_assets.tuned", "playmill_assets.host", str(port)],
            cwd=store.dagster,  # No module or .env file of the user's is picked up here.
            env=os.environ | source.to_environment() | {"DAGSTER_HOME": str(store.dagster)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=output,
        )
    family: set[psutil.Process] = set()
    try:
        with server.stdout:
            if url := server.stdout.readline().decode().strip():
                on_ready(f"{url}asset-groups")
        while _is_running(server, family):
            failures.tell_news()
            time.sleep(1)
        raise PlaymillError(f"Dagster's server stopped: {log} says why.")
    except KeyboardInterrupt:
        if _is_running(server, family) and os.name != "nt":  # On Windows, the console has sent it Ctrl-C too.
            server.send_signal(signal.SIGINT)
        psutil.wait_procs([server], _SHUTDOWN_SECONDS)
    finally:
        # Left alone, the runs outlive the server. Killing a run loses nothing that it has finished.
        for process in (server, *family):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs([server, *family], _DYING_SECONDS)  # A run holds the store's lock until it has gone.


def _is_running(server: psutil.Popen, family: set[psutil.Process]) -> bool:
    """Tells whether the server process is alive, and updates `family` to hold its living descendants.

    They are collected now because they cannot be found once the server has gone.
    """
    family -= {process for process in family if not process.is_running()}
    with suppress(psutil.NoSuchProcess):
        family.update(server.children(recursive=True))
    return server.poll() is None

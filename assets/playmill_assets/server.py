"""Starts the process that serves Dagster for a store, and stops it and its runs."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import filelock
import psutil

from playmill.config.source import SettingsSource
from playmill.model.errors import PlaymillError
from playmill.pipeline.snapshot import Snapshot
from playmill.review.hosting import listen
from playmill.storage.store import Store
from playmill_assets.instance import open_instance
from playmill_assets.partitions import set_days
from playmill_assets.schedules import checked_cron
from playmill_assets.watch import FailureWatch

_SHUTDOWN_SECONDS = 30
_DYING_SECONDS = 5


def serve(
    source: SettingsSource, port: int, on_ready: Callable[[str], None], on_failure: Callable[[str], None]
) -> None:
    """Serve until Ctrl-C. `on_ready` gets the address of the lineage graph, and `on_failure` a line for each."""
    settings = source.load()
    store = Store(settings.store)
    checked_cron(settings.nightly)
    listen(port).close()  # Says early if the port is taken.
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
            [sys.executable, "-m", "playmill_assets.host", str(port)],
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
    """Keeps its descendants in `family`, since they cannot be found once it has gone."""
    family -= {process for process in family if not process.is_running()}
    with suppress(psutil.NoSuchProcess):
        family.update(server.children(recursive=True))
    return server.poll() is None

"""The Dagster instance that lives in a store."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path

import dagster as dg
import filelock
from sqlalchemy.exc import DBAPIError

from playmill.model.errors import PlaymillError
from playmill.storage.store import Store
from playmill_assets.history import silence_failed_writes
from playmill_assets.jobs import Jobs
from playmill_assets.runs import fail_dead_runs
from playmill_assets.state import RunState
from playmill_assets.termination import TerminationWatch


def open_instance(store: Store) -> dg.DagsterInstance:
    store.root.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(store.root / "dagster.lock"):
        if not store.dagster.exists():
            _create(store.dagster)
        _configure(store.dagster)
    instance = dg.DagsterInstance.from_config(str(store.dagster))
    fail_dead_runs(instance)
    return instance


@contextmanager
def open_jobs(run: RunState) -> Iterator[Jobs]:
    """For a command, which tells each failure once, in a sentence of its own."""
    silence_failed_writes()
    try:
        with open_instance(run.snapshot.store) as instance, TerminationWatch(instance) as watch:
            yield Jobs(instance, run, watch)
    except DBAPIError as error:
        raise PlaymillError(
            f"Dagster's history in {run.snapshot.store.dagster} cannot be written ({error.orig}): "
            "free some space, allow writing, or delete that folder."
        ) from None


def _create(home: Path) -> None:
    """Dagster makes its tables one by one, and cannot go on from half of them."""
    staged = home.with_name(".playmill-dagster")
    shutil.rmtree(staged, ignore_errors=True)
    staged.mkdir()
    _configure(staged)
    with dg.DagsterInstance.from_config(str(staged)) as instance:
        instance.get_runs_count()  # The storage is made on first use.
    staged.rename(home)


def _configure(home: Path) -> None:
    wanted, path = resources.files("playmill_assets").joinpath("dagster.yaml").read_bytes(), home / "dagster.yaml"
    if not path.exists() or path.read_bytes() != wanted:
        path.write_bytes(wanted)

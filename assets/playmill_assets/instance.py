"""Opens the Dagster instance that lives in a store, and records the builds of `playmill run` there."""

import logging
import shutil
import sys
import uuid
from contextlib import nullcontext, redirect_stderr
from importlib import resources
from typing import Any

import dagster as dg
import filelock
from sqlalchemy.exc import DBAPIError

from playmill.model.errors import PlaymillError
from playmill.pipeline import stages
from playmill.pipeline.staleness import work_left
from playmill.storage.store import Store
from playmill_assets.internals import instance_in
from playmill_assets.jobs import build, job_defs
from playmill_assets.launchpad import run_config
from playmill_assets.lineage import shown_names
from playmill_assets.runs import fail_dead_runs, process_tags
from playmill_assets.steps import RunState

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def open_instance(store: Store) -> dg.DagsterInstance:
    """Opens the store's Dagster history, makes it if there is none, and fails the runs whose processes have died."""
    home = store.dagster
    config, unfinished = home / "dagster.yaml", home / "being-created"
    wanted = resources.files("playmill_assets").joinpath(config.name).read_bytes()
    home.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(store.root / "dagster.lock"):
        # Dagster makes its tables one by one, and cannot go on from half of them.
        if unfinished.exists():
            for databases in ("history", "schedules"):
                shutil.rmtree(home / databases, ignore_errors=True)
        if not (home / "history").exists():
            unfinished.touch()
        if not config.exists() or config.read_bytes() != wanted:
            config.write_bytes(wanted)
        instance = instance_in(str(home))
        unfinished.unlink(missing_ok=True)
    fail_dead_runs(instance)
    return instance


def build_if_behind(state: RunState) -> None:
    """Runs the job `build` in this process, and records it in the store's Dagster history.

    If the dataset and Dagster's graph are both current, it starts no run, and only fills in `state` and tidies the
    store. Dagster prints nothing, and a failure is raised as playmill's own error, without Dagster's wrapping.
    """
    store = state.snapshot.store
    for noisy in ("sqlalchemy", "dagster"):
        logging.getLogger(noisy).addHandler(logging.NullHandler())
    try:
        with redirect_stderr(_WithoutFailedSql(sys.stderr)), open_instance(store) as instance:
            work = work_left(state.snapshot, shown_names(instance))
            if work.days or work.needs_build:
                _run_build(instance, state)
                return
    except DBAPIError as error:
        raise PlaymillError(
            f"Dagster's history in {store.dagster} cannot be written ({error.orig}): "
            "free some space, allow writing, or delete that folder."
        ) from None
    state.snapshot = stages.read_recordings(state.turn, state.snapshot)  # This only notes which files have left.
    state.merged, state.findings = stages.merge_and_audit(state.turn, state.snapshot)
    stages.tidy(state.turn, state.snapshot, state.merged, state.origin)


def _run_build(instance: dg.DagsterInstance, state: RunState) -> None:
    job = job_defs(
        lambda _: nullcontext(state), [each.name for each in state.snapshot.columns if each.reference]
    ).resolve_job_def(build.name)
    config = _QUIET | run_config(state.origin.overrides)  # The overrides are only recorded, for a re-execution.
    run_id = str(uuid.uuid4())
    try:
        job.execute_in_process(config, instance, run_id=run_id, tags=process_tags(instance, run_id))
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    except dg.Failure as failure:
        error = failure.__cause__ or PlaymillError(f"{failure.description} `playmill ui` shows why.")
        raise error from error.__cause__


class _WithoutFailedSql:
    """Stands in for stderr, and drops the SQL that Dagster prints there when a write to its history fails."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> Any:
        return len(text) if text.startswith("Exception while writing logger call") else self._stream.write(text)

"""The jobs `ingest` and `build`, and the resource that starts each of their runs.

The resource takes the store's lock, makes any upstream assets that the run needs, and gives every step the same
settings and files. Dagster's concurrency pools could not replace the lock, since `playmill run` would bypass them.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from logging import Logger
from typing import NoReturn

import dagster as dg
import psutil

from playmill.config.source import SettingsSource
from playmill.model.errors import PlaymillError
from playmill.pipeline.stages import read_recordings
from playmill.pipeline.staleness import work_left
from playmill.pipeline.turn import take_turn
from playmill.runtime.progress import LoggedProgress
from playmill_assets import assets, graph, steps
from playmill_assets.internals import steps_of
from playmill_assets.launchpad import config_fields
from playmill_assets.lineage import report_asset, report_check, shown_names
from playmill_assets.runs import JOB_TAG, claim_run, stopping_when_terminated
from playmill_assets.steps import RunState

ingest = dg.define_asset_job(
    "ingest",
    selection=dg.AssetSelection.assets(*graph.DAY_ASSETS),
    description="Reads and judges one day's new recordings.",
    run_tags={JOB_TAG: "ingest"},
)

build = dg.define_asset_job(
    "build",
    # A day whose last file has gone is not ingested again, and that file may have been the rejected one.
    selection=dg.AssetSelection.assets(graph.MERGED).downstream()
    | dg.AssetSelection.checks(assets.recordings_are_valid),
    description="Publishes a version from every valid recording, and makes it the current one.",
    run_tags={JOB_TAG: "build"},
)


def job_defs(
    open_state: Callable[[dg.InitResourceContext], AbstractContextManager[RunState]], columns: Sequence[str]
) -> dg.Definitions:
    """Returns the assets, with one for each of the user's `columns`, and the jobs.

    Each run gets its state, and with it the store's lock, from `open_state`.
    """

    @dg.resource(config_fields(), description="Whatever is set here beats the flags and playmill.toml, for this run.")
    def pipeline(context: dg.InitResourceContext) -> Iterator[assets.OpenRun]:
        instance, run, log = context.instance, context.run, context.log
        assert instance
        assert run
        assert log
        with stopping_when_terminated(instance, run.run_id), ExitStack() as held:
            try:
                state = held.enter_context(open_state(context))
                _make_upstream(instance, run, state, log, columns)
            except Exception as error:  # The steps raise it, since Dagster buries an error that a resource raises.
                yield partial(_raise, error)
            else:
                yield lambda: state

    return dg.Definitions(
        assets=assets.every_asset(columns),
        asset_checks=[assets.recordings_are_valid],
        jobs=[ingest, build],
        resources={"pipeline": pipeline},
        # A process for each step would cost 3 s, and the engine has workers of its own.
        executor=dg.in_process_executor,
    )


@contextmanager
def take_turn_for_run(source: SettingsSource, context: dg.InitResourceContext) -> Iterator[RunState]:
    """Holds the store's lock for a run that Dagster has started, waiting if need be, and yields the run's state.

    It also tags the run as this process's, and lowers the process's priority if the sensor or the schedule started it.
    """
    run = context.run
    assert context.instance
    assert context.log
    assert run
    claim_run(context.instance, run.run_id)
    by_sensor = "dagster/sensor_name" in run.tags
    if by_sensor or "dagster/schedule_name" in run.tags:
        lower_priority()
    doing = f"{'the sensor' if by_sensor else 'Dagster'}'s {run.job_name} run {run.run_id[:8]}"
    settings = source.load(context.resource_config)
    origin = source.origin(settings, context.resource_config)
    with take_turn(settings, LoggedProgress(context.log.info), doing) as turn:
        snapshot = turn.look()
        if by_sensor:
            snapshot = replace(snapshot, sessions=snapshot.sessions.without_young())
        yield RunState(turn, snapshot, origin)


def lower_priority() -> None:
    """Lowers this process's CPU and disk priority, so that a build does not slow a game that is being recorded.

    On Linux, this affects only this thread and the threads that it starts from now on.
    """
    process = psutil.Process()
    if sys.platform == "win32":
        process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS)
        process.ionice(psutil.IOPRIO_LOW)
    else:  # On Linux, the disk's priority follows.
        process.nice(max(process.nice(), 15))


def _make_upstream(
    instance: dg.DagsterInstance, run: dg.DagsterRun, state: RunState, log: Logger, columns: Sequence[str]
) -> None:
    """Makes the upstream assets that the run needs but did not select, and records them and their checks in Dagster.

    It raises `PlaymillError` for a selection that cannot run. It must come before any step, since Dagster notes the
    data versions of a step's inputs as the step starts.
    """
    selected, day = set(steps_of(instance, run)), run.tags.get(graph.DAY_TAG)
    if not day and selected.intersection(graph.DAY_ASSETS):
        raise PlaymillError("This run has no day: pick one as its partition, or materialise label_tables alone.")
    between = {graph.column_asset(name): partial(steps.make_column, state, name) for name in columns}
    between[graph.SHARDS] = partial(steps.write_shards, state)
    lacking = [name for name in between if name not in selected] if graph.LABELS in selected else []
    if lacking and graph.MERGED in selected:
        raise PlaymillError(f"{lacking[0]} lies between the selected assets: select it too, or only the last.")
    if selected.isdisjoint([*graph.BUILD_ASSETS, *between]):
        if day and graph.VALIDATED in selected and graph.RAW not in selected:
            report_asset(instance, graph.RAW, steps.list_day(state, day), day)
        return

    state.snapshot = state.finish_reading() if state.finish_reading else read_recordings(state.turn, state.snapshot)
    graph.set_days(instance, state.snapshot.selection.by_day)
    for day in work_left(state.snapshot, shown_names(instance)).days:
        report_asset(instance, graph.RAW, steps.list_day(state, day), day)
        report_asset(instance, graph.VALIDATED, steps.read_day(state, log, day), day)
    if assets.recordings_are_valid.op.name not in selected:
        report_check(instance, graph.VALIDATED, steps.check_recordings(state))
    if graph.MERGED not in selected:
        merged = steps.merge(state, log)
        report_asset(instance, graph.MERGED, merged)
        steps.require_passed(merged)
        for name in lacking:
            report_asset(instance, name, between[name]())


def _raise(error: Exception) -> NoReturn:
    raise error

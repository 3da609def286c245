"""The resource through which every step of a run sees the same settings and the same files.

It holds the store's lock, in place of Dagster's concurrency pools, which `playmill run` would bypass.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import NoReturn

import dagster as dg

from playmill.config.source import SettingsSource
from playmill.model.errors import PlaymillError
from playmill.pipeline.turn import take_turn
from playmill.runtime.progress import LoggedProgress
from playmill_assets.jobs import Jobs
from playmill_assets.launchpad import config_fields
from playmill_assets.partitions import DAY_TAG
from playmill_assets.priority import lower_priority
from playmill_assets.runs import claim_run, steps_of
from playmill_assets.state import OpenRun, RunState
from playmill_assets.termination import TerminationWatch


def pipeline_resource(source: SettingsSource) -> dg.ResourceDefinition:
    @dg.resource(
        config_schema=config_fields(),
        description="Whatever is set here beats the flags and playmill.toml, for this run.",
    )
    def pipeline(context: dg.InitResourceContext) -> Iterator[OpenRun]:
        with ExitStack() as held:
            try:
                opened = held.enter_context(_take_turn(source, context))
            except (PlaymillError, OSError) as error:
                yield partial(_raise, error)
            else:
                yield lambda: opened

    return pipeline


@contextmanager
def _take_turn(source: SettingsSource, context: dg.InitResourceContext) -> Iterator[RunState]:
    instance, run = context.instance, context.run
    assert instance
    assert context.log
    assert run
    claim_run(instance, run.run_id)
    by_sensor = "dagster/sensor_name" in run.tags
    if by_sensor or "dagster/schedule_name" in run.tags:
        lower_priority()
    doing = f"{'the sensor' if by_sensor else 'Dagster'}'s {run.job_name} run {run.run_id[:8]}"
    settings, progress = source.load(context.resource_config), LoggedProgress(context.log.info)
    origin = source.origin(settings, context.resource_config)
    with (
        TerminationWatch(instance) as watch,
        watch.watching(run.run_id),
        take_turn(settings, progress, doing) as turn,
    ):
        snapshot = turn.look()
        if by_sensor:
            snapshot = replace(snapshot, sessions=snapshot.sessions.without_young())
        state = RunState(turn, snapshot, origin)
        # Before any step, since Dagster notes the versions of a step's inputs as it starts.
        Jobs(instance, state, watch, run.run_id).make_upstream(steps_of(instance, run), run.tags.get(DAY_TAG))
        yield state


def _raise(error: Exception) -> NoReturn:
    raise error

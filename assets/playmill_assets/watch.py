"""Tells the terminal of failed runs and ticks, which nobody would open in the UI."""

import time
from collections.abc import Callable
from contextlib import suppress

import dagster as dg
from dagster_shared.error import SerializableErrorInfo
from sqlalchemy.exc import DBAPIError

from playmill_assets.runs import UPSTREAM_TAG, our_runs


class FailureWatch:
    def __init__(self, instance: dg.DagsterInstance, tell: Callable[[str], None]) -> None:
        self._instance, self._tell, self._started = instance, tell, time.time()
        self._told_runs: set[str] = set()
        self._told_ticks: dict[str, str | None] = {}

    def tell_news(self) -> None:
        with suppress(DBAPIError):  # A busy history is no reason to stop serving.
            self._tell_runs()
            self._tell_ticks()

    def _tell_runs(self) -> None:
        for record in reversed(our_runs(self._instance, dg.DagsterRunStatus.FAILURE, since=self._started)):
            run = record.dagster_run
            # The run that needed an upstream one fails too, with the same words. A re-execution only inherits the tag.
            if run.run_id not in self._told_runs and (UPSTREAM_TAG not in run.tags or run.parent_run_id):
                self._tell(f"The run {run.run_id[:8]} failed: {self._cause_of(run)}")
                self._told_runs.add(run.run_id)

    def _tell_ticks(self) -> None:
        """A fault that lasts is told once."""
        for state in self._instance.all_instigator_state():
            ticks = self._instance.get_ticks(
                state.instigator_origin_id, state.selector_id, after=self._started, limit=2
            )
            for tick in [tick for tick in ticks if tick.end_timestamp][:1]:
                name, cause = state.instigator_name, _first_cause(tick.error) if tick.error else None
                if cause and cause != self._told_ticks.get(name):
                    self._tell(f"The {state.instigator_type.value.lower()} {name} failed: {cause}")
                self._told_ticks[name] = cause

    def _cause_of(self, run: dg.DagsterRun) -> str:
        failures = {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE}
        for entry in self._instance.all_logs(run.run_id, failures)[:1]:
            error = getattr(entry.get_dagster_event().event_specific_data, "error", None)
            return _first_cause(error) if error else entry.message
        return "its page in the UI says why."


def _first_cause(error: SerializableErrorInfo) -> str:
    """Without Dagster's wrappers, or the name of the class that carried our sentence."""
    while error.cause and error.cls_name != dg.Failure.__name__:
        error = error.cause
    message = error.message.strip().splitlines()[0]
    return message.partition(": ")[2] if error.cls_name == dg.Failure.__name__ else message

"""Makes the UI's Terminate stop every run of playmill's, whichever process has it.

The button only marks the run in Dagster's history, so the process watches for that mark and interrupts itself.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

import dagster as dg
from dagster_shared.ipc import send_interrupt
from sqlalchemy.exc import DBAPIError

_POLL_SECONDS = 0.5
_TERMINATED = (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)


class TerminationWatch:
    """Watches the runs of one process. One may be making what another needs, so terminating either stops both."""

    def __init__(self, instance: dg.DagsterInstance) -> None:
        self._instance = instance
        self._run_ids: list[str] = []
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._interrupt_when_terminated, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    @contextmanager
    def watching(self, run_id: str) -> Iterator[None]:
        self._run_ids.append(run_id)
        try:
            yield
        finally:
            self._run_ids.remove(run_id)

    def raise_if_terminated(self, run_id: str) -> None:
        """Stops the remaining work if this run was terminated, but finished before it could be interrupted."""
        if self._instance.all_logs(run_id, dg.DagsterEventType.RUN_CANCELING):
            self._cancel(self._watched_runs())
            raise KeyboardInterrupt

    def _interrupt_when_terminated(self) -> None:
        while not self._ended.wait(_POLL_SECONDS):
            with suppress(DBAPIError):  # A busy history is asked again.
                runs = self._watched_runs()
                if any(run.status in _TERMINATED for run in runs):
                    self._cancel(runs)
                    send_interrupt()
                    return

    def _watched_runs(self) -> list[dg.DagsterRun]:
        return [run for run_id in tuple(self._run_ids) if (run := self._instance.get_run_by_id(run_id))]

    def _cancel(self, runs: list[dg.DagsterRun]) -> None:
        """Marks the runs as terminated, since Dagster takes any other interrupt for a failure."""
        for run in runs:
            if run.status == dg.DagsterRunStatus.STARTED:
                self._instance.report_run_canceling(run)

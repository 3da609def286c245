"""Gives the stages one interface for running tasks, on this machine's threads or on a Dask cluster."""

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from playmill.normalize.backend import look_for_gpu
from playmill.runtime.progress import Advance
from playmill.runtime.threads import Item, Result, Task, results_of, start_tasks


class Workers(Protocol):
    """Runs a stage's tasks. Each task must be picklable and harmless to run twice, since a cluster may do both."""

    callers: int
    """The number of threads that may share one task object, and so its buffers, at the same time."""
    dashboard: str | None
    """The URL of the cluster's dashboard, if there is a cluster."""
    are_remote: bool
    """Whether tasks run in other processes, which may be on other machines."""

    def has_gpu(self) -> bool:
        """Returns whether any worker offers a GPU."""

    def start(
        self, task: Task[Item, Result], items: Sequence[Item], advance: Advance, *, on_gpu: bool = False
    ) -> AbstractContextManager[list[Future[Result]]]:
        """Starts the task for each item, and yields the futures in order. Leaving the block cancels unfinished tasks.

        `on_gpu` asks for workers that have a GPU.
        """


@dataclass
class LocalPool:
    """Runs tasks on `callers` threads of this process."""

    callers: int
    dashboard: str | None = None
    are_remote: bool = False

    def has_gpu(self) -> bool:
        """Tells whether this machine has a GPU. A broken one counts, so that the build tries it and warns the user."""
        missing = look_for_gpu()
        return not missing or missing.is_fault

    def start(
        self, task: Task[Item, Result], items: Sequence[Item], advance: Advance, *, on_gpu: bool = False
    ) -> AbstractContextManager[list[Future[Result]]]:
        return start_tasks(task, items, self.callers, advance)


def run_on(
    workers: Workers, task: Task[Item, Result], items: Sequence[Item], shown_as: AbstractContextManager[Advance]
) -> list[Result]:
    """Runs the task for each item, and returns the results in order. `shown_as` is the `Progress.task` to advance."""
    with shown_as as advance, workers.start(task, items, advance) as futures:
        return results_of(futures)

"""What a build asks of its workers, and the workers that it has without a cluster."""

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from playmill.normalize.backend import look_for_gpu
from playmill.runtime.progress import Advance
from playmill.runtime.threads import Item, Result, Task, start_tasks


class Workers(Protocol):
    """A task may be pickled, and may run twice."""

    @property
    def callers(self) -> int:
        """How many threads may call one copy of a task at once."""

    @property
    def dashboard(self) -> str | None: ...

    @property
    def are_remote(self) -> bool: ...

    def has_gpu(self) -> bool: ...

    def start(
        self, task: Task[Item, Result], items: Sequence[Item], advance: Advance, *, on_gpu: bool = False
    ) -> AbstractContextManager[list[Future[Result]]]:
        """Leaving the block, by an error or Ctrl-C too, stops the tasks at their next report."""


@dataclass(frozen=True)
class LocalPool:
    callers: int
    dashboard = None
    are_remote = False

    def has_gpu(self) -> bool:
        """A broken one counts, so that opening it gives a warning."""
        return not (missing := look_for_gpu()) or missing.is_fault

    def start(
        self, task: Task[Item, Result], items: Sequence[Item], advance: Advance, *, on_gpu: bool = False
    ) -> AbstractContextManager[list[Future[Result]]]:
        return start_tasks(task, items, self.callers, advance)

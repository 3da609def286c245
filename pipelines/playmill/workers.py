"""Runs independent tasks side by side: what a build asks of its workers, and the workers of this machine."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol, TypeVar

from playmill.normalize.backend import why_no_gpu
from playmill.progress import Advance

Item = TypeVar("Item")
Result = TypeVar("Result")
Task = Callable[[Item, Advance], Result]


class Workers(Protocol):
    """A task may be pickled, and may run twice."""

    @property
    def threads(self) -> int:
        """How many may call one copy of a task at once."""

    @property
    def dashboard(self) -> str | None: ...

    def has_gpu(self) -> bool: ...

    def start(
        self, task: Task[Item, Result], items: Sequence[Item], advance: Advance, *, on_gpu: bool = False
    ) -> AbstractContextManager[list[Future[Result]]]:
        """Leaving the block, by an error or Ctrl-C too, stops the tasks at their next report."""


@dataclass(frozen=True)
class LocalPool:
    """Inflating, hashing, the kernels and writing all release the GIL, and a thread costs nothing to start."""

    threads: int
    dashboard = None

    def has_gpu(self) -> bool:
        return why_no_gpu() is None

    @contextmanager
    def start(
        self, task: Task[Item, Result], items: Sequence[Item], advance: Advance, *, on_gpu: bool = False
    ) -> Iterator[list[Future[Result]]]:
        stopping = threading.Event()

        def report(amount: int) -> None:
            if stopping.is_set():
                raise CancelledError
            advance(amount)

        pool = ThreadPoolExecutor(self.threads, thread_name_prefix="playmill")
        try:
            yield [pool.submit(task, item, report) for item in items]
        finally:
            stopping.set()
            pool.shutdown(cancel_futures=True)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_tasks(task: Task[Item, Result], items: Sequence[Item], threads: int, advance: Advance) -> list[Result]:
    """On this machine. The results are in the order of `items`."""
    with LocalPool(threads).start(task, items, advance) as futures:
        return results_of(futures)


def made_ahead(make: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """In order, with the next few being made while the caller uses one."""
    with ThreadPoolExecutor(threads, thread_name_prefix="playmill") as pool:
        coming: deque[Future[Result]] = deque()
        for item in items:
            coming.append(pool.submit(make, item))
            if len(coming) > threads:
                yield coming.popleft().result()
        yield from (future.result() for future in coming)


def results_of(futures: Sequence[Future[Result]], on_result: Callable[[Result], None] = lambda _: None) -> list[Result]:
    """Raises the first error as soon as it happens."""
    pending = set(futures)
    while pending:
        # On Windows, Ctrl-C cannot interrupt a wait that has no timeout.
        done, pending = wait(pending, timeout=0.5, return_when="FIRST_EXCEPTION")
        for future in done:
            on_result(future.result())
    return [future.result() for future in futures]

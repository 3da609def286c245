"""Runs independent tasks side by side.

The workers are threads: inflating, hashing, the kernels and writing all release the GIL, and a thread
costs nothing to start, which matters when every recording day is a run of its own.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

from playmill.progress import Advance

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_tasks(
    task: Callable[[Item, Advance], Result], items: Sequence[Item], workers: int, advance: Advance
) -> list[Result]:
    """Results in the order of `items`."""
    with started_tasks(task, items, workers, advance) as futures:
        return results_of(futures)


@contextmanager
def started_tasks(
    task: Callable[[Item, Advance], Result], items: Sequence[Item], workers: int, advance: Advance
) -> Iterator[list[Future[Result]]]:
    """Leaving the block, by an error or Ctrl-C too, stops the tasks at their next report."""
    stopping = threading.Event()

    def report(amount: int) -> None:
        if stopping.is_set():
            raise CancelledError
        advance(amount)

    pool = ThreadPoolExecutor(workers, thread_name_prefix="playmill")
    try:
        yield [pool.submit(task, item, report) for item in items]
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)


def results_of(futures: Sequence[Future[Result]]) -> list[Result]:
    """Raises the first error as soon as it happens."""
    pending = set(futures)
    while pending:
        # On Windows, Ctrl-C cannot interrupt a wait that has no timeout.
        done, pending = wait(pending, timeout=0.5, return_when="FIRST_EXCEPTION")
        for future in done:
            future.result()
    return [future.result() for future in futures]

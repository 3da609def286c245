"""Runs independent tasks side by side.

The workers are threads: inflating, hashing, the kernels and writing all release the GIL, and a thread
costs nothing to start, which matters when every recording day is a run of its own.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from typing import TypeVar

from playmill.progress import Advance

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_tasks(
    task: Callable[[Item, Advance], Result], items: Sequence[Item], workers: int, advance: Advance
) -> list[Result]:
    """Results in the order of `items`. An error or Ctrl-C stops the other tasks at their next report."""
    stopping = threading.Event()

    def report(amount: int) -> None:
        if stopping.is_set():
            raise CancelledError
        advance(amount)

    pool = ThreadPoolExecutor(workers, thread_name_prefix="playmill")
    try:
        futures = [pool.submit(task, item, report) for item in items]
        pending = set(futures)
        while pending:
            # On Windows, Ctrl-C cannot interrupt a wait that has no timeout.
            done, pending = wait(pending, timeout=0.5, return_when="FIRST_EXCEPTION")
            for future in done:
                future.result()
        return [future.result() for future in futures]
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)

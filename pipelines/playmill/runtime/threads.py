"""Runs tasks on this machine's threads.

Threads are enough, since inflating, hashing, the kernels, NumPy and writing all release the GIL. Unlike processes,
they also start at once, which matters when each day of recordings is a run of its own.
"""

import concurrent.futures  # Importing ThreadPoolExecutor by name fails once the main thread has ended.
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager
from itertools import count
from typing import TypeVar

from playmill.runtime.progress import Advance

Item = TypeVar("Item")
Result = TypeVar("Result")
Task = Callable[[Item, Advance], Result]
"""A function that works on one item, and calls its second argument often to report progress."""
_MOST_AHEAD = 4  # Each result waits in memory, and one caller cannot keep up with more threads than this.


@contextmanager
def start_tasks(
    task: Task[Item, Result], items: Sequence[Item], threads: int, advance: Advance
) -> Iterator[list[Future[Result]]]:
    """Starts the task for each item, and yields the futures in the order of `items`.

    Leaving the block, also by an error or Ctrl-C, cancels unfinished tasks and waits for them. Python cannot kill a
    thread, so a running task stops when it next reports progress.
    """
    stopping = threading.Event()

    def report(amount: int) -> None:
        if stopping.is_set():
            raise CancelledError
        advance(amount)

    pool = concurrent.futures.ThreadPoolExecutor(threads, thread_name_prefix="playmill")
    try:
        yield [pool.submit(task, item, report) for item in items]
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)


def run_tasks(task: Task[Item, Result], items: Sequence[Item], threads: int, advance: Advance) -> list[Result]:
    """Runs the task for each item, and returns the results in that order. The first error stops the other tasks."""
    with start_tasks(task, items, threads, advance) as futures:
        return results_of(futures)


def made_ahead(make: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Yields `make(item)` for each item in order, while up to `threads` threads (at most 4) compute the next results.

    `Executor.map` would start every item at once, and hold all the results in memory.
    """
    ahead = min(threads, _MOST_AHEAD)
    with concurrent.futures.ThreadPoolExecutor(ahead, thread_name_prefix="playmill") as pool:
        coming: deque[Future[Result]] = deque()
        for item in items:
            coming.append(pool.submit(make, item))
            if len(coming) > ahead:
                yield coming.popleft().result()
        yield from (future.result() for future in coming)


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Yields an iterator's items, while a thread fetches the next. No item may be `None`, which marks the end."""
    for item in made_ahead(lambda _: next(items, None), count(), 1):
        if item is None:
            return
        yield item


def results_of(futures: Sequence[Future[Result]], on_result: Callable[[Result], None] = lambda _: None) -> list[Result]:
    """Waits for the futures and returns their results in order, or raises as soon as any of them fails.

    `on_result` is called with each result soon after it arrives.
    """
    pending = set(futures)
    while pending:
        # On Windows, Ctrl-C cannot interrupt a wait that has no timeout.
        done, pending = wait(pending, timeout=0.5, return_when="FIRST_EXCEPTION")
        for future in done:
            on_result(future.result())
    return [future.result() for future in futures]

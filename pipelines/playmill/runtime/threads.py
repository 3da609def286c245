"""Work on this machine's threads. Inflating, hashing, the kernels, NumPy and writing all release the GIL.

A thread also costs nothing to start, which matters when each day is a run.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import count
from typing import TypeVar

from playmill.runtime.progress import Advance

Item = TypeVar("Item")
Result = TypeVar("Result")
Task = Callable[[Item, Advance], Result]
_MOST_AHEAD = 4  # Each holds its result in memory, and one caller cannot use more.


@contextmanager
def start_tasks(
    task: Task[Item, Result], items: Sequence[Item], threads: int, advance: Advance
) -> Iterator[list[Future[Result]]]:
    """Leaving the block, by an error or Ctrl-C too, stops the tasks at their next report."""
    stopping = threading.Event()

    def report(amount: int) -> None:
        if stopping.is_set():
            raise CancelledError
        advance(amount)

    pool = ThreadPoolExecutor(threads, thread_name_prefix="playmill")
    try:
        yield [pool.submit(task, item, report) for item in items]
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)


def run_tasks(task: Task[Item, Result], items: Sequence[Item], threads: int, advance: Advance) -> list[Result]:
    """The results are in the order of `items`."""
    with start_tasks(task, items, threads, advance) as futures:
        return results_of(futures)


def made_ahead(make: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """In order, with the next few being made while the caller uses one."""
    ahead = min(threads, _MOST_AHEAD)
    with ThreadPoolExecutor(ahead, thread_name_prefix="playmill") as pool:
        coming: deque[Future[Result]] = deque()
        for item in items:
            coming.append(pool.submit(make, item))
            if len(coming) > ahead:
                yield coming.popleft().result()
        yield from (future.result() for future in coming)


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, with the next being made in another thread while the caller uses one. None may be None."""
    for item in made_ahead(lambda _: next(items, None), count(), 1):
        if item is None:
            return
        yield item


def results_of(futures: Sequence[Future[Result]], on_result: Callable[[Result], None] = lambda _: None) -> list[Result]:
    """Raises the first error as soon as it happens."""
    pending = set(futures)
    while pending:
        # On Windows, Ctrl-C cannot interrupt a wait that has no timeout.
        done, pending = wait(pending, timeout=0.5, return_when="FIRST_EXCEPTION")
        for future in done:
            on_result(future.result())
    return [future.result() for future in futures]

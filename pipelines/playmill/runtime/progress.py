"""Lets slow work report its progress, without knowing whether a terminal or a log shows it."""

import datetime
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

Advance = Callable[[int], None]
"""A callback that work calls with the amount that it has done since its last call, such as rows or bytes."""

_SECONDS_BETWEEN_LINES = 5.0


class Progress(Protocol):
    """Shows progress and messages to the user. The command draws bars, and Dagster uses `LoggedProgress`."""

    def task(self, description: str, total: int) -> AbstractContextManager[Advance]:
        """Shows the progress of `total` units of work during a `with` block. Any thread may call the `Advance`."""

    def note(self, message: str) -> None:
        """Shows the user one line of text."""


def rescaled(advance: Advance, total: int, new_total: int) -> Advance:
    """Returns a callback that takes amounts out of `total`, and passes them to `advance` as out of `new_total`."""
    done = 0

    def in_new_units(amount: int) -> None:
        nonlocal done
        before, done = done, done + amount
        advance(done * new_total // max(total, 1) - before * new_total // max(total, 1))

    return in_new_units


class LoggedProgress:
    """A `Progress` that logs a task's percentage and time left every five seconds. A shorter task logs nothing."""

    def __init__(self, log: Callable[[str], object]) -> None:
        self._log = log

    def note(self, message: str) -> None:
        self._log(message)

    @contextmanager
    def task(self, description: str, total: int) -> Iterator[Advance]:
        started = logged = time.monotonic()
        done = first_amount = 0
        lock = threading.Lock()

        def advance(amount: int) -> None:
            nonlocal done, first_amount, started, logged
            with lock:
                now = time.monotonic()
                if amount and not done:  # Preparing may take long, and says nothing of the pace.
                    first_amount, started, logged = amount, now, now
                done += amount
                if first_amount < done < total and now - logged >= _SECONDS_BETWEEN_LINES:
                    logged = now
                    left = datetime.timedelta(seconds=round((now - started) * (total - done) / (done - first_amount)))
                    self._log(f"{description}: {done / total:.0%}, {left} left")

        yield advance


SILENT = LoggedProgress(lambda _: None)

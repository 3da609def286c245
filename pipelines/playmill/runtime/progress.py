"""How long work reports its progress, without knowing who is watching."""

import datetime
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

Advance = Callable[[int], None]

_SECONDS_BETWEEN_LINES = 5.0


class Progress(Protocol):
    def task(self, description: str, total: int) -> AbstractContextManager[Advance]:
        """Follow one piece of work. The callback takes amounts done, from any thread."""

    def note(self, message: str) -> None: ...


class LoggedProgress:
    """Progress as an occasional line of text, for logs. Short work writes nothing."""

    def __init__(self, log: Callable[[str], object]) -> None:
        self._log = log

    def note(self, message: str) -> None:
        self._log(message)

    @contextmanager
    def task(self, description: str, total: int) -> Iterator[Advance]:
        started = logged = time.monotonic()
        done = 0
        lock = threading.Lock()

        def advance(amount: int) -> None:
            nonlocal done, logged
            with lock:
                done += amount
                now = time.monotonic()
                if 0 < done < total and now - logged >= _SECONDS_BETWEEN_LINES:
                    logged = now
                    left = datetime.timedelta(seconds=round((now - started) * (total - done) / done))
                    self._log(f"{description}: {done / total:.0%}, {left} left")

        yield advance


SILENT = LoggedProgress(lambda _: None)

"""How long work reports its progress, without knowing who is watching."""

import datetime
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

Advance = Callable[[int], None]


class Progress(Protocol):
    def task(self, description: str, total: int) -> AbstractContextManager[Advance]:
        """Follow one piece of work. The callback takes amounts done, from any thread."""

    def note(self, message: str) -> None: ...


class LoggedProgress:
    """Progress as an occasional line of text, for logs. Short work writes nothing."""

    def __init__(self, log: Callable[[str], object], every_seconds: float = 5) -> None:
        self._log = log
        self._every_seconds = every_seconds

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
                if 0 < done < total and now - logged >= self._every_seconds:
                    logged = now
                    left = datetime.timedelta(seconds=round((now - started) * (total - done) / done))
                    self._log(f"{description}: {done / total:.0%}, {left} left")

        yield advance


SILENT = LoggedProgress(lambda _: None)
